"""Instance segmentation from the network's probability and depth maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from skimage import measure

from ..core.options import Counting
from ..core.settings import Thresholds
from ..io.images.picture import ball_diameter
from ..utils.slabs import keep_objects, relabel, slabs, sums_by_label
from .basins import Basins, across_borders, flood

# Two discs that have grown together share a border of at most about 1.4 diameters, counted in pixel sides.
LONGEST_BORDER = 1.8


@dataclass
class Objects:
    """An instance segmentation.

    Attributes:
        labels: ids from 1 to n, with 0 for the background.
        confidence: of each object, from 0 to 1.
        classes: of each object, from 1.
        count_range: the likely range of the true count, if the model estimates one.
    """

    labels: np.ndarray
    confidence: np.ndarray
    classes: np.ndarray
    count_range: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.confidence)

    def keep(self, keep: np.ndarray) -> None:
        """Remove objects in place, and renumber the rest without gaps.

        Args:
            keep: a boolean for each object, true to keep it.
        """
        if not keep.all():
            keep_objects(self.labels, keep)
            self.confidence, self.classes = self.confidence[keep], self.classes[keep]

    def class_map(self) -> np.ndarray:
        """Convert the instances to a semantic mask.

        Returns:
            Each pixel's class, with 0 for the background.
        """
        return np.concatenate([[0], self.classes]).astype(np.uint8)[self.labels]


def side_by_side(parts: Sequence[tuple[Objects, tuple[slice, ...]]], shape: tuple[int, ...]) -> Objects:
    """Combine the segmentations of several windows of an image. Where they overlap, the earlier one wins.

    Args:
        parts: each window's objects, and its slices in the image.
        shape: the image's.

    Returns:
        The objects of the whole image.
    """
    first = parts[0][0]
    if len(parts) == 1 and first.labels.shape == shape:
        return first
    labels, count = np.zeros(shape, np.int32), 0
    for objects, window in parts:
        if count:
            np.add(objects.labels, count, out=labels[window], where=(objects.labels > 0) & (labels[window] == 0))
        else:
            labels[window] = objects.labels
        count += len(objects)
    confidence, classes = (
        np.concatenate([getattr(each, name) for each, _ in parts]) for name in ("confidence", "classes")
    )
    whole = Objects(labels, confidence, classes, first.count_range if len(parts) == 1 else None)
    if len(parts) > 1:
        sizes = sums_by_label(labels)[1:]
        whole.keep(np.pad(sizes, (0, count - len(sizes))) > 0)
    return whole


def foreground_of(maps: np.ndarray) -> np.ndarray:
    """Get the foreground probability.

    Args:
        maps: class probabilities, background first, followed by the depth map.

    Returns:
        The probability of any class but the background.
    """
    return maps[1] if len(maps) <= 3 else 1 - maps[0]


def find_objects(maps: np.ndarray, counting: Counting, thresholds: Thresholds, basins: Basins | None = None) -> Objects:
    """Turn the network's maps into objects, and drop those below the least size or confidence.

    Args:
        maps: class probabilities, background first, followed by the depth map if the model has one.
        counting: ``separate`` splits touching objects by the depth map; otherwise each connected component of a class
            is an object.
        thresholds: the model's.
        basins: from :func:`flood` on the same maps, to save computing them again. They are overwritten.

    Returns:
        The objects.
    """
    if counting == "separate":
        foreground = foreground_of(maps)
        labels, peaks = (basins or flood(foreground > thresholds.foreground, maps[-1])).joined(thresholds)
        if thresholds.usual_size and labels.ndim == 2:
            peaks = _join_fragments(labels, peaks, thresholds.usual_size)
        sizes = sums_by_label(labels)[1:]
        confidence = np.sqrt(peaks * sums_by_label(labels, foreground)[1:] / sizes)
        votes = [sums_by_label(labels, plane)[1:] for plane in maps[1:-1]] if len(maps) > 3 else [sizes]
        objects = Objects(labels, confidence, np.argmax(votes, axis=0) + 1)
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


def shared_borders(labels: np.ndarray) -> np.ndarray:
    """Find where objects touch.

    Args:
        labels: a 2D label image.

    Returns:
        (n, 2): the two ids at each pixel edge between two objects.
    """
    return np.column_stack([labels[side] for side in across_borders(labels)])


def _join_fragments(labels: np.ndarray, peaks: np.ndarray, usual_size: int) -> np.ndarray:
    """Merge, in place, each 2D object that a large one mostly surrounds, such as a glint. Returns the peaks."""
    sizes = sums_by_label(labels)
    pairs, border = np.unique(np.sort(shared_borders(labels), axis=1), axis=0, return_counts=True)
    smaller, larger = np.sort(sizes[pairs], axis=1).T
    pieces = pairs[(border > LONGEST_BORDER * ball_diameter(smaller, 2)) & (larger > usual_size)]
    if not len(pieces):
        return peaks
    graph = sparse.coo_array((np.ones(len(pieces)), pieces.T), (len(sizes),) * 2)
    count, new_ids = sparse.csgraph.connected_components(graph, directed=False)
    relabel(labels, new_ids.astype(np.int32))
    joined = np.zeros(count)
    np.maximum.at(joined, new_ids[1:], peaks)
    return joined[1:]
