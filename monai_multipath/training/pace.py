"""Choosing the batch, the length and the learning rate of a run."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ..core import ranks
from ..core.settings import Settings
from .options import TrainOptions

# On a CPU many small steps learn more in a given time than a few large ones.
STEP_PIXELS = 56_000
GPU_FACTOR = 4
DEFAULT_PASSES = 15
DEFAULT_STEPS = (600, 6000)
VALIDATION_SHARE = 0.05


@dataclass(frozen=True)
class Pace:
    batch_size: int
    steps_per_epoch: int
    epochs: int | None
    seconds: float | None
    learning_rate: float
    val_interval: int
    validation_steps: float
    """How many training steps take about as long as one validation."""

    @property
    def most_epochs(self) -> int:
        """A timed run is ended by its schedule."""
        return self.epochs or 10**9

    @property
    def rough_steps(self) -> float:
        return self.epochs * self.steps_per_epoch if self.epochs else 5 * (self.seconds or 0)


def plan_pace(options: TrainOptions, settings: Settings, device: torch.device, pixels: float, held_out: float) -> Pace:
    """``pixels`` and ``held_out`` are the working pixels of the training and validation images. No choice is timed."""
    crop = math.prod(settings.crop)
    budget = STEP_PIXELS * (GPU_FACTOR if device.type == "cuda" else 1)
    batch = options.batch_size or int(np.clip(round(budget / crop), 4 if settings.spatial_dims == 2 else 2, 32))
    one_pass = math.ceil(pixels / (batch * crop * ranks.world_size()))
    steps = options.steps_per_epoch or (one_pass if settings.resize else int(np.clip(one_pass, 20, 100)))
    default_epochs = math.ceil(np.clip(DEFAULT_PASSES * pixels / STEP_PIXELS, *DEFAULT_STEPS) / steps)
    epochs = None if options.minutes else options.epochs or default_epochs
    validation_steps = 0.6 * held_out / (batch * crop) + 1
    return Pace(
        batch_size=batch,
        steps_per_epoch=steps,
        epochs=epochs,
        seconds=options.minutes and 60 * options.minutes,
        learning_rate=options.learning_rate or (3e-3 if options.from_model else 7e-3),
        val_interval=options.val_interval
        or max(math.ceil(validation_steps / VALIDATION_SHARE / steps), (epochs or 0) // 8),
        validation_steps=validation_steps,
    )
