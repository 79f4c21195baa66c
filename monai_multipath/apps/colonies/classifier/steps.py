"""The steps of a model that has a false-positive classifier. A model without one runs none of them."""

from dataclasses import replace

import numpy as np

from ....core.notes import doubts
from ....core.settings import Settings
from ....inference.detections import Detections, PredictedPart, separate_objects
from ....postprocessing.separating import Objects, foreground_of
from ....utils.errors import UserError
from ....utils.slabs import sums_by_label
from .features import Candidates, describe_candidates
from .network import CANDIDATE_THRESHOLDS, FalsePositiveClassifier

# A count is uncertain if its range is wider than this many colonies plus this share of the count.
# Under a tenth of the rightly counted training plates reach it.
USUAL_RANGE = (5, 0.6)


def separate_candidates(found: Detections) -> Detections:
    """Separate all that may be a colony, by looser thresholds than those of the final count.

    Args:
        found: a dish's maps.

    Returns:
        The candidates on the working grid.
    """
    loose = replace(found, thresholds=found.thresholds.model_copy(update=CANDIDATE_THRESHOLDS))
    return replace(found, objects=separate_objects(loose).objects)


def rescore_colonies(found: Detections) -> Detections:
    """Give each candidate the classifier's probability as its confidence, and apply the thresholds.

    Args:
        found: candidates on the working grid, which are changed in place.

    Returns:
        The colonies, with the range of their count.
    """
    assert found.settings.classifier
    objects, thresholds, candidates = found.objects, found.thresholds, _described(found)
    classifier = FalsePositiveClassifier.load(found.settings.classifier)
    objects.confidence = classifier(candidates)
    kept = (sums_by_label(objects.labels)[1:] >= thresholds.min_size) & (objects.confidence >= thresholds.confidence)
    objects.count_range = classifier.count_range(candidates, objects.confidence, kept)
    objects.keep(kept)
    return found


def flag_wide_range(found: Detections) -> Detections:
    """Flag a count whose range is unusually wide.

    Args:
        found: rescored colonies.

    Returns:
        The detections, with the flag if it applies.
    """
    is_wide = np.ptp(found.objects.count_range or (0, 0)) > USUAL_RANGE[0] + USUAL_RANGE[1] * len(found.objects)
    return replace(found, notes=[*found.notes, *doubts(["uncertain count"] if is_wide else [])])


def candidates_in(part: PredictedPart, settings: Settings) -> tuple[Objects, Candidates]:
    """Find and describe a dish's candidates, for fitting a classifier.

    Args:
        part: the network's input and output for one dish.
        settings: the settings of a model for plates, with or without a classifier.

    Returns:
        The candidates on the working grid, and their features.

    Raises:
        UserError: if the model is not for plates.
    """
    found = separate_candidates(Detections(*part, settings, settings.thresholds))
    return found.objects, _described(found)


def _described(found: Detections) -> Candidates:
    if found.prepared.photo is None:
        raise UserError("The false-positive classifier needs a model for plates.")
    return describe_candidates(found.objects, foreground_of(found.maps), found.prepared.photo)
