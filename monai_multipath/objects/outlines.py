"""Polygons around 2D objects, and back."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage
from skimage import draw, measure


def outlines(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Each object's outer outline as (x, y) points, with (0, 0) at the image's top left corner."""
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1):
        contours = measure.find_contours(np.pad(labels[rows, columns] == label, 1), 0.5, fully_connected="high")
        points = max(contours, key=len)[:-1]
        before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
        corners = points[(before != after).any(axis=1)]
        yield corners[:, ::-1] + (columns.start - 0.5, rows.start - 0.5)


def fill_polygons(labels: np.ndarray, polygons: Sequence[Sequence[np.ndarray]]) -> None:
    """Draw each object's parts with the ids 1, 2, ...; small objects last, so that none is buried."""
    spans = [np.ptp(np.concatenate(parts), axis=0).prod() for parts in polygons]
    for index in np.argsort(spans, kind="stable")[::-1]:
        for part in polygons[index]:
            labels[draw.polygon(part[:, 1] - 0.5, part[:, 0] - 0.5, labels.shape)] = index + 1
