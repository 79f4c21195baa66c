"""Boxes, dots, polygons and bare counts, from YOLO, COCO, CSV and ImageJ files."""

import json
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import roifile
from roifile import ROI_TYPE

from ..core.errors import UserError
from .picture import Picture
from .tables import IMAGE_COLUMN, Row, read_table, read_text

MARK_SUFFIXES = (".txt", ".zip", ".roi", ".csv")
COLUMNS = {
    "image": IMAGE_COLUMN,
    "x": ("bboxx", "bx", "xmin", "x1", "left", "x"),
    "y": ("bboxy", "by", "ymin", "y1", "top", "y"),
    "centre x": ("xcenter", "xcentre", "centerx", "centrex", "cx"),
    "centre y": ("ycenter", "ycentre", "centery", "centrey", "cy"),
    "right": ("xmax", "x2", "right"),
    "bottom": ("ymax", "y2", "bottom"),
    "width": ("bboxwidth", "bboxw", "width", "w"),
    "height": ("bboxheight", "bboxh", "height", "h"),
    "image width": ("imagewidth",),
    "image height": ("imageheight",),
    "count": ("count", "colonies", "cfu", "numberofcfus"),
}


@dataclass
class Marks:
    """One image's objects, in (x, y) from the top left corner of the upright image.

    Attributes:
        boxes: left, top, right and bottom of each.
        dots: x and y of each.
        polygons: the parts of each object, each part as a list of points.
        relative: whether coordinates are shares of the image's size, as in YOLO files.
        shape: the rows and columns that the file says the image has.
        count: the number of objects, where only that is known.
    """

    boxes: list[tuple[float, ...]] = field(default_factory=list)
    dots: list[tuple[float, ...]] = field(default_factory=list)
    polygons: list[list[np.ndarray]] = field(default_factory=list)
    relative: bool = False
    shape: tuple[int, int] | None = None
    count: int | None = None

    @property
    def total(self) -> int:
        return len(self.boxes) + len(self.dots) + len(self.polygons) if self.count is None else self.count

    def on(self, picture: Picture) -> "Marks":
        """The marks in pixels of the upright ``picture``."""
        return self.in_pixels(picture.shape)

    def in_pixels(self, shape: tuple[int, ...]) -> "Marks":
        if not self.relative:
            return self
        size = np.array(shape[::-1])
        boxes = [tuple(np.array(box) * np.tile(size, 2)) for box in self.boxes]
        return Marks(boxes, polygons=[[part * size for part in parts] for parts in self.polygons])

    def extents(self) -> np.ndarray:
        """Left, top, right and bottom of every polygon, box and dot, in that order."""
        points = [np.concatenate(parts) for parts in self.polygons]
        rows = [(*p.min(0), *p.max(0)) for p in points] + self.boxes + [(*dot, *dot) for dot in self.dots]
        return np.array(rows, dtype=float).reshape(-1, 4)


def read_marks(path: Path) -> Marks:
    """Read a file that belongs to one image."""
    if path.suffix.lower() == ".txt":
        return _read_yolo(path)
    if path.suffix.lower() != ".csv":
        return _read_rois(path)
    marks = Marks()
    for row in read_table(path, COLUMNS, _has_positions, "the columns x and y").rows:
        _add_row(marks, row)
    return marks


def read_annotation_file(path: Path) -> dict[str, Marks]:
    """Read a COCO or CSV file that covers many images, by image name."""
    if path.suffix.lower() == ".json":
        try:
            return _read_coco(json.loads(path.read_bytes()), path)
        except UserError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a COCO file with images and annotations ({error!r}).") from error
    table = read_table(
        path,
        COLUMNS,
        lambda found: "image" in found and (_has_positions(found) or "count" in found),
        "the columns image, x and y (and width and height for boxes), or image and count",
    )
    by_image: dict[str, Marks] = defaultdict(Marks)
    for row in table.rows:
        if not row.cells["image"]:
            raise row.error("it names no image")
        _add_row(by_image[row.cells["image"]], row)
    return dict(by_image)


