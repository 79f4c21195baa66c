"""Choosing the reader for an annotation file, and reading tables of boxes, points and counts."""

import json
import re
import struct
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from ...utils.errors import UserError
from ..tables.headings import Qualifiers
from ..tables.reading import IMAGE_COLUMN, Row, read_table
from .coco import read_coco, read_cvat
from .geojson import read_geojson
from .imagej import read_rois
from .shapes import Annotations
from .yolo import YoloConfig, read_yolo

SINGLE_IMAGE_SUFFIXES = (".txt", ".zip", ".roi", ".csv", ".tsv", ".geojson")
"""Suffixes of annotation files for one image."""
ANNOTATION_SUFFIXES = (".csv", ".tsv", ".json", ".xml")
"""Suffixes of annotation files for many images."""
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
    "image width": ("imagewidth", "imgwidth"),
    "image height": ("imageheight", "imgheight"),
    "count": ("count", "colonies", "cfu", "numberofcfus"),
    "class": (
        "classname", "categoryname", "labelname", "class", "classification", "category", "species", "celltype",
        "classid", "categoryid", "counter",
    ),
    "label": ("label",),
}  # fmt: skip
ANY_NOTE = Qualifiers(".*", "anything")
CLASS_NOTES = {"class": ANY_NOTE, "label": ANY_NOTE}
IMAGE_TITLE = re.compile(r"\.(tiff?|png|jpe?g|gif|bmp|czi|nd2|lif|lsm)\b", re.IGNORECASE)
# Columns by which our own counts.csv and objects.csv are known, even after a spreadsheet has saved them.
OUR_TABLES = ({"flags", "meandiameter"}, {"flags", "error"}, {"touchesedge"})


class NotAnnotations(UserError):
    """The file is readable, but holds something other than annotations."""


def read_annotations(path: Path, yolo: YoloConfig | None = None) -> Annotations:
    """Read the annotations of one image.

    Args:
        path: a YOLO, ImageJ ROI, GeoJSON or CSV file.
        yolo: what a YOLO set's ``data.yaml`` says.

    Returns:
        The annotations.

    Raises:
        UserError: if the file is damaged or holds unsupported shapes.
    """
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return read_yolo(path, yolo or YoloConfig())
    if suffix in (".zip", ".roi"):
        with _read_as(path, "an ImageJ ROI file"):
            return read_rois(path)
    if suffix in (".geojson", ".json"):
        with _read_as(path, "GeoJSON as QuPath exports it"):
            return read_geojson(path)
    annotations, table = Annotations(), read_table(path, COLUMNS, _has_positions, "the columns x and y", CLASS_NOTES)
    for row in _with_classes(_with_image_sizes(table.rows)):
        _add_row(annotations, row)
    return annotations


def read_annotation_file(path: Path) -> dict[str, Annotations]:
    """Read the annotations of many images.

    Args:
        path: a COCO, CVAT, CSV or Excel file.

    Returns:
        Each image's annotations, by its name.

    Raises:
        UserError: NotAnnotations: if the file holds something else, such as a model's results.
        UserError: if it is damaged.
    """
    if path.suffix.lower() == ".json":
        with _read_as(path, "a COCO file with images and annotations"):
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or "annotations" not in content:
                raise NotAnnotations(f"{path} is not a COCO file with images and annotations.")
            return read_coco(content)
    if path.suffix.lower() == ".xml":
        with _read_as(path, "a CVAT file"):
            root = ElementTree.parse(path).getroot()
            if root.tag != "annotations":
                raise NotAnnotations(f"{path} is not a CVAT file; export the labels as COCO or 'CVAT for images'.")
            return read_cvat(root, path)
    return _read_table_of_images(path)


