"""Outlines for ImageJ and QuPath.

Both show a photo as it is stored and ignore its EXIF orientation, so upright labels are turned back before tracing.
"""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi

from ..core.files import atomic_path, write_bytes
from ..data.imagej_rois import AS_STORED
from ..data.picture import turn_upright
from ..data.provenance import archive_mark, features_mark
from ..objects.outlines import outlines

# The two quarter turns undo each other, and every other orientation undoes itself.
INVERSE_ORIENTATION = {6: 8, 8: 6}


def write_rois(path: Path, labels: np.ndarray, orientation: int = 1) -> None:
    """Write a set for ImageJ's ROI Manager, named by the objects' ids and marked as a prediction."""
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for label, points in enumerate(_stored_outlines(labels, orientation), start=1):
            roi = ImagejRoi.frompoints(points.astype(np.float32), name=str(label))
            roi.roitype, roi.props = ROI_TYPE.POLYGON, AS_STORED
            # A ZipInfo has a fixed date, so the same labels give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{label}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED)
        archive.comment = archive_mark(archive)


def write_geojson(path: Path, labels: np.ndarray, confidence: np.ndarray, orientation: int = 1) -> None:
    """Write detections for QuPath, named by the objects' ids and marked as a prediction."""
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
        for index, points in enumerate(_stored_outlines(labels, orientation))
    ]
    content = {"type": "FeatureCollection", "features": features, **features_mark(features)}
    write_bytes(path, json.dumps(content).encode())


def _stored_outlines(labels: np.ndarray, orientation: int) -> Iterator[np.ndarray]:
    return outlines(turn_upright(labels, INVERSE_ORIENTATION.get(orientation, orientation)))
