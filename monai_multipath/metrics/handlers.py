"""Ignite handlers for our Dice and object metrics."""

from collections.abc import Callable
from typing import Any

from monai.handlers import IgniteMetricHandler, MeanDice
from monai.metrics import DiceMetric

from .object_metric import ObjectMetric


class ForegroundDice(MeanDice):
    """``MeanDice`` of class maps without the background. A false find on an empty image scores 0, not "ignored"."""

    def __init__(self, num_classes: int, output_transform: Callable[[Any], Any] = lambda output: output) -> None:
        super().__init__(output_transform=output_transform)
        self.metric_fn = DiceMetric(include_background=False, ignore_empty=False, num_classes=num_classes)


class ObjectScore(IgniteMetricHandler):
    """Attaches :class:`ObjectMetric` to an engine, as ``MeanDice`` does ``DiceMetric``."""

    def __init__(self, statistic: str = "f1", output_transform: Callable[[Any], Any] = lambda output: output) -> None:
        super().__init__(metric_fn=ObjectMetric(statistic), output_transform=output_transform)
