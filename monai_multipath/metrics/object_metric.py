"""Object and count scores as a MONAI metric."""

from typing import Any

import torch
from monai.metrics import CumulativeIterationMetric

from ..objects.matching import match_objects
from .tallies import STATISTICS, tally


class ObjectMetric(CumulativeIterationMetric):
    """One score pooled over all images, from batches of label images with one channel of instance ids.

    In place of label images, ``y`` may be ``float64`` boxes of shape (batch, 1, boxes, 4): left, top, right, bottom.

    Args:
        statistic: ``precision``, ``recall`` or ``f1`` at IoU 0.5; ``seg``; ``count_error`` (summed absolute error over
            the summed true count); ``mae``; ``accuracy_at_3`` or ``accuracy_at_20``.
    """

    def __init__(self, statistic: str = "f1") -> None:
        super().__init__()
        if statistic not in STATISTICS:
            raise ValueError(f"Unknown statistic '{statistic}'; choose from {', '.join(STATISTICS)}.")
        self.statistic = statistic

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        boxes = y is not None and y.dtype == torch.float64 and y.shape != y_pred.shape and y.shape[-1] == 4
        if y is None or y_pred.shape[1] != 1 or not (boxes or y.shape == y_pred.shape) or (y_pred % 1).any():
            raise ValueError("y_pred and y must be whole-number label images of one shape, with one channel.")
        pairs = zip(y_pred.long().cpu().numpy(), (y if boxes else y.long()).cpu().numpy(), strict=True)
        return torch.tensor([tally(match_objects(found[0], true[0])) for found, true in pairs], dtype=torch.float64)

    def aggregate(self) -> torch.Tensor:
        return torch.tensor(STATISTICS[self.statistic](self.get_buffer().cpu().numpy()), dtype=torch.float64)
