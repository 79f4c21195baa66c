"""Everything that ``evaluate`` reports, for one image and for a data set."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.metrics import DiceMetric

from ..data.sizes import ball_diameter
from ..objects.matching import Matching, match_objects
from ..objects.separating import Objects
from ..objects.truth import Truth, without_unknown
from .tallies import FOUND, MATCHED, STATISTICS, TRUE, tally

SIZE_EDGES = (0, 5, 10, 20, 40, 80, np.inf)


@dataclass(frozen=True)
class Score:
    """One image's result. What the truth cannot tell, such as Dice from boxes, is NaN."""

    tally: list[float]
    dice: float = np.nan
    background_dice: float = np.nan
    by_size: np.ndarray | None = None
    """The true objects, and those of them that were found, in each bin of diameter."""

    @property
    def mistakes(self) -> float:
        found, true, matched = (self.tally[column] for column in (FOUND, TRUE, MATCHED))
        return abs(found - true) if np.isnan(matched) else found + true - 2 * matched


def score_image(objects: Objects, truth: Truth, classes: int) -> tuple[Score, Matching | None]:
    if truth.labels is None:
        return Score([len(objects), truth.count, np.nan, np.nan]), None
    found = without_unknown(objects.labels, truth)
    matching = match_objects(found, truth.labels if truth.boxes is None else truth.boxes)
    diameters = ball_diameter(matching.true_sizes, found.ndim)
    by_size = np.array([np.histogram(chosen, SIZE_EDGES)[0] for chosen in (diameters, diameters[matching.true])])
    if truth.boxes is not None:
        return Score(tally(matching), by_size=by_size), matching
    maps = (objects.class_map() * (found > 0), truth.class_map() if classes > 2 else truth.labels > 0)
    metric = DiceMetric(include_background=True, ignore_empty=False, num_classes=classes)
    dice = np.asarray(metric(*(torch.from_numpy(plane.astype(np.uint8))[None, None] for plane in maps)))[0]
    return Score(tally(matching), float(dice[1:].mean()), float(dice[0]), by_size), matching


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """The data set's figures; ``None`` for those that its truth cannot give."""
    tallies = np.array([score.tally for score in scores], dtype=float)
    figures = {"dice": float(np.mean([score.dice for score in scores]))}
    figures |= {name: statistic(tallies) for name, statistic in STATISTICS.items()}
    true, matched = sum((s.by_size for s in scores if s.by_size is not None), np.zeros((2, len(SIZE_EDGES) - 1), int))
    return {
        "images": len(scores),
        "true_objects": int(tallies[:, TRUE].sum()),
        "found_objects": int(tallies[:, FOUND].sum()),
        **{name: None if np.isnan(value) else float(value) for name, value in figures.items()},
        "recall_by_size": [
            {
                "diameter_px": f"{low} to {high}" if high < np.inf else f"{low} and over",
                "objects": int(n),
                "recall": hits / n,
            }
            for (low, high), n, hits in zip(
                itertools.pairwise(SIZE_EDGES), true.tolist(), matched.tolist(), strict=True
            )
            if n
        ],
    }
