"""What both back ends share: tiles, padding, mirror images, and the way from logits to maps."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.settings import Settings
from ..utils.errors import UserError
from ..utils.machine import usable_cores

TILE = {2: 1152, 3: 128}
HALO = {2: 64, 3: 16}
MOST_IMAGES = 8  # At once, on a CPU. Each takes memory, and Python's own share of the work runs on one core.
REMEMBERED_PIXELS, REMEMBERED_IMAGES = 576**2, 2  # The size of an image, and how many for each thread.
SMALLEST_HALF = 2.0**-14  # NumPy takes ten times as long to turn smaller probabilities into half precision.
NETWORK_WITH_FEATURES = "MultiPathUNet"

Forward = Callable[[np.ndarray], np.ndarray]


class Features(NamedTuple):
    """What one pass of a ``MultiPathUNet`` gives.

    Attributes:
        maps: as :meth:`Backend.maps` returns them.
        values: the input of the network's head in ``float32``, as (features, *size). Each side is the image's divided
            by ``stride`` and rounded up.
        stride: of the network's stem.
    """

    maps: np.ndarray
    values: np.ndarray
    stride: int


def maps_of(logits: np.ndarray, settings: Settings) -> np.ndarray:
    """Turn one image's logits into maps.

    Args:
        logits: the network's outputs, as (channels, *size).
        settings: the model's.

    Returns:
        Class probabilities, background first, then the depth map if the model has one, in ``float32``.
    """
    maps = np.empty((settings.out_channels, *logits.shape[1:]), np.float32)
    classes, depth = maps[: settings.classes], maps[settings.classes :]
    np.exp(logits[: len(classes)] - logits[: len(classes)].max(axis=0), out=classes)
    classes /= classes.sum(axis=0)
    depth[:] = 0.5 + 0.5 * np.tanh(0.5 * logits[len(classes) : len(maps)])  # The sigmoid, without an overflow.
    maps *= maps >= SMALLEST_HALF
    return maps


class Backend(ABC):
    """Runs a network on a prepared image of any size. Several threads may call it at once.

    Each tile is predicted with a halo that is thrown away, and tiles keep to the pooling grid, so the maps match a
    whole-image pass without blending. Unlike ``SlidingWindowInferer`` it needs no full-size ``float32`` buffers.

    Args:
        settings: the model's.
        stride: what each side of the network's input must be a multiple of.
        depends_on_tile: the network has norms that see the whole tile, so by default it gets tiles of its crop's size.
        tile: the side of a tile, halo included.
        flips: average over all mirror images.
        concurrency: how many images a job should work on at once. By default one for each core, up to eight.
    """

    def __init__(
        self,
        settings: Settings,
        stride: Sequence[int],
        depends_on_tile: bool,
        tile: int | None,
        flips: bool,
        concurrency: int | None = None,
    ) -> None:
        if tile and settings.takes_one_size:
            raise UserError(f"The network {settings.network.name} takes tiles of one size only; leave tile out.")
        self.settings, self.stride, self.tile, self.flips = settings, stride, tile, flips
        self.concurrency = concurrency or min(usable_cores(), MOST_IMAGES)
        self._like_crops = settings.takes_one_size or depends_on_tile
        # Finding the scale often sees an image just as the final pass does.
        self._passes = deque[tuple[np.ndarray, np.ndarray]](maxlen=REMEMBERED_IMAGES * self.concurrency)

    def maps(self, image: np.ndarray) -> np.ndarray:
        """Predict an image's maps.

        Args:
            image: prepared for the model, as (channels, *size).

        Returns:
            Class probabilities, background first, then the depth map if the model has one, in ``float16``.
        """
        if not self.flips:
            for seen, logits in self._passes.copy():
                if np.array_equal(seen[:, :1], image[:, :1]) and np.array_equal(seen, image):
                    return maps_of(logits, self.settings).astype(np.float16)
        return self._whole(image, self._mean_over_flips, np.float16)

    def logits(self, image: np.ndarray) -> np.ndarray:
        """Predict an image's logits, without mirror images.

        Args:
            image: prepared for the model, as (channels, *size).

        Returns:
            The network's outputs at the image's size, in ``float32``.
        """
        logits = self._whole(image, lambda forward, part: forward(part), np.float32)
        if self.settings.finds_scale and image[0].size <= REMEMBERED_PIXELS:
            self._passes.append((image.astype(np.float32), logits.copy()))
        return logits

    def features(self, image: np.ndarray) -> Features:
        """Predict an image's maps, and keep the input of a ``MultiPathUNet``'s head: its pathways' outputs, joined.

        Args:
            image: prepared for the model, as (channels, *size).

        Returns:
            The maps and the features. They take one pass, unless the maps need mirror images or a MONAI inferer.

        Raises:
            UserError: if the network is of another class.
        """
        settings, shape = self.settings, image.shape[1:]
        if settings.network.name != NETWORK_WITH_FEATURES:
            raise UserError(f"The network {settings.network.name} gives no features; only a MultiPathUNet does.")
        maps, values = np.empty((settings.out_channels, *shape), np.float16), None
        for parts in itertools.product(*self._tiles(shape)):
            read, keep, write = zip(*parts, strict=True)
            logits, features = self.run_features(tile := self._padded(image[:, *read]))
            maps[:, *write] = maps_of(logits[:, *map(slice, image[0, *read].shape)][:, *keep], settings)
            stride = tile.shape[-1] // features.shape[-1]
            if values is None:
                values = np.empty((len(features), *(math.ceil(side / stride) for side in shape)), np.float32)
            cells = [slice(math.ceil(part.start / stride), math.ceil(part.stop / stride)) for part in write]
            starts = [(each.start * stride - part.start) // stride for each, part in zip(cells, read, strict=True)]
            target = values[:, *cells]
            target[:] = features[:, *map(slice, starts, np.add(starts, target.shape[1:]))]
        assert values is not None
        return Features(self.maps(image) if self.flips or settings.inferer else maps, values, stride)

    @abstractmethod
    def run(self, image: np.ndarray) -> np.ndarray:
        """Run the network on one tile.

        Args:
            image: a padded tile in ``float32``, as (channels, *size).

        Returns:
            Its logits in ``float32``, without a batch axis.
        """

    @abstractmethod
    def run_features(self, image: np.ndarray) -> list[np.ndarray]:
        """Run a ``MultiPathUNet`` on one tile.

        Args:
            image: as for :meth:`run`.

        Returns:
            Its logits and the input of the network's head in ``float32``, without a batch axis.
        """

    def _whole(
        self, image: np.ndarray, outputs: Callable[[Forward, np.ndarray], np.ndarray], dtype: type
    ) -> np.ndarray:
        result: np.ndarray = np.empty((self.settings.out_channels, *image.shape[1:]), dtype)
        for parts in itertools.product(*self._tiles(image.shape[1:])):
            read, keep, write = zip(*parts, strict=True)
            result[:, *write] = outputs(self._forward, image[:, *read])[:, *keep]
        return result

    def _tiles(self, shape: tuple[int, ...]) -> list[list[tuple[slice, slice, slice]]]:
        settings, dims = self.settings, len(shape)
        tiles = settings.crop if self._like_crops and not self.tile else [self.tile or TILE[dims]] * dims
        multiple, share = (1, 8) if self._like_crops else (settings.size_multiple, 4)
        return [
            _spans(size, tile, min(HALO[dims], tile // share), multiple)
            for size, tile in zip(shape, tiles, strict=True)
        ]

    def _mean_over_flips(self, forward: Forward, image: np.ndarray) -> np.ndarray:
        total, axes = maps_of(forward(image), self.settings), range(1, image.ndim)
        if not self.flips:
            return total
        for view in (view for count in axes for view in itertools.combinations(axes, count)):
            total += maps_of(np.flip(forward(np.flip(image, view)), view), self.settings)
        return total / 2 ** len(axes)

    def _forward(self, image: np.ndarray) -> np.ndarray:
        """Pad for the network, run it, and crop its logits."""
        return self.run(self._padded(image))[*map(slice, (self.settings.out_channels, *image.shape[1:]))]

    def _padded(self, image: np.ndarray) -> np.ndarray:
        settings, image = self.settings, np.array(image, np.float32, order="C")
        # The shipped cell models saw small images only mirrored outwards to their crop, and err on anything less.
        # A repeated edge would also hide from them the objects that it cuts.
        size = np.maximum(image.shape[1:], settings.crop) if settings.any_stains else image.shape[1:]
        # Two strides at least: instance norm fails on a single position.
        sides = [max(2, math.ceil(n / step)) * step for n, step in zip(size, self.stride, strict=True)]
        missing = np.subtract(settings.crop if settings.takes_one_size else sides, image.shape[1:]).clip(0)
        if not missing.any():
            return image
        return np.pad(image, [(0, n) for n in (0, *missing)], "symmetric" if settings.any_stains else "edge")


def _spans(size: int, tile: int, halo: int, multiple: int) -> list[tuple[slice, slice, slice]]:
    """Along one axis: what each tile reads, which part of it is kept, and where that goes."""
    tile = max(tile, 4 * multiple) if multiple > 1 else tile
    step = (tile - 2 * halo) // multiple * multiple
    last = max(0, math.ceil((size - tile) / multiple) * multiple)
    if multiple > 1 and last:
        # Equal tiles, so that the last one does not repeat most of its neighbour.
        count = math.ceil(last / step) + 1
        overlap = tile - step
        step = math.ceil((size - overlap) / count / multiple) * multiple
        tile, last = step + overlap, (count - 1) * step
    starts = [*range(0, last, step), last]
    cuts = [0, *(min(size, (before + tile + after) // 2) for before, after in itertools.pairwise(starts)), size]
    return [
        (slice(start, start + tile), slice(low - start, high - start), slice(low, high))
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=True)
        if high > low
    ]
