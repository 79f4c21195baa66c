"""The size of an image's pixels, from its file or the user's options."""

from typing import NamedTuple

import numpy as np

from ..core.notes import Note
from ..core.options import PredictorOptions
from ..io.images.picture import MICROMETRES, Picture
from ..preprocessing.stacks import stack_order

NO_Z_STEP = "no step between slices, so sizes are in voxels"
NO_PIXEL_SIZE = "no pixel size, so sizes are in voxels"


class Spacing(NamedTuple):
    """The size of an image's pixels.

    Attributes:
        sides: along each axis.
        unit: of those sides.
        notes: what was assumed or could not be used.
    """

    sides: tuple[float, ...]
    unit: str
    notes: list[Note]


def spacing_for(picture: Picture, options: PredictorOptions) -> Spacing:
    """Choose the spacing in which an image is measured.

    Args:
        picture: the image as it was read.
        options: their ``pixel_size`` and ``z_step`` overrule the file's.

    Returns:
        The spacing, which is in pixels unless every axis has a size.
    """
    sides, is_volume = np.array(picture.spacing), len(picture.shape) == 3
    in_pixels = (1.0,) * len(sides), "px"
    if not (options.pixel_size or (options.z_step and is_volume)):
        notes = [Note("dropped", NO_Z_STEP)] * bool(picture.plane_unit)
        return Spacing(picture.spacing, picture.unit, []) if picture.unit else Spacing(*in_pixels, notes)
    is_depth = np.arange(len(sides)) == (stack_order(picture)[0] if is_volume else -1)
    width, stated = sides[~is_depth].min(), picture.unit or picture.plane_unit
    if not (options.pixel_size or stated):
        return Spacing(*in_pixels, [Note("dropped", NO_PIXEL_SIZE, is_flag=True)])
    scaled = sides * (options.pixel_size / width if options.pixel_size else MICROMETRES[stated])
    if options.z_step or picture.unit:
        scaled[is_depth] = options.z_step or sides[is_depth] * MICROMETRES[picture.unit]
    # Without a unit, a step that differs from the pixels' width still states their ratio.
    elif is_volume and (picture.plane_unit or np.allclose(sides[is_depth], width)):
        return Spacing(*in_pixels, [Note("dropped", NO_Z_STEP, is_flag=True)])
    return Spacing(tuple(scaled.tolist()), "um", [])
