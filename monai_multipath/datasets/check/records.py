"""Reading and summarising one case for the data check."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...io.annotations.classes import ClassKey
from ...io.annotations.masks import MaskSummary, numbered, read_mask, summarise_mask
from ...io.annotations.shapes import Annotations
from ...io.images.files import ITK, NIFTI, read_image, suffix_of
from ...io.images.picture import Picture
from ...preprocessing.intensity import levels_of
from ...utils.errors import UserError
from ..cases import Case, read_case_mask
from ..classes import read_object_classes, with_numbering
from ..duplicates import signature
from .mask_faults import Fault
from .placement import checked_extents, mark_fault, mask_fault


@dataclass(frozen=True)
class CaseSummary:
    """What planning needs to know of one case, without its pixels.

    Attributes:
        case: its files.
        shape: the image's spatial shape.
        affine: the image's.
        channels: how many the image has.
        rgb: whether they are red, green and blue.
        grey: whether the image has one channel, or three equal colours.
        contrast: the image's range over its noise.
        image_digest: a hash of its pixels.
        label_digest: a hash of its labels.
        signature: a perceptual fingerprint, for finding copies.
        mask: statistics of its mask, if it has one.
        diameter: of the median object in pixels, or 0 if it is not known.
        unit: of the affine.
        classes: the number of objects in each class, if the labels give objects classes.
        class_digest: a hash of the objects' classes.
    """

    case: Case
    shape: tuple[int, ...]
    affine: np.ndarray
    channels: int
    rgb: bool
    grey: bool
    contrast: float
    image_digest: str
    label_digest: str
    signature: np.ndarray
    mask: MaskSummary | None
    diameter: float
    unit: str = ""
    classes: Counter[ClassKey] = field(default_factory=Counter)
    class_digest: str = ""


def examine(case: Case) -> tuple[CaseSummary, Fault | None]:
    """Read a case, and compare its labels with its image.

    Args:
        case: the case.

    Returns:
        Its summary, and a fault if the labels do not seem to fit the image.

    Raises:
        UserError: if a file cannot be read, or the labels are on another grid.
    """
    picture, image = read_image(case.image), case.image[0]
    summary, misfit = None, None
    classes: Sequence[ClassKey] = []
    if case.mask:
        mask = read_case_mask(case, picture)
        _require_same_grid(image, picture, case.mask, mask)
        summary = summarise_mask(mask.pixels[0], case.mask)
        diameter, label_digest = summary.diameter, _digest(mask.pixels)
        if case.class_image:
            classes = read_object_classes(case, numbered(mask.pixels[0])).tolist()
        if case.markers:
            markers = read_mask(case.markers)
            _require_same_grid(image, picture, case.markers, markers)
            label_digest += _digest(markers.pixels)
        else:
            misfit = mask_fault(case.mask, image, picture, mask.pixels[0], diameter)
    else:
        annotations, file = (case.annotations or Annotations()).on(picture), case.label_file or image
        extents = checked_extents(file, image, picture, annotations)
        classes = annotations.class_names()
        sides = (extents[:, 2:] - extents[:, :2]).mean(axis=1)
        diameter, label_digest = float(np.median(sides)) if len(sides) else 0, _digest(extents) + str(annotations.total)
        misfit = mark_fault(file, image, picture, extents, covers_all=not (annotations.crowds or annotations.regions))
    grey = picture.is_grey
    pixels = picture.pixels[:1] if grey else picture.pixels
    levels = levels_of(pixels)
    contrast = (levels.high - levels.low) / levels.noise if levels.noise else np.inf
    record = CaseSummary(
        case, picture.shape, picture.affine, len(picture.pixels), picture.rgb, grey, contrast,
        _digest(pixels), label_digest, signature(pixels), summary, diameter, picture.unit,
        Counter(filter(None, classes)), hashlib.sha256(repr(classes).encode()).hexdigest(),
    )  # fmt: skip
    return record, misfit


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).data).hexdigest() + str(array.shape)


def _require_same_grid(image_path: Path, image: Picture, mask_path: Path, mask: Picture) -> None:
    if image.shape != mask.shape:
        raise UserError(
            f"{image_path} has size {image.shape} but its label {mask_path} has {mask.shape}; export them alike."
        )
    placed = all(path.is_dir() or suffix_of(path) in (*NIFTI, *ITK) for path in (image_path, mask_path))
    if placed and not np.allclose(image.affine, mask.affine, rtol=1e-3, atol=0.01 * min(image.spacing)):
        raise UserError(
            f"{image_path} and its label {mask_path} differ in spacing, origin or direction; "
            "resample the label onto the image."
        )


def with_class_values(records: list[CaseSummary], values: Mapping[str, int]) -> list[CaseSummary]:
    """Record in each case which value its classes have in the model.

    Args:
        records: the cases.
        values: from :func:`values_by_name`.

    Returns:
        The cases with their ``numbering``.
    """
    return [replace(record, case=with_numbering(record.case, record.classes, values)) for record in records]
