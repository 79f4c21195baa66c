"""What the finders of artefacts share: they look at and repaint small parts, and make no array of the full size."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .intensity import noise_of, percentiles, thinned

SAMPLE_SIZE = 20_000
BAND_PIXELS = 1_000_000
CELL = 32

Window = tuple[slice, ...]
Points = tuple[np.ndarray, np.ndarray]


class Patch(NamedTuple):
    """New values for ``pixels[window][where]``."""

    window: tuple[int | slice, ...]
    where: tuple[slice | np.ndarray, ...]
    values: np.ndarray


class Bulk(NamedTuple):
    """One channel's 1st, 50th and 98th percentiles and noise, which no artefact but a margin moves."""

    low: float
    middle: float
    high: float
    noise: float


def bulk_of(channel: np.ndarray) -> Bulk:
    """Measure a channel on a small sample in which no lone pixel counts."""
    here, beside, right, below = (
        thinned(channel[None, ..., row : row - 3, column : column - 3], SAMPLE_SIZE).astype(np.float32).ravel()
        for row, column in ((0, 0), (0, 1), (0, 2), (2, 0))
    )
    median = here.clip(np.minimum(right, below), np.maximum(right, below))
    low, middle, high = percentiles(np.sort(median), 1, 50, 98)
    usual = np.abs(np.stack([here, beside]) - median).max(axis=0) <= 4 * (high - low)
    return Bulk(low, middle, high, noise_of(here[usual], beside[usual]))


def bands(shape: tuple[int, ...], pixels: int = BAND_PIXELS) -> Iterator[slice]:
    """Cut the first axis into runs of about this many pixels."""
    rows = max(1, pixels // math.prod(shape[1:]))
    for start in range(0, shape[0], rows):
        yield slice(start, min(start + rows, shape[0]))


def beyond(pixels: np.ndarray, limit: float, sign: int) -> np.ndarray:
    """Return where the pixels are above ``limit``, or below it if ``sign`` is -1."""
    # Whole numbers compare several times as fast, but one outside the pixels' type crashes NumPy 2.0.
    if pixels.dtype.kind != "f" and np.iinfo(pixels.dtype).min <= limit <= np.iinfo(pixels.dtype).max:
        limit = math.floor(limit) if sign > 0 else math.ceil(limit)
    return pixels > limit if sign > 0 else pixels < limit


def outlines_beyond(plane: np.ndarray, limit: float, sign: int) -> Iterator[Points]:
    """Yield, by bands, the outer two pixels of all that lies beyond ``limit``."""
    for band in bands(plane.shape):
        mask = beyond(plane[band], limit, sign)
        if mask.any():
            mask[2:-2, 2:-2] &= ~(mask[:-4, 2:-2] & mask[4:, 2:-2] & mask[2:-2, :-4] & mask[2:-2, 4:])
            rows, columns = np.divmod(np.flatnonzero(mask), plane.shape[1])
            yield rows + band.start, columns


def values_around(plane: np.ndarray, points: Points, offsets: np.ndarray) -> np.ndarray:
    """Return a row of floats for each point: the pixels at the (row, column) ``offsets``, mirrored at the frame."""
    places = []
    for start, offset, side in zip(points, offsets.T, plane.shape, strict=True):
        places.append(side - 1 - np.abs(side - 1 - np.abs(start[:, None] + offset)))
    return plane[tuple(places)].astype(np.float32)


def windows_around(points: list[Points], shape: tuple[int, ...]) -> list[Window]:
    """Return a window round each cluster of points, with at least ``CELL`` pixels to spare."""
    if not points:
        return []
    cells = np.zeros([math.ceil(side / CELL) for side in shape], bool)
    for rows, columns in points:
        cells[rows // CELL, columns // CELL] = True
    clusters = ndimage.find_objects(ndimage.label(ndimage.maximum_filter(cells, 3))[0])
    return [tuple(slice(side.start * CELL, side.stop * CELL) for side in cluster) for cluster in clusters]


def painted_over(pixels: np.ndarray, window: tuple[int | slice, ...], mask: np.ndarray) -> Patch:
    """Return the patch that gives each masked pixel of a (channels, rows, columns) window its nearest other's value."""
    rows, columns = ndimage.distance_transform_edt(mask, return_distances=False, return_indices=True)
    return Patch(window, (slice(None), mask), pixels[window][:, rows[mask], columns[mask]])
