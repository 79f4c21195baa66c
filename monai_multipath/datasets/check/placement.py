"""Finding labels that do not fit their image: in another unit, mirrored, or on few of its objects."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import measure

from ...io.annotations.masks import UNKNOWN
from ...io.annotations.shapes import Annotations
from ...io.images.picture import Picture
from ...utils.errors import UserError
from .mask_faults import Fault
from .spots import ON_SPOTS, SpotMap, better_placing, share_on_spots, spot_maps, unlabelled_look_alikes

IN_PIXELS = "give positions in pixels of the upright image"
# The true scale is sought among these shares of the largest that keeps every annotation on the image.
SCALES = np.geomspace(0.4, 1, 200)
# A smaller scale only moves a point from the middle of a cell to its halo or shadow, which is a spot too.
LEAST_SCALE = 1.2
P_VALUE = 1e-8
UNLABELLED_MARGIN = 10
"""This many more objects must be unlabelled than labelled, since dirt can look like a few."""


def checked_extents(file: Path, image: Path, picture: Picture, annotations: Annotations) -> np.ndarray:
    """Check that annotations can lie on their image.

    Args:
        file: where they came from, for messages.
        image: the image's file, for messages.
        picture: the image.
        annotations: the annotations, in its pixels.

    Returns:
        (n, 4): their bounding boxes.

    Raises:
        UserError: if the image is a volume or has another size, or they lie outside it or within one pixel.
    """
    if len(picture.shape) != 2 and annotations.count is None:
        raise UserError(f"{image} is a volume, which needs a label image; boxes, dots and polygons are for 2D.")
    if annotations.shape and tuple(annotations.shape) != picture.shape:
        raise UserError(
            f"{image} has size {picture.shape} when upright but was annotated at {annotations.shape}; "
            "annotate it as it is."
        )
    extents = annotations.extents()
    if not len(extents):
        return extents
    centres, size = _centres(extents), np.array(picture.shape[::-1])
    outside = ((centres < -1) | (centres > size + 1)).any(axis=1).sum()
    if outside:
        unit = f", not in {picture.unit}" if picture.unit and (centres <= size * picture.spacing[::-1]).all() else ""
        raise UserError(f"{image} has {outside} annotations outside the image in {file}; {IN_PIXELS}{unit}.")
    if extents.max() <= 1:
        raise UserError(
            f"{image} has all its annotations within one pixel in {file}; "
            "give positions in pixels, not in mm or inches, nor as shares of its size."
        )
    return extents


def mark_fault(file: Path, image: Path, picture: Picture, extents: np.ndarray, covers_all: bool) -> Fault | None:
    """Compare boxes, points or polygons with their image.

    Args:
        file: where they came from, for messages.
        image: the image's file, for messages.
        picture: the image.
        extents: from :func:`checked_extents`.
        covers_all: whether every object should be annotated.

    Returns:
        A fault if they seem scaled, mirrored or incomplete.
    """
    if not len(extents):
        return None
    centres, diameter = _centres(extents), float(np.median(extents[:, 2:] - extents[:, :2]))
    maps = spot_maps(picture.pixels, diameter)
    if diameter and share_on_spots(maps, centres) < ON_SPOTS:  # Then the sizes may be wrong too.
        maps = spot_maps(picture.pixels)
    if cause := _wrong_unit(picture, maps, centres):
        return Fault(f"The annotations of {image} in {file} {cause}; {IN_PIXELS}")
    if way := better_placing(maps, centres, _turned(centres, picture.shape), P_VALUE):
        return Fault(f"The annotations of {image} in {file} fit its objects only {way}; {IN_PIXELS}")
    if not covers_all:
        return None
    return _few_labelled(file, image, len(centres), unlabelled_look_alikes(maps, centres, extents=extents))


def mask_fault(file: Path, image: Path, picture: Picture, mask: np.ndarray, diameter: float) -> Fault | None:
    """Compare a mask with its image.

    Args:
        file: the mask's, for messages.
        image: the image's file, for messages.
        picture: the image.
        mask: the label image. A volume is judged by its most labelled slice.
        diameter: of a typical object, in pixels.

    Returns:
        A fault if it seems mirrored or incomplete.
    """
    pixels = picture.pixels
    if mask.ndim == 3:  # The most labelled slice stands for a volume.
        axis = int(np.argmin(mask.shape))
        index = (mask > 0).sum(axis=tuple({0, 1, 2} - {axis})).argmax()
        mask, pixels = mask.take(index, axis), pixels.take(index, axis + 1)
    step = max(1, int(diameter / 8))
    boxes = ndimage.find_objects(measure.label(mask[::step, ::step].clip(0)))
    if not boxes:
        return None
    centres = step * _centres(np.array([(x.start, y.start, x.stop, y.stop) for y, x in boxes])) - (step - 1) / 2
    maps = spot_maps(pixels, diameter)
    is_partial = (mask == UNKNOWN).any()
    if not is_partial and (way := better_placing(maps, centres, _turned(centres, mask.shape), P_VALUE)):
        return Fault(f"{file} fits the objects of {image} only {way}; save both the same way up")
    return _few_labelled(file, image, len(centres), unlabelled_look_alikes(maps, centres, mask=mask != 0))


def _centres(extents: np.ndarray) -> np.ndarray:
    return (extents[:, :2] + extents[:, 2:]) / 2


def _wrong_unit(picture: Picture, maps: list[SpotMap], centres: np.ndarray) -> str | None:
    """Say what shows that the positions are not in pixels, if anything does."""
    size = np.array(picture.shape[::-1])
    reached = float((centres / size).max())
    if reached <= 0:
        return None
    # The probability that evenly spread annotations would all lie this close to the top left.
    huddle = min(1, reached) ** (2 * len(centres))
    is_astray = share_on_spots(maps, centres) < ON_SPOTS
    spacing = np.array(picture.spacing[::-1])
    if picture.unit and abs(spacing[0] - 1) > 0.05 and (centres / spacing <= size + 1).all():
        fills_image = (centres / spacing / size).max(axis=0).min() > 0.8 and spacing.max() < 0.9
        fits = better_placing(maps, centres, {"in the unit": centres / spacing}, 1e-3 if spacing[0] < 0.8 else P_VALUE)
        if fits or (is_astray and fills_image and huddle < P_VALUE):
            return f"fit it only if they are read in {picture.unit}, of which a pixel has {spacing[0]:.3g}"
    if is_astray and reached < 0.4 and huddle < 1e-6:
        return "all lie in its top left corner, as positions in um, mm or inches would"
    scaled = {f"{scale:.3g}": centres * scale for scale in SCALES / reached if scale >= LEAST_SCALE}
    if scaled and (scale := better_placing(maps, centres, scaled, P_VALUE)):
        return f"fit its objects only when multiplied by {scale}, as if in um, mm or inches, or from a resized copy"
    return None


def _turned(centres: np.ndarray, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    size = np.array(shape[::-1])
    x, y = (centres / size).T
    ways = {"when mirrored left to right": (1 - x, y), "when mirrored top to bottom": (x, 1 - y)}
    ways["when turned by 180 degrees"] = (1 - x, 1 - y)
    if size[0] == size[1]:
        ways |= {"when turned to the left": (y, 1 - x), "when turned to the right": (1 - y, x)}
    turned = {way: np.column_stack(shares) * size for way, shares in ways.items()}
    if (centres[:, ::-1] <= size).all():
        turned["when x and y are swapped"] = centres[:, ::-1]
    return turned


def _few_labelled(file: Path, image: Path, labelled: int, unlabelled: int) -> Fault | None:
    if unlabelled < labelled + UNLABELLED_MARGIN:
        return None
    return Fault(
        f"{file} marks {labelled} objects of {image} and leaves about {unlabelled} unmarked that look like them, "
        "which would count as background; mark them all or crop the image to the marked part"
    )
