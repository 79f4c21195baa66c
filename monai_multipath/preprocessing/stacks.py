"""Stacks of slices, for a model of flat images."""

from dataclasses import replace

import numpy as np

from ..core.options import Stacking
from ..io.images.picture import Picture, from_array
from ..io.images.scenes import affine_of

MOST_CHANNELS = 8
SLICES_FIRST = (0, 1, 2)


def stack_order(picture: Picture) -> tuple[int, ...]:
    """Choose the axes along which a volume's slices, rows and columns run.

    A microscope's stack has them in that order. A medical file can have its slices along any axis, so they are cut
    where their pixels are squarest, which is across thick slices. Cubic voxels are cut across the world's Z.

    Args:
        picture: a volume.

    Returns:
        Three of its spatial axes.
    """
    if np.array_equal(picture.affine, affine_of(picture.spacing)):
        return SLICES_FIRST
    sides, heights = np.log(picture.spacing), np.abs(picture.affine[2, :3]) / picture.spacing
    depth = min(range(3), key=lambda axis: (round(np.ptp(np.delete(sides, axis)), 2), -heights[axis]))
    return depth, *(axis for axis in (2, 1, 0) if axis != depth)  # Medical files store columns before rows.


def slices_first(array: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    """View a volume as a stack.

    Args:
        array: with the volume's axes last.
        order: from :func:`stack_order`. An empty one leaves the array as it is.

    Returns:
        A view whose last axes are slices, rows and columns.
    """
    return np.moveaxis(array, [axis - 3 for axis in order], range(-len(order), 0))


def slice_of(picture: Picture, index: int) -> Picture:
    """Take one slice of a volume.

    Args:
        picture: the volume.
        index: of the slice, from 0.

    Returns:
        A 2D image that shares the volume's pixels.
    """
    return _flat(picture, slices_first(picture.pixels, stack_order(picture))[:, index])


def _flat(volume: Picture, pixels: np.ndarray) -> Picture:
    depth, rows, columns = stack_order(volume)
    affine = volume.affine[:, [rows, columns, depth, 3]]
    return replace(volume, pixels=pixels, affine=affine, unit=volume.unit or volume.plane_unit, plane_unit="")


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
    stack = slices_first(picture.pixels, stack_order(picture))
    flat = stack.max(axis=1) if how == "max" else stack.mean(axis=1, dtype=np.float32)
    return _flat(picture, np.ascontiguousarray(flat))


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
