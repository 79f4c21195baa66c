"""Training the small network that tells how large an image's cells and nuclei are, and whether it shows any."""

import itertools
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
import skimage.data
import torch
from monai.networks.blocks import Convolution
from PIL import Image
from torch import nn
from torch.nn import functional as F

from monai_multipath.inference.sizing import LOG_DIAMETERS, STRIDE, TARGETS
from monai_multipath.utils.synthetic import Field

from ..batches import Batch, Batches
from ..fitting import fit
from .crops import TARGET_SHARES, Crops
from .simulation.fields import choose
from .sources import RealImage, split

WIDTHS = (16, 40, 64, 80, 96)
SIDE, BATCH_SIZE, FRESH_CROPS, PHOTO_SHARE = 128, 96, 6, 0.04
DIAMETERS, LEAST_DRAWN = (3.5, 150), 10  # Smaller objects are drawn larger and then shrunk.
# scikit-image's public-domain and CC0 pictures that show nothing like cells.
PHOTOS = ("astronaut", "brick", "camera", "cat", "grass", "rocket", "text")


class SizeNetwork(nn.Module):
    """For each target and each square of 16 pixels, gives logits of: nothing, something foreign, and each diameter."""

    def __init__(self) -> None:
        super().__init__()
        conv = partial(Convolution, 2, norm="batch", act=("leakyrelu", {"negative_slope": 0.1, "inplace": True}))
        levels = [
            nn.Sequential(conv(before, width, 2, 4, padding=1), *(conv(width, width) for _ in range(min(2, depth))))
            for depth, (before, width) in enumerate(itertools.pairwise((3, *WIDTHS)))
        ]
        self.fine, self.coarse = nn.Sequential(*levels[:-1]), levels[-1]
        self.head = nn.Sequential(
            conv(sum(WIDTHS[-2:]), WIDTHS[-1]), nn.Conv2d(WIDTHS[-1], len(TARGETS) * (2 + len(LOG_DIAMETERS)), 1)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        return self.head(torch.cat([fine, F.interpolate(self.coarse(fine), scale_factor=2.0)], 1))


def size_item(crops: Crops, random: np.random.Generator) -> Batch:
    """Draw an image with, for each target, where its ``objects`` and ``foreign`` things are, and their ``diameter``."""
    diameter = Field(random, 1).between(*DIAMETERS)
    side = SIDE * (2 if diameter < LEAST_DRAWN else 1)
    field, planes = Field(random, side), np.zeros((3, len(TARGETS), side, side), np.float32)
    objects, foreign, diameters = planes
    diameters[:] = diameter
    if field.chance(PHOTO_SHARE):
        photo = _photo(str(random.choice(PHOTOS)))
        extent = min(photo.size) * field.between(0.2, 1)
        corner = random.uniform(0, np.array(photo.size) - extent)
        pixels = np.asarray(photo.resize((side, side), Image.Resampling.BILINEAR, (*corner, *(corner + extent))))
        image, foreign[:] = np.moveaxis(pixels, -1, 0)[random.permutation(3)] / np.float32(255), 1
    else:
        main = choose(field, TARGET_SHARES)
        image, labels = crops.draw(field, diameter * side / SIDE, main)
        objects[:] = labels[main] > 0
        for index, target in enumerate(TARGETS):
            if target in labels and labels[target].any() and labels[main].any():
                objects[index] = labels[target] > 0
                diameters[index] *= np.sqrt(np.count_nonzero(labels[target]) / np.count_nonzero(labels[main]))
        if "nuclei" not in labels:
            # A colour image of cells may show nuclei that nobody outlined, so it teaches nothing about them.
            objects[1], foreign[1] = 0, np.nan if np.ptp(image, axis=0).any() else objects[0]
    squares = F.adaptive_avg_pool2d(torch.from_numpy(planes), SIDE // STRIDE)
    shrunk = F.interpolate(torch.from_numpy(image)[None], SIDE, mode="bilinear", antialias=True)[0]
    return {"image": shrunk} | dict(zip(("objects", "foreign", "diameter"), squares, strict=True))


def size_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Return the cross-entropy of each target's classes."""
    # A square with a small object in it counts almost as much as a full one.
    objects, foreign = ((4 * batch[key]).clamp(max=1)[:, :, None] for key in ("objects", "foreign"))
    classes = torch.linspace(*LOG_DIAMETERS[[0, -1]], len(LOG_DIAMETERS), device=logits.device).view(-1, 1, 1)
    near = (-(((batch["diameter"].log2()[:, :, None] - classes) / 0.28) ** 2)).softmax(2)
    shares = torch.where(foreign.isnan(), 0, torch.cat([1 - objects - foreign, foreign, objects * near], 2))
    return -(logits.view(shares.shape).log_softmax(2) * shares).sum(2).mean()


def train_sizes(
    images: Mapping[str, list[RealImage]], rate: Callable[[int], float], steps: int, folder: Path, workers: int
) -> nn.Module:
    """Train the network up to step ``steps``, going on with the run in ``folder`` if there is one."""
    torch.manual_seed(0)
    crops = Crops({kind: split(listed)[0] for kind, listed in images.items()})
    batches = Batches(partial(size_item, crops), BATCH_SIZE, FRESH_CROPS, lifetime=384, workers=workers)
    return fit(SizeNetwork(), size_loss, batches, rate, steps, folder)


def export(network: nn.Module, path: Path) -> None:
    """Write the network for ONNX Runtime."""
    sides = {2: "rows", 3: "columns"}
    example = torch.zeros(1, 3, 64, 96)
    torch.onnx.export(
        network.cpu().eval(), (example,), path, input_names=["image"], dynamic_axes={"image": sides}, dynamo=False
    )


@cache
def _photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
