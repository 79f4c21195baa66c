"""MONAI's supervised engines, with built-in handlers that remain when a config replaces its own list of handlers."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from monai.transforms import Compose, Decollated
from torch.utils.data import DataLoader, SequentialSampler

from .metrics import lower_is_better
from .prefetching import CachedBatches
from .transforms.preprocessing import PIXEL_TARGETS
from .utils import ranks


def targets_of(batch: Mapping[str, Any], device: Any, non_blocking: bool = False) -> dict[str, torch.Tensor]:
    """Move a batch's label and per-pixel targets to a device.

    Args:
        batch: holds ``label`` and any of ``coverage``, ``depth`` and ``weight``.
        device: where to move them.
        non_blocking: copy asynchronously.

    Returns:
        Those entries as plain float32 tensors.
    """
    return {
        key: batch[key].as_subclass(torch.Tensor).to(device, torch.float32, non_blocking)
        for key in ("label", *PIXEL_TARGETS)
        if key in batch
    }


def _merged(built_in: Sequence[Any], given: Sequence[Any] | None) -> list[Any]:
    """Join both lists, dropping a built-in handler if ``given`` has one of the class that its ``replaced_by`` names."""
    given = list(given or ())
    kept = [own for own in built_in if not any(isinstance(other, getattr(own, "replaced_by", ())) for other in given)]
    return kept + given


@contextmanager
def _around(engine: Any) -> Iterator[None]:
    """Enter each handler's ``around`` context manager during a run, so that it can clean up even after an error."""
    with ExitStack() as stack:
        for handler in engine.handlers:
            if hasattr(handler, "around"):
                stack.enter_context(handler.around(engine))
        yield


class Trainer(SupervisedTrainer):
    """A ``SupervisedTrainer`` for networks that output a depth map after their class logits.

    The loss function receives all outputs, and a dictionary of targets. Handlers and metrics see what they would in any
    MONAI trainer: class scores in ``pred`` and class indices in ``label``. The depth logits are in ``pred_depth``. On a
    GPU, ``loss`` stays a tensor, because reading it would synchronise with the device at every step.

    Args:
        classes: the number of class logits, background included.
        built_in_handlers: attached before ``train_handlers``.
        train_handlers: as in ``SupervisedTrainer``.
        kwargs: the other arguments of ``SupervisedTrainer``.
    """

    def __init__(
        self,
        classes: int,
        built_in_handlers: Sequence[Any] = (),
        train_handlers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("cuda_graph", None)  # A stored run's config may have it. `training_config` refuses it in new runs.
        self.classes, self.handlers = classes, _merged(built_in_handlers, train_handlers)
        kwargs.setdefault("prepare_batch", self._image_and_targets)
        super().__init__(**kwargs, train_handlers=self.handlers)
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, self._split_outputs)

    def run(self) -> None:  # type: ignore[override]
        """Train from the current epoch up to ``max_epochs``."""
        with _around(self):
            if self.state.epoch < self.state.max_epochs:
                super().run()

    @staticmethod
    def _image_and_targets(batch: Mapping[str, Any], device: Any, non_blocking: bool = False) -> tuple[Any, Any]:
        image = batch["image"].as_subclass(torch.Tensor).to(device, torch.float32, non_blocking)
        return image, targets_of(batch, device, non_blocking)

    def _register_decollate(self) -> None:
        self.add_event_handler(IterationEvents.MODEL_COMPLETED, self._decollate)

    def _decollate(self) -> None:
        state, decollated = self.state, Decollated(keys=None, detach=True)
        loss = state.output.pop("loss").detach()
        state.batch = decollated(state.batch)
        state.output = [each | {"loss": loss.item() if loss.is_cpu else loss} for each in decollated(state.output)]

    def _split_outputs(self) -> None:
        output = self.state.output
        logits = output["pred"] if isinstance(output["pred"], torch.Tensor) else output["pred"][0]
        output |= {"pred": logits[:, : self.classes], "label": output["label"]["label"]}
        if logits.shape[1] > self.classes:
            output["pred_depth"] = logits[:, self.classes :]


class Evaluator(SupervisedEvaluator):
    """A ``SupervisedEvaluator`` with built-in handlers and prefetching.

    A sequential data loader without workers is wrapped in :class:`~.prefetching.CachedBatches`. If the key metric is a
    distance or an error, its lowest value is the best.

    Args:
        built_in_handlers: attached before ``val_handlers``. A handler's ``before_postprocessing`` method, if it has
            one, runs as the first step of the postprocessing.
        val_handlers: as in ``SupervisedEvaluator``.
        kwargs: the other arguments of ``SupervisedEvaluator``.
    """

    def __init__(
        self, built_in_handlers: Sequence[Any] = (), val_handlers: Sequence[Any] | None = None, **kwargs: Any
    ) -> None:
        self.handlers = _merged(built_in_handlers, val_handlers)
        if lower_is_better(kwargs.get("key_val_metric")):
            kwargs.setdefault("metric_cmp_fn", operator.lt)
        if first := [each.before_postprocessing for each in self.handlers if hasattr(each, "before_postprocessing")]:
            kwargs["postprocessing"] = Compose([*first, *filter(None, [kwargs.get("postprocessing")])])
        loader = kwargs["val_data_loader"]
        in_order = isinstance(loader, DataLoader) and isinstance(loader.sampler, SequentialSampler)
        if in_order and loader.batch_size and not loader.num_workers:
            kwargs["val_data_loader"] = CachedBatches(loader)
        super().__init__(**kwargs, val_handlers=self.handlers)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Evaluate the whole data set once.

        Args:
            global_epoch: the trainer's epoch, for logging.
        """
        if ranks.world_size() > 1:
            # Batch norm's statistics differ between ranks. Validate with rank 0's, which are the ones saved.
            for buffer in self.network.buffers():
                dist.broadcast(buffer, 0)
        with _around(self):
            super().run(global_epoch)
