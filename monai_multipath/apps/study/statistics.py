"""Aggregate the folds' scores, and estimate the differences between networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ...metrics.tallies import STATISTICS


@dataclass(frozen=True)
class Outcome:
    """One network on one data set.

    Attributes:
        folds: each fold's ``result.json``.
    """

    folds: Sequence[dict[str, Any]]

    @property
    def countings(self) -> list[str]:
        """The ways of counting that were scored, the model's own first."""
        return [counting for counting in ("separate", "components") if counting in self.folds[0]]

    def by_fold(self, measure: str) -> np.ndarray:
        """Collect a score over the folds.

        Args:
            measure: a key of the pooled scores, or ``dice_all_classes``.

        Returns:
            One value for each fold, or NaN where the labels cannot give it.
        """
        metrics = [fold[self.countings[0]] for fold in self.folds]
        if measure != "dice_all_classes":
            return np.array([fold[measure] for fold in metrics], dtype=float)
        background = np.array(
            [np.array([row["background_dice"] for row in fold["per_image"]], float).mean() for fold in metrics]
        )
        classes = self.folds[0]["classes"]
        return (background + (classes - 1) * self.by_fold("dice")) / classes

    def counts(self, counting: str) -> np.ndarray:
        """Collect each image's counts from the fold that held it out.

        Args:
            counting: one of :attr:`countings`.

        Returns:
            The predicted and the true counts, of shape (images, 2).
        """
        return np.array([(row["found"], row["true"]) for fold in self.folds for row in fold[counting]["per_image"]])

    def pooled(self, statistic: str, counting: str) -> float:
        """Compute a count statistic over the images of all folds.

        Args:
            statistic: such as ``mae`` or ``count_error``.
            counting: one of :attr:`countings`.

        Returns:
            Its value.
        """
        return STATISTICS[statistic](self.counts(counting))


def paired_interval(differences: np.ndarray) -> tuple[float, float, float]:
    """Estimate the mean difference between two networks.

    Folds share training data, so the plain t interval is too narrow. This one has Nadeau and Bengio's correction.

    Args:
        differences: one for each fold.

    Returns:
        The mean, and the lower and upper ends of its 95% interval.
    """
    folds = len(differences)
    error = np.sqrt((1 / folds + 1 / (folds - 1)) * differences.var(ddof=1))
    reach, mean = stats.t.ppf(0.975, folds - 1) * error, differences.mean()
    return float(mean), float(mean - reach), float(mean + reach)
