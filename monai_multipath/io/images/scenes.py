"""What TIFF and the microscopes' formats share: scenes with named axes, and the frames of a film."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NoReturn, Protocol

import numpy as np

from ...core.notes import Note
from ...utils.errors import UserError, counted
from .picture import Picture, check_size, common_unit

Sizes = dict[str, tuple[float, str]]
"""A pixel's size and its unit along X, Y and Z, as far as the file gives them."""
Part = Sequence[range]
"""The steps to decode along each axis of a scene."""
PLANES_MISSING = "it is cut short: planes are missing"
OVERLAPPING = Note("doubt", "overlaps other tiles", is_flag=True)
AS_COLOUR = Note("assumed", "took the red, green and blue planes for a colour photo")
COLOUR_NAME = re.compile(r"|[rgb]|red|green|blue|(channel[ :]?)?[\d:]+", re.IGNORECASE)
LONGEST_NAME = 60
# Up to this many unnamed planes could as well be channels as depth.
MOST_CHANNELS = 4
# The spellings of ImageJ, OME and OME-Zarr, after ``casefold``.
SECONDS = {
    name: length
    for length, names in {
        1e-9: "ns nanosecond",
        1e-6: r"us μs \u00b5s usec microsecond",
        1e-3: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86_400.0: "d day days",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Scene:
    """One image or film that has not been decoded yet.

    Attributes:
        axes: a letter for each axis of ``shape``: T for time, Z for depth, C for channels, S for the samples of a
            colour, Y and X. Any other letter is an axis that the file does not name.
        decode: returns a part's pixels, in the order of ``axes``.
        time_at: gives the time in seconds at a step along T, from any start, if the file states it.
        page: a TIFF's first page, which has the colour model.
        notes: gives what was left out or assumed, once the pixels have been decoded.
        name: a TIFF image's well or own name.
        is_preview: whether it only shows another image, or its slide, at a glance.
    """

    axes: str
    shape: tuple[int, ...]
    decode: Callable[[Part], np.ndarray]
    sizes: Sizes = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    time_at: Callable[[int], float | None] = lambda step: None
    page: Any = None
    notes: Callable[[], Sequence[Note]] = tuple
    name: str = ""
    is_preview: bool = False

    @property
    def is_film(self) -> bool:
        """Whether it has more than one point in time."""
        return any(axis == "T" and size > 1 for axis, size in zip(self.axes, self.shape, strict=True))

    @property
    def frame_axis(self) -> int | None:
        """The axis along which frames are counted: time or, without it, the only axis of a stack."""
        stacked = _stacked(self.axes, self.shape)
        if self.is_film:
            stacked = [index for index in stacked if self.axes[index] == "T"]
        return stacked[0] if len(stacked) == 1 else None

    def part(self, frame: int | None) -> list[range]:
        """Select one frame, counted from 1, or else the whole of a scene that is no film."""
        part, axis = [range(size) for size in self.shape], self.frame_axis
        count = 1 if axis is None else self.shape[axis]
        if frame is None and self.is_film:
            raise UserError(
                f"it is a time series of {counted(count, 'frame')}, and a single image is needed here; "
                "save each frame to its own file"
            )
        if frame is not None and not 1 <= frame <= count:
            raise UserError(f"it has no frame {frame}; its frames are numbered from 1 to {count}")
        if frame is not None and axis is not None:
            part[axis] = range(frame - 1, frame)
        return part

    def seconds(self, frame: int | None) -> float | None:
        """Give a frame's time since the first."""
        if frame is None or not self.is_film:
            return None
        first, this = self.time_at(0), self.time_at(frame - 1)
        return None if first is None or this is None or not math.isfinite(this - first) else float(this - first)

    def names_for(self, channels: int) -> tuple[str, ...]:
        """Give the channels' names, if the file names any. The others go by their numbers."""
        if len(self.channel_names) != channels or not any(self.channel_names):
            return ()
        return tuple(name or f"channel {number}" for number, name in enumerate(self.channel_names, start=1))


class SceneFile(Protocol):
    """A file whose header is parsed once. It can be opened and closed any number of times without parsing."""

    companions: Sequence[Path]
    """The other files that the header comes from."""
    names: Sequence[str]
    """Each scene's well or own name, or an empty one."""

    def __len__(self) -> int:
        """Count the scenes."""

    def scene(self, index: int) -> Scene:
        """Describe a scene, or refuse it."""

    def open(self) -> None:
        """Open the file, unless it is open."""

    def close(self) -> None:
        """Close the file."""


def chosen_scene(file: SceneFile, number: int | None) -> Scene:
    """Return the file's only scene, or the one with this number, counted from 1."""
    if not len(file):
        raise UserError("it holds no image")
    if number is None and len(file) > 1:
        raise UserError(f"it holds {len(file)} separate images; save each to its own file")
    if number is not None and not 1 <= number <= len(file):
        raise UserError(f"it has no scene {number}; its scenes are numbered from 1 to {len(file)}")
    return file.scene((number or 1) - 1)


def scene_names(file: SceneFile) -> list[str]:
    """Give each scene a name that is unique and fit for a file: its own, or its number unless all have one.

    Scenes that share a name, as a well's fields do, are numbered after it.
    """
    own = [re.sub(r'[\x00-\x1f<>:"/\\|?*#]+', "_", name)[:LONGEST_NAME].strip(" ._") for name in file.names]
    totals, seen, names = Counter(own), Counter[str](), []
    for name in own:
        seen[name] += 1
        names.append(f"{name}-{seen[name]}" if totals[name] > 1 else name)
    are_usable = all(own) and len({name.casefold() for name in names}) == len(file)
    return names if are_usable else [str(number) for number in range(1, len(file) + 1)]


def row_letters(row: int) -> str:
    """Name a plate's row.

    Args:
        row: counted from 0.

    Returns:
        ``A`` to ``Z``, and then ``AA``, ``AB`` and so on.
    """
    return "A" * (row // 26) + ascii_uppercase[row % 26]


def channel_name(name: str, dye: str) -> str:
    """Join a channel's name, which is often only its detector's, and its dye."""
    name, dye = name.strip(), dye.strip()
    return name if dye.casefold() in name.casefold() else f"{name}, {dye}" if name else dye


def is_photo(colours: Sequence[str], names: Sequence[str], dtype: np.dtype) -> bool:
    """Tell whether channels are a photo's: 8 bits, shown in these colours as RRGGBB, and named for no stain."""
    are_rgb = [colour.upper() for colour in colours] == ["FF0000", "00FF00", "0000FF"]
    return are_rgb and dtype == np.uint8 and all(map(COLOUR_NAME.fullmatch, names))


def overlaps_another(places: np.ndarray, index: int, sides: Sequence[float]) -> bool:
    """Tell whether a tile overlaps any other, from the stage's x and y for each and a tile's sides in the same unit."""
    apart = np.abs(np.delete(places, index, axis=0) - places[index])
    return bool((apart < 0.99 * np.array(sides)).all(axis=1).any())


def refuse_axis(name: str, length: int) -> NoReturn:
    """Refuse a scene for an axis that is not time, depth or channels."""
    raise UserError(
        f"it has an axis of {length} {name}, which we cannot use; save one of them, or their sum, as a new file"
    )


def figure_in(text: str | None) -> float:
    """Read a figure from metadata. One that is missing or garbled gives NaN, and does not keep the pixels from use."""
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan


def steady_clock(interval: object, unit: object) -> Callable[[int], float | None]:
    """Time the steps of a film from the interval between them. An interval of 0 or an unknown unit gives no times."""
    seconds = interval * SECONDS.get(str(unit).casefold(), 0) if isinstance(interval, int | float) else 0
    return lambda step: step * seconds if seconds > 0 else None


def _stacked(axes: str, shape: Sequence[int]) -> list[int]:
    return [index for index, axis in enumerate(axes) if axis not in "CSYX" and shape[index] > 1]


def depth_axes(scene: Scene, part: Part) -> str:
    """Name the axes along which a part has several planes, channels aside."""
    return "".join(scene.axes[index] for index in _stacked(scene.axes, [len(steps) for steps in part]))


def check_part(scene: Scene, part: Part, is_volume: bool = False) -> None:
    """Refuse a part that is too large or has ambiguous axes. With ``is_volume``, an unnamed axis is always depth."""
    lengths = [(axis, len(steps)) for axis, steps in zip(scene.axes, part, strict=True)]
    sides = [n for axis, n in lengths if axis in "YX" or (axis not in "CS" and n > 1)]
    check_size(sides, math.prod(n for axis, n in lengths if axis in "CS"))
    depth = depth_axes(scene, part)
    if len(depth) > 1 or (depth not in ("", "Z") and min(sides) <= MOST_CHANNELS and not is_volume):
        raise UserError(
            f"its axes {scene.shape} are ambiguous: the file does not say which are channels, depth or time; "
            "save it as an ImageJ hyperstack or OME-TIFF"
        )


def decode_part(scene: Scene, part: Part) -> np.ndarray:
    """Decode a part with its channels first, then depth if it has any, rows and columns."""
    shape, places = [len(steps) for steps in part], {"C": 0, "S": 0, "Y": 2, "X": 3}
    order = sorted(range(len(shape)), key=lambda index: places.get(scene.axes[index], 1))
    channels = math.prod(n for axis, n in zip(scene.axes, shape, strict=True) if axis in "CS")
    pixels = scene.decode(part).reshape(shape).transpose(order)
    return pixels.reshape(channels, *[-1] * len(depth_axes(scene, part)), *pixels.shape[-2:])


def read_scene(scene: Scene, frame: int | None) -> Picture:
    """Read a scene of a microscope's own file, or one frame of it. Its samples are red, green and blue."""
    part = scene.part(frame)
    check_part(scene, part)
    pixels = decode_part(scene, part)
    rgb = len(pixels) == 3 and dict(zip(scene.axes, scene.shape, strict=True)).get("S") == 3
    spacing, unit, plane_unit = spacing_of(scene.sizes, pixels.ndim - 1)
    return Picture(
        pixels,
        affine_of(spacing),
        unit,
        rgb,
        plane_unit=plane_unit,
        seconds=scene.seconds(frame),
        channel_names=() if rgb else scene.names_for(len(pixels)),
        notes=tuple(scene.notes()),
    )


def spacing_of(sizes: Sizes, dims: int) -> tuple[list[float], str, str]:
    """Give an image's spacing, its unit, and the unit of its rows and columns if only they have one."""
    spacing, unit = _spacing(sizes, "ZYX"[-dims:])
    if unit or dims == 2:
        return spacing, unit, ""
    plane, plane_unit = _spacing(sizes, "YX")
    # The plane's lengths are in its own unit, whatever the depth's is.
    return [spacing[0] * plane[-1] / spacing[-1], *plane], "", plane_unit


def _spacing(sizes: Sizes, axes: str) -> tuple[list[float], str]:
    """The spacing along ``axes``, and its unit if each of them has one. An axis without a size gets the width."""
    stated = {axis: sizes[axis] for axis in axes if axis in sizes and 0 < sizes[axis][0] < math.inf}
    if "X" not in stated:
        return [1.0] * len(axes), ""
    lengths, names = zip(*(stated.get(axis, stated["X"]) for axis in axes), strict=True)
    unit, factors = common_unit(names)
    return np.multiply(lengths, factors).tolist(), unit if len(stated) == len(axes) else ""


def affine_of(spacing: Sequence[float]) -> np.ndarray:
    """Place an image with this spacing at the origin."""
    *depth, height, width = spacing
    return np.diag([width, height, *depth, 1.0])[:, [2, 1, 0, 3]] if depth else np.diag([height, width, 1, 1.0])
