"""The depth map: a normalised distance transform that the network learns, so that touching objects separate."""

import math

import numpy as np
from scipy import ndimage

from ..io.images.picture import ball_size

WEIGHT_RANGE = (0.3, 4.0)
OBLONG = 1.4  # Times the size of the largest ball inside the object.
LEVELS = np.arange(0.85, 0.1, -0.1)


def depth_and_weight(
    labels: np.ndarray, typical_size: float, spacing: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the depth target, and a loss weight that favours small objects.

    Each object has one peak. Any other is flattened to the neck that leads to it, so a branched cell is not split.

    Args:
        labels: ids from 1, without large gaps.
        typical_size: the number of pixels at which an object has weight 1.
        spacing: of the pixels along each axis.

    Returns:
        Each pixel's distance to its object's edge, scaled to peak at 1 in each object; and each pixel's weight.
    """
    depth, weight = np.zeros(labels.shape, np.float32), np.ones(labels.shape, np.float32)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        around = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        inside = labels[around] == label
        # The edge lies half a pixel short of the nearest pixel outside, which matters for the smallest objects.
        distance = ndimage.distance_transform_edt(inside, spacing)[inside] - min(spacing) / 2
        depth[around][inside] = distance / distance.max()
        if len(distance) * math.prod(spacing) > OBLONG * ball_size(2 * distance.max() + min(spacing), labels.ndim):
            depth[around][inside] = _with_one_peak(depth[around] * inside)[inside]
        weight[around][inside] = min(max(math.sqrt(typical_size / len(distance)), WEIGHT_RANGE[0]), WEIGHT_RANGE[1])
    # Both sides of an outline weigh the same, or small objects would swell and large ones shrink.
    return depth, ndimage.maximum_filter(weight, [2 * max(1, round(1.5 / step)) + 1 for step in spacing])


def _with_one_peak(depth: np.ndarray) -> np.ndarray:
    # All levels are labelled in one call, stacked with a gap, since a call costs more than a small object's pixels.
    above = np.zeros((len(LEVELS), len(depth) + 1, *depth.shape[1:]), bool)
    above[:, :-1] = depth > LEVELS.reshape(-1, *[1] * depth.ndim)
    stacked, count = ndimage.label(above.reshape(-1, *depth.shape[1:]), np.ones((3,) * depth.ndim, bool))
    if count > len(LEVELS):
        peak = depth.argmax()
        for level, islands in zip(LEVELS, stacked.reshape(above.shape)[:, :-1], strict=True):
            depth[(islands > 0) & (islands != islands.flat[peak])] = level
    return depth
