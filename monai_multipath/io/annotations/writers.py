"""Writing outlines for ImageJ and QuPath.

Both show a photo as it is stored and ignore its EXIF orientation, so upright labels are turned back before tracing.
"""

import colorsys
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ImageColor
from roifile import ROI_TYPE, ImagejRoi
from scipy import ndimage

from ...utils.files import atomic_path, write_bytes
from ..images.picture import turn_upright
from .imagej import AS_STORED, CLOSE, LINE, MOVE
from .polygons import Patch, Rings, pieces_of, trace
from .provenance import archive_mark, features_mark

LENGTHS = ("diameter", "major_axis", "minor_axis")
"""The columns of the object table that hold lengths."""
# The two quarter turns undo each other, and every other orientation undoes itself.
INVERSE_ORIENTATION = {6: 8, 8: 6}


FrameAxis = Literal["t", "z"]


def write_rois(
    path: Path, labels: np.ndarray, orientation: int = 1, frame: int | None = None, axis: FrameAxis = "t"
) -> None:
    """Write a set for ImageJ's ROI Manager, named by the objects' ids and signed as a prediction.

    Args:
        path: the ``.zip`` file.
        labels: an upright 2D label image with ids from 1, without gaps.
        orientation: the image's EXIF orientation.
        frame: of a time series, from 1.
        axis: the file's axis along which frames are counted.
    """
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for label, pieces in enumerate(_stored_outlines(labels, orientation), start=1):
            roi = _roi_of([ring for piece in pieces for ring in piece])
            roi.name, roi.props = str(label), AS_STORED
            if frame:
                setattr(roi, f"{axis}_position", frame)
                # In a stack that is no hyperstack, ImageJ takes the slice from a name of three numbers of one width.
                width = len(str(max(frame, label, 1000)))
                roi.name = "-".join(str(number).zfill(width) for number in (frame, label, 0))
            # A ZipInfo has a fixed date, so the same labels give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED)
        archive.comment = archive_mark(archive)


def _roi_of(rings: Rings) -> ImagejRoi:
    """A polygon, or a composite selection for an object that has holes or several pieces."""
    roi = ImagejRoi.frompoints(np.concatenate(rings).astype(np.float32), name="")
    if len(rings) == 1:
        roi.roitype = ROI_TYPE.POLYGON
        return roi
    steps = [np.append(np.insert(ring, 0, [MOVE] + [LINE] * (len(ring) - 1), axis=1), CLOSE) for ring in rings]
    path = np.concatenate(steps).astype(np.float32)
    box = {side: getattr(roi, side) for side in ("left", "top", "right", "bottom")}
    return ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=path, shape_roi_size=len(path), **box)


def write_geojson(
    path: Path,
    labels: np.ndarray,
    objects: Mapping[str, Sequence[Any]],
    unit: str,
    classes: Mapping[int, str],
    orientation: int = 1,
    frame: int | None = None,
    axis: FrameAxis = "t",
) -> None:
    """Write detections for QuPath, named by the objects' ids and signed as a prediction.

    Args:
        path: the destination.
        labels: an upright 2D label image with ids from 1, without gaps.
        objects: the object table by column. Its numbers become QuPath's measurements.
        unit: of its lengths.
        classes: the class names by value.
        orientation: the image's EXIF orientation.
        frame: of a time series, from 1.
        axis: the file's axis along which frames are counted.
    """
    plane = {"plane": {"c": -1, "z": 0, "t": 0} | {axis: frame - 1}} if frame else {}
    units = dict.fromkeys(LENGTHS, f" ({unit})") | {"area": f" ({unit}^2)"}
    features = []
    for index, pieces in enumerate(_stored_outlines(labels, orientation)):
        row = {column: values[index] for column, values in objects.items() if column != "object"}
        numbers = {name: value for name, value in row.items() if not isinstance(value, str) and math.isfinite(value)}
        measurements = {name + units.get(name, ""): float(f"{value:.6g}") for name, value in numbers.items()}
        properties = {"objectType": "detection", "name": str(index + 1), "measurements": measurements}
        if kind := classes[row["class"]] if len(classes) > 1 else row.get("colour_group"):
            properties["classification"] = {"name": kind, "color": _colour_of(kind)}
        polygons = [[[*ring.tolist(), ring[0].tolist()] for ring in piece] for piece in pieces]
        form, coordinates = ("Polygon", polygons[0]) if len(polygons) == 1 else ("MultiPolygon", polygons)
        geometry = {"type": form, "coordinates": coordinates, **plane}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    content = {"type": "FeatureCollection", "features": features, **features_mark(features)}
    write_bytes(path, json.dumps(content).encode())


def _colour_of(name: str) -> list[int]:
    """QuPath refuses a class without a colour. It depends on the name alone, so all images' files agree."""
    if name in ImageColor.colormap:
        return list(ImageColor.getrgb(name))
    hue = zlib.crc32(name.encode(errors="replace")) % 360 / 360
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.8, 0.9)]


def _stored_outlines(labels: np.ndarray, orientation: int) -> Iterator[list[Rings]]:
    """Each object's pieces, each as its outer ring and then its holes."""
    stored = turn_upright(labels, INVERSE_ORIENTATION.get(orientation, orientation))
    for label, (rows, columns) in enumerate(ndimage.find_objects(stored), start=1):
        patch = Patch(stored[rows, columns] == label, rows.start, columns.start)
        rings = trace(patch)
        pieces = [rings] if len(rings) == 1 else map(trace, pieces_of(patch))
        yield [sorted(piece, key=lambda ring: ring[:, 0].min()) for piece in pieces]
