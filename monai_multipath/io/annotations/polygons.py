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
# A piece below this share of its area's largest is a crumb of the brush, not an object.
CRUMB_SHARE = 0.1


class Patch(NamedTuple):
    """A boolean mask that covers only part of an image."""

    mask: np.ndarray
    top: int
    left: int

    @property
    def box(self) -> tuple[slice, slice]:
        """Where the patch lies in the image."""
        rows, columns = self.mask.shape
        return slice(self.top, self.top + rows), slice(self.left, self.left + columns)


def bounds(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Left, top, right and bottom."""
    points = np.concatenate(rings)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def rasterise(rings: Sequence[np.ndarray], shape: tuple[int, ...] | None = None) -> Patch:
    """Find the pixels of an area, within an image of ``shape`` if that is known.

    A centre exactly on an edge goes to one side only, as in ImageJ. skimage's ``polygon`` gives it to both neighbours,
    and tests every pixel against every edge, which takes minutes for a large traced outline.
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
    """Find the rings that :func:`rasterise` turns back into exactly these pixels."""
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
    """Split a patch into the parts that do not touch, even at a corner."""
    if not patch.mask.any():
        return []
    labels = measure.label(patch.mask)
    return [
        Patch(labels[rows, columns] == label, patch.top + rows.start, patch.left + columns.start)
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1)
    ]


def without_crumbs(pieces: Sequence[Patch]) -> list[Patch]:
    """Drop the pieces that are tiny beside the largest."""
    largest = max((piece.mask.sum() for piece in pieces), default=0)
    return [piece for piece in pieces if piece.mask.sum() >= CRUMB_SHARE * largest]


def painted_objects(patch: Patch) -> list[Rings]:
    """Find a brush mask's objects: one, even if something cuts it in two, or each of three or more pieces."""
    pieces = pieces_of(patch)
    if len(without_crumbs(pieces)) >= 3:
        return [trace(piece) for piece in pieces]
    return [trace(patch)] if pieces else []


def union(rings: Sequence[np.ndarray]) -> Rings:
    """Make one area of rings that may overlap."""
    if len(rings) <= 1:
        return list(rings)
    whole = rasterise(rings)
    whole.mask[:] = False
    for part in (rasterise([ring]) for ring in rings):
        whole.mask[Patch(part.mask, part.top - whole.top, part.left - whole.left).box] |= part.mask
    return trace(whole)


def ellipse(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Return the ring of the upright ellipse in a box."""
    turn = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    unit = (np.stack([np.cos(turn), np.sin(turn)], axis=1) + 1) / 2
    return unit * (right - left, bottom - top) + (left, top)


def rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    """Return the ring of a box."""
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], dtype=float)


def as_ring(values: object) -> np.ndarray:
    """Points from a file's numbers, whether or not they come in pairs."""
    ring = np.array(values, dtype=float).reshape(-1, 2)
    if not np.isfinite(ring).all():
        raise ValueError("a position is not a number")
    return ring
