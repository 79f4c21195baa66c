"""Choosing the batch, the length and the learning rate of a run."""

import math

import numpy as np

from ..core.options import Count, Positive, Share, TrainOptions
from ..core.settings import Settings, Strict
from ..handlers.validation import VALIDATION_SHARE
from ..utils import ranks

# On a CPU many small steps learn more in a given time than a few large ones.
STEP_PIXELS = 56_000
GPU_FACTOR = 4
DEFAULT_PASSES = 15
DEFAULT_STEPS = (600, 6000)
EPOCH_STEPS = (20, 100)
STEPS_A_SECOND = 5
# Compiling for a GPU takes a minute or two.
LONG_RUN = {"steps": 20_000, "seconds": 900}
LEARNING_RATES = {"from scratch": 7e-3, "fine-tuning": 1e-3}
SIMULATED_SHARES = {"from scratch": 0.7, "fine-tuning": 0.3}
ARTEFACT_SHARE = 0.05


class Hyperparameters(Strict):
    """The numbers of a run, as ``training.json`` holds them.

    Attributes:
        batch_size: crops in a step, for each process.
        steps_per_epoch: steps between checkpoints.
        epochs: the run's length, unless it is timed.
        seconds: its length if it is.
        learning_rate: at its highest.
        val_interval: epochs between validations; a timed run may leave them to the clock.
        validation_steps: how many training steps take about as long as one validation.
        simulated_share: of the training crops.
        artefact_share: of the crops that get each of ``RandArtefactd``'s artefacts.
        fine_tuning: whether the run starts from a trained model.
        value_range: the usual distance from dark to bright in the network's input, which augmentation scales with.
    """

    batch_size: Count
    steps_per_epoch: Count
    epochs: Count | None
    seconds: Positive | None
    learning_rate: Positive
    val_interval: Count | None
    validation_steps: float
    simulated_share: Share = 0
    artefact_share: Share = 0
    fine_tuning: bool = False
    value_range: Positive = 1

    @property
    def max_epochs(self) -> int:
        """For MONAI's trainer. A timed run is ended by its clock."""
        return self.epochs or 10**9

    @property
    def is_long(self) -> bool:
        """Whether compiling the network pays."""
        steps = (self.epochs or 0) * self.steps_per_epoch
        return steps >= LONG_RUN["steps"] or (self.seconds or 0) >= LONG_RUN["seconds"]

    @property
    def rough_steps(self) -> float:
        """The number of steps, guessed for a timed run."""
        return self.epochs * self.steps_per_epoch if self.epochs else STEPS_A_SECOND * (self.seconds or 0)


def is_percentile_scaled(settings: Settings) -> bool:
    """Tell whether the augmentations that assume values of about 0 to 1 apply.

    Args:
        settings: the model's settings.

    Returns:
        Whether the network sees 2D images that are scaled by their own percentiles, and not transformed further.
    """
    return (
        settings.spatial_dims == 2 and settings.normalisation.method == "percentile" and not settings.transforms_after
    )


def plan_hyperparameters(
    options: TrainOptions, settings: Settings, on_gpu: bool, pixels: float, held_out: float
) -> Hyperparameters:
    """Choose the numbers that the options leave open. Nothing is timed.

    Args:
        options: the user's options.
        settings: the model's settings.
        on_gpu: whether the run is on a GPU.
        pixels: the training images' number of working pixels.
        held_out: the validation images' number.

    Returns:
        The run's numbers.
    """
    crop, start = math.prod(settings.crop), "fine-tuning" if options.from_model else "from scratch"
    budget = STEP_PIXELS * (GPU_FACTOR if on_gpu else 1)
    batch = options.batch_size or int(np.clip(round(budget / crop), 4 if settings.spatial_dims == 2 else 2, 32))
    one_pass = math.ceil(pixels / (batch * crop * ranks.world_size()))
    # Each epoch ends with a checkpoint, for which the device stands still. A timed run on a CPU may be very short.
    is_one_pass = options.epochs or (options.minutes and not on_gpu)
    usual = int(np.clip(one_pass, *EPOCH_STEPS)) if is_one_pass else EPOCH_STEPS[1]
    steps = options.steps_per_epoch or (one_pass if settings.resize else usual)
    default_epochs = math.ceil(np.clip(DEFAULT_PASSES * pixels / STEP_PIXELS, *DEFAULT_STEPS) / steps)
    epochs = None if options.minutes else options.epochs or default_epochs
    validation_steps = 0.6 * held_out / (batch * crop) + 1
    interval = max(math.ceil(validation_steps / VALIDATION_SHARE / steps), epochs // 8) if epochs else None
    simulated = SIMULATED_SHARES[start] if settings.application else 0
    numbers = Hyperparameters(
        batch_size=batch,
        steps_per_epoch=steps,
        epochs=epochs,
        seconds=options.minutes and 60 * options.minutes,
        learning_rate=options.learning_rate or LEARNING_RATES[start],
        val_interval=options.val_interval or interval,
        validation_steps=validation_steps,
        simulated_share=simulated if options.simulated_share is None else options.simulated_share,
        fine_tuning=bool(options.from_model),
    )
    # In a brief run, artefacts cost accuracy on clean images.
    if options.augment and is_percentile_scaled(settings) and numbers.rough_steps >= DEFAULT_STEPS[0]:
        return numbers.model_copy(update={"artefact_share": ARTEFACT_SHARE})
    return numbers
