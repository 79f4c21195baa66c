"""What slide scanners add to a TIFF: previews, the levels of a pyramid, and metadata of their own."""

import re
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree import ElementTree

from tifffile import RESUNIT

from ...core.notes import Note
from ...utils.errors import counted
from .scenes import Scene, channel_name, figure_in

# The names that tifffile and Bio-Formats give the pictures that a scanner adds to its scan.
PREVIEW_NAME = re.compile(r"(thumbnail|label|macro|overview)( image)?|.* (label|macro) image", re.IGNORECASE)
LONGEST_THUMBNAIL = 512


def is_preview(series: Any, largest: int) -> bool:
    """Recognise a thumbnail, or a slide's label or overview.

    Args:
        series: one of tifffile's series.
        largest: the longest side of any image in the file.

    Returns:
        Whether the series is marked, named or sized as one.
    """
    page = series.keyframe
    if page.is_reduced or (series.kind != "shaped" and PREVIEW_NAME.fullmatch(series.name)):
        return True
    # Many cameras do not mark their thumbnail as one.
    return bool(max(page.imagelength, page.imagewidth) <= min(LONGEST_THUMBNAIL, largest / 4))


def without_previews(scenes: list[Scene]) -> list[Scene]:
    """Drop previews, and the pyramid levels that follow an image.

    Args:
        scenes: all of a file's, in order.

    Returns:
        The others, each with a note of what was dropped. If all are previews, all are kept.
    """
    kept: list[Scene] = []
    for scene in scenes:
        is_marked = scene.is_preview or scene.page.is_reduced or scene.page.is_mask
        if not (is_marked or PREVIEW_NAME.fullmatch(scene.name) or (kept and _is_level(scene, kept[-1]))):
            kept.append(scene)
    if len(kept) in (0, len(scenes)):
        return scenes
    note = Note(
        "dropped",
        f"passed over {counted(len(scenes) - len(kept), 'preview')} in the file, such as labels or smaller copies",
    )
    return [replace(scene, notes=partial(_with_note, scene, note)) for scene in kept]


def _with_note(scene: Scene, note: Note) -> list[Note]:
    return [*scene.notes(), note]


def _is_level(scene: Scene, above: Scene) -> bool:
    """Check whether a scene is the other one downsampled by a whole factor. An OME image must also be tiled."""
    page, full = scene.page, above.page
    factor = round(full.imagewidth / max(1, page.imagewidth))
    if factor < 2 or scene.axes != above.axes or page.dtype != full.dtype:
        return False
    if page.parent.pages.first.is_ome and not full.is_tiled:
        return False
    sides = zip(scene.axes, scene.shape, above.shape, strict=True)
    return all(abs(own - other / factor) <= 1 if axis in "YX" else own == other for axis, own, other in sides)


def with_scanner_metadata(scene: Scene, series: Any) -> Scene:
    """Add the pixel size of an Aperio SVS file, or the pixel size and channel names of a QPTIFF.

    Args:
        scene: made from ``series``.
        series: tifffile's series.

    Returns:
        The scene, unchanged for any other file.
    """
    page = scene.page
    if page.is_svs and (found := re.search(r"\|\s*MPP\s*=([^|]*)", page.description)):
        return replace(scene, sizes=dict.fromkeys("XY", (figure_in(found[1].replace(",", ".")), "um")))
    if not page.is_qpi:
        return scene
    described = [ElementTree.fromstring(each.aspage().description) for each in series.pages]
    names = tuple(channel_name(each.findtext("Biomarker", ""), each.findtext("Name", "")) for each in described)
    is_calibrated = page.resolutionunit == RESUNIT.CENTIMETER and min(page.resolution) > 0
    per_centimetre = dict(zip("XY", page.resolution, strict=True)) if is_calibrated else {}
    return replace(scene, sizes={axis: (1e4 / n, "um") for axis, n in per_centimetre.items()}, channel_names=names)
