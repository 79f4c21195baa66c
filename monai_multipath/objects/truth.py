"""Ground truth in one form, whatever files it came from."""

from dataclasses import dataclass

import numpy as np

from ..io.annotations.masks import UNKNOWN
from ..utils.errors import UserError


@dataclass(frozen=True)
class Truth:
    """What is known of an image's objects.

    Attributes:
        count: the number of objects.
        labels: ids from 1, or ``UNKNOWN``; absent if only the count is known.
        classes: the class of each pixel, for data with classes; 0 on an object that has none.
        boxes: left, top, right and bottom of each object, where ``labels`` holds only fitted discs. A dot has no size.
        unlabelled: the pixels that a mask leaves out without regard to objects, such as whole slices.
        object_classes: the class of each object, from 1, for data with classes; 0 for an object that has none.
        is_regions: whether the labels are a mask of classes, whose connected regions stand for the objects.
    """

    count: int
    labels: np.ndarray | None = None
    classes: np.ndarray | None = None
    boxes: np.ndarray | None = None
    unlabelled: np.ndarray | None = None
    object_classes: np.ndarray | None = None
    is_regions: bool = False

    def class_map(self) -> np.ndarray:
        """Return each pixel's class, with 0 for the background."""
        if self.labels is None:
            raise UserError("A count alone gives no mask to train on; add boxes, dots, polygons or masks.")
        return (self.labels > 0).astype(np.uint8) if self.classes is None else self.classes


def without_unknown(found: np.ndarray, truth: Truth) -> np.ndarray:
    """``found`` without the objects that lie mostly where the truth is unknown, and without pixels there."""
    unknown = None if truth.labels is None else truth.labels == UNKNOWN
    if unknown is None or not unknown.any():
        return found
    if truth.unlabelled is not None:
        found = np.where(truth.unlabelled, 0, found)  # A cell counts for the part of it that lies in a labelled slice.
    sizes = np.bincount(found.ravel())
    mostly = np.bincount(found[unknown], minlength=len(sizes)) > sizes / 2
    return np.where(unknown | mostly[found], 0, found)
