"""Finding square and rectangular plates: four straight edges at right angles."""

import itertools

import numpy as np
from scipy import ndimage

from .dish import Dish
from .edges import Edges

SQUARE_MM, OBLONG_MM = 120.0, 127.76  # The oblong one has a microplate's footprint.
SMALLEST_SIDE = 0.28  # Of the photo's shorter side.
# Only these two shapes count, or a sheet of paper under the plate would.
SQUARE_SHAPES, OBLONG_SHAPES = (1, 1.1), (1.44, 1.6)
LEAST_WALL, MOST_LINES = 0.85, 14  # The share of a side along which an edge must run.
CORNER = 0.13  # Of a side, at each end, where it may be rounded.


def find_rectangles(edges: Edges) -> list[Dish]:
    """Find the square and rectangular plates that are wholly in view.

    Args:
        edges: the photo's edges.

    Returns:
        The plates, largest first, in the pixels of ``edges``.
    """
    angles = edges.long_edges[2]
    if not len(angles):
        return []
    counts = np.bincount(np.rint(np.degrees(angles) * 4).astype(int) % 360, minlength=360)
    turn = np.radians((ndimage.gaussian_filter1d(counts.astype(float), 3, mode="wrap").argmax() / 4 + 45) % 90 - 45)
    normals = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    middle, steps = edges.shape / 2, np.arange(-(reach := int(np.hypot(*edges.shape) / 2)), reach)
    # For each direction: lines by their offset, and the evidence along each. A line may slant by a few pixels.
    lines = [
        ndimage.maximum_filter1d(
            edges.along(middle + steps[:, None, None] * one + steps[:, None] * other, one)[0], 3, 0
        )
        for one, other in (normals, normals[::-1])
    ]
    least = SMALLEST_SIDE * edges.shape.min()
    spans = [[pair for pair in itertools.combinations(_peaks(each), 2) if pair[1] - pair[0] > least] for each in lines]
    has_edge, found = [ndimage.uniform_filter1d(each, 3, axis=1) > 0.25 for each in lines], list[Dish]()
    boxes = sorted(itertools.product(*spans), key=lambda box: (box[0][0] - box[0][1]) * (box[1][1] - box[1][0]))
    for box in boxes:
        sides = [high - low for low, high in box]
        is_square, is_oblong = (low <= max(sides) / min(sides) <= high for low, high in (SQUARE_SHAPES, OBLONG_SHAPES))
        if not (is_square or is_oblong) or not _has_walls(has_edge, box):
            continue
        centre = middle + (np.mean(box, axis=1) - reach) @ normals
        if all(other.radius_at(*centre) > 1.5 for other in found):
            found.append(Dish(centre, normals.T * np.divide(sides, 2), True, SQUARE_MM if is_square else OBLONG_MM))
    return [dish for dish in found if dish.diameter > 0.7 * found[0].diameter]


def _peaks(lines: np.ndarray) -> list[int]:
    totals = ndimage.uniform_filter1d(lines.clip(0), 25, axis=1).clip(0.3).sum(axis=1)
    peaks = np.flatnonzero((totals == ndimage.maximum_filter1d(totals, 5)) & (totals > totals.min() + 1))
    return sorted(peaks[np.argsort(-totals[peaks])[:MOST_LINES]].tolist())


def _has_walls(has_edge: list[np.ndarray], box: tuple[tuple[int, ...], ...]) -> bool:
    """Whether an edge runs along all four sides. A gap in two opposite ones lies between two plates."""
    for lines, walls, (low, high) in zip(has_edge, box, box[::-1], strict=True):
        sides = lines[list(walls), int(low + CORNER * (high - low)) : int(high - CORNER * (high - low))]
        if sides.mean(axis=1).min() < LEAST_WALL or not ndimage.maximum_filter1d(sides.any(axis=0), 5).all():
            return False
    return True
