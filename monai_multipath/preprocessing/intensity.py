"""Robust figures of an image's brightness, and the scaling that gives the network its input."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.settings import Normalisation
from ..utils.slabs import SAMPLE_SIZE, thinned

VALUE_RANGE = (-2.0, 4.0)
STANDS_OUT = 10  # Times the noise.
OUTSHINES = 2.5  # Counts begin to fall once a spot widens the range this much.
FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)


class Levels(NamedTuple):
    """An image's brightness.

    Attributes:
        low: its dark level.
        high: its bright level.
        noise: the standard deviation of its noise.
    """

    low: float
    high: float
    noise: float


def levels_of(pixels: np.ndarray) -> Levels:
    """Return the 1st and 99.9th percentiles and the noise's standard deviation, over all channels together.

    A sparse image's levels are those of its few objects. A few spots that outshine the other objects do not count.

    Args:
        pixels: channels first.

    Returns:
        The three levels, in the image's own values.
    """
    step = math.ceil(pixels.size / SAMPLE_SIZE) | 1
    flat = pixels.reshape(-1)
    sample, neighbours = flat[::step].astype(np.float32), flat[1::step].astype(np.float32)
    noise = noise_of(sample, neighbours)
    ordered = np.sort(sample)
    lower, middle, upper = percentiles(ordered, 4, 50, 96)
    low, high = _extremes(ordered, middle, noise)
    if high - low > OUTSHINES * (upper - lower) and pixels.ndim > 2:
        others = _beside_outliers(pixels, middle, max(high - middle, middle - low), noise)
        if others is not None:
            other_low, other_high = _extremes(np.sort(others, axis=None), middle, noise)
            # In bright field and DIC the starkest spots are often the objects, so there it takes more.
            fluorescent = other_high - middle > 3 * (middle - other_low)
            ratio = (high - low) / (other_high - other_low or math.inf)
            if ratio > OUTSHINES * (1 if fluorescent else 2):
                # Spots that are only a few times as bright are often real objects, which should keep some detail.
                headroom = 1.5 if ratio < 4 else 1
                low = max(low, middle - headroom * (middle - other_low))
                high = min(high, middle + headroom * (other_high - middle))
    levels = Levels(low, high, noise)
    return _without_fill(pixels, ordered, levels) if pixels.ndim > 2 else levels


def _without_fill(pixels: np.ndarray, ordered: np.ndarray, levels: Levels) -> Levels:
    """Discount a margin, a scale bar or a speck: a sharp-edged area at the lowest or highest value, far from the rest.

    Saturated objects still count if they fade out, fill much of the image, or are all that it shows.
    """
    low, high, noise = levels
    middle, corners = percentiles(ordered, 50)[0], pixels[..., [0, 0, -1, -1], [0, -1, 0, -1]]
    for fill, most in ((ordered[0], 0.5), (ordered[-1], 0.5 if ordered[-1] in corners else 0.03)):
        if not 2e-4 < (share := np.mean(ordered == fill)) < most:
            continue
        small = thinned(pixels, SAMPLE_SIZE // len(pixels)).astype(np.float32)
        is_fill = (np.abs(small - fill) <= 0.2 * abs(middle - fill)).any(axis=0)
        edge, beside, near = (ndimage.maximum_filter(is_fill, size, axes=(-2, -1)) for size in (3, 5, 9))
        # A fill is flat, while few of a noisy object's pixels have the very lowest or highest value.
        if not 0 < near.mean() < 0.75 or share < 0.1 * is_fill.mean():
            continue
        rest = np.sort(small[:, ~near], axis=None)
        background = percentiles(rest, 50)[0]
        rest_low, rest_high = _extremes(rest, background, noise)
        span, around = rest_high - rest_low, np.median(small[:, beside & ~edge])
        if span > STANDS_OUT * noise and abs(around - background) < span / 4:
            low = rest_low if fill < middle and rest_low - low > span / 2 else low
            high = rest_high if fill > middle and high - rest_high > span / 2 else high
    return Levels(low, high, noise)


def percentiles(ordered: np.ndarray, *percents: float) -> list[float]:
    """Take percentiles of values that are already sorted.

    Args:
        ordered: the sorted values.
        percents: from 0 to 100.

    Returns:
        What ``np.percentile`` would return.
    """
    places = np.array(percents) / 100 * (len(ordered) - 1)
    below, above = (ordered[rounded(places).astype(int)].astype(float) for rounded in (np.floor, np.ceil))
    return (below + (above - below) * (places % 1)).tolist()


def noise_of(sample: np.ndarray, neighbours: np.ndarray) -> float:
    """Estimate the noise from the differences between neighbours.

    Args:
        sample: some pixels, as floats.
        neighbours: the pixel next to each.

    Returns:
        The noise's standard deviation.
    """
    # Neighbours differ by noise alone, except at edges, which the upper fifth covers.
    jumps = np.sort(np.abs(neighbours - sample[: len(neighbours)]))
    quiet = jumps[: math.ceil(0.8 * len(jumps))]
    noise = float(quiet.mean()) / 0.79 if len(quiet) else 0.0
    moved = jumps[jumps > 0]
    if len(moved) and np.ptp(sample) <= 12 * moved[0] and len(moved) > 0.02 * len(jumps):
        noise = max(noise, float(moved[0]) / 2)  # Noise below one grey level shows only as flicker.
    return noise


def _extremes(ordered: np.ndarray, middle: float, noise: float) -> tuple[float, float]:
    low, high = percentiles(ordered, 1, 99.9)
    # In a sparse image both percentiles are background; the few pixels that stand out set the range.
    bright, dark = ordered[ordered > middle + STANDS_OUT * noise], ordered[ordered < middle - STANDS_OUT * noise]
    high = max(high, *percentiles(bright, 90)) if len(bright) > 4 else high
    low = min(low, *percentiles(dark, 10)) if len(dark) > 4 else low
    return low, high


def _beside_outliers(pixels: np.ndarray, middle: float, reach: float, noise: float) -> np.ndarray | None:
    """Return a sample without the spots that differ from ``middle`` by ``reach``, if fainter objects outweigh them.

    A threshold is halved until it cuts through objects that have edges and an ordinary size, as a haze does not.
    """
    thresholds = [reach / 2**n for n in range(3, 13) if reach / 2**n > 2 * noise]
    if not thresholds:
        return None
    small = thinned(pixels, SAMPLE_SIZE).astype(np.float32)
    contrast = np.abs(small - middle).max(axis=0)
    outliers = contrast > reach / 2
    least_area = 2 * max(int(outliers.sum()), 20)
    solid = contrast.copy()
    for _ in range(2):  # The least of each 2 x 2 square, which noise seldom raises.
        solid[..., 1:] = np.minimum(solid[..., 1:], solid[..., :-1])
        solid = solid.swapaxes(-1, -2)
    for threshold in thresholds:
        inside = solid > threshold
        if np.count_nonzero(inside) < least_area:
            continue
        labels, count = ndimage.label(inside)
        ids, values = labels[inside], solid[inside]
        areas, cores = (np.bincount(ids[values > n * threshold], minlength=count + 1) for n in (1, 1.4))
        near = ndimage.maximum_filter(outliers, 7)  # A halo is no object of its own.
        outlying = np.bincount(ids[near[inside]], minlength=count + 1) > 0
        faint = ~outlying & (cores >= 0.3 * areas) & (areas >= 12) & (areas < max(0.02 * inside.size, 2500))
        if areas[faint].sum() >= least_area and faint.sum() >= 2:
            return small[:, ~(outliers | outlying[labels])]
    return None


def offset_and_unit(pixels: np.ndarray, normalisation: Normalisation) -> tuple[float, float]:
    """Measure an image's brightness. The noise floor keeps a blank image from being stretched.

    Args:
        pixels: channels, then the spatial axes.
        normalisation: the model's normalisation.

    Returns:
        What to subtract, and what to divide by.
    """
    if normalisation.method == "zscore":
        return float(pixels.mean(dtype=np.float64)), float(pixels.std(dtype=np.float64)) or 1.0
    low, high, noise = levels_of(pixels)
    return low, max(high - low, normalisation.noise_floor * noise) or 1.0


def normalised(plane: np.ndarray, offset: float, unit: float, normalisation: Normalisation) -> np.ndarray:
    """Bring a plane of floats to the network's range, in place.

    Args:
        plane: one channel, which is overwritten.
        offset: what to subtract.
        unit: what to divide by.
        normalisation: the model's normalisation.

    Returns:
        The same array.
    """
    if normalisation.window:
        plane.clip(*normalisation.window, out=plane)
    plane -= offset
    plane /= unit
    return plane.clip(*VALUE_RANGE, out=plane) if normalisation.method == "percentile" else plane


def photo_range(pixels: np.ndarray) -> tuple[float, float]:
    """Find a photo's black and white.

    A file's number type seldom tells the camera's bit depth, so white is the first usual full scale that holds the
    photo. Values that fit none, such as a narrow band far from 0, give their own range.

    Args:
        pixels: channels, then the spatial axes.

    Returns:
        The value of black, and the distance from there to white.
    """
    if pixels.dtype == np.uint8:
        return 0.0, 255.0
    sample = np.sort(thinned(pixels, SAMPLE_SIZE // 4), axis=None)
    darkest, brightest = percentiles(sample, 0.2, 99.8)
    step = _level_step(sample)
    white = step * next((scale for scale in FULL_SCALES if brightest <= 1.02 * scale * step), math.inf)
    if -0.05 * brightest <= darkest <= 0.6 * brightest and brightest > 0.2 * white:
        return 0.0, float(white)
    return darkest, brightest - darkest or 1.0


def _level_step(sample: np.ndarray) -> int:
    """The factor by which a photo of fewer bits was scaled up, such as 257 or 16, or else 1."""
    lit = sample[sample > 0][::16].astype(float)
    return next((step for step in (257, 256, 64, 16, 4) if np.count_nonzero(lit % step) < 0.1 * len(lit)), 1)
