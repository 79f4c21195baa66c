"""Pairing images with their labels in the folder layouts that users have."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..core.errors import UserError
from .annotations import MARK_SUFFIXES, Marks, read_annotation_file
from .cases import Case, Finding, Layout, make_case
from .folders import images_in, visible_files
from .names import NameIndex, stem_of

MaskQuality = Literal["silver", "gold"]
LABEL_FOLDERS = ("labels", "masks", "rois", "labelstr")
LABEL_ENDING = re.compile(r"[_\-. ](masks?|labels?|seg|gt|rois?|roiset)$")
YOLO_LISTS = ("classes.txt", "labels.txt")


def read_layouts(sources: Sequence[Path], masks: MaskQuality = "silver") -> Layout:
    """One data set from one or more folders; with several, names start with the folder's number."""
    if len(sources) == 1:
        return _read_layout(sources[0], masks)
    joined = Layout()
    for number, folder in enumerate(sources, start=1):
        layout = _read_layout(folder, masks)
        joined.cases += [replace(c, name=f"{number}/{c.name}", group=f"{number}/{c.group}") for c in layout.cases]
        joined.findings += layout.findings
        joined.declares_classes |= layout.declares_classes
    return joined


def _read_layout(folder: Path, masks: MaskQuality) -> Layout:
    if not folder.is_dir():
        raise UserError(f"The data folder {folder} does not exist.")
    inside = {path.name.lower(): path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    image_folder = inside.get("images") or inside.get("imagestr")
    sequences = [path for name, path in inside.items() if f"{name}_gt" in inside or f"{name}_st" in inside]
    if sequences:
        layout = _tracking_layout(sequences, masks)
    elif image_folder:
        layout = _paired_layout(image_folder, inside)
    else:
        hint = f", but {inside['train']} may" if "train" in inside else ""
        raise UserError(f"{folder} does not hold an images folder beside labels, masks or an annotation file{hint}.")
    if not layout.cases and not layout.findings:
        raise UserError(f"There are no labelled images in {folder}.")
    return layout


def _paired_layout(image_folder: Path, inside: dict[str, Path]) -> Layout:
    layout = Layout(declares_classes="dataset.json" in inside)
    images = _with_channels(images_in(image_folder), nnunet=image_folder.name.lower() == "imagestr")
    index = NameIndex(images)
    truths: dict[str, list[tuple[str, Path, Marks | None]]] = defaultdict(list)
    for name, where, file, marks in _labels(inside):
        found = index.find(name) or index.find(LABEL_ENDING.sub("", stem_of(name)))
        if len(found) == 1:
            truths[found[0]].append((where, file, marks))
        elif found:
            layout.findings.append(Finding(f"{where} fits {' and '.join(found)}; name it after one, suffix included."))
        else:
            layout.findings.append(Finding(f"{where} has no image; add the image or remove the label."))
    for name, files in images.items():
        if not truths[name]:
            layout.findings.append(Finding(f"{files[0]} has no label; add one (empty if it shows nothing) or move it."))
        elif len(truths[name]) > 1:
            labels = " and ".join(where for where, *_ in truths[name])
            layout.findings.append(Finding(f"{files[0]} has several labels, {labels}; keep one."))
        else:
            try:
                layout.cases.append(make_case(name, files, *truths[name][0][1:]))
            except UserError as error:
                layout.findings.append(Finding(str(error)))
    return layout


def _with_channels(images: dict[str, Path], nnunet: bool) -> dict[str, tuple[Path, ...]]:
    """nnU-Net keeps each channel in its own file, numbered from ``_0000``."""
    channel = re.compile(r"_00\d\d(?=\.[\w.]+$)")
    nnunet = nnunet and any("_0000." in name for name in images) and all(channel.search(name) for name in images)
    grouped: dict[str, tuple[Path, ...]] = defaultdict(tuple)
    for name, path in images.items():
        grouped[channel.sub("", name) if nnunet else name] += (path,)
    return dict(grouped)


def _labels(inside: dict[str, Path]) -> list[tuple[str, str, Path, Marks | None]]:
    """Each label's name, how to point the user to it, and the label."""
    folders = [inside[name] for name in LABEL_FOLDERS if name in inside]
    if "rois" in inside:
        folders = [inside["rois"]]  # Corrected ROIs overrule the label images that were written beside them.
    files = []
    for folder in folders:
        marks = [p for p in visible_files(folder) if p.suffix.lower() in MARK_SUFFIXES and p.name not in YOLO_LISTS]
        files += [*images_in(folder).items(), *((path.relative_to(folder).as_posix(), path) for path in marks)]
    if folders:
        return [(name, str(path), path, None) for name, path in files]
    readable, errors = {}, []
    for path in inside.values():
        if path.suffix.lower() in (".csv", ".tsv", ".json"):
            try:
                readable[path] = read_annotation_file(path)
            except UserError as error:
                errors.append(error)
    placed = {path: marks for path, marks in readable.items() if any(m.count is None for m in marks.values())}
    readable = placed or ({} if errors else readable)
    if len(readable) > 1:
        raise UserError(f"There are several annotation files, {' and '.join(map(str, readable))}; keep one.")
    if not readable:
        raise (
            errors[0]
            if errors
            else UserError("There is no labels or masks folder, nor an annotation file, beside images.")
        )
    path, by_image = readable.popitem()
    return [(name, f"'{name}' in {path}", path, marks) for name, marks in by_image.items()]


def _tracking_layout(sequences: list[Path], masks: MaskQuality) -> Layout:
    layout = Layout()
    for sequence in sequences:
        gold, silver = (sequence.with_name(f"{sequence.name}_{kind}") for kind in ("GT", "ST"))
        use_gold = masks == "gold" or not (silver / "SEG").is_dir()
        outlines = _by_frame((gold if use_gold else silver) / "SEG", "man_seg")
        markers, frames = _by_frame(gold / "TRA", "man_track"), _by_frame(sequence, "t")
        note = f"Sequence {sequence.name}: {'gold' if use_gold else 'silver'} masks for {len(outlines)} frames."
        if use_gold and not markers:
            note += " It has no markers, so cells without an outline cannot be told from background."
        layout.findings.append(Finding(note, is_problem=not outlines))
        for frame, mask in outlines.items():
            if frame in frames:
                name = f"{sequence.name}/{frames[frame].name}"
                layout.cases.append(Case(name, (frames[frame],), mask, None, markers.get(frame), sequence.name, frame))
            else:
                layout.findings.append(Finding(f"{mask} has no image; add the frame or remove the mask."))
    return layout


def _by_frame(folder: Path, prefix: str) -> dict[int, Path]:
    files = images_in(folder) if folder.is_dir() else {}
    return {int(m[1]): path for name, path in files.items() if (m := re.fullmatch(rf"{prefix}(\d+)", stem_of(name)))}
