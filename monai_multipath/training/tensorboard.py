"""What TensorBoard shows."""

from functools import cached_property
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from monai.engines import Evaluator
from torch.optim import Optimizer
from torch.utils.tensorboard import SummaryWriter

from ..core import ranks
from ..reports.drawing import MISSED, with_outlines
from .job import Job

PICTURE_SIDE = 512


class EventWriter:
    """A ``SummaryWriter`` that creates its folder at the first write, and writes on the first rank only."""

    def __init__(self, job: Job) -> None:
        self.folder = job.folder / "tensorboard"

    @cached_property
    def _writer(self) -> SummaryWriter:
        return SummaryWriter(str(self.folder), max_queue=100, flush_secs=5)

    def flush(self) -> None:
        """MONAI's handler calls this after every step. The writer's own thread flushes often enough."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("add_", "close")):
            raise AttributeError(name)
        return getattr(self._writer, name) if ranks.is_main() else lambda *_, **__: None


def loss_and_rate(optimizer: Optimizer) -> Any:
    """An ``output_transform`` for ``TensorBoardStatsHandler``."""
    return lambda output: {"loss": output["loss"].item(), "learning_rate": optimizer.param_groups[0]["lr"]}


class TensorBoardPictures:
    """Shows the first validation images upright, beside their true and their found outlines."""

    def __init__(self, summary_writer: Any, images: int = 2) -> None:
        self.writer, self.images = summary_writer, images

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._draw)

    def _draw(self, engine: Evaluator) -> None:
        if engine.state.iteration > self.images or not ranks.is_main():
            return
        item = engine.state.batch | engine.state.output
        picture, true, found = item["picture"], item["truth"].labels, item["objects"].labels
        panels = [
            with_outlines(picture, np.zeros_like(found), PICTURE_SIDE),
            with_outlines(picture, true, PICTURE_SIDE, MISSED),
            with_outlines(picture, found, PICTURE_SIDE),
        ]
        tag = f"image_truth_prediction/{engine.state.iteration}"
        self.writer.add_image(tag, np.hstack(panels), engine.state.epoch, dataformats="HWC")
