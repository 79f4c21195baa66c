"""Choosing the thresholds on the validation images."""

import copy
import itertools
from collections import defaultdict

import numpy as np
from monai.engines import SupervisedEvaluator

from ..core import ranks
from ..core.settings import Settings, Thresholds
from ..data.masks import UNKNOWN
from ..metrics.tallies import STATISTICS, TRUE
from ..objects.basins import Basins, flood
from ..objects.matching import match_objects
from ..objects.slabs import sums_by_label
from ..objects.truth import without_unknown
from ..transforms.files import Item
from ..transforms.grid import resize
from ..transforms.to_objects import objects_on_image

FOREGROUNDS = (0.4, 0.5, 0.6, 0.7)
PROMINENCES = (0.06, 0.1, 0.15, 0.2, 0.28)
CONFIDENCES = (0.35, 0.45, 0.55, 0.65)
SIZE_FACTORS = (0.5, 1, 2, 3)
# A gain of fewer objects than this is taken for luck.
LUCK = 3


def merit(f1: float, count_error: float) -> float:
    return f1 - count_error / 4


def tune_thresholds(evaluator: SupervisedEvaluator, settings: Settings) -> Thresholds:
    """The foreground threshold with the best Dice; the others with the best :func:`merit`."""
    start = settings.thresholds
    dices: list[list[float]] = []
    tallies: dict[Thresholds, list[list[float]]] = defaultdict(list)
    for item in evaluator.data_loader:
        maps = evaluator.inferer(item["image"][None], evaluator.network)[0].numpy()
        if item["truth"].boxes is None:
            dices.append(_dices(maps, item))
        basins = flood(maps[1] > start.foreground, maps[2])
        for prominence in {*PROMINENCES, start.prominence}:
            for candidate, tally in _tallies(maps, copy.deepcopy(basins), item, settings, prominence).items():
                tallies[candidate].append(tally)
    shares = ranks.gather((dices, tallies))
    pooled = {c: np.concatenate([share[c] for _, share in shares]) for c in sorted(tallies, key=str)}
    merits = {c: merit(STATISTICS["f1"](t), STATISTICS["count_error"](t)) for c, t in pooled.items()}
    merits[start] += LUCK / max(1, pooled[start][:, TRUE].sum())
    best = max(merits, key=merits.__getitem__)
    dices = [row for share, _ in shares for row in share]
    if dices and not settings.dish_pixels:
        mean = np.mean(dices, axis=0) + 0.001 * (np.array(FOREGROUNDS) == start.foreground)
        best = best.model_copy(update={"foreground": FOREGROUNDS[mean.argmax()]})
    return best


def _dices(maps: np.ndarray, item: Item) -> list[float]:
    grid = item["grid"]
    labels = item["truth"].labels[grid.window]
    foreground, true = resize(grid.unturned(maps[1]), grid.window_shape) * (labels != UNKNOWN), labels > 0
    found = (foreground > threshold for threshold in FOREGROUNDS)
    return [(2 * (mask & true).sum() + 1) / (mask.sum() + true.sum() + 1) for mask in found]


def _tallies(
    maps: np.ndarray, basins: Basins, item: Item, settings: Settings, prominence: float
) -> dict[Thresholds, list[float]]:
    """Size and confidence only remove objects, so one matching serves all their values."""
    start, truth = settings.thresholds, item["truth"]
    loose = Thresholds(foreground=start.foreground, prominence=prominence, usual_size=start.usual_size)
    objects = objects_on_image(
        maps, item["grid"], item["dish"], settings.model_copy(update={"thresholds": loose}), basins
    )
    found = without_unknown(objects.labels, truth)
    sizes = sums_by_label(found)[1:] * item["grid"].zoom.prod()
    confidence, sizes = objects.confidence[: len(sizes)][sizes > 0], sizes[sizes > 0]
    matching = match_objects(found, truth.labels if truth.boxes is None else truth.boxes)
    result = {}
    for factor, least in itertools.product(SIZE_FACTORS, {*CONFIDENCES, start.confidence}):
        candidate = loose.model_copy(update={"min_size": round(factor * start.min_size), "confidence": least})
        kept = (sizes >= candidate.min_size) & (confidence >= least)
        result[candidate] = [kept.sum(), len(matching.true), (kept & matching.found).sum(), 0]
    return result
