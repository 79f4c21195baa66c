"""Giving a record to a results folder of format version 1, which stored only its tables and its page."""

import csv
import itertools
import re
from collections.abc import Iterator
from datetime import datetime
from html import unescape
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.installed import SHIPPED_MODELS
from ..data.csv_files import FORMULA_STARTS
from .folder import ResultsFolder
from .record import Entry, Method, Record, Shared
from .tables import count_row

VERSION = "0.2.0"
TEXT_COLUMNS = {"image", "flags", "unit", "error", "sample", "qualifier", "result"}


def migrate(folder: ResultsFolder, record: Record, expected: Shared) -> None:
    """Store what the folder's own files say as its record. Nothing that is there is changed.

    ``expected`` describes the job that is about to add to the folder, and fills in what its files no longer tell.
    """
    page = (folder.path / "report.html").read_text("utf-8") if folder.is_ours("report.html") else ""
    cards = dict(_cards(page))
    if not folder.is_ours("objects.csv") or not (page or folder.is_ours("counts.csv")):
        raise UserError(
            f"{folder.path} is from version {VERSION}, and its tables, which are all that it stored, were changed or "
            "removed; choose another folder."
        )
    counts = {row["image"]: row for row in _rows(folder, "counts.csv")}
    named = re.search(r'id="summary">The model (.*) counted', page)
    model = unescape(named[1]) if named else expected.method.model
    method = Method(model={bundle.name: name for name, bundle in SHIPPED_MODELS.items()}.get(model, model))
    columns = list(next(iter(counts.values()))) if counts else expected.count_columns
    date = datetime.fromtimestamp((folder.path / "objects.csv").stat().st_mtime).astimezone()
    positions = {name: position for position, name in enumerate(counts or cards)}

    def store(name: str, rows: list[dict[str, Any]]) -> None:
        card = cards.get(name, {"flags": [], "unit": "px", "view": {}})
        objects = {column: [row[column] for row in rows] for column in (rows[0] if rows else expected.object_columns)}
        objects = {column: values for column, values in objects.items() if column not in ("image", "unit")}
        row = counts.get(name) or count_row(name, objects, card["unit"], card["flags"], columns)
        error = row.get("error", "") if counts else "" if card["view"] else card["flags"][0]
        entry = Entry(
            name=name,
            position=positions.pop(name),
            date=date.isoformat(timespec="seconds"),
            version=VERSION,
            method=None if error else method,
            row={} if error else row,
            files=[file for file in _possible_files(name) if folder.was_written(file)],
            error=error,
        )
        record.save(entry, {"objects": objects, "view": card["view"]})

    for name, rows in itertools.groupby(_rows(folder, "objects.csv"), key=lambda row: row["image"]):
        store(name, list(rows))
    for name in list(positions):
        store(name, [])
    samples = list(_rows(folder, "samples.csv"))
    record.save_shared(expected.model_copy(update={"method": method, "earlier_samples": samples}))


def _possible_files(name: str) -> list[str]:
    labels = [f"labels/{name}{suffix}" for suffix in (".tif", ".nii.gz", ".nrrd", "")]
    return [*labels, f"rois/{name}.zip", f"geojson/{name}.geojson"]


def _rows(folder: ResultsFolder, name: str) -> Iterator[dict[str, Any]]:
    """Read one of our own tables, with numbers as numbers. A table that a person changed gives no rows."""
    if folder.is_ours(name):
        with Path(folder.path, name).open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                yield {column: _value(column, cell) for column, cell in row.items()}


def _value(column: str, cell: str) -> Any:
    if column in TEXT_COLUMNS:
        return cell[1:] if cell.startswith("'") and cell[1:].lstrip(" ").startswith(FORMULA_STARTS) else cell
    if re.fullmatch(r"-?\d+", cell):
        return int(cell)
    return float(cell) if re.fullmatch(r"[-+.\de]+", cell) else cell or None


def _cards(page: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each image's name, with the flags, the unit and the picture that the page shows for it."""
    for figure in re.findall(r"<figure .*?</figure>", page, re.DOTALL):
        said = {name: unescape(value) for name, value in re.findall(r'(data-\w+|width|height)="([^"]*)"', figure)}
        view: dict[str, Any] = dict(zip(("photo", "outlines"), re.findall(r'src="([^"]*)"', figure), strict=False))
        if view:
            view |= {"size": [int(said["width"]), int(said["height"])], "objects": said["data-objects"]}
        flags = [unescape(flag) for flag in re.findall(r"<mark>(.*?)</mark>", figure, re.DOTALL)]
        yield said["data-name"], {"flags": flags, "unit": said.get("data-unit", "px"), "view": view}
