"""Object and count scores, pooled from each image's tally: as functions, a MONAI metric and an Ignite handler."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.handlers import IgniteMetricHandler
from monai.metrics import CumulativeIterationMetric

from ..measure.bins import count_class, fine_bins
from ..objects.matching import Matching, match_annotations, match_objects

FOUND, TRUE, MATCHED, JACCARD, OUTLINES = range(5)


def tally(matching: Matching) -> list[float]:
    """Reduce one image's matching to what the pooled scores need.

    Args:
        matching: its predicted and true objects.

    Returns:
        The numbers of predicted, true and matched objects, then the sum and the number of its Jaccard indices.
    """
    objects = [len(matching.found), len(matching.true), int(matching.true.sum())]
    return [*objects, float(matching.jaccard.sum()), len(matching.jaccard)]


def _share(part: float, whole: float) -> float:
    """Nothing to get right counts as all right."""
    return float(part / whole) if whole or np.isnan(part) else 1.0


def _errors(tallies: np.ndarray) -> np.ndarray:
    return np.abs(tallies[:, FOUND] - tallies[:, TRUE])


STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "precision": lambda t: _share(t[:, MATCHED].sum(), t[:, FOUND].sum()),
    "recall": lambda t: _share(t[:, MATCHED].sum(), t[:, TRUE].sum()),
    "f1": lambda t: _share(2 * t[:, MATCHED].sum(), t[:, FOUND].sum() + t[:, TRUE].sum()),
    "seg": lambda t: _share(t[:, JACCARD].sum(), t[:, OUTLINES].sum()),
    "count_error": lambda t: float(_errors(t).sum() / max(1, t[:, TRUE].sum())),
    "mae": lambda t: float(_errors(t).mean()),
    "accuracy_at_3": lambda t: float((count_class(t[:, FOUND]) == count_class(t[:, TRUE])).mean()),
    "accuracy_at_20": lambda t: float(np.equal(*fine_bins(t[:, FOUND], t[:, TRUE])).mean()),
}


def _are_matchings(batch: Any) -> bool:
    return isinstance(batch, list | tuple) and all(isinstance(entry, Matching) for entry in batch)


class ObjectMetric(CumulativeIterationMetric):
    """Pool one object or count score over all images.

    Call it with two batches of label images that have one channel of instance ids. In place of label images, ``y`` may
    be ``float64`` boxes of shape (batch, 1, boxes, 4): left, top, right, bottom. Or call it with one list of
    :class:`~monai_multipath.objects.matching.Matching`, an entry for each image.

    Args:
        statistic: ``precision``, ``recall`` or ``f1`` at IoU 0.5; ``seg``; ``count_error`` (summed absolute error over
            the summed true count); ``mae``; ``accuracy_at_3`` or ``accuracy_at_20``.
    """

    def __init__(self, statistic: str = "f1") -> None:
        super().__init__()
        if statistic not in STATISTICS:
            raise ValueError(f"Unknown statistic '{statistic}'; choose from {', '.join(STATISTICS)}.")
        self.statistic = statistic

    def __call__(self, y_pred: Any, y: Any = None, **kwargs: Any) -> Any:
        if y is not None or not _are_matchings(y_pred):
            return super().__call__(y_pred, y, **kwargs)
        tallies = torch.tensor([tally(matching) for matching in y_pred], dtype=torch.float64).reshape(-1, 5)
        self.extend(tallies)
        return tallies

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        boxes = y is not None and y.dtype == torch.float64 and y.shape != y_pred.shape and y.shape[-1] == 4
        if y is None or y_pred.shape[1] != 1 or not (boxes or y.shape == y_pred.shape) or (y_pred % 1).any():
            raise ValueError("y_pred and y must be whole-number label images of one shape, with one channel.")
        match = match_annotations if boxes else match_objects
        pairs = zip(y_pred.long().cpu().numpy(), (y if boxes else y.long()).cpu().numpy(), strict=True)
        return torch.tensor([tally(match(found[0], true[0])) for found, true in pairs], dtype=torch.float64)

    def aggregate(self) -> torch.Tensor:
        """Pool the images so far.

        Returns:
            The statistic, as a scalar.
        """
        return torch.tensor(STATISTICS[self.statistic](self.get_buffer().cpu().numpy()), dtype=torch.float64)


class ObjectScore(IgniteMetricHandler):
    """Attach :class:`ObjectMetric` to an engine, as ``MeanDice`` does ``DiceMetric``.

    Args:
        statistic: as for :class:`ObjectMetric`.
        output_transform: takes the engine's output to ``(y_pred, y)``, or to a list of ``Matching``.
    """

    def __init__(self, statistic: str = "f1", output_transform: Callable[[Any], Any] = lambda output: output) -> None:
        super().__init__(metric_fn=ObjectMetric(statistic), output_transform=output_transform)

    def update(self, output: Any) -> None:
        """Add a batch.

        Args:
            output: ``(y_pred, y)``, or a list of ``Matching``.
        """
        super().update((output, None) if _are_matchings(output) else output)
