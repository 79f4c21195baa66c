"""Make a new colony model: train its network, put it into the bundle, and fit its false-positive classifier."""

import argparse
import multiprocessing
import re
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from monai_multipath.apps.colonies.planning import DISH_PIXELS
from monai_multipath.apps.colonies.simulation.plate import RealPlate, SimulatedPlate
from monai_multipath.apps.colonies.training import read_real_plate, synthetic_window, window_item
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.settings import Component, Normalisation, Settings, Thresholds
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.networks import MultiPathUNet
from monai_multipath.transforms.augment import RandIntensityd

from ..batches import Batch, Batches
from ..fitting import divergence, fit, held_then_lowered, rooted_mean, smooth_head
from ..shipping import ship_weights
from .classifier import add_classifier
from .plates import KEPT_FOR_MEASURING, OUTLINES, UNKNOWN_IN_OUTLINES, VALIDATION, write_model_labelled

ARGUMENTS = {
    "pathways": [[4, [24, 64]], [2, [48, 80, 112, 144]]],
    "stem_stride": 4,
    "norm": "batch",
    "dropout": 0.0,
    "spatial_dims": 2,
    "in_channels": 3,
    "out_channels": 3,
}
SIDE, BATCH_SIZE, FRESH_CROPS, LIFETIME, STEPS, RATE = 256, 48, 4, 512, 28_000, 0.003
REAL_SHARE, DEPTH_WEIGHT = 0.25, 4.0
DICE_PIXELS = 200  # A lone speck that is missed or invented costs its share of this many.
# By the start of a plate's name. Each of Makrai's has another species, agar and light, and sectored yeast is hard.
REPEATS = {"sp": 5, "psi": 2}
VALLEY_WIDTH, VALLEY_DEPTH, VALLEY_WEIGHT = 7, 0.3, 4
LEAST_WEIGHT = 0.6  # Of a large colony's pixels. Those that overlap are the hardest to separate.


def new_network() -> MultiPathUNet:
    """Make the network. Its logits are the background, the foreground and the depth."""
    torch.manual_seed(0)
    network = MultiPathUNet(**ARGUMENTS)
    smooth_head(network)
    return network


def settings() -> Settings:
    """Return the model's settings."""
    return Settings(
        network=Component(name="MultiPathUNet", args=ARGUMENTS),
        spatial_dims=2,
        channels=3,
        colour=True,
        labels="instances",
        class_values=[1],
        counting="separate",
        normalisation=Normalisation(method="plate"),
        dish_pixels=DISH_PIXELS,
        object_diameter=16,
        crop=[SIDE, SIDE],
        size_multiple=64,
        thresholds=Thresholds(prominence=0.06, usual_size=600, min_size=4, confidence=0.5),
    )


def training_plates(data: Path, workers: int) -> list[RealPlate]:
    """Read the real plates that train the model."""
    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(max(1, workers)) as pool:
        cases = read_layouts([write_model_labelled(data, Path(folder)), data / "makrai", data / "autocellseg"]).cases
        cases = [case for case in cases if Path(case.name).name not in KEPT_FOR_MEASURING + VALIDATION]
        outlined = partial(replace, mask=OUTLINES, annotations=None, ignore_value=UNKNOWN_IN_OUTLINES)
        cases = [outlined(case) if case.image[0].stem == OUTLINES.stem else case for case in cases]
        plates = pool.map(partial(read_real_plate, settings=settings()), cases, 1)
    repeats = [REPEATS.get(re.split(r"[\d_]", Path(case.name).name)[0], 1) for case in cases]
    return [plate for plate, count in zip(plates, repeats, strict=True) for _ in range(count)]


def real_window(random: np.random.Generator, plate: RealPlate) -> SimulatedPlate:
    """Cut a window out of a real plate, as it is."""
    corner = random.integers(np.array(plate.photo.size) - SIDE + 1)
    photo, labels, radius = (np.array(plane.crop((*corner, *corner + SIDE))) for plane in plate[:3])
    return SimulatedPlate(np.moveaxis(photo, -1, 0).copy(), labels, radius, plate.agar, np.zeros(labels.shape, bool))


def plate_item(model: Settings, real: Sequence[RealPlate], random: np.random.Generator) -> Batch:
    """Draw a window with its ``coverage``, ``depth`` and ``weight``."""
    try:
        if random.random() < REAL_SHARE:
            item = window_item(random, model, real_window(random, real[random.integers(len(real))]))
        else:
            item = synthetic_window(random, model, real)
    except (ValueError, IndexError):  # One faulty window in a million must not end a run.
        traceback.print_exc()
        item = synthetic_window(random, model, real)
    weight = item["weight"].clamp(min=LEAST_WEIGHT) * (item["weight"] > 0)
    # The valley between two colonies has few pixels, but decides the count.
    depth = item["depth"].numpy()
    valleys = (ndimage.grey_closing(depth, VALLEY_WIDTH, axes=(1, 2)) - depth).clip(max=VALLEY_DEPTH) / VALLEY_DEPTH
    weight *= torch.from_numpy(1 + (VALLEY_WEIGHT - 1) * valleys)
    return {key: item[key] for key in ("image", "coverage", "depth")} | {"weight": weight}


def plate_batches(data: Path, workers: int) -> Batches:
    """Make the batches. ``data`` holds makrai, autocellseg and plates_unlabelled."""
    item = partial(plate_item, settings(), training_plates(data, workers))
    return Batches(item, BATCH_SIZE, FRESH_CROPS, LIFETIME, workers, 1.2, RandIntensityd(swap_colours=True))


def plate_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Return the bundle's loss for soft targets: Dice and cross-entropy, and the depth map's cross-entropy."""
    foreground, coverage, weight = logits[:, 1:2] - logits[:, :1], batch["coverage"], batch["weight"]
    found, true = ((each * (weight > 0.1)).flatten(1) for each in (foreground.sigmoid(), coverage))
    dice = (found - true).square().sum(1) / ((found.square() + true.square()).sum(1) + DICE_PIXELS)
    pixels = weight * (divergence(foreground, coverage) + DEPTH_WEIGHT * divergence(logits[:, 2:], batch["depth"]))
    return rooted_mean(dice + pixels.flatten(1).mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds makrai, autocellseg and plates_unlabelled.")
    parser.add_argument("--out", type=Path, required=True, help="A working folder. A stopped run in it is continued.")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--workers", type=int, default=5, help="Processes that simulate plates.")
    given = parser.parse_args()
    batches, rate = plate_batches(given.data, given.workers), held_then_lowered(RATE, given.steps)
    network = fit(new_network(), plate_loss, batches, rate, given.steps, given.out)
    ship_weights(network.cpu().state_dict(), settings(), COLONY_BUNDLE)
    add_classifier(given.data, given.out / "detections.pickle")


if __name__ == "__main__":
    main()
