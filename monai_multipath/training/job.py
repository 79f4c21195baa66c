"""Everything that a run decides before its first step. Preparing a job writes nothing."""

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
from monai.bundle import ConfigParser
from pydantic import ValidationError
from torch import nn

from ..core import ranks
from ..core.errors import UserError, describe_invalid
from ..core.files import dated_folder
from ..core.installed import CELL_BUNDLE, SAMPLE
from ..core.running_config import running_bundle, running_parser
from ..core.settings import NetworkSpec, Settings
from ..data.check import DataCheck, check_data
from ..data.folds import Split, hold_out, with_groups
from ..data.layouts import Case
from ..data.names import full_names
from ..inference.model import load_model
from ..inference.precision import choose_device
from ..transforms.files import Item
from .folder import check_output_folder
from .options import TrainOptions
from .pace import Pace, plan_pace
from .planning import plan_model, working_pixels
from .state import RunState

SIMULATED_VALIDATION = 8
MOST_VALIDATION_IMAGES = 40
PLANNED = "the model's settings"
# These may change between a run and its resumption.
INCIDENTAL = ("dataset_dir", "output_dir", "from_model", "resume", "workers", "device", "bundle_root", "run", "_meta_")


@dataclass(eq=False)
class Job:
    options: TrainOptions
    folder: Path
    settings: Settings
    network: nn.Module
    device: torch.device
    split: Split
    pace: Pace
    simulated_share: float
    notes: list[str]
    bundle: Path
    config: dict[str, Any]
    """The running config, overlays and overrides included, without paths."""
    fingerprint: dict[str, str]
    started: float
    state: RunState = field(default_factory=RunState)

    @property
    def cache(self) -> Path:
        """Each machine prepares its own copy of the training data."""
        return self.folder / f".cache-{os.environ.get('GROUP_RANK', '0')}"

    @property
    def simulated_validation(self) -> list[Case]:
        """One or two real plates are too few to choose an epoch or thresholds for a model of all laboratories."""
        adapting = self.options.from_model and self.simulated_share <= 0.5
        wanted = SIMULATED_VALIDATION if self.simulated_share and not adapting else 0
        return [
            Case(f"simulated {n}", (self.cache / f"plate{n}.png",), self.cache / f"plate{n}.tif")
            for n in range(min(wanted, math.ceil(self.pace.rough_steps / 500)))
        ]

    @property
    def validation_items(self) -> list[Item]:
        cases = self.split.held_out + self.simulated_validation
        # A rank without images would leave the others waiting; equal repeats on all ranks change no score.
        mine = ranks.my_share(cases) if len(cases) >= ranks.world_size() else cases
        return [{"name": case.name, "image": case.image, "case": case} for case in mine]

    def elapsed(self) -> float:
        """Seconds spent on this run, before any interruption included."""
        return time.monotonic() - self.started


