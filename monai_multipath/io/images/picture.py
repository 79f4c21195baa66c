"""An image in memory, its unit of length, and the limit on its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.notes import Note
from ...utils.errors import UserError

PIXEL_LIMIT = 400_000_000
# The spellings of ImageJ, OME and NRRD, after ``casefold``.
MICROMETRES = {
    name: size
    for size, names in {
        1e-6: "pm",
        1e-4: r"å \u00c5 angstrom",
        1e-3: "nm nanometer nanometers nanometre nanometres",
        1.0: r"um μm \u00b5m \u03bcm micron microns micrometer micrometers micrometre micrometres",
        1e3: "mm millimeter millimeters millimetre millimetres",
        1e4: "cm centimeter centimeters centimetre centimetres",
        25_400.0: "in inch inches",
        1e6: "m meter meters metre metres",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Picture:
    """Pixels as (channels, rows, columns), or channels and three axes, in the file's own number type.

    Attributes:
        pixels: the values.
        affine: from the pixels' indices to the world, 4x4; RAS for medical formats.
        unit: of the world's lengths, "mm" or "um". It is empty unless the file states every axis' size in a unit;
            the affine then has the spacing as far as the file gives it.
        rgb: whether the channels are red, green and blue.
        orientation: the EXIF orientation, 1 to 8, that was applied to make the pixels upright.
        plane_unit: the unit of rows and columns, in a volume that has no ``unit`` for want of a depth.
        seconds: a frame's time since the first frame of its film, if the file states it.
        channel_names: one for each channel, or none if the file names none.
        depth_is_stated: false for a stack whose file does not say that its planes are depth; they may be a film.
        notes: what the reader left out or assumed.
    """

    pixels: np.ndarray
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))
    unit: str = ""
    rgb: bool = False
    orientation: int = 1
    plane_unit: str = ""
    seconds: float | None = None
    channel_names: tuple[str, ...] = ()
    depth_is_stated: bool = True
    notes: tuple[Note, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The sides of the image, without its channels."""
        return self.pixels.shape[1:]

    @property
    def spacing(self) -> tuple[float, ...]:
        """A pixel's length along each axis."""
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())

    @property
    def is_grey(self) -> bool:
        """Also true of a grey image that was saved in colour."""
        return len(self.pixels) == 1 or (self.rgb and all(np.array_equal(self.pixels[0], c) for c in self.pixels[1:]))


def common_unit(names: Sequence[str]) -> tuple[str, list[float]]:
    """Choose "um" or "mm" for lengths in these units, and give each one's factor. An unknown name gives no unit."""
    sizes = [MICROMETRES.get(name.strip().casefold(), 0) for name in names]
    if not sizes or not all(sizes):
        return "", [1.0] * len(names)
    unit = "mm" if min(sizes) >= MICROMETRES["mm"] else "um"
    return unit, [size / MICROMETRES[unit] for size in sizes]


def check_size(shape: Sequence[int], channels: int = 1) -> None:
    """Refuse an image past the limit. Call this with the header's figures, before decoding."""
    if math.prod(shape) * max(1, channels / 4) > PIXEL_LIMIT:
        size = " x ".join(str(side) for side in shape)
        raise UserError(f"at {size} it is past the limit of {PIXEL_LIMIT:,} pixels; cut it into parts")


def from_array(array: np.ndarray, spatial_dims: int) -> Picture:
    """Take an array with or without a channel axis, which may come first or last.

    Only three or four 8-bit channels that come last are a colour photo. Any others are a stack of channels.
    """
    array = np.asarray(array)
    rgb = False
    if array.ndim == spatial_dims:
        array = array[None]
    elif array.ndim != spatial_dims + 1:
        raise UserError(f"An array of shape {array.shape} is not a {spatial_dims}D image.")
    elif array.shape[-1] < array.shape[0]:
        rgb = array.shape[-1] in (3, 4) and array.dtype == np.uint8
        array = np.moveaxis(array[..., :3] if rgb else array, -1, 0)
    check_size(array.shape[1:], len(array))
    if array.dtype.kind not in "buif" or array.size == 0 or not np.isfinite(array).all():
        raise UserError("The array is empty, or holds NaN, infinite values or no plain numbers.")
    return Picture(array.astype(np.uint8) if array.dtype == bool else array, rgb=rgb)


def from_stored_order(pixels: np.ndarray, affine: np.ndarray, unit: str, rgb: bool = False) -> Picture:
    """Take channels and a medical file's three axes. A volume keeps their order; a slice becomes rows and columns."""
    flat = [axis for axis in range(3) if pixels.shape[axis + 1] == 1]
    if not flat:
        return Picture(pixels, affine, unit, rgb)
    order = [*(axis for axis in (2, 1, 0) if axis != flat[-1]), flat[-1]]
    return Picture(pixels.transpose(0, *(axis + 1 for axis in order))[..., 0], affine[:, [*order, 3]], unit, rgb)


def valid_orientation(tag: object) -> int:
    """Return an EXIF orientation from 1 to 8. Viewers take a missing or any other value for 1."""
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to the last two axes."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-1, -2)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[..., ::-1, :]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[..., ::-1]
    return pixels


def ball_size(diameter: float, dims: int) -> float:
    """Return the area of a disc, or the volume of a ball."""
    return np.pi * diameter**dims / (4 if dims == 2 else 6)


def ball_diameter(size: np.ndarray, dims: int) -> np.ndarray:
    """Return the diameter of the disc or ball of this area or volume."""
    return (size / ball_size(1, dims)) ** (1 / dims)
