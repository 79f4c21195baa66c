"""Whether a key metric is a score to raise or an error to lower."""

from collections.abc import Mapping
from typing import Any

from monai import metrics

from .tallies import ObjectMetric

_ERRORS = (
    metrics.HausdorffDistanceMetric,
    metrics.SurfaceDistanceMetric,
    metrics.LossMetric,
    metrics.MAEMetric,
    metrics.MSEMetric,
    metrics.RMSEMetric,
)


def lower_is_better(key_metric: Mapping[str, Any] | None) -> bool:
    """Tell whether an evaluator's key metric is a distance, a loss or an error. MONAI itself always keeps the highest.

    Args:
        key_metric: an evaluator's ``key_val_metric``.

    Returns:
        ``True`` for MONAI's distances, losses and regression errors, and for our count errors. Any other is a score.
    """
    metric = getattr(next(iter((key_metric or {}).values()), None), "metric_fn", None)
    return (
        metric.statistic in ("count_error", "mae") if isinstance(metric, ObjectMetric) else isinstance(metric, _ERRORS)
    )
