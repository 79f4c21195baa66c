"""Example predictions of all networks on the same held-out images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.options import StudyOptions
from ...datasets.truth import load_truth
from ...inference import Predictor
from ...io.images.files import read_image
from ...visualize import MISSED, with_outlines
from .plan import precision_of
from .runs import Run

SIDE = 400


def example_rows(first_fold: Sequence[Run], options: StudyOptions) -> list[dict[str, np.ndarray]]:
    """Draw a detail of the held-out images with the fewest, the median and the most objects.

    Args:
        first_fold: each network's run on one data set's first fold.
        options: the study's options.

    Returns:
        For each image, RGB pictures by title: the image, its ground truth, and each network's prediction.
    """
    data = first_fold[0].data
    held_out = {case.name for case in data.splits[0].held_out}
    records = sorted((r for r in data.checked.records if r.case.name in held_out), key=data.checked.object_count)
    as_scored: dict[str, Any] = {"device": options.device, "precision": precision_of(options)}
    rows, predictors = [], {run.network: Predictor(run.model, **as_scored) for run in first_fold}
    for index in sorted({0, len(records) // 2, len(records) - 1}):
        case = records[index].case
        picture = read_image(case.image)
        truth = load_truth(case, picture, data.checked.labels, data.checked.class_values).labels
        assert truth is not None
        window = _window(truth)
        part = replace(picture, pixels=picture.pixels[(slice(None), *window)])
        row = {
            case.name: with_outlines(part, np.zeros_like(truth[window]), SIDE),
            "Truth": with_outlines(part, truth[window], SIDE, MISSED),
        }
        found = {network: predictor(picture).labels[window] for network, predictor in predictors.items()}
        rows.append(row | {network: with_outlines(part, labels, SIDE) for network, labels in found.items()})
    return rows


def _window(labels: np.ndarray) -> tuple[slice, ...]:
    objects = np.argwhere(labels > 0)
    if labels.ndim == 3 or not len(objects):
        return (slice(None),) * labels.ndim
    side = max(256, min(labels.shape) // 3)
    starts = np.clip(objects[len(objects) // 2] - side // 2, 0, np.maximum(np.array(labels.shape) - side, 0))
    return tuple(slice(start, start + side) for start in starts)
