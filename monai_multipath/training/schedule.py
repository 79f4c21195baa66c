"""The run's clock, and the learning rate that follows it."""

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch.optim import Optimizer

from ..core import ranks
from ..networks.registry import BATCH_NORMS
from .frozen_norms import freeze_norms
from .job import Job

WARM_UP_STEPS = 30
COOL_DOWN_SHARE = 0.6
# With a few crops a batch, a network learns to lean on the batch's statistics, which prediction does not have.
# So batch norm's statistics are fixed early, and the rest of the run trains the network exactly as it predicts.
FREEZE_NORMS_AT = 0.15
SETTLING_STEPS = 100
# The last validation and the tuning of thresholds, in validations.
CLOSING_COST = 3


class Schedule:
    """Measures progress in steps, or in time under ``minutes``, sets the learning rate and marks the end.

    Args:
        job: the run.
        optimizer: whose rate is set.
        time_decay: ``k`` of the paper's ``rate / (1 + k * step)``. By default the rate rises, holds and falls to 0.
    """

    def __init__(self, job: Job, optimizer: Optimizer, time_decay: float | None = None) -> None:
        self.job, self.optimizer, self.time_decay = job, optimizer, time_decay
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.norms = [module for module in job.network.modules() if isinstance(module, BATCH_NORMS)]
        self.first: tuple[int, float, float] | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._seed)
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_rate)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)

    def _seed(self, engine: Engine) -> None:
        torch.manual_seed(
            np.random.default_rng([self.job.options.seed, engine.state.epoch, ranks.rank()]).integers(2**62)
        )

    def _set_rate(self, engine: Engine) -> None:
        step, progress = engine.state.iteration, self.job.state.progress
        self.first = self.first or (step - 1, self.job.elapsed(), progress)
        if self.time_decay is None:
            share = min(max(step / WARM_UP_STEPS, 10 * progress), 1, (1 - progress) / COOL_DOWN_SHARE)
        else:
            share = 1 / (1 + self.time_decay * (step - 1))
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * share
        for norm in self.norms:
            norm.momentum = max(min(1, 4 / step), 0.04)  # The first batches must outweigh the initial values.

        # A parent was trained with its statistics fixed, and would be thrown by any others.
        settled = self.job.options.from_model or (progress > FREEZE_NORMS_AT and step > SETTLING_STEPS)
        if settled and self.time_decay is None and self.norms:
            freeze_norms(self.job.network)
            self.norms = []

    def _advance(self, engine: Engine) -> None:
        state, pace = self.job.state, self.job.pace
        if pace.epochs:
            state.progress = engine.state.iteration / (pace.epochs * pace.steps_per_epoch)
        else:
            state.progress = ranks.gather(self._progress_in_time(engine.state.iteration))[0]
        if state.progress >= 1:
            state.finished = True
            engine.terminate_epoch()

    def _progress_in_time(self, step: int) -> float:
        assert self.first is not None
        (first_step, began, before), now, state = self.first, self.job.elapsed(), self.job.state
        seconds = self.job.pace.seconds or 0
        validation = state.validation_seconds or self.job.pace.validation_steps * (now - began) / (step - first_step)
        end = seconds - min(CLOSING_COST * validation, 0.3 * seconds)
        return min(1.0, before + (1 - before) * (now - began) / max(end - began, 1e-9))
