"""Working through a large array a slab at a time, so that temporary arrays stay small."""

import math
from collections.abc import Iterator

import numpy as np

SLAB_PIXELS = 4_000_000
SAMPLE_SIZE = 500_000
"""How many pixels are enough for an image's percentiles."""


def slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    """Cut an image's first axis into runs of a bounded number of pixels."""
    rows = max(1, SLAB_PIXELS // math.prod(shape[1:]))
    for start in range(0, shape[0], rows):
        yield slice(start, min(start + rows, shape[0]))


def thinned(pixels: np.ndarray, most: int) -> np.ndarray:
    """Return a view of every n-th row, column and slice of (channels, ...) pixels, with about ``most`` a channel."""
    step = 1
    while math.prod(math.ceil(side / step) for side in pixels.shape[1:]) > most:
        step += 1
    return pixels[:, *[slice(None, None, step)] * (pixels.ndim - 1)]


def sums_by_label(labels: np.ndarray, *planes: np.ndarray) -> np.ndarray:
    """Sum all ``planes``, or without any count the pixels, for every id from 0 up."""
    sums = np.zeros(int(labels.max()) + 1)
    for slab in slabs(labels.shape):
        inside = labels[slab] > 0
        values = sum(plane[slab][inside].astype(float) for plane in planes) if planes else None
        sums += np.bincount(labels[slab][inside], values, len(sums))
    return sums


def relabel(labels: np.ndarray, new_ids: np.ndarray) -> None:
    """Replace each id by ``new_ids[id]``, in place."""
    for slab in slabs(labels.shape):
        labels[slab] = new_ids[labels[slab]]


def keep_objects(labels: np.ndarray, keep: np.ndarray) -> None:
    """Keep the ids 1, 2, ... that ``keep`` marks and number them without gaps, in place."""
    relabel(labels, np.concatenate([[0], np.cumsum(keep) * keep]).astype(labels.dtype))
