"""Painting out what is no part of the specimen: margins, stuck pixels, scale bars, text and, on plates, specks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.notes import Note
from .intensity import STANDS_OUT
from .margins import margin_patches
from .overlays import overlay_patches
from .patches import Bulk, Patch, Points, bands, beyond, bulk_of, values_around
from .specks import speck_patches

SMALLEST_SIDE = 16
SQUARE = np.argwhere(np.ones((5, 5))) - 2


class Noted(NamedTuple):
    """Pixels, and notes on what was done to them."""

    pixels: np.ndarray
    notes: list[Note]


def remove_artefacts(pixels: np.ndarray, specks: bool = False) -> Noted:
    """Paint out filled margins, hot and dead pixels, scale bars and text.

    Args:
        pixels: channels first.
        specks: also paint out spots far brighter than any object. Among cells, such a spot may well be one of them.

    Returns:
        A mended copy, or ``pixels`` itself if there was nothing to mend, and a note that names what was painted out.
    """
    if min(pixels.shape[-2:]) < SMALLEST_SIDE or pixels.dtype == bool:
        return Noted(pixels, [])
    mended, painted = pixels, list[str]()

    def paint(what: str, patches: Iterator[Patch]) -> bool:
        nonlocal mended
        before = len(painted)
        for window, where, values in patches:
            mended = pixels.copy() if mended is pixels else mended
            mended[window][where] = values
            painted.append(what)
        return len(painted) > before

    writing = "a scale bar or text"
    paint("a blank margin or gap", margin_patches(pixels))
    for channel in range(len(pixels)):
        bulk = bulk_of(mended[channel])
        paint("hot or dead pixels", _stuck_pixel_patches(mended, channel, bulk))
        paint(writing, overlay_patches(mended, channel, bulk, sign=1))
        if specks and paint("specks", speck_patches(mended, channel, bulk)):
            paint(writing, overlay_patches(mended, channel, bulk, sign=1))  # A speck may have been brighter.
        paint(writing, overlay_patches(mended, channel, bulk, sign=-1))
    return Noted(mended, [Note("dropped", f"painted out {what}") for what in dict.fromkeys(painted)])


def _stuck_pixel_patches(pixels: np.ndarray, channel: int, bulk: Bulk) -> Iterator[Patch]:
    """Hot and dead pixels: up to four together, beyond the image's levels, and sharper than a lens could draw them."""
    span = bulk.high - bulk.low
    least_rise, least_drop = max(span, 15 * bulk.noise), max(0.04 * span, 8 * bulk.noise)
    sides = ((1, bulk.middle + least_rise, least_rise), (-1, bulk.low - least_drop, least_drop))
    for index in np.ndindex(pixels.shape[1:-2]):
        plane = pixels[channel][index]
        for sign, limit, least in sides:
            for band in bands(plane.shape):
                rows, columns = _peaks_in(plane[band], limit, sign, least)
                if not len(rows):
                    continue
                points, values = _stuck_among(plane, (rows + band.start, columns), sign, least)
                # A fine texture has a few such pixels too, and they do no harm unless they are far out.
                if len(values) < max(5, 0.25 * len(rows)):
                    far = np.abs(plane[points] - values) > 6 * max(span, 5 * STANDS_OUT * bulk.noise)
                    points, values = (points[0][far], points[1][far]), values[far]
                if len(values):
                    yield Patch((channel, *index), points, values)


def _peaks_in(band: np.ndarray, limit: float, sign: int, least: float) -> Points:
    """The pixels beyond ``limit`` that also stand out within their row."""
    rows, columns = np.divmod(np.flatnonzero(beyond(band, limit, sign)), band.shape[1])
    own = sign * band[rows, columns].astype(np.float32)
    sides = (band[rows, (columns + shift) % band.shape[1]] for shift in (-2, 2))
    steep = own - np.minimum(*(sign * side.astype(np.float32) for side in sides)) > least
    return rows[steep], columns[steep]


def _stuck_among(plane: np.ndarray, points: Points, sign: int, least: float) -> tuple[Points, np.ndarray]:
    """Which of the points are stuck pixels, and the median round each."""
    own = sign * plane[points].astype(np.float32)
    around = np.sort(sign * values_around(plane, points, SQUARE), axis=1)
    median, fifth = around[:, len(SQUARE) // 2], around[:, -5]
    stuck = (own - median > least) & (fifth - median < 0.15 * (own - median))
    # On an object's edge a stuck pixel is less plain, but it has the value of the others.
    values, counts = np.unique(own[stuck], return_counts=True)
    stuck |= np.isin(own, values[counts >= max(5, 0.5 * stuck.sum())]) & (fifth < own)
    return (points[0][stuck], points[1][stuck]), sign * median[stuck]
