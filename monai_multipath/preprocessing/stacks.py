"""Stacks of slices, for a model of flat images."""

from dataclasses import replace

import numpy as np

from ..core.options import Stacking
from ..io.images.picture import Picture, from_array
from ..utils.errors import UserError

MOST_CHANNELS = 8


def projected(picture: Picture, how: Stacking | None) -> Picture:
    """Flatten a stack to each pixel's largest or mean value.

    Args:
        picture: the image as it was read.
        how: ``max`` or ``mean``. Anything else leaves the stack as it is.

    Returns:
        The projection, or the image itself if it is 2D.
    """
    if len(picture.shape) == 2 or how not in ("max", "mean"):
        return picture
    require_slices_first(picture)
    pixels = picture.pixels.max(axis=1) if how == "max" else picture.pixels.mean(axis=1, dtype=np.float32)
    unit = picture.unit or picture.plane_unit
    return replace(picture, pixels=pixels, affine=picture.affine[:, [1, 2, 0, 3]], unit=unit, plane_unit="")


def require_slices_first(picture: Picture) -> None:
    """Refuse a volume whose first axis is not its depth, as in most medical files.

    Args:
        picture: the image as it was read.

    Raises:
        UserError: if its first axis is not its depth.
    """
    if np.abs(picture.affine[:3, :3]).argmax(axis=0).tolist() != [2, 1, 0]:
        raise UserError(f"it is 3D, of size {picture.shape}, and the model is 2D; to use its slices, save it as TIFF")


def stack_from_array(array: np.ndarray) -> Picture:
    """Take an array for a stack of slices.

    Args:
        array: with or without channels, which may come first or last.

    Returns:
        The stack, marked as not stating its depth.
    """
    return replace(from_array(array, 3), affine=np.eye(4)[:, [2, 1, 0, 3]], depth_is_stated=False)


def is_stack(array: np.ndarray) -> bool:
    """Guess whether an array is a stack.

    Args:
        array: an image without metadata.

    Returns:
        Whether it has an axis too many, or too long, to be a 2D image with channels.
    """
    return array.ndim == 4 or (array.ndim == 3 and min(array.shape) > MOST_CHANNELS)
