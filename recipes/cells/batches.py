"""Batches for the network that outlines cells and nuclei."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch

from monai_multipath.inference.scale import usual_diameter
from monai_multipath.inference.sizing import TARGETS
from monai_multipath.io.images.picture import ball_size
from monai_multipath.postprocessing.depth import depth_and_weight
from monai_multipath.training.pool import ItemPool
from monai_multipath.transforms.augment import RandIntensityd
from monai_multipath.utils.synthetic import Field

from .crops import Crops
from .fitting import Batch

DIAMETER, SIDE = 24.0, 192
DIAMETERS = (10, 60)  # Objects of other sizes teach nothing: prediction would resize them.
CROPS_AT_ONCE, USES_OF_A_CROP = 256, 2
NUCLEI_AS_CELLS = 0.4  # Where only nuclei can be seen, they stand for their cells, with this weight.


def batches(
    item: Callable[[np.random.Generator], Batch], size: int, first: int, uses: int = USES_OF_A_CROP
) -> Iterator[Batch]:
    """Yield the batches from number ``first`` on. Each item serves several, mirrored and lit anew."""
    pool, vary = ItemPool(0), RandIntensityd(1.2)
    for step in itertools.count(first):
        random, items = np.random.default_rng([step, 1]), []
        for draw in range(step * size, (step + 1) * size):
            drawn, turns, mirror = pool.draw(random, draw // uses, CROPS_AT_ONCE, item), *random.integers([4, 2])
            items.append({key: (planes.mT if mirror else planes).rot90(turns, (1, 2)) for key, planes in drawn.items()})
        batch = {key: torch.stack([each[key] for each in items]) for key in items[0]}
        yield batch | vary.on_batch({"image": batch["image"]}, random)


def outline_item(crops: Crops, random: np.random.Generator) -> Batch:
    """Draw an image with its ``foreground``, ``depth`` and ``weight``, each with a channel for cells and for nuclei."""
    field = Field(random, SIDE)
    diameter = field.between(11, 52) if field.chance(0.15) else DIAMETER * np.exp(random.normal(0, 0.18))
    crop, planes = crops.draw(field, diameter), np.zeros((3, len(TARGETS), SIDE, SIDE), np.float32)
    for target, labels in crop.labels.items():
        usual = usual_diameter(labels) or diameter
        if len(crop.labels) == 1 or DIAMETERS[0] <= usual <= DIAMETERS[1]:
            planes[:, TARGETS.index(target)] = labels > 0, *depth_and_weight(labels, ball_size(diameter, 2), (1, 1))
    if "cells" not in crop.labels:
        planes[:, 0] = planes[:, 1] * np.array([1, 1, NUCLEI_AS_CELLS])[:, None, None]
    targets = dict(zip(("foreground", "depth", "weight"), torch.from_numpy(planes), strict=True))
    return targets | {"image": torch.from_numpy(crop.image)}
