"""Watching a run: its loss, its progress bar, and what TensorBoard shows."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import IterationEvents
from monai.handlers import TensorBoardStatsHandler
from monai.utils import is_scalar
from torch.utils.tensorboard import SummaryWriter, summary

from ..utils import ranks
from ..utils.errors import UserError
from ..utils.terminal import progress_bar
from ..visualize import MISSED, with_outlines
from .schedule import Clock
from .validation import BestWeights, ObjectScorer

PICTURE_SIDE = 512


class LossMonitor:
    """Stop on a loss that is not finite, or that no longer falls. It adds ``epoch_loss`` to the trainer's metrics.

    It judges the mean over the whole epoch and all ranks, so that they stop together. A GPU's losses are read at the
    end of each epoch, so that no step waits for one.

    Args:
        patience: stop after this many epochs without a lower training loss. By default, never.

    Attributes:
        losses: of the steps of this epoch, as far as they have been read.
    """

    def __init__(self, patience: int | None = None) -> None:
        self.patience, self.lowest, self.epochs_since_lowest = patience, math.inf, 0
        self.losses: list[float] = []
        self._unread: list[torch.Tensor] = []

    def attach(self, engine: Engine) -> None:
        """Note each step's loss, and judge each epoch.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(IterationEvents.LOSS_COMPLETED, self._note)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._judge)

    def state_dict(self) -> dict[str, Any]:
        """Give the state for a checkpoint.

        Returns:
            The lowest loss, and the epochs since.
        """
        return {"lowest": self.lowest, "epochs_since_lowest": self.epochs_since_lowest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume.

        Args:
            state: what :meth:`state_dict` returned.
        """
        vars(self).update(state)

    def _note(self, engine: Any) -> None:
        self._unread.append(engine.state.output["loss"].detach())
        if self._unread[-1].is_cpu:
            self._read(engine)

    def _read(self, engine: Any) -> None:
        unread, self._unread = torch.stack(self._unread).tolist(), []
        means = np.mean(ranks.gather(unread), axis=0).tolist()
        for step, loss in enumerate(means, start=engine.state.iteration - len(means) + 1):
            if not math.isfinite(loss):
                raise UserError(
                    f"The loss became {loss} at step {step}; the last good model is intact. Lower the learning rate."
                )
        self.losses += means

    def _judge(self, engine: Engine) -> None:
        if self._unread:
            self._read(engine)
        mean = engine.state.metrics["epoch_loss"] = sum(self.losses) / len(self.losses)
        self.losses.clear()
        self.epochs_since_lowest = 0 if mean < self.lowest else self.epochs_since_lowest + 1
        self.lowest = min(mean, self.lowest)
        if self.patience and self.epochs_since_lowest >= self.patience:
            engine.terminate()


class ProgressBar:
    """Show one bar for the whole run, with the time left, the loss and the best validation Dice.

    Args:
        clock: the run's clock.
        best: holds the best validation scores.
    """

    def __init__(self, clock: Clock, best: BestWeights) -> None:
        self.clock, self.best = clock, best

    def attach(self, engine: Engine) -> None:
        """Do nothing: :meth:`around` attaches the bar for the length of a run.

        Args:
            engine: the trainer.
        """

    @contextmanager
    def around(self, engine: Any) -> Iterator[None]:
        """Show the bar for the length of a run.

        Args:
            engine: the trainer.

        Yields:
            Once, while the run lasts.
        """

        def update() -> None:
            dice = f", best Dice {self.best.metrics['val_dice']:.3f}" if "val_dice" in self.best.metrics else ""
            latest = engine.state.output["loss"]
            loss = latest.item() if latest.is_cpu else engine.state.metrics.get("epoch_loss")
            shown = "" if loss is None else f", loss {loss:.3f}"
            bar.set_postfix_str(f"epoch {engine.state.epoch}{shown}{dice}", refresh=False)
            bar.update(max(0, min(self.clock.progress, 1 - 1e-9) - bar.n))

        layout = "Training {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
        done = self.clock.progress % 1
        bar = progress_bar(total=1, initial=done, bar_format=layout, smoothing=0, miniters=0)
        with bar, engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, update):
            yield


class EventWriter:
    """A ``SummaryWriter`` that creates its folder at the first write, and writes on the first rank only.

    Args:
        log_dir: the folder for the event files.
    """

    def __init__(self, log_dir: str | Path) -> None:
        self.log_dir = log_dir
        self._writer: SummaryWriter | None = None

    def flush(self) -> None:
        """MONAI's handler calls this after every step. The writer's own thread flushes often enough."""

    def close(self) -> None:
        """Write what is waiting, and close the file."""
        if self._writer:
            self._writer.close()
        self._writer = None

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("add_"):
            raise AttributeError(name)
        if not ranks.is_main():
            return lambda *_, **__: None
        self._writer = self._writer or SummaryWriter(str(self.log_dir), max_queue=100, flush_secs=5)
        return getattr(self._writer.file_writer if name == "add_summary" else self._writer, name)


class TensorBoardRun:
    """Log a run's hyperparameters for TensorBoard's HParams page, and close the writer when the run ends.

    ``TensorBoardStatsHandler`` would wait for a GPU at every step, so there its values are written after each epoch.

    Args:
        summary_writer: the one that gets the run's curves.
        hyperparameters: by name. The optimiser, its learning rate and the loss are taken from the trainer.
    """

    def __init__(self, summary_writer: EventWriter, hyperparameters: Mapping[str, Any]) -> None:
        self.writer, self.hyperparameters = summary_writer, hyperparameters
        self._held: list[Callable[[], None]] = []

    def attach(self, engine: Any) -> None:
        """Log the hyperparameters at the start, and any held values after each epoch.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(Events.STARTED, self._log)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._write_held)
        for handler in engine.handlers if engine.state.device.type != "cpu" else ():
            if isinstance(handler, TensorBoardStatsHandler) and not handler.iteration_event_writer:
                handler.iteration_event_writer = partial(self._hold, handler)

    @contextmanager
    def around(self, engine: Engine) -> Iterator[None]:
        """Close the writer however the run ends.

        Args:
            engine: the trainer.

        Yields:
            Once, while the run lasts.
        """
        try:
            yield
        finally:
            self.writer.close()

    def _hold(self, handler: TensorBoardStatsHandler, engine: Engine, writer: Any) -> None:
        values = handler.output_transform(engine.state.output)
        for name, value in (values if isinstance(values, dict) else {handler.tag_name: values}).items():
            if is_scalar(value):
                self._held.append(partial(writer.add_scalar, name, value, engine.state.iteration, time.time()))

    def _write_held(self) -> None:
        for write in self._held:
            write()
        self._held.clear()

    def _log(self, engine: Any) -> None:
        loss = getattr(getattr(engine.loss_function, "heads", None), "loss", engine.loss_function)
        values = {"optimizer": type(engine.optimizer).__name__, "loss": type(loss).__name__}
        values |= {"learning_rate": engine.optimizer.defaults.get("lr"), **self.hyperparameters}
        plain = {name: v if isinstance(v, int | float) else str(v) for name, v in values.items() if v is not None}
        # As add_hparams does, but into the run's own file, so that the page shows the curves' latest values.
        for event in summary.hparams(plain, dict.fromkeys(("val_dice", "val_f1", "val_count_error", "val_loss"), 0)):
            self.writer.add_summary(event)


