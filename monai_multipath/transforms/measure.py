"""The object table of an image, and the flags that ask for a person's look."""

import numpy as np
from monai.transforms import Transform

from ..core.settings import Settings
from ..data.artefacts import remove_artefacts
from ..data.intensity import photo_range
from ..data.sizes import ball_diameter
from ..objects.measuring import ObjectTable, measure_objects
from ..plates.dish import AGAR_SHARE
from ..plates.flags import WIDEST_COLONY, Surface, plate_flags, survey_surface
from .files import Item

DOUBTFUL_BELOW = 0.6
SIZE_TOLERANCE = 2.5


class MeasureObjectsd(Transform):
    """Add ``table``, the ``unit`` of its lengths, and ``flags``.

    Args:
        settings: the model's.
        pixel_size: in micrometres; it overrules the file's and the dish's.
        dish_mm: the dish's outer diameter.
    """

    def __init__(self, settings: Settings, pixel_size: float | None = None, dish_mm: float = 90) -> None:
        self.settings, self.pixel_size, self.dish_mm = settings, pixel_size, dish_mm

    def __call__(self, data: Item) -> Item:
        picture, dish = data["picture"], data["dish"]
        spacing, unit = picture.spacing, picture.unit or "px"
        if self.pixel_size:
            spacing, unit = tuple(self.pixel_size * step / min(spacing) for step in spacing), "um"
        elif dish:
            spacing, unit = (self.dish_mm / dish.diameter,) * 2, "mm"
        table = measure_objects(data["objects"], picture, spacing)
        doubtful = (table["confidence"] < DOUBTFUL_BELOW).sum()
        flags = ["many doubtful objects"] if doubtful >= max(5, 0.25 * len(table["object"])) else []
        if self.settings.dish_pixels:
            flags = plate_flags(dish, picture.shape, self._surface(data, table)) + flags
        elif self.settings.object_diameter and len(table["object"]):
            sizes = np.sort(table["pixels"]) * data["grid"].zoom.prod()
            typical = sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)]
            if abs(np.log(ball_diameter(typical, len(spacing)) / self.settings.object_diameter)) > np.log(
                SIZE_TOLERANCE
            ):
                flags.append("unusual object size, try --diameter")
        return data | {"table": table, "unit": unit, "flags": flags}

    def _surface(self, data: Item, table: ObjectTable) -> Surface:
        grid, dish, pixels = data["grid"], data["dish"], remove_artefacts(data["picture"].pixels)
        rows, columns = grid.image_positions()
        rows, columns = rows[::2], columns[:, ::2]
        at = (
            rows.round().astype(int).clip(0, pixels.shape[1] - 1),
            columns.round().astype(int).clip(0, pixels.shape[2] - 1),
        )
        agar = dish.radius_at(rows, columns) < AGAR_SHARE if dish else np.ones((rows.size, columns.size), bool)
        single = ball_diameter(table["pixels"], 2) < WIDEST_COLONY * (dish.diameter if dish else max(grid.image_shape))
        counted = np.concatenate([[False], single])[data["objects"].labels[at]]
        black, span = photo_range(pixels)
        burnt = np.median(pixels[:, at[0], at[1]], axis=0) > black + 0.96 * span
        burnt &= burnt[agar].sum() < agar.sum() / 2  # Agar lit from behind can be white all over.
        growth = data["pred"][0, 1, ::2, ::2].numpy() > 0.5
        return survey_surface(data["image"][0, :, ::2, ::2].float().numpy(), growth, counted, burnt, agar)
