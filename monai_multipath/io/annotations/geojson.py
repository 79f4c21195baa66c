"""GeoJSON as QuPath exports it, in pixels of the image."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from skimage.measure import points_in_poly

from ...utils.errors import UserError
from .polygons import Rings, as_ring, bounds, painted_objects, rasterise
from .shapes import Annotations

# A region is at least this many times the size of the objects in it.
REGION_FACTOR = 4


@dataclass(frozen=True)
class _Shape:
    """An area, or a point as one ring of one position."""

    rings: Rings
    kind: str
    """QuPath's type of object, such as "annotation", "detection" or "cell"."""
    classification: str
    is_multipart: bool = False

    @property
    def is_point(self) -> bool:
        return len(self.rings[0]) == 1


def read_geojson(path: Path) -> Annotations:
    """Read QuPath's outlines and points. An annotation around other objects is the region that was annotated.

    Args:
        path: the file.

    Returns:
        The annotations, on the image as it is stored.
    """
    annotations, shapes = Annotations(drawn_on="stored"), []
    for shape in _shapes(json.loads(path.read_bytes()), path):
        if shape.classification == "Region*" or shape.kind == "tmacore":
            annotations.regions.append(shape.rings)
        elif shape.classification.endswith("*"):  # QuPath ignores every such class, and not only its own Ignore*.
            annotations.crowds.append(shape.rings)
        elif shape.kind != "tile":
            shapes.append(shape)
    for shape, is_region in zip(shapes, _find_regions(shapes), strict=True):
        if is_region:
            annotations.regions.append(shape.rings)
        elif shape.is_point:
            annotations.dots.append(tuple(shape.rings[0][0]))
        elif shape.is_multipart and shape.kind == "annotation":
            annotations.polygons += painted_objects(rasterise(shape.rings))
        else:
            annotations.polygons.append(shape.rings)
        annotations.classify(shape.classification)
    return annotations


def _shapes(content: Any, path: Path) -> Iterator[_Shape]:
    """Every shape in a collection, a list, a feature with its children, or a bare geometry."""
    if isinstance(content, list):
        for member in content:
            yield from _shapes(member, path)
    elif not content:
        return
    elif content["type"] == "FeatureCollection":
        yield from _shapes(content["features"], path)
    elif content["type"] == "Feature":
        properties = content.get("properties") or {}
        if content["geometry"] and _kind(content) != "root":
            yield from _geometry(content["geometry"], _kind(content), _class_name(properties), path)
        yield from _shapes(properties.get("childObjects") or properties.get("children"), path)
    else:
        yield from _geometry(content, "annotation", "", path)


def _class_name(properties: dict[str, Any]) -> str:
    """A derived class, such as "Tumor: Positive", may be stored as a list of its parts."""
    given = properties.get("classification") or ""
    if isinstance(given, dict):
        given = given.get("name") or given.get("names") or ""
    return ": ".join(given) if isinstance(given, list) else str(given)


def _kind(feature: dict[str, Any]) -> str:
    """Older releases of QuPath spell the key another way, or give an id such as "PathCellObject"."""
    properties, old_id = feature.get("properties") or {}, str(feature.get("id"))
    from_id = old_id.removeprefix("Path").removesuffix("Object") if old_id.startswith("Path") else "annotation"
    given = next(filter(None, map(properties.get, ("objectType", "object_type", "type"))), from_id)
    kind = str(given).lower().replace("_", "")
    return kind if kind in ("detection", "cell", "tile", "tmacore", "root") else "annotation"


def _geometry(geometry: dict[str, Any], kind: str, classification: str, path: Path) -> Iterator[_Shape]:
    form = geometry["type"]
    if form == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _geometry(member, kind, classification, path)
    elif form in ("Point", "MultiPoint"):
        for point in [geometry["coordinates"]] if form == "Point" else geometry["coordinates"]:
            yield _Shape([as_ring(point[:2])], kind, classification)
    elif form in ("Polygon", "MultiPolygon"):
        parts = [geometry["coordinates"]] if form == "Polygon" else geometry["coordinates"]
        rings = [as_ring([point[:2] for point in ring]) for part in parts for ring in part if len(ring) >= 3]
        if rings:
            yield _Shape(rings, kind, classification, len(parts) > 1)
    else:
        raise UserError(f"{path} holds a {form}; use points or closed outlines.")


def _find_regions(shapes: list[_Shape]) -> np.ndarray:
    """Which shapes are annotations that hold a much smaller detection, or three much smaller shapes of any kind."""
    boxes = np.array([bounds(shape.rings) for shape in shapes]).reshape(-1, 4)
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    drawn = np.array([shape.kind == "annotation" for shape in shapes], dtype=bool)
    is_region = np.zeros(len(shapes), bool)
    by_x = np.argsort(centres[:, 0])
    spans = np.searchsorted(centres[by_x, 0], boxes[:, ::2])
    for index in np.flatnonzero(drawn & (sizes > 0)):
        near = by_x[slice(*spans[index])]
        near = near[REGION_FACTOR * sizes[near] <= sizes[index]]
        if len(near):
            inside = near[np.logical_xor.reduce([points_in_poly(centres[near], r) for r in shapes[index].rings])]
            is_region[index] = len(inside) >= 3 or not drawn[inside].all()
    if is_region.any() and sizes[~drawn].any():
        # Detection may have found nothing in one of the regions.
        is_region |= drawn & (sizes > REGION_FACTOR * sizes[~drawn].max()) & (sizes >= sizes[is_region].min() / 2)
    return is_region
