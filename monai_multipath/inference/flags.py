"""Which results need a person's look."""

import numpy as np

from ..core.settings import Settings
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
    if prepared.burnt is not None:
        surface = _surface(labels, table, maps, prepared, prepared.burnt)
        in_window = prepared.dish and prepared.dish.moved([-side.start for side in prepared.grid.window])
        return plate_flags(in_window, prepared.grid.window_shape, surface) + flags
    if settings.object_diameter and count:
        sizes = np.sort(table["pixels"]) * prepared.grid.zoom.prod()
        typical = ball_diameter(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)], labels.ndim)
        if not 1 / SIZE_TOLERANCE <= typical / settings.object_diameter <= SIZE_TOLERANCE:
            flags.append("unusual object size, try --diameter")
    return flags


def _surface(
    labels: np.ndarray, table: ObjectTable, maps: np.ndarray, prepared: Prepared, burnt: np.ndarray
) -> Surface:
    """Judge the agar at every second working pixel."""
    grid, dish, at = prepared.grid, prepared.dish, prepared.grid.nearest_pixels(2)
    agar = dish.radius_at(*at) < AGAR_SHARE if dish else np.ones_like(burnt)
    single = ball_diameter(table["pixels"], 2) < WIDEST_COLONY * (dish.diameter if dish else max(grid.window_shape))
    counted = np.concatenate([[False], single])[labels[at]]
    burnt = burnt & (burnt[agar].sum() < agar.sum() / 2)  # Agar lit from behind can be white all over.
    return survey_surface(prepared.image[:, ::2, ::2].astype(np.float32), maps[1, ::2, ::2] > 0.5, counted, burnt, agar)
