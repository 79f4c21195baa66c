"""The terminal's progress bar."""

from typing import Any

from ignite.engine import Engine, Events
from monai.engines import Trainer

from ..core.terminal import progress_bar
from .job import Job


class ProgressBar:
    """One bar for the whole run, with the time left, the loss and the best validation Dice."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.bar: Any = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._update)
        engine.add_event_handler(Events.COMPLETED, lambda: self.bar.close())
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._close_and_raise)

    def _close_and_raise(self, _: Engine, error: BaseException) -> None:
        self.bar.close()
        raise error

    def _open(self) -> None:
        layout = "Training {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        self.bar = progress_bar(total=1, initial=self.job.state.progress, bar_format=layout, smoothing=0, miniters=0)

    def _update(self, engine: Trainer) -> None:
        state = self.job.state
        best = f", best Dice {state.best_metrics['val_dice']:.3f}" if state.best_metrics else ""
        self.bar.set_postfix_str(
            f"epoch {engine.state.epoch}, loss {engine.state.output['loss'].item():.3f}{best}", refresh=False
        )
        self.bar.update(max(0, min(state.progress, 1 - 1e-9) - self.bar.n))
