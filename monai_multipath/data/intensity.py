"""Robust figures of an image's brightness, from a bounded sample of its pixels."""

import math
from typing import NamedTuple

import numpy as np

SAMPLE_SIZE = 500_000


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
