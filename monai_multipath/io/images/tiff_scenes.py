"""Finding the separate images, or scenes, in a TIFF file's header. Pixels are never taken from another file."""

import itertools
import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import TiffFile

from ...core.notes import Note
from ...utils.errors import UserError
from .scenes import (
    AS_COLOUR,
    PLANES_MISSING,
    SECONDS,
    Part,
    Scene,
    Sizes,
    channel_name,
    figure_in,
    is_photo,
    row_letters,
    steady_clock,
)
from .slides import is_preview, with_scanner_metadata, without_previews

Planes = dict[tuple[int, ...], int]
"""From a plane's time, depth and channel to the index of its page."""
IN_OTHER_FILES = Note("dropped", "read only this file's planes of an image that is spread over several files")
# What tifffile and Bio-Formats call an image that has no name.
DEFAULT_NAME = re.compile(r"^(Image:?\d+|.* #\d+)$")
MICRO_MANAGER_INDEX = struct.pack("<I", 54773648)


class TiffScenes:
    """A TIFF file's scenes.

    Args:
        path: the file.
    """

    def __init__(self, path: Path) -> None:
        with _open_tiff(path) as self._tiff:
            self._scenes = list_scenes(self._tiff)
            is_linked = "BinaryOnly" in self._tiff.pages.first.description
            companion = _companion(self._tiff, _ome_header(self._tiff)) if is_linked else None
        self.companions: Sequence[Path] = [companion] if companion else []
        self.names: Sequence[str] = [scene.name for scene in self._scenes]

    def __len__(self) -> int:
        return len(self._scenes)

    def scene(self, index: int) -> Scene:
        """Describe a scene.

        Args:
            index: counted from 0.

        Returns:
            The scene.
        """
        return self._scenes[index]

    def open(self) -> None:
        """Open the file, unless it is open."""
        self._tiff.filehandle.open()

    def close(self) -> None:
        """Close the file."""
        self._tiff.close()


def _open_tiff(path: Path) -> TiffFile:
    """Open a file without tifffile's OME and Micro-Manager readers, which would fetch other files' pixels."""
    return TiffFile(path, is_ome=False, is_mmstack=False)


def list_scenes(tiff: TiffFile) -> list[Scene]:
    """List a TIFF file's images.

    Args:
        tiff: the open file.

    Returns:
        Its scenes, without thumbnails and the lower levels of pyramids.

    Raises:
        UserError: if it is damaged or lacks planes.
    """
    if not tiff.pages:
        raise UserError("it is damaged or cut short")
    scenes = _micro_manager_scenes(tiff) or _ome_scenes(tiff) or _plain_scenes(tiff)
    return without_previews(scenes)


def _plain_scenes(tiff: TiffFile) -> list[Scene]:
    if not tiff.series:
        raise UserError("it is damaged or cut short")
    largest = max(max(each.keyframe.imagelength, each.keyframe.imagewidth) for each in tiff.series)
    series = [each for each in tiff.series if not is_preview(each, largest)] or tiff.series
    first = series[0]
    if first.is_multifile:
        raise UserError("it is one part of a set of files; export each image as an OME-TIFF")
    if _lacks_planes(tiff, first):
        raise UserError(PLANES_MISSING)
    # A stack that was saved in a loop has a series for each page.
    are_alike = len({(each.shape, each.dtype) for each in series}) == 1
    if len(series) > 1 and are_alike and first.size == first.keyframe.size:
        scenes = [_stack(tiff, [each.keyframe.index for each in series], "I", (len(series),))]
    else:
        scenes = [with_scanner_metadata(_series_scene(each), each) for each in series]
    previews = [_series_scene(each) for each in tiff.series if all(each is not kept for kept in series)]
    return scenes + [replace(each, is_preview=True) for each in previews]


def _series_scene(series: Any) -> Scene:
    return Scene(series.axes, series.shape, partial(_decode_series, series), page=series.keyframe)


def _decode_series(series: Any, part: Part) -> np.ndarray:
    page, shape = series.keyframe, series.shape
    # The axes before this one count pages, and the others lie within a page.
    inner = next((axis for axis in range(len(shape)) if math.prod(shape[axis:]) == page.size), 0)
    if all(len(steps) == size for steps, size in zip(part[:inner], shape, strict=False)):
        return _cut(series.asarray().reshape(shape), part)
    indices = _page_indices(shape[:inner], part)
    pixels = np.empty((len(indices), *page.shape), page.dtype)
    for plane, index in zip(pixels, indices, strict=True):
        # ImageJ's large files describe only their first page, and the other planes follow its pixels.
        if series.dataoffset is not None:
            page.parent.filehandle.seek(series.dataoffset + index * page.nbytes)
            page.parent.filehandle.read_array(page.parent.byteorder + page.dtype.char, page.size, out=plane)
        elif index >= len(series) or series[index] is None:
            raise UserError(PLANES_MISSING)
        else:
            series[index].asarray(out=plane)
    return pixels


