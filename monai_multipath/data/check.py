"""The data check: reads every file once and returns all that is wrong, with a summary of the rest."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.settings import LabelKind
from ..core.terminal import with_progress
from .annotations import Marks
from .duplicates import look_alikes, signature
from .images import ITK, NIFTI, read_image, suffix_of
from .intensity import levels_of
from .layouts import Case, Finding, MaskQuality, read_layouts
from .masks import MOST_CLASSES, MaskSummary, decide_label_kind, read_mask, summarise_mask
from .names import full_names
from .picture import Picture


@dataclass(frozen=True)
class Record:
    """What planning needs to know of one case, without its pixels."""

    case: Case
    shape: tuple[int, ...]
    affine: np.ndarray
    channels: int
    rgb: bool
    grey: bool
    contrast: float
    """The image's range over its noise."""
    image_digest: str
    label_digest: str
    signature: np.ndarray
    mask: MaskSummary | None
    diameter: float
    """Of the median object in pixels, or 0 if it is not known."""
    unit: str = ""


@dataclass(frozen=True)
class DataCheck:
    records: list[Record]
    findings: list[Finding]
    labels: LabelKind
    class_values: list[int]
    class_names: dict[int, str] = field(default_factory=dict)
    is_ct: bool = False

    @property
    def problems(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.is_problem]

    def object_count(self, record: Record) -> int:
        if record.mask is None:
            return record.case.marks.total if record.case.marks else 0
        return record.mask.ids if self.labels == "instances" else record.mask.pieces

    def summary(self) -> str:
        if not self.records:
            return "No usable images."
        shapes = sorted({record.shape for record in self.records}, key=np.prod)
        sizes = " to ".join(dict.fromkeys(" x ".join(map(str, shape)) for shape in (shapes[0], shapes[-1])))
        counts = [self.object_count(record) for record in self.records]
        diameters = [record.diameter for record in self.records if record.diameter]
        across = f", typically {np.median(diameters):.0f} px across" if diameters else ""
        return (
            f"{len(self.records)} images of {sizes} px; labels are {self.labels}; "
            f"{sum(counts)} objects, {min(counts)} to {max(counts)} an image{across}."
        )

    def require_clean(self) -> None:
        problems = self.problems
        if len(problems) > 1:
            raise UserError(f"The data has {len(problems)} problems:\n" + "\n".join(f"- {p}" for p in problems))
        if problems:
            raise UserError(problems[0])


def check_data(
    folders: Sequence[Path],
    labels: LabelKind | None = None,
    masks: MaskQuality = "silver",
    only: Sequence[str] = (),
    scoring: bool = False,
) -> DataCheck:
    """Check a data set, or ``only`` some of its images.

    If it is only for ``scoring``, repeated images do no harm, and a model of one class makes unclear labels instances.
    """
    layout = read_layouts(folders, masks)
    records, findings = [], list(layout.findings)
    chosen = full_names(only, [case.name for case in layout.cases])
    for case in with_progress([case for case in layout.cases if case.name in chosen or not only], "Checking"):
        try:
            records.append(_record(case))
        except UserError as error:
            findings.append(Finding(str(error)))
    if not records:
        return DataCheck([], findings, labels or "instances", [1])
    findings += _odd_ones_out(records)
    if not scoring:
        findings += _repeats(records)
        records = _group_look_alikes(records, findings)
    summaries = [record.mask for record in records if record.mask]
    values = sorted({value for summary in summaries for value in summary.values})
    if labels is None and (len(summaries) < len(records) or any(record.case.markers for record in records)):
        labels = "instances"
    if labels is None and layout.declares_classes and len(values) > 1:
        labels = "classes"
    try:
        labels = labels or decide_label_kind(summaries, len(records[0].shape))
    except UserError as error:
        findings += [] if scoring else [Finding(str(error))]
    if labels == "classes" and (len(values) > MOST_CLASSES or len(summaries) < len(records)):
        findings.append(Finding(f"Classes need masks with at most {MOST_CLASSES} values; try --labels instances."))
    class_values = values if labels == "classes" and values else [1]
    return DataCheck(records, findings, labels or "instances", class_values, layout.class_names, layout.is_ct)


