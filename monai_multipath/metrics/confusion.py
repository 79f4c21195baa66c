"""The confusion matrix of the objects' classes."""

from typing import Any

import numpy as np

from ..objects.matching import Matching


def confusion_of(matching: Matching, found: np.ndarray, true: np.ndarray | None, classes: int) -> np.ndarray:
    """Count an image's objects by true and predicted class.

    A true object without a class is left out, with the detection that matches it.

    Args:
        matching: the image's matched objects.
        found: the class of each detection, in the order of their ids.
        true: the class of each true object, or 0 if it has none. ``None`` means that none has one.
        classes: the number of classes, background included.

    Returns:
        A matrix with true classes in rows. Row 0 holds the false positives, and column 0 the false negatives.
    """
    confusion, scored = np.zeros((classes, classes), int), found[matching.found_ids - 1]
    np.add.at(confusion[0], scored[~matching.found], 1)
    if true is not None:
        found_as = np.append(scored, 0)[matching.partners]
        np.add.at(confusion, (true[true > 0], found_as[true > 0]), 1)
    return confusion


def summarise_confusion(confusion: np.ndarray) -> dict[str, Any]:
    """Compute classification scores.

    Args:
        confusion: a sum of results of :func:`confusion_of`.

    Returns:
        ``class_accuracy`` over the matched objects, and each class's counts, precision, recall and F1 under
        ``objects_by_class``. An undefined score is ``None``.
    """
    rows = []
    for index in range(1, len(confusion)):
        true, found, right = int(confusion[index].sum()), int(confusion[:, index].sum()), int(confusion[index, index])
        scores = {
            "precision": _share(right, found),
            "recall": _share(right, true),
            "f1": _share(2 * right, true + found),
        }
        rows.append({"true": true, "found": found, "right": right, **scores, "found_as": confusion[index, 1:].tolist()})
    matched = confusion[1:, 1:]
    return {"class_accuracy": _share(matched.trace(), matched.sum()), "objects_by_class": rows}


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
