"""Handlers for MONAI's engines. Each takes plain values, and has a ``state_dict`` if it must survive resuming."""

from .frozen_norms import BatchNormFreezer
from .jobs import JobHandler, JobLoader
from .memory import MemoryGuard
from .monitoring import EventWriter, LossMonitor, ProgressBar, TensorBoardPictures, TensorBoardRun
from .schedule import Clock, EpochSeeder, InverseTimeDecay, LrSchedule, WarmupStableDecay
from .validation import BestWeights, ObjectScorer, Validation, ValidationScore

__all__ = [
    "BatchNormFreezer",
    "BestWeights",
    "Clock",
    "EpochSeeder",
    "EventWriter",
    "InverseTimeDecay",
    "JobHandler",
    "JobLoader",
    "LossMonitor",
    "LrSchedule",
    "MemoryGuard",
    "ObjectScorer",
    "ProgressBar",
    "TensorBoardPictures",
    "TensorBoardRun",
    "Validation",
    "ValidationScore",
    "WarmupStableDecay",
]
