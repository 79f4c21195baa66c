"""An image in memory, and the limit on its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..core.errors import UserError

PIXEL_LIMIT = 400_000_000


@dataclass(frozen=True)
class Picture:
    """Pixels as (channels, rows, columns), or channels and three axes, in the file's own number type.

    Attributes:
        pixels: the values.
        affine: from the pixels' indices to the world, 4x4; RAS for medical formats.
        unit: of the world's lengths, or empty if the file gives no scale.
        rgb: whether the channels are red, green and blue.
        orientation: the EXIF orientation, 1 to 8, that was applied to make the pixels upright.
    """

    pixels: np.ndarray
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    unit: str = ""
    rgb: bool = False
    orientation: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())

    @property
    def is_grey(self) -> bool:
        """Also true of a grey image that was saved in colour."""
        return len(self.pixels) == 1 or (self.rgb and all(np.array_equal(self.pixels[0], c) for c in self.pixels[1:]))


def check_size(shape: Sequence[int], channels: int = 1) -> None:
    """Call this with the header's figures, before decoding."""
    if math.prod(shape) * max(1, channels / 4) > PIXEL_LIMIT:
        size = " x ".join(str(side) for side in shape)
        raise UserError(f"at {size} it is past the limit of {PIXEL_LIMIT:,} pixels; cut it into parts")


def from_array(array: np.ndarray, spatial_dims: int) -> Picture:
    """Take an array with or without a channel axis, which may come first or last."""
    array = np.asarray(array)
    if array.ndim == spatial_dims:
        array = array[None]
    elif array.ndim != spatial_dims + 1:
        raise UserError(f"An array of shape {array.shape} is not a {spatial_dims}D image.")
    elif array.shape[-1] < array.shape[0]:
        array = np.moveaxis(array, -1, 0)
        array = array[:3] if len(array) == 4 and array.dtype == np.uint8 else array
    if array.size == 0 or not np.isfinite(array).all():
        raise UserError("The array is empty or holds NaN or infinite values.")
    check_size(array.shape[1:], len(array))
    return Picture(array.astype(np.uint8) if array.dtype == bool else array, rgb=len(array) == 3)


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to the last two axes."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-1, -2)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[..., ::-1, :]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[..., ::-1]
    return pixels
