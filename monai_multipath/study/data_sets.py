"""A data set as a comparison uses it: checked once, split once, and trained on alike by every network."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from monai.bundle import ConfigParser

from ..api.catalogue import network_definition, recipe_files
from ..core.settings import NetworkSpec, Settings
from ..data.check import DataCheck, check_data
from ..data.folds import Split, make_folds, ungrouped, with_groups
from ..training import TrainOptions
from ..training.planning import plan_model
from .options import StudyOptions


@dataclass(frozen=True)
class DataSet:
    name: str
    folder: Path
    survey: DataCheck
    survey_seconds: float
    splits: list[Split]


def load_data_sets(options: StudyOptions) -> list[DataSet]:
    folders = [folder.resolve() for folder in options.data]
    names = [f"{f.parent.name}-{f.name}" if f.name.lower() in ("train", "training") else f.name for f in folders]
    repeated = Counter(names)
    names = [f"{name}-{number}" if repeated[name] > 1 else name for number, name in enumerate(names, start=1)]
    return [_load(name, folder, options) for name, folder in zip(names, options.data, strict=True)]


def _load(name: str, folder: Path, options: StudyOptions) -> DataSet:
    began = time.monotonic()
    found = check_data([folder], options.labels, options.masks)
    found.require_clean()
    seconds, cases = time.monotonic() - began, [record.case for record in found.records]
    cases = (
        with_groups(cases, options.groups)
        if options.groups
        else ungrouped(cases)
        if options.protocol == "paper"
        else cases
    )
    return DataSet(name, folder, found, seconds, make_folds(cases, options.folds, options.seed))


def recipe_options(options: StudyOptions) -> TrainOptions:
    """The options that ``train`` ends up with, for planning ahead of it."""
    values = ConfigParser.load_config_files(recipe_files(options.recipe))
    return TrainOptions.checked(**{key: value for key, value in values.items() if key in TrainOptions.model_fields})


def planned_settings(data: DataSet, network: str, options: StudyOptions) -> Settings:
    definition = network_definition(network, options.size, options.recipe)
    spec = NetworkSpec(name=definition.pop("_target_").rpartition(".")[2], args=definition)
    return plan_model(data.survey, recipe_options(options), spec, None)[0]
