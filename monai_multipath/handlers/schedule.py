"""The run's clock, and the learning rates that follow it."""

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

# The last validation and the tuning of thresholds, in validations.
CLOSING_COST = 3


class Clock:
    """Measure how far a run has come, by the trainer's ``max_epochs`` or by time, and end it when its time is up.

    Args:
        seconds: the time for the whole run, its last validation and the tuning included. By default there is no limit.
        spent: the seconds that the run took before the clock was made.
        validation_steps: how many steps a validation is taken to last, until ``Validation`` has timed one.

    Attributes:
        step: the number of completed steps.
        progress: from 0 to 1.
        validation_seconds: how long the latest validation took.
        validated_at: when it ended, on this clock.
    """

    def __init__(self, seconds: float | None = None, spent: float = 0, validation_steps: float = 0) -> None:
        self.seconds, self.validation_steps = seconds, validation_steps
        self.step, self.progress, self.validation_seconds, self.validated_at = 0, 0.0, 0.0, 0.0
        self._started = time.monotonic() - spent
        self._first = (0, 0.0, 0.0)

    def elapsed(self) -> float:
        """Return the seconds spent on the run, those before any interruption included."""
        return time.monotonic() - self._started

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_if_time_is_up)

    def state_dict(self) -> dict[str, Any]:
        names = ("step", "progress", "validation_seconds", "validated_at")
        return {"elapsed": self.elapsed()} | {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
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
        end = seconds - min(CLOSING_COST * validation, 0.3 * seconds)
        return min(1.0, before + (1 - before) * (now - began) / max(end - began, 1e-9))

    def _end_if_time_is_up(self, engine: Engine) -> None:
        if self.seconds and self.progress >= 1:
            engine.terminate()


class EpochSeeder:
    """Seed PyTorch anew for each epoch and rank, so that resuming needs no stored random state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        torch.manual_seed(np.random.default_rng([self.seed, engine.state.epoch, ranks.rank()]).integers(2**62))


class _ClockScheduler:
    """A learning rate that follows from the clock alone, and so has no state to save."""

    def __init__(self, optimizer: Optimizer, clock: Clock) -> None:
        self.optimizer, self.clock = optimizer, clock
        self.base_lrs = self._last_lr = [group["lr"] for group in optimizer.param_groups]

    def share(self) -> float:
        raise NotImplementedError

    def step(self) -> None:
        """Set the rate for the coming step."""
        self._last_lr = [rate * self.share() for rate in self.base_lrs]
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate


class WarmupStableDecay(_ClockScheduler):
    """Raise the rate to the optimiser's own, hold it, and lower it to 0 at the end of the run, timed or not.

    Args:
        optimizer: whose rate is set.
        clock: the run's.
        warmup_steps: the most steps that the rise takes. It takes at most a tenth of the run.
        decay_share: the share of the run over which the rate falls.
    """

    def __init__(self, optimizer: Optimizer, clock: Clock, warmup_steps: int = 30, decay_share: float = 0.6) -> None:
        super().__init__(optimizer, clock)
        self.warmup_steps, self.decay_share = warmup_steps, decay_share

    def share(self) -> float:
        step, progress = self.clock.step + 1, self.clock.progress
        return min(max(step / self.warmup_steps, 10 * progress), 1, (1 - progress) / self.decay_share)


class InverseTimeDecay(_ClockScheduler):
    """Lower the rate as the paper does: ``rate / (1 + decay * step)``."""

    def __init__(self, optimizer: Optimizer, clock: Clock, decay: float = 1e-4) -> None:
        super().__init__(optimizer, clock)
        self.decay = decay

    def share(self) -> float:
        return 1 / (1 + self.decay * self.clock.step)


class LrSchedule:
    """Step a scheduler: one of ours before every step, and one of PyTorch's after every epoch.

    A ``LrScheduleHandler`` among the trainer's handlers takes its place.
    """

    replaced_by = LrScheduleHandler

    def __init__(self, lr_scheduler: Any) -> None:
        self.lr_scheduler = lr_scheduler

    def attach(self, engine: Engine) -> None:
        if isinstance(self.lr_scheduler, ReduceLROnPlateau):
            raise UserError("ReduceLROnPlateau needs a score; add a LrScheduleHandler with a step_transform for it.")
        if self.lr_scheduler is not None:
            is_ours = isinstance(self.lr_scheduler, _ClockScheduler)
            event = Events.ITERATION_STARTED if is_ours else Events.EPOCH_COMPLETED
            engine.add_event_handler(event, lambda: self.lr_scheduler.step())
