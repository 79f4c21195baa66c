"""Specks of dirt and patches of broken pixels: spots far beyond the brightness of an image's objects."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from .intensity import levels_of, thinned
from .patches import Bulk, Patch, outlines_beyond, painted_over, windows_around

# In units of the other objects' range. A dividing nucleus reaches about five, but is not small.
ANY_SIZE, IF_SMALL = 10, 4
SMALL = 0.25  # Of the usual object's area.
LEAST_RANGE = 30  # Times the noise.


def speck_patches(pixels: np.ndarray, channel: int, bulk: Bulk) -> Iterator[Patch]:
    """Yield patches that paint out one channel's specks, with their halos.

    Nothing is a speck unless the image shows other, bright objects: on their own, such spots are the specimen.
    """
    planes, background, noise = pixels[channel], bulk.low, bulk.noise
    # Among several channels a small bright spot may well be a white colony, or what one stain is meant to show.
    least = IF_SMALL if len(pixels) == 1 else ANY_SIZE
    rise, drop = float(planes.max()) - background, background - float(planes.min())
    if max(rise, drop) <= least * max(bulk.high - background, LEAST_RANGE * noise):
        return
    span = max(levels_of(planes[None]).high - background, LEAST_RANGE * noise)
    if not span or max(rise, drop) <= least * span:
        return
    usual_area = _usual_area(planes, background, span, noise)
    if not usual_area:
        return
    for index in np.ndindex(planes.shape[:-2]):
        plane = planes[index]
        for sign in (1, -1):
            points = list(outlines_beyond(plane, background + sign * least * span, sign))
            for window in windows_around(points, plane.shape):
                contrast = sign * (plane[window].astype(np.float32) - background) / span
                mask = _specks_in(contrast, least, SMALL * usual_area if sign > 0 else np.inf)
                if mask.any() and not mask.all():
                    yield painted_over(pixels, (slice(channel, channel + 1), *index, *window), mask)


def _usual_area(planes: np.ndarray, background: float, span: float, noise: float) -> float:
    """The area of a typical bright object within a slice, or 0 unless such objects outweigh the specks."""
    small = thinned(planes[None], 1_000_000)[0]
    rise = small.astype(np.float32) - background
    inside = rise > max(0.25 * span, float(np.median(rise)) + 3 * noise)
    in_slice = np.zeros((3,) * small.ndim, bool)
    in_slice[(1,) * (small.ndim - 2)] = True
    labels = ndimage.label(ndimage.minimum_filter(inside, 2, axes=(-2, -1)), in_slice)[0]
    areas = np.bincount(labels.ravel())
    areas[0] = areas[labels[rise > IF_SMALL * span]] = 0
    areas = areas[areas >= 12]
    if len(areas) < 2 or areas.sum() < np.count_nonzero(np.abs(rise) > IF_SMALL * span):
        return 0
    return float(np.median(areas)) * planes.shape[-1] * planes.shape[-2] / (small.shape[-1] * small.shape[-2])


def _specks_in(contrast: np.ndarray, least: float, small_area: float) -> np.ndarray:
    """The mask of the specks in a window, given in units of the objects' range."""
    mask = np.zeros(contrast.shape, bool)
    labels = ndimage.label(contrast > 1.5)[0]
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        values = contrast[box][labels[box] == label]
        peak = values.max()
        if peak <= least or (peak <= ANY_SIZE and np.count_nonzero(values > peak / 2) >= small_area):
            continue
        reach = 4 + min(labels[box].shape) // 2
        zone = tuple(slice(max(0, side.start - reach), side.stop + reach) for side in box)
        with_halo, ground = _with_halo(contrast[zone], labels[zone] == label)
        # A small spot within an object is part of it, as a focus is in a nucleus.
        if peak > ANY_SIZE or ground < 0.15:
            mask[zone] |= with_halo
    return mask


def _with_halo(contrast: np.ndarray, core: np.ndarray) -> tuple[np.ndarray, float]:
    """Grow the core ring by ring while the rings still fade. Also return the level at which they end."""
    rings = np.ceil(ndimage.distance_transform_edt(~core))
    width, level = 0, np.inf
    while (ring := contrast[rings == width + 1]).size:
        fainter = float(np.percentile(ring, 30))
        if level - fainter < 0.01:
            break
        width, level = width + 1, fainter
    return rings < max(1, width), level
