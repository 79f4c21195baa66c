"""Which results need a person's look."""

import numpy as np

from ..apps.colonies.classifier.features import Photo
from ..apps.colonies.detection.dish import AGAR_SHARE
from ..apps.colonies.flags import SMALLEST_DISH, WIDEST_COLONY, Surface, plate_flags, survey_surface
from ..core.settings import Settings
from ..io.images.picture import ball_diameter
from ..measure.shapes import doubtful_below
from ..objects.geometry import usual_size
from ..postprocessing.separating import Objects
from ..preprocessing.preparing import Prepared
from .scale import LEAST_SURENESS, MOST_SIDE, foreground_share, sureness
from .sizing import votes_of

LOST = "unlike the images that the model knows, try another model or teach this one"
FEW_AND_LARGE = "scale taken from one or two large shapes, check them or give --diameter"
UNSTATED_STACK = "taken as a Z-stack, give --stack frames if it is a film"
LEAST_SHARE = 0.01  # Less of an image than this, doubtful or foreign, does not make it unknown.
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
    if settings.any_stains and _is_lost(objects, sizes, maps, prepared, settings):
        return [LOST]
    if prepared.diameter and 0 < count < 3 and prepared.diameter > min(prepared.grid.image_shape) / 4:
        flags.append(FEW_AND_LARGE)
    if settings.object_diameter and count and not settings.finds_scale:
        typical = ball_diameter(usual_size(sizes) * prepared.grid.zoom.prod(), objects.labels.ndim)
        if not 1 / SIZE_TOLERANCE <= typical / settings.object_diameter <= SIZE_TOLERANCE:
            flags.append("unusual object size, try --diameter")
    return flags


def _is_lost(objects: Objects, sizes: np.ndarray, maps: np.ndarray, prepared: Prepared, settings: Settings) -> bool:
    share = foreground_share(maps)
    if share > LEAST_SHARE and sureness(objects, sizes, share) < LEAST_SURENESS:
        return True
    if not (len(objects) and settings.finds_scale):  # A fine-tuned model may have learnt what is foreign to others.
        return False
    middle = [slice(max(0, side - MOST_SIDE) // 2, (side + MOST_SIDE) // 2) for side in prepared.image.shape[1:]]
    votes = votes_of(prepared.image[:, *middle], settings.target)
    return votes.foreign > max(LEAST_SHARE, votes.objects)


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
