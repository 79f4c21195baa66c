"""The working grid: the part, orientation and scale of an image that the network sees, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import ModuleType

import numpy as np
from scipy import sparse

from ..core.settings import Settings
from ..io.images.picture import Picture, check_size
from ..utils.slabs import slabs

MICROMETRES = {"um": 1, "mm": 1000}
CACHED_ROWS = 96  # A slab of a photo that is this high stays in the processor's cache while it is transposed.


def resize(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize one channel to ``float32``: anti-aliased, without a shift or a dark border, and a slab at a time.

    Args:
        plane: a 2D or 3D array without a channel axis.
        shape: the new shape.

    Returns:
        A new array.
    """
    if plane.shape == shape:
        return np.array(plane, np.float32, order="C")
    weights = [
        _triangle(old, new) if len(shape) == 2 else _boxes_then_triangle(old, new)
        for old, new in zip(plane.shape, shape, strict=True)
    ]
    # Only the first axis is quick to resample, so the others wait until the array is at its smallest.
    axes = range(len(shape)) if shape[0] <= plane.shape[0] else range(len(shape) - 1, -1, -1)
    resized = np.empty(shape, np.float32)
    for slab in slabs((shape[0], max(plane.size, resized.size) // shape[0]), CACHED_ROWS):
        rows, read = _band(weights[0], slab)
        part = plane[read].astype(np.float32)
        for axis in axes:
            moved = np.moveaxis(part, axis, 0)
            flat = (weights[axis] if axis else rows) @ moved.reshape(len(moved), -1)
            part = np.moveaxis(flat.reshape(-1, *moved.shape[1:]), 0, axis)
        resized[slab] = part
    return resized


def _band(weights: sparse.csr_array, rows: slice) -> tuple[sparse.csr_array, slice]:
    """Some rows of the weights without their empty columns, and the columns that are left. Indexing is far slower."""
    starts = weights.indptr[rows.start : rows.stop + 1]
    values, columns = weights.data[starts[0] : starts[-1]], weights.indices[starts[0] : starts[-1]]
    first, stop = columns.min(), columns.max() + 1
    band = sparse.csr_array((values, columns - first, starts - starts[0]), (len(starts) - 1, stop - first))
    return band, slice(first, stop)


@lru_cache(64)
def _triangle(old: int, new: int, widened: bool = True) -> sparse.csr_array:
    """Weights of linear interpolation along one axis, widened to cover every pixel when shrinking."""
    width = max(1, old / new) if widened else 1
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.ceil(centres - width).astype(int) + np.arange(int(2 * width) + 1)
    return _normalised(taps, (1 - abs(taps - centres) / width).clip(0) * (taps >= 0) * (taps < old), old)


def _boxes_then_triangle(old: int, new: int) -> sparse.csr_array:
    """Weights for a volume: averages of whole blocks, then plain interpolation for the rest of the way."""
    coarse = old // max(1, old // new)
    index = np.arange(coarse)[:, None]
    starts, stops = index * old // coarse, -(-(index + 1) * old // coarse)
    taps = starts + np.arange((stops - starts).max())
    return _triangle(coarse, new, widened=False) @ _normalised(taps, taps < stops, old)


def _normalised(taps: np.ndarray, weights: np.ndarray, old: int) -> sparse.csr_array:
    used = weights > 0
    shares = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return sparse.csr_array((shares[used], (np.nonzero(used)[0], taps[used])), (len(taps), old))


def _dilated(labels: np.ndarray) -> np.ndarray:
    """What ``ndimage.maximum_filter(labels, 3)`` gives, several times as fast."""
    for axis in range(labels.ndim):
        before = np.moveaxis(labels, axis, 0)
        after = before.copy("K")
        np.maximum(after[1:], before[:-1], out=after[1:])
        np.maximum(after[:-1], before[1:], out=after[:-1])
        labels = np.moveaxis(after, 0, axis)
    return labels


def _orientations() -> ModuleType:
    from nibabel import orientations  # Slow to import, and only volumes need it.

    return orientations


def spacing_in(unit: str, spacing: tuple[float, ...], own_unit: str) -> np.ndarray:
    """Convert a spacing to another unit.

    Args:
        unit: ``um``, ``mm`` or empty.
        spacing: a pixel's sides.
        own_unit: their unit, or empty.

    Returns:
        The sides in ``unit``, or unchanged if either unit is unknown.
    """
    return np.array(spacing) * (MICROMETRES[own_unit] / MICROMETRES[unit] if unit and own_unit else 1)


@dataclass(frozen=True)
class Grid:
    """The part, scale and orientation of an image that the network sees.

    Attributes:
        image_shape: the whole image's sides.
        window: the part that is seen.
        shape: the sides to which that part is resized.
        orientation: for a volume, nibabel's turn that makes its axes the world's.
    """

    image_shape: tuple[int, ...]
    window: tuple[slice, ...]
    shape: tuple[int, ...]
    orientation: np.ndarray | None = None

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Grid":
        """Make the grid that leaves an image as it is.

        Args:
            shape: the image's spatial shape.

        Returns:
            The identity grid.
        """
        return cls(shape, tuple(slice(0, side) for side in shape), shape)

    @classmethod
    def plan(
        cls, picture: Picture, settings: Settings, window: tuple[slice, ...] | None = None, zoom: float = 1
    ) -> "Grid":
        """Choose the grid on which a model sees an image.

        Args:
            picture: the image.
            settings: the model's settings.
            window: the part to see; by default all of the image.
            zoom: a factor on top of the model's own ``scale``.

        Returns:
            The working grid.

        Raises:
            UserError: if the grid would be past the limit on an image's size.
        """
        dims, window = len(picture.shape), window or cls.whole(picture.shape).window
        size, scale = np.array([side.stop - side.start for side in window]), np.full(dims, settings.scale * zoom, float)
        orientation = _orientations().io_orientation(picture.affine) if dims == 3 else None
        # A file without a spacing reports steps of 1 and no unit. They count only if the training data were alike.
        states_spacing = picture.unit or not settings.spacing_unit or not np.allclose(picture.spacing, 1)
        if settings.spacing and orientation is not None and states_spacing:
            spacing = spacing_in(settings.spacing_unit, picture.spacing, picture.unit)
            scale *= spacing / np.array(settings.spacing)[orientation[:, 0].astype(int)]
        sides = np.full(dims, settings.resize) if settings.resize else np.rint(size * scale).clip(1)
        shape = tuple(int(side) for side in sides)
        check_size(shape)
        return cls(picture.shape, window, shape, orientation)

    def placed(self, corner: Sequence[int], image_shape: tuple[int, ...]) -> "Grid":
        """Move the grid into a larger image.

        Args:
            corner: where this grid's image begins in the larger one.
            image_shape: the larger image's shape.

        Returns:
            The same grid with a shifted window.
        """
        window = tuple(slice(side.start + at, side.stop + at) for side, at in zip(self.window, corner, strict=True))
        return replace(self, image_shape=image_shape, window=window)

    def alone(self) -> "Grid":
        """Drop the surroundings of the window.

        Returns:
            The same grid in an image that is only its window.
        """
        return self.placed([-side.start for side in self.window], self.window_shape)

    @property
    def window_shape(self) -> tuple[int, ...]:
        """The sides of the part of the image that the model sees, in the image's pixels."""
        return tuple(side.stop - side.start for side in self.window)

    @property
    def turned_shape(self) -> tuple[int, ...]:
        """The shape of a working plane, which for a volume is ``shape`` in the order of the world's axes."""
        if self.orientation is None:
            return self.shape
        return tuple(self.shape[axis] for axis in np.argsort(self.orientation[:, 0]))

    @property
    def zoom(self) -> np.ndarray:
        """Working pixels for each of the image's, along the image's axes."""
        return np.array(self.shape) / self.window_shape

    def image_positions(self) -> list[np.ndarray]:
        """Locate the working pixels in the image.

        Returns:
            For each axis, their coordinates as a broadcastable array.
        """
        sides = zip(self.window, self.shape, self.zoom, strict=True)
        return list(np.ix_(*(((np.arange(n) + 0.5) / z - 0.5 + w.start).astype(np.float32) for w, n, z in sides)))

    def nearest_pixels(self, step: int) -> tuple[np.ndarray, ...]:
        """Sample the window at the working pixels.

        Args:
            step: take every n-th working pixel.

        Returns:
            An index into the window.
        """
        sides = zip(self.shape, self.zoom, strict=True)
        return np.ix_(*(((np.arange(0, side, step) + 0.5) / zoom).astype(int) for side, zoom in sides))

    def to_working(self, plane: np.ndarray) -> np.ndarray:
        """Bring one plane onto the grid.

        Args:
            plane: an array of the image's shape.

        Returns:
            A ``float32`` array of :attr:`turned_shape`.
        """
        resized = resize(plane[self.window], self.shape)
        return resized if self.orientation is None else _orientations().apply_orientation(resized, self.orientation)

    def unturned(self, plane: np.ndarray) -> np.ndarray:
        """Turn a working plane back to the image's own axes.

        Args:
            plane: an array of :attr:`turned_shape`.

        Returns:
            An array of ``shape``.
        """
        if self.orientation is None:
            return plane
        orientations = _orientations()
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self.orientation)
        return orientations.apply_orientation(plane, back)

    def maps_to_image(self, maps: np.ndarray) -> np.ndarray:
        """Bring maps back to the image's size.

        Args:
            maps: channels, then the working grid's axes.

        Returns:
            The maps, with zeros outside the window.
        """
        if maps.shape[1:] == self.image_shape == self.window_shape and self.orientation is None:
            return maps
        restored = np.zeros((len(maps), *self.image_shape), np.float16)
        for target, plane in zip(restored, maps, strict=True):
            target[self.window] = resize(self.unturned(plane), self.window_shape)
        return restored

    def labels_to_image(self, labels: np.ndarray, foreground: np.ndarray, threshold: float) -> np.ndarray:
        """Bring labels back to the image's size, with outlines that follow the interpolated foreground.

        Args:
            labels: object ids on the working grid.
            foreground: the probability of foreground on that grid.
            threshold: the probability above which a pixel belongs to an object.

        Returns:
            The ids, with zeros outside the window.
        """
        labels = self.unturned(labels)
        if self.shape == self.image_shape == self.window_shape:
            return np.ascontiguousarray(labels)
        inside = resize(self.unturned(foreground), self.window_shape) > threshold
        grown = np.where(labels > 0, labels, _dilated(labels))
        sources = [((np.arange(n) + 0.5) * z).astype(int) for n, z in zip(self.window_shape, self.zoom, strict=True)]
        restored = np.zeros(self.image_shape, np.int32)
        for slab in slabs(self.window_shape):
            part = grown[sources[0][slab]]
            for axis in range(1, part.ndim):
                part = part.take(sources[axis], axis)
            np.multiply(part, inside[slab], out=restored[self.window][slab])
        return restored


def place_of(grid: Grid, shape: tuple[int, ...], number: int) -> tuple[int | slice, ...]:
    """Locate a part within its image.

    Args:
        grid: the part's grid.
        shape: the image's spatial shape.
        number: the part's index.

    Returns:
        An index: the part's slice if the image is a stack, and then its window.
    """
    return (*[number] * (len(shape) > len(grid.shape)), *grid.window)
