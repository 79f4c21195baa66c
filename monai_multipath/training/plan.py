"""Everything that a run decides before its first step, as plain values. Planning writes nothing."""

import hashlib
import json
import math
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from ..core.options import TrainOptions
from ..core.settings import RECORD_FILE, Settings
from ..core.steps import from_app
from ..datasets.cases import Case
from ..datasets.check.checking import DataCheck
from ..datasets.folds import Split
from ..inference.devices import choose_device
from ..inference.model import load_model
from ..inference.pipeline import preprocess
from ..io.images.files import read_image
from ..migrations.models import unstated_hyperparameters
from ..transforms.files import Item
from ..utils import ranks
from ..utils.errors import UserError, describe_invalid
from .checkpoint import StoredRun
from .hyperparameters import Hyperparameters, is_percentile_scaled, plan_hyperparameters
from .model_planning import ModelParts, fits_network, plan_model, working_pixels
from .network import inherited_weights, pretrained_weights
from .split import Datalist, SharedData, check_training_data, choose_split, digest_of

SIMULATED_NAME = "simulated {}"
SIMULATED_VALIDATION = 8
STEPS_FOR_A_SIMULATED_IMAGE = 500
# These options say where one run's files are, and have no place in the config that it saves.
OF_ONE_RUN = ("dataset_dir", "output_dir", "from_model", "resume", "groups", "exclude", "validation_images", "device")
# A count that is off by a tenth costs as much as 0.025 of F1.
OBJECT_SCORE_WEIGHTS = {"f1": 1, "count_error": -0.25}


@dataclass(frozen=True)
class TrainingConfig:
    """What planning and saving need to know of the running config.

    Attributes:
        source: the config with its overlays and overrides, as JSON can hold it.
        edits: by top-level key, what differs from the installed config, apart from options and ``network_def``.
        model: what it says about the model.
        training_data: the datalist that it gives the training set in place of the plan's.
        validation_data: the same for the validation set.
    """

    source: dict[str, Any]
    edits: dict[str, Any]
    model: ModelParts
    training_data: Datalist | None = None
    validation_data: Datalist | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """A run's choices. ``configs/settings.json`` and ``training.json`` in its folder hold them for a person to read.

    Attributes:
        settings: the model's, as they will be saved.
        grid_settings: the same without the transforms that the config runs itself.
        hyperparameters: the run's numbers.
        split: the images to train and to validate on.
        simulated_images: how many synthetic images join the validation images.
        device: where the network runs.
        output_dir: the run's folder.
        initial_weights: those of the model that is fine-tuned, or of a pretrained pathway.
        data_digest: tells whether the data has changed.
        notes: what the user should know of the data.
        seconds_spent: on planning.
        shared_cache: where other runs keep the same prepared images, if there are any.
    """

    settings: Settings
    grid_settings: Settings
    hyperparameters: Hyperparameters
    split: Split
    simulated_images: int
    device: torch.device
    output_dir: Path
    seed: int
    initial_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    data_digest: str = ""
    notes: list[str] = field(default_factory=list)
    seconds_spent: float = 0
    shared_cache: Path | None = None

    @property
    def cache_dir(self) -> Path:
        """Where this machine keeps its prepared training images while the run lasts."""
        return self.output_dir / f".cache-{os.environ.get('GROUP_RANK', '0')}"

    @property
    def training_data(self) -> list[Item]:
        """The datalist to train on."""
        return [self._item(case) for case in self.split.kept]

    @property
    def validation_data(self) -> list[Item]:
        """This rank's share of the datalist to validate on."""
        everything = range(len(self.split.held_out) + self.simulated_images)
        # A rank without images would leave the others waiting; equal repeats on all ranks change no score.
        mine = ranks.my_share(everything) if len(everything) >= ranks.world_size() else everything
        real = self.split.held_out
        return [self._item(real[n]) if n < len(real) else self._simulated_item(n - len(real)) for n in mine]

    @property
    def min_delta(self) -> float:
        """The least difference in the validation score that counts. Object F1 is noisy, as objects match or do not."""
        return 0.003 * ("f1" in self.score_weights)

    score_luck = min_delta  # Its name in the configs that releases up to 0.5 stored.

    @property
    def score_weights(self) -> dict[str, float]:
        """What the best epoch is chosen by. Dice against discs fitted to boxes or dots would say little."""
        weights = {"dice": 0.5, "f1": 0.5} if self.settings.counting == "separate" else {"dice": 1.0}
        if not all(case.mask or (case.annotations and case.annotations.polygons) for case in self.split.held_out):
            weights = dict(OBJECT_SCORE_WEIGHTS)
        return with_class_f1(weights) if self.settings.classifies_objects else weights

    @property
    def keeps_upright(self) -> bool:
        """Whether crops must not be mirrored. Volumes with classes show anatomy."""
        return self.settings.spatial_dims == 3 and self.settings.labels == "classes"

    @property
    def blank_share(self) -> float:
        """The share of crops to make blank, where each image is stretched to its own percentiles and no further."""
        return 0.1 if is_percentile_scaled(self.settings) else 0

    @property
    def summary(self) -> dict[str, Any]:
        """The choices that tell runs apart, for TensorBoard."""
        settings = self.settings
        network = {f"network/{name}": value for name, value in settings.network.args.items()}
        numbers = self.hyperparameters.model_dump(include={"batch_size", "steps_per_epoch", "epochs", "seconds"})
        model = settings.model_dump(include={"crop", "scale", "counting"})
        model |= {"network": settings.network.name, "normalisation": settings.normalisation.method}
        return model | network | numbers | {"seed": self.seed}

    def record(self) -> dict[str, Any]:
        """Describe the plan.

        Returns:
            What ``training.json`` holds of it.
        """
        simulated = [SIMULATED_NAME.format(number) for number in range(self.simulated_images)]
        return self.hyperparameters.model_dump() | {
            "training_images": [case.name for case in self.split.kept],
            "validation_images": [case.name for case in self.split.held_out] + simulated,
        }

    def _simulated_item(self, number: int) -> Item:
        simulate = from_app(f"{self.settings.application}.training:simulated_item")
        return {"name": SIMULATED_NAME.format(number)} | simulate(self.settings, self.seed, number)

    def _item(self, case: Case) -> Item:
        item: Item = {"name": case.name, "image": case.image, "case": case}
        if self.shared_cache:
            made_from = self.settings.model_dump_json(exclude={"network", "size_multiple"}) + case.name
            item["cache_dir"] = str(self.shared_cache / hashlib.sha256(os.fsencode(made_from)).hexdigest())
        return item


