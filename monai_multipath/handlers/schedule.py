"""The clock that measures a run's progress, and learning-rate schedules that follow it."""

import time
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.handlers import LrScheduleHandler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..utils import ranks
from ..utils.errors import UserError

# The last validation and threshold tuning together take about as long as this many validations.
CLOSING_VALIDATIONS = 3


class Clock:
    """Measure a run's progress by the trainer's ``max_epochs`` or by time, and stop it when its time is up.

    Args:
        seconds: the time limit, including the last validation and threshold tuning. By default there is none.
        spent: the seconds that the run took before the clock was created.
        validation_steps: a validation's estimated duration in training steps, used until ``Validation`` has timed one.

    Attributes:
        step: the number of completed steps.
        progress: from 0 to 1.
        validation_seconds: the duration of the latest validation.
        validated_at: the elapsed time when it ended.
    """

    def __init__(self, seconds: float | None = None, spent: float = 0, validation_steps: float = 0) -> None:
        self.seconds, self.validation_steps = seconds, validation_steps
        self.step, self.progress, self.validation_seconds, self.validated_at = 0, 0.0, 0.0, 0.0
        self._started = time.monotonic() - spent
        self._first = (0, 0.0, 0.0)

    def elapsed(self) -> float:
        """Read the clock.

        Returns:
            The seconds spent on the run, including those before any interruption.
        """
        return time.monotonic() - self._started

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_if_time_is_up)

    def state_dict(self) -> dict[str, Any]:
        """Collect the state for a checkpoint.

        Returns:
            The elapsed time and the attributes.
        """
        names = ("step", "progress", "validation_seconds", "validated_at")
        return {"elapsed": self.elapsed()} | {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a checkpoint.

        Args:
            state: from :meth:`state_dict`.
        """
        self._started -= state["elapsed"]
        vars(self).update({name: value for name, value in state.items() if name != "elapsed"})

    def _start(self, engine: Any) -> None:
        if not self.seconds:  # A caller may have raised max_epochs since the last run, as federated learning does.
            self.progress = self._progress_in_steps(engine)
        self._first = (self.step, self.elapsed(), self.progress)

    def _advance(self, engine: Any) -> None:
        self.step, self.progress = engine.state.iteration, self._progress_in_steps(engine)
        if self.seconds:
            self.progress = max(self.progress, ranks.gather(self._progress_in_time(self.seconds))[0])
            if self.progress >= 1:
                engine.terminate_epoch()

    def _progress_in_steps(self, engine: Any) -> float:
        return engine.state.iteration / (engine.state.max_epochs * engine.state.epoch_length)

    def _progress_in_time(self, seconds: float) -> float:
        (first_step, began, before), now = self._first, self.elapsed()
        validation = self.validation_seconds or self.validation_steps * (now - began) / (self.step - first_step)
        end = seconds - min(CLOSING_VALIDATIONS * validation, 0.3 * seconds)
        return min(1.0, before + (1 - before) * (now - began) / max(end - began, 1e-9))

    def _end_if_time_is_up(self, engine: Engine) -> None:
        if self.seconds and self.progress >= 1:
            engine.terminate()


class EpochSeeder:
    """Reseed PyTorch for each epoch and rank, so that resuming needs no stored random state.

    Args:
        seed: the run's seed.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        torch.manual_seed(np.random.default_rng([self.seed, engine.state.epoch, ranks.rank()]).integers(2**62))


class _ClockScheduler:
    """A schedule that depends only on the clock, and so has no state to save."""

    def __init__(self, optimizer: Optimizer, clock: Clock) -> None:
        self.optimizer, self.clock = optimizer, clock
        self.base_lrs = self._last_lr = [group["lr"] for group in optimizer.param_groups]

    def _factor(self) -> float:
        raise NotImplementedError

    def step(self) -> None:
        """Set the rate for the coming step."""
        self._last_lr = [rate * self._factor() for rate in self.base_lrs]
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate


class WarmupStableDecay(_ClockScheduler):
    """Warm up to the optimiser's learning rate, hold it, and decay linearly to 0 at the end of the run.

    Args:
        optimizer: the optimiser to schedule.
        clock: the run's clock, so that the schedule also fits a run with a time limit.
        warmup_steps: the length of the warm-up, which is cut to a tenth of the run if that is shorter.
        decay_share: the share of the run over which the rate decays.
    """

    def __init__(self, optimizer: Optimizer, clock: Clock, warmup_steps: int = 30, decay_share: float = 0.6) -> None:
        super().__init__(optimizer, clock)
        self.warmup_steps, self.decay_share = warmup_steps, decay_share

    def _factor(self) -> float:
        step, progress = self.clock.step + 1, self.clock.progress
        return min(max(step / self.warmup_steps, 10 * progress), 1, (1 - progress) / self.decay_share)


class InverseTimeDecay(_ClockScheduler):
    """Decay the learning rate as the paper does: ``rate / (1 + decay * step)``.

    Args:
        optimizer: the optimiser to schedule.
        clock: the run's clock.
        decay: the decay per step.
    """

    def __init__(self, optimizer: Optimizer, clock: Clock, decay: float = 1e-4) -> None:
        super().__init__(optimizer, clock)
        self.decay = decay

    def _factor(self) -> float:
        return 1 / (1 + self.decay * self.clock.step)


class LrSchedule:
    """Step a scheduler: one of ours before every iteration, and one of PyTorch's after every epoch.

    A ``LrScheduleHandler`` among the trainer's handlers replaces it.

    Args:
        lr_scheduler: the scheduler, or ``None`` for a constant rate.
    """

    replaced_by = LrScheduleHandler

    def __init__(self, lr_scheduler: Any) -> None:
        self.lr_scheduler = lr_scheduler

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: the trainer.

        Raises:
            UserError: for ``ReduceLROnPlateau``, which needs a metric.
        """
        if isinstance(self.lr_scheduler, ReduceLROnPlateau):
            raise UserError("ReduceLROnPlateau needs a score; add a LrScheduleHandler with a step_transform for it.")
        if self.lr_scheduler is not None:
            is_ours = isinstance(self.lr_scheduler, _ClockScheduler)
            event = Events.ITERATION_STARTED if is_ours else Events.EPOCH_COMPLETED
            engine.add_event_handler(event, lambda: self.lr_scheduler.step())
