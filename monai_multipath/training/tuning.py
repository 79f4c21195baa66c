"""Choosing the thresholds on the validation images."""

import copy
import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from torch import nn

from ..core.settings import Settings, Thresholds
from ..core.steps import from_app
from ..datasets.cases import Case
from ..datasets.truth import Truth
from ..inference.model import Model
from ..inference.predictor import Predictor
from ..inference.torch_backend import activate
from ..io.annotations.masks import UNKNOWN
from ..metrics.tallies import STATISTICS, TRUE
from ..networks.registry import heads_of
from ..objects.matching import match_truth
from ..postprocessing.basins import flood
from ..postprocessing.separating import foreground_of
from ..prefetching import at_once, in_thread, size_of
from ..preprocessing.grid import Grid, resize
from ..preprocessing.preparing import Prepared
from ..utils import ranks
from ..utils.slabs import sums_by_label
from .plan import OBJECT_SCORE_WEIGHTS

FOREGROUNDS = (0.4, 0.5, 0.6, 0.7)
PROMINENCES = (0.06, 0.1, 0.15, 0.2, 0.28, 0.38, 0.5)
CONFIDENCES = (0.35, 0.45, 0.55, 0.65)
SIZE_FACTORS = (0.5, 1, 2, 3)
# A gain of fewer objects than this is taken for noise.
LEAST_GAIN = 3


def tune_thresholds(network: nn.Module, settings: Settings, evaluator: Any, cases: Sequence[Case] = ()) -> Settings:
    """Choose a network's thresholds on an evaluator's images, with its inferer.

    An inherited false-positive classifier is kept unless refitting it to the training ``cases``, or dropping it, does
    clearly better. Refitted to a few chance mistakes, it rejects true colonies on other plates.

    Args:
        network: the trained network.
        settings: the model's settings.
        evaluator: supplies the validation images and the inferer.
        cases: the training images.

    Returns:
        The settings with the best thresholds.
    """
    variants = [settings]
    if settings.classifier:
        refit = from_app("colonies.classifier.fitting:with_adapted_classifier")
        adapted = refit(Predictor(Model(settings, network), device=evaluator.state.device), cases)
        variants = [settings, adapted, settings.model_copy(update={"classifier": None})]
    tuners = [ThresholdTuner(Predictor(Model(variant, network), device="cpu")) for variant in variants]
    trying = deque[Future[None]]()
    with eval_mode(network):
        for batch in evaluator.data_loader:
            image = batch["image"].to(evaluator.state.device)
            logits = heads_of(evaluator.inferer(image, network), image, network)[0].as_subclass(torch.Tensor)
            all_maps = activate(logits.float(), settings).half().cpu().numpy()
            for maps, prepared, truth in zip(all_maps, batch["prepared"], batch["truth"], strict=True):
                for tuner in tuners:
                    trying.append(in_thread(tuner.add, maps, prepared, truth))
                    while len(trying) >= max(1, at_once(size_of(batch))):
                        trying.popleft().result()
    for future in trying:
        future.result()
    tuned = [variant.model_copy(update={"thresholds": t.best()}) for variant, t in zip(variants, tuners, strict=True)]
    return tuned[np.argmax([tuner.score + tuner.min_delta * (tuner is tuners[0]) for tuner in tuners])]


class ThresholdTuner:
    """Try thresholds on labelled images: the foreground's for Dice, and the others for F1 and the count.

    Args:
        predictor: finds the objects. Its own thresholds win unless others do clearly better.

    Attributes:
        score: the selection metric of the thresholds that :meth:`best` gave.
        min_delta: the least gain in that score that counts.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.start = predictor, predictor.settings.thresholds
        self.score = self.min_delta = 0.0
        self._dices: list[list[float]] = []
        self._tallies: dict[Thresholds, list[list[float]]] = defaultdict(list)
        self._adding = threading.Lock()

    def add(self, maps: np.ndarray, prepared: Prepared, truth: Truth) -> None:
        """Score every candidate on one image. Several threads may do so at once.

        Args:
            maps: the network's output.
            prepared: the network's input, with the way back to the image.
            truth: the image's ground truth.
        """
        start, foreground = self.start, foreground_of(maps)
        if truth.boxes is None and truth.labels is not None:
            self._dices.append(_dices(foreground, prepared.grid, truth.labels))
        basins = flood(foreground > start.foreground, maps[-1])
        for prominence in {*PROMINENCES, start.prominence}:
            loose = Thresholds(foreground=start.foreground, prominence=prominence, usual_size=start.usual_size)
            objects = self.predictor.objects(maps, prepared, loose, copy.deepcopy(basins))
            # Size and confidence only remove objects, so one matching serves all their values.
            matching = match_truth(objects.labels, truth)
            sizes = sums_by_label(objects.labels)[matching.found_ids] * prepared.grid.zoom.prod()
            confidence = objects.confidence[matching.found_ids - 1]
            least_sizes = {round(factor * start.min_size) for factor in SIZE_FACTORS}
            for size, least in itertools.product(least_sizes, {*CONFIDENCES, start.confidence}):
                kept = (sizes >= size) & (confidence >= least)
                tally = [kept.sum(), len(matching.true), (kept & matching.found).sum(), 0]
                with self._adding:
                    self._tallies[loose.model_copy(update={"min_size": size, "confidence": least})].append(tally)

    def best(self) -> Thresholds:
        """Choose the thresholds.

        Returns:
            The best over the images of all ranks.
        """
        start, shares = self.start, ranks.gather((self._dices, self._tallies))
        pooled = {c: np.concatenate([share[c] for _, share in shares]) for c in sorted(self._tallies, key=str)}
        scores = {
            c: sum(w * STATISTICS[name](t) for name, w in OBJECT_SCORE_WEIGHTS.items()) for c, t in pooled.items()
        }
        self.min_delta = LEAST_GAIN / max(1, pooled[start][:, TRUE].sum())
        best = max(scores, key=lambda candidate: scores[candidate] + self.min_delta * (candidate == start))
        self.score = scores[best]
        dices = [row for share, _ in shares for row in share]
        if dices and not self.predictor.settings.application:
            mean = np.mean(dices, axis=0) + 0.001 * (np.array(FOREGROUNDS) == start.foreground)
            best = best.model_copy(update={"foreground": FOREGROUNDS[mean.argmax()]})
        return best


def _dices(probability: np.ndarray, grid: Grid, labels: np.ndarray) -> list[float]:
    labels = labels[grid.window]
    foreground, true = resize(grid.unturned(probability), grid.window_shape) * (labels != UNKNOWN), labels > 0
    found = (foreground > threshold for threshold in FOREGROUNDS)
    return [(2 * (mask & true).sum() + 1) / (mask.sum() + true.sum() + 1) for mask in found]