def with_class_f1(weights: dict[str, float]) -> dict[str, float]:
    """Share the weight of ``f1`` with ``class_f1``, for which the class must be right too.

    Args:
        weights: the selection metric's weights, by figure.

    Returns:
        The new weights.
    """
    return {**weights, "f1": weights["f1"] / 2, "class_f1": weights["f1"] / 2}


def plan_training(options: TrainOptions, config: TrainingConfig, checked: DataCheck | None = None) -> Plan:
    """Check the data and plan a run. A resumed run keeps the plan that it has.

    Args:
        options: the user's options.
        config: what the running config says.
        checked: the result of checking the data already.

    Returns:
        The plan.

    Raises:
        UserError: if the data has problems, or does not fit the options or the stored run.
    """
    began = time.monotonic()
    if ranks.launched_processes() != ranks.world_size():
        raise UserError("Under torchrun, add the overlay configs/multi_gpu.json after train.json.")
    folder, device = options.output_dir or Path("runs"), choose_device(options.device)
    stored = StoredRun.find(folder) if options.resume else None
    resumes = stored is not None and stored.has_begun
    parent = load_model(options.from_model, options.trust) if options.from_model and not resumes else None
    data = check_training_data(options, config.training_data, config.validation_data, checked)
    shared = checked if isinstance(checked, SharedData) else None
    if stored and not options.dataset_dir and config.training_data is None and not _has_its_data(stored, data):
        again = "name the data again" if resumes else "give the whole command that began it again, with --resume"
        raise UserError(f"The run in {folder} does not say where its data is; {again}.")
    if stored and resumes:
        settings, numbers, split, simulated = _stored_plan(stored, data, config)
    else:
        split = choose_split(data, options)
        settings = plan_model(shared or data, options, config.model, parent.settings if parent else None)
        pixels = {record.case.name: working_pixels(record, settings) for record in data.records}
        sides = (sum(pixels[case.name] for case in cases) for cases in (split.kept, split.held_out))
        numbers = plan_hyperparameters(options, settings, device.type == "cuda", *sides)
        numbers = numbers.model_copy(update={"value_range": _value_range(split.kept[0], settings)})
        simulated = _simulated_images(numbers) if config.validation_data is None else 0
    before, after = settings.transforms_before, settings.transforms_after
    inherited = {
        "transforms_before": before[: len(before) - len(config.model.transforms_before)],
        "transforms_after": after[: len(after) - len(config.model.transforms_after)],
    }
    notes = [finding.message for finding in data.findings] + [data.summary(), split.note]
    weights = inherited_weights(parent, settings) if parent else {} if resumes else pretrained_weights(settings.network)
    return Plan(
        settings=settings,
        grid_settings=settings.model_copy(update=inherited),
        hyperparameters=numbers,
        split=split,
        simulated_images=simulated,
        device=device,
        output_dir=folder,
        seed=options.seed,
        initial_weights=weights,
        data_digest=stored.data_digest if stored and resumes else digest_of(data),
        notes=[note for note in notes if note],
        seconds_spent=time.monotonic() - began,
        shared_cache=shared.cache_dir if shared else None,
    )


