"""Robust figures of an image's brightness, from a bounded sample of its pixels."""

import math
from typing import NamedTuple

import numpy as np

from ..core.settings import Normalisation

SAMPLE_SIZE = 500_000
VALUE_RANGE = (-2.0, 4.0)


class Levels(NamedTuple):
    low: float
    high: float
    noise: float


def levels_of(pixels: np.ndarray) -> Levels:
    """The 1st and 99.9th percentiles and the noise's standard deviation, over all channels together."""
    step = math.ceil(pixels.size / SAMPLE_SIZE) | 1
    flat = pixels.reshape(-1)
    sample = flat[::step].astype(np.float32)
    low, high = np.percentile(sample, (1, 99.9))
    # Neighbours differ by noise alone, except at edges, which the upper fifth covers.
    neighbours = flat[1::step].astype(np.float32)
    jumps = np.sort(np.abs(neighbours - sample[: len(neighbours)]))
    quiet = jumps[: math.ceil(0.8 * len(jumps))]
    noise = float(quiet.mean()) / 0.79 if len(quiet) else 0.0
    moved = jumps[jumps > 0]
    if len(moved) and np.ptp(sample) <= 12 * moved[0] and len(moved) > 0.02 * len(jumps):
        noise = max(noise, float(moved[0]) / 2)  # Noise below one grey level shows only as flicker.
    # In a sparse image both percentiles are background; the few pixels that stand out set the range.
    middle = np.median(sample)
    bright, dark = sample[sample > middle + 10 * noise], sample[sample < middle - 10 * noise]
    high = max(high, np.percentile(bright, 90)) if len(bright) > 4 else high
    low = min(low, np.percentile(dark, 10)) if len(dark) > 4 else low
    return Levels(float(low), float(high), noise)


def offset_and_unit(pixels: np.ndarray, normalisation: Normalisation) -> tuple[float, float]:
    """What to subtract and divide by. The floor keeps a blank image's noise from being stretched."""
    if normalisation.method == "zscore":
        return float(pixels.mean(dtype=np.float64)), float(pixels.std(dtype=np.float64)) or 1.0
    low, high, noise = levels_of(pixels)
    return low, max(high - low, normalisation.noise_floor * noise) or 1.0


def photo_range(pixels: np.ndarray) -> tuple[float, float]:
    """Black, and the distance to white."""
    return (
        (0.0, 255.0)
        if pixels.dtype == np.uint8
        else (float(pixels.min()), float(pixels.max()) - float(pixels.min()) or 1.0)
    )


def against_agar(photo: np.ndarray, agar: np.ndarray) -> np.ndarray:
    """A 0 to 1 photo's difference from the agar's colour, compressed so that faint and stark colonies both register.

    The gain depends on the agar alone, so an empty plate stays flat.
    """
    unit = 0.12 * (float(agar.mean()) + 0.15)
    x = (photo - agar.astype(np.float32)[:, None, None]) / unit
    return 0.5 * np.log(x + np.sqrt(x * x + 1))  # Several times as fast as np.arcsinh.
