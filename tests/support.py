"""Small made-up data, and ways to run the product as users do."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigWorkflow
from PIL import Image
from scipy import ndimage
from skimage import draw

from monai_multipath.apps.review import Change
from monai_multipath.cli import main
from monai_multipath.core.installed import CELL_BUNDLE

CONFIGS = CELL_BUNDLE / "configs"
REAL_PLATE = Path(__file__).parent / "data/real-plate/plate.jpg"
QUICK = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "crop": 32}
# Enough for this tiny network to separate the made-up cells.
TINY = {"epochs": 2, "steps_per_epoch": 70, "batch_size": 4, "crop": 32, "precision": "float32"}
TINY_PATHWAYS = [[4, [8]], [2, [8, 8]]]


def cells(seed=0, shape=(64, 80), radius=6, pairs=False):
    """An 8-bit image of bright discs on a loose grid, and their ids. With ``pairs``, some touch."""
    random = np.random.default_rng(seed)
    labels = np.zeros(shape, np.uint16)
    pitch = int(4 * radius + 2)
    for corner in np.ndindex(*(side // pitch for side in shape)):
        centre = (np.array(corner) + 0.5) * pitch + random.uniform(-1.5, 1.5, len(shape))
        way = random.normal(size=len(shape))
        for step in (-0.8, 0.8) if pairs and random.random() < 0.5 else (0,):
            offsets = np.indices(shape).T - centre - step * radius * way / np.linalg.norm(way)
            labels[(radius > np.linalg.norm(offsets, axis=-1).T) & (labels == 0)] = labels.max() + 1
    return (30 + 150 * (labels > 0) + random.normal(0, 3, shape)).astype(np.uint8), labels


def discs(shape, centres, radius):
    labels = np.zeros(shape, np.int32)
    for label, centre in enumerate(centres, start=1):
        labels[draw.disk(centre, radius, shape=shape)] = label
    return labels


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


class StoppedError(Exception):
    pass


def stop():
    raise StoppedError


def trainer_of(data, out, **edits):
    paths = {"dataset_dir": str(data), "output_dir": str(out)}
    workflow = ConfigWorkflow(str(CONFIGS / "train.json"), logging_file=False, **paths, **edits)
    workflow.initialize()
    return workflow.trainer


def write_cells(folder, count=6, first_seed=0, **options):
    for index in range(count):
        image, labels = cells(first_seed + index, **options)
        save(folder / f"images/{index}.png", image)
        save(folder / f"labels/{index}.png", labels)
    return folder


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cli(*arguments):
    """Run our command line in this process. Returns 0, another exit status, or the error message."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def start(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    paths = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, **options
    )


def finish(process):
    output = process.communicate(timeout=280)[0]
    assert process.returncode == 0, output
    return output


def weights(path):
    return torch.load(path, weights_only=True)


def same_weights(one, other):
    one, other = weights(one), weights(other)
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def drawn_dish(colonies, side=400, agar=(140, 25, 30), walls=(), is_box=False):
    """A photo of a dish that is 0.9 of its side wide. ``colonies`` are (down, across, colour), from -1 to 1 in it."""
    down, across = (np.indices((side, side)) - (side - 1) / 2) / (0.45 * side)
    out = np.maximum(abs(down), abs(across)) if is_box else np.hypot(down, across)
    pixels = np.select([(out < rim)[..., None] for rim in (0.94, 0.98, 1)], [np.array(agar), 90, 170], 40)
    for turn in np.radians(walls):
        along, aside = (down * np.sin(turn) + across * np.cos(turn)), (down * np.cos(turn) - across * np.sin(turn))
        pixels[(along > 0) & (abs(aside) < 0.012) & (out < 0.94)] = 170
    for row, column, colour in colonies:
        pixels[np.hypot(down - row, across - column) < 0.035] = colour
    noise = np.random.default_rng(0).normal(0, 1.5, pixels.shape)
    return (ndimage.gaussian_filter(pixels.astype(float), (0.8, 0.8, 0)) + noise).clip(0, 255).astype(np.uint8)


def ring_of(count, colour=(235, 230, 215), radius=0.5):
    return [(radius * np.sin(turn), radius * np.cos(turn), colour) for turn in 0.3 + np.arange(count) * 6.28 / count]


def do(review, action, image="0.png", **content):
    """Make a change in a review. Returns the image's count."""
    review.apply(Change(action=action, image=image, **content))
    return int(review.result(image or next(iter(review.current.stored))).counted.sum())
