"""ImageJ's ``.roi`` files and the ROI Manager's ``.zip`` sets."""

import zipfile
from pathlib import Path

import numpy as np
import scipy  # It loads `interpolate`, which is slow to import, on first use.
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from ...utils.errors import UserError
from ..tables.reading import SIZE_LIMIT
from .polygons import Rings, as_ring, ellipse, pieces_of, rasterise, trace
from .shapes import Annotations

AS_STORED = "exif_orientation: ignored\n"
"""A property of the ROIs that we write. ImageJ keeps it when it saves them again, if its key has no spaces."""
# A composite selection is a Java path: each step is its code, then this many points.
MOVE, LINE, QUADRATIC, CUBIC, CLOSE = range(5)
POINTS_IN_STEP = {MOVE: 1, LINE: 1, QUADRATIC: 2, CUBIC: 3, CLOSE: 0}
ALONG_CURVE = np.linspace(0, 1, 33)[1:]


def read_rois(path: Path) -> Annotations:
    """Read ImageJ's outlines, ovals, rectangles and points.

    Each piece of a composite selection is an object, unless this package wrote it. A ROI's group is its class; for a
    point without a group, its counter is.

    Args:
        path: a ``.roi`` or ``.zip`` file.

    Returns:
        The annotations.

    Raises:
        UserError: if a ROI is a line, or the archive is too large.
    """
    rois = _rois_in(path)
    annotations = Annotations(drawn_on="upright" if any(map(_is_from_release_0_2, rois)) else "stored")
    for roi in rois:
        if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
            continue
        group = f"group {roi.group}" if roi.group else ""
        if roi.multi_coordinates is not None:
            rings = _path_rings(roi.multi_coordinates)
            if rings and AS_STORED.strip() in roi.props:
                annotations.polygons.append(rings)
            elif rings:
                annotations.polygons += map(trace, pieces_of(rasterise(rings)))
        elif roi.roitype == ROI_TYPE.POINT:
            for index, point in enumerate(as_ring(roi.coordinates()) + 0.5):
                annotations.dots.append(tuple(point))
                annotations.classify(group or f"counter {0 if roi.counters is None else roi.counters[index]}")
        elif roi.roitype == ROI_TYPE.RECT and not roi.rounded_rect_arc_size:
            annotations.boxes.append(_box(roi))
        elif roi.roitype == ROI_TYPE.RECT:
            annotations.polygons.append([_rounded_rectangle(_box(roi), roi.rounded_rect_arc_size)])
        elif roi.roitype == ROI_TYPE.OVAL:
            # ImageJ fills an oval by its whole-pixel bounds, also where it stores finer ones.
            annotations.polygons.append([ellipse(roi.left, roi.top, roi.right, roi.bottom)])
        elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
            ring = as_ring(roi.coordinates())
            if len(ring) >= 3:
                annotations.polygons.append([_spline(ring) if roi.options & ROI_OPTIONS.SPLINE_FIT else ring])
        else:
            raise UserError(f"{path}: the ROI '{roi.name}' is a line; use points, boxes, ovals or outlines.")
        annotations.classify(group)
    return annotations


def _rois_in(path: Path) -> list[ImagejRoi]:
    if path.suffix.lower() == ".roi":
        return [ImagejRoi.frombytes(path.read_bytes())]
    with zipfile.ZipFile(path) as archive:
        # macOS adds a hidden twin of each file when it packs a folder.
        entries = [e for e in archive.infolist() if not e.is_dir() and not Path(e.filename).name.startswith(".")]
        if sum(entry.file_size for entry in entries) > SIZE_LIMIT:
            raise UserError(f"{path} unpacks to more than the limit of {SIZE_LIMIT:,} bytes.")
        return [ImagejRoi.frombytes(archive.read(entry)) for entry in entries]


def _is_from_release_0_2(roi: ImagejRoi) -> bool:
    """That release wrote ROIs for the upright photo. Their corners lie on the middles of pixel edges."""
    if roi.roitype != ROI_TYPE.POLYGON or roi.subpixel_coordinates is None or AS_STORED.strip() in roi.props:
        return False
    return roi.name.isdigit() and bool((np.sort(roi.subpixel_coordinates % 1) == (0, 0.5)).all())


def _box(roi: ImagejRoi) -> tuple[float, ...]:
    if roi.subpixelrect:
        return roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd
    return roi.left, roi.top, roi.right, roi.bottom


def _rounded_rectangle(box: tuple[float, ...], corner_diameter: float) -> np.ndarray:
    """Four quarters of an ellipse, each moved to its corner."""
    size = np.subtract(box[2:], box[:2])
    corner = np.minimum(corner_diameter, size)
    ring = ellipse(0, 0, *corner)
    return ring + (ring > corner / 2) * (size - corner) + box[:2]


def _spline(ring: np.ndarray) -> np.ndarray:
    """ImageJ stores only the handles. Its curve is a closed cubic spline, paced by the roots of their distances."""
    handles = np.concatenate([ring, ring[:1]])
    steps = np.sqrt(np.linalg.norm(np.diff(handles, axis=0), axis=1)).clip(0.001)
    knots = np.concatenate([[0], np.cumsum(steps)])
    along = np.linspace(0, knots[-1], max(100, 8 * len(ring)))
    return scipy.interpolate.CubicSpline(knots, handles, bc_type="periodic")(along)


def _path_rings(path: np.ndarray) -> Rings:
    """roifile's own conversion stops at curved segments."""
    rings: list[list[np.ndarray]] = []
    place = 0
    while place < len(path):
        code = int(path[place])
        end = place + 1 + 2 * POINTS_IN_STEP[code]
        points, place = as_ring(path[place + 1 : end]), end
        if code == MOVE:
            rings.append([points])
        elif code == LINE:
            rings[-1].append(points)
        elif code != CLOSE:
            controls = np.concatenate([rings[-1][-1][-1:], points])
            rings[-1].append(scipy.interpolate.BPoly(controls[:, None], [0, 1])(ALONG_CURVE))
    return [np.concatenate(steps) for steps in rings]
