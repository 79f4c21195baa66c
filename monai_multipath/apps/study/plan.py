"""A study's plan: one crop, batch size and step count for all networks, fixed when the study first starts."""

import hashlib
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from ...core.options import Precision, StudyOptions
from ...core.settings import Strict
from ...inference.devices import choose_device
from ...inferers import AutocastInferer
from ...training.hyperparameters import plan_hyperparameters
from ...training.model_planning import working_pixels
from ...utils.errors import UserError
from ...utils.files import write_json
from .costs import Cost, measure_cost
from .data_sets import DataSet, planned_settings, recipe_options

PLAN_FILE = "study.json"
DEFAULT_MINUTES = 60
MIN_STEPS = 10
# Loading crops and the optimiser add this share to a step.
STEP_OVERHEAD = 1.2
# Reading and scoring work on the image's own pixels, and finding objects on the working ones.
SECONDS_PER_MEGAPIXEL = {"own": 0.08, "working": 0.17}


class DataPlan(Strict):
    """The training that every network gets on one data set.

    Attributes:
        crop: a training crop's sides.
        batch_size: crops in a step.
        epochs: of each run.
        steps_per_epoch: steps between checkpoints.
        costs: by network.
        seconds_per_fold: the expected time of a run, by network.
    """

    crop: list[int]
    batch_size: int
    epochs: int
    steps_per_epoch: int
    costs: dict[str, Cost]
    seconds_per_fold: dict[str, float]


class StudyPlan(Strict):
    """What a study was asked for, and each data set's training.

    Attributes:
        request: the options of the first start.
        data: by the data set's name.
    """

    request: dict[str, JsonValue]
    data: dict[str, DataPlan]


def plan_study(sets: list[DataSet], options: StudyOptions, folder: Path, processes: int) -> StudyPlan:
    """Read a study's stored plan, or make and store a new one.

    Args:
        sets: the data sets.
        options: the study's options.
        folder: the study's folder.
        processes: how many processes share the time budget.

    Returns:
        The plan.

    Raises:
        UserError: if the folder holds a study with other options or data, or anything else.
    """
    request: dict[str, Any] = options.as_json() | {"data": {s.name: _digest(s) for s in sets}}
    del request["device"]
    path = folder / PLAN_FILE
    if path.exists():
        plan = StudyPlan.model_validate_json(path.read_bytes())
        if changed := [key for key in request if plan.request.get(key, request[key]) != request[key]]:
            raise UserError(f"{folder} holds a comparison with other {changed[0]}; choose another folder.")
        return plan
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder} is not empty; choose another folder.")
    drafts = {data.name: _draft(data, options) for data in sets}
    overhead = options.folds * sum(sum(draft["overheads"].values()) for draft in drafts.values())
    one_step = options.folds * STEP_OVERHEAD * sum(c.step_seconds for d in drafts.values() for c in d["costs"].values())
    steps = max(MIN_STEPS, int((60 * (options.minutes or DEFAULT_MINUTES) * processes - overhead) / one_step))
    plan = StudyPlan(
        request=request, data={name: _with_length(draft, steps, options) for name, draft in drafts.items()}
    )
    write_json(path, plan.model_dump())
    return plan


def _digest(data: DataSet) -> str:
    content = [
        [r.image_digest + r.label_digest for r in data.checked.records],
        [[c.name for c in s.held_out] for s in data.splits],
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def precision_of(options: StudyOptions) -> Precision:
    """Choose the precision for training and scoring.

    Args:
        options: the study's options.

    Returns:
        Their precision, with ``auto`` meaning float32 under the paper's protocol.
    """
    return "float32" if options.protocol == "paper" and options.precision == "auto" else options.precision


def _draft(data: DataSet, options: StudyOptions) -> dict[str, Any]:
    inferer = AutocastInferer(choose_device(options.device), precision_of(options))
    own = [planned_settings(data, network, options) for network in options.networks]
    crop = max(own, key=lambda settings: settings.size_multiple).crop
    pixels = sum(working_pixels(record, own[0]) for record in data.checked.records)
    held_out = pixels / options.folds
    recipe = recipe_options(options)
    numbers = plan_hyperparameters(
        replace(recipe, epochs=options.epochs or recipe.epochs),
        own[0].model_copy(update={"crop": crop}),
        inferer.device.type == "cuda",
        pixels - held_out,
        0,
    )
    costs = {
        network: measure_cost(settings.model_copy(update={"crop": crop}), numbers.batch_size, inferer)
        for network, settings in zip(options.networks, own, strict=True)
    }
    # Beside training, a run scores its fold, and validates twice and tunes on 15% of the other folds.
    passes = 1 + 0.45 * (options.folds - 1)
    native = sum(math.prod(record.shape) for record in data.checked.records) / options.folds
    one_pass = (SECONDS_PER_MEGAPIXEL["own"] * native + SECONDS_PER_MEGAPIXEL["working"] * held_out) / 1e6
    steps_to_predict = held_out / (numbers.batch_size * math.prod(crop)) / 3
    overheads = {
        network: passes * (one_pass + steps_to_predict * cost.step_seconds) + 2 for network, cost in costs.items()
    }
    return {"crop": crop, "numbers": numbers, "costs": costs, "overheads": overheads}


def _with_length(draft: dict[str, Any], steps: int, options: StudyOptions) -> DataPlan:
    per_epoch = draft["numbers"].steps_per_epoch
    epochs = options.epochs or (draft["numbers"].epochs if options.protocol == "paper" and not options.minutes else 0)
    if options.steps:
        per_epoch = _nearest_divisor(options.steps, per_epoch)
        epochs = options.steps // per_epoch
    elif not epochs:
        per_epoch = min(steps, per_epoch if options.protocol == "paper" else 20)
        epochs = steps // per_epoch
    seconds = {
        n: draft["overheads"][n] + epochs * per_epoch * STEP_OVERHEAD * c.step_seconds
        for n, c in draft["costs"].items()
    }
    return DataPlan(
        crop=draft["crop"], batch_size=draft["numbers"].batch_size, epochs=epochs, steps_per_epoch=per_epoch,
        costs=draft["costs"], seconds_per_fold=seconds,
    )  # fmt: skip


def _nearest_divisor(number: int, wanted: int) -> int:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return min(small + [number // each for each in small], key=lambda each: abs(math.log(each / wanted)))
