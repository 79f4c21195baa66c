"""Brightness as the network sees it."""

import numpy as np

from ..core.settings import Normalisation
from ..data.intensity import levels_of

VALUE_RANGE = (-2.0, 4.0)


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
