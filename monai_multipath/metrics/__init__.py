"""Dice, object matching and count accuracy, as plain functions, MONAI metrics and Ignite handlers."""

from .handlers import ForegroundDice, ObjectScore
from .object_metric import ObjectMetric

__all__ = ["ForegroundDice", "ObjectMetric", "ObjectScore"]
