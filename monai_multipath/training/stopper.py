"""Stopping on a loss that is not finite, or no longer falls."""

import math

from ignite.engine import Events
from monai.engines import Trainer

from ..core import ranks
from ..core.errors import UserError
from .job import Job


class Stopper:
    """Judges the mean loss of the whole epoch over all ranks, so that they stop together.

    Args:
        job: the run.
        patience: stop after this many epochs without a lower training loss. By default, never.
    """

    def __init__(self, job: Job, patience: int | None = None) -> None:
        self.job, self.patience = job, patience
        self.losses: list[float] = []

    def attach(self, engine: Trainer) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._judge)

    def _note(self, engine: Trainer) -> None:
        losses = ranks.gather(engine.state.output["loss"].item())
        self.losses.append(sum(losses) / len(losses))
        if not math.isfinite(self.losses[-1]):
            raise UserError(
                f"The loss became {self.losses[-1]} at step {engine.state.iteration}; "
                "the last good model is intact. Lower the learning rate."
            )

    def _judge(self, engine: Trainer) -> None:
        state, mean = self.job.state, sum(self.losses) / len(self.losses)
        self.losses.clear()
        engine.state.metrics["epoch_loss"] = mean
        state.epochs_without_lower_loss = 0 if mean < state.lowest_loss else state.epochs_without_lower_loss + 1
        state.lowest_loss = min(mean, state.lowest_loss)
        if self.patience and state.epochs_without_lower_loss >= self.patience:
            state.finished = True
