"""The tables of a results folder. All follow from its record, so they can be rebuilt at any time."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from .. import __version__
from ..core.settings import Settings
from ..core.steps import STEP_COLUMNS, steps_of
from ..io.annotations.masks import stored_values
from ..io.tables.csv_writer import csv_bytes
from ..measure.coverage import Coverage
from ..measure.filters import FILTER_NAMES, ObjectFilter
from ..measure.intensities import Channel
from ..measure.regions import Layout, Region
from ..measure.segmentation import Segmentation
from ..measure.shapes import places_of
from .record import Entry, Method, Shared, flags_in, notes_in, now

OTHER_METHOD = "counted with another model or other settings"
NOTHING_FOUND = "nothing found"
BY_COLOUR, THRESHOLD = "count_colour_", "threshold_"
PLACE_COLUMNS = ("condition", "plate", "well", "site", "region", "frame", "seconds")
RANGE = ("count_low", "count_high")
_AVERAGED = ("ring_ratio_", "nucleus_ratio_", "foci_")
Conditions = Mapping[tuple[str, str], str]
"""The condition of an image's key and a region, which is empty for all of the image."""
REVIEW_COLUMNS = ("model_count", "counted_by", "reviewed", "notes")


def stored_class_values(settings: Settings) -> np.ndarray:
    """Number a model's classes as label files and tables do.

    Args:
        settings: the model's settings.

    Returns:
        Each class's value, background first.
    """
    return np.array([0, *stored_values(settings.class_values)], np.int32)


def count_columns(settings: Settings) -> list[str]:
    """List the columns of ``counts.csv``. Those of regions, frames, colours and channels come on top.

    Args:
        settings: the model's settings.

    Returns:
        Their names in order.
    """
    classes = [f"count_class_{value}" for value in stored_class_values(settings)[1:]] * (settings.classes > 2)
    total = "total_area" if settings.spatial_dims == 2 else "total_volume"
    of_steps = [column for step, own in STEP_COLUMNS.items() if step in steps_of(settings) for column in own]
    ends = list(RANGE) * bool(settings.classifier)
    ends += ["scale_diameter"] * settings.finds_scale + ["covered_share"] * (settings.spatial_dims == 2)
    return ["image", "count", *of_steps, *classes, "flags", total, "mean_diameter", "unit", "error", *ends]


def filter_in_words(row: Mapping[str, Any]) -> str:
    """Describe the filter that a row was counted with.

    Args:
        row: an image's or a region's row of ``counts.csv``.

    Returns:
        A phrase, which is empty without a filter.
    """
    return ObjectFilter.of(row).in_words(row["unit"])


def count_row(
    name: str, objects: Mapping[str, Any], unit: str, flags: Sequence[str], columns: Sequence[str]
) -> dict[str, Any]:
    """Total some objects.

    Args:
        name: the image's name.
        objects: columns of ``objects.csv``.
        unit: the unit of the objects' lengths.
        flags: the row's flags.
        columns: the columns of ``counts.csv`` that the model's results all have.

    Returns:
        A row of ``counts.csv``.
    """
    count, size = len(objects["object"]), "area" if "area" in objects else "volume"
    row: dict[str, Any] = {"image": name, "count": count}
    for column in columns:
        if column.startswith("count_class_"):
            row[column] = int(np.equal(objects["class"], int(column.removeprefix("count_class_"))).sum())
    row |= {
        "flags": " | ".join(flags),
        f"total_{size}": float(np.sum(objects[size])),
        "mean_diameter": float(np.mean(objects["diameter"])) if count else None,
        "unit": unit,
    }
    groups = Counter(map(str, objects.get("colour_group", ())))
    row |= {f"{BY_COLOUR}{name}": groups[name] for name in sorted(groups) if name}
    for column in objects:
        if column.startswith("positive_"):
            row[column.replace("_", "_share_")] = _mean(objects[column])
        elif column == "dab_grade":
            row["h_score"] = _mean(100 * np.asarray(objects[column]))
        elif column.startswith(_AVERAGED):
            row[f"mean_{column}"] = _mean(objects[column])
        elif column.startswith("mean_intensity_") and (column.endswith("dab") or "ring_intensity_1" in objects):
            row[column] = _mean(objects[column])
    return row


def _mean(values: Any) -> float | None:
    known = np.asarray(values, float)
    return float(np.nanmean(known)) if np.isfinite(known).any() else None


def image_row(entry: Entry, result: Segmentation, seconds: float | None, columns: Sequence[str]) -> dict[str, Any]:
    """Gather what ``counts.csv`` says of an image that does not follow from its objects.

    Args:
        entry: the image's entry.
        result: the image's result.
        seconds: a frame's time, if it is known.
        columns: the columns of ``counts.csv`` that the model's results all have.

    Returns:
        A row for :func:`total_rows` to complete.
    """
    row: dict[str, Any] = {"image": entry.image, "unit": result.unit, "flags": " | ".join(result.flags)}
    known = dict(zip(RANGE, result.count_range or (None, None), strict=True)) | {
        "scale_diameter": result.scale_diameter
    }
    row |= {column: value for column, value in known.items() if column in columns}
    given = {"frame": entry.frame, "seconds": seconds if entry.frame else None, "ring_width": result.ring}
    row |= {column: value for column, value in given.items() if value is not None}
    return row | {f"{THRESHOLD}{channel}": value for channel, value in in_order(result.thresholds).items()}