def prepare_job(options: TrainOptions, checked: DataCheck | None = None) -> Job:
    """Check the data, unless it is ``checked`` already, and plan the run.

    The network is the config's ``network_def``, with the axes and channels that the data needs.
    """
    started, parser = time.monotonic(), running_parser()
    if ranks.launched_processes() != ranks.world_size():
        raise UserError("Under torchrun, add the overlay configs/multi_gpu.json after train.json.")
    folder = ranks.on_main(lambda: check_output_folder(options.output_dir or dated_folder("runs"), options.resume))
    device = choose_device(options.device)
    parent = load_model(options.from_model) if options.from_model else None
    spec = _network_spec(parser)
    found = checked or check_data(options.dataset_dir or [SAMPLE], options.labels, options.masks)
    found.require_clean()
    excluded = full_names(options.exclude, (record.case.name for record in found.records))
    found = replace(found, records=[record for record in found.records if record.case.name not in excluded])
    if any(record.case.marks and record.case.marks.count is not None for record in found.records):
        raise UserError("Counts alone can score a model but not train one; add boxes, dots, polygons or masks.")
    if not any(found.object_count(record) for record in found.records):
        raise UserError("Every label is empty, so there is nothing to learn.")
    split = _split(found, options)
    torch.manual_seed(options.seed)
    settings, network = plan_model(found, options, spec, parent)
    if options.simulated_share and not settings.dish_pixels:
        raise UserError("Only plates can be simulated; leave simulated_share out.")
    share = (0.3 if parent else 0.7) if settings.dish_pixels and settings.channels == 3 else 0
    pixels = {record.case.name: working_pixels(record, settings) for record in found.records}
    pace = plan_pace(options, settings, device, *(sum(pixels[case.name] for case in cases) for cases in split[:2]))
    config = json.loads(json.dumps(parser.config, default=lambda _: None))
    config |= {k: v for k, v in options.model_dump(mode="json").items() if k in config}
    config |= dict.fromkeys(TrainOptions.PATHS) | {
        "resume": False,
        "groups": None,
        "exclude": [],
        "validation_images": [],
    }
    notes = [finding.message for finding in found.findings] + [found.summary(), split.note]
    return Job(
        options, folder, settings, network.to(device), device, split, pace,
        share if options.simulated_share is None else options.simulated_share, [note for note in notes if note],
        running_bundle() or CELL_BUNDLE, config, _fingerprint(config, found, split, settings), started,
    )  # fmt: skip


def _network_spec(parser: ConfigParser) -> NetworkSpec:
    definition = parser["network_def"]
    args = {key: parser.get_parsed_content(f"network_def::{key}") for key in definition if not key.startswith("_")}
    module, _, name = str(definition["_target_"]).rpartition(".")
    if module and not module.startswith(("monai_multipath.networks", "monai.networks.nets")):
        raise UserError(
            f"A trained bundle can hold networks of monai_multipath.networks or monai.networks.nets, not {module}."
        )
    try:
        return NetworkSpec(name=name, args=json.loads(json.dumps(args)))
    except TypeError as error:
        raise UserError(f"The network's arguments must be plain values: {error}.") from error
    except ValidationError as error:
        raise UserError(f"The network is not valid: {describe_invalid(error)}.") from error


def _split(found: DataCheck, options: TrainOptions) -> Split:
    cases = [record.case for record in found.records]
    if named := full_names(options.validation_images, (case.name for case in cases)):
        if len(named) == len(cases):
            raise UserError("The validation images leave none to train on.")
        return Split([c for c in cases if c.name not in named], [c for c in cases if c.name in named])
    cases = with_groups(cases, options.groups) if options.groups else cases
    share = min(options.validation_share, MOST_VALIDATION_IMAGES / len(cases))
    counts = {record.case.name: found.object_count(record) for record in found.records}
    usual = np.median([count for count in counts.values() if count])
    # In a small data set, one draw can leave either side with almost nothing to learn from or to score.
    splits = [hold_out(cases, share, options.seed + attempt) for attempt in range(10)]
    return max(splits, key=lambda s: min(usual, *(sum(counts[c.name] for c in side) for side in s[:2])))


def planned(settings: dict[str, Any]) -> str:
    """What a resumed run must plan alike. Thresholds come last, and a new release of the parent changes them."""
    return json.dumps({k: v for k, v in settings.items() if k not in ("format_version", "thresholds")}, sort_keys=True)


def _fingerprint(config: dict[str, Any], found: DataCheck, split: Split, settings: Settings) -> dict[str, str]:
    digests = "".join(record.image_digest + record.label_digest for record in found.records)
    parts = {"the data": hashlib.sha256(digests.encode()).hexdigest()}
    # Only what differs from the installed config is spelled out, so that a later release can resume the run.
    usual = ConfigParser.load_config_file(CELL_BUNDLE / "configs/train.json")
    parts |= {
        key: "default" if value == usual.get(key) else json.dumps(value, sort_keys=True)
        for key, value in config.items()
        if key not in INCIDENTAL
    }
    return parts | {
        "the validation images": json.dumps([case.name for case in split.held_out]),
        PLANNED: planned(settings.model_dump(mode="json")),
        "the number of processes": str(ranks.world_size()),
    }