def _page_indices(grid: Sequence[int], part: Part) -> list[int]:
    return list(np.ravel_multi_index(np.ix_(*part[: len(grid)]), grid).ravel().tolist())


def _cut(pixels: np.ndarray, part: Part) -> np.ndarray:
    return pixels[tuple(slice(steps.start, steps.stop) for steps in part)]


def _lacks_planes(tiff: TiffFile, series: Any) -> bool:
    """Whether the file ends early. tifffile would return the planes that are left, as if they were all."""
    if tiff.imagej_metadata:
        return bool(tiff.imagej_metadata.get("images", 1) > math.prod(series.shape[:-2]))
    file, link = tiff.filehandle, tiff.pages.next_page_offset
    if not link:
        return False
    file.seek(link)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
    return bool(next_page >= file.size)


def _micro_manager_scenes(tiff: TiffFile) -> list[Scene]:
    """One scene for each stage position in the file's index."""
    # Files of one plane have no index, and tifffile would log an error for each part of it.
    tiff.filehandle.seek(8)
    has_index = tiff.filehandle.read(4) == MICRO_MANAGER_INDEX
    metadata = (has_index and tiff.micromanager_metadata) or {}
    if "IndexMap" not in metadata:
        return []
    entries = sorted((entry for entry in metadata["IndexMap"].tolist() if entry[-1]), key=lambda entry: entry[-1])
    positions: dict[int, Planes] = defaultdict(dict)
    for index, (channel, depth, time, position, _offset) in enumerate(entries):
        positions[position][time, depth, channel] = index
    summary = metadata.get("Summary", {})
    first_plane = tiff.pages.first.tags.valueof("MicroManagerMetadata", {})
    width = float(first_plane.get("PixelSizeUm") or summary.get("PixelSize_um") or 0)
    sizes = {"X": (width, "um"), "Y": (width, "um"), "Z": (abs(float(summary.get("z-step_um") or 0)), "um")}
    names = [str(name) for name in summary.get("ChNames") or ()]
    planned = steady_clock(summary.get("Interval_ms"), "ms")

    def time_of(step: int, page: int) -> float | None:
        elapsed = tiff.pages.get(page).aspage().tags.valueof("MicroManagerMetadata", {}).get("ElapsedTime-ms")
        return planned(step) if elapsed is None else float(elapsed) / 1000

    return [_hyperstack(tiff, positions[position], sizes, names, time_of) for position in sorted(positions)]


def _ome_scenes(tiff: TiffFile) -> list[Scene]:
    """One scene for each OME image that has planes in this file."""
    header = _ome_header(tiff)
    if header is None:
        return []
    own_id = header.get("UUID")
    if companion := _companion(tiff, header):
        header = _linked_header(companion)
        if header is None:
            return []
    files = {uuid.get("FileName", uuid.text) for uuid in header.iterfind(".//{*}TiffData/{*}UUID")}

    def is_own(block: Element) -> bool:
        uuid = block.find("{*}UUID")
        if uuid is None or len(files) == 1:
            return True
        # The name comes first, since some programs copy one header, id and all, into every file.
        return uuid.get("FileName") == tiff.filename if tiff.filename in files else uuid.text == own_id

    scenes, wells = [], _ome_wells(header)
    for image in header.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            blocks = pixels.findall("{*}TiffData")
            if own_blocks := [block for block in blocks if is_own(block)]:
                scene = _ome_scene(tiff, pixels, own_blocks, is_whole=len(own_blocks) == len(blocks))
                name = wells.get(image.get("ID")) or DEFAULT_NAME.sub("", image.get("Name", ""))
                scenes.append(replace(scene, name=name))
    for axis, name in (("Z", "depth"), ("T", "time")):
        if header.find(f".//{{*}}ModuloAlong{axis}") is not None and (
            axis == "Z" or any(s.is_time_series for s in scenes)
        ):
            raise UserError(
                f"its {name} holds a further axis, such as lifetime or angle; save each image to its own file"
            )
    return scenes


def _ome_wells(header: Element) -> dict[str | None, str]:
    """The well of each image that has one, by the image's id. Rows and columns are counted from 0."""
    return {
        image.get("ID"): f"{row_letters(int(well.get('Row', 0)))}{int(well.get('Column', 0)) + 1}"
        for well in header.iterfind("{*}Plate/{*}Well")
        for image in well.iterfind("{*}WellSample/{*}ImageRef")
    }


def _ome_header(tiff: TiffFile) -> Element | None:
    page = tiff.pages.first
    try:
        return ElementTree.fromstring(page.description) if page.is_ome else None
    except ElementTree.ParseError:
        return None  # The pages can still be read as a plain TIFF's.


def _companion(tiff: TiffFile, header: Element | None) -> Path | None:
    link = None if header is None else header.find("{*}BinaryOnly")
    return None if link is None else Path(tiff.filehandle.dirname, Path(link.get("MetadataFile", "")).name)


