"""Finding each image's label: in label folders, in annotation files, or beside the image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from ..io.annotations.files import (
    ANNOTATION_SUFFIXES,
    SINGLE_IMAGE_SUFFIXES,
    NotAnnotations,
    read_annotation_file,
    read_annotations,
)
from ..io.annotations.provenance import Origin, Provenance, only_predicted
from ..io.annotations.shapes import Annotations
from ..io.annotations.yolo import NAME_LISTS, YoloConfig
from ..io.images.files import label_file_name
from ..io.images.folders import images_in, visible_files
from ..io.tables.names import CELLPOSE_EXTRA, NameIndex, companions, stem_of
from ..utils.errors import UserError
from .cases import Case, DataLayout, Finding, Subset, make_case

OUTLINE_FOLDERS = ("rois", "geojson")
LABEL_FOLDERS = (*OUTLINE_FOLDERS, "labels", "masks", "labelstr", "segmentationobject")
# Files with these suffixes often hold something else, such as nnU-Net's spacing.
LAST_RESORT_SUFFIXES = (".json", ".npy")


class Rank(IntEnum):
    """The precedence among an image's labels, if people made them all. The lowest is used."""

    OUTLINES = 0
    USUAL = 1
    EXTRA = 2
    LAST_RESORT = 3


@dataclass(frozen=True)
class Label:
    """A candidate label for one image.

    Attributes:
        name: by which its image is looked up.
        file: where it is.
        annotations: its annotations, if ``file`` covers many images.
        rank: its precedence.
        origin: who made it.
    """

    name: str
    file: Path
    annotations: Annotations | None = None
    rank: Rank = Rank.USUAL
    origin: Origin = Origin.PERSON

    def __str__(self) -> str:
        return f"'{self.name}' in {self.file}" if self.annotations else str(self.file)


def children(folder: Path) -> dict[str, Path]:
    """List a folder's visible files and folders.

    Args:
        folder: the folder.

    Returns:
        The paths by their names in lower case.
    """
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}


def find_labels(folder: Path, image_folder: Path, images: Mapping[str, Path]) -> tuple[list[Label], list[Finding]]:
    """Search the label folders and, unless people's labels fill those, annotation files and the images' folder.

    Args:
        folder: the data set's.
        image_folder: where its images are; it may be ``folder``.
        images: their paths by name.

    Returns:
        The labels, and notes on files that were skipped.

    Raises:
        UserError: if there are none, or the annotation file is damaged or ambiguous.
    """
    provenance = Provenance(folder)
    labels = _in_label_folders(provenance, {label_file_name(name, dims) for name in images for dims in (2, 3)})
    if any(map(_is_from_a_person, labels)) and not provenance.is_results:
        return labels, []
    beside = _beside_images(provenance, image_folder, images)
    if image_folder == folder and any(map(_is_from_a_person, beside)):
        return labels + beside, []
    try:
        return labels + _in_annotation_files(provenance, image_folder), []
    except UserError as error:
        if not labels and not beside:
            raise
        notes = [] if isinstance(error, NotAnnotations) else [Finding(f"Passed over: {error}", is_problem=False)]
        return labels + beside, notes


def _is_from_a_person(label: Label) -> bool:
    return label.origin == Origin.PERSON and label.rank != Rank.LAST_RESORT


def _rank(path: Path, usual: Rank) -> Rank:
    is_doubtful = path.suffix.lower() in LAST_RESORT_SUFFIXES or CELLPOSE_EXTRA.search(stem_of(path.name))
    return Rank.LAST_RESORT if is_doubtful else usual


def _mark_files(folder: Path) -> dict[str, Path]:
    return {
        path.relative_to(folder).as_posix(): path
        for path in visible_files(folder)
        if path.suffix.lower() in (*SINGLE_IMAGE_SUFFIXES, *LAST_RESORT_SUFFIXES) and path.name not in NAME_LISTS
    }


def _in_label_folders(provenance: Provenance, our_names: set[str]) -> list[Label]:
    inside = children(provenance.folder)
    labels: list[Label] = []
    for kind in (name for name in LABEL_FOLDERS if name in inside and inside[name].is_dir()):
        has_outlines = any(label.origin != Origin.PREDICTION and label.rank == Rank.OUTLINES for label in labels)
        for name, path in (images_in(inside[kind]) | _mark_files(inside[kind])).items():
            named_as_ours = kind == "labels" and name in our_names
            origin = provenance.origin(path, named_as_ours)
            if origin == Origin.PERSON and named_as_ours and has_outlines and not provenance.lists(path):
                origin = Origin.COPIED_PREDICTION  # It came along with the outlines that were corrected.
            rank = _rank(path, Rank.OUTLINES if kind in OUTLINE_FOLDERS else Rank.USUAL)
            labels.append(Label(name, path, rank=rank, origin=origin))
    return labels


def _beside_images(provenance: Provenance, image_folder: Path, images: Mapping[str, Path]) -> list[Label]:
    """As Cellpose, Darknet and Roboflow's masks have it. A mask comes before the outlines that were made from it."""
    files = {**images, **_mark_files(image_folder)}
    return [
        Label(
            name,
            files[name],
            rank=_rank(files[name], Rank.USUAL if name in images else Rank.EXTRA),
            origin=provenance.origin(files[name]),
        )
        for name in companions(files, images)
    ]


