"""Object F1 on real images at their true scale, for learning curves and for choosing between designs."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from PIL import Image

from monai_multipath.core.settings import Thresholds
from monai_multipath.objects.matching import overlaps
from monai_multipath.postprocessing.separating import find_objects
from monai_multipath.preprocessing.grid import resize
from monai_multipath.preprocessing.intensity import VALUE_RANGE

from .simulation.fields import Target
from .sources import SHARES, RealImage

DIAMETER = 24.0  # Of the usual object, as the network gets it.
THRESHOLDS = Thresholds(prominence=0.25, min_size=20, confidence=0.65)
MOST_IMAGES, MOST_SIDE = 6, 384
Maps = Callable[[torch.Tensor, Target], torch.Tensor]
"""From a batch of one image to its probability of foreground and its depth map."""


def at_working_scale(real: RealImage) -> tuple[torch.Tensor, np.ndarray]:
    """Return the middle of an image as the network would get it, and its labels."""
    shape = tuple(round(side * min(3, DIAMETER / real.diameter)) for side in real.labels.shape)
    middle = tuple(slice(start := max(0, side - MOST_SIDE) // 2, start + MOST_SIDE) for side in shape)
    image = (np.stack([resize(plane, shape)[middle] for plane in real.pixels]) - real.levels[0]) / real.levels[1]
    labels = np.asarray(real.planes[-1].resize(shape[::-1], Image.Resampling.NEAREST))[middle]
    return torch.from_numpy(image.clip(*VALUE_RANGE)).float().expand(1, 3, -1, -1), labels


def f1_by_kind(
    maps_of: Maps, images: Mapping[str, Sequence[RealImage]], thresholds: Thresholds = THRESHOLDS
) -> dict[str, float]:
    """Score a few images of each kind, at an IoU of 0.5."""
    scores = {}
    for kind, listed in images.items():
        matched = objects = 0
        for real in listed[:: -(-len(listed) // MOST_IMAGES)]:
            image, labels = at_working_scale(real)
            with torch.no_grad():
                foreground, depth = (
                    maps_of(image, "cells" if kind in SHARES["cells"] else "nuclei").float().cpu().numpy()
                )
            found = find_objects(np.stack([1 - foreground, foreground, depth]), "separate", thresholds)
            matched += int((overlaps(found.labels, labels)[-1] > 0.5).sum())
            objects += len(found) + len(np.unique(labels[labels > 0]))
        scores[kind] = round(2 * matched / objects, 3)
    return scores
