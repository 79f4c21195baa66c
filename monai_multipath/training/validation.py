"""When to validate, and which weights are the best."""

from ignite.engine import Engine, Events
from monai.engines import Evaluator

from ..core import ranks
from .checkpoint import weights_of
from .job import Job
from .pace import VALIDATION_SHARE
from .replicas import share_buffers
from .tuning import merit


class Validation:
    """Validates the first epoch, the last, and between them as often as stays cheap.

    Unlike ``ValidationHandler`` it never misses the last epoch, and its best score survives a resumption.
    """

    def __init__(self, job: Job, evaluator: Evaluator) -> None:
        self.job, self.evaluator = job, evaluator

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._validate)

    def _is_due(self, epoch: int) -> bool:
        job, state = self.job, self.job.state
        if epoch == 1 or state.finished:
            return True
        if job.pace.seconds is None or job.options.val_interval:
            return epoch % job.pace.val_interval == 0
        pause = max(state.validation_seconds / VALIDATION_SHARE, job.pace.seconds / 8)
        return ranks.gather(job.elapsed() - state.validated_at > pause and state.progress < 0.9)[0]

    def _validate(self, engine: Engine) -> None:
        if not self._is_due(engine.state.epoch):
            return
        job, state, began = self.job, self.job.state, self.job.elapsed()
        share_buffers(job.network)
        self.evaluator.run(engine.state.epoch)
        metrics = {name: float(value) for name, value in self.evaluator.state.metrics.items()}
        state.validated_at = job.elapsed()
        state.validation_seconds = state.validated_at - began
        if not state.best_metrics or self._score(metrics) >= self._score(state.best_metrics):
            state.best_epoch, state.best_metrics = engine.state.epoch, metrics
            state.best_weights = weights_of(job.network)

    def _score(self, metrics: dict[str, float]) -> float:
        if not all(case.mask or (case.marks and case.marks.polygons) for case in self.job.split.held_out):
            # Dice against discs fitted to boxes would say little.
            return merit(metrics["val_f1"], metrics["val_count_error"])
        if self.job.settings.counting == "separate":
            return (metrics["val_dice"] + metrics["val_f1"]) / 2
        return metrics["val_dice"]
