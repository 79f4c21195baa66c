"""Which results need a person's look."""

import numpy as np

from ..core.settings import Settings
from ..data.artefacts import remove_artefacts
from ..data.intensity import photo_range
from ..data.picture import ball_diameter
from ..objects.measuring import DOUBTFUL_BELOW, ObjectTable
from ..plates.dish import AGAR_SHARE
from ..plates.flags import WIDEST_COLONY, Surface, plate_flags, survey_surface
from .preprocessing import Prepared

SIZE_TOLERANCE = 2.5


def flags_of(
    labels: np.ndarray, table: ObjectTable, maps: np.ndarray, prepared: Prepared, settings: Settings
) -> list[str]:
    """List the reasons to doubt an image's count."""
    count, doubtful = len(table["object"]), (table["confidence"] < DOUBTFUL_BELOW).sum()
    flags = ["many doubtful objects"] if doubtful >= max(5, 0.25 * count) else []
    if settings.dish_pixels:
        return plate_flags(prepared.dish, prepared.picture.shape, _surface(labels, table, maps, prepared)) + flags
    if settings.object_diameter and count:
        sizes = np.sort(table["pixels"]) * prepared.grid.zoom.prod()
        typical = ball_diameter(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)], labels.ndim)
        if not 1 / SIZE_TOLERANCE <= typical / settings.object_diameter <= SIZE_TOLERANCE:
            flags.append("unusual object size, try --diameter")
    return flags


def _surface(labels: np.ndarray, table: ObjectTable, maps: np.ndarray, prepared: Prepared) -> Surface:
    """Judge the agar at every second working pixel."""
    grid, dish, pixels = prepared.grid, prepared.dish, remove_artefacts(prepared.picture.pixels)
    rows, columns = grid.image_positions()
    rows, columns = rows[::2], columns[:, ::2]
    at = (
        rows.round().astype(int).clip(0, pixels.shape[1] - 1),
        columns.round().astype(int).clip(0, pixels.shape[2] - 1),
    )
    agar = dish.radius_at(rows, columns) < AGAR_SHARE if dish else np.ones((rows.size, columns.size), bool)
    single = ball_diameter(table["pixels"], 2) < WIDEST_COLONY * (dish.diameter if dish else max(grid.image_shape))
    counted = np.concatenate([[False], single])[labels[at]]
    black, span = photo_range(pixels)
    burnt = np.median(pixels[:, at[0], at[1]], axis=0) > black + 0.96 * span
    burnt &= burnt[agar].sum() < agar.sum() / 2  # Agar lit from behind can be white all over.
    return survey_surface(prepared.image[:, ::2, ::2].astype(np.float32), maps[1, ::2, ::2] > 0.5, counted, burnt, agar)
