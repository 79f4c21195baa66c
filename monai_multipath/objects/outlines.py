"""Polygons around 2D objects, and back."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from ..data.polygons import Patch, bounds, rasterise, trace


def outlines(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Trace each object's outer outline as (x, y) points, with (0, 0) at the image's top left corner."""
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1):
        rings = trace(Patch(labels[rows, columns] == label, rows.start, columns.start))
        yield max(rings, key=lambda ring: _span([ring]))


def fill_polygons(labels: np.ndarray, polygons: Sequence[Sequence[np.ndarray]]) -> None:
    """Draw each object's rings with the ids 1, 2, ...; small objects last, so that none is buried."""
    for index in np.argsort([_span(rings) for rings in polygons], kind="stable")[::-1]:
        fill_area(labels, polygons[index], index + 1)


def fill_area(labels: np.ndarray, rings: Sequence[np.ndarray], value: int) -> None:
    """Set the pixels inside the rings, but not those in holes."""
    patch = rasterise(rings, labels.shape)
    labels[patch.box][patch.mask] = value


def _span(rings: Sequence[np.ndarray]) -> float:
    left, top, right, bottom = bounds(rings)
    return float((right - left) * (bottom - top))
