"""Outlines to pixels and back.

Points are (x, y), with (0, 0) at the image's top left corner. An area is a list of closed rings, and a pixel belongs to
it if its centre lies inside an odd number of them, so a ring within a ring is a hole.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import measure

from ..images.picture import check_size

Rings = list[np.ndarray]
# A piece below this share of its area's largest is a stray brush stroke, not an object.
CRUMB_SHARE = 0.1


class Patch(NamedTuple):
    """A boolean mask of part of an image.

    Attributes:
        mask: the pixels.
        top: its first row in the image.
        left: its first column.
    """

    mask: np.ndarray
    top: int
    left: int

    @property
    def box(self) -> tuple[slice, slice]:
        """The patch's rows and columns in the image."""
        rows, columns = self.mask.shape
        return slice(self.top, self.top + rows), slice(self.left, self.left + columns)


def bounds(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Compute a bounding box.

    Args:
        rings: (n, 2) arrays of x and y.

    Returns:
        Left, top, right and bottom.
    """
    points = np.concatenate(rings)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def rasterise(rings: Sequence[np.ndarray], shape: tuple[int, ...] | None = None) -> Patch:
    """Find the pixels of an area.

    A pixel centre exactly on an edge goes to one side only, as in ImageJ. skimage's ``polygon`` gives it to both
    neighbours, and tests every pixel against every edge, which takes minutes for a large traced outline.

    Args:
        rings: the area.
        shape: the image's rows and columns, to clip it to.

    Returns:
        Its mask within its bounding box.
    """
    corners = bounds(rings).reshape(2, 2).clip(0, shape[::-1] if shape else None)
    (left, top), (right, bottom) = np.floor(corners[0]).astype(int).tolist(), np.ceil(corners[1]).astype(int).tolist()
    height, width = bottom - top, right - left
    check_size((height, width))
    origin = (left + 0.5, top + 0.5)
    start = np.concatenate(rings) - origin
    end = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings]) - origin
    first, last = (np.floor(np.sort([start[:, 1], end[:, 1]], axis=0)) + 1).clip(0, height).astype(int)

    # Each edge flips what lies to the right of it, in every row of pixel centres that it crosses.
    edge = np.repeat(np.arange(len(start)), last - first)
    row = first[edge] + np.arange(len(edge)) - np.searchsorted(edge, edge)
    step = (end - start)[edge]
    crossing = start[edge, 0] + (row - start[edge, 1]) * step[:, 0] / step[:, 1]
    flips = np.zeros((height, width + 1), bool)
    np.logical_xor.at(flips, (row, (np.floor(crossing) + 1).clip(0, width).astype(int)), True)
    return Patch(np.logical_xor.accumulate(flips, axis=1)[:, :-1], top, left)


def trace(patch: Patch) -> Rings:
    """Outline a mask.

    Args:
        patch: the mask.

    Returns:
        The rings that :func:`rasterise` turns back into exactly these pixels.
    """
    if not patch.mask.any():
        return []
    rings = []
    for contour in measure.find_contours(np.pad(patch.mask, 1), 0.5, fully_connected="high"):
        points = contour[:-1]
        before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
        corners = points[(before != after).any(axis=1)]
        rings.append(corners[:, ::-1] + (patch.left - 0.5, patch.top - 0.5))
    return rings


def pieces_of(patch: Patch) -> list[Patch]:
    """Split a mask into connected components. Pixels that touch at a corner are connected.

    Args:
        patch: the mask.

    Returns:
        A patch for each component.
    """
    if not patch.mask.any():
        return []
    labels = measure.label(patch.mask)
    return [
        Patch(labels[rows, columns] == label, patch.top + rows.start, patch.left + columns.start)
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1)
    ]


def without_crumbs(pieces: Sequence[Patch]) -> list[Patch]:
    """Drop stray fragments.

    Args:
        pieces: the components of one mask.

    Returns:
        Those with at least ``CRUMB_SHARE`` of the largest one's area.
    """
    largest = max((piece.mask.sum() for piece in pieces), default=0)
    return [piece for piece in pieces if piece.mask.sum() >= CRUMB_SHARE * largest]


def painted_objects(patch: Patch) -> list[Rings]:
    """Interpret a brush mask: one object even if it is cut in two, but one for each of three or more pieces.

    Args:
        patch: the mask.

    Returns:
        Each object's rings.
    """
    pieces = pieces_of(patch)
    if len(without_crumbs(pieces)) >= 3:
        return [trace(piece) for piece in pieces]
    return [trace(patch)] if pieces else []


def union(rings: Sequence[np.ndarray]) -> Rings:
    """Merge rings that may overlap.

    Args:
        rings: each encloses an area.

    Returns:
        The rings of their union.
    """
    if len(rings) <= 1:
        return list(rings)
    whole = rasterise(rings)
    whole.mask[:] = False
    for part in (rasterise([ring]) for ring in rings):
        whole.mask[Patch(part.mask, part.top - whole.top, part.left - whole.left).box] |= part.mask
    return trace(whole)


def ellipse(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Outline the axis-aligned ellipse in a box.

    Args:
        left: the least x.
        top: the least y.
        right: the greatest x.
        bottom: the greatest y.

    Returns:
        A ring of 256 points.
    """
    turn = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    unit = (np.stack([np.cos(turn), np.sin(turn)], axis=1) + 1) / 2
    return unit * (right - left, bottom - top) + (left, top)


def rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Outline a box.

    Args:
        left: the least x.
        top: the least y.
        right: the greatest x.
        bottom: the greatest y.

    Returns:
        A ring of four points.
    """
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], dtype=float)


def as_ring(values: object) -> np.ndarray:
    """Convert a file's coordinates to points.

    Args:
        values: x and y in turn, flat or in pairs.

    Returns:
        An (n, 2) array.

    Raises:
        ValueError: if a coordinate is not a finite number.
    """
    ring = np.array(values, dtype=float).reshape(-1, 2)
    if not np.isfinite(ring).all():
        raise ValueError("a position is not a number")
    return ring
