"""Linking the 2D objects of a stack's slices into 3D objects."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.notes import Note
from ..core.settings import Thresholds
from ..objects.geometry import usual_size
from ..objects.matching import shared_pixels
from ..utils.errors import counted
from ..utils.slabs import SAMPLE_SIZE, sums_by_label, thinned
from .basins import Basins
from .separating import Objects

SPLIT_DIP = 0.3  # The dip in half the logarithm of the integrated intensity at which a chain is split.
MOST_MISSED = 1  # Consecutive slices in which an object may be missed.
LEAST_OVERLAP = 0.4  # Of the smaller outline.
LEAST_IOU, CAP_SLICES = 0.45, 3
SMALL, FAINT = 0.12, 0.7  # Of the usual object's volume, and of its contrast.


def join_slices(slices: Sequence[Objects], channels: Sequence[np.ndarray]) -> tuple[Objects, list[Note]]:
    """Link overlapping objects from slice to slice.

    A chain is split along Z at minima of its integrated intensity, since blur keeps the outline itself from narrowing
    between two objects. Small, faint objects and those just above or below a large one are dropped as out-of-focus
    light.

    Args:
        slices: the objects of each slice, in order.
        channels: the segmented channels, each as (slices, rows, columns).

    Returns:
        The 3D objects, and a note if any were dropped.
    """
    starts = np.cumsum([0, *map(len, slices)])
    labels = np.stack([each.labels + start * (each.labels > 0) for each, start in zip(slices, starts, strict=False)])
    labels = labels.astype(np.int32, copy=False)
    areas = sums_by_label(labels)
    links = _without_steps(_links(labels, areas), areas)
    contrast = np.full(len(areas), 1e-6)
    for channel in channels:
        background = np.median(thinned(channel[None], SAMPLE_SIZE))
        contrast += np.abs(sums_by_label(labels, channel) / areas.clip(1) - background)
    links = np.column_stack([links[:, :2], np.log(links[:, 2] * contrast[links[:, :2]].min(axis=1)) / 2])
    ids = np.arange(len(areas), dtype=np.int32)
    basins = Basins(ids, np.log(areas.clip(1) * contrast) / 2, links[np.argsort(-links[:, 2], kind="stable")])
    joined = basins.joined(Thresholds(prominence=SPLIT_DIP))[0]
    volumes = np.bincount(joined, areas)[1:]
    confidence = np.bincount(joined[1:], areas[1:] * np.concatenate([each.confidence for each in slices]))[1:] / volumes
    classes = np.concatenate([each.classes for each in slices])
    votes = np.zeros((len(volumes), classes.max(initial=1)))
    np.add.at(votes, (joined[1:] - 1, classes - 1), areas[1:])
    for plane in labels:
        plane[:] = joined[plane]
    objects = Objects(labels, confidence, votes.argmax(axis=1) + 1)
    is_blur = _blurs(labels, volumes, np.bincount(joined[1:], (areas * contrast)[1:])[1:] / volumes)
    objects.keep(~is_blur)
    text = f"left out {counted(int(is_blur.sum()), 'small object')} as blur: faint, or just above or below a large one"
    return objects, [Note("dropped", text)] * bool(is_blur.any())


def _blurs(labels: np.ndarray, volumes: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Mark the objects that are far smaller than usual, and either faint or mostly above or below a large one."""
    is_small = volumes <= SMALL * (usual_size(volumes) if len(volumes) else 0)
    if not is_small.any():
        return is_small
    is_blur = is_small & (contrast < FAINT * np.median(contrast[~is_small]))
    boxes, is_large = ndimage.find_objects(labels), np.concatenate([[False], ~is_small])
    for index in np.flatnonzero(is_small & ~is_blur):
        depth, *sides = boxes[index]
        column = labels[max(0, depth.start - CAP_SLICES) : depth.stop + CAP_SLICES, *sides]
        is_blur[index] = is_large[column].any(axis=0)[(column == index + 1).any(axis=0)].mean() > 0.5
    return is_blur


def _links(labels: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """List the pairs of outlines that are each other's best match, with the number of pixels that they share."""
    links, has_next, has_previous = [np.zeros((0, 3), int)], np.zeros(len(areas), bool), np.zeros(len(areas), bool)
    for step in range(1, MOST_MISSED + 2):
        for upper, lower in zip(labels, labels[step:], strict=False):
            both = (upper > 0) & (lower > 0) & ~has_next[upper] & ~has_previous[lower]
            ones, others, shared = shared_pixels(upper, lower, both)
            order = np.argsort(-shared / (areas[ones] + areas[others] - shared), kind="stable")
            downward, upward = (order[np.unique(ids[order], return_index=True)[1]] for ids in (ones, others))
            best = np.intersect1d(downward, upward)
            best = best[shared[best] > LEAST_OVERLAP * np.minimum(areas[ones[best]], areas[others[best]])]
            has_next[ones[best]], has_previous[others[best]] = True, True
            links.append(np.column_stack([ones[best], others[best], shared[best]]))
    return np.concatenate(links)


def _without_steps(links: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Cut links of low IoU that are far from both ends of a chain, where another object must have begun."""
    above, below = np.ones(len(areas), int), np.ones(len(areas), int)
    ordered = links[np.argsort(links[:, 0]), :2].tolist()
    for upper, lower in ordered:
        above[lower] = above[upper] + 1
    for upper, lower in reversed(ordered):
        below[upper] = below[lower] + 1
    uppers, lowers, shared = links.T
    is_step = shared < LEAST_IOU * (areas[uppers] + areas[lowers] - shared)
    return links[~is_step | (np.minimum(above[uppers], below[lowers]) <= CAP_SLICES)]
