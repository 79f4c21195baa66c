"""Which of an image's channels a model sees."""

import numpy as np

from ..core.errors import UserError
from .picture import Picture


def select_channels(picture: Picture, wanted: int, channel: int | None = None, blend: bool = False) -> np.ndarray:
    """Return the channels for a model that takes ``wanted``, or one that stands for all three of a colour model.

    Args:
        picture: the image.
        wanted: how many channels the model takes.
        channel: use only this one, counted from 1.
        blend: let a one-channel model average any three channels, as it did in training.
    """
    pixels = picture.pixels
    if channel and channel > len(pixels):
        raise UserError(f"it has no channel {channel}")
    if channel or (len(pixels) == 3 and all(np.array_equal(pixels[0], other) for other in pixels[1:])):
        pixels = pixels[(channel or 1) - 1][None]
    if len(pixels) == wanted or (len(pixels), wanted) == (1, 3):
        return pixels
    if wanted == 1 and len(pixels) == 3 and (blend or picture.rgb):
        return pixels.mean(axis=0, keepdims=True, dtype=np.float32)
    hint = "; pick one with --channel" if wanted in (1, 3) else ""
    raise UserError(f"it has {len(pixels)} channels and the model takes {wanted}{hint}")
