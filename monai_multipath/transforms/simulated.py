"""A training crop from the plate simulator."""

from collections.abc import Sequence

import numpy as np
import torch

from ..core.settings import Settings
from ..data.intensity import against_agar
from ..objects.depth import WEIGHT_RANGE
from ..simulation import simulate_plate
from .files import Item
from .grid import DISH_MARGIN
from .targets import target_planes

EVERYDAY_SHARE = 0.25  # With fewer, chains of dark colonies pass for print.


def simulated_crop(random: np.random.Generator, settings: Settings, cut_outs: Sequence[np.ndarray]) -> Item:
    """``image`` and ``label`` as the real pipeline would give them for a window onto a new plate."""
    dish_pixels = round((settings.dish_pixels or 0) * random.uniform(0.9, 1.08))
    everyday = random.random() < EVERYDAY_SHARE
    plate = simulate_plate(random, dish_pixels, settings.crop[0], cut_outs, clean=everyday, stark=everyday)
    photo, median = plate.pixels / np.float32(255), plate.median
    if random.random() < 0.06 and np.ptp(photo.mean(axis=0)) > 0.25:  # A monochrome camera.
        photo, median = np.broadcast_to(photo.mean(axis=0), photo.shape), np.full(3, median.mean())
    image = against_agar(photo, median)
    if random.random() < 0.9:  # The rest are photos in which no dish was found.
        image *= plate.radius < DISH_MARGIN * random.uniform(0.96, 1.08)
    label = target_planes(plate.labels, plate.labels > 0, settings, np.ones(2))
    if settings.counting == "separate":
        label[-1, plate.decoys] = WEIGHT_RANGE[1]  # As much as a pinpoint colony, or every dot would pass for one.
        # Where a colony's middle lies beyond the window, its depth cannot be told from the part that is drawn.
        peaks = label[-2] == 1
        peaks[1:-1, 1:-1] = False
        label[-1, np.isin(plate.labels, plate.labels[peaks])] = 0
    return {"image": torch.from_numpy(image), "label": torch.from_numpy(label).float()}