@contextmanager
def _read_as(path: Path, form: str) -> Iterator[None]:
    """Turn what a damaged file raises into a message that names it."""
    try:
        yield
    except UserError as error:
        if str(path) in str(error):
            raise
        raise UserError(f"{path} holds a shape that is too large: {error}.") from error
    except (
        ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError,
        ElementTree.ParseError, struct.error, zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is not {form} ({cause}).") from error


def _read_table_of_images(path: Path) -> dict[str, Annotations]:
    telltale = {name: (name,) for names in OUR_TABLES for name in names}
    table = read_table(
        path,
        COLUMNS | telltale,
        lambda found: "image" in found and (_has_positions(found) or "count" in found),
        "the columns image, x and y (and width and height for boxes), or image and count",
        notes=CLASS_NOTES | dict.fromkeys(telltale, ANY_NOTE),  # No unit matters in these.
    )
    if any(names <= set(table.headings) for names in OUR_TABLES):
        raise NotAnnotations(
            f"{path} holds a model's results, which are never taken for labels; "
            "give your own in a table with only the columns image and count, or image, x and y."
        )
    by_image: dict[str, Annotations] = defaultdict(Annotations)
    for row in _with_classes(_with_image_sizes(table.rows)):
        if not row.cells["image"]:
            raise row.error("it names no image")
        _add_row(by_image[row.cells["image"]], row)
    return dict(by_image)


def _has_positions(found: set[str]) -> bool:
    return {"x", "y"} <= found or {"centre x", "centre y"} <= found


def _position(row: Row) -> tuple[float, float] | None:
    names = ("x", "y") if "x" in row.cells else ("centre x", "centre y")
    if not any(row.cells.get(name) for name in names):
        return None
    return row.number(names[0]), row.number(names[1])


def _with_image_sizes(rows: Sequence[Row]) -> Sequence[Row]:
    """Rename the columns width and height where they are the image's, as in ``filename,width,height,x,y``."""
    placed = [(row, position) for row in rows if (position := _position(row))]
    sizes: dict[str, tuple[float, float]] = {}
    for row, (x, y) in placed:
        if row.cells.get("image width") or not (row.cells.get("width") and row.cells.get("height")):
            return rows
        size = row.number("width"), row.number("height")
        if sizes.setdefault(row.cells.get("image", ""), size) != size or x > size[0] or y > size[1]:
            return rows
    # As boxes, an image's annotations would all be of one size and overlap each other. It takes three to rule that out.
    if max(Counter(row.cells.get("image") for row, _ in placed).values(), default=0) < 3:
        return rows
    names = {"width": "image width", "height": "image height"}
    return [replace(row, cells={names.get(name, name): cell for name, cell in row.cells.items()}) for row in rows]


def _with_classes(rows: Sequence[Row]) -> Sequence[Row]:
    """Take the column label for the class, unless it holds each object's own id or, as in ImageJ, the image's title."""
    labels = Counter((row.cells.get("image"), row.cells["label"]) for row in rows if row.cells.get("label"))
    if not labels or "class" in rows[0].cells or any(IMAGE_TITLE.search(label) for _, label in labels):
        return rows
    if max(labels.values()) == 1 and any(re.search(r"\d", label) for _, label in labels):
        return rows
    return [replace(row, cells=row.cells | {"class": row.cells["label"]}) for row in rows]


def _add_row(annotations: Annotations, row: Row) -> None:
    cells = row.cells
    if not _has_positions(set(cells)):
        count = row.number("count")
        if count < 0 or count % 1 or annotations.count is not None:
            raise row.error("each image needs one count, a whole number")
        annotations.count = int(count)
        return
    if cells.get("image width") and cells.get("image height"):
        annotations.shape = (round(row.number("image height")), round(row.number("image width")))
    position = _position(row)
    if position is None:
        return  # A row without a position says that the image is empty.
    x, y = position
    if cells.get("right") or cells.get("bottom"):
        box = (x, y, row.number("right"), row.number("bottom"))
    elif cells.get("width") or cells.get("height"):
        width, height = row.number("width"), row.number("height")
        x, y = (x, y) if "x" in cells else (x - width / 2, y - height / 2)
        box = (x, y, x + width, y + height)
    else:
        annotations.dots.append((x, y))
        annotations.classify(cells.get("class", ""))
        return
    if box[2] < box[0] or box[3] < box[1]:
        raise row.error("the box has a negative size")
    annotations.boxes.append(box)
    annotations.classify(cells.get("class", ""))
