"""COCO's JSON and CVAT's XML: files that hold the boxes, polygons and run-length masks of many images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from skimage import transform

from ...utils.errors import UserError
from ..images.picture import check_size
from .polygons import (
    Patch,
    Rings,
    as_ring,
    ellipse,
    painted_objects,
    pieces_of,
    rectangle,
    trace,
    union,
    without_crumbs,
)
from .shapes import Annotations


def read_coco(content: Mapping[str, Any]) -> dict[str, Annotations]:
    """Read COCO annotations. An object without a segmentation becomes its box.

    Args:
        content: the parsed JSON.

    Returns:
        Each image's annotations, by its name.
    """
    by_id = {
        image["id"]: Annotations(shape=(image["height"], image["width"]) if image.get("height") else None)
        for image in content["images"]
    }
    single = [a["bbox"] for a in content["annotations"] if a.get("bbox") and not a.get("iscrowd")]
    largest = max((float(width) * float(height) for _, _, width, height in single), default=np.inf)
    names = {str(category.get("id")): category.get("name") for category in content.get("categories") or ()}
    for annotation in content["annotations"]:
        annotations, outline = by_id[annotation["image_id"]], annotation.get("segmentation") or []
        if isinstance(outline, dict):
            _add_mask(annotations, annotation, largest)
        elif rings := _polygon(outline):
            (annotations.crowds if annotation.get("iscrowd") else annotations.polygons).append(rings)
        else:
            left, top, width, height = as_ring(annotation["bbox"]).ravel()
            box = (left, top, left + width, top + height)
            if annotation.get("iscrowd"):
                annotations.crowds.append([rectangle(*box)])
            else:
                annotations.boxes.append(box)
        category = annotation.get("category_id")
        annotations.classify("" if category is None else str(names.get(str(category)) or f"class {category}"))
    by_name: dict[str, Annotations] = {}
    for image in content["images"]:
        if by_name.setdefault(image["file_name"], by_id[image["id"]]) is not by_id[image["id"]]:
            raise ValueError(f"two of its images are called {image['file_name']}")
    return by_name


def _polygon(outline: list[Any]) -> Rings:
    parts = [outline] if outline and not isinstance(outline[0], list) else outline
    return union([ring for ring in map(as_ring, parts) if len(ring) >= 3])


def _add_mask(annotations: Annotations, annotation: Mapping[str, Any], largest_single: float) -> None:
    counts, (height, width) = annotation["segmentation"]["counts"], annotation["segmentation"]["size"]
    if annotations.shape not in (None, (height, width)):
        raise ValueError(f"the mask of annotation {annotation.get('id')} is not of its image's size")
    annotations.shape = (height, width)
    # COCO's runs go down the columns.
    mask, left, top = _decode_runs(_unpack_counts(counts) if isinstance(counts, str) else counts, width, height)
    patch = Patch(mask.T, top, left)
    if not mask.any():
        return
    if not annotation.get("iscrowd"):
        annotations.polygons.append(trace(patch))
    elif _is_crowd(annotation, patch, largest_single):
        annotations.crowds.append(trace(patch))
    else:
        annotations.polygons += painted_objects(patch)


def _is_crowd(annotation: Mapping[str, Any], patch: Patch, largest_single: float) -> bool:
    """CVAT sets ``iscrowd`` on every brush mask, only to say that it is run-length coded."""
    attributes = annotation.get("attributes") or {}
    if "occluded" in attributes:  # CVAT always writes this one.
        return attributes.get("is_crowd") in (True, "true")
    return patch.mask.size > 2 * largest_single or len(without_crumbs(pieces_of(patch))) > 1


def _unpack_counts(text: str) -> list[int]:
    """Decode COCO's compressed run lengths: five bits a character, each count relative to the last but one."""
    counts: list[int] = []
    value = bits = 0
    for code in (ord(character) - ord("0") for character in text):
        value, bits = value + ((code & 0b11111) << bits), bits + 5
        if code & 0b100000:
            continue
        if code & 0b10000:
            value -= 1 << bits
        counts.append(value + (counts[-2] if len(counts) > 2 else 0))
        value = bits = 0
    return counts


def _decode_runs(counts: Sequence[int], height: int, width: int) -> Patch:
    """Decode runs along the rows, background first, holding only the object's own rows in memory."""
    check_size((height, width))
    if sum(counts) != height * width or min(counts) < 0:
        raise ValueError("a mask's runs do not add up to its size")
    runs = np.array(counts[: len(counts) // 2 * 2], dtype=int)
    if not runs[1::2].any():
        return Patch(np.zeros((0, 0), bool), 0, 0)
    top, runs[0] = divmod(int(runs[0]), width)
    flat = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    rows = np.pad(flat, (0, -len(flat) % width)).reshape(-1, width)
    columns = np.flatnonzero(rows.any(axis=0))
    return Patch(rows[:, columns[0] : columns[-1] + 1], top, int(columns[0]))


def read_cvat(root: ElementTree.Element, path: Path) -> dict[str, Annotations]:
    """Read annotations in the format "CVAT for images".

    Args:
        root: the parsed XML.
        path: the file, for messages.

    Returns:
        Each image's annotations, by its name.

    Raises:
        UserError: for video tracks and unsupported shapes.
    """
    if root.find("track") is not None:
        raise UserError(f"{path} holds a video's tracks; export it as 'CVAT for images' or COCO.")
    by_name = {}
    for image in root.findall("image"):
        annotations = Annotations(shape=(int(image.attrib["height"]), int(image.attrib["width"])))
        for shape in image:
            if shape.tag in ("box", "ellipse", "polygon", "points", "mask"):
                _add_cvat_shape(annotations, shape.tag, shape.attrib)
                annotations.classify(shape.get("label", ""))
            elif shape.tag != "tag":
                raise UserError(f"{path}: {image.get('name')} has a {shape.tag}; use points, boxes, outlines or masks.")
        # A project keeps the images of each subset in a folder of that name.
        by_name[Path(image.get("subset", ""), image.attrib["name"]).as_posix()] = annotations
    return by_name


def _add_cvat_shape(annotations: Annotations, kind: str, values: Mapping[str, str]) -> None:
    turn = np.radians(float(values.get("rotation", 0)))
    if kind == "mask":
        top, left, height, width = (int(values[name]) for name in ("top", "left", "height", "width"))
        patch = _decode_runs([int(count) for count in values["rle"].split(",")], height, width)
        annotations.polygons += painted_objects(Patch(patch.mask, top + patch.top, left + patch.left))
    elif kind == "ellipse":
        centre, radii = as_ring([values[name] for name in ("cx", "cy", "rx", "ry")])
        placed = transform.EuclideanTransform(rotation=turn, translation=centre)
        annotations.polygons.append([placed(ellipse(*-radii, *radii))])
    elif kind == "box":
        corners = as_ring([values[name] for name in ("xtl", "ytl", "xbr", "ybr")])
        centre = corners.mean(axis=0)
        ring = transform.EuclideanTransform(rotation=turn, translation=centre)(rectangle(*(corners - centre).ravel()))
        annotations.boxes.append((*ring.min(axis=0), *ring.max(axis=0)))
    else:
        points = as_ring([point.split(",") for point in values["points"].split(";")])
        if kind == "polygon":
            annotations.polygons.append([points])
        else:
            annotations.dots += [tuple(point) for point in points]
