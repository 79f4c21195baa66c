"""A run from its first step to a finished bundle: claiming the folder, checkpoints, resuming and the last steps."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from torch import nn

from ..core.options import TrainOptions
from ..core.settings import RECORD_FILE, WEIGHTS_FILE
from ..handlers.schedule import Clock
from ..handlers.validation import BestWeights, weights_of
from ..inference.devices import mixed_type, training_precision
from ..inference.tracing import save_graph
from ..networks.registry import copy_network, unwrapped
from ..utils import ranks
from ..utils.errors import UserError
from ..utils.files import locked, write_json
from ..utils.machine import reuse_freed_memory
from ..utils.terminal import say
from ..visualize import class_titles
from .averaging import average_with_parent
from .checkpoint import LAST_FILE, StoredRun, options_to_store, save_tensors
from .folder import check_output_folder, write_configs
from .parent import compare_with_parent
from .plan import OF_ONE_RUN, Plan, TrainingConfig
from .preflight import check_before_training
from .tuning import tune_thresholds


class RunSaver:
    """Keep a run in its folder: a checkpoint after every epoch, and at the end a bundle with tuned thresholds.

    The checkpoint holds the state of the trainer's network, its optimiser, and every handler or scheduler that has a
    ``state_dict``. It is written first and atomically, and the other weight files follow from it. The ONNX graph is
    exported at the end, so a run that was interrupted predicts with PyTorch until it is finished.

    Args:
        plan: what :func:`plan_training` chose, with the output folder and the model's settings.
        options: are stored, so that the run can be resumed without them.
        config: is saved as the run's ``train.json``.
        bundle_root: the bundle from which the run's other configs and its scripts are copied.
        clock: the handler that counts the run's steps and time.
        best: the handler that keeps the best weights, and holds the evaluator.
    """

    def __init__(
        self,
        plan: Plan,
        options: TrainOptions,
        config: TrainingConfig,
        bundle_root: str | Path,
        clock: Clock,
        best: BestWeights,
    ) -> None:
        self.plan, self.options, self.config, self.bundle_root = plan, options, config, Path(bundle_root)
        self.clock, self.best, self.folder = clock, best, plan.output_dir
        self._has_run = self._finished = False
        self._max_epochs = plan.hyperparameters.max_epochs
        self._saved_best: Any = None

    def attach(self, engine: Engine) -> None:
        """Do nothing: :meth:`around` attaches the saver for a run, and so after every other handler.

        Args:
            engine: the trainer.
        """

    @contextmanager
    def around(self, trainer: Any) -> Iterator[None]:
        """Lock the run's folder, resume from its checkpoint if there is one, and finish the bundle afterwards.

        Args:
            trainer: the engine, which enters this context for the length of its ``run``.

        Yields:
            Once, while the trainer runs.

        Raises:
            UserError: if the folder holds another run, the checkpoint does not fit, or the weights are not finite.
        """
        reuse_freed_memory()
        if not self._has_run:
            ranks.on_main(lambda: check_output_folder(self.folder, self.options.resume))
            check_before_training(self.plan, trainer, self.best.evaluator, _stateful_handlers(trainer))
            self._max_epochs = trainer.state.max_epochs
        with ExitStack() as cleanup:
            ranks.on_main(lambda: cleanup.enter_context(locked(self.folder)))
            if ranks.local_rank() == 0:
                shutil.rmtree(self.plan.cache_dir, ignore_errors=True)
                cleanup.callback(shutil.rmtree, self.plan.cache_dir, ignore_errors=True)
            if not self._has_run:
                self._begin(trainer)
            was_done = self._finished and "seconds_taken" in json.loads((self.folder / RECORD_FILE).read_bytes())
            self._has_run, epoch = True, trainer.state.epoch
            try:
                with trainer.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch):
                    yield
                if trainer.state.epoch > epoch or not was_done:
                    self._finish(trainer)
            except KeyboardInterrupt:
                if ranks.is_main() and not (self.folder / WEIGHTS_FILE).exists():
                    save_tensors(self.folder / WEIGHTS_FILE, weights_of(trainer.network))  # The best there are.
                say(f"\nStopped. The best model so far is in {self.folder}; continue with --resume.")
                raise
        say(self._outcome(trainer))

    def _begin(self, trainer: Any) -> None:
        ranks.on_main(lambda: check_output_folder(self.folder, self.options.resume))
        stored = StoredRun.find(self.folder)
        resumes = stored is not None and stored.has_begun
        if stored and resumes:
            self._restore(trainer, stored)
        say("\n".join([*self.plan.notes, *self._choices(trainer)]))
        ranks.gather(None)
        # The checkpoint comes first: it is what marks the folder as a run.
        ranks.on_main(lambda: self._save(trainer))
        if not resumes:
            ranks.on_main(lambda: write_configs(self.folder, self.plan.settings, self._source(), self.bundle_root))
        if not self._finished:
            ranks.on_main(lambda: write_json(self.folder / RECORD_FILE, self._record(trainer)))

    def _restore(self, trainer: Any, stored: StoredRun) -> None:
        if stored.processes != ranks.world_size():
            raise stored.changed(f"it had {stored.processes} processes and now has {ranks.world_size()}")
        parts = {"network": unwrapped(trainer.network), "optimizer": trainer.optimizer} | _stateful_handlers(trainer)
        for name, part in parts.items():
            if name in stored.states:
                part.load_state_dict(stored.states[name])
        steps = stored.epoch * trainer.state.epoch_length if stored.iteration is None else stored.iteration
        trainer.state.epoch, trainer.state.iteration = stored.epoch, steps
        self.clock.step, self._finished = steps, stored.finished
        if stored.finished:
            trainer.state.max_epochs = stored.epoch
        if self.best.metrics and "val_score" not in self.best.metrics:  # Format versions 1 and 2 did not store it.
            figures = [(self.best.metrics.get(f"val_{name}", 0), w) for name, w in self.plan.score_weights.items()]
            self.best.metrics["val_score"] = sum(figure * weight for figure, weight in figures)

    def _end_epoch(self, trainer: Any) -> None:
        epoch = trainer.state.epoch
        self._finished = bool(trainer.should_terminate) or epoch >= trainer.state.max_epochs
        if self._finished and self.best.validated != epoch:
            self.best.evaluator.run(epoch)
        ranks.on_main(lambda: self._save(trainer))

    def _save(self, trainer: Any) -> None:
        weights = weights_of(trainer.network)
        if not all(value.isfinite().all() for value in weights.values()):
            raise UserError(
                "The weights became NaN or infinite; the last good model is intact. Lower the learning rate."
            )
        states = {name: part.state_dict() for name, part in _stateful_handlers(trainer).items()}
        StoredRun(
            folder=self.folder,
            options=options_to_store(self.options, self.folder),
            edits=self.config.edits,
            data_digest=self.plan.data_digest,
            processes=ranks.world_size(),
            epoch=trainer.state.epoch,
            iteration=trainer.state.iteration,
            finished=self._finished,
            states=states | {"network": weights, "optimizer": trainer.optimizer.state_dict()},
        ).save()
        if trainer.state.epoch:
            save_tensors(self.folder / LAST_FILE, weights)
        if self.best.weights and self.best.weights is not self._saved_best:
            save_tensors(self.folder / WEIGHTS_FILE, self.best.weights)
            self._saved_best = self.best.weights

    def _finish(self, trainer: Any) -> None:
        settings = self.plan.settings
        if self.options.tune and settings.counting == "separate":
            network = copy_network(unwrapped(trainer.network))
            network.load_state_dict(self.best.weights)
            self._average(trainer, network)
            settings = tune_thresholds(network, settings, self.best.evaluator, self.plan.split.kept)
            say(f"Thresholds: {settings.thresholds}")
            if self.plan.settings.classifier and not settings.classifier:
                say("The model validates better without its false-positive classifier, so it has none.")
        outcome = {"epochs_done": trainer.state.epoch, "seconds_taken": round(self.clock.elapsed(), 1)}
        scores = {name: value for name, value in self.best.metrics.items() if abs(value) < float("inf")}
        record = self._record(trainer) | outcome | {"best_epoch": self.best.epoch} | scores
        ranks.on_main(lambda: settings.save(self.folder))
        ranks.on_main(lambda: save_graph(self.folder))
        if parent := self.options.from_model:
            record["averaged_with_parent"] = self.best.averaged
            record |= ranks.on_main(lambda: compare_with_parent(self.folder, parent, self.plan.split, self.options))
        ranks.on_main(lambda: write_json(self.folder / RECORD_FILE, record))

    def _average(self, trainer: Any, network: nn.Module) -> None:
        """Replace the best weights, in the network too, if their mean with the parent's does as well."""
        best, parent = self.best, self.options.from_model
        # The mean is judged by ``val_score``, so it must not overrule a config's own key metric.
        if not parent or best.averaged or best.evaluator.state.key_metric_name != "val_score":
            return
        if mean := ranks.on_main(lambda: average_with_parent(network, self.plan, self.options)):
            best.weights, best.averaged = mean, True
            network.load_state_dict(mean)
            ranks.on_main(lambda: self._save(trainer))
            say(f"The weights are averaged with those of {parent}, which does as well here and forgets less.")

    def _source(self) -> dict[str, Any]:
        """The config with the options' checked values, but without those that say where this run's files are."""
        values = {name: value for name, value in self.options.as_json().items() if name not in OF_ONE_RUN}
        return self.config.source | values

    def _record(self, trainer: Any) -> dict[str, Any]:
        return {"choices": self._choices(trainer)} | self.plan.record() | self._as_trained(trainer)

    def _as_trained(self, trainer: Any) -> dict[str, Any]:
        """The config may have given the trainer or the optimiser other numbers than the plan's."""
        numbers = self.plan.hyperparameters
        return {
            "epochs": numbers.epochs if self._max_epochs == numbers.max_epochs else self._max_epochs,
            "batch_size": getattr(trainer.data_loader, "batch_size", None) or numbers.batch_size,
            "learning_rate": trainer.optimizer.defaults.get("lr") or numbers.learning_rate,
        }

    def _choices(self, trainer: Any) -> list[str]:
        plan, settings, numbers = self.plan, self.plan.settings, self.plan.hyperparameters
        parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
        asked = training_precision(plan.device, self.options.precision, settings.spatial_dims)
        precision = str(mixed_type(plan.device, asked) or "float32").removeprefix("torch.")
        size = f"{settings.working_side} px wide" if settings.working_side else f"scale {settings.scale:g}"
        steps = [each.name for each in settings.transforms_before + settings.transforms_after]
        inputs = [f"channels {settings.channels}", f"normalisation {settings.normalisation.method}", *steps]
        trained = self._as_trained(trainer)
        length = f"{trained['epochs']} epochs" if trained["epochs"] else f"{self.options.minutes:g} minutes in epochs"
        simulated = f", and {numbers.simulated_share:.0%} of crops simulated" if numbers.simulated_share else ""
        return [
            f"Images:   {len(plan.split.kept)} to train on{simulated}; {len(plan.split.held_out)} to validate on",
            *self._classes(),
            f"Input:    {', '.join(inputs)}, {f'resize {settings.resize}' if settings.resize else size}",
            f"Network:  {settings.network.name}, {parameters:,} parameters, "
            f"counting {settings.counting}, {precision} on {plan.device}",
            f"Schedule: {length} of {trainer.state.epoch_length} steps, batch size {trained['batch_size']}, "
            f"crop {' x '.join(map(str, settings.crop))}, learning rate {trained['learning_rate']:g}",
        ]

    def _classes(self) -> list[str]:
        """Say which classes the model learns, if its labels give objects several."""
        settings, kept = self.plan.settings, self.plan.split.kept
        taught = {value for case in kept for value in case.numbering.values()}
        if not settings.classifies_objects:
            return ["Classes:  not learned by this model"] if len(taught) > 1 else []
        titles = zip(settings.class_values, class_titles(settings.class_values, settings.class_names), strict=True)
        named = [title + " (in no training image)" * bool(taught and value not in taught) for value, title in titles]
        return [f"Classes:  {', '.join(named)}"]

    def _outcome(self, trainer: Any) -> str:
        scores = self.best.metrics
        dice = f"Dice {scores['val_dice']:.4f} (foreground), " if "val_dice" in scores else ""  # Marks have no area.
        right = scores.get("val_class_accuracy") if self.plan.settings.classifies_objects else None
        classes = "" if right is None else f" The class is right for {right:.1%} of the matched objects."
        return (
            f"Validation {dice}object F1 {scores['val_f1']:.3f} and count error {scores['val_count_error']:.1%} "
            f"at the best epoch, {self.best.epoch} of {trainer.state.epoch}.{classes}\n"
            f"The trained bundle is {self.folder}; its curves are in {self.folder / 'tensorboard'}."
        )


def _stateful_handlers(trainer: Any) -> dict[str, Any]:
    """The trainer's handlers, and their schedulers, that keep a state. Each is named after its class."""
    parts, seen = {}, Counter[str]()
    for handler in trainer.handlers:
        part = getattr(handler, "lr_scheduler", handler)
        if hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
            name = type(part).__name__
            parts[f"{name} {seen[name] + 1}" if seen[name] else name] = part
            seen[name] += 1
    return parts
