"""Reading objects' classes from a class image, and numbering a data set's classes alike in every file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ..io.annotations.classes import ClassKey, name_of
from ..io.annotations.masks import read_mask
from ..utils.errors import UserError
from ..utils.files import natural_order
from .cases import Case


def read_object_classes(case: Case, labels: np.ndarray) -> np.ndarray:
    """Read each object's class from the case's class image, by majority vote.

    Args:
        case: a case that has a class image.
        labels: its objects, with ids from 1 and no gaps.

    Returns:
        A class value for each object, or 0 if it has none.

    Raises:
        UserError: if the two differ in size.
    """
    assert case.class_image is not None
    classes = read_mask(case.class_image).pixels[0]
    if classes.shape != labels.shape:
        raise UserError(
            f"{case.class_image} has size {classes.shape} but {case.mask} has {labels.shape}; export them alike."
        )
    count, known = max(int(labels.max()), 0), (labels > 0) & (classes > 0) & (classes != case.ignore_value)
    values, columns = np.unique(classes[known], return_inverse=True)
    if not len(values):
        return np.zeros(count, int)
    votes = sparse.csr_array((np.ones(len(columns)), (labels[known] - 1, columns)), (count, len(values)))
    return np.where(votes.sum(axis=1), values[votes.argmax(axis=1)], 0)


def number_classes(cases: Sequence[Case], keys: Sequence[Iterable[ClassKey]]) -> dict[int, str]:
    """Give a value to each class of a data set.

    The values of class images are kept, unless two data lists disagree. All other classes follow in the order of their
    names, so neither the order of the files nor a tool's own ids matter.

    Args:
        cases: the data set.
        keys: for each case, the classes in its labels.

    Returns:
        The class names by value.
    """
    pairs = [(case, key) for case, own in zip(cases, keys, strict=True) for key in (*own, *case.class_names)]
    valued = sorted({(key, name_of(key, case.class_names)) for case, key in pairs if isinstance(key, int)})
    named = sorted({name_of(key, case.class_names) for case, key in pairs}, key=lambda n: (natural_order(n), n))
    names: dict[int, str] = {}
    seen: set[str] = set()
    for value, name in valued:
        if value not in names and name.casefold() not in seen:
            names[value] = name
            seen.add(name.casefold())
    value = max(names, default=0)
    for name in named:
        if name.casefold() not in seen:
            value += 1
            names[value] = name
            seen.add(name.casefold())
    return names


def with_numbering(case: Case, keys: Iterable[ClassKey], values: Mapping[str, int]) -> Case:
    """Record in a case which value each of its classes has in the model.

    Args:
        case: the case.
        keys: the classes in its labels.
        values: from :func:`values_by_name`.

    Returns:
        The case with its ``numbering``.
    """
    return replace(case, numbering={key: values[name_of(key, case.class_names).casefold()] for key in keys})
