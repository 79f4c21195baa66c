"""Loading a case's ground truth from masks or vector annotations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from skimage import measure

from ..core.options import LabelKind
from ..io.annotations.classes import ClassKey
from ..io.annotations.masks import UNKNOWN, mark_unoutlined, numbered, read_mask
from ..io.annotations.shapes import Annotations
from ..io.images.picture import Picture
from ..objects.outlines import fill_area, fill_polygons
from ..objects.truth import Truth
from ..utils.errors import UserError
from .cases import Case, read_case_mask
from .classes import read_object_classes
from .discs import fill_discs, fit_discs


def load_truth(case: Case, picture: Picture, kind: LabelKind, class_values: Sequence[int]) -> Truth:
    """Load a case's ground truth. Boxes and points also become discs that are fitted to the image.

    Args:
        case: the case.
        picture: its image.
        kind: what its mask holds.
        class_values: the model's classes. With only one, objects get no class.

    Returns:
        The ground truth.

    Raises:
        UserError: if the labels hold a class that the model lacks.
    """
    if case.mask is None:
        return _from_marks(case, picture, class_values)
    ids = read_case_mask(case, picture).pixels[0]
    object_classes = None
    if kind == "instances":
        labels = numbered(ids)
        if case.class_image and len(class_values) > 1:
            object_classes = _class_indices(case, read_object_classes(case, labels).tolist(), class_values)
    elif kind == "binary":
        labels = measure.label(ids > 0)
    else:
        values = np.unique(ids)
        classes = _class_indices(case, values.clip(0).tolist(), class_values)[np.searchsorted(values, ids)]
        labels = measure.label(classes)
        by_id = np.zeros(labels.max() + 1, np.uint8)
        by_id[labels] = classes
        object_classes = by_id[1:]
    unlabelled = ids == UNKNOWN
    labels[unlabelled] = UNKNOWN
    if case.markers:
        labels = mark_unoutlined(labels, read_mask(case.markers).pixels[0])
    count, labels = max(int(labels.max()), 0), labels.astype(np.int32, copy=False)
    truth = Truth(count, labels, unlabelled=unlabelled if unlabelled.any() else None, is_regions=kind == "classes")
    return _with_classes(truth, object_classes)


def _class_indices(case: Case, keys: Sequence[ClassKey], class_values: Sequence[int]) -> np.ndarray:
    """Return each class's index among the model's, from 1, and 0 for none."""
    places: dict[ClassKey, int] = {"": 0} | {value: place for place, value in enumerate([0, *class_values])}
    try:
        return np.array([places[case.numbering.get(key, key)] for key in keys], np.uint8)
    except KeyError as error:
        file, what = case.class_image or case.mask or case.label_file, "value" if case.mask else "class"
        raise UserError(f"{file} holds the {what} {error}, which is not among the model's classes.") from error


def _with_classes(truth: Truth, object_classes: np.ndarray | None) -> Truth:
    if object_classes is None or truth.labels is None:
        return truth
    return replace(truth, classes=np.pad(object_classes, (1, 0))[truth.labels.clip(0)], object_classes=object_classes)


def _from_marks(case: Case, picture: Picture, class_values: Sequence[int]) -> Truth:
    assert case.annotations is not None
    annotations = case.annotations.on(picture)
    if annotations.count is not None:
        return Truth(annotations.count)
    labels, boxes, outlined = _background(annotations, picture.shape), annotations.extents(), len(annotations.polygons)
    fill_polygons(labels, annotations.polygons)
    classes = _class_indices(case, annotations.class_names(), class_values) if len(class_values) > 1 else None
    if outlined and outlined == annotations.total:
        visible = np.unique(labels[labels > 0]) - 1
        return _with_classes(Truth(len(visible), numbered(labels)), None if classes is None else classes[visible])
    discs = fit_discs(picture.pixels, boxes[outlined:])
    fill_discs(labels, discs, outlined + 1)
    return _with_classes(Truth(annotations.total, labels, boxes=boxes), classes)


def _background(annotations: Annotations, shape: tuple[int, ...]) -> np.ndarray:
    """0 wherever objects were looked for, and ``UNKNOWN`` elsewhere."""
    labels = np.full(shape, UNKNOWN if annotations.regions else 0, np.int32)
    for rings in annotations.regions:
        fill_area(labels, rings, 0)
    for rings in annotations.crowds:
        fill_area(labels, rings, UNKNOWN)
    return labels
