"""Describing pixels and objects by the network's features, their colours and their shapes, on the working grid."""

from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from ...core.settings import Settings
from ...inference.tiling import Features
from ...objects.geometry import moments
from ...postprocessing.separating import find_objects, foreground_of
from ...preprocessing.grid import resize

BLOCK = 4  # Features are pooled to about this many working pixels a side.
FOREGROUNDS = (0.5, 0.15)

Descriptors = list[np.ndarray]
"""Four arrays with a row for each object: its mean features, their contrast with its surroundings, its colours, and
its shape with the network's outputs."""


class Scene:
    """An image, or one dish of it, as the network sees it.

    Args:
        image: the network's input, as (channels, rows, columns).
        features: its maps and features.
        settings: the model's.
    """

    def __init__(self, image: np.ndarray, features: Features, settings: Settings) -> None:
        self.image, self.maps, self.settings, stride = image, features.maps, settings, features.stride
        self.shape, self._width = image.shape[1:], len(features.values)
        self.step = stride * max(1, BLOCK // stride)
        # The last layer can be blind to what the network has learned to ignore, so the image's colours join it.
        colours, usual = _pooled(image, self.step), (settings.object_diameter or 4 * BLOCK) / self.step
        near, far = (ndimage.gaussian_filter(colours, sigma, axes=(1, 2)) for sigma in (usual / 5, usual))
        planes = [_pooled(features.values, self.step // stride), colours - far, near - far, near]
        self.blocks = np.concatenate([np.moveaxis(each, 0, -1) for each in planes], axis=-1)

    @cached_property
    def faint_objects(self) -> list[np.ndarray]:
        """The network's objects at each of some loose thresholds, as label images."""
        thresholds, maps = self.settings.thresholds, self.maps.astype(np.float32)
        loose = (thresholds.model_copy(update={"foreground": each, "confidence": 0}) for each in FOREGROUNDS)
        return [find_objects(maps, self.settings.counting, each).labels for each in loose]

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Sample pixels.

        Args:
            rows: on the working grid.
            columns: likewise.

        Returns:
            A row for each: its interpolated features, and then its own colour.
        """
        places, last = (np.stack([rows, columns], 1) + 0.5) / self.step - 0.5, np.subtract(self.blocks.shape[:2], 1)
        corners = (np.floor(places) + corner for corner in np.ndindex(2, 2))
        features = sum(
            (1 - abs(places - each)).prod(axis=1, keepdims=True) * self.blocks[*each.clip(0, last).astype(int).T]
            for each in corners
        )
        return np.hstack([features, self.image[:, rows, columns].T])

    def projected(self, slopes: np.ndarray) -> np.ndarray:
        """Compute a linear function of every pixel.

        Args:
            slopes: one for each column of :meth:`at`.

        Returns:
            A map on the working grid.
        """
        coarse, of_colours = self.blocks @ slopes[: -len(self.image)], slopes[-len(self.image) :]
        whole = resize(coarse, tuple(self.step * side for side in coarse.shape))[: self.shape[0], : self.shape[1]]
        return whole + np.tensordot(of_colours, self.image.astype(np.float32), 1)

    def describe(self, labels: np.ndarray) -> Descriptors:
        """Compute objects' descriptors.

        Args:
            labels: ids from 1, without gaps.

        Returns:
            Their descriptors.
        """
        count, (rows, columns) = int(labels.max()), np.nonzero(labels)
        ids, coarse = labels[rows, columns] - 1, labels[::2, ::2]
        (areas, _, covariances), around = moments(labels), ndimage.maximum_filter(coarse, 5) * (coarse == 0)
        inside, at = self._means(ids, rows, columns, count), np.nonzero(around)
        contrast = inside - self._means(around[at] - 1, 2 * at[0], 2 * at[1], count)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(ids, values, count) / areas

        spread, extent = np.sqrt(np.linalg.det(covariances)), np.trace(covariances, axis1=1, axis2=2)
        seen = self.maps[:, rows, columns].astype(np.float32)
        probability = mean(foreground_of(seen)).clip(0.01, 0.95)  # Above that it varies only with the edge's pixels.
        on_edge = mean((rows % (self.shape[0] - 1 or 1) == 0) | (columns % (self.shape[1] - 1 or 1) == 0)) > 0
        ratios = [areas, extent / 2 / spread, 4 * np.pi * spread / areas, probability / (1 - probability)]
        shapes, width = np.column_stack([*np.log(ratios), mean(seen[-1]), on_edge]), self._width
        colours = np.hstack([inside[:, width:], contrast[:, -len(self.image) :]])
        return [inside[:, :width], contrast[:, :width], colours, shapes]

    def _means(self, ids: np.ndarray, rows: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
        flat = self.blocks.reshape(-1, self.blocks.shape[-1])
        places = rows // self.step * self.blocks.shape[1] + columns // self.step
        weights = sparse.csr_array((np.ones(len(ids), np.float32), (ids, places)), (count, len(flat)))
        return weights @ flat / weights.sum(axis=1).clip(1)[:, None]


def _pooled(planes: np.ndarray, step: int) -> np.ndarray:
    """The means of square blocks in the last two axes."""
    margins = [(0, 0)] * (planes.ndim - 2) + [(0, -side % step) for side in planes.shape[-2:]]
    padded = np.pad(planes, margins, "edge").astype(np.float32, copy=False)
    rows = sum((padded[..., n::step, :] for n in range(1, step)), padded[..., ::step, :])
    return sum((rows[..., n::step] for n in range(1, step)), rows[..., ::step]) / step**2
