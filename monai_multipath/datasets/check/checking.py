"""The data check, which reads every file once and reports all that is wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.options import LabelKind
from ...io.annotations.classes import UNNAMED, values_by_name
from ...io.annotations.masks import MOST_CLASSES, decide_label_kind
from ...io.tables.names import full_names
from ...utils.errors import UserError
from ...utils.terminal import with_progress
from ..cases import DataLayout, Finding
from ..classes import number_classes
from ..duplicates import group_copies, roboflow_origin
from ..layouts import MaskQuality, read_layouts
from .checked import DataCheck
from .mask_faults import Fault, mask_faults
from .records import CaseSummary, examine, with_class_values

__all__ = ["CaseSummary", "DataCheck", "check_data", "check_layout"]


def check_data(
    folders: Sequence[Path],
    labels: LabelKind | None = None,
    masks: MaskQuality = "silver",
    only: Sequence[str] = (),
    scoring: bool = False,
) -> DataCheck:
    """Check a data set.

    Args:
        folders: its folders and data lists.
        labels: what the masks hold, only if the user stated it: labels that merely look wrong are then a note, not a
            problem. If objects have classes, ``instances`` and ``binary`` ignore them, and ``classes`` keeps them.
        masks: which of the Cell Tracking Challenge's masks to use.
        only: check just these images.
        scoring: the data is for evaluation, so repeated images are allowed, a model's own output is a problem, and
            ambiguous masks are taken for instances.

    Returns:
        The checked data set. Problems are listed in it, not raised.
    """
    return check_layout(read_layouts(folders, masks), labels, only, scoring)


def check_layout(
    layout: DataLayout, labels: LabelKind | None = None, only: Sequence[str] = (), scoring: bool = False
) -> DataCheck:
    """Check cases that are already listed.

    Args:
        layout: the cases.
        labels: as for :func:`check_data`.
        only: as for :func:`check_data`.
        scoring: as for :func:`check_data`.

    Returns:
        The checked data set.
    """
    records, findings, misfits = [], list(layout.findings), {}
    chosen = full_names(only, [case.name for case in layout.cases])
    for case in with_progress([case for case in layout.cases if case.name in chosen or not only], "Checking"):
        try:
            record, misfit = examine(case)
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
    if labels in (None, "classes") and any(record.classes or record.case.class_image for record in records):
        found = DataCheck(records, findings, "instances", [1], is_ct=layout.is_ct)
        return _with_object_classes(found, misfits, labels, scoring)
    values = sorted({value for record in records if record.mask for value in record.mask.values})
    if labels is None and layout.declares_classes and len(values) > 1 and not _must_be_instances(records):
        labels = "classes"
    kind, label_findings = _judge_labels(records, misfits, labels, scoring)
    findings += label_findings
    if kind == "classes" and (len(values) > MOST_CLASSES or any(record.mask is None for record in records)):
        needs = f"annotations that name them, or masks with at most {MOST_CLASSES} values"
        findings.append(Finding(f"Classes need {needs}; try --labels instances."))
    class_values = values if kind == "classes" and values else [1]
    return DataCheck(records, findings, kind, class_values, layout.class_names, layout.is_ct)


def _with_object_classes(
    found: DataCheck, misfits: dict[Path, Fault], stated: LabelKind | None, scoring: bool
) -> DataCheck:
    """Finish the check of labels whose objects have classes."""
    found = _with_unnamed_settled(found, stated)
    names = number_classes([record.case for record in found.records], [record.classes for record in found.records])
    masks = {record.case.mask: record.mask for record in found.records if record.case.mask and record.mask}
    # The option that a message suggests must keep the classes.
    way_past: LabelKind = "classes" if len(names) > 1 else "instances"
    faults = (misfits | mask_faults(masks, "instances")).values()
    found = replace(found, findings=found.findings + [fault.finding(way_past, bool(stated)) for fault in faults])
    if len(names) > MOST_CLASSES:
        message = f"The labels have {len(names)} classes, and a model can tell {MOST_CLASSES} apart"
        too_many = Finding(f"{message}; join some, or ignore them with --labels instances.")
        return found if scoring else replace(found, findings=[*found.findings, too_many])
    records = with_class_values(found.records, values_by_name(names, names))
    return replace(found, records=records, class_values=sorted(names) or [1], class_names=names)


def _with_unnamed_settled(found: DataCheck, stated: LabelKind | None) -> DataCheck:
    """Among named classes, drop a single numbered one, and report several as ambiguous."""
    keys = {key for record in found.records for key in record.classes}
    unnamed = {key for key in keys if isinstance(key, str) and UNNAMED.fullmatch(key)}
    if unnamed == keys:  # ImageJ's counters have nothing to do with another tool's numbers.
        unnamed = {key for key in unnamed if key.startswith("counter")}
    if not unnamed or unnamed == keys:
        return found
    if len(unnamed) > 1:
        file = next(record.case.label_file for record in found.records if unnamed & set(record.classes))
        fault = Fault(f"{file} only numbers its classes where other labels name theirs; name these too")
        return replace(found, findings=[*found.findings, fault.finding("classes", bool(stated))])
    (name,) = unnamed
    records = [
        replace(
            record,
            case=replace(
                record.case, annotations=record.case.annotations and record.case.annotations.without_class(name)
            ),
            classes=Counter({key: count for key, count in record.classes.items() if key != name}),
        )
        for record in found.records
    ]
    return replace(found, records=records)


def _must_be_instances(records: list[CaseSummary]) -> bool:
    return any(record.mask is None or record.case.markers for record in records)


def _judge_labels(
    records: list[CaseSummary], misfits: dict[Path, Fault], stated: LabelKind | None, scoring: bool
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


def _odd_ones_out(records: list[CaseSummary]) -> list[Finding]:
    def describe(record: CaseSummary) -> str:
        colours = "grey or RGB" if record.grey or record.rgb else f"{record.channels}-channel"
        return f"a {colours} {len(record.shape)}D image"

    usual = Counter(map(describe, records)).most_common(1)[0][0]
    return [
        Finding(f"{record.case.image[0]} is {describe(record)} where most are {usual}; convert or move it.")
        for record in records
        if describe(record) != usual
    ]


def _predictions(records: list[CaseSummary], scoring: bool) -> list[Finding]:
    files = [record.case.label_file for record in records if record.case.is_prediction]
    if not files:
        return []
    which = f"{files[0]} is" if len(files) == 1 else f"{files[0]} and {len(files) - 1} more labels are"
    if scoring:
        fix = "correct the predictions first, or score labels that were made without the model"
        return [Finding(f"{which} a model's unchanged output, which cannot score a model; {fix}.")]
    return [Finding(f"{which} a model's unchanged output, so a new model learns its mistakes.", is_problem=False)]


def _repeats(records: list[CaseSummary]) -> list[Finding]:
    findings, first = [], dict[str, CaseSummary]()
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
