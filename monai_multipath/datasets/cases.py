"""A data set's cases: each image with the labels that belong to it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..io.annotations.masks import UNKNOWN, numbered, read_mask
from ..io.annotations.shapes import Annotations
from ..io.images.picture import Picture
from ..io.tables.names import stem_of
from ..utils.errors import UserError

Subset = Literal["", "training", "validation", "test"]
FRAME_NAME = re.compile(r"(.*(?:^|[^a-z])(?:t|frame)[_\-]?)(\d{3,})")


@dataclass(frozen=True)
class Finding:
    """A result of the data check.

    Attributes:
        message: a sentence for the user.
        is_problem: whether it stops training. Otherwise it is a note.
    """

    message: str
    is_problem: bool = True


@dataclass(frozen=True)
class Case:
    """An image and the files or annotations of its ground truth.

    Attributes:
        name: unique within the data set.
        image: one file, or one for each channel.
        mask: a label image; read it with :func:`read_case_mask`.
        annotations: boxes, points, polygons or a count, if there is no mask.
        markers: Cell Tracking Challenge markers: every cell, outlined or not.
        group: cases of one group stay on one side of every split.
        frame: its index in a time series.
        subset: the split to which the data set itself assigns it, if any.
        ignore_value: the value in ``mask`` that means ``UNKNOWN``.
        slices: the 2D mask of each labelled slice, where a volume has only those; ``mask`` is then the first.
        label_file: the file that the truth came from.
        is_prediction: whether that file is an unchanged copy of a model's output.
        class_image: holds the class of each object in ``mask``.
        class_names: by their values in ``class_image``.
        numbering: for each class that the labels hold, by its name or value there, its value in the model.
    """

    name: str
    image: tuple[Path, ...]
    mask: Path | None = None
    annotations: Annotations | None = None
    markers: Path | None = None
    group: str = ""
    frame: int | None = None
    subset: Subset = ""
    ignore_value: int | None = None
    slices: tuple[tuple[int, Path], ...] = ()
    label_file: Path | None = None
    is_prediction: bool = False
    class_image: Path | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    numbering: Mapping[str | int, int] = field(default_factory=dict)


@dataclass
class DataLayout:
    """A data set as its folders and lists describe it, before any pixel is read.

    Attributes:
        cases: the images that have a label.
        findings: what is wrong, or worth knowing.
        declares_classes: whether the data set says that its masks hold classes.
        class_names: by label value, without the background.
        is_ct: whether the data set says that its images are CT.
    """

    cases: list[Case] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    declares_classes: bool = False
    class_names: dict[int, str] = field(default_factory=dict)
    is_ct: bool = False


def make_case(name: str, image: tuple[Path, ...], label_file: Path, annotations: Annotations | None = None) -> Case:
    """Pair an image with its label. Names such as ``t001`` are grouped as the frames of one sequence.

    Args:
        name: unique within the data set.
        image: one file, or one for each channel.
        label_file: a mask, or the file that ``annotations`` came from.
        annotations: vector annotations, if there is no mask.

    Returns:
        The case.
    """
    frame = FRAME_NAME.fullmatch(stem_of(name))
    return Case(
        name,
        image,
        mask=None if annotations else label_file,
        annotations=annotations,
        group=frame[1] if frame else stem_of(name),
        frame=int(frame[2]) if frame else None,
        label_file=label_file,
    )


def case_of_item(item: Mapping[str, Any]) -> Case:
    """Convert an item of a MONAI datalist.

    Args:
        item: with a ``case``, or with the paths of an ``image``, a ``label`` and optionally ``classes``.

    Returns:
        The case.

    Raises:
        UserError: if it has neither.
    """
    if "case" in item:
        return item["case"]
    if not {"image", "label"} <= set(item):
        raise UserError(f"Each item of a datalist needs the files of an 'image' and a 'label', unlike {dict(item)}.")
    files = tuple(map(Path, item["image"] if isinstance(item["image"], list | tuple) else [item["image"]]))
    case = make_case(files[0].as_posix(), files, Path(item["label"]))
    return replace(case, class_image=Path(item["classes"])) if item.get("classes") else case


def read_case_mask(case: Case, picture: Picture) -> Picture:
    """Read a case's mask.

    Args:
        case: a case that has a mask.
        picture: its image.

    Returns:
        The ids, with ``UNKNOWN`` wherever nothing was labelled.
    """
    assert case.mask is not None
    if case.slices:
        return _volume_from_slices(case, picture)
    mask = read_mask(case.mask)
    if case.ignore_value is not None:
        mask.pixels[mask.pixels == case.ignore_value] = UNKNOWN
    return mask


def _volume_from_slices(case: Case, picture: Picture) -> Picture:
    volume, last_id = np.full(picture.shape, UNKNOWN, np.int32), 0
    above = None
    for index, path in case.slices:
        ids = read_mask(path).pixels[0]
        if ids.shape != picture.shape[1:] or index >= len(volume):
            raise UserError(f"{path}, of size {ids.shape}, is not slice {index} of {case.image[0]}, {picture.shape}.")
        plane = np.where(ids > 0, numbered(ids) + last_id, 0)
        last_id = max(last_id, int(plane.max()))
        if above is not None:
            # Slices are labelled one by one, so an id goes on as the same cell only where its outlines overlap.
            above_ids, above_plane = above
            same = (ids == above_ids) & (ids > 0)
            lookup = np.arange(last_id + 1)
            lookup[plane[same]] = above_plane[same]
            plane = lookup[plane]
        volume[index], above = plane, (ids, plane)
    return replace(picture, pixels=volume[None], rgb=False)
