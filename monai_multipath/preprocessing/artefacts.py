"""Replacing hot and dead pixels with a conditional median, and cropping padding.

Scale bars, text, specks and slanted margins stay in the image: normalisation discounts them, and augmentation
teaches the network to ignore them.
"""

from typing import NamedTuple

import numpy as np

from ..core.notes import Note
from ..utils.slabs import slabs, thinned
from .intensity import noise_of, percentiles

REPLACED = Note("dropped", "replaced hot or dead pixels by the median of their neighbours")
_SMALLEST_SIDE = 16
_SMALLEST_CONTENT = 32  # Pixels along each axis, inside the padding.
_SAMPLE_SIZE = 20_000
_WINDOW = np.argwhere(np.ones((5, 5))) - 2


class Noted(NamedTuple):
    """Pixels after a filter.

    Attributes:
        pixels: channels first.
        notes: what was done to them.
    """

    pixels: np.ndarray
    notes: list[Note]


def remove_artefacts(pixels: np.ndarray) -> Noted:
    """Replace hot and dead pixels by the median of the 5 x 5 pixels around them.

    A pixel is replaced if it lies outside the bulk of its channel's values, and is one of at most four that stand out
    from that window. No lens draws so sharp a spot, so nuclei and foci are kept however bright they are.

    Args:
        pixels: (channels, rows, columns) or (channels, slices, rows, columns).

    Returns:
        A corrected copy with a note, or ``pixels`` itself if there is nothing to correct.
    """
    if min(pixels.shape[-2:]) < _SMALLEST_SIDE or pixels.dtype == bool:
        return Noted(pixels, [])
    corrected = pixels
    for number, channel in enumerate(pixels):
        low, middle, high, noise = _bulk_of(channel)
        rise, drop, extreme = (
            max(high - low, 15 * noise),
            max(0.04 * (high - low), 8 * noise),
            6 * max(high - low, 50 * noise),
        )
        for index in np.ndindex(channel.shape[:-2]):
            for sign, limit, contrast in ((1, middle + rise, rise), (-1, low - drop, drop)):
                for rows in slabs(channel.shape[-2:]):
                    places, medians = _outliers(channel[index], rows, sign, limit, contrast, extreme)
                    if len(medians):
                        corrected = pixels.copy() if corrected is pixels else corrected
                        corrected[number][index][*places] = medians
    return Noted(corrected, [] if corrected is pixels else [REPLACED])


def _bulk_of(channel: np.ndarray) -> tuple[float, float, float, float]:
    """Estimate the 1st, 50th and 98th percentiles and the noise from medians of three pixels, which hide hot ones."""
    here, beside, right, below = (
        thinned(channel[None, ..., row : row - 3, column : column - 3], _SAMPLE_SIZE).astype(np.float32).ravel()
        for row, column in ((0, 0), (0, 1), (0, 2), (2, 0))
    )
    median = here.clip(np.minimum(right, below), np.maximum(right, below))
    low, middle, high = percentiles(np.sort(median), 1, 50, 98)
    usual = np.abs(np.stack([here, beside]) - median).max(axis=0) <= 4 * (high - low)
    return low, middle, high, noise_of(here[usual], beside[usual])


def _outliers(
    plane: np.ndarray, rows: slice, sign: int, limit: float, contrast: float, extreme: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find the hot (``sign`` 1) or dead (-1) pixels in some rows. Returns their indices, (2, n), and their medians."""
    slab, width = plane[rows], plane.shape[1]
    if slab.dtype.kind != "f":  # Comparing within the image's own type is several times as fast.
        limit = int(np.clip(sign * np.floor(sign * limit), np.iinfo(slab.dtype).min, np.iinfo(slab.dtype).max))
    y, x = np.divmod(np.flatnonzero(slab > limit if sign > 0 else slab < limit), width)
    own, left, right = (sign * slab[y, (x + shift) % width].astype(np.float32) for shift in (0, -2, 2))
    is_steep = own - np.minimum(left, right) > contrast  # A cheap test that spares most windows.
    places, own = np.stack([y + rows.start, x])[:, is_steep], own[is_steep]

    last = np.array(plane.shape)[:, None, None] - 1
    mirrored = last - np.abs(last - np.abs(places[:, :, None] + _WINDOW.T[:, None]))
    windows = np.sort(sign * plane[*mirrored].astype(np.float32), axis=1)
    median, fifth = windows[:, len(_WINDOW) // 2], windows[:, -5]
    is_stuck = (own - median > contrast) & (fifth - median < 0.15 * (own - median))
    # On an object's edge a stuck pixel stands out less, but it has the same value as the others.
    values, counts = np.unique(own[is_stuck], return_counts=True)
    is_stuck |= np.isin(own, values[counts >= max(5, 0.5 * is_stuck.sum())]) & (fifth < own)
    if is_stuck.sum() < max(5, 0.25 * len(own)):  # A fine texture has a few such pixels, which do no harm.
        is_stuck &= own - median > extreme
    return places[:, is_stuck], sign * median[is_stuck]


def within_padding(pixels: np.ndarray) -> tuple[slice, ...]:
    """Find the image inside any upright padding of one colour, so that it gives the same result as without it.

    Args:
        pixels: channels first. A volume is not cropped.

    Returns:
        A slice for each spatial axis.
    """
    whole = tuple(slice(0, side) for side in pixels.shape[1:])
    if len(whole) != 2:
        return whole
    sides = [pixels, pixels[:, ::-1], pixels.swapaxes(1, 2), pixels.swapaxes(1, 2)[:, ::-1]]
    widths = [_filled_lines(side) for side in sides]
    rows, columns = slice(widths[0], whole[0].stop - widths[1]), slice(widths[2], whole[1].stop - widths[3])
    if not any(widths) or min(pixels[0, rows, columns].shape) < _SMALLEST_CONTENT:
        return whole
    for index, (side, along) in enumerate(zip(sides, (columns, columns, rows, rows), strict=True)):
        # Padding ends along a whole line of texture, and a flat background only where the first object touches it.
        line = side[:, widths[index], along]
        if (line == side[:, 0, :1]).all(axis=0).mean() > 0.5 or (line[:, 1:] != line[:, :-1]).any(axis=0).mean() < 0.05:
            widths[index] = 0
    return slice(widths[0], whole[0].stop - widths[1]), slice(widths[2], whole[1].stop - widths[3])


def _filled_lines(pixels: np.ndarray) -> int:
    """Count the rows from the top that have only the corner's colour."""
    rows = range(pixels.shape[1])
    return next((row for row in rows if (pixels[:, row] != pixels[:, 0, :1]).any()), len(rows))
