"""Zeiss CZI. czifile parses the container, and each scene's tiles are joined here, one frame at a time."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import czifile
import imagecodecs
import numpy as np

from ...utils.errors import UserError
from .scenes import PLANES_MISSING, Part, Scene, Sizes, channel_name, figure_in, refuse_axis, steady_clock

OTHER_AXES = {"R": "rotations", "I": "illuminations", "H": "phases", "V": "views", "B": "acquisition blocks"}
DIMENSIONS = "Metadata/Information/Image/Dimensions"
ZSTD_0, ZSTD_1 = 5, 6
UNCOMPRESSED, JPEG_XR = 0, 4
# The header of a ZSTD_1 tile that holds its pixels' low bytes first, and then their high bytes.
SPLIT_BYTES = b"\3\1\1"


@dataclass(frozen=True)
class Tile:
    """A rectangle of one plane at full resolution.

    Attributes:
        entry: czifile's directory entry.
        starts: its position along each of the file's axes.
        height: in pixels.
        width: in pixels.
    """

    entry: Any
    starts: dict[str, int]
    height: int
    width: int


class CziScenes:
    """A CZI file's scenes, without pyramid levels and attached previews.

    Args:
        path: the file.
    """

    companions: Sequence[Path] = ()

    def __init__(self, path: Path) -> None:
        with czifile.CziFile(str(path), multifile=False) as self._czi:
            entries = self._czi.subblock_directory
            if self._czi.header.file_part or any(entry.file_part for entry in entries):
                raise UserError("it is one part of a set of files; save it as a single CZI file")
            self._metadata = ElementTree.fromstring(self._czi.metadata() or "<Empty/>")
            attachments = self._czi.attachment_directory if self._czi.header.attachment_directory_position else ()
            stamps = [each for each in attachments if each.content_file_type == "CZTIMS"]
            self._times: list[float] = stamps[0].data_segment().data().tolist() if stamps else []
        scenes: dict[int, list[Tile]] = defaultdict(list)
        # Where tiles overlap, ZEN shows the one with the higher index.
        for entry in sorted(entries, key=lambda entry: entry.mosaic_index or 0):
            axes = {axis.dimension: axis for axis in entry.dimension_entries}
            if all(axes[axis].stored_size >= axes[axis].size for axis in "YX"):
                starts = {name: axis.start for name, axis in axes.items()}
                scenes[starts.get("S", 0)].append(Tile(entry, starts, axes["Y"].size, axes["X"].size))
        self._tiles = [scenes[number] for number in sorted(scenes)]
        self._scenes: dict[int, Scene] = {}
        names = {each.get("Index"): _name(each) for each in self._metadata.iterfind(f"{DIMENSIONS}/S/Scenes/Scene")}
        self.names: Sequence[str] = [names.get(str(number), "") for number in sorted(scenes)]

    def __len__(self) -> int:
        return len(self._tiles)

    def scene(self, index: int) -> Scene:
        """Describe a scene, with its tiles stitched where the file places them.

        Args:
            index: counted from 0.

        Returns:
            The scene.
        """
        if index not in self._scenes:
            self._scenes[index] = self._scene(self._tiles[index])
        return self._scenes[index]

    def open(self) -> None:
        """Open the file, unless it is open."""
        self._czi._fh.open()

    def close(self) -> None:
        """Close the file."""
        self._czi.close()

    def _scene(self, tiles: list[Tile]) -> Scene:
        _check_tiles(tiles)
        steps = [sorted({tile.starts.get(axis, 0) for tile in tiles}) for axis in "TCZ"]
        planes: dict[tuple[int, ...], list[Tile]] = defaultdict(list)
        for tile in tiles:
            planes[tuple(tile.starts.get(axis, 0) for axis in "TCZ")].append(tile)
        top, left = (min(tile.starts[axis] for tile in tiles) for axis in "YX")
        height = max(tile.starts["Y"] + tile.height for tile in tiles) - top
        width = max(tile.starts["X"] + tile.width for tile in tiles) - left
        samples = min(3, tiles[0].entry.shape[-1])
        dtype = np.result_type(*{np.dtype(tile.entry.dtype).base for tile in tiles})

        def decode(part: Part) -> np.ndarray:
            places = list(
                itertools.product(*([along[i] for i in chosen] for along, chosen in zip(steps, part, strict=False)))
            )
            pixels = np.zeros((len(places), height, width, samples), dtype)
            for plane, place in zip(pixels, places, strict=True):
                if place not in planes:
                    raise UserError(PLANES_MISSING)
                for tile in planes[place]:
                    row, column = tile.starts["Y"] - top, tile.starts["X"] - left
                    plane[row : row + tile.height, column : column + tile.width] = _decode_tile(tile)
            return pixels

        times, channels, _ = steps
        names = [
            channel_name(channel.get("Name", ""), channel.findtext("Fluor", ""))
            for channel in self._metadata.iterfind(f"{DIMENSIONS}/Channels/Channel")
        ]
        planned = steady_clock(figure_in(self._metadata.findtext(f"{DIMENSIONS}/T/Positions/Interval/Increment")), "s")
        is_stamped = times[-1] < len(self._times) and self._times[times[-1]] > self._times[times[0]]
        return Scene(
            "TCZYXS",
            (*map(len, steps), height, width, samples),
            decode,
            self._sizes(),
            tuple(names[channel] for channel in channels if 0 <= channel < len(names)),
            lambda step: self._times[times[step]] if is_stamped else planned(times[step]),
        )

    def _sizes(self) -> Sizes:
        """The file gives metres, whatever unit it says to show."""
        return {
            distance.get("Id", ""): (figure_in(distance.findtext("Value")) * 1e6, "um")
            for distance in self._metadata.iterfind("Metadata/Scaling/Items/Distance")
        }


def _name(scene: ElementTree.Element) -> str:
    """Return a scene's well, or else its own name, which in a plate is only a position such as P1."""
    shape = scene.find("Shape[RowIndex]")
    well = "" if shape is None else shape.get("Name")
    return well or scene.findtext("ArrayName") or scene.get("Name", "")


