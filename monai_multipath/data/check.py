"""The data check: reads every file once and returns all that is wrong, with a summary of the rest."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError, counted
from ..core.options import LabelKind
from ..core.terminal import with_progress
from .cases import Case, Finding, Layout, read_case_mask
from .duplicates import group_copies, roboflow_origin, signature
from .images import ITK, NIFTI, read_image, suffix_of
from .intensity import levels_of
from .layouts import MaskQuality, read_layouts
from .marks import Marks
from .mask_faults import Fault, mask_faults
from .masks import MOST_CLASSES, MaskSummary, decide_label_kind, read_mask, summarise_mask
from .names import full_names
from .picture import Picture
from .placement import checked_extents, mark_fault, mask_fault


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
    """What the data check read of a data set, and what it found wrong."""

    records: list[Record]
    findings: list[Finding]
    labels: LabelKind
    class_values: list[int]
    class_names: dict[int, str] = field(default_factory=dict)
    is_ct: bool = False

    @property
    def problems(self) -> list[str]:
        """The findings that stop a training."""
        return [finding.message for finding in self.findings if finding.is_problem]

    def object_count(self, record: Record) -> int:
        """Count the objects in one image's label."""
        if record.mask is None:
            return record.case.marks.total if record.case.marks else 0
        return record.mask.ids if self.labels == "instances" else record.mask.pieces

    def summary(self) -> str:
        """Describe the data set in one sentence."""
        if not self.records:
            return "No usable images."
        shapes = sorted({record.shape for record in self.records}, key=np.prod)
        sizes = " to ".join(dict.fromkeys(" x ".join(map(str, shape)) for shape in (shapes[0], shapes[-1])))
        counts = [self.object_count(record) for record in self.records]
        diameters = [record.diameter for record in self.records if record.diameter]
        across = f", typically {np.median(diameters):.0f} px across" if diameters else ""
        return (
            f"{counted(len(self.records), 'image')} of {sizes} px; labels are {self.labels}; "
            f"{sum(counts)} objects, {min(counts)} to {max(counts)} an image{across}."
        )

    def require_clean(self) -> None:
        """Raise ``UserError`` with every problem, if there is any."""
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

    Give ``labels`` only if the user stated them: labels that merely look wrong are then a note, not a problem.
    If the data is only for ``scoring``, repeated images do no harm, a model's own output is no truth, and a model of
    one class makes unclear labels instances.
    """
    return check_layout(read_layouts(folders, masks), labels, only, scoring)


def check_layout(
    layout: Layout, labels: LabelKind | None = None, only: Sequence[str] = (), scoring: bool = False
) -> DataCheck:
    """Check cases that are listed already, as :func:`check_data` does."""
    records, findings, misfits = [], list(layout.findings), {}
    chosen = full_names(only, [case.name for case in layout.cases])
    for case in with_progress([case for case in layout.cases if case.name in chosen or not only], "Checking"):
        try:
            record, misfit = _examine(case)
        except UserError as error:
            findings.append(Finding(str(error)))
            continue
        records.append(record)
        if misfit:
            misfits[case.mask or case.image[0]] = misfit
    if not records:
        return DataCheck([], findings, labels or "instances", [1])
    findings += _odd_ones_out(records) + _predictions(records, scoring)
    if not scoring:
        findings += _repeats(records)
        cases, notes = group_copies([record.case for record in records], [record.signature for record in records])
        records = [replace(record, case=case) for record, case in zip(records, cases, strict=True)]
        findings += notes
    values = sorted({value for record in records if record.mask for value in record.mask.values})
    if labels is None and layout.declares_classes and len(values) > 1 and not _must_be_instances(records):
        labels = "classes"
    kind, label_findings = _judge_labels(records, misfits, labels, scoring)
    findings += label_findings
    if kind == "classes" and (len(values) > MOST_CLASSES or any(record.mask is None for record in records)):
        findings.append(Finding(f"Classes need masks with at most {MOST_CLASSES} values; try --labels instances."))
    class_values = values if kind == "classes" and values else [1]
    return DataCheck(records, findings, kind, class_values, layout.class_names, layout.is_ct)


def _must_be_instances(records: list[Record]) -> bool:
    return any(record.mask is None or record.case.markers for record in records)


def _judge_labels(
    records: list[Record], misfits: dict[Path, Fault], stated: LabelKind | None, scoring: bool
) -> tuple[LabelKind, list[Finding]]:
    """Decide what kind the labels are, and find those that cannot be meant as that kind."""
    summaries = {record.case.mask: record.mask for record in records if record.case.mask and record.mask}
    kind, unclear = stated or ("instances" if _must_be_instances(records) else None), []
    try:
        kind = kind or decide_label_kind(list(summaries.values()), len(records[0].shape))
    except UserError as error:
        kind, unclear = ("instances", []) if scoring else (None, [Finding(str(error))])
    wrong_values = mask_faults(summaries, kind)
    # The regions of classes are not objects that could be missed, and wrong values explain any misfit.
    faults = wrong_values if kind == "classes" else misfits | wrong_values
    kind = kind or "instances"
    findings = [fault.finding(kind, is_stated=stated is not None) for fault in faults.values()]
    return kind, findings if wrong_values else findings + unclear


def _examine(case: Case) -> tuple[Record, Fault | None]:
    """Read a case, and compare its labels with its image."""
    picture, image = read_image(case.image), case.image[0]
    summary, misfit = None, None
    if case.mask:
        mask = read_case_mask(case, picture)
        _require_same_grid(image, picture, case.mask, mask)
        summary = summarise_mask(mask.pixels[0], case.mask)
        diameter, label_digest = summary.diameter, _digest(mask.pixels)
        if case.markers:
            markers = read_mask(case.markers)
            _require_same_grid(image, picture, case.markers, markers)
            label_digest += _digest(markers.pixels)
        else:
            misfit = mask_fault(case.mask, image, picture, mask.pixels[0], diameter)
    else:
        marks, file = (case.marks or Marks()).on(picture), case.label_file or image
        extents = checked_extents(file, image, picture, marks)
        sides = (extents[:, 2:] - extents[:, :2]).mean(axis=1)
        diameter, label_digest = float(np.median(sides)) if len(sides) else 0, _digest(extents) + str(marks.total)
        misfit = mark_fault(file, image, picture, extents, covers_all=not (marks.crowds or marks.regions))
    grey = picture.is_grey
    pixels = picture.pixels[:1] if grey else picture.pixels
    levels = levels_of(pixels)
    contrast = (levels.high - levels.low) / levels.noise if levels.noise else np.inf
    record = Record(
        case, picture.shape, picture.affine, len(picture.pixels), picture.rgb, grey, contrast,
        _digest(pixels), label_digest, signature(pixels), summary, diameter, picture.unit,
    )  # fmt: skip
    return record, misfit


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


def _predictions(records: list[Record], scoring: bool) -> list[Finding]:
    files = [record.case.label_file for record in records if record.case.is_prediction]
    if not files:
        return []
    which = f"{files[0]} is" if len(files) == 1 else f"{files[0]} and {len(files) - 1} more labels are"
    if scoring:
        fix = "correct the predictions first, or score labels that were made without the model"
        return [Finding(f"{which} a model's unchanged output, which cannot score a model; {fix}.")]
    return [Finding(f"{which} a model's unchanged output, so a new model learns its mistakes.", is_problem=False)]


def _repeats(records: list[Record]) -> list[Finding]:
    findings, first = [], dict[str, Record]()
    for record in records:
        original = first.setdefault(record.image_digest, record)
        origin = roboflow_origin(record.case.name)
        # Roboflow's random versions of an image are often equal, and stay together anyway.
        if (
            original is record
            or not record.signature.any()
            or (origin and origin == roboflow_origin(original.case.name))
        ):
            continue
        same = f"{record.case.image[0]} is the same image as {original.case.image[0]}"
        findings.append(Finding(f"{same}, which would leak into validation; remove one."))
    return findings
