"""Nikon ND2, through the nd2 package. Each stage position is a scene."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import nd2
import numpy as np

from ...utils.errors import UserError
from .scenes import OVERLAPPING, PLANES_MISSING, Part, Scene, Sizes, overlaps_another, refuse_axis


class Nd2Scenes:
    """An ND2 file's stage positions.

    Args:
        path: the file.
    """

    companions: Sequence[Path] = ()

    def __init__(self, path: Path) -> None:
        with nd2.ND2File(path) as self._file:
            self._lengths = dict(self._file.sizes)
            # The file is a list of exposures, each with all the channels, in the order of these loops.
            self._loops = {axis: length for axis, length in self._lengths.items() if axis not in "CYXS"}
            channels = self._file.metadata.channels or []
            self._sizes = self._pixel_sizes()
            points = [
                each for loop in self._file.experiment if loop.type == "XYPosLoop" for each in loop.parameters.points
            ]
        self.names: Sequence[str] = [point.name or "" for point in points]
        self._places = np.array([point.stagePositionUm[:2] for point in points])
        self._names = tuple(channel.channel.name for channel in channels)
        self._is_line_scan = any("time" in channel.volume.axesInterpretation for channel in channels)

    def __len__(self) -> int:
        return self._lengths.get("P", 1)

    def scene(self, index: int) -> Scene:
        """Describe a stage position.

        Args:
            index: counted from 0.

        Returns:
            The scene.
        """
        for axis in self._loops.keys() - set("PTZ"):
            refuse_axis("steps of a custom loop", self._loops[axis])
        if self._is_line_scan:
            raise UserError("it is a line scan, whose rows are points in time")
        times, depths, *plane = (self._lengths.get(axis, 1) for axis in "TZCYXS")

        def decode(part: Part) -> np.ndarray:
            exposures = [self._exposure(index, time, depth) for time, depth in itertools.product(*part[:2])]
            pixels = np.empty((len(exposures), *plane), self._file.dtype)
            for target, exposure in zip(pixels, exposures, strict=True):
                target[:] = self._decode(exposure).reshape(plane)
            # Colours are stored as blue, green and red, except in the old files, which hold JPEG 2000.
            return pixels if self._file.is_legacy else pixels[..., ::-1]

        def time_at(step: int) -> float | None:
            return self._time_of(self._exposure(index, step, 0))

        sides = [self._lengths.get(axis, 1) * self._sizes.get(axis, (0, ""))[0] for axis in "XY"]
        notes = [OVERLAPPING] * (len(self._places) == len(self) > 1 and overlaps_another(self._places, index, sides))
        return Scene("TZCYXS", (times, depths, *plane), decode, self._sizes, self._names, time_at, notes=lambda: notes)

    def open(self) -> None:
        """Open the file, unless it is open."""
        self._file.open()

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def _exposure(self, position: int, time: int, depth: int) -> int:
        place, number = {"P": position, "T": time, "Z": depth}, 0
        for axis, length in self._loops.items():
            number = number * length + place[axis]
        return number

    def _decode(self, exposure: int) -> np.ndarray:
        """Refuse a missing exposure. The library returns zeros for it, in an array that owns its memory."""
        pixels = owner = self._file.read_frame(exposure)
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if owner.base is None and not self._file.is_legacy and not pixels.any():
            raise UserError(PLANES_MISSING)
        return pixels

    def _time_of(self, exposure: int) -> float | None:
        try:
            metadata = self._file.frame_metadata(exposure)
        except IndexError:  # The file has no list of times.
            return None
        milliseconds = (
            metadata.get("TimeMSec") if isinstance(metadata, dict) else metadata.channels[0].time.relativeTimeMs
        )
        return None if milliseconds is None else milliseconds / 1000

    def _pixel_sizes(self) -> Sizes:
        """The library gives 1 for an axis that was never calibrated."""
        sizes, channels = self._file.voxel_size(), self._file.metadata.channels
        is_known = (
            channels[0].volume.axesCalibrated if channels and not self._file.is_legacy else [s != 1 for s in sizes]
        )
        return {axis: (size, "um") for axis, size, known in zip("XYZ", sizes, is_known, strict=True) if known}
