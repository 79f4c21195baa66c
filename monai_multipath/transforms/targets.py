"""What the network is trained to output."""

from collections.abc import Callable

import numpy as np
from monai.transforms import Transform

from ..core.settings import Settings
from ..data.masks import UNKNOWN, UNRESOLVED
from ..data.sizes import ball_size
from ..objects.depth import depth_and_weight
from .files import Item

LARGE_BOX = 0.065  # Of the image's longer side.


def target_planes(
    labels: np.ndarray,
    classes: np.ndarray,
    settings: Settings,
    zoom: np.ndarray,
    resample: Callable[[np.ndarray], np.ndarray] = lambda plane: plane,
) -> np.ndarray:
    """Each foreground class's share of a pixel, the depth if objects are separated, and last the loss's weight."""
    classes = np.where(labels == UNRESOLVED, 1, classes)
    planes = [classes == index for index in range(1, settings.classes)]
    weight = np.ones(labels.shape, np.float32)
    if settings.counting == "separate":
        typical = ball_size(settings.object_diameter or 16, labels.ndim) / zoom.prod()
        depth, weight = depth_and_weight(labels.clip(0), typical, tuple(zoom))
        planes.append(depth)
    planes.append(weight * (labels != UNKNOWN))
    return np.stack([resample(plane).astype(np.float16) for plane in planes])


class MakeTargetsd(Transform):
    """Add ``label``: the targets of :func:`target_planes`, drawn at full resolution and brought to the working grid."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __call__(self, data: Item) -> Item:
        truth, grid = data["truth"], data["grid"]
        classes = truth.class_map()
        labels = truth.labels if truth.boxes is None else _doubt_large_boxes(truth.labels, truth.boxes)
        label = target_planes(labels, classes, self.settings, grid.zoom, grid.to_working)
        if self.settings.resize:  # The paper trains on hard masks.
            label[: self.settings.classes - 1] = label[: self.settings.classes - 1] > 0.5
        return data | {"label": label}


def _doubt_large_boxes(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Large colonies are seldom discs, so the rest of such a box is not taught as background."""
    labels = labels.copy()
    for left, top, right, bottom in boxes.clip(0).astype(int):
        if min(right - left, bottom - top) > LARGE_BOX * max(labels.shape):
            part = labels[top:bottom, left:right]
            part[part == 0] = UNKNOWN
    return labels
