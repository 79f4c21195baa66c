"""Check a run's data, and split it into training and validation images."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.installed import SAMPLE
from ..core.options import TrainOptions
from ..datasets.cases import Case, DataLayout, case_of_item
from ..datasets.check.checking import DataCheck, check_data, check_layout
from ..datasets.folds import Split, hold_out, with_groups
from ..datasets.layouts import read_layouts
from ..io.tables.names import full_names
from ..utils.errors import UserError

MAX_VALIDATION_IMAGES = 40
SPLIT_ATTEMPTS = 10
Datalist = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class SharedData(DataCheck):
    """A checked data set that several runs share, each excluding different images.

    All of them plan their preprocessing on the whole set, so each image is preprocessed once, into ``cache_dir``.

    Attributes:
        cache_dir: where the preprocessed images are kept.
    """

    cache_dir: Path


def check_training_data(
    options: TrainOptions, training: Datalist | None, validation: Datalist | None, checked: DataCheck | None = None
) -> DataCheck:
    """Check the data, and drop excluded and test images.

    Args:
        options: the run's options.
        training: the datalist that a config gives its training set instead of the plan's, if any.
        validation: the same for the validation set.
        checked: an earlier check of the same data, to reuse.

    Returns:
        The check's result for the usable images.

    Raises:
        UserError: if the data has problems, or nothing to learn from.
    """
    folders = options.dataset_dir or [SAMPLE]
    if training is None and validation is None:
        data = checked or check_data(folders, options.labels, options.masks)
    else:
        data = check_layout(_with_datalists(options, training, validation), options.labels)
    data.require_clean()
    excluded = full_names(options.exclude, (record.case.name for record in data.records))
    data = replace(data, records=[r for r in data.records if r.case.name not in excluded and r.case.subset != "test"])
    if any(record.case.annotations and record.case.annotations.count is not None for record in data.records):
        raise UserError("Counts alone can score a model but not train one; add boxes, dots, polygons or masks.")
    if not data.records:
        raise UserError("No image is left to train on; those of a test set are never used.")
    if not any(data.object_count(record) for record in data.records):
        raise UserError("Every label is empty, so there is nothing to learn.")
    return data


def _with_datalists(options: TrainOptions, training: Datalist | None, validation: Datalist | None) -> DataLayout:
    """Join a config's own datalists with the data folder, which supplies the side that they leave open."""
    cases = [replace(case_of_item(item), subset="training") for item in training or ()]
    cases += [replace(case_of_item(item), subset="validation") for item in validation or ()]
    if training is not None and validation is not None:
        return DataLayout(cases)
    layout, listed = read_layouts(options.dataset_dir or [SAMPLE], options.masks), {_file_of(case) for case in cases}
    others = [case for case in layout.cases if _file_of(case) not in listed and case.subset != "test"]
    if not others or (len(others) == len(layout.cases) and not options.dataset_dir):
        missing = "validate::dataset::data" if validation is None else "train::dataset::data"
        raise UserError(f"The data folder has no other images to go with the datalist; set {missing} too.")
    if validation is None:
        others = others[:: -(-len(others) // MAX_VALIDATION_IMAGES)]
    subset: Any = "validation" if validation is None else "training"
    return replace(layout, cases=cases + [replace(case, subset=subset) for case in others])


def _file_of(case: Case) -> str:
    return os.path.realpath(case.image[0])


def choose_split(data: DataCheck, options: TrainOptions) -> Split:
    """Hold out the images that the options or the data set name, or else a share of the groups of related images.

    Args:
        data: the checked data.
        options: the run's options.

    Returns:
        The training and validation cases.

    Raises:
        UserError: if the named images leave none to train on.
    """
    cases = [record.case for record in data.records]
    named = full_names(options.validation_images, (case.name for case in cases))
    if named := named or {case.name for case in cases if case.subset == "validation"}:
        if len(named) == len(cases):
            raise UserError("The validation images leave none to train on.")
        if options.groups:
            raise UserError("The validation images are named already, so groups would change nothing; leave it out.")
        return Split([c for c in cases if c.name not in named], [c for c in cases if c.name in named])
    cases = with_groups(cases, options.groups, options.exclude) if options.groups else cases
    share = min(options.validation_share, MAX_VALIDATION_IMAGES / len(cases))
    counts = {record.case.name: data.object_count(record) for record in data.records}
    median = np.median([count for count in counts.values() if count])
    # In a small data set, one draw can leave either side with almost nothing to learn from or to score.
    splits = [hold_out(cases, share, options.seed + attempt) for attempt in range(SPLIT_ATTEMPTS)]

    def quality(split: Split) -> tuple[int, float]:
        classes = {value for case in split.kept for value in case.numbering.values()} if data.has_object_classes else ()
        return len(classes), min(median, *(sum(counts[case.name] for case in side) for side in split[:2]))

    return max(splits, key=quality)


def digest_of(data: DataCheck) -> str:
    """Fingerprint a data set, so that a resumed run can detect changes.

    Args:
        data: the checked data.

    Returns:
        A SHA-256 over all images' pixels and labels.
    """
    parts = (r.image_digest + r.label_digest + r.class_digest * data.has_object_classes for r in data.records)
    return hashlib.sha256("".join(parts).encode()).hexdigest()