class TensorBoardPictures:
    """Show the first validation images upright, beside their true and their found outlines, each class in its colour.

    Args:
        summary_writer: where they go.
        scorer: finds the objects.
        images: how many are shown.
    """

    def __init__(self, summary_writer: Any, scorer: ObjectScorer, images: int = 2) -> None:
        self.writer, self.scorer, self.images = summary_writer, scorer, images

    def attach(self, engine: Engine) -> None:
        """Draw after each of the first iterations.

        Args:
            engine: the evaluator.
        """
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        if engine.state.iteration > self.images or not ranks.is_main() or not (latest := self.scorer.latest):
            return
        prepared, truth, objects = latest
        picture, count = prepared.picture, self.scorer.settings.classes
        panels = [with_outlines(picture, np.zeros_like(objects.labels), PICTURE_SIDE)]
        if count > 2:
            maps = truth.class_map(), objects.class_map()
            panels += [with_outlines(picture, each, PICTURE_SIDE, classes=np.arange(1, count)) for each in maps]
        else:
            assert truth.labels is not None
            panels.append(with_outlines(picture, truth.labels, PICTURE_SIDE, MISSED))
            panels.append(with_outlines(picture, objects.labels, PICTURE_SIDE))
        tag = f"image_truth_prediction/{engine.state.iteration}"
        self.writer.add_image(tag, np.hstack(panels), engine.state.epoch, dataformats="HWC")
