"""Scores of a data set from each image's tally of objects."""

from collections.abc import Callable

import numpy as np

from ..objects.matching import Matching
from ..plates.bins import count_class, fine_bins

FOUND, TRUE, MATCHED, JACCARD = range(4)


def tally(matching: Matching) -> list[float]:
    return [len(matching.found), len(matching.true), int(matching.true.sum()), float(matching.jaccard.sum())]


def _share(part: float, whole: float) -> float:
    """Nothing to get right counts as all right."""
    return float(part / whole) if whole or np.isnan(part) else 1.0


def _errors(tallies: np.ndarray) -> np.ndarray:
    return np.abs(tallies[:, FOUND] - tallies[:, TRUE])


STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "precision": lambda t: _share(t[:, MATCHED].sum(), t[:, FOUND].sum()),
    "recall": lambda t: _share(t[:, MATCHED].sum(), t[:, TRUE].sum()),
    "f1": lambda t: _share(2 * t[:, MATCHED].sum(), t[:, FOUND].sum() + t[:, TRUE].sum()),
    "seg": lambda t: _share(t[:, JACCARD].sum(), t[:, TRUE].sum()),
    "count_error": lambda t: float(_errors(t).sum() / max(1, t[:, TRUE].sum())),
    "mae": lambda t: float(_errors(t).mean()),
    "accuracy_at_3": lambda t: float((count_class(t[:, FOUND]) == count_class(t[:, TRUE])).mean()),
    "accuracy_at_20": lambda t: float(np.equal(*fine_bins(t[:, FOUND], t[:, TRUE])).mean()),
}
