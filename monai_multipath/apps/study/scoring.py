"""Scoring a run's model on images that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...datasets.cases import Case
from ...datasets.truth import load_truth
from ...inference import Predictor
from ...metrics.scores import Score, score_image, summarise
from ...metrics.tallies import FOUND, MATCHED, TRUE


def score_cases(predictor: Predictor, cases: Sequence[Case]) -> dict[str, dict[str, Any]]:
    """Score a model as ``evaluate`` does, with its own counting and with connected components, as in the paper.

    Args:
        predictor: the model, which predicts each image once.
        cases: the held-out images.

    Returns:
        For each way of counting, the pooled scores, with each image's under ``per_image``.
    """
    settings = predictor.settings
    counters = {"components": replace(predictor, counting="components"), settings.counting: predictor}
    scores: dict[str, list[Score]] = {counting: [] for counting in counters}
    for case in cases:
        prepared = predictor.prepare(case.image, case.name)
        maps = predictor.maps(prepared)
        truth = load_truth(case, prepared.picture, settings.labels, settings.class_values)
        for counting, counter in counters.items():
            scores[counting].append(score_image(counter.objects(maps, prepared), truth, settings.classes)[0])
    return {
        counting: summarise(each) | {"per_image": [_row(*pair) for pair in zip(cases, each, strict=True)]}
        for counting, each in scores.items()
    }


def _row(case: Case, score: Score) -> dict[str, Any]:
    values = {"found": score.tally[FOUND], "true": score.tally[TRUE], "matched": score.tally[MATCHED]}
    values |= {"dice": score.dice, "background_dice": score.background_dice}
    return {"image": case.name} | {name: None if np.isnan(value) else value for name, value in values.items()}
