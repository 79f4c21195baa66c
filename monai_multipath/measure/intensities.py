"""Each channel's brightness in the objects and in a ring round them, and which objects are positive."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from skimage import filters, segmentation

from ..preprocessing.intensity import SAMPLE_SIZE, thinned
from ..utils.errors import UserError
from ..utils.slabs import slabs

Channel = int | str
"""A channel's number, counted from 1, or the name of a stain that was separated from a section's colours."""
DAB = "dab"
STATISTICS: dict[str, tuple[np.ufunc, float]] = {
    "mean": (np.add, 0.0),
    "min": (np.minimum, np.inf),
    "max": (np.maximum, -np.inf),
}
"""How each statistic combines two values, and the value that it starts from."""
RING_SHARE, THINNEST_RING = 0.25, 2  # Of the usual diameter, and in pixels.
MOST_GAPS = 0.9  # Of the background. With more of one exact value, that is the background.
ABOVE_BACKGROUND = 3  # Standard deviations.
# Objects are of two kinds if a threshold explains this much of their spread, and one kind is this much brighter.
LEAST_EXPLAINED, LEAST_RATIO = 0.72, 2
RARE_KIND = 5  # Or if a few lie this many standard deviations beyond the others, as mitoses do.


def mean_column(channel: Channel, in_ring: bool = False) -> str:
    """Name the column of a channel's mean.

    Args:
        channel: counted from 1.
        in_ring: whether it is the mean in the ring round each object.

    Returns:
        The column's name in ``objects.csv``.
    """
    return f"{'ring' if in_ring else 'mean'}_intensity_{channel}"


def channel_intensities(labels: np.ndarray, pixels: np.ndarray, extremes: bool = True) -> dict[str, np.ndarray]:
    """Measure each channel's brightness in each object.

    Args:
        labels: object ids, from 1 and without gaps.
        pixels: channels, then the spatial axes.
        extremes: also measure the least and the largest value.

    Returns:
        Columns of ``objects.csv``.
    """
    names, count = list(STATISTICS)[: None if extremes else 1], int(labels.max()) + 1
    sizes, found = np.zeros(count), {name: np.full((len(pixels), count), STATISTICS[name][1]) for name in names}
    for slab in slabs(labels.shape):
        inside = labels[slab] > 0
        ids = labels[slab][inside]
        starts = np.flatnonzero(np.diff(ids, prepend=0))  # Of each object's runs.
        sizes += np.bincount(ids[starts], np.diff(starts, append=len(ids)), count)
        for channel, plane in enumerate(pixels):
            values = plane[slab][inside].astype(float)
            for name in names:
                combine = STATISTICS[name][0]
                combine.at(found[name][channel], ids[starts], combine.reduceat(values, starts))
    found["mean"][:, 1:] /= sizes[1:]
    return {f"{name}_intensity_{c + 1}": found[name][c, 1:] for name in names for c in range(len(pixels))}


def usual_ring(diameters: np.ndarray) -> int:
    """Choose the width of the ring round each object.

    Args:
        diameters: the objects' diameters in pixels.

    Returns:
        The width in pixels.
    """
    return max(THINNEST_RING, round(RING_SHARE * float(np.median(diameters)))) if len(diameters) else THINNEST_RING


def background_of(labels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Sample the pixels outside the objects.

    Args:
        labels: object ids, from 1 and without gaps.
        pixels: channels, then the spatial axes.

    Returns:
        An array of channels and samples.
    """
    outside = thinned(labels[None], SAMPLE_SIZE // 4)[0] == 0
    return np.stack([plane[outside] for plane in thinned(pixels, SAMPLE_SIZE // 4)])


def gap_colour(background: np.ndarray) -> np.ndarray | None:
    """Find the black or white that fills a mosaic's gaps or a margin.

    A fill lies well apart from all that a camera recorded, unlike the zeros of a background that was subtracted.

    Args:
        background: what :func:`background_of` returned.

    Returns:
        The fill's value in each channel, or ``None`` if there is none.
    """
    for sign, extreme in ((1, np.min), (-1, np.max)) if background.size else ():
        fill = extreme(background, axis=1)
        is_fill = np.logical_and.reduce([plane == value for plane, value in zip(background, fill, strict=True)])
        if 0.001 < is_fill.mean() < MOST_GAPS:
            near, middle = np.percentile(sign * (background[:, ~is_fill].T - fill.astype(float)), (1, 50), axis=0)
            if (near > np.maximum(2 * (middle - near), background.dtype.kind != "f")).any():
                return np.asarray(fill)
    return None


def ring_intensities(
    labels: np.ndarray, pixels: np.ndarray, width: float, spacing: Sequence[float]
) -> dict[str, np.ndarray]:
    """Measure each channel's mean in a ring round each object, up to halfway to a neighbour.

    Args:
        labels: object ids, from 1 and without gaps.
        pixels: channels, then the spatial axes.
        width: the ring's width in pixels.
        spacing: a pixel's sides, of which only the ratio matters.

    Returns:
        Columns of ``objects.csv``, with NaN for an object that has no room for a ring.
    """
    count, steps = int(labels.max()) + 1, np.divide(spacing, min(spacing))
    sizes, sums, reach = np.zeros(count), np.zeros((len(pixels), count)), int(width / steps[0]) + 1
    fill = gap_colour(background_of(labels, pixels))
    for slab in slabs(labels.shape):
        start = max(0, slab.start - reach)
        grown = segmentation.expand_labels(labels[start : slab.stop + reach], width, steps)
        grown = grown[slab.start - start :][: len(labels[slab])]
        ring = (grown > 0) & (labels[slab] == 0)
        if fill is not None:
            ring[ring] = (fill != pixels[:, slab][:, ring].T).any(axis=1)
        sizes += np.bincount(grown[ring], minlength=count)
        sums += [np.bincount(grown[ring], plane[slab][ring], count) for plane in pixels]
    means = sums[:, 1:] / np.where(sizes[1:], sizes[1:], np.nan)
    return {mean_column(channel, in_ring=True): mean for channel, mean in enumerate(means, start=1)}


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide two columns.

    Args:
        numerators: one value for each object.
        denominators: likewise.

    Returns:
        The quotients, with NaN where the denominator is not above 0.
    """
    return numerators / np.where(denominators > 0, denominators, np.nan)


def channel_of(text: str) -> Channel:
    """Read the end of a column's name.

    Args:
        text: such as ``2`` or ``dab``.

    Returns:
        The channel.
    """
    return int(text) if text.isdigit() else text


def parse_thresholds(texts: Sequence[str]) -> dict[Channel, float]:
    """Read the thresholds above which objects are positive.

    Args:
        texts: each a channel and a mean brightness, such as ``2=500``.

    Returns:
        The thresholds by channel, counted from 1.

    Raises:
        UserError: if one is malformed, or a channel is given twice.
    """
    thresholds = {}
    for text in texts:
        found = re.fullmatch(r"\s*([1-9]\d{0,2}|dab)\s*=\s*(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*", text.lower())
        if not found or channel_of(found[1]) in thresholds:
            raise UserError(f"Give each channel's threshold once, as in --positive 2=500, not as '{text}'.")
        thresholds[channel_of(found[1])] = float(found[2])
    return thresholds


def automatic_threshold(values: np.ndarray, background: np.ndarray, is_dark_stain: bool = False) -> float | None:
    """Find the threshold between stained objects and the others.

    Args:
        values: each object's mean in one channel.
        background: a sample of that channel's pixels outside the objects.
        is_dark_stain: whether the stain absorbs light.

    Returns:
        Nothing unless the objects are clearly of two kinds. One image cannot tell autofluorescence from a faint stain.
    """
    sign = -1 if is_dark_stain else 1
    # Haze and cytoplasm only add stain, so the half with less tells the background's own spread.
    low, middle = np.percentile(sign * background.astype(float), (16, 50)) if len(background) else (0, 0)
    values = np.sort(sign * values[np.isfinite(values)])
    grey_level = background.dtype.kind != "f"
    margin = max(ABOVE_BACKGROUND * (middle - low), 0.02 * (values.max(initial=middle) - middle), grey_level)
    lifted = np.log((values - middle).clip(0) + (margin or 1))
    unstained = _unstained(lifted) if len(values) >= 4 else len(values)
    if unstained == len(values):
        return None
    return float(f"{sign * max(middle + margin, values[unstained - 1 : unstained + 1].mean()):.6g}")


def _unstained(lifted: np.ndarray) -> int:
    """How many of these sorted logarithms are of the lower kind, which is all of them if there is only one."""
    levels, counts = np.unique(lifted, return_counts=True)
    if len(levels) < 2:
        return len(lifted)
    dim, bright = np.split(lifted, [np.searchsorted(lifted, filters.threshold_otsu(hist=(counts, levels)), "right")])
    explained = len(dim) * len(bright) * (bright.mean() - dim.mean()) ** 2 / len(lifted) ** 2 / lifted.var()
    if explained > LEAST_EXPLAINED and bright.mean() - dim.mean() > np.log(LEAST_RATIO):
        return len(dim)
    middle, upper = np.percentile(lifted, (50, 84))
    return int(np.searchsorted(lifted, middle + max(RARE_KIND * (upper - middle), np.log(LEAST_RATIO)), "right"))


def positives(
    table: Mapping[str, Any], thresholds: Mapping[Channel, float], in_ring: bool, dark_stains: Collection[int] = ()
) -> dict[str, np.ndarray]:
    """Tell which objects are positive in each channel that has a threshold.

    Args:
        table: the objects' measurements.
        thresholds: by channel, counted from 1.
        in_ring: whether it is the mean in the ring round each object.
        dark_stains: the channels in which an object below the threshold is positive.

    Returns:
        Columns of ``objects.csv``, holding 1 or 0.
    """
    found = {}
    for channel, threshold in thresholds.items():
        if (column := mean_column(channel, in_ring)) in table:
            means = np.asarray(table[column], float)
            found[f"positive_{channel}"] = (means < threshold if channel in dark_stains else means > threshold) * 1
            if channel == DAB:  # 1+, 2+ and 3+ begin at once, twice and three times the threshold.
                found["dab_grade"] = (means[:, None] > threshold * np.arange(1, 4)).sum(axis=1)
    return found
