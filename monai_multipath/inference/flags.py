"""Which results need a person's look."""

import numpy as np

from ..core.settings import Settings
from ..data.intensity import SAMPLE_SIZE, thinned
from ..data.picture import ball_diameter
from ..objects.measuring import doubtful_below, usual_size
from ..objects.separating import Objects
from ..plates.candidates import Photo
from ..plates.dish import AGAR_SHARE
from ..plates.flags import SMALLEST_DISH, WIDEST_COLONY, Surface, plate_flags, survey_surface
from .preprocessing import Prepared

LOST = "unlike the images that the model knows, try another model or teach this one"
FEW_AND_LARGE = "scale taken from one or two large shapes, check them or give --diameter"
UNSTATED_STACK = "taken as a Z-stack, give --stack frames if it is a film"
# An image is unknown if this much of it may be foreground, and the network is sure of less than this share of that.
EVEN_ODDS, LEAST_UNSURE, LEAST_SURE_SHARE = (0.25, 0.75), 0.01, 0.4
SIZE_TOLERANCE = 2.5
# A count is uncertain if its range is wider than this many colonies and this share of it together.
# Under a tenth of the rightly counted training plates reach it.
USUAL_RANGE = (5, 0.6)


def flags_of(
    objects: Objects, sizes: np.ndarray, maps: np.ndarray, prepared: Prepared, settings: Settings
) -> list[str]:
    """List the reasons to doubt a count. The objects fill the grid's window, and ``sizes`` are in its pixels."""
    count, doubtful = len(objects), (objects.confidence < doubtful_below(settings.thresholds.confidence)).sum()
    flags = ["many doubtful objects"] if doubtful >= max(5, 0.25 * count) else []
    if objects.count_range and np.ptp(objects.count_range) > USUAL_RANGE[0] + USUAL_RANGE[1] * count:
        flags.append("uncertain count")
    if photo := prepared.photo:
        surface = _surface(objects.labels, sizes, maps, prepared, photo)
        return plate_flags(photo.dish, prepared.grid.window_shape, surface) + flags
    if settings.any_stains and _is_lost(maps):
        return [LOST]
    if prepared.diameter and 0 < count < 3 and prepared.diameter > min(prepared.grid.image_shape) / 4:
        flags.append(FEW_AND_LARGE)
    if settings.object_diameter and count and not settings.finds_scale:
        typical = ball_diameter(usual_size(sizes) * prepared.grid.zoom.prod(), objects.labels.ndim)
        if not 1 / SIZE_TOLERANCE <= typical / settings.object_diameter <= SIZE_TOLERANCE:
            flags.append("unusual object size, try --diameter")
    return flags


def _is_lost(maps: np.ndarray) -> bool:
    """The shipped cell models were taught even odds for what they are not made for."""
    foreground = 1 - thinned(maps[:1], SAMPLE_SIZE)
    possible, sure = (float((foreground > odds).mean()) for odds in EVEN_ODDS)
    return possible > LEAST_UNSURE and sure < LEAST_SURE_SHARE * possible


def _surface(labels: np.ndarray, sizes: np.ndarray, maps: np.ndarray, prepared: Prepared, photo: Photo) -> Surface:
    """Judge the agar at every second working pixel, or more coarsely where those would enlarge the camera's grain."""
    grid, dish = prepared.grid, photo.dish
    step = round(2 * grid.zoom.mean()) if dish and dish.diameter < SMALLEST_DISH and grid.zoom.mean() > 1 else 2
    at = grid.nearest_pixels(step)
    burnt = np.median(photo.pixels[:, at[0], at[1]], axis=0) > photo.black + 0.96 * photo.span
    agar = dish.radius_at(*at) < AGAR_SHARE if dish else np.ones_like(burnt)
    burnt &= burnt[agar].sum() < agar.sum() / 2  # Agar lit from behind can be white all over.
    single = ball_diameter(sizes, 2) < WIDEST_COLONY * (dish.diameter if dish else max(grid.window_shape))
    counted = np.concatenate([[False], single])[labels[at]]
    growth = maps[0, ::step, ::step] < 0.5
    return survey_surface(prepared.image[:, ::step, ::step].astype(np.float32), growth, counted, burnt, agar)
