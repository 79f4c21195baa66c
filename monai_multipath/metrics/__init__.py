"""Dice, surface distances, object matching and count accuracy, as functions, MONAI metrics and Ignite handlers."""

from .direction import lower_is_better
from .scores import ForegroundDice
from .tallies import ObjectMetric, ObjectScore

__all__ = ["ForegroundDice", "ObjectMetric", "ObjectScore", "lower_is_better"]
