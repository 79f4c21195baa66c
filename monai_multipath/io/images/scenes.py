"""What the readers of TIFF and microscope formats share: scenes with named axes, decoded a frame at a time."""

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
"""The indices to decode along each axis of a scene."""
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
    """One image or time series of a file, before it is decoded.

    Attributes:
        axes: a letter for each axis of ``shape``: T for time, Z for depth, C for channels, S for the samples of a
            colour, Y and X. Any other letter is an axis that the file does not name.
        shape: the length of each axis.
        decode: returns a part's pixels, in the order of ``axes``.
        sizes: the pixel size.
        channel_names: as the file gives them.
        time_at: gives the time in seconds at an index along T, from any origin, if the file states it.
        page: a TIFF's first page, which has the colour model.
        notes: gives what was left out or assumed, once the pixels have been decoded.
        name: a TIFF image's well or own name.
        is_preview: whether it is a thumbnail, or a slide's label or overview.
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
    def is_time_series(self) -> bool:
        """Whether it has more than one time point."""
        return any(axis == "T" and size > 1 for axis, size in zip(self.axes, self.shape, strict=True))

    @property
    def frame_axis(self) -> int | None:
        """The axis along which frames are counted: time or, without it, the only axis of a stack."""
        stacked = _stacked(self.axes, self.shape)
        if self.is_time_series:
            stacked = [index for index in stacked if self.axes[index] == "T"]
        return stacked[0] if len(stacked) == 1 else None

    def part(self, frame: int | None) -> list[range]:
        """Select what to decode.

        Args:
            frame: counted from 1, or ``None`` for the whole of a scene that is no time series.

        Returns:
            The indices along each axis.

        Raises:
            UserError: if there is no such frame, or a time series is asked for whole.
        """
        part, axis = [range(size) for size in self.shape], self.frame_axis
        count = 1 if axis is None else self.shape[axis]
        if frame is None and self.is_time_series:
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
        """Get a frame's time.

        Args:
            frame: counted from 1.

        Returns:
            The seconds since the first frame, or ``None`` if the file does not say.
        """
        if frame is None or not self.is_time_series:
            return None
        first, this = self.time_at(0), self.time_at(frame - 1)
        return None if first is None or this is None or not math.isfinite(this - first) else float(this - first)

    def names_for(self, channels: int) -> tuple[str, ...]:
        """Name the decoded channels.

        Args:
            channels: how many there are.

        Returns:
            A name for each, such as "channel 2" where the file gives none; or nothing if the file names none of them.
        """
        if len(self.channel_names) != channels or not any(self.channel_names):
            return ()
        return tuple(name or f"channel {number}" for number, name in enumerate(self.channel_names, start=1))


class SceneFile(Protocol):
    """A file whose header is parsed once, and which can then be opened and closed any number of times."""

    companions: Sequence[Path]
    """The other files that the header comes from."""
    names: Sequence[str]
    """Each scene's well or own name, or an empty one."""

    def __len__(self) -> int:
        """Count the scenes."""

    def scene(self, index: int) -> Scene:
        """Describe a scene.

        Args:
            index: counted from 0.

        Returns:
            The scene.

        Raises:
            UserError: if its axes or storage are unsupported.
        """

    def open(self) -> None:
        """Open the file, unless it is open."""

    def close(self) -> None:
        """Close the file."""


def chosen_scene(file: SceneFile, number: int | None) -> Scene:
    """Pick one of a file's scenes.

    Args:
        file: an open file.
        number: counted from 1, or ``None`` for the only one.

    Returns:
        The scene.

    Raises:
        UserError: if there is no such scene, or none is chosen among several.
    """
    if not len(file):
        raise UserError("it holds no image")
    if number is None and len(file) > 1:
        raise UserError(f"it holds {len(file)} separate images; save each to its own file")
    if number is not None and not 1 <= number <= len(file):
        raise UserError(f"it has no scene {number}; its scenes are numbered from 1 to {len(file)}")
    return file.scene((number or 1) - 1)


