"""Training the one network that outlines both cells and nuclei."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from monai_multipath.inference.scale import usual_diameter
from monai_multipath.inference.sizing import TARGETS
from monai_multipath.io.images.picture import ball_size
from monai_multipath.networks import MultiPathUNet
from monai_multipath.postprocessing.depth import depth_and_weight
from monai_multipath.utils.synthetic import Field

from ..batches import Batch, Batches
from ..fitting import divergence, fit, rooted_mean, smooth_head
from .crops import Crops
from .scoring import DIAMETER, f1_by_kind
from .simulation.fields import Target
from .sources import LEFT_OUT, RealImage, split

ARGUMENTS = {"pathways": "sam2", "norm": "batch", "dropout": 0.0, "spatial_dims": 2, "in_channels": 3}
SIDE, BATCH_SIZE, FRESH_CROPS, DEPTH_WEIGHT = 192, 64, 8, 3.0
DIAMETERS = (10, 60)  # Objects of other sizes teach nothing: prediction would resize them.
OFF_SCALE_SHARE = 0.3  # Of the crops, whose objects have any of those sizes.
NUCLEI_AS_CELLS = 0.4  # Where only nuclei can be seen, they stand for their cells, with this weight.
VALIDATED = ("usiigaci", "bbbc030", "tnbc", "histology")


def new_network() -> MultiPathUNet:
    """Make the network, with SAM 2.1's weights. Its logits are the foreground of each target, then their depths."""
    torch.manual_seed(0)
    network = MultiPathUNet(**ARGUMENTS, out_channels=2 * len(TARGETS))
    smooth_head(network)
    network.load_sam2()
    return network


def outline_item(crops: Crops, random: np.random.Generator) -> Batch:
    """Draw an image with its ``foreground``, ``depth`` and ``weight``, each with a channel for cells and for nuclei."""
    field = Field(random, SIDE)
    diameter = field.between(*DIAMETERS) if field.chance(OFF_SCALE_SHARE) else DIAMETER * np.exp(random.normal(0, 0.18))
    crop, planes = crops.draw(field, diameter), np.zeros((3, len(TARGETS), SIDE, SIDE), np.float32)
    for target, labels in crop.labels.items():
        usual = usual_diameter(labels) or diameter
        if len(crop.labels) == 1 or DIAMETERS[0] <= usual <= DIAMETERS[1]:
            planes[:, TARGETS.index(target)] = labels > 0, *depth_and_weight(labels, ball_size(diameter, 2), (1, 1))
    if "cells" not in crop.labels:
        planes[:, 0] = planes[:, 1] * np.array([1, 1, NUCLEI_AS_CELLS])[:, None, None]
    targets = dict(zip(("foreground", "depth", "weight"), torch.from_numpy(planes), strict=True))
    return targets | {"image": torch.from_numpy(crop.image)}


def outline_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Return the weighted cross-entropy of the foregrounds and of the depth maps."""
    foreground, depth = (
        (batch["weight"] * divergence(part, batch[key])).mean((2, 3)).sum(1)
        for part, key in zip(logits.chunk(2, 1), ("foreground", "depth"), strict=True)
    )
    return rooted_mean(foreground + DEPTH_WEIGHT * depth)


def maps_of(network: nn.Module, image: torch.Tensor, target: Target) -> torch.Tensor:
    """Return one image's probability of foreground and its depth map."""
    return network(image.to(next(network.parameters()).device))[0, TARGETS.index(target) :: len(TARGETS)].sigmoid()


def train_outlines(
    network: nn.Module,
    images: Mapping[str, list[RealImage]],
    rate: Callable[[int], float],
    steps: int,
    folder: Path,
    workers: int,
    left_out: tuple[str, ...] = LEFT_OUT,
) -> nn.Module:
    """Train up to step ``steps`` on all kinds of image but ``left_out``, which are scored as training goes."""
    crops = Crops({kind: split(listed)[0] for kind, listed in images.items() if kind not in left_out})
    scored = {kind: images[kind] for kind in left_out} | {kind: split(images[kind])[1] for kind in VALIDATED}

    def score(average: nn.Module) -> dict[str, float]:
        scores = f1_by_kind(partial(maps_of, average), scored)
        return scores | ({"left out": round(np.mean([scores[kind] for kind in left_out]), 3)} if left_out else {})

    batches = Batches(partial(outline_item, crops), BATCH_SIZE, FRESH_CROPS, workers=workers, most_zoom=1.25)
    return fit(network, outline_loss, batches, rate, steps, folder, score, compiled=True)
