"""The ``dataset.json`` of the Decathlon and nnU-Net, and MONAI's data lists, which have the same form."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..io.annotations.files import SINGLE_IMAGE_SUFFIXES, read_annotations
from ..io.annotations.provenance import Origin, Provenance, only_predicted
from ..io.annotations.yolo import YoloConfig, read_yolo_config
from ..io.images.files import label_file_name, suffix_of
from ..utils.errors import UserError
from .cases import Case, DataLayout, Finding, Subset, make_case

REVIEWED_LIST = Path("record", "reviewed", "dataset.json")
"""In a results folder: the list of the images that a person has reviewed."""
LISTS: dict[str, Subset] = {"training": "training", "validation": "validation", "test": "test", "testing": "test"}


def read_description(path: Path) -> dict[str, Any]:
    """Read a ``dataset.json`` or a data list.

    Args:
        path: the file.

    Returns:
        Its content, or an empty one if that is no JSON object.

    Raises:
        UserError: if it is not valid JSON.
    """
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}).") from error
    return content if isinstance(content, dict) else {}


def has_lists(description: Mapping[str, Any]) -> bool:
    """Check whether a description lists its cases. nnU-Net 2 leaves that to the folders.

    Args:
        description: from :func:`read_description`.

    Returns:
        Whether it has a list of training, validation or test cases.
    """
    return any(isinstance(description.get(key), list) and description[key] for key in LISTS)


def read_datalist(path: Path, description: Mapping[str, Any]) -> DataLayout:
    """Read the labelled cases that a data list names.

    Args:
        path: the list, from whose folder relative paths start.
        description: its content.

    Returns:
        The cases, with a finding for each that cannot be used.
    """
    layout, entries = DataLayout(), list(_entries(path, description))
    # Names are those that the folder of training images alone would give.
    base = Path(os.path.commonpath([image.parent for subset, image, *_ in entries if subset == entries[0][0]]))
    provenances: dict[Path, Provenance] = {}
    cases: dict[str, Case] = {}
    yolo = read_yolo_config(path.parent).with_names_in(path.parent)
    for subset, image, files, label, class_image, group in entries:
        root = base if image.is_relative_to(base) else Path(os.path.commonpath([base, image]))
        name = image.relative_to(root).as_posix()
        if label is None and subset == "test":
            cases.pop(name, None)
            continue
        try:
            case = _with_class_image(_case(name, files, label, path, provenances, yolo), class_image, path)
        except UserError as error:
            layout.findings.append(Finding(str(error)))
            continue
        if earlier := cases.get(name):
            is_held_out = earlier.image == files and earlier.subset != subset
            outcome = f"it counts as {subset}" if is_held_out else "keep one"
            layout.findings.append(Finding(f"{path} lists {name} twice; {outcome}.", is_problem=not is_held_out))
        case = case if group in (None, "") else replace(case, group=f"group {group}", frame=None)
        cases[name] = replace(case, subset=subset)
    layout.cases = sorted(cases.values(), key=lambda case: Path(case.name))
    return layout


def _entries(
    path: Path, description: Mapping[str, Any]
) -> Iterator[tuple[Subset, Path, tuple[Path, ...], Path | None, Path | None, Any]]:
    """Each entry's subset, its image as listed, that image's files, its label, its class image and its group."""
    for key, subset in LISTS.items():
        for entry in description[key] if isinstance(description.get(key), list) else []:
            image, label = (entry.get("image"), entry.get("label")) if isinstance(entry, dict) else (entry, None)
            listed: list[Any] = image if isinstance(image, list) else [image]
            if not listed or not all(isinstance(text, str) and text for text in [*listed, label or "none"]):
                raise UserError(f"{path}: {entry} in '{key}' must give the paths of an 'image' and its 'label'.")
            classes = entry.get("classes") if isinstance(entry, dict) else None
            # Other programs' lists use the key for a list of the classes that an image shows.
            class_image = _beside(path, classes) if classes and isinstance(classes, str) else None
            files = tuple(_beside(path, text) for text in listed)
            channels = files if len(files) > 1 else _channels(files[0])
            label_file = _beside(path, label) if label else _unlisted_label(files[0])
            group = entry.get("group") if isinstance(entry, dict) else None
            yield subset, files[0], channels, label_file, class_image, group


def _beside(datalist: Path, text: str) -> Path:
    return Path(os.path.abspath(datalist.parent / text.replace("\\", "/")))


def _channels(image: Path) -> tuple[Path, ...]:
    """nnU-Net 1 lists ``a.nii.gz`` for the files ``a_0000.nii.gz``, ``a_0001.nii.gz`` and so on."""
    cut = len(image.name) - len(suffix_of(image))
    files: list[Path] = []
    while not image.exists():
        channel = image.with_name(f"{image.name[:cut]}_{len(files):04}{image.name[cut:]}")
        if not channel.exists():
            break
        files.append(channel)
    return tuple(files) or (image,)


def _unlisted_label(image: Path) -> Path | None:
    """The Decathlon lists its test images alone. Their labels, if there are any, are in the matching folder."""
    label = image.parent.parent / image.parent.name.replace("images", "labels") / image.name
    return label if label != image and label.exists() else None


def _case(
    name: str,
    files: tuple[Path, ...],
    label: Path | None,
    datalist: Path,
    provenances: dict[Path, Provenance],
    yolo: YoloConfig,
) -> Case:
    if label is None:
        raise UserError(f"{datalist} gives no label for {name}; add one or remove the entry.")
    for path in (*files, label):
        if not path.exists():
            raise _missing(path, datalist)
    folder = next((p.parent for p in label.parents if p.name in ("labels", "rois", "geojson")), label.parent)
    if folder not in provenances:
        provenances[folder] = Provenance(folder)
    origin = provenances[folder].origin(label, label.name == label_file_name(files[0].name, 3))
    if origin == Origin.PREDICTION:
        raise only_predicted(files[0], label)
    annotations = read_annotations(label, yolo) if label.suffix.lower() in SINGLE_IMAGE_SUFFIXES else None
    return replace(make_case(name, files, label, annotations), is_prediction=origin != Origin.PERSON)


def _missing(path: Path, datalist: Path) -> UserError:
    return UserError(f"{datalist} lists {path}, which does not exist; paths start from the list's own folder.")


def _with_class_image(case: Case, class_image: Path | None, datalist: Path) -> Case:
    if class_image and case.mask is None:
        raise UserError(f"{datalist} gives 'classes' for {case.name}, so its 'label' must be a mask of object ids.")
    if class_image and not class_image.exists():
        raise _missing(class_image, datalist)
    return replace(case, class_image=class_image)


def with_description(layout: DataLayout, description: Mapping[str, Any], path: Path) -> DataLayout:
    """Add the class names, the ignored value and the modality that a description states.

    Args:
        layout: the data set.
        description: from :func:`read_description`.
        path: its file, for messages.

    Returns:
        The completed data set.
    """
    names = _label_names(description.get("labels"), path)
    ignored = next((value for value, name in names.items() if name.lower() == "ignore"), None)
    modality = description.get("channel_names") or description.get("modality") or []
    channels = (
        modality.values() if isinstance(modality, dict) else modality if isinstance(modality, list) else [modality]
    )
    classes = {value: name for value, name in sorted(names.items()) if value not in (0, ignored)}
    return replace(
        layout,
        cases=[
            replace(case, ignore_value=ignored or None, class_names=classes if case.class_image else {})
            for case in layout.cases
        ],
        declares_classes=bool(names) or not has_lists(description),  # nnU-Net 2 has only masks of classes.
        class_names=classes,
        is_ct=any(str(channel).upper() == "CT" for channel in channels),
    )


def _label_names(labels: Any, path: Path) -> dict[int, str]:
    """The Decathlon gives each value's name, and nnU-Net 2 each name's value."""
    if not isinstance(labels, dict):
        return {}
    if all(key.isdigit() for key in labels) and all(isinstance(name, str) for name in labels.values()):
        return {int(value): name for value, name in labels.items()}
    names = {}
    for name, given in labels.items():
        values = given if isinstance(given, list) else [given]
        if len(values) > 1:
            raise UserError(
                f"{path} makes '{name}' a region of the values {values}, and a model here gives each pixel one class; "
                "name each value on its own under 'labels'."
            )
        if not values or not str(values[0]).isdigit():
            raise UserError(f"{path}: the label '{name}' needs a whole number, not {given!r}.")
        names[int(values[0])] = name
    return names
