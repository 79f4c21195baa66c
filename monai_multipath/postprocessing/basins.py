"""Watershed on the depth map, and merging of basins that only a shallow dip divides."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.settings import Thresholds
from ..utils.slabs import relabel, slabs, sums_by_label

CLEAR_DIP = 0.35  # A dip this deep divides objects of any size, unless the prominence is higher.


@dataclass(frozen=True)
class Basins:
    """An oversegmentation of the foreground, with one basin for each local maximum of the depth map.

    Attributes:
        labels: the basins' ids, from 1.
        peaks: each basin's maximum, indexed by its id.
        saddles: (n, 3): two adjacent basins and the height of the saddle between them, highest first.
    """

    labels: np.ndarray
    peaks: np.ndarray
    saddles: np.ndarray

    def joined(self, thresholds: Thresholds) -> tuple[np.ndarray, np.ndarray]:
        """Merge the basins whose peaks are not prominent enough. This overwrites ``labels``.

        Args:
            thresholds: gives the least ``prominence``, which rises for objects larger than ``usual_size``.

        Returns:
            The objects' label image, and the height of each object's peak.
        """
        roots, new_ids = np.unique(self._roots(thresholds), return_inverse=True)
        relabel(self.labels, new_ids.astype(np.int32))
        return self.labels, self.peaks[roots[1:]].astype(float)

    def _roots(self, thresholds: Thresholds) -> np.ndarray:
        """Map each basin to the one with the highest peak among those that it is merged with."""
        parent, peak = list(range(len(self.peaks))), self.peaks.tolist()
        size, prominence = sums_by_label(self.labels).tolist(), thresholds.prominence
        usual_size = thresholds.usual_size or math.inf
        pairs = self.saddles[:, :2].astype(int).T.tolist()
        for lower, higher, saddle in zip(*pairs, self.saddles[:, 2].tolist(), strict=True):
            while parent[lower] != lower:
                parent[lower] = lower = parent[parent[lower]]
            while parent[higher] != higher:
                parent[higher] = higher = parent[parent[higher]]
            if peak[lower] > peak[higher]:
                lower, higher = higher, lower
            dip, together = peak[lower] - saddle, size[lower] + size[higher]
            needed = max(prominence, min(CLEAR_DIP, prominence * math.sqrt(together / usual_size)))
            if dip < needed and lower != higher:
                parent[lower], size[higher] = higher, together
        roots = np.array(parent)
        while (roots != roots[roots]).any():
            roots = roots[roots]
        return roots


def flood(foreground: np.ndarray, depth: np.ndarray) -> Basins:
    """Run a watershed from every local maximum of the depth map.

    It runs in slabs. A basin that a slab's edge cuts has no dip there, so merging leaves no seam.

    Args:
        foreground: a boolean mask.
        depth: the predicted depth map, of the same shape.

    Returns:
        The basins.
    """
    labels = np.zeros(foreground.shape, np.int32)
    peaks, borders = [np.zeros(1, np.float32)], []
    basins = 0
    for slab in slabs(labels.shape):
        inside = foreground[slab]
        ids, tops = _climb(inside, depth[slab])
        labels[slab][inside] = ids + basins
        peaks.append(tops)
        basins += len(tops)
        with_seam = slice(max(slab.start - 1, 0), slab.stop)
        borders.append(_saddles(labels[with_seam], depth[with_seam]))
    saddles = np.concatenate(borders)
    return Basins(labels, np.concatenate(peaks), saddles[np.argsort(-saddles[:, 2], kind="stable")])


def _climb(inside: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the maximum, counted from 1, to which the steepest ascent leads each pixel inside, and each one's height.

    With a seed at every maximum, that is what flooding gives, and it takes no time for the background.
    """
    framed = np.pad(inside, 1)
    places, heights = np.flatnonzero(framed), np.append(depth[inside].astype(np.float32), np.float32(-np.inf))
    numbers = np.full(framed.size, len(places), np.int32)
    numbers[places] = own = np.arange(len(places), dtype=np.int32)
    uphill, highest = own, heights[:-1]
    for step in (sign * math.prod(framed.shape[axis + 1 :]) for axis in range(framed.ndim) for sign in (-1, 1)):
        neighbours = numbers.take(places + step)
        height = heights.take(neighbours)
        uphill, highest = np.where(height > highest, neighbours, uphill), np.maximum(height, highest)
    is_top = uphill == own
    while not is_top.take(uphill).all():
        uphill = uphill.take(uphill)
    framed.reshape(-1)[places] = is_top
    seeds, count = ndimage.label(framed)  # A plateau is one maximum.
    ids, peaks = seeds.take(places), np.zeros(count, np.float32)
    peaks[ids[is_top] - 1] = highest[is_top]
    return ids.take(uphill), peaks


def across_borders(labels: np.ndarray) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Find the pairs of adjacent pixels that belong to different objects.

    Args:
        labels: a label image.

    Returns:
        An index of each pair's first pixel, and one of its second.
    """
    inside, firsts, seconds = labels > 0, [], []
    for axis, step in enumerate(np.eye(labels.ndim, dtype=int)):
        before, after = ((*[slice(None)] * axis, part) for part in (slice(-1), slice(1, None)))
        meet = (labels[before] != labels[after]) & inside[before] & inside[after]
        firsts.append(np.array(np.unravel_index(np.flatnonzero(meet), meet.shape)))  # Faster than np.nonzero.
        seconds.append(firsts[-1] + step[:, None])
    return tuple(np.hstack(firsts)), tuple(np.hstack(seconds))


def _saddles(labels: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """List each pair of adjacent basins with the height of the saddle between them."""
    one, other = across_borders(labels)
    passes = np.stack([labels[one], labels[other], np.minimum(depth[one], depth[other])], 1)
    passes = passes[np.argsort(-passes[:, 2], kind="stable")]
    pair = passes[:, :2].astype(np.int64)
    return passes[np.unique(pair.min(axis=1) << 32 | pair.max(axis=1), return_index=True)[1]]
