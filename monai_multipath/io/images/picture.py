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
    """An image in memory, with its geometry and metadata.

    Attributes:
        pixels: (channels, rows, columns), or channels and three axes, in the file's own dtype.
        affine: 4 x 4, from array indices to world coordinates; RAS for medical formats.
        unit: of the world coordinates, "mm" or "um". It is empty unless the file gives every axis a size in a unit; the
            affine then has the spacing as far as the file gives it.
        rgb: whether the channels are red, green and blue.
        orientation: the EXIF orientation, 1 to 8, that was applied to make the pixels upright.
        plane_unit: the unit of rows and columns, in a volume that has no ``unit`` because its Z step is unknown.
        seconds: a frame's time since the first frame of its time series, if that is known.
        channel_names: one for each channel, or none.
        depth_is_stated: false for a stack whose file does not say whether its planes are slices or frames.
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
        """The spatial shape, without the channel axis."""
        return self.pixels.shape[1:]

    @property
    def spacing(self) -> tuple[float, ...]:
        """A pixel's length along each axis."""
        return tuple(np.linalg.norm(self.affine[:3, : len(self.shape)], axis=0).tolist())

    @property
    def is_grey(self) -> bool:
        """Whether the image has one channel, or is RGB with three equal ones."""
        return len(self.pixels) == 1 or (self.rgb and all(np.array_equal(self.pixels[0], c) for c in self.pixels[1:]))


def common_unit(names: Sequence[str]) -> tuple[str, list[float]]:
    """Choose one unit for lengths in several.

    Args:
        names: units as files spell them, such as "micron" or "nm".

    Returns:
        "um" or "mm", and the factor that converts each to it. If any name is unknown, an empty unit and factors of 1.
    """
    sizes = [MICROMETRES.get(name.strip().casefold(), 0) for name in names]
    if not sizes or not all(sizes):
        return "", [1.0] * len(names)
    unit = "mm" if min(sizes) >= MICROMETRES["mm"] else "um"
    return unit, [size / MICROMETRES[unit] for size in sizes]


def check_size(shape: Sequence[int], channels: int = 1) -> None:
    """Refuse an image past ``PIXEL_LIMIT``. Call this with the header's figures, before decoding.

    Args:
        shape: the spatial shape.
        channels: more than four lower the limit in proportion.

    Raises:
        UserError: if the image is too large.
    """
    if math.prod(shape) * max(1, channels / 4) > PIXEL_LIMIT:
        size = " x ".join(str(side) for side in shape)
        raise UserError(f"at {size} it is past the limit of {PIXEL_LIMIT:,} pixels; cut it into parts")


def from_array(array: np.ndarray, spatial_dims: int) -> Picture:
    """Wrap an array as an image.

    Args:
        array: with or without a channel axis, which may come first or last. Only three or four 8-bit channels that come
            last are taken for RGB or RGBA.
        spatial_dims: 2 or 3.

    Returns:
        The image, with a spacing of 1 and no unit.

    Raises:
        UserError: if the array has other axes, is empty or too large, or holds anything but finite numbers.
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
    """Wrap the array of a medical file as an image.

    Args:
        pixels: channels and the file's three axes.
        affine: from those axes to RAS.
        unit: of the affine, or empty.
        rgb: whether the channels are red, green and blue.

    Returns:
        A volume with its axes in the stored order or, if one axis has length 1, a 2D image of rows and columns.
    """
    flat = [axis for axis in range(3) if pixels.shape[axis + 1] == 1]
    if not flat:
        return Picture(pixels, affine, unit, rgb)
    order = [*(axis for axis in (2, 1, 0) if axis != flat[-1]), flat[-1]]
    return Picture(pixels.transpose(0, *(axis + 1 for axis in order))[..., 0], affine[:, [*order, 3]], unit, rgb)


def valid_orientation(tag: object) -> int:
    """Interpret an EXIF orientation tag as viewers do.

    Args:
        tag: its value, or ``None``.

    Returns:
        The orientation from 1 to 8. A missing or invalid value gives 1.
    """
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation.

    Args:
        pixels: with rows and columns as the last two axes.
        orientation: from 1 to 8.

    Returns:
        A view of the upright pixels.
    """
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-1, -2)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[..., ::-1, :]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[..., ::-1]
    return pixels


def ball_size(diameter: float, dims: int) -> float:
    """Compute the area of a disc or the volume of a ball.

    Args:
        diameter: in any unit.
        dims: 2 or 3.

    Returns:
        The area or volume.
    """
    return np.pi * diameter**dims / (4 if dims == 2 else 6)


def ball_diameter(size: np.ndarray, dims: int) -> np.ndarray:
    """Compute equivalent diameters.

    Args:
        size: areas or volumes.
        dims: 2 or 3.

    Returns:
        The diameters of the discs or balls of those sizes.
    """
    return (size / ball_size(1, dims)) ** (1 / dims)
