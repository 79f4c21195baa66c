"""Dice, surface distances, object matching and count accuracy, as functions, MONAI metrics and Ignite handlers."""

from .scores import ForegroundDice
from .tallies import ObjectMetric, ObjectScore

__all__ = ["ForegroundDice", "ObjectMetric", "ObjectScore"]