def scene_names(file: SceneFile) -> list[str]:
    """Give a file's scenes unique names that are valid in a file name.

    Args:
        file: an open file.

    Returns:
        Their own names, numbered where several share one, as a well's sites do. If any has none, all are numbered from
        1.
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
    """Join a channel's name, which is often only its detector's, and its dye.

    Args:
        name: may be empty.
        dye: may be empty.

    Returns:
        Both, unless the name already holds the dye.
    """
    name, dye = name.strip(), dye.strip()
    return name if dye.casefold() in name.casefold() else f"{name}, {dye}" if name else dye


def is_photo(colours: Sequence[str], names: Sequence[str], dtype: np.dtype) -> bool:
    """Recognise a colour photo that is stored as three channels.

    Args:
        colours: each channel's display colour, as RRGGBB.
        names: each channel's name.
        dtype: of the pixels.

    Returns:
        Whether they are 8-bit, shown as red, green and blue, and named for no stain.
    """
    are_rgb = [colour.upper() for colour in colours] == ["FF0000", "00FF00", "0000FF"]
    return are_rgb and dtype == np.uint8 and all(map(COLOUR_NAME.fullmatch, names))


def overlaps_another(places: np.ndarray, index: int, sides: Sequence[float]) -> bool:
    """Check a tile of a mosaic for overlap.

    Args:
        places: (n, 2): the stage's x and y for each tile.
        index: the tile to check.
        sides: a tile's width and height, in the same unit.

    Returns:
        Whether it overlaps any other.
    """
    apart = np.abs(np.delete(places, index, axis=0) - places[index])
    return bool((apart < 0.99 * np.array(sides)).all(axis=1).any())


def refuse_axis(name: str, length: int) -> NoReturn:
    """Refuse a scene for an axis that is not time, depth or channels.

    Args:
        name: what the axis counts, in the plural.
        length: its length.

    Raises:
        UserError: always.
    """
    raise UserError(
        f"it has an axis of {length} {name}, which we cannot use; save one of them, or their sum, as a new file"
    )


def figure_in(text: str | None) -> float:
    """Parse a number from metadata leniently, since bad metadata should not keep the pixels from being used.

    Args:
        text: the number, or ``None``.

    Returns:
        Its value, or NaN if it is missing or garbled.
    """
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan


def steady_clock(interval: object, unit: object) -> Callable[[int], float | None]:
    """Time the frames of a series from a constant interval.

    Args:
        interval: between frames.
        unit: of the interval, as files spell it.

    Returns:
        A function from a frame's index to seconds. It gives ``None`` if the interval is 0 or the unit unknown.
    """
    seconds = interval * SECONDS.get(str(unit).casefold(), 0) if isinstance(interval, int | float) else 0
    return lambda step: step * seconds if seconds > 0 else None


def _stacked(axes: str, shape: Sequence[int]) -> list[int]:
    return [index for index, axis in enumerate(axes) if axis not in "CSYX" and shape[index] > 1]


def depth_axes(scene: Scene, part: Part) -> str:
    """Find the axes along which a part is a stack.

    Args:
        scene: the scene.
        part: what is to be decoded.

    Returns:
        The letters of the axes, other than channels, rows and columns, that are longer than 1.
    """
    return "".join(scene.axes[index] for index in _stacked(scene.axes, [len(steps) for steps in part]))


def check_part(scene: Scene, part: Part, is_volume: bool = False) -> None:
    """Check a part before decoding it.

    Args:
        scene: the scene.
        part: what is to be decoded.
        is_volume: take an unnamed axis for depth, however short it is.

    Raises:
        UserError: if the part is too large, or its axes are ambiguous.
    """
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
    """Decode a part of a scene.

    Args:
        scene: the scene.
        part: what to decode.

    Returns:
        (channels, rows, columns) or (channels, slices, rows, columns).
    """
    shape, places = [len(steps) for steps in part], {"C": 0, "S": 0, "Y": 2, "X": 3}
    order = sorted(range(len(shape)), key=lambda index: places.get(scene.axes[index], 1))
    channels = math.prod(n for axis, n in zip(scene.axes, shape, strict=True) if axis in "CS")
    pixels = scene.decode(part).reshape(shape).transpose(order)
    return pixels.reshape(channels, *[-1] * len(depth_axes(scene, part)), *pixels.shape[-2:])


def read_scene(scene: Scene, frame: int | None) -> Picture:
    """Read a scene of a CZI, ND2, LIF or OME-Zarr file.

    Args:
        scene: the scene. Three samples are taken for red, green and blue.
        frame: counted from 1, or ``None`` if it is no time series.

    Returns:
        The image.
    """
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
    """Work out an image's spacing.

    Args:
        sizes: as the file gives them.
        dims: 2 or 3.

    Returns:
        The spacing along the array's axes; its unit, or an empty one; and the unit of rows and columns if only they
        have one.
    """
    spacing, unit = _spacing(sizes, "ZYX"[-dims:])
    if unit or dims == 2:
        return spacing, unit, ""
    plane, plane_unit = _spacing(sizes, "YX")
    # The plane's lengths are in its own unit, whatever the depth's is.
    return [spacing[0] * plane[-1] / spacing[-1], *plane], "", plane_unit


def _spacing(sizes: Sizes, axes: str) -> tuple[list[float], str]:
    """Return the spacing along ``axes``, and its unit if all have one. An axis without a size gets the width."""
    stated = {axis: sizes[axis] for axis in axes if axis in sizes and 0 < sizes[axis][0] < math.inf}
    if "X" not in stated:
        return [1.0] * len(axes), ""
    lengths, names = zip(*(stated.get(axis, stated["X"]) for axis in axes), strict=True)
    unit, factors = common_unit(names)
    return np.multiply(lengths, factors).tolist(), unit if len(stated) == len(axes) else ""


def affine_of(spacing: Sequence[float]) -> np.ndarray:
    """Make the affine of an axis-aligned image at the origin.

    Args:
        spacing: along (slices,) rows and columns.

    Returns:
        The 4 x 4 matrix.
    """
    *depth, height, width = spacing
    return np.diag([width, height, *depth, 1.0])[:, [2, 1, 0, 3]] if depth else np.diag([height, width, 1, 1.0])