def _has_positions(found: set[str]) -> bool:
    return {"x", "y"} <= found or {"centre x", "centre y"} <= found


def _add_row(marks: Marks, row: Row) -> None:
    cells = row.cells
    if not _has_positions(set(cells)):
        count = row.number("count")
        if count < 0 or count % 1 or marks.count is not None:
            raise row.error("each image needs one count, a whole number")
        marks.count = int(count)
        return
    if cells.get("image width") and cells.get("image height"):
        marks.shape = (round(row.number("image height")), round(row.number("image width")))
    centred = "x" not in cells
    names = ("centre x", "centre y") if centred else ("x", "y")
    if not any(cells[name] for name in names):
        return  # A row without a position says that the image is empty.
    x, y = (row.number(name) for name in names)
    if cells.get("right") or cells.get("bottom"):
        box = (x, y, row.number("right"), row.number("bottom"))
    elif cells.get("width") or cells.get("height"):
        width, height = row.number("width"), row.number("height")
        x, y = (x - width / 2, y - height / 2) if centred else (x, y)
        box = (x, y, x + width, y + height)
    else:
        marks.dots.append((x, y))
        return
    if box[2] < box[0] or box[3] < box[1]:
        raise row.error("the box has a negative size")
    marks.boxes.append(box)


def _read_yolo(path: Path) -> Marks:
    marks = Marks(relative=True)
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        try:
            values = np.array(line.replace(",", ".").split()[1:], dtype=float)
        except ValueError:
            values = np.empty(0)
        is_polygon = len(values) >= 6 and len(values) % 2 == 0
        if not (len(values) in (4, 5) or is_polygon) or not (np.abs(values - 0.5) <= 0.55).all():
            raise UserError(f"{path}, line {number}: expected a class, then x, y, width and height from 0 to 1.")
        if is_polygon:
            marks.polygons.append([values.reshape(-1, 2)])
        else:
            marks.boxes.append((*(values[:2] - values[2:4] / 2), *(values[:2] + values[2:4] / 2)))
    return marks


def _read_coco(content: Any, path: Path) -> dict[str, Marks]:
    by_id = {
        image["id"]: Marks(shape=(image["height"], image["width"]) if image.get("height") else None)
        for image in content["images"]
    }
    for annotation in content["annotations"]:
        marks, outline = by_id[annotation["image_id"]], annotation.get("segmentation")
        if annotation.get("iscrowd"):
            raise UserError(f"{path}: annotation {annotation.get('id')} is a crowd; outline its objects one by one.")
        if outline and isinstance(outline, list):
            marks.polygons.append([np.array(part, dtype=float).reshape(-1, 2) for part in outline])
        else:
            x, y, width, height = (float(value) for value in annotation["bbox"])
            marks.boxes.append((x, y, x + width, y + height))
    return {image["file_name"]: by_id[image["id"]] for image in content["images"]}


def _read_rois(path: Path) -> Marks:
    try:
        rois = roifile.roiread(path)
    except (ValueError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not an ImageJ ROI file ({error}).") from error
    marks = Marks()
    for roi in rois if isinstance(rois, list) else [rois]:
        if roi.composite:
            marks.polygons.append([np.asarray(part, dtype=float) for part in roi.coordinates(multi=True)])
        elif roi.roitype == ROI_TYPE.POINT:
            marks.dots += [tuple(point) for point in np.asarray(roi.coordinates()) + 0.5]
        elif roi.roitype == ROI_TYPE.RECT:
            marks.boxes.append((roi.left, roi.top, roi.right, roi.bottom))
        elif roi.roitype == ROI_TYPE.OVAL:
            turn = np.linspace(0, 2 * np.pi, 48, endpoint=False)
            unit = (np.stack([np.cos(turn), np.sin(turn)], axis=1) + 1) / 2
            marks.polygons.append([unit * (roi.right - roi.left, roi.bottom - roi.top) + (roi.left, roi.top)])
        elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
            marks.polygons.append([np.asarray(roi.coordinates(), dtype=float)])
        else:
            raise UserError(f"{path}: the ROI '{roi.name}' is a line; use points, boxes, ovals or outlines.")
    return marks
