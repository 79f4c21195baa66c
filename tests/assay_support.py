"""Small images whose assays have known answers, and a tiny model that finds their discs."""

from pathlib import Path

import numpy as np
import tifffile
from support import discs

from monai_multipath import api

TINY_MODEL = Path(__file__).parent / "data/format-2/run"
SHAPE = (78, 104)
PLACES = [(row, column) for row in (13, 39, 65) for column in (13, 39, 65, 91)]


def image_of(labels, seed=0):
    return (30 + 150 * (labels > 0) + np.random.default_rng(seed).normal(0, 3, labels.shape)).astype(np.uint8)


def write_channels(path, *planes):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.stack(planes), imagej=True, metadata={"axes": "CYX"})


def write_stained(path, levels, seed=0):
    """A disc for each level, which is its brightness in the second channel."""
    labels = discs(SHAPE, PLACES[: len(levels)], 6)
    write_channels(path, image_of(labels, seed), np.array([10, *levels], np.uint8)[labels])


def write_time_series(path, frames):
    """Each frame is a list of a row, a column and a radius for each disc."""
    planes = [sum((discs(SHAPE, [disc[:2]], disc[2]) for disc in frame), np.zeros(SHAPE)) for frame in frames]
    stack = np.stack([image_of(plane, seed) for seed, plane in enumerate(planes)])
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TYX"})
    return path


def predict(images, out, **options):
    return api.predict(images, TINY_MODEL, out, precision="float32", **options)