def _in_annotation_files(provenance: Provenance, image_folder: Path) -> list[Label]:
    inside = children(provenance.folder)
    if "annotations" in inside and inside["annotations"].is_dir():
        # CVAT and COCO keep a file for each subset, and beside it files for other tasks, such as keypoints.
        files = sorted(inside["annotations"].glob("instances_*.json"))
        if files:
            return [label for path in files for label in _in_subset_file(path, image_folder)]
        inside |= {f"annotations/{name}": path for name, path in children(inside["annotations"]).items()}
    candidates = [path for path in inside.values() if not provenance.lists(path)]
    files = [path for path in candidates if path.suffix.lower() in ANNOTATION_SUFFIXES]
    if not any(path.suffix.lower() in (".csv", ".tsv") for path in files):
        # A workbook beside a CSV file is most often what that was saved from.
        files += [path for path in candidates if path.suffix.lower() == ".xlsx"]
    readable: dict[Path, dict[str, Annotations]] = {}
    errors: list[UserError] = []
    for path in files:
        try:
            readable[path] = read_annotation_file(path)
        except UserError as error:
            errors.append(error)
    placed = {
        path: annotations
        for path, annotations in readable.items()
        if any(m.count is None for m in annotations.values())
    }
    broken = [error for error in errors if not isinstance(error, NotAnnotations)]
    # Bare counts must not stand in for a file of boxes that has a mistake in it.
    readable = placed or ({} if broken else readable)
    if len(readable) > 1:
        raise UserError(f"There are several annotation files, {' and '.join(map(str, readable))}; keep one.")
    if not readable:
        advice = "put them in a folder labels or masks beside a folder images, or add an annotation file"
        raise [*broken, *errors, NotAnnotations(f"There are no labels in {provenance.folder}; {advice}.")][0]
    path, by_image = readable.popitem()
    return [Label(name, path, annotations, Rank.EXTRA) for name, annotations in by_image.items()]


def _in_subset_file(path: Path, image_folder: Path) -> list[Label]:
    subset = path.stem.removeprefix("instances_")
    prefix = f"{subset}/" if (image_folder / subset).is_dir() else ""
    return [
        Label(prefix + name, path, annotations, Rank.EXTRA) for name, annotations in read_annotation_file(path).items()
    ]


def pair(
    images: Mapping[str, tuple[Path, ...]],
    labels: Sequence[Label],
    subsets: Mapping[str, Subset],
    yolo: YoloConfig | None = None,
) -> DataLayout:
    """Give each image its label, by name. Only a test image may go without one.

    Args:
        images: each image's files, by its name.
        labels: from :func:`find_labels`.
        subsets: the split of each image that has one.
        yolo: what the data set's ``data.yaml`` says.

    Returns:
        The cases, with a finding for each image or label that is left over.
    """
    layout, index = DataLayout(), NameIndex(images)
    by_image: dict[str, list[Label]] = defaultdict(list)
    for label in labels:
        found = index.find_for_label(label.name)
        if len(found) == 1:
            by_image[found[0]].append(label)
        elif label.origin == Origin.PREDICTION or label.rank == Rank.LAST_RESORT:
            continue
        elif found:
            layout.findings.append(Finding(f"{label} fits {' and '.join(found)}; name it after one, suffix included."))
        else:
            layout.findings.append(Finding(f"{label} has no image; add the image or remove the label."))
    overruled = []
    for name, files in images.items():
        ranked = sorted(by_image[name], key=_precedence)
        if subsets.get(name) == "test" and all(label.origin == Origin.PREDICTION for label in ranked):
            continue
        try:
            layout.cases.append(replace(_case(name, files, ranked, yolo), subset=subsets.get(name, "")))
        except UserError as error:
            layout.findings.append(Finding(str(error)))
        else:
            overruled += [(ranked[0], other) for other in ranked[1:2] if _is_worth_a_note(other)]
    if overruled:
        used, other = overruled[0]
        more = f", and likewise for {len(overruled) - 1} more images" if len(overruled) > 1 else ""
        layout.findings.append(Finding(f"{used} is used in place of {other}{more}.", is_problem=False))
    return layout


def _precedence(label: Label) -> tuple[bool, bool, Origin, Rank]:
    return label.origin == Origin.PREDICTION, label.rank == Rank.LAST_RESORT, label.origin, label.rank


def _is_worth_a_note(overruled: Label) -> bool:
    return overruled.origin == Origin.PERSON and overruled.file.suffix.lower() != ".json"


def _case(name: str, files: tuple[Path, ...], ranked: Sequence[Label], yolo: YoloConfig | None) -> Case:
    if not ranked:
        raise UserError(f"{files[0]} has no label; add one (empty if it shows nothing) or move it.")
    label = ranked[0]
    suffix = label.file.suffix.lower()
    if label.origin == Origin.PREDICTION:
        raise only_predicted(files[0], label.file)
    equals = [other for other in ranked if _precedence(other) == _precedence(label)]
    if suffix == ".npy":
        raise UserError(
            f"{label} is not read, as such files can run code when opened; save the masks as images, "
            "in Cellpose with File > Save masks as PNG/tif or with --save_tif."
        )
    if len(equals) > 1 and label.origin == Origin.PERSON:
        raise UserError(f"{files[0]} has several labels, {' and '.join(map(str, equals))}; keep one.")
    annotations = label.annotations
    if annotations is None and suffix in (*SINGLE_IMAGE_SUFFIXES, ".json"):
        annotations = read_annotations(label.file, yolo)
    return replace(make_case(name, files, label.file, annotations), is_prediction=label.origin != Origin.PERSON)
