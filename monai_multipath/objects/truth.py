"""Ground truth in one form, whatever files it came from."""

from dataclasses import dataclass

import numpy as np

from ..io.annotations.masks import UNKNOWN
from ..utils.errors import UserError


@dataclass(frozen=True)
class Truth:
    """The ground truth of one image.

    Attributes:
        count: the number of objects.
        labels: ids from 1, or ``UNKNOWN``; ``None`` if only the count is known.
        classes: the class of each pixel, for data with classes; 0 on an object that has none.
        boxes: left, top, right and bottom of each object, if ``labels`` holds only fitted discs. A point has no size.
        unlabelled: a mask of the pixels that were skipped regardless of objects, such as whole slices.
        object_classes: the class of each object, from 1, for data with classes; 0 for an object that has none.
        is_regions: whether the labels are a semantic mask, whose connected components stand for the objects.
    """

    count: int
    labels: np.ndarray | None = None
    classes: np.ndarray | None = None
    boxes: np.ndarray | None = None
    unlabelled: np.ndarray | None = None
    object_classes: np.ndarray | None = None
    is_regions: bool = False

    def class_map(self) -> np.ndarray:
        """Get the semantic target.

        Returns:
            Each pixel's class, with 0 for the background.

        Raises:
            UserError: if only the count is known.
        """
        if self.labels is None:
            raise UserError("A count alone gives no mask to train on; add boxes, dots, polygons or masks.")
        return (self.labels > 0).astype(np.uint8) if self.classes is None else self.classes


def without_unknown(found: np.ndarray, truth: Truth) -> np.ndarray:
    """Remove from a prediction what the ground truth cannot score.

    Args:
        found: the predicted label image.
        truth: the image's ground truth.

    Returns:
        ``found`` without its pixels where the truth is ``UNKNOWN``, and without the objects that lie mostly there.
    """
    unknown = None if truth.labels is None else truth.labels == UNKNOWN
    if unknown is None or not unknown.any():
        return found
    if truth.unlabelled is not None:
        found = np.where(truth.unlabelled, 0, found)  # A cell counts for the part of it that lies in a labelled slice.
    sizes = np.bincount(found.ravel())
    mostly = np.bincount(found[unknown], minlength=len(sizes)) > sizes / 2
    return np.where(unknown | mostly[found], 0, found)
