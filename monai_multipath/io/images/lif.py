"""Leica LIF, through liffile. Each image of the project, and each tile of an unmerged tile scan, is a scene."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element

import liffile
import numpy as np

from ...utils.errors import UserError
from .scenes import OVERLAPPING, PLANES_MISSING, Part, Scene, Sizes, overlaps_another, refuse_axis, steady_clock

OTHER_AXES = {"λ": "emission wavelengths", "Λ": "excitation wavelengths", "A": "rotations", "L": "loops"}
DESCRIPTION = "Data/Image/ImageDescription"


class LifScenes:
    """A LIF file's images. liffile parses the header, and planes are read at the offsets that it gives.

    Args:
        path: the file.
    """

    companions: Sequence[Path] = ()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stream: BinaryIO | None = None
        with path.open("rb") as stream, liffile.LifFile(stream) as lif:
            # liffile would follow these to other files.
            if lif.type != liffile.LifFileType.LIF or lif.xml_element.find("Element/Children/Reference") is not None:
                raise UserError("its pixels are in other files; save the project as a single LIF file")
            # liffile's own list keeps only one of the images that share a name.
            elements = [each for each in lif.xml_element.iter("Element") if each.find("Data/Image") is not None]
            images = [liffile.LifImage(lif, element, element.get("Name", "")) for element in elements]
        self._tiles = [(image, tile) for image in images for tile in range(_count_tiles(image))]
        self._scenes: dict[int, Scene] = {}
        names = [image.xml_element.get("Name", "") for image, _ in self._tiles]
        self.names: Sequence[str] = names if len(set(names)) > 1 else [""] * len(names)

    def __len__(self) -> int:
        return len(self._tiles)

    def scene(self, index: int) -> Scene:
        """Describe an image, or one tile of a tile scan.

        Args:
            index: counted from 0.

        Returns:
            The scene.
        """
        if index not in self._scenes:
            self._scenes[index] = self._scene(*self._tiles[index])
        return self._scenes[index]

    def open(self) -> None:
        """Open the file, unless it is open."""
        self._stream = self._stream or self._path.open("rb")

    def close(self) -> None:
        """Close the file."""
        if self._stream:
            self._stream.close()
        self._stream = None

    def _scene(self, image: Any, tile: int) -> Scene:
        axes = {}
        for axis in image.xml_element.iterfind(f"{DESCRIPTION}/Dimensions/DimensionDescription"):
            name = liffile.liffile.DIMENSION_ID.get(int(axis.attrib["DimID"]), "?")
            if (length := int(axis.attrib["NumberOfElements"])) > 1:
                if name not in "MTZYX" or name in axes:
                    refuse_axis(OTHER_AXES.get(name, f"steps along {name}"), length)
                axes[name] = axis
        if "X" not in axes or "Y" not in axes:
            raise UserError("it is a line scan or a vertical section, without rows and columns")
        lengths = {name: int(axes[name].attrib["NumberOfElements"]) if name in axes else 1 for name in "MTZYX"}
        strides = {name: int(axes[name].attrib["BytesInc"]) if name in axes else 0 for name in "MTZYX"}
        channels = image.xml_element.findall(f"{DESCRIPTION}/Channels/ChannelDescription")
        channels.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
        is_rgb = sorted(channel.get("ChannelTag") for channel in channels) == ["1", "2", "3"]
        if is_rgb:
            channels.sort(key=lambda channel: channel.get("ChannelTag"))
        height, width, dtype = lengths["Y"], lengths["X"], image.dtype
        span = (height - 1) * strides["Y"] + (width - 1) * strides["X"] + dtype.itemsize

        def decode(part: Part) -> np.ndarray:
            places = list(itertools.product(*part[:3]))
            pixels = np.empty((len(places), height, width), dtype)
            for plane, (time, channel, depth) in zip(pixels, places, strict=True):
                start = tile * strides["M"] + time * strides["T"] + depth * strides["Z"]
                content = self._read(image, start + int(channels[channel].attrib["BytesInc"]), span)
                plane[:] = np.ndarray(plane.shape, dtype, content, strides=(strides["Y"], strides["X"]))
            return pixels

        sizes: Sizes = {name: (_step(axes[name], "m") * 1e6, "um") for name in "XYZ" if name in axes}
        interval = _step(axes["T"], "s") if "T" in axes else 0
        return Scene(
            "TSZYX" if is_rgb else "TCZYX",
            (lengths["T"], len(channels), lengths["Z"], height, width),
            decode,
            sizes,
            _channel_names(image.xml_element, channels),
            _clock(image, lengths, strides, tile, interval),
            notes=lambda: [OVERLAPPING] * _may_overlap(image, tile, lengths, sizes),
        )

    def _read(self, image: Any, start: int, size: int) -> bytes:
        block = image.parent.memory_blocks.get(image.xml_element.find("Memory").get("MemoryBlockID"))
        if self._stream and block is not None and start >= 0 and 0 < size <= block.size - start:
            self._stream.seek(block.offset + start)
            if len(content := self._stream.read(size)) == size:
                return content
        raise UserError(PLANES_MISSING)


def _count_tiles(image: Any) -> int:
    tiles = image.xml_element.find(f"{DESCRIPTION}/Dimensions/DimensionDescription[@DimID='10']")
    return 1 if tiles is None else int(tiles.attrib["NumberOfElements"])


def _may_overlap(image: Any, tile: int, lengths: dict[str, int], sizes: Sizes) -> bool:
    """Assume that a tile scan's tiles overlap, as they usually do, unless the stage positions say otherwise."""
    if lengths["M"] == 1:
        return False
    scan, sides = image.tilescan, [lengths[axis] * sizes[axis][0] * 1e-6 for axis in "XY"]
    if scan is None or len(scan) != lengths["M"] or not all(sides):
        return True
    places = np.column_stack([scan["pos_x"], scan["pos_y"]])
    return overlaps_another(places, tile, sides[::-1] if scan.swap_xy else sides)