def _linked_header(path: Path) -> Element | None:
    """The header that a set keeps in a companion file, or in only one of its TIFF files."""
    if not path.is_file():
        return None
    if path.suffix.lower() in (".ome", ".xml"):
        return ElementTree.parse(path).getroot()
    with _open_tiff(path) as tiff:
        return _ome_header(tiff)


def _ome_scene(tiff: TiffFile, pixels: Element, blocks: list[Element], is_whole: bool) -> Scene:
    order = pixels.attrib["DimensionOrder"][:1:-1]
    counts = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in order}
    if (channel := pixels.find("{*}Channel")) is not None:
        counts["C"] = max(1, counts["C"] // int(channel.get("SamplesPerPixel", 1)))
    grid, total, pages = tuple(counts.values()), math.prod(counts.values()), len(tiff.pages)
    planes: Planes = {}
    for block in blocks:
        first_page = int(block.get("IFD", 0))
        start = int(np.ravel_multi_index([int(block.get(f"First{axis}", 0)) for axis in order], grid, mode="clip"))
        count = int(block.get("PlaneCount", block.get("NumPlanes", 1 if "IFD" in block.attrib else 0))) or pages
        for step in range(min(count, total - start, pages - first_page)):
            place = dict(zip(order, np.unravel_index(start + step, grid), strict=True))
            planes.setdefault(tuple(int(place[axis]) for axis in "TZC"), first_page + step)
    # A camera may write its samples as channels without saying so.
    samples = tiff.pages.first.samplesperpixel
    if not planes or (is_whole and total not in (len(planes), len(planes) * samples)):
        raise UserError(PLANES_MISSING)
    sizes = {
        axis: (float(size), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "XYZ"
        if (size := pixels.get(f"PhysicalSize{axis}"))
    }
    channels = pixels.findall("{*}Channel")
    names = [channel_name(channel.get("Name", ""), channel.get("Fluor", "")) for channel in channels]
    scene = _hyperstack(tiff, planes, sizes, names, _ome_clock(pixels))
    if not is_whole:
        return replace(scene, notes=lambda: [IN_OTHER_FILES])
    # A colour is red, green, blue and alpha in a signed 32-bit number.
    colours = [figure_in(channel.get("Color")) for channel in channels]
    shown = [f"{int(colour) % 2**32:08X}"[:6] for colour in colours if math.isfinite(colour)]
    if scene.page.samplesperpixel == 1 and is_photo(shown, names, scene.page.dtype):
        return replace(scene, axes=scene.axes.replace("C", "S"), notes=lambda: [AS_COLOUR])
    return scene


def _ome_clock(pixels: Element) -> Callable[[int, int], float | None]:
    """The time at which each frame's first plane was taken or, failing that, the planned interval."""
    times: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        time = figure_in(plane.get("DeltaT")) * SECONDS.get(plane.get("DeltaTUnit", "s").casefold(), math.nan)
        if math.isfinite(time):
            step = int(plane.get("TheT", 0))
            times[step] = min(times.get(step, math.inf), time)
    if len(set(times.values())) > 1:
        return lambda step, page: times.get(step)
    planned = steady_clock(figure_in(pixels.get("TimeIncrement")), pixels.get("TimeIncrementUnit", "s"))
    return lambda step, page: planned(step)


def _hyperstack(
    tiff: TiffFile, planes: Planes, sizes: Sizes, names: Sequence[str], time_of: Callable[[int, int], float | None]
) -> Scene:
    """Arrange pages by time, depth and channel, with only those steps of each that are in this file.

    ``time_of`` takes a frame's step in the whole acquisition and the index of its first page.
    """
    times, depths, channels = steps = [sorted(set(along)) for along in zip(*planes, strict=True)]
    shape = tuple(len(along) for along in steps)
    if math.prod(shape) != len(planes) or max(planes.values()) >= len(tiff.pages):
        raise UserError(PLANES_MISSING)
    pages = [planes[place] for place in itertools.product(*steps)]
    return replace(
        _stack(tiff, pages, "TZC", shape),
        sizes=sizes,
        channel_names=tuple(names[channel] for channel in channels if channel < len(names)),
        time_at=lambda step: time_of(times[step], pages[step * len(depths) * len(channels)]),
    )


def _stack(tiff: TiffFile, pages: Sequence[int], axes: str, grid: tuple[int, ...]) -> Scene:
    first = tiff.pages.get(pages[0])

    def decode(part: Part) -> np.ndarray:
        indices = _page_indices(grid, part)
        pixels = np.empty((len(indices), *first.shape), first.dtype)
        for plane, index in zip(pixels, indices, strict=True):
            page = tiff.pages.get(pages[index])
            if page.shape != first.shape:
                raise UserError("its planes differ in size")
            page.asarray(out=plane)
        return _cut(pixels, [range(len(pixels)), *part[len(grid) :]])

    return Scene(axes + first.axes, grid + first.shape, decode, page=first)