def _record(case: Case) -> Record:
    picture = read_image(case.image)
    summary = None
    if case.mask:
        mask = read_mask(case.mask)
        _require_same_grid(case.image[0], picture, case.mask, mask)
        summary = summarise_mask(mask.pixels[0], case.mask)
        diameter, label_digest = summary.diameter, _digest(mask.pixels)
        if case.markers:
            markers = read_mask(case.markers)
            _require_same_grid(case.image[0], picture, case.markers, markers)
            label_digest += _digest(markers.pixels)
    else:
        marks = case.marks or Marks()
        extents = _checked_extents(case.image[0], picture, marks)
        sides = (extents[:, 2:] - extents[:, :2]).mean(axis=1)
        diameter, label_digest = float(np.median(sides)) if len(sides) else 0, _digest(extents) + str(marks.total)
    grey = picture.is_grey
    pixels = picture.pixels[:1] if grey else picture.pixels
    levels = levels_of(pixels)
    contrast = (levels.high - levels.low) / levels.noise if levels.noise else np.inf
    return Record(
        case, picture.shape, picture.affine, len(picture.pixels), picture.rgb, grey, contrast,
        _digest(pixels), label_digest, signature(pixels), summary, diameter, picture.unit,
    )  # fmt: skip


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).data).hexdigest() + str(array.shape)


def _require_same_grid(image_path: Path, image: Picture, mask_path: Path, mask: Picture) -> None:
    if image.shape != mask.shape:
        raise UserError(
            f"{image_path} has size {image.shape} but its label {mask_path} has {mask.shape}; export them alike."
        )
    placed = all(path.is_dir() or suffix_of(path) in (*NIFTI, *ITK) for path in (image_path, mask_path))
    if placed and not np.allclose(image.affine, mask.affine, rtol=1e-3, atol=0.01 * min(image.spacing)):
        raise UserError(
            f"{image_path} and its label {mask_path} differ in spacing, origin or direction; "
            "resample the label onto the image."
        )


def _checked_extents(path: Path, picture: Picture, marks: Marks) -> np.ndarray:
    if len(picture.shape) != 2 and marks.count is None:
        raise UserError(f"{path} is a volume, which needs a label image; boxes, dots and polygons are for 2D.")
    if marks.shape and tuple(marks.shape) != picture.shape:
        raise UserError(
            f"{path} has size {picture.shape} when upright but was annotated at {marks.shape}; annotate it as it is."
        )
    extents = marks.in_pixels(picture.shape).extents()
    centres = (extents[:, :2] + extents[:, 2:]) / 2
    outside = ((centres < -1) | (centres > np.array(picture.shape[::-1][:2]) + 1)).any(axis=1).sum()
    if outside:
        raise UserError(f"{path} has {outside} marks outside the image; give positions in pixels of the upright image.")
    if len(extents) and extents.max() <= 1:
        raise UserError(f"{path} has all its marks within one pixel; give positions in pixels, not shares of its size.")
    return extents


def _odd_ones_out(records: list[Record]) -> list[Finding]:
    def describe(record: Record) -> str:
        colours = "grey or RGB" if record.grey or record.rgb else f"{record.channels}-channel"
        return f"a {colours} {len(record.shape)}D image"

    usual = Counter(map(describe, records)).most_common(1)[0][0]
    return [
        Finding(f"{record.case.image[0]} is {describe(record)} where most are {usual}; convert or move it.")
        for record in records
        if describe(record) != usual
    ]


def _repeats(records: list[Record]) -> list[Finding]:
    first: dict[str, Record] = {}
    return [
        Finding(
            f"{record.case.image[0]} is the same image as {original.case.image[0]}, "
            "which would leak into validation; remove one."
        )
        for record in records
        if (original := first.setdefault(record.image_digest, record)) is not record and record.signature.any()
    ]


def _group_look_alikes(records: list[Record], findings: list[Finding]) -> list[Record]:
    records = list(records)
    for earlier, later in look_alikes([record.signature for record in records]):
        one, other = records[earlier], records[later]
        if one.case.frame is None and other.case.frame is None and one.image_digest != other.image_digest:
            records[later] = replace(other, case=replace(other.case, group=one.case.group))
            message = f"{other.case.name} looks like a copy of {one.case.name}; they stay on one side of every split."
            findings.append(Finding(message, is_problem=False))
    return records
