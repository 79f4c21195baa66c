"""Converting 2D objects to polygons and SVG paths, and polygons to label images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from contourpy import FillType, LineType, SerialContourGenerator, ZInterp
from scipy import ndimage

from ..io.annotations.polygons import Patch, bounds, rasterise, trace
from .runs import boxes_of, runs_of

DISPLAYED_POINTS = 20
_PLAIN_CONTOURS: dict[str, Any] = {
    "corner_mask": False,
    "line_type": LineType.Separate,
    "fill_type": FillType.OuterOffset,
    "quad_as_tri": False,
    "z_interp": ZInterp.Linear,
}


def outlines(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Trace each object's outer contour.

    Args:
        labels: a 2D label image with ids from 1, without gaps.

    Yields:
        An (n, 2) array of x and y for each object, with (0, 0) at the image's top left corner.
    """
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1):
        rings = trace(Patch(labels[rows, columns] == label, rows.start, columns.start))
        yield max(rings, key=lambda ring: _span([ring]))


def fill_polygons(labels: np.ndarray, polygons: Sequence[Sequence[np.ndarray]]) -> None:
    """Rasterise polygons with the ids 1, 2, ... Small objects are drawn last, so that none is buried.

    Args:
        labels: the 2D label image, which is changed in place.
        polygons: each object's rings.
    """
    for index in np.argsort([_span(rings) for rings in polygons], kind="stable")[::-1]:
        fill_area(labels, polygons[index], index + 1)


def fill_area(labels: np.ndarray, rings: Sequence[np.ndarray], value: int) -> None:
    """Rasterise one polygon, without its holes.

    Args:
        labels: the 2D label image, which is changed in place.
        rings: the polygon's outer rings and holes.
        value: what to set its pixels to.
    """
    patch = rasterise(rings, labels.shape)
    labels[patch.box][patch.mask] = value


def _span(rings: Sequence[np.ndarray]) -> float:
    left, top, right, bottom = bounds(rings)
    return float((right - left) * (bottom - top))


def svg_path(patch: Patch) -> str:
    """Outline an object for display. The outline of a large one keeps only every few points.

    Args:
        patch: the object's pixels.

    Returns:
        SVG path data, in units of half a pixel.
    """
    padded = np.zeros((patch.mask.shape[0] + 2, patch.mask.shape[1] + 2))
    padded[1:-1, 1:-1] = patch.mask
    y, x = np.indices(padded.shape, float)
    # `contour_generator` would spend longer on checking a small array than on tracing it.
    rings: Any = SerialContourGenerator(x, y, padded, None, **_PLAIN_CONTOURS).lines(0.5)  # type: ignore[arg-type]
    parts = []
    for ring in rings:
        step = min(max(1, len(ring) // DISPLAYED_POINTS), max(4, len(ring) // 200))
        points = (2 * ring[:-1:step] + (2 * patch.left - 1, 2 * patch.top - 1)).astype(int)
        moves = " ".join(map(str, (points[1:] - points[:-1]).ravel().tolist()))
        parts.append(f"M{points[0, 0]} {points[0, 1]}l{moves}z".replace(" -", "-"))
    return "".join(parts)


def svg_paths(labels: np.ndarray, runs: np.ndarray | None = None) -> list[str]:
    """Apply :func:`svg_path` to every object.

    Args:
        labels: a 2D label image with ids from 1, without gaps.
        runs: its run-length encoding, to save computing it again.

    Returns:
        The paths, in the order of the ids.
    """
    boxes = enumerate(boxes_of(runs_of(labels) if runs is None else runs), start=1)
    return [svg_path(Patch(labels[box] == label, box[0].start, box[1].start)) for label, box in boxes]
