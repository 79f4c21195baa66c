"""Working through a large array a slab at a time, so that temporary arrays stay small."""

from collections.abc import Iterator

import numpy as np

from ..preprocessing.patches import bands

SLAB_PIXELS = 4_000_000


def slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    """Cut an image's first axis into runs of a bounded number of pixels."""
    return bands(shape, SLAB_PIXELS)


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
