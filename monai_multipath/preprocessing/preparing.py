"""What the steps before the network take and return: an image's content, one part of it, and the network's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import ndimage

from ..core.notes import Note
from ..core.options import PredictorOptions
from ..core.settings import Settings
from ..io.images.picture import Picture
from ..objects.boundary import Boundary
from .grid import Grid
from .stacks import slice_of, stack_order

Level = tuple[float, float]
"""What to subtract from a channel, and what to divide it by."""


class ScaleEstimator(Protocol):
    """Measures an image's objects before it is resized, as ``inference.scale.ScaleFinder`` does."""

    def diameter(self, pixels: np.ndarray, levels: Sequence[Level]) -> float | None:
        """Measure the objects.

        Args:
            pixels: channels, rows and columns.
            levels: one for each channel.

        Returns:
            The usual object's width in pixels, or ``None`` if there are no objects.
        """

    def scale_for(self, diameter: float, shape: Sequence[int]) -> float:
        """Choose how much to resize an image.

        Args:
            diameter: the usual object's width in pixels.
            shape: the image's rows and columns.

        Returns:
            Working pixels for each of the image's.
        """


@dataclass(frozen=True, eq=False)
class Content:
    """What a model takes of an image, at the image's own resolution. Each image step returns a changed copy.

    Attributes:
        picture: the image as it was read, or its projection.
        settings: the model's settings. Finding the scale sets their ``scale``.
        pixels: the channels and the area that are left so far.
        corner: where ``pixels`` begin in the picture, along the model's axes. It is the way back to the image.
        channels: the channels to segment, counted from 1, if not all.
        options: the user's options if all of the image's parts are wanted, and ``None`` for a single part.
        estimator: what finds the scale. Without one the model's own ``scale`` applies.
        is_stack: whether ``pixels`` hold slices, each of which is a part.
        boundaries: the parts to segment one by one, in the coordinates of ``pixels``. Without any, there is one part.
        levels: each channel's level of brightness.
        photo_range: a photo's black, and the distance from there to white.
        diameter: the objects' usual width in pixels, if the scale was found by it.
        notes: what the steps so far left out or assumed.
    """

    picture: Picture
    settings: Settings
    pixels: np.ndarray
    corner: tuple[int, ...]
    channels: list[int] | None = None
    options: PredictorOptions | None = None
    estimator: ScaleEstimator | None = None
    is_stack: bool = False
    boundaries: Sequence[Boundary] = ()
    levels: Sequence[Level] = ()
    photo_range: Level = (0.0, 1.0)
    diameter: float | None = None
    notes: tuple[Note, ...] = ()

    @property
    def planes(self) -> list[np.ndarray]:
        """Each slice of a stack, or else all of ``pixels``."""
        return list(self.pixels.swapaxes(0, 1)) if self.is_stack else [self.pixels]


@dataclass(frozen=True, eq=False)
class Photo:
    """The window that a model sees, at the image's own resolution, for steps that sample it after the network.

    Attributes:
        pixels: channels, rows and columns.
        black: the value of no light.
        span: the distance from there to white.
        boundary: the part's boundary, in the same rows and columns.
    """

    pixels: np.ndarray
    black: float
    span: float
    boundary: Boundary | None

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Interpolate the photo's colour.

        Args:
            rows: positions in the window, of any shape.
            columns: positions of the same shape.

        Returns:
            Red, green and blue from 0 to 1, as a last axis.
        """
        planes = [ndimage.map_coordinates(p, [rows, columns], np.float32, 1, "nearest") for p in self.pixels[:3]]
        return np.broadcast_to((np.stack(planes, -1) - self.black) / self.span, (*rows.shape, 3))


@dataclass(frozen=True, eq=False)
class Part:
    """One slice or bounded area of an image on its way to the working grid. Each part step returns a changed copy.

    Attributes:
        content: the whole image's content.
        pixels: the content's pixels, or one slice of them.
        boundary: the area to segment, if not all.
        grid: the way between ``pixels`` and ``image``.
        image: the network's input so far.
        photo: the grid's window, if a later step needs it.
    """

    content: Content
    pixels: np.ndarray
    boundary: Boundary | None
    grid: Grid
    image: np.ndarray
    photo: Photo | None = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """An image, or one part of it, as a model sees it.

    Attributes:
        image: the network's input, as channels and then the working grid's axes.
        picture: the image as it was read, or its projection.
        grid: the way between the two.
        boundary: the area to segment, in the picture's coordinates, if not all.
        photo: the grid's window at the image's own resolution, if a step after the network needs it.
        diameter: the objects' usual width in the image's pixels, if the scale was found by it.
        number: the part's index, from 0.
        is_last: whether it is the image's last part.
        notes: what was left out or assumed on the way, in any part of the image.
    """

    image: np.ndarray
    picture: Picture
    grid: Grid
    boundary: Boundary | None = None
    photo: Photo | None = None
    diameter: float | None = None
    number: int = 0
    is_last: bool = True
    notes: tuple[Note, ...] = ()

    @property
    def order(self) -> tuple[int, ...]:
        """For a slice, the picture's axes along which slices, rows and columns run. Otherwise it is empty."""
        return stack_order(self.picture) if len(self.picture.shape) > len(self.grid.shape) else ()

    @property
    def shown(self) -> Picture:
        """The picture, or the slice of it, that :attr:`grid` refers to."""
        return slice_of(self.picture, self.number) if self.order else self.picture
