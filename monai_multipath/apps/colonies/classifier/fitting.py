"""Fitting the false-positive classifier to plates whose detections are known to be true or false."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from torch.nn import functional as F

from ....core.settings import Settings
from ....datasets.cases import Case
from ....datasets.truth import Truth, load_truth
from ....inference.detections import PredictedPart
from ....inference.predictor import Predictor
from ....objects.matching import match_truth
from ....postprocessing.separating import foreground_of
from ....preprocessing.preparing import Prepared
from ....utils.slabs import sums_by_label
from .features import Candidates
from .network import HIDDEN, FalsePositiveClassifier, Perceptron, doubts, with_context
from .steps import candidates_in

MOST_ROWS = 120  # Of one plate, so that crowded plates do not drown the sparse ones.
MOST_PLATES = 20  # To refit to.
DECAY = 3e-4
RIGHT_ENOUGH = 0.3  # A lower loss moves no inherited weight, or clean plates would teach it to count dust.
START_AS_DETECTIONS = 3  # Moving an inherited weight by 1 costs as much as about this many wrong verdicts.


class LabelledPlate(NamedTuple):
    """A plate's detections with their truth.

    Attributes:
        candidates: the detections' features.
        is_colony: 1 or 0 for each, or NaN if that is unknown.
        weight: of the plate in the loss.
    """

    candidates: Candidates
    is_colony: np.ndarray
    weight: float = 1.0


def label_detections(predictor: Predictor, prepared: Prepared, truth: Truth) -> LabelledPlate:
    """Match a model's detections on a plate to its colonies. A further piece of a colony is neither true nor false.

    Args:
        predictor: the loaded model with its options.
        prepared: the network's input, with the way back to the image.
        truth: the image's ground truth.

    Returns:
        The detections' features and labels.
    """
    maps = predictor.maps(prepared)
    objects, candidates = candidates_in(PredictedPart(prepared, maps), predictor.settings)
    threshold = predictor.settings.thresholds.foreground
    labels = prepared.grid.labels_to_image(objects.labels, foreground_of(maps), threshold)
    matching, verdicts = match_truth(labels, truth), np.full(len(objects), np.nan)
    verdicts[matching.found_ids - 1] = matching.found
    if truth.labels is not None and labels.any():
        on_growth = sums_by_label(labels, truth.labels != 0) > sums_by_label(labels) / 2
        verdicts[np.setdiff1d(np.flatnonzero(on_growth) - 1, np.flatnonzero(verdicts == 1))] = np.nan
    return LabelledPlate(candidates, verdicts)


def fit_classifier(
    plates: Sequence[LabelledPlate], seed: int = 0, start: FalsePositiveClassifier | None = None
) -> FalsePositiveClassifier:
    """Fit both perceptrons. The second also learns from each plate with most or all of its colonies taken away.

    Args:
        plates: the labelled detections.
        seed: of the sampling and the initial weights.
        start: a classifier to adapt. Its weights move only as far as the plates call for, and its range stays.

    Returns:
        The classifier.
    """
    random = np.random.default_rng(seed)
    alone = _fit([(plate.candidates.own, plate) for plate in plates], random, start.alone if start else None)
    variants = [each for plate in plates for each in (plate, *(thinned(plate, random) for _ in range(3)))]
    rows = [(with_context(plate.candidates, alone), plate) for plate in variants if len(plate.candidates)]
    among = _fit(rows, random, start.among if start else None)
    return replace(start, alone=alone, among=among) if start else FalsePositiveClassifier(alone, among)


def with_adapted_classifier(predictor: Predictor, cases: Sequence[Case]) -> Settings:
    """Refit a model's classifier to its network's detections.

    Args:
        predictor: the loaded model with its options.
        cases: labelled plates, of which the first 20 are used.

    Returns:
        The model's settings with the new classifier, or unchanged if there is nothing to learn from.
    """
    settings, plates = predictor.settings, []
    for case in cases[:MOST_PLATES]:
        prepared = predictor.prepare(case.image, case.name)
        truth = load_truth(case, prepared.picture, settings.labels, settings.class_values)
        plates.append(label_detections(predictor, prepared, truth))
    if not settings.classifier or not any(np.isfinite(plate.is_colony).any() for plate in plates):
        return settings
    look = fit_classifier(plates, start=FalsePositiveClassifier.load(settings.classifier))
    return settings.model_copy(update={"classifier": look.stored()})


def fit_range(
    plates: Sequence[tuple[FalsePositiveClassifier, LabelledPlate, int]], coverage: float = 0.9
) -> tuple[list[float], list[float]]:
    """Fit the width of the count's range.

    Args:
        plates: each with a classifier that never saw it, and its true count.
        coverage: the share of plates whose range should hold the true count.

    Returns:
        The classifier's ``below`` and ``above``.
    """
    rows, errors, weights = [], [], []
    for look, plate, true in plates:
        probability = look(plate.candidates)
        rows.append(doubts(plate.candidates, probability, probability > 0.5))
        errors.append((probability > 0.5).sum() - true)
        weights.append(plate.weight / (5 + true))
    # Quantile regression, as a linear programme over the factors and each plate's excess and shortfall.
    quantile, ones = (1 + coverage) / 2, sparse.eye_array(len(rows))
    costs = np.concatenate([np.zeros(len(rows[0])), quantile * np.array(weights), (1 - quantile) * np.array(weights)])
    equations = sparse.hstack([sparse.csr_array(np.array(rows)), ones, -ones])
    below, above = (optimize.linprog(costs, A_eq=equations, b_eq=side * np.array(errors)).x for side in (1, -1))
    return below[: len(rows[0])].round(4).clip(0).tolist(), above[: len(rows[0])].round(4).clip(0).tolist()


def thinned(plate: LabelledPlate, random: np.random.Generator) -> LabelledPlate:
    """Make a plate look as if far fewer colonies had grown on it. Pieces of colonies go with them.

    Args:
        plate: the labelled detections.
        random: the generator to draw from.

    Returns:
        The remaining detections, at half the weight.
    """
    is_growth = (plate.is_colony != 0) | (plate.candidates.touching_share > 0)
    wanted = np.exp(random.uniform(np.log(0.3), np.log(60)))
    kept = random.random(len(is_growth)) < np.where(is_growth, wanted / max(1, is_growth.sum()), 1)
    return LabelledPlate(plate.candidates[kept], plate.is_colony[kept], plate.weight / 2)


def _fit(
    plates: Sequence[tuple[np.ndarray, LabelledPlate]], random: np.random.Generator, start: Perceptron | None
) -> Perceptron:
    rows = []
    for features, plate in plates:
        known = random.permutation(np.flatnonzero(~np.isnan(plate.is_colony)))
        taken = known[:MOST_ROWS]
        weight = plate.weight * len(known) / max(1, len(taken)) / np.sqrt(len(known) + 10)
        rows.append(np.column_stack([features[taken], plate.is_colony[taken], np.full(len(taken), weight)]))
    table = torch.from_numpy(np.concatenate(rows)).float()
    inputs, targets, weights = table[:, :-2], table[:, -2], table[:, -1] / table[:, -1].mean()
    # A feature that hardly varies on one laboratory's few plates must not become cheap to give a large weight.
    mean, spread = inputs.mean(0), inputs.std(0, correction=0) + (1 if start else 1e-3)
    inputs = (inputs - mean) / spread
    generator = torch.Generator().manual_seed(int(random.integers(2**62)))
    hidden, output = 0.1 * torch.randn(inputs.shape[1] + 1, HIDDEN, generator=generator), torch.zeros(HIDDEN + 1)
    if start:
        hidden, output = torch.tensor(start.hidden), torch.tensor(start.output)
        hidden = torch.vstack([hidden[:-1] * spread[:, None], hidden[-1] + mean @ hidden[:-1]])
    # Inherited biases are held too, or plates without a false find would raise them without end.
    held = slice(None if start else -1)
    anchors = [each[held].clone() * bool(start) for each in (hidden, output)]
    decay = DECAY + (START_AS_DETECTIONS / len(inputs) if start else 0)
    hidden, output = hidden.requires_grad_(), output.requires_grad_()
    # Noise keeps a new classifier from leaning on one laboratory's camera. It would turn an inherited one's right
    # verdicts into mistakes, and mending those makes it count dust.
    noise = 0 if start else 0.25
    optimizer, steps = torch.optim.Adam([hidden, output], 0.02), 1200
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / steps)
        batch = torch.randint(len(inputs), (512,), generator=generator)
        noisy = inputs[batch] + noise * torch.randn(512, inputs.shape[1], generator=generator)
        logits = torch.tanh(noisy @ hidden[:-1] + hidden[-1]) @ output[:-1] + output[-1]
        losses = F.binary_cross_entropy_with_logits(logits, targets[batch], reduction="none")
        loss = ((losses.clamp(min=RIGHT_ENOUGH) if start else losses) * weights[batch]).mean()
        optimizer.zero_grad()
        drift = (hidden[held] - anchors[0]).square().sum() + (output[held] - anchors[1]).square().sum()
        (loss + decay * drift).backward()
        optimizer.step()
    scaled = hidden.detach()[:-1] / spread[:, None]
    return Perceptron(torch.vstack([scaled, hidden.detach()[-1] - mean @ scaled]).numpy(), output.detach().numpy())
