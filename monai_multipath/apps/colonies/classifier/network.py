"""The false-positive classifier: how likely each detection is to be a colony."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ....core.settings import StoredClassifier
from ....utils.errors import UserError
from .features import CONTEXT_FEATURES, OWN_FEATURES, Candidates

HIDDEN = 24
# What the network must reach for a detection to be a candidate.
CANDIDATE_THRESHOLDS = {"min_size": 4, "confidence": 0.35}
PIECE_BORDER = 0.45  # Of a detection's outline.
USUAL_PIECES = 0.15  # Of the detections. That many lie so close in real clumps.


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A network with one hidden layer. The last row of each matrix is its bias.

    Attributes:
        hidden: the weights from the features to the hidden units.
        output: the weights from those to the logit.
    """

    hidden: np.ndarray
    output: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a logit for each row."""
        return np.tanh(features @ self.hidden[:-1] + self.hidden[-1]) @ self.output[:-1] + self.output[-1]


@dataclass(frozen=True, eq=False)
class FalsePositiveClassifier:
    """Two perceptrons, of which the first judges a detection alone and the second beside the others.

    Attributes:
        below, above: what each of :func:`doubts` adds to the count's range on either side.
    """

    alone: Perceptron
    among: Perceptron
    below: Sequence[float] = ()
    above: Sequence[float] = ()

    def __call__(self, candidates: Candidates) -> np.ndarray:
        """Return each detection's probability of being a colony."""
        return expit(self.among(with_context(candidates, self.alone))) if len(candidates) else np.zeros(0)

    def count_range(self, candidates: Candidates, probability: np.ndarray, kept: np.ndarray) -> tuple[int, int]:
        """Estimate the count's uncertainty.

        Args:
            candidates: a plate's detections.
            probability: each one's probability of being a colony.
            kept: which of them are counted.

        Returns:
            The range that should hold the true count on nine plates in ten.
        """
        terms, count = doubts(candidates, probability, kept), int(kept.sum())
        return max(0, count - round(terms @ self.below)), count + round(terms @ self.above)

    def stored(self) -> StoredClassifier:
        """Pack the classifier.

        Returns:
            The form that a model's settings hold.
        """
        parts = (self.alone.hidden, self.alone.output, self.among.hidden, self.among.output)
        weights = base64.b64encode(np.concatenate(parts, axis=None).astype("<f4").tobytes()).decode()
        return StoredClassifier(weights=weights, below=list(self.below), above=list(self.above))

    @classmethod
    def load(cls, stored: StoredClassifier) -> "FalsePositiveClassifier":
        """Unpack a classifier.

        Args:
            stored: from a model's settings.

        Returns:
            The classifier.

        Raises:
            UserError: if its weights are damaged.
        """
        sizes = [(OWN_FEATURES + 1) * HIDDEN, HIDDEN + 1, (OWN_FEATURES + CONTEXT_FEATURES + 2) * HIDDEN, HIDDEN + 1]
        try:
            weights = np.asarray_chkfinite(np.frombuffer(base64.b64decode(stored.weights), "<f4")).reshape(sum(sizes))
        except ValueError as error:
            raise UserError("The weights of second_look in the model's settings are damaged.") from error
        parts = np.split(weights, np.cumsum(sizes[:-1]))
        alone, among = (Perceptron(hidden.reshape(-1, HIDDEN), output) for hidden, output in (parts[:2], parts[2:]))
        return cls(alone, among, stored.below, stored.above)


def doubts(candidates: Candidates, probability: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Measure the sources of a count's error.

    Args:
        candidates: a plate's detections.
        probability: each one's probability of being a colony.
        kept: which of them are counted.

    Returns:
        A constant; the spread of the verdicts if they err apart, and if they err together; the count, for what the
        network misses; and the detections that border so much on others that they may be pieces of one colony.
    """
    variance, count = float((probability * (1 - probability)).sum()), int(kept.sum())
    pieces = (candidates.touching_share[kept] > PIECE_BORDER).sum() - USUAL_PIECES * count
    return np.array([1, np.sqrt(variance), variance, count, max(0, pieces)])


def with_context(candidates: Candidates, alone: Perceptron) -> np.ndarray:
    """Make the second perceptron's input.

    Args:
        candidates: a plate's detections.
        alone: the first perceptron.

    Returns:
        Each detection's own features, the first logit, and how it compares with the others.
    """
    logits = alone(candidates.own)
    return np.column_stack([candidates.own, logits, candidates.among_the_others(expit(logits))])
