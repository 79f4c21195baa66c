"""Painting out what is no part of the specimen."""

import numpy as np
from scipy import ndimage

from .intensity import levels_of


def remove_artefacts(pixels: np.ndarray) -> np.ndarray:
    """Return (channels, ...) pixels with hot pixels painted out, or ``pixels`` itself if there are none."""
    mended = pixels
    for index, plane in enumerate(pixels):
        if plane.max() <= 4 * levels_of(plane).low or plane.size > 4_000_000:
            continue
        smooth = ndimage.grey_opening(plane, 2)
        hot = plane > 4 * float(smooth.max()) - 3 * float(smooth.min())
        if hot.any():
            mended = pixels.copy() if mended is pixels else mended
            mended[index][hot] = smooth[hot]
    return mended