def _check_tiles(tiles: list[Tile]) -> None:
    for axis in sorted({axis for tile in tiles for axis in tile.starts} - set("SMTCZYX")):
        if (count := len({tile.starts.get(axis, 0) for tile in tiles})) > 1:
            refuse_axis(OTHER_AXES.get(axis, f"steps along {axis}"), count)
    if len({tile.entry.shape[-1] for tile in tiles}) > 1:
        raise UserError("it mixes grey and colour channels; export each as an OME-TIFF")
    if any(tile.entry.stored_shape != tile.entry.shape for tile in tiles):
        raise UserError("it is stored on a finer grid than it states, as PALM images are; export it as an OME-TIFF")
    if any(np.prod(tile.entry.shape[:-1]) != tile.height * tile.width for tile in tiles):
        raise UserError("it is a line scan, or keeps several planes in one block; export it as an OME-TIFF")


def _decode_tile(tile: Tile) -> np.ndarray:
    """Decode a tile as (rows, columns, samples). Several samples are red, green and blue."""
    block, compression = tile.entry.data_segment(), tile.entry.compression
    shape, dtype = (tile.height, tile.width, tile.entry.shape[-1]), np.dtype(tile.entry.dtype).base
    if compression == JPEG_XR:
        return block.data().reshape(shape)[..., :3]
    if compression not in (UNCOMPRESSED, ZSTD_0, ZSTD_1):
        raise UserError(f"we do not read its compression, number {compression}; save it with zstd or with none")
    content = block.data(raw=True)
    if compression != UNCOMPRESSED:
        header = content[: content[0]] if compression == ZSTD_1 else b""
        content = imagecodecs.zstd_decode(content[len(header) :], out=int(np.prod(shape)) * dtype.itemsize)
        if header == SPLIT_BYTES and dtype.itemsize == 2:
            content = np.frombuffer(content, np.uint8).reshape(2, -1).T.tobytes()
    return np.frombuffer(content, dtype, np.prod(shape)).reshape(shape)[..., 2::-1]
