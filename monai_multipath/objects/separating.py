"""From the network's maps to labelled objects, once over the whole image."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage import measure, segmentation

from ..core.settings import Counting, Thresholds
from .slabs import keep_objects, relabel, slabs, sums_by_label


@dataclass
class Objects:
    """A label image with ids 1 to n, and each object's confidence and class (from 1)."""

    labels: np.ndarray
    confidence: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.confidence)

    def keep(self, keep: np.ndarray) -> None:
        if not keep.all():
            keep_objects(self.labels, keep)
            self.confidence, self.classes = self.confidence[keep], self.classes[keep]

    def class_map(self) -> np.ndarray:
        return np.concatenate([[0], self.classes]).astype(np.uint8)[self.labels]


def find_objects(maps: np.ndarray, counting: Counting, thresholds: Thresholds) -> Objects:
    """Label the objects in ``maps``: class probabilities, background first, then the depth map if there is one."""
    if counting == "separate":
        labels, peaks = split_at_saddles(maps[1] > thresholds.foreground, maps[2], thresholds.prominence)
        sizes = sums_by_label(labels)[1:]
        confidence = np.sqrt(peaks * sums_by_label(labels, maps[1])[1:] / sizes)
        objects = Objects(labels, confidence, np.ones(len(sizes), int))
    else:
        classes = np.empty(maps.shape[1:], np.uint8)
        for slab in slabs(classes.shape):
            classes[slab] = maps[:, slab].argmax(axis=0) if len(maps) > 2 else maps[1, slab] > thresholds.foreground
        labels = measure.label(classes).astype(np.int32, copy=False)
        sizes = sums_by_label(labels)[1:]
        confidence = sums_by_label(labels, maps[1:].max(axis=0))[1:] / sizes
        objects = Objects(labels, confidence, np.rint(sums_by_label(labels, classes)[1:] / sizes).astype(int))
    objects.keep((sizes >= thresholds.min_size) & (confidence >= thresholds.confidence))
    return objects


def split_at_saddles(foreground: np.ndarray, depth: np.ndarray, prominence: float) -> tuple[np.ndarray, np.ndarray]:
    """Flood the foreground from every peak of ``depth``, then join basins that no real dip divides.

    A basin that a slab's edge cuts in two has no dip there, so slabs leave no seams.
    Returns the labels and the height of each object's peak.
    """
    labels = np.zeros(foreground.shape, np.int32)
    peaks, borders = [np.zeros(1, np.float32)], []
    cross = ndimage.generate_binary_structure(depth.ndim, 1)
    basins = 0
    for slab in slabs(labels.shape):
        inside = foreground[slab]
        height = np.where(inside, depth[slab], -1).astype(np.float32)
        tops = inside & (height == ndimage.maximum_filter(height, footprint=cross))
        seeds, count = ndimage.label(tops)
        peaks.append(np.zeros(count, np.float32))
        peaks[-1][seeds[tops] - 1] = height[tops]
        labels[slab] = segmentation.watershed(-height, seeds, mask=inside) + basins * inside
        basins += count
        with_seam = slice(max(slab.start - 1, 0), slab.stop)
        borders.append(_saddles(labels[with_seam], depth[with_seam]))
    heights = np.concatenate(peaks)
    roots, new_ids = np.unique(_join(heights, np.concatenate(borders), prominence), return_inverse=True)
    relabel(labels, new_ids.astype(np.int32))
    return labels, heights[roots[1:]].astype(float)


def _saddles(labels: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Rows of two touching basins and the highest pass between them."""
    found = []
    for axis in range(labels.ndim):
        ids, heights = np.moveaxis(labels, axis, 0), np.moveaxis(depth, axis, 0)
        meet = np.nonzero((ids[:-1] != ids[1:]) & (ids[:-1] > 0) & (ids[1:] > 0))
        found.append(np.stack([ids[:-1][meet], ids[1:][meet], np.minimum(heights[:-1][meet], heights[1:][meet])], 1))
    passes = np.concatenate(found)
    passes = passes[np.argsort(-passes[:, 2], kind="stable")]
    pair = passes[:, :2].astype(np.int64)
    return passes[np.unique(pair.min(axis=1) << 32 | pair.max(axis=1), return_index=True)[1]]


def _join(heights: np.ndarray, saddles: np.ndarray, prominence: float) -> np.ndarray:
    """For each basin, the basin with the highest peak among those it is joined to."""
    parent, peak = list(range(len(heights))), heights.tolist()

    def root(basin: int) -> int:
        while parent[basin] != basin:
            parent[basin] = parent[parent[basin]]
            basin = parent[basin]
        return basin

    for one, other, saddle in saddles[np.argsort(-saddles[:, 2], kind="stable")].tolist():
        lower, higher = sorted((root(int(one)), root(int(other))), key=peak.__getitem__)
        if peak[lower] - saddle < prominence:
            parent[lower] = higher
    return np.array([root(basin) for basin in range(len(parent))])
