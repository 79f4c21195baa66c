"""The folder layouts that users' data sets come in, and their splits."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..io.annotations.files import NotAnnotations
from ..io.annotations.yolo import YoloConfig, read_yolo_config
from ..io.images.folders import images_in
from ..io.tables.names import stem_of
from ..utils.errors import UserError
from .cases import Case, DataLayout, Finding, Subset
from .datalists import REVIEWED_LIST, has_lists, read_datalist, read_description, with_description
from .pairing import LABEL_FOLDERS, Label, children, find_labels, pair

MaskQuality = Literal["silver", "gold"]
IMAGE_FOLDERS = ("images", "imagestr", "jpegimages")
SPLIT_NAME = re.compile(r"(?:obj_|instances_)?(train|val|test)(?:ing|id|idation)?(?:20\d\d|_data)?")
SUBSETS: dict[str, Subset] = {"train": "training", "val": "validation", "test": "test"}


def read_layouts(sources: Sequence[Path], masks: MaskQuality = "silver") -> DataLayout:
    """List a data set's cases, in any supported layout, without reading pixels.

    Args:
        sources: folders and data lists. With several, each name starts with its source's number.
        masks: which of the Cell Tracking Challenge's masks to use.

    Returns:
        The cases and findings.

    Raises:
        UserError: if a source does not exist or has no labelled images.
    """
    layouts = {str(number): _read_source(source, masks) for number, source in enumerate(sources, start=1)}
    return layouts["1"] if len(layouts) == 1 else _joined(layouts)


def _joined(parts: Mapping[str, DataLayout]) -> DataLayout:
    """One data set, in which each name starts with the key of its part."""
    joined = DataLayout(is_ct=any(part.is_ct for part in parts.values()))
    for key, part in parts.items():
        joined.cases += [replace(case, name=f"{key}/{case.name}", group=f"{key}/{case.group}") for case in part.cases]
        joined.findings += part.findings
        joined.declares_classes |= part.declares_classes
        # Class images are matched by their names, so their values may differ.
        for value, name in () if any(case.class_image for case in part.cases) else part.class_names.items():
            if (first := joined.class_names.setdefault(value, name)).casefold() != name.casefold():
                message = f"The label value {value} is '{first}' in one data set and '{name}' in another"
                joined.findings.append(Finding(f"{message}; number and name the classes alike."))
    return joined


def _read_source(source: Path, masks: MaskQuality) -> DataLayout:
    if (reviewed := source / REVIEWED_LIST).is_file():
        description = read_description(reviewed)
        layout = with_description(read_datalist(reviewed, description), description, reviewed)
        layout.declares_classes = bool(layout.class_names)
    elif source.is_dir():
        config = read_yolo_config(source)
        if config == YoloConfig() and _subset_named(source.resolve().name):
            # One split of an export has its data.yaml one folder up, and is used for whatever it is given for.
            above = source.resolve().parent
            config = replace(read_yolo_config(above), splits={}).with_names_in(source, above)
        layout = _read_folder(source, masks, config)
    elif not source.exists():
        raise UserError(f"The data {'list' if source.suffix == '.json' else 'folder'} {source} does not exist.")
    elif source.suffix.lower() == ".json" and has_lists(description := read_description(source)):
        layout = with_description(read_datalist(source, description), description, source)
    else:
        raise UserError(f"{source} is not a data list with 'training' entries; give the folder that holds the data.")
    if not layout.cases and not any(finding.is_problem for finding in layout.findings):
        raise UserError(f"There are no labelled images in {source}.")
    return layout


def _read_folder(folder: Path, masks: MaskQuality, config: YoloConfig, subset: Subset = "") -> DataLayout:
    inside, config = children(folder), config.with_names_in(folder, folder / "labels")
    sequences = [path for name, path in inside.items() if f"{name}_gt" in inside or f"{name}_st" in inside]
    if sequences:
        layout = _tracking_layout(sequences, masks)
        return replace(layout, cases=[replace(case, subset=subset) for case in layout.cases])
    description = read_description(inside["dataset.json"]) if "dataset.json" in inside else {}
    if has_lists(description):
        layout = read_datalist(inside["dataset.json"], description)
        layout.cases = [replace(case, subset=subset or case.subset) for case in layout.cases]
        layout.findings += _unlisted(inside, layout.cases)
    elif splits := _split_folders(inside):
        layout = _joined({path.name: _read_split(path, masks, config) for path in splits})
    else:
        layout = _paired_layout(folder, config, subset)
    return with_description(layout, description, inside["dataset.json"]) if "dataset.json" in inside else layout


def _unlisted(inside: Mapping[str, Path], cases: Sequence[Case]) -> list[Finding]:
    folder = next((inside[name] for name in IMAGE_FOLDERS if name in inside), None)
    used = {os.path.abspath(path) for case in cases for path in case.image}
    unused = [name for name, path in (images_in(folder) if folder else {}).items() if os.path.abspath(path) not in used]
    message = f"Passed over, as {inside['dataset.json']} lists no label for them: {len(unused)} files in {folder}."
    return [Finding(message, is_problem=False)] if unused else []


def _subset_named(name: str) -> Subset:
    match = SPLIT_NAME.fullmatch(name.lower())
    return SUBSETS[match[1]] if match else ""


def _split_folders(inside: Mapping[str, Path]) -> list[Path]:
    """The folders train, valid and test, if each is a data set of its own."""
    folders = {name: path for name, path in inside.items() if path.is_dir()}
    splits = [path for name, path in folders.items() if _subset_named(name)]
    if any(name in folders for name in (*IMAGE_FOLDERS, *LABEL_FOLDERS, "annotations")):
        return []
    # Without a folder for training, "test" may be one of an experiment's conditions.
    return splits if len(splits) == len(folders) or "training" in map(_subset_named, folders) else []


def _read_split(folder: Path, masks: MaskQuality, config: YoloConfig) -> DataLayout:
    subset = _subset_named(folder.name)
    try:
        return _read_folder(folder, masks, config, subset)
    except NotAnnotations:
        if subset == "training":
            raise
        return DataLayout(findings=[Finding(f"{folder} has no labelled images and is passed over.", is_problem=False)])


def _paired_layout(folder: Path, config: YoloConfig, subset: Subset) -> DataLayout:
    inside = children(folder)
    image_folder = next((inside[name] for name in IMAGE_FOLDERS if name in inside and inside[name].is_dir()), folder)
    files = images_in(image_folder)
    if image_folder == folder:
        files = {name: path for name, path in files.items() if name.split("/")[0].lower() not in LABEL_FOLDERS}
        if not files:
            raise NotAnnotations(f"There are no images in {folder}; give a folder that holds images and their labels.")
    labels, notes = find_labels(folder, image_folder, files)
    label_files = {label.file for label in labels}
    images: dict[str, tuple[Path, ...]] = {name: (path,) for name, path in files.items() if path not in label_files}
    subsets = dict.fromkeys(images, subset) | ({} if subset else _subsets_by_name(images, labels))
    if image_folder.name.lower() == "imagestr":
        images = _with_channels(files)
        subsets = dict.fromkeys(images, subset)
        if "imagests" in inside and "labelsts" in inside:
            tests = {f"imagesTs/{name}": paths for name, paths in _with_channels(images_in(inside["imagests"])).items()}
            labels += [Label(f"imagesTs/{name}", path) for name, path in images_in(inside["labelsts"]).items()]
            images |= tests
            subsets |= dict.fromkeys(tests, "test")
    layout = pair(images, labels, subsets | _subsets_in_config(images, config), config)
    return replace(layout, findings=layout.findings + notes)


def _subsets_by_name(images: Mapping[str, tuple[Path, ...]], labels: Sequence[Label]) -> dict[str, Subset]:
    """From folders such as images/train, or else from files such as instances_train.json."""
    by_folder = {name: name.split("/")[0] for name in images if "/" in name}
    by_file = {label.name: label.file.stem for label in labels if label.annotations}
    for words in (by_folder, by_file):
        subsets = {name: _subset_named(word) for name, word in words.items()}
        if "training" in subsets.values() or {"default", "instances_default"} & set(words.values()):
            return subsets
    return {}


def _subsets_in_config(images: Mapping[str, tuple[Path, ...]], config: YoloConfig) -> dict[str, Subset]:
    listed = {path: SUBSETS[split] for split in ("val", "test", "train") for path in config.splits.get(split, [])}
    subsets = {}
    # The closest entry decides. Small sets often give the training folder under "val" too, so "train" came last.
    for name, (image, *_) in images.items() if listed else ():
        if closest := next((path for path in (image, *image.parents) if path in listed), None):
            subsets[name] = listed[closest]
    return subsets


def _with_channels(images: Mapping[str, Path]) -> dict[str, tuple[Path, ...]]:
    """nnU-Net keeps each channel in its own file, numbered from ``_0000``."""
    channel = re.compile(r"_00\d\d(?=\.[\w.]+$)")
    nnunet = any("_0000." in name for name in images) and all(channel.search(name) for name in images)
    grouped: dict[str, tuple[Path, ...]] = defaultdict(tuple)
    for name, path in images.items():
        grouped[channel.sub("", name) if nnunet else name] += (path,)
    return dict(grouped)


def _tracking_layout(sequences: list[Path], masks: MaskQuality) -> DataLayout:
    """The Cell Tracking Challenge's. In 3D, a gold mask often covers only single slices of a frame."""
    layout = DataLayout()
    for sequence in sequences:
        gold, silver = (sequence.with_name(f"{sequence.name}_{kind}") for kind in ("GT", "ST"))
        use_gold = masks == "gold" or not (silver / "SEG").is_dir()
        folder = (gold if use_gold else silver) / "SEG"
        whole, slices = _numbered(folder, r"man_seg(\d+)"), _numbered(folder, r"man_seg_(\d+)_(\d+)")
        markers, frames = _numbered(gold / "TRA", r"man_track(\d+)"), _numbered(sequence, r"t(\d+)")
        labelled = sorted({key[0] for key in (*whole, *slices)})
        note = f"Sequence {sequence.name}: {'gold' if use_gold else 'silver'} masks for {len(labelled)} frames."
        if use_gold and not markers:
            note += " It has no markers, so cells without an outline cannot be told from background."
        layout.findings.append(Finding(note, is_problem=not labelled))
        for frame in labelled:
            key = (frame,)
            planes = () if key in whole else tuple((at[1], path) for at, path in slices.items() if at[0] == frame)
            mask = planes[0][1] if planes else whole[key]
            if key not in frames:
                layout.findings.append(Finding(f"{mask} has no image; add the frame or remove the mask."))
                continue
            case = Case(f"{sequence.name}/{frames[key].name}", (frames[key],), mask, markers=markers.get(key))
            layout.cases.append(replace(case, group=sequence.name, frame=frame, slices=planes, label_file=mask))
    return layout


def _numbered(folder: Path, pattern: str) -> dict[tuple[int, ...], Path]:
    """The images whose names fit ``pattern``, by the numbers that it finds."""
    files = images_in(folder) if folder.is_dir() else {}
    matches = ((re.fullmatch(pattern, stem_of(name)), path) for name, path in files.items())
    return {tuple(map(int, match.groups())): path for match, path in matches if match}
