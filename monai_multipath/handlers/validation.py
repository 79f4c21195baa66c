"""Validation: when it runs, how objects are scored, and which weights are the best."""

import math
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric
from monai.engines import IterationEvents
from monai.handlers import ValidationHandler
from monai.utils import is_scalar
from torch import nn

from ..core.settings import Settings
from ..datasets.truth import Truth
from ..engines import targets_of
from ..inference.model import Model
from ..inference.predictor import Predictor
from ..inference.torch_backend import activate
from ..losses import known_only
from ..metrics.scores import Score, score_image, summarise
from ..networks.registry import heads_of, unwrapped
from ..postprocessing.separating import Objects
from ..prefetching import at_once, in_thread, size_of
from ..preprocessing.preparing import Prepared
from ..utils import ranks
from ..visualize import class_titles
from .schedule import Clock

VALIDATION_SHARE = 0.02
PUBLISHED = ("dice", "f1", "class_f1", "class_accuracy", "count_error", "hd95", "surface_dice")
Scored = tuple[Prepared, Truth, Objects]


def weights_of(network: nn.Module) -> dict[str, torch.Tensor]:
    """Copy a network's state dict to the CPU, without the prefixes of its wrappers.

    Args:
        network: the network, compiled or distributed or neither.

    Returns:
        The copy.
    """
    return {name: value.detach().cpu().contiguous().clone() for name, value in unwrapped(network).state_dict().items()}


class Validation:
    """Validate the first epoch, and from then on at an interval, or as often as stays cheap.

    A ``ValidationHandler`` among the trainer's handlers takes its place. The last epoch is validated either way.

    Args:
        evaluator: what is run.
        clock: the run's.
        interval: in epochs. Without one, a timed run spends about a fiftieth of its time on validation.
    """

    replaced_by = ValidationHandler

    def __init__(self, evaluator: Any, clock: Clock, interval: int | None = None) -> None:
        self.evaluator, self.clock, self.interval = evaluator, clock, interval

    def attach(self, engine: Engine) -> None:
        """Decide after each epoch whether to validate.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        clock, epoch = self.clock, engine.state.epoch
        if self.interval or not clock.seconds:
            is_due = epoch % (self.interval or 1) == 0
        else:
            pause = max(clock.validation_seconds / VALIDATION_SHARE, clock.seconds / 8)
            is_due = ranks.gather(clock.elapsed() - clock.validated_at > pause and clock.progress < 0.9)[0]
        if is_due or epoch == 1:
            began = clock.elapsed()
            self.evaluator.run(epoch)
            clock.validated_at, clock.validation_seconds = clock.elapsed(), clock.elapsed() - began


class ObjectScorer:
    """Score each validation image as ``evaluate`` would score the saved model: by its objects, at its own size.

    It adds ``val_loss``, ``val_dice``, ``val_f1`` and ``val_count_error`` to the evaluator's metrics and, for classes,
    each one's Dice, HD95 and surface Dice. It leaves class scores in ``pred`` for any other metric. Objects are found
    and matched in threads, while the network goes on to the next image.

    Args:
        settings: the model's.
        network: the one that is trained.
        loss_function: the trainer's.
    """

    def __init__(self, settings: Settings, network: nn.Module, loss_function: Any) -> None:
        self.settings, self.loss_function = settings, loss_function
        self.predictor = Predictor(Model(settings, network), device="cpu")
        self._scoring: deque[Future[tuple[Score, Scored]]] = deque()
        self._scores: list[Score] = []
        self._losses: list[float] = []
        self._summary: dict[str, float] | None = None
        self._published: set[str] = set()

    def attach(self, engine: Engine) -> None:
        """Score each image after its forward pass, and publish the scores after the last.

        Args:
            engine: the evaluator.
        """
        engine.add_event_handler(Events.EPOCH_STARTED, self._reset)
        engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, self._score)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._publish)

    @property
    def latest(self) -> Scored | None:
        """The image that was predicted last, its truth and what was found."""
        return self._scoring[-1].result()[1] if self._scoring else None

    def summary(self) -> dict[str, float]:
        """Pool the scores of all ranks' images.

        Returns:
            The figures by name, without the prefix ``val_``.
        """
        if self._summary is None:
            self._wait_until(0)
            own = list(zip(self._scores, self._losses, strict=True))
            scores, losses = zip(*(each for share in ranks.gather(own) for each in share), strict=True)
            pooled = summarise(scores)
            figures = {"loss": sum(losses) / len(losses)} | {name: pooled[name] for name in PUBLISHED}
            titles = class_titles(self.settings.class_values, self.settings.class_names)
            for title, row in zip(titles, pooled["by_class"] if len(titles) > 1 else (), strict=False):
                figures |= {f"{name}/{title}": row[name] for name in ("dice", "hd95", "surface_dice")}
            self._summary = {name: value for name, value in figures.items() if value is not None}
        return self._summary

    def _reset(self) -> None:
        self._scoring, self._scores, self._losses, self._summary = deque(), [], [], None

    def _wait_until(self, left: int) -> None:
        while len(self._scoring) > left:
            self._scores.append(self._scoring.popleft().result()[0])

    def _score(self, engine: Any) -> None:
        settings, batch, output = self.settings, engine.state.batch, engine.state.output
        logits = heads_of(output["pred"], output["image"], engine.network)[0].as_subclass(torch.Tensor).float()
        targets = targets_of(batch, logits.device)
        loss = float(self.loss_function(logits, targets).mean())
        maps = activate(logits, settings).half().cpu().numpy()
        for one, prepared, truth in zip(maps, batch["prepared"], batch["truth"], strict=True):
            self._wait_until(max(0, at_once(size_of(batch)) - 1))
            self._scoring.append(in_thread(self._score_image, one, prepared, truth))
            self._losses.append(loss)
        if not at_once(size_of(batch)):
            self._scoring[-1].result()
        output["pred"] = known_only(logits[:, : settings.classes], targets["label"], targets["weight"])
        # MONAI can take apart only tensors and text.
        engine.state.batch = {key: value for key, value in batch.items() if key in ("image", "label", "name")}

    def _score_image(self, maps: np.ndarray, prepared: Prepared, truth: Truth) -> tuple[Score, Scored]:
        objects, picture = self.predictor.objects(maps, prepared), prepared.picture
        spacing = picture.spacing if picture.unit else (1.0,) * len(picture.shape)
        surfaces = spacing if self.settings.labels == "classes" else None
        score = score_image(objects, truth, self.settings.classes, surfaces, picture.unit or "px")[0]
        return score, (prepared, truth, objects)

    def _publish(self, engine: Engine) -> None:
        for name, value in self.summary().items():
            if f"val_{name}" in self._published or f"val_{name}" not in engine.state.metrics:
                self._published.add(f"val_{name}")  # A config's own metric of the same name is left alone.
                engine.state.metrics[f"val_{name}"] = value


class ValidationScore(Metric):
    """A weighted sum of an :class:`ObjectScorer`'s figures, to choose the best epoch by.

    Args:
        scorer: must be attached to the same evaluator.
        weights: by figure, such as ``{"dice": 0.5, "f1": 0.5}``.
    """

    def __init__(self, scorer: ObjectScorer, weights: Mapping[str, float]) -> None:
        self.scorer, self.weights = scorer, weights
        super().__init__(output_transform=lambda _: None)

    def reset(self) -> None:
        """Do nothing: the scorer keeps the images' scores."""

    def update(self, output: Any) -> None:
        """Do nothing: the scorer keeps the images' scores.

        Args:
            output: not used.
        """

    def compute(self) -> float:
        """Weigh the scorer's figures.

        Returns:
            The selection metric, for which higher is better.
        """
        figures = self.scorer.summary()
        return sum(weight * figures[name] for name, weight in self.weights.items())


