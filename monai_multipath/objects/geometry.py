"""Sizes, centres and second moments of the objects of a label image."""

import numpy as np

from .runs import ID, ROW, START, STOP, runs_of


def moments(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the size, centroid and covariance of each object, in array indices.

    Args:
        labels: a 2D or 3D label image with ids from 1 to n, without gaps.

    Returns:
        Pixel counts (n,), centroids (n, axes) and covariances (n, axes, axes).
    """
    runs, dims = runs_of(labels.reshape(-1, labels.shape[-1])), labels.ndim
    ids, lengths = runs[:, ID] - 1, (runs[:, STOP] - runs[:, START]).astype(float)
    middles = [*np.unravel_index(runs[:, ROW], labels.shape[:-1]), runs[:, START] + (lengths - 1) / 2]
    sizes = np.bincount(ids, lengths).astype(float)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(ids, lengths * values) / sizes

    centres = np.column_stack([mean(axis) for axis in middles])
    offsets = [axis - centre[ids] for axis, centre in zip(middles, centres.T, strict=True)]
    spread = np.column_stack([mean(one * other) for one in offsets for other in offsets]).reshape(-1, dims, dims)
    spread[:, -1, -1] += mean(lengths**2 - 1) / 12  # Along each run.
    return sizes, centres, spread + np.eye(dims) / 12  # A pixel is a square, not a point.


def usual_size(sizes: np.ndarray) -> float:
    """Compute the pixel-weighted median size, which small debris does not move.

    Args:
        sizes: the area or volume of each object; at least one.

    Returns:
        The size of the object to which the median pixel belongs.
    """
    ordered = np.sort(sizes)
    return float(ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)])


def rims(labels: np.ndarray) -> np.ndarray:
    """Mark the pixels on both sides of each outline.

    Args:
        labels: a 2D label image.

    Returns:
        A boolean image of the same shape.
    """
    marked = np.zeros(labels.shape, bool)
    for ids, rim in ((labels, marked), (labels.T, marked.T)):
        changes = ids[1:] != ids[:-1]
        rim[1:] |= changes
        rim[:-1] |= changes
    return marked
