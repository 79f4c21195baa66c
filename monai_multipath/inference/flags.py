"""The toolkit's steps that flag a result for review."""

from dataclasses import replace

from ..core.notes import doubts
from ..io.images.picture import ball_diameter
from ..measure.shapes import doubtful_below
from ..objects.geometry import usual_size
from .detections import Detections
from .scale import LEAST_CERTAINTY, MOST_SIDE, certainty, foreground_share
from .sizing import votes_of

LOST = "unlike the images that the model knows, try another model or teach this one"
FEW_AND_LARGE = "scale taken from one or two large shapes, check them or give --diameter"
UNSTATED_STACK = "taken as a Z-stack, give --stack frames if it is a time series"
LEAST_SHARE = 0.01  # A smaller doubtful or foreign share of an image does not make it out of distribution.
EMPTY_CHANNEL = "the segmented channel seems empty"
SIZE_TOLERANCE = 2.5


def flag_doubtful(found: Detections) -> Detections:
    """Flag a part in which a quarter of the objects, and at least five, have a low confidence.

    Args:
        found: restored objects.

    Returns:
        The detections, with the flag if it applies.
    """
    doubtful = (found.objects.confidence < doubtful_below(found.thresholds.confidence)).sum()
    flags = ["many doubtful objects"] if doubtful >= max(5, 0.25 * len(found.objects)) else []
    return replace(found, notes=[*found.notes, *doubts(flags)])


def flag_unfamiliar(found: Detections) -> Detections:
    """Flag an image that is out of the model's distribution, or whose objects have an unusual size.

    Args:
        found: restored objects.

    Returns:
        The detections with their flags. Out of distribution, that flag replaces the others.
    """
    settings, prepared, count, flags = found.settings, found.prepared, len(found.objects), []
    if settings.any_stains and _is_out_of_distribution(found):
        return replace(found, notes=doubts([LOST]))
    if prepared.diameter and 0 < count < 3 and prepared.diameter > min(prepared.grid.image_shape) / 4:
        flags.append(FEW_AND_LARGE)
    if settings.object_diameter and count and not settings.finds_scale:
        typical = ball_diameter(usual_size(found.sizes) * prepared.grid.zoom.prod(), found.objects.labels.ndim)
        if not 1 / SIZE_TOLERANCE <= typical / settings.object_diameter <= SIZE_TOLERANCE:
            flags.append("unusual object size, try --diameter")
    return replace(found, notes=[*found.notes, *doubts(flags)])


def _is_out_of_distribution(found: Detections) -> bool:
    share, image = foreground_share(found.maps), found.prepared.image
    if share > LEAST_SHARE and certainty(found.objects, found.sizes, share) < LEAST_CERTAINTY:
        return True
    # A fine-tuned model may have learnt what is foreign to the shipped ones.
    if not (len(found.objects) and found.settings.finds_scale):
        return False
    middle = [slice(max(0, side - MOST_SIDE) // 2, (side + MOST_SIDE) // 2) for side in image.shape[1:]]
    votes = votes_of(image[:, *middle], found.settings.target)
    return votes.foreign > max(LEAST_SHARE, votes.objects)
