"""Sizes, centres and second moments of the objects of a label image."""

import numpy as np

from ..utils.slabs import slabs


def moments(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute each object's number of pixels, centre and covariance, in array indices. Ids must have no gaps."""
    count, dims = int(labels.max()) + 1, labels.ndim
    sizes, sums, products = np.zeros(count), np.zeros((count, dims)), np.zeros((count, dims, dims))
    for slab in slabs(labels.shape):
        inside = labels[slab] > 0
        ids = labels[slab][inside].astype(np.intp)
        points = [axis.astype(float) for axis in np.unravel_index(np.flatnonzero(inside), inside.shape)]
        points[0] += slab.start
        sizes += np.bincount(ids, minlength=count)
        for i in range(dims):
            sums[:, i] += np.bincount(ids, points[i], count)
            for j in range(i + 1):
                products[:, i, j] += np.bincount(ids, points[i] * points[j], count)
                products[:, j, i] = products[:, i, j]
    centres = sums[1:] / sizes[1:, None]
    spread = products[1:] / sizes[1:, None, None] - centres[:, :, None] * centres[:, None, :]
    return sizes[1:], centres, spread + np.eye(dims) / 12  # A pixel is a square, not a point.


def usual_size(sizes: np.ndarray) -> float:
    """Return the size of the object that the median pixel belongs to, which specks do not move."""
    ordered = np.sort(sizes)
    return float(ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)])