def in_order(thresholds: Mapping[Channel, float]) -> dict[Channel, float]:
    """Sort thresholds by their channels.

    Args:
        thresholds: by channel.

    Returns:
        The same, with a stain's after the numbered channels'.
    """
    return dict(sorted(thresholds.items(), key=lambda pair: str(pair[0]).zfill(3)))


def total_rows(
    whole: Mapping[str, Any],
    objects: Mapping[str, Any],
    columns: Sequence[str],
    layout: Layout,
    anchors: np.ndarray | None = None,
    coverage: Coverage | None = None,
    exclusions: Sequence[Any] = (),
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Total an image's objects into one row, and into one for each region if it has regions.

    Args:
        whole: the image's row, of which :func:`image_row` gives enough.
        objects: the columns of ``objects.csv``.
        columns: those of ``counts.csv`` that the model's results all have.
        layout: the image's parts and their division.
        anchors: where the model found objects, if that differs from ``objects``.
        coverage: the area that cells or growth cover, if it is known.
        exclusions: the areas in which nothing counts, each as points of x and y.

    Returns:
        The image's row, and its regions' rows.
    """
    common = {column: value for column, value in whole.items() if not column.startswith(BY_COLOUR)}
    table = {column: np.asarray(values) for column, values in objects.items()}
    regions, found = layout.divide(places_of(table), anchors)

    shares = coverage and coverage.shares(layout, regions, [np.array(area)[:, ::-1] - 0.5 for area in exclusions])

    def row_of(chosen: np.ndarray, region: Region | None, place: int = 0) -> dict[str, Any]:
        own = {column: values[chosen] for column, values in table.items()}
        row = common | count_row(common["image"], own, common["unit"], flags_in(common), columns)
        row |= {"covered_share": shares[place]} if shares else {}
        if region:  # The image's range says nothing of one region.
            row |= {"region": region.name} | {end: None for end in RANGE if end in columns}
        return layout.annotated(row, region, own["pixels"])

    rows = [
        row_of(found == index, region, index + 1) for index, region in enumerate(regions if regions[0].name else ())
    ]
    return row_of(found >= 0, None), rows


def count_rows(entries: Sequence[Entry], shared: Shared, conditions: Conditions | None = None) -> list[dict[str, Any]]:
    """Make the rows of ``counts.csv``, all with the same columns.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.
        conditions: those of the images, if a sheet gives any.

    Returns:
        A row for each image, or for each of its regions.
    """
    has_plates = len({entry.plate for entry in entries if entry.well}) > 1
    rows = [
        row
        | {"image": entry.image, "count": row.get("count"), "flags": " | ".join(flags_of(entry, shared, row))}
        | {"error": entry.error}
        | ({"frame": entry.frame} if entry.frame else {})
        | ({"plate": entry.plate} if has_plates else {})
        | ({"well": entry.well} if entry.well else {})
        | ({"site": entry.site} if entry.site is not None else {})
        | ({"condition": _condition(conditions, entry, row.get("region", ""))} if conditions else {})
        for entry in entries
        for row in entry.rows
    ]
    present, colours = dict.fromkeys(column for row in rows for column in row), colour_columns(entries, shared)
    first = ["image", "count", *(column for column in PLACE_COLUMNS if column in present)]
    others = [column for column in present if not column.startswith(BY_COLOUR)]
    columns = dict.fromkeys([*first, *shared.count_columns, *REVIEW_COLUMNS, *others, *colours], "")
    return [
        columns | dict.fromkeys(colours, 0 if is_sorted(row) else "") | {k: v for k, v in row.items() if k in columns}
        for row in rows
    ]


def _condition(conditions: Conditions, entry: Entry, region: str) -> str:
    return conditions.get((entry.key, region)) or conditions.get((entry.key, ""), "")


def note_rows(entries: Sequence[Entry], shared: Shared) -> list[dict[str, Any]]:
    """Make the rows of ``notes.csv``.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        The files and lines that were passed over, and then each image's notes.
    """
    rows = [
        {"image": "", "kind": note.kind, "note": note.text, "flag": int(note.is_flag)} for note in shared.passed_over
    ]
    for entry in entries:
        kinds: dict[str, str] = {note.text: note.kind for note in entry.notes}
        for texts, usual, is_flag in ((flags_of(entry, shared), "doubt", 1), (notes_in(entry.row), "dropped", 0)):
            rows += [{"image": entry.name, "kind": kinds.get(t, usual), "note": t, "flag": is_flag} for t in texts]
    return rows


def colour_columns(entries: Sequence[Entry], shared: Shared) -> list[str]:
    """List the columns that count by colour.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        Their names. There are none unless colours were asked for, or a photo has two.
    """
    wanted: Any = shared.method.options.get("colours") or []
    found = [[column for column in entry.row if column.startswith(BY_COLOUR)] for entry in entries]
    if not wanted and all(len(columns) < 2 for columns in found):
        return []
    return list(dict.fromkeys([*(BY_COLOUR + name for name in wanted), *sorted(set().union(*found))]))


def is_sorted(row: Mapping[str, Any]) -> bool:
    """Tell whether a row is counted by colour.

    Args:
        row: an image's or a region's row of ``counts.csv``.

    Returns:
        False for a grey photo, which cannot be said to have no objects of a colour.
    """
    return row.get("count") == 0 or any(column.startswith(BY_COLOUR) for column in row)


def flags_of(entry: Entry, shared: Shared, row: Mapping[str, Any] | None = None) -> list[str]:
    """List an image's flags, with one for a result that a stopped job left from an earlier model.

    Args:
        entry: the image's entry.
        shared: what the folder's images have in common.
        row: one of its regions' rows, for that region's flags.

    Returns:
        Their texts, each once.
    """
    outdated = entry.method and shared.method.differences_from(entry.method)
    return list(dict.fromkeys(flags_in(row or entry.row) + [OTHER_METHOD] * bool(outdated)))


def object_columns(entries: Sequence[Entry], shared: Shared, more: Sequence[str] = ()) -> list[str]:
    """List the columns of ``objects.csv``, which follow from the images' channels, axes and regions.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.
        more: the columns that follow from the folder as a whole, such as ``condition`` and ``track``.

    Returns:
        Their names in order.
    """
    places = [name for name in more if name in PLACE_COLUMNS] + ["well"] * any(entry.well for entry in entries)
    places += [name for name in ("region", "frame") if any(name in row for entry in entries for row in entry.rows)]
    own = dict.fromkeys(column for entry in entries for column in entry.columns)
    usual = [
        column for column in shared.object_columns if column in own or not own or not all(e.columns for e in entries)
    ]
    return list(dict.fromkeys(["image", *places, *usual, "unit", *own, *more]))


def object_lines(
    entry: Entry, objects: Mapping[str, list[Any]], columns: Sequence[str], conditions: Conditions
) -> bytes:
    """Write one image's lines of ``objects.csv``.

    Args:
        entry: the image's entry.
        objects: columns of ``objects.csv``.
        columns: what :func:`object_columns` returned.
        conditions: those of the folder's images.

    Returns:
        The encoded lines, without a heading.
    """
    common = {"image": entry.image, "frame": entry.frame or "", "well": entry.well, "unit": entry.row["unit"]}
    if conditions:
        regions = objects.get("region") or [""] * len(objects["object"])
        objects = {**objects, "condition": [_condition(conditions, entry, region) for region in regions]}
    cells = (objects.get(column) or [common.get(column, "")] * len(objects["object"]) for column in columns)
    return csv_bytes(zip(*cells, strict=True))


def without_folders(error: str, entry: Entry) -> str:
    """Name the file in an error as its job did, since results are sent to others.

    Args:
        error: the message.
        entry: the image's entry.

    Returns:
        The message without absolute paths.
    """
    if not error:
        return ""
    file = re.escape(PureWindowsPath(entry.path or entry.image).name)
    name = (entry.given_name or entry.image).rpartition("#")[0] if entry.scene else entry.given_name or entry.image
    error = re.sub(rf"^(Cannot read (?:frame \d+ of )?).*?{file}(?=[:#])", lambda found: found[1] + name, error)
    return re.sub(r"(?<=[ '(])(?:[A-Za-z]:)?[/\\](?:[^/\\:;\n]+[/\\])+", "", error)


def run_summary(method: Method, entries: Iterable[Entry], **more: Any) -> dict[str, Any]:
    """Make the content of ``run.json``: what made the numbers, and from which files.

    It is meant to be sent on, so a file's path starts at the input that it was found in.

    Args:
        method: the latest job's method.
        entries: the folder's images, as they stand.
        more: further top-level keys.

    Returns:
        What JSON can hold.
    """
    inputs = []
    for entry in entries:
        described = {"name": entry.name, "path": entry.given_name or entry.image}
        described |= entry.model_dump(include={"sha256", "date", "version"})
        more_of_it: dict[str, Any] = {"error": without_folders(entry.error, entry)} if entry.error else {}
        if entry.method and (entry.method.differences_from(method) or not entry.method.weights_sha256):
            more_of_it["made_with"] = _portable(entry.method)
        if "filtered_out" in entry.row:
            names = (*FILTER_NAMES, "unit", "filtered_out")
            more_of_it["filter"] = {name: entry.row[name] for name in names if name in entry.row}
        notes = [*entry.flags, *notes_in(entry.row)]
        inputs.append(described | more_of_it | ({"notes": notes} if notes else {}))
    return {"date": now(), "version": __version__, **_portable(method), **more, "inputs": inputs}


def _portable(method: Method) -> dict[str, Any]:
    """A file of regions, or a path that a config was given, is named without its folders."""
    options = {
        name: PureWindowsPath(value).name if isinstance(value, str) and PureWindowsPath(value).root else value
        for name, value in method.options.items()
    }
    return method.model_dump() | {"options": options}
