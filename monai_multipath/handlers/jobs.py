"""Run a prediction or evaluation job through a MONAI evaluator, whose parts a config can change."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import IterationEvents
from monai.transforms import apply_transform

from ..inference.detections import PredictedPart
from ..io.images.files import ImageSource
from ..networks.registry import heads_of
from ..results.jobs import Item, Job, failing_alone, pending_with_progress
from ..transforms.postprocessing import edited_parts, predicted_part, restore_prediction
from ..transforms.preprocessing import IN_JOB


class JobLoader:
    """Feed an evaluator a job's pending images, as batches of one. An image that fails is recorded and skipped.

    Args:
        job: knows which images are pending.
        dataset: its ``transform`` preprocesses each image into one or more parts, such as dishes or slices.
    """

    def __init__(self, job: Job, dataset: Any) -> None:
        self.job, self.dataset = job, dataset

    def __iter__(self) -> Iterator[Item]:
        for item in pending_with_progress(self.job):
            parts: list[Item] = []
            image = item["image"]
            if isinstance(image, ImageSource) and not (image.scene or image.frame or image.file_sets):
                image = str(image.path)  # MONAI's own readers take only paths.
            with failing_alone(self.job, item):
                given = item | {"image": image, "predictor": self.job.predictor, IN_JOB: True}
                done = apply_transform(self.dataset.transform, given)
                parts = done if isinstance(done, list) else [done]
            if parts:
                yield {"image": parts[0]["image"][None], "name": [item["name"]], "source": (item, parts)}


class JobHandler:
    """Give the evaluator's postprocessing each image's prediction on the input's grid, and pass the result to a job.

    Postprocessing receives class logits in ``pred``, averaged over an ensemble, the depth map in ``pred_depth``, and
    the input in ``image``. It may leave logits, probabilities or class indices in ``pred``.

    Args:
        job: finds and measures the objects, and writes the results.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self._item: Item = {}
        self._restored: Item = {}

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: an evaluator that reads from a :class:`JobLoader`.
        """
        engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, self._predict_all_parts)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add)

    @contextmanager
    def around(self, engine: Any) -> Iterator[None]:
        """Keep the job's output folder open during a run.

        Args:
            engine: the evaluator.

        Yields:
            Nothing; the run takes place inside the context.
        """
        engine.state.epoch_length = None
        with self.job.running(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Data iterator can not provide")  # Every image may be done, or fail.
            yield

    def before_postprocessing(self, data: Item) -> Item:
        """Replace the first part's input and output with those of the whole image.

        Args:
            data: the evaluator's decollated batch and output.

        Returns:
            The item for the postprocessing.
        """
        restored, self._restored = self._restored, {}
        return data | restored | {IN_JOB: True}

    def _predict_all_parts(self, engine: Any) -> None:
        """The evaluator has run the network on an image's first part only."""
        (self._item, items), predictor = engine.state.batch.pop("source"), self.job.predictor
        parts: list[PredictedPart] = []
        for item in items:
            image = item["image"][None].to(engine.state.device)
            outputs = engine.inferer(image, engine.network) if parts else engine.state.output["pred"]
            parts.append(predicted_part(predictor, item["prepared"], heads_of(outputs, image, engine.network)[0][0]))
        self._restored = restore_prediction(parts, items[0]["image"], predictor.settings.classes)
        engine.state.output = {"image": engine.state.output["image"], "pred": None}

    def _add(self, engine: Any) -> None:
        parts = edited_parts(engine.state.output[0], self.job.predictor.settings.classes)
        with failing_alone(self.job, self._item):
            self.job.add(self._item, parts)
