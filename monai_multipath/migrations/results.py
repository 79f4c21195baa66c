"""Results of earlier formats: version 1 stored only its tables and its page, and version 2 no geometry."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np
from skimage import measure

from ..apps.colonies.cfu.shared import PlateShared
from ..apps.colonies.detection.dish import DISH_MM, Dish
from ..apps.colonies.detection.vessels import find_dish
from ..apps.colonies.layout import PlateLayout, Vessel, plate_class
from ..core.installed import SHIPPED_MODELS
from ..io.images.files import read_image
from ..io.images.picture import Picture
from ..io.tables.csv_writer import FORMULA_STARTS
from ..measure.shapes import table_columns
from ..results.folder import ResultsFolder
from ..results.geometry import MOST_OBJECTS, Geometry
from ..results.record import Entry, Method, Record, Shared
from ..results.tables import count_row
from ..utils.errors import UserError
from ..utils.slabs import sums_by_label
from .records import FORMAT_1_VERSION as VERSION

TEXT_COLUMNS = {"image", "flags", "unit", "error", "sample", "qualifier", "result"}


def needs_migration(folder: ResultsFolder, record: Record) -> bool:
    """Check a folder's format.

    Args:
        folder: the open results folder.
        record: its record.

    Returns:
        Whether it holds results of format 1.
    """
    return record.shared() is None and folder.was_written("counts.csv") and not folder.was_written("run.json")


def migrate(folder: ResultsFolder, record: Record, expected: Shared | None = None) -> None:
    """Rebuild the record of a folder of format 1 from its tables and its page, which stay as they are.

    Args:
        folder: the open results folder.
        record: its record.
        expected: a job that is about to add to the folder. It fills in what the files no longer tell.

    Raises:
        UserError: if the tables were changed or removed.
    """
    page = (folder.path / "report.html").read_text("utf-8") if folder.may_be_ours("report.html") else ""
    cards, expected = dict(_cards(page)), expected or _likely_shared(folder, page)
    if not folder.may_be_ours("objects.csv") or not (page or folder.may_be_ours("counts.csv")):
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
        if "class" in columns and "class" not in row:
            row["class"] = plate_class(row["count"], card["flags"])
        error = row.get("error", "") if counts else "" if card["view"] else card["flags"][0]
        entry = Entry(
            name=name,
            position=positions.pop(name),
            date=date.isoformat(timespec="seconds"),
            version=VERSION,
            method=None if error else method,
            row={} if error else row,
            files=[
                file for file in _possible_files(name) if folder.was_written(file) or (folder.path / file).is_file()
            ],
            error=error,
        )
        record.save(entry, {"objects": objects, "view": card["view"]})

    for name, rows in itertools.groupby(_rows(folder, "objects.csv"), key=lambda row: row["image"]):
        store(name, list(rows))
    for name in list(positions):
        store(name, [])
    samples = list(_rows(folder, "samples.csv"))
    unlisted = re.search(r"Not in the sheet: (.*?)\.</p>", page)
    others = f", {unescape(unlisted[1])}, " if unlisted else ""
    counted = {
        e.key: e.count for e in record.entries().values() if samples and e.method and f", {e.name}, " not in others
    }
    earlier = {"method": method, "models": [], "earlier_samples": samples, "earlier_counts": counted}
    record.save_shared(expected.model_copy(update=earlier))


def _likely_shared(folder: ResultsFolder, page: str) -> Shared:
    """What the folder's images share, as far as its tables' headings and its page tell."""
    first_count, first_object = (next(_rows(folder, name), None) for name in ("counts.csv", "objects.csv"))
    columns = ["image", "count", *["class"] * ("Counted colonies" in page), "flags", "mean_diameter", "unit", "error"]
    return Shared(
        method=Method(model="unknown"),
        count_columns=list(first_count or columns),
        object_columns=[name for name in first_object or table_columns(2) if name not in ("image", "unit")],
        legend={1: "counted", 2: "counted, but doubtful"},
    )


def lacks_geometry(entry: Entry, details: Mapping[str, Any]) -> bool:
    """Check whether a result can be corrected as it is stored.

    Args:
        entry: the image's entry.
        details: its details.

    Returns:
        Whether it is from a format that kept no outlines for its kind.
    """
    is_old_volume = entry.is_volume and not details.get("geometry") and entry.count <= MOST_OBJECTS
    return "geometry" not in details or is_old_volume


def add_geometry(results: Path, key: str, shared: PlateShared, picture: Picture | None) -> None:
    """Rebuild an earlier result's geometry from its label image, if that still fits its table.

    Args:
        results: the results folder.
        key: the image's key.
        shared: what the folder's images have in common.
        picture: the image, if its file is at hand.
    """
    record, folder = Record(results), ResultsFolder(results)
    (entry, details), geometry = record.read(key), None
    folder.read_hashes()
    files = (file for file in entry.files if file.startswith("labels/") and (results / file).is_file())
    if file := next((file for file in files if folder.is_ours(file) or not folder.was_written(file)), None):
        stored, objects = read_image(results / file, as_labels=True), details["objects"]
        labels = stored.pixels[0].astype(np.int32)
        labels = labels if sums_by_label(labels)[1:].tolist() == objects["pixels"] else measure.label(labels)
        if sums_by_label(labels)[1:].tolist() == objects["pixels"]:
            dish = find_dish(picture.pixels) if picture and shared.is_plates else None
            sizes = objects["volume" if entry.is_volume else "area"]
            size = sizes[0] / objects["pixels"][0] if sizes else _pixel_area(entry, stored, dish)
            spacing = np.array(stored.spacing) * (size / np.prod(stored.spacing)) ** (1 / labels.ndim)
            geometry = size and Geometry.of(labels, tuple(spacing), picture or stored)
    if geometry:
        options: Any = entry.method.options if entry.method else {}
        vessels = [Vessel.of(replace(dish, millimetres=options.get("dish_mm", DISH_MM)))] if dish else []
        layout = PlateLayout(shape=geometry.plane, vessels=vessels, is_plate=shared.is_plates)
        record.upgrade()
        record.save(entry, {"layout": layout.model_dump()} | details | {"geometry": geometry.model_dump()})


def _pixel_area(entry: Entry, stored: Picture, dish: Dish | None) -> float:
    """For a result without objects to tell it by. It is 0 if nothing does."""
    options: Any = entry.method.options if entry.method else {}
    if entry.row["unit"] == "px" or options.get("pixel_size"):
        return (options.get("pixel_size") or 1) ** 2
    if "class" in entry.row:  # Without the photo, the dish is taken to fill most of it.
        return (options.get("dish_mm", DISH_MM) / (dish.diameter if dish else 0.9 * min(stored.shape))) ** 2
    return float(np.prod(stored.spacing)) * (stored.unit == entry.row["unit"])


def _possible_files(name: str) -> list[str]:
    labels = [f"labels/{name}{suffix}" for suffix in (".tif", ".nii.gz", ".nrrd", "")]
    return [*labels, f"rois/{name}.zip", f"geojson/{name}.geojson"]


def _rows(folder: ResultsFolder, name: str) -> Iterator[dict[str, Any]]:
    """Read one of our own tables, with numbers as numbers. A table that a person changed gives no rows."""
    if folder.may_be_ours(name):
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
