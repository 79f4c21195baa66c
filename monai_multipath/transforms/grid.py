"""The working grid: the part, orientation and scale of an image that the network sees, and the way back."""

from dataclasses import dataclass

import numpy as np
import torch
from nibabel import orientations
from scipy import ndimage
from torch.nn import functional as F

from ..core.settings import Settings
from ..data.picture import Picture, check_size
from ..objects.slabs import slabs
from ..plates.dish import Dish

# The fitted rim may be a little off, so this much of its surroundings stays in view.
DISH_MARGIN = 1.04


def resize(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One channel as ``float32``, anti-aliased and without a shift or a dark border."""
    tensor = torch.from_numpy(np.array(plane, np.float32, order="C"))[None, None]
    if plane.shape != shape and len(shape) == 2:
        tensor = F.interpolate(
            tensor, shape, mode="bilinear", antialias=shape[0] < plane.shape[0] or shape[1] < plane.shape[1]
        )
    elif plane.shape != shape:
        factors = [max(1, old // new) for old, new in zip(plane.shape, shape, strict=True)]
        coarse = [old // factor for old, factor in zip(plane.shape, factors, strict=True)]
        tensor = F.interpolate(F.interpolate(tensor, coarse, mode="area"), shape, mode="trilinear")
    return tensor[0, 0].numpy()


@dataclass(frozen=True)
class Grid:
    """``window`` of the image, resized to ``shape``; volumes are then turned to one ``orientation``."""

    image_shape: tuple[int, ...]
    window: tuple[slice, ...]
    shape: tuple[int, ...]
    orientation: np.ndarray | None = None

    @classmethod
    def plan(cls, picture: Picture, settings: Settings, dish: Dish | None = None) -> "Grid":
        size = np.array(picture.shape)
        start, stop, scale = np.zeros_like(size), size, np.full(len(size), settings.scale)
        orientation = orientations.io_orientation(picture.affine) if len(size) == 3 else None
        if dish and settings.dish_pixels:
            rim = dish.outline(DISH_MARGIN)
            start, stop = rim.min(axis=0).clip(0, size - 1).astype(int), (rim.max(axis=0) + 1).clip(1, size).astype(int)
            scale *= settings.dish_pixels / dish.diameter
        elif settings.dish_pixels:
            scale *= min(1, settings.dish_pixels / size.min())
        elif settings.spacing and orientation is not None and picture.unit:
            scale *= np.array(picture.spacing) / np.array(settings.spacing)[orientation[:, 0].astype(int)]
        sides = np.full(len(size), settings.resize) if settings.resize else np.rint((stop - start) * scale).clip(1)
        shape = tuple(int(side) for side in sides)
        check_size(shape)
        return cls(picture.shape, tuple(map(slice, start.tolist(), stop.tolist())), shape, orientation)

    @property
    def window_shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.window)

    @property
    def zoom(self) -> np.ndarray:
        """Working pixels for each of the image's, along the image's axes."""
        return np.array(self.shape) / self.window_shape

    def image_positions(self) -> list[np.ndarray]:
        """Where the working pixels lie in the image: one broadcastable array for each axis."""
        sides = zip(self.window, self.shape, self.zoom, strict=True)
        return list(np.ix_(*(((np.arange(n) + 0.5) / z - 0.5 + w.start).astype(np.float32) for w, n, z in sides)))

    def to_working(self, plane: np.ndarray) -> np.ndarray:
        resized = resize(plane[self.window], self.shape)
        return resized if self.orientation is None else orientations.apply_orientation(resized, self.orientation)

    def unturned(self, plane: np.ndarray) -> np.ndarray:
        if self.orientation is None:
            return plane
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self.orientation)
        return orientations.apply_orientation(plane, back)

    def labels_to_image(self, labels: np.ndarray, foreground: np.ndarray, threshold: float) -> np.ndarray:
        """Bring working labels back. Outlines come from the interpolated ``foreground``, so they stay smooth."""
        labels = self.unturned(labels)
        if self.shape == self.image_shape == self.window_shape:
            return np.ascontiguousarray(labels)
        inside = resize(self.unturned(foreground), self.window_shape) > threshold
        grown = np.where(labels > 0, labels, ndimage.maximum_filter(labels, 3))
        sources = [((np.arange(n) + 0.5) * z).astype(int) for n, z in zip(self.window_shape, self.zoom, strict=True)]
        restored = np.zeros(self.image_shape, np.int32)
        for slab in slabs(self.window_shape):
            part = grown[sources[0][slab]]
            for axis in range(1, part.ndim):
                part = part.take(sources[axis], axis)
            np.multiply(part, inside[slab], out=restored[self.window][slab])
        return restored
