"""A study's data sets, each checked and split once so that all networks train on the same folds."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from monai.bundle import ConfigParser

from ...api.catalogue import network_definition, recipe_files
from ...core.options import StudyOptions, TrainOptions
from ...core.settings import Component, Settings
from ...datasets.check.checking import DataCheck, check_data
from ...datasets.folds import Split, make_folds, ungrouped, with_groups
from ...training.model_planning import ModelParts, plan_model


@dataclass(frozen=True)
class DataSet:
    """A checked data set and its folds.

    Attributes:
        name: in the study's tables.
        folder: where it lies.
        checked: the result of its data check.
        splits: one for each fold.
    """

    name: str
    folder: Path
    checked: DataCheck
    splits: list[Split]


def load_data_sets(options: StudyOptions) -> list[DataSet]:
    """Check each data set and split it into folds.

    Args:
        options: the study's options.

    Returns:
        The data sets, with unique names.
    """
    folders = [folder.resolve() for folder in options.data]
    names = [f"{f.parent.name}-{f.name}" if f.name.lower() in ("train", "training") else f.name for f in folders]
    repeated = Counter(names)
    names = [f"{name}-{number}" if repeated[name] > 1 else name for number, name in enumerate(names, start=1)]
    return [_load(name, folder, options) for name, folder in zip(names, options.data, strict=True)]


def _load(name: str, folder: Path, options: StudyOptions) -> DataSet:
    found = check_data([folder], options.labels, options.masks)
    found.require_clean()
    found = replace(found, records=[record for record in found.records if record.case.subset != "test"])
    # The folds take the place of the data set's own validation images.
    found = replace(found, records=[replace(r, case=replace(r.case, subset="")) for r in found.records])
    cases = [record.case for record in found.records]
    cases = (
        with_groups(cases, options.groups)
        if options.groups
        else ungrouped(cases)
        if options.protocol == "paper"
        else cases
    )
    found = replace(found, records=[replace(r, case=case) for r, case in zip(found.records, cases, strict=True)])
    return DataSet(name, folder, found, make_folds(cases, options.folds, options.seed))


def recipe_options(options: StudyOptions) -> TrainOptions:
    """Read the training options of the study's recipe, for planning before any run.

    Args:
        options: the study's options.

    Returns:
        The options that ``train`` will use.
    """
    values = ConfigParser.load_config_files(recipe_files(options.recipe))
    return TrainOptions(
        **{name: values[name] for name in TrainOptions().values() if name not in ("output_dir", "device")}
    )


def planned_settings(data: DataSet, network: str, options: StudyOptions) -> Settings:
    """Plan a model as its runs will.

    Args:
        data: the data set.
        network: the network's name.
        options: the study's options.

    Returns:
        The model's settings.
    """
    definition = network_definition(network, options.size, options.recipe)
    spec = Component(name=definition.pop("_target_").rpartition(".")[2], args=definition)
    return plan_model(data.checked, recipe_options(options), ModelParts(spec))