class BestWeights:
    """Keep the weights that did best by an evaluator's key metric, also across a resumption. A tie goes to the later.

    Args:
        evaluator: whose runs are compared.
        min_delta: a ``val_score`` this far below the highest still ties with it. Weights from before the learning
            rate has decayed can lead by chance, and are worse on new images.
        luck: the name of ``min_delta`` in the configs that releases up to 0.5 stored.

    Attributes:
        weights: empty until the first validation.
        epoch: the one that they are from.
        metrics: their scores.
        validated: the epoch of the latest validation.
        averaged: whether the weights have since been averaged with the parent's.
    """

    def __init__(self, evaluator: Any, min_delta: float = 0, luck: float = 0) -> None:
        self.evaluator, self.min_delta, self.highest = evaluator, min_delta or luck, -math.inf
        self.weights: dict[str, torch.Tensor] = {}
        self.metrics: dict[str, float] = {}
        self.epoch = self.validated = 0
        self.averaged = False

    def attach(self, engine: Engine) -> None:
        """Compare the weights after each of the evaluator's runs.

        Args:
            engine: the trainer.
        """
        self.evaluator.add_event_handler(Events.COMPLETED, self._compare)

    def state_dict(self) -> dict[str, Any]:
        """Give the state for a checkpoint.

        Returns:
            The best weights, with their epoch and scores.
        """
        names = ("weights", "metrics", "epoch", "validated", "highest", "averaged")
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume.

        Args:
            state: what :meth:`state_dict` returned.
        """
        vars(self).update(state)

    def _compare(self, evaluator: Any) -> None:
        metrics = {name: float(value) for name, value in evaluator.state.metrics.items() if is_scalar(value)}
        key, self.validated = evaluator.state.key_metric_name, evaluator.state.epoch
        best, score = self.metrics.get(key, math.nan), metrics.get(key, math.nan)
        if key == "val_score" and evaluator.metric_cmp_fn(1, 0) and not math.isnan(best):
            self.highest = max(self.highest, best)
            best = self.highest - self.min_delta
        if math.isnan(best) or not (math.isnan(score) or evaluator.metric_cmp_fn(best, score)):
            self.weights, self.metrics, self.epoch = weights_of(evaluator.network), metrics, self.validated
            self.averaged = False
