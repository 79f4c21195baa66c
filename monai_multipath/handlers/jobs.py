"""Running a prediction or evaluation job through a MONAI evaluator, whose parts a config can change."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import IterationEvents
from monai.transforms import apply_transform

from ..inference.detections import PredictedPart
from ..inference.torch_backend import activate
from ..inferers import to_logits
from ..losses import one_hot
from ..networks.registry import heads_of
from ..results.jobs import Item, Job, failing_alone, pending_with_progress
from ..utils.errors import UserError


class JobLoader:
    """Feed an evaluator a job's pending images, or their dishes or slices, as batches of one.

    An image that cannot be used is set aside.

    Args:
        job: knows which images are still to do.
        dataset: its transform prepares each.
    """

    def __init__(self, job: Job, dataset: Any) -> None:
        self.job, self.dataset = job, dataset

    def __iter__(self) -> Iterator[Item]:
        for item in pending_with_progress(self.job):
            ready: list[Any] = []
            with failing_alone(self.job, item):
                done = apply_transform(self.dataset.transform, item | {"predictor": self.job.predictor})
                ready = done if isinstance(done, list) else [done]
            for done in ready:
                yield {"image": done["image"][None], "name": [item["name"]], "source": (item, done["prepared"])}


class JobHandler:
    """Hand each image's ``pred`` to a job, as the evaluator's postprocessing leaves it.

    Postprocessing gets class scores in ``pred``, averaged over an ensemble, and the depth map in ``pred_depth``. It may
    leave scores, probabilities or class indices.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self._source: Any = None
        self._parts: list[PredictedPart] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, self._split)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)

    @contextmanager
    def around(self, engine: Any) -> Iterator[None]:
        engine.state.epoch_length = None
        with self.job.running(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Data iterator can not provide")  # Every image may be done, or fail.
            yield

    def _split(self, engine: Any) -> None:
        predictor, output = self.job.predictor, engine.state.output
        self._source, settings = engine.state.batch.pop("source"), predictor.settings
        logits = heads_of(output["pred"], output["image"], engine.network)[0].as_subclass(torch.Tensor).float()
        if len(predictor.models) > 1:
            own = activate(logits, settings)[0].half().cpu().numpy()
            logits = to_logits(predictor.maps(self._source[1], own), settings.classes)[None]
        output["pred"] = logits[:, : settings.classes]
        if settings.counting == "separate":
            output["pred_depth"] = logits[:, settings.classes : settings.out_channels].sigmoid()
        del output["label"]

    def _add(self, engine: Any) -> None:
        (item, prepared), output, classes = self._source, engine.state.output[0], self.job.predictor.settings.classes
        pred = torch.as_tensor(output["pred"]).as_subclass(torch.Tensor).float()
        if pred.shape[1:] != prepared.image.shape[1:] or len(pred) not in (1, classes):
            raise UserError(
                f"The postprocessing leaves 'pred' with shape {tuple(pred.shape)}; keep its size, with a channel for "
                "each class or one of class indices. Objects are brought to the image's own size afterwards."
            )
        if len(pred) == 1:
            pred = one_hot(pred[None].round(), classes)[0]
        elif pred.min() < 0 or pred.max() > 1:
            pred = pred.softmax(0)
        planes = [pred, *([output["pred_depth"]] if "pred_depth" in output else [])]
        self._parts.append(PredictedPart(prepared, np.concatenate([plane.half().cpu().numpy() for plane in planes])))
        if prepared.is_last:
            parts, self._parts = self._parts, []
            with failing_alone(self.job, item):
                self.job.add(item, parts)
