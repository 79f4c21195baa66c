"""Processing large arrays in slabs or samples, so that temporary arrays stay small."""

import math
from collections.abc import Iterator

import numpy as np

SLAB_PIXELS = 4_000_000
SAMPLE_SIZE = 500_000
"""How many pixels are enough for an image's percentiles."""


def slabs(shape: tuple[int, ...], most_rows: int | None = None) -> Iterator[slice]:
    """Split an array's first axis into slabs of about ``SLAB_PIXELS`` pixels.

    Args:
        shape: the array's.
        most_rows: a further limit on a slab's length.

    Yields:
        A slice of the first axis for each slab.
    """
    rows = max(1, min(SLAB_PIXELS // math.prod(shape[1:]), most_rows or shape[0]))
    for start in range(0, shape[0], rows):
        yield slice(start, min(start + rows, shape[0]))


def thinned(pixels: np.ndarray, most: int) -> np.ndarray:
    """Subsample an image with one stride along all its spatial axes.

    Args:
        pixels: (channels, ...).
        most: the largest number of pixels to keep in each channel.

    Returns:
        A view of ``pixels``.
    """
    step = 1
    while math.prod(math.ceil(side / step) for side in pixels.shape[1:]) > most:
        step += 1
    return pixels[:, *[slice(None, None, step)] * (pixels.ndim - 1)]


def sums_by_label(labels: np.ndarray, *planes: np.ndarray) -> np.ndarray:
    """Sum pixel values, or count pixels, for each object.

    Args:
        labels: a label image.
        planes: arrays of its shape, which are added together. Without any, pixels are counted.

    Returns:
        A sum for each id from 0 to the largest. The background's is 0.
    """
    sums = np.zeros(int(labels.max()) + 1)
    for slab in slabs(labels.shape):
        inside = labels[slab] > 0
        values = sum(plane[slab][inside].astype(float) for plane in planes) if planes else None
        sums += np.bincount(labels[slab][inside], values, len(sums))
    return sums


def relabel(labels: np.ndarray, new_ids: np.ndarray) -> None:
    """Change a label image's ids in place.

    Args:
        labels: the label image.
        new_ids: the new id, indexed by the old one. The background stays 0.
    """
    for slab in slabs(labels.shape):
        inside = labels[slab] > 0
        labels[slab][inside] = new_ids.take(labels[slab][inside])


def keep_objects(labels: np.ndarray, keep: np.ndarray) -> None:
    """Remove objects from a label image in place, and renumber the rest without gaps.

    Args:
        labels: ids from 1 to n.
        keep: n booleans, true for the objects to keep.
    """
    relabel(labels, np.concatenate([[0], np.cumsum(keep) * keep]).astype(labels.dtype))