def _step(axis: Element, unit: str) -> float:
    """Return an axis' step, or 0 if it has another unit. Its length runs between its end pixels' centres."""
    length = abs(float(axis.attrib["Length"])) if axis.get("Unit") == unit else 0
    return length / (int(axis.attrib["NumberOfElements"]) - 1)


def _channel_names(image: Element, channels: list[Element]) -> tuple[str, ...]:
    """Name the channels by their dyes or else, as LAS X does, by their display colours."""
    own = [channel.findtext("ChannelProperty[Key='DyeName']/Value", "") for channel in channels]
    shown = [channel.get("LUTName", "") for channel in channels]
    choices = zip(own, _detected_dyes(image, len(channels)), shown, strict=True)
    return tuple(next(filter(None, (name.removeprefix("Leica/") for name in names)), "") for names in choices)


def _detected_dyes(image: Element, channels: int) -> list[str]:
    """Older confocals name a dye for each detector's band. Each scan's active detectors in turn are the channels."""
    settings = image.findall("Data/Image//ATLConfocalSettingDefinition")
    sequence = image.findall("Data/Image//LDM_Block_Sequential_List/ATLConfocalSettingDefinition")
    main = [setting for setting in settings if setting not in sequence][:1]

    def bands(*scans: Element) -> dict[str | None, str]:
        return {band.get("Channel"): band.get("DyeName", "") for scan in scans for band in scan.iter("MultiBand")}

    def detectors(scan: Element) -> list[str | None]:
        if scan.find(".//Detector") is None:
            return [channel for channel, dye in bands(scan).items() if dye]
        return [detector.get("Channel") for detector in scan.iterfind(".//Detector[@IsActive='1']")]

    for scans in (sequence, main):
        dyes = [bands(*main, scan).get(detector, "") for scan in scans for detector in detectors(scan)]
        if len(dyes) == channels:
            return dyes
    return [""] * channels


def _clock(
    image: Any, lengths: dict[str, int], strides: dict[str, int], tile: int, interval: float
) -> Callable[[int], float | None]:
    """Time frames by their first planes' stamps, if there is one for each plane, or else by the mean interval."""
    stamps, plane = image.timestamps if lengths["T"] > 1 else None, lengths["Y"] * strides["Y"]
    if stamps is None or len(stamps) * plane != int(image.xml_element.find("Memory").get("Size", 0)):
        return steady_clock(interval, "s")
    seconds = (stamps - stamps[0]) / np.timedelta64(1, "s")
    return lambda step: float(seconds[(tile * strides["M"] + step * strides["T"]) // plane])