def _simulated_images(numbers: Hyperparameters) -> int:
    """One or two real images are too few to choose an epoch or thresholds for a model of all laboratories."""
    adapting = numbers.fine_tuning and numbers.simulated_share <= 0.5
    wanted = SIMULATED_VALIDATION if numbers.simulated_share and not adapting else 0
    return min(wanted, math.ceil(numbers.rough_steps / STEPS_FOR_A_SIMULATED_IMAGE))


def _value_range(case: Case, settings: Settings) -> float:
    """Our own normalisations give a range of about 1; others are measured on one image."""
    method = settings.normalisation.method
    if not (method == "none" or settings.transforms_after):
        return 1.0
    low, high = np.percentile(preprocess(read_image(case.image), settings, name=case.name).image, (1, 99.9))
    return float(high - low) or 1.0


def _has_its_data(stored: StoredRun, data: DataCheck) -> bool:
    """Format versions 1 and 2 did not store which images were excluded, but the run does not use those."""
    choices = [data]
    if stored.has_begun:
        names = {name for side in _stored_names(stored) for name in side}
        choices.append(replace(data, records=[record for record in data.records if record.case.name in names]))
    return any(
        stored.data_digest == digest_of(each) for some in choices for each in (some, some.without_object_classes())
    )


def _stored_names(stored: StoredRun) -> tuple[list[str], list[str]]:
    path = stored.folder / RECORD_FILE
    try:
        record = json.loads(path.read_bytes())
        return record["training_images"], record["validation_images"]
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is damaged, so the run cannot be resumed.") from error


def _stored_plan(
    stored: StoredRun, data: DataCheck, config: TrainingConfig
) -> tuple[Settings, Hyperparameters, Split, int]:
    settings, path = Settings.load(stored.folder), stored.folder / RECORD_FILE
    stored.require_config(config.edits)
    if not fits_network(config.model, settings):
        was, now = (f"{each.name} with {each.args}" for each in (settings.network, config.model.network))
        raise stored.changed(f"the network was {was} and is now {now}")
    try:
        record = json.loads(path.read_bytes())
        known = {name: record[name] for name in Hyperparameters.model_fields if name in record}
        numbers = Hyperparameters(**unstated_hyperparameters(record, vars(stored)) | known)
    except ValidationError as error:
        raise UserError(f"{path} is not valid: {describe_invalid(error)}.") from error
    except (ValueError, KeyError) as error:
        raise UserError(f"{path} is damaged, so the run cannot be resumed.") from error
    names, cases = _stored_names(stored), {record.case.name: record.case for record in data.records}
    if not _has_its_data(stored, data) or not set(names[0]) <= set(cases):
        raise stored.changed("the data changed since it began")
    kept, held_out = ([cases[name] for name in side if name in cases] for side in names)
    return settings, numbers, Split(kept, held_out), len(names[1]) - len(held_out)
