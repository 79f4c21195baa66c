"""Outlines for ImageJ and QuPath."""

import json
import zipfile
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi

from ..core.files import atomic_path, write_bytes
from ..data.picture import turn_upright
from ..objects.outlines import outlines


def write_rois(path: Path, labels: np.ndarray, orientation: int = 1) -> None:
    """A set for ImageJ's ROI Manager, named by the objects' ids.

    ImageJ ignores a photo's EXIF ``orientation``, so the upright ``labels`` are turned back to how it is stored.
    """
    labels = turn_upright(labels, {6: 8, 8: 6}.get(orientation, orientation))
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for label, points in enumerate(outlines(labels), start=1):
            roi = ImagejRoi.frompoints(points.astype(np.float32), name=str(label))
            roi.roitype = ROI_TYPE.POLYGON
            archive.writestr(f"{label}.roi", roi.tobytes(), zipfile.ZIP_DEFLATED)


def write_geojson(path: Path, labels: np.ndarray, confidence: np.ndarray) -> None:
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[*points.tolist(), points[0].tolist()]]},
            "properties": {
                "objectType": "detection",
                "name": str(index + 1),
                "measurements": {"confidence": round(float(confidence[index]), 3)},
            },
        }
        for index, points in enumerate(outlines(labels))
    ]
    write_bytes(path, json.dumps({"type": "FeatureCollection", "features": features}).encode())
