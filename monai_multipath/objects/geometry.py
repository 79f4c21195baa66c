"""Sizes, centres and second moments of the objects of a label image."""

import numpy as np

from ..utils.slabs import slabs


def moments(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the size, centroid and covariance of each object, in array indices.

    Args:
        labels: a 2D or 3D label image with ids from 1 to n, without gaps.

    Returns:
        Pixel counts (n,), centroids (n, axes) and covariances (n, axes, axes).
    """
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
    """Compute the pixel-weighted median size, which small debris does not move.

    Args:
        sizes: the area or volume of each object; at least one.

    Returns:
        The size of the object to which the median pixel belongs.
    """
    ordered = np.sort(sizes)
    return float(ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)])
