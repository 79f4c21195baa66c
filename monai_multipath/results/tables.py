"""The tables of a results folder. All follow from its record, so they can be rebuilt at any time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..core.settings import Settings
from ..data.csv_files import csv_bytes
from ..data.masks import COLOUR_FLAG
from ..plates.bins import CLASS_NAMES, count_class
from ..plates.concentration import PlateCount, concentration
from ..plates.flags import OVERGROWN
from ..plates.sheet import Plating
from .record import Entry, Method, Record, Shared, now

OTHER_METHOD = "counted with another model or other settings"
SAMPLE_COLUMNS = {
    "cfu_per_ml": "value",
    "qualifier": "qualifier",
    "low_95": "low",
    "high_95": "high",
    "plates_used": "plates_used",
    "colonies": "colonies",
}


def stored_class_values(settings: Settings) -> np.ndarray:
    """Return the value that label files and tables give each class, background first. Colours are numbered."""
    values = settings.class_values
    return np.array([0, *values] if max(values) < COLOUR_FLAG else range(len(values) + 1), np.int32)


def count_columns(settings: Settings) -> list[str]:
    """List the columns of ``counts.csv``. They depend on the model alone."""
    classes = [f"count_class_{value}" for value in stored_class_values(settings)[1:]] * (settings.classes > 2)
    total = "total_area" if settings.spatial_dims == 2 else "total_volume"
    plate_class = ["class"] * bool(settings.dish_pixels)
    ends = ["count_low", "count_high"] * bool(settings.second_look)
    return ["image", "count", *plate_class, *classes, "flags", total, "mean_diameter", "unit", "error", *ends]


def count_row(
    name: str, objects: Mapping[str, Any], unit: str, flags: Sequence[str], columns: Sequence[str]
) -> dict[str, Any]:
    """Total an image's objects into its row of ``counts.csv``."""
    count, size = len(objects["object"]), "area" if "area" in objects else "volume"
    row = {
        "image": name,
        "count": count,
        "class": CLASS_NAMES[-1 if OVERGROWN in flags else count_class(count)],
        "flags": " | ".join(flags),
        f"total_{size}": float(np.sum(objects[size])),
        "mean_diameter": float(np.mean(objects["diameter"])) if count else None,
        "unit": unit,
    }
    for column in columns:
        if column.startswith("count_class_"):
            row[column] = int(np.equal(objects["class"], int(column.removeprefix("count_class_"))).sum())
    return {column: row[column] for column in columns if column in row}


def count_rows(entries: Sequence[Entry], shared: Shared) -> list[dict[str, Any]]:
    """Make the rows of ``counts.csv``, all with the same columns."""
    columns = dict.fromkeys([*shared.count_columns, *(column for entry in entries for column in entry.row)], "")
    rows = []
    for entry in entries:
        flags = " | ".join(flags_of(entry, shared))
        rows.append(columns | {"count": None} | entry.row | {"image": entry.name, "flags": flags, "error": entry.error})
    return rows


def flags_of(entry: Entry, shared: Shared) -> list[str]:
    """List an image's flags. A job that changes the model and is stopped leaves some results of the earlier one."""
    outdated = entry.method and shared.method.differences_from(entry.method)
    return entry.flags + [OTHER_METHOD] * bool(outdated)


def write_objects(path: Path, record: Record, entries: Iterable[Entry], shared: Shared) -> None:
    """Write ``objects.csv``, one image at a time."""
    with path.open("wb") as file:
        file.write(csv_bytes([["image", *shared.object_columns, "unit"]]))
        for entry in entries:
            objects = record.details(entry.name)["objects"] if entry.method else {}
            blank = [""] * len(objects.get("object", ()))
            lines = zip(*(objects.get(column, blank) for column in shared.object_columns), strict=True)
            file.write(csv_bytes((entry.name, *line, entry.row["unit"]) for line in lines))


def sample_rows(entries: Sequence[Entry], shared: Shared) -> list[dict[str, Any]]:
    """Make the rows of ``samples.csv``."""
    counted = {entry.name: entry for entry in entries if entry.method}
    samples: dict[str, list[Plating]] = defaultdict(list)
    for plating in shared.platings:
        samples[plating.sample].append(plating)
    rows: list[dict[str, Any]] = [row for row in shared.earlier_samples if row["sample"] not in samples]
    for sample, platings in samples.items():
        plates, flags = [], []
        for plating in platings:
            entry = counted.get(plating.image)
            flags += [f"{plating.image}: {flag}" for flag in (flags_of(entry, shared) if entry else ["has no count"])]
            if entry:
                count = int(str(entry.row["count"]))
                plates.append(PlateCount(count, plating.sample_millilitres, OVERGROWN in entry.flags))
        result = concentration(plates, shared.countable) if plates else None
        values = {column: getattr(result, name, None) for column, name in SAMPLE_COLUMNS.items()}
        rows.append({"sample": sample, **values, "result": str(result or ""), "flags": " | ".join(flags)})
    return rows


def run_summary(method: Method, entries: Iterable[Entry], **more: Any) -> dict[str, Any]:
    """Make the content of ``run.json``: what made the numbers, and from which files."""
    inputs = []
    for entry in entries:
        described = entry.model_dump(include={"name", "path", "sha256", "date", "version"})
        if entry.method and (entry.method.differences_from(method) or not entry.method.weights_sha256):
            described["made_with"] = entry.method.model_dump()
        inputs.append(described | ({"error": entry.error} if entry.error else {}))
    return {"date": now(), "version": __version__, **method.model_dump(), **more, "inputs": inputs}
