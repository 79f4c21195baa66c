"""A run from start to end: claim the folder, train, tune, and say how it went."""

import shutil
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from monai.engines import SupervisedEvaluator, SupervisedTrainer

from ..core import ranks
from ..core.files import locked, write_json
from ..core.settings import SETTINGS_FILE
from ..core.terminal import say
from ..inference.precision import mixed_type
from .checkpoint import Checkpoint
from .dataset import CropDataset
from .folder import check_output_folder, write_configs
from .job import Job
from .tuning import tune_thresholds


def run_training(
    job: Job, dataset: CropDataset, trainer: SupervisedTrainer, evaluator: SupervisedEvaluator, events: Any
) -> None:
    checkpoint = Checkpoint(job, trainer.optimizer)
    with ExitStack() as cleanup:
        ranks.on_main(lambda: cleanup.enter_context(locked(job.folder)))
        ranks.on_main(lambda: check_output_folder(job.folder, job.options.resume))
        checkpoint.restore()
        say("\n".join([*job.notes, *_choices(job)]))
        ranks.on_main(lambda: _begin(job, checkpoint))
        cleanup.callback(lambda: events.close())
        if ranks.is_main() or ranks.local_rank() == 0:
            shutil.rmtree(job.cache, ignore_errors=True)
            cleanup.callback(shutil.rmtree, job.cache, ignore_errors=True)
            dataset.prepare()
        ranks.gather(None)
        try:
            if not job.state.finished:
                trainer.state.epoch, trainer.state.iteration = (
                    job.state.epoch,
                    job.state.epoch * job.pace.steps_per_epoch,
                )
                trainer.run()
            _finish(job, evaluator)
        except KeyboardInterrupt:
            if ranks.is_main():
                checkpoint.save_unvalidated()
            say(f"\nStopped. The best model so far is in {job.folder}; continue with --resume.")
            raise


def _begin(job: Job, checkpoint: Checkpoint) -> None:
    # The checkpoint comes first: it is what marks the folder as a run that may be resumed.
    checkpoint.save()
    if not (job.folder / SETTINGS_FILE).exists():
        write_json(job.folder / "training.json", _record(job))
        write_configs(job.folder, job.settings, job.config, job.bundle)


def _finish(job: Job, evaluator: SupervisedEvaluator) -> None:
    state = job.state
    job.network.load_state_dict(state.best_weights)
    if job.options.tune and job.settings.counting == "separate":
        job.settings = job.settings.model_copy(update={"thresholds": tune_thresholds(evaluator, job.settings)})
        say(f"Thresholds: {job.settings.thresholds}")
    outcome = {"epochs_done": state.epoch, "seconds_taken": round(job.elapsed(), 1), "best_epoch": state.best_epoch}
    ranks.on_main(lambda: job.settings.save(job.folder))
    ranks.on_main(lambda: write_json(job.folder / "training.json", _record(job) | outcome | state.best_metrics))
    scores = state.best_metrics
    say(
        f"Validation Dice {scores['val_dice']:.4f} (foreground), object F1 {scores['val_f1']:.3f} and count error "
        f"{scores['val_count_error']:.1%} at the best epoch, {state.best_epoch} of {state.epoch}.\n"
        f"The trained bundle is {job.folder}; its curves are in {job.folder / 'tensorboard'}."
    )


def _record(job: Job) -> dict[str, Any]:
    return {
        "choices": _choices(job),
        **asdict(job.pace),
        "training_images": [case.name for case in job.split.kept],
        "validation_images": [case.name for case in job.split.held_out + job.simulated_validation],
    }


def _choices(job: Job) -> list[str]:
    settings, pace = job.settings, job.pace
    parameters = sum(parameter.numel() for parameter in job.network.parameters())
    precision = str(mixed_type(job.device, job.options.precision) or "float32").removeprefix("torch.")
    size = f"dish at {settings.dish_pixels} px" if settings.dish_pixels else f"scale {settings.scale:g}"
    length = f"{pace.epochs} epochs" if pace.epochs else f"{job.options.minutes:g} minutes in epochs"
    simulated = f", and {job.simulated_share:.0%} of crops simulated" if job.simulated_share else ""
    return [
        f"Images:   {len(job.split.kept)} to train on{simulated}; {len(job.split.held_out)} to validate on",
        f"Input:    channels {settings.channels}, normalisation {settings.normalisation.method}, "
        + (f"resize {settings.resize}" if settings.resize else size),
        f"Network:  {settings.network.name}, {parameters:,} parameters, "
        f"counting {settings.counting}, {precision} on {job.device}",
        f"Schedule: {length} of {pace.steps_per_epoch} steps, batch size {pace.batch_size}, "
        f"crop {' x '.join(map(str, settings.crop))}, learning rate {pace.learning_rate:g}",
    ]
