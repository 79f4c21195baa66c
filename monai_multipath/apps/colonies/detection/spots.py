"""Round spots that anyone would see on a plate, found without the network so that they can check it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

OCTAVES = 4  # Spots are 7 to 128 working pixels wide, which on a dish is 0.6 to 11 mm.
REACH, WIDTHS = 12, (7, 18)  # In an octave's pixels: the radius of the window round a spot, and the spot's widths.
MOST_CANDIDATES = 64  # In each octave.
LEAST_CONTRAST = 0.5  # In the network's input. It is about a sixth of the agar's brightness.
LEAST_ROUNDNESS = 0.8  # The IoU of a disc with all that has the spot's colour nearby. Strokes and letters score less.


class Spots(NamedTuple):
    """Spots on the working grid.

    Attributes:
        centres: rows and columns, of shape (n, 2).
        widths: in pixels, at half of their contrast.
        brightness: how much brighter than its surroundings each is. That of a dark spot is negative.
    """

    centres: np.ndarray
    widths: np.ndarray
    brightness: np.ndarray


def find_spots(image: np.ndarray, known: np.ndarray | None = None) -> Spots:
    """Find stark, round and separate spots of any colour.

    Args:
        image: the network's input, as channels, rows and columns.
        known: a mask of the same area at any resolution. To save time, spots under 3 mm are not looked for there.

    Returns:
        The spots, each once.
    """
    pyramid, found = [image, image[:, 1::2, 1::2].astype(np.float32)], []
    for _ in range(OCTAVES):
        pyramid.append(_halved(pyramid[-1]))
    for octave, (fine, coarse) in enumerate(zip(pyramid, pyramid[2:], strict=False)):
        peaks = _peaks(coarse)
        if known is not None and octave < 2:
            peaks = peaks[~known[*((peaks + 0.5) * known.shape / coarse.shape[1:]).astype(int).T]]
        centres, widths, brightness = _round_ones(fine, 4 * peaks[:MOST_CANDIDATES] + 2)
        found.append(((centres + 0.5) * 2**octave - 0.5, widths * 2**octave, brightness))
    centres, widths, brightness = map(np.concatenate, zip(*found, strict=True))
    # A spot with a halo is found in several octaves, and the coarsest stands for it.
    is_last = ~np.triu(np.linalg.norm(centres[:, None] - centres, axis=-1) < widths / 2, 1).any(axis=1)
    return Spots(centres[is_last], widths[is_last], brightness[is_last])


def _halved(image: np.ndarray) -> np.ndarray:
    rows = image[:, :-1:2] + image[:, 1::2]
    return (rows[..., :-1:2] + rows[..., 1::2]) / 4


def _peaks(image: np.ndarray) -> np.ndarray:
    """The pixels that stand out most from the ring two steps round them, in order. Their windows lie in the image."""
    way = image - (25 * ndimage.uniform_filter(image, 5, axes=(1, 2)) - image) / 24
    # A gap between colonies, or the inside of a letter, is closer to the agar's colour than its surroundings are.
    response = (way * way).mean(axis=0) * ((way * image).sum(axis=0) > 0.5 * (way * way).sum(axis=0))
    margin, inner = REACH // 4, np.zeros(response.shape, bool)
    inner[margin:-margin, margin:-margin] = True
    peaks = np.argwhere(inner & (response > (0.4 * LEAST_CONTRAST) ** 2))
    around = peaks[:, None] + np.indices((3, 3)).reshape(2, -1).T - 1
    peaks = peaks[response[*peaks.T] >= response[around[..., 0], around[..., 1]].max(axis=1, initial=0)]
    # A stroke goes on in some direction, so rank by the direction in which the pixel differs least.
    ends = peaks[:, None] + 2 * np.delete(np.indices((3, 3)).reshape(2, -1).T - 1, 4, axis=0)
    steps = image[:, *peaks.T, None] - image[:, ends[..., 0], ends[..., 1]]
    least = np.einsum("cne,cn->ne", steps, way[:, *peaks.T]).min(axis=1, initial=np.inf)
    return peaks[np.argsort(-least)[: (least > 0).sum()]]


def _round_ones(image: np.ndarray, peaks: np.ndarray) -> Spots:
    offsets = np.indices((2 * REACH + 1,) * 2).reshape(2, -1).T - REACH
    offsets = offsets[np.hypot(*offsets.T) <= REACH]
    out, places = np.hypot(*offsets.T), peaks[:, None] + offsets
    windows = np.take(image.reshape(len(image), -1), places @ (image.shape[2], 1), axis=1).astype(np.float32)
    windows -= np.median(windows[..., out > REACH - 1], axis=-1, keepdims=True)
    way = windows[..., out < 4].mean(axis=-1)
    way /= np.sqrt((way * way).mean(axis=0)) + 1e-6
    along = np.einsum("cnp,cn->np", windows, way) / len(image)
    contrasts = np.sort(along[:, out < 4])[:, -10]  # Neither a glint nor the letters on a paper disc set it.
    inside = along > contrasts[:, None] / 2
    areas = inside.sum(axis=1).clip(1)
    shifts, widths = inside @ offsets.astype(float) / areas[:, None], 2 * np.sqrt(areas / np.pi)
    disc = np.hypot(*(offsets.T[:, None] - shifts.T[..., None])) < widths[:, None] / 2
    kept = (inside & disc).sum(axis=1) > LEAST_ROUNDNESS * (inside | disc).sum(axis=1)
    kept &= (contrasts > LEAST_CONTRAST) & (widths >= WIDTHS[0]) & (widths <= WIDTHS[1])
    return Spots((peaks + shifts)[kept], widths[kept], (contrasts * way.mean(axis=0))[kept])
