"""A case's labels in one form, whatever files they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from skimage import measure

from ..core.errors import UserError
from ..core.options import LabelKind
from ..data.cases import Case, read_case_mask
from ..data.marks import Marks
from ..data.masks import UNKNOWN, mark_unoutlined, numbered, read_mask
from ..data.picture import Picture
from .discs import fill_discs, fit_discs
from .outlines import fill_area, fill_polygons


@dataclass(frozen=True)
class Truth:
    """What is known of an image's objects.

    Attributes:
        count: the number of objects.
        labels: ids from 1, or ``UNKNOWN``; absent if only the count is known.
        classes: the class of each pixel, for data with classes.
        boxes: left, top, right and bottom of each object, where ``labels`` holds only fitted discs. A dot has no size.
        unlabelled: the pixels that a mask leaves out without regard to objects, such as whole slices.
    """

    count: int
    labels: np.ndarray | None = None
    classes: np.ndarray | None = None
    boxes: np.ndarray | None = None
    unlabelled: np.ndarray | None = None

    def class_map(self) -> np.ndarray:
        """Return each pixel's class, with 0 for the background."""
        if self.labels is None:
            raise UserError("A count alone gives no mask to train on; add boxes, dots, polygons or masks.")
        return (self.labels > 0).astype(np.uint8) if self.classes is None else self.classes


def load_truth(case: Case, picture: Picture, kind: LabelKind, class_values: Sequence[int]) -> Truth:
    """Read the labels of a case whose image is ``picture``."""
    if case.mask is None:
        return _from_marks(case, picture)
    ids = read_case_mask(case, picture).pixels[0]
    classes = None
    if kind == "instances":
        labels = numbered(ids)
    elif kind == "binary":
        labels = measure.label(ids > 0)
    else:
        unknown = np.setdiff1d(ids, [UNKNOWN, 0, *class_values])
        if len(unknown):
            raise UserError(f"{case.mask} holds the value {unknown[0]}, which is not among the model's classes.")
        classes = np.searchsorted([0, *class_values], ids).astype(np.uint8)
        labels = measure.label(classes)
    unlabelled = ids == UNKNOWN
    labels[unlabelled] = UNKNOWN
    if case.markers:
        labels = mark_unoutlined(labels, read_mask(case.markers).pixels[0])
    count, labels = max(int(labels.max()), 0), labels.astype(np.int32, copy=False)
    return Truth(count, labels, classes, unlabelled=unlabelled if unlabelled.any() else None)


def _from_marks(case: Case, picture: Picture) -> Truth:
    assert case.marks is not None
    marks = case.marks.on(picture)
    if marks.count is not None:
        return Truth(marks.count)
    labels, boxes, outlined = _background(marks, picture.shape), marks.extents(), len(marks.polygons)
    fill_polygons(labels, marks.polygons)
    if outlined and outlined == marks.total:
        labels = numbered(labels)
        return Truth(max(int(labels.max()), 0), labels)
    discs = fit_discs(picture.pixels, boxes[outlined:])
    fill_discs(labels, discs, outlined + 1)
    return Truth(marks.total, labels, boxes=boxes)


def _background(marks: Marks, shape: tuple[int, ...]) -> np.ndarray:
    """0 wherever objects were looked for, and ``UNKNOWN`` elsewhere."""
    labels = np.full(shape, UNKNOWN if marks.regions else 0, np.int32)
    for rings in marks.regions:
        fill_area(labels, rings, 0)
    for rings in marks.crowds:
        fill_area(labels, rings, UNKNOWN)
    return labels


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
