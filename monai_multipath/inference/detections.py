"""What the steps after the network take and return, and the toolkit's steps that turn maps into objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..core.notes import Note
from ..core.options import PredictorOptions
from ..core.settings import Settings, Thresholds
from ..io.images.picture import Picture
from ..measure.coverage import covered_mask, sampling_step
from ..measure.regions import Layout
from ..objects.boundary import RIM_TOLERANCE, Boundary
from ..objects.geometry import moments
from ..postprocessing.basins import Basins
from ..postprocessing.separating import Objects, find_objects, foreground_of
from ..preprocessing.preparing import Prepared
from ..utils.slabs import sums_by_label


class PredictedPart(NamedTuple):
    """One part of an image, with the network's output for it.

    Attributes:
        prepared: the network's input, and the way back to the image.
        maps: on the working grid: class probabilities, background first, then the depth map if there is one.
    """

    prepared: Prepared
    maps: np.ndarray


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects of one part, as far as they are found. Each object step and flag step returns a changed copy.

    Attributes:
        prepared: the network's input, and the way back to the image.
        maps: the network's output, as in :class:`PredictedPart`.
        settings: the model's settings.
        thresholds: the thresholds to apply, which while tuning are not the model's own.
        basins: the flooded depth map, if the caller has it already. Separating uses it up.
        objects: on the working grid, until a step restores them to the grid's window in the image.
        sizes: each restored object's number of pixels.
        notes: the reasons to doubt the part's count.
    """

    prepared: Prepared
    maps: np.ndarray
    settings: Settings
    thresholds: Thresholds
    basins: Basins | None = None
    objects: Objects = field(default_factory=lambda: Objects(np.zeros(0, np.int32), np.zeros(0), np.zeros(0, int)))
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    notes: Sequence[Note] = ()


class PartResult(NamedTuple):
    """What is kept of a part's :class:`Detections`. Its maps are not, since a stack's or a mosaic's are large.

    Attributes:
        objects: the objects, within ``window``.
        window: where the part lies in the image.
        boundary: the part's boundary in the image, if it has one.
        pixels: the number of pixels that the objects cover.
        flags: the reasons to doubt the part's count.
    """

    objects: Objects
    window: tuple[slice, ...]
    boundary: Boundary | None
    pixels: float
    flags: list[str]


@dataclass(frozen=True, eq=False)
class Assembly:
    """An image's parts, put together and ready to be measured. Each assembly step returns a changed copy.

    Attributes:
        picture: the image, or its projection.
        options: the user's options.
        parts: each part's own result.
        objects: the objects of all parts, at the image's size.
        layout: the regions that are counted apart.
        notes: what was left out or assumed in the image as a whole.
    """

    picture: Picture
    options: PredictorOptions
    parts: Sequence[PartResult]
    objects: Objects
    layout: Layout
    notes: Sequence[Note]


def covered_area(part: PredictedPart, settings: Settings) -> np.ndarray:
    """Find what cells or growth cover in a 2D part, without separating them.

    Args:
        part: the network's input and output.
        settings: the model's settings.

    Returns:
        A mask of the grid's window, at a resolution that is enough for shares.
    """
    # A model that was trained on the user's own images has no reason to be undecided.
    width = settings.object_diameter if settings.any_stains and settings.target == "cells" else None
    step = min(sampling_step(part.maps.shape[1:]), max(1, int(width // 4)) if width else part.maps.size)
    foreground = 1 - part.maps[0, step // 2 :: step, step // 2 :: step].astype(np.float32)
    return covered_mask(foreground, settings.thresholds.foreground, width and width / step)


def label_components(found: Detections) -> Detections:
    """Take each connected area of foreground for one object, as the paper does.

    Args:
        found: a part's maps.

    Returns:
        The objects within the part's boundary, at the image's resolution, with their sizes.
    """
    grid, boundary = found.prepared.grid, found.prepared.boundary
    maps = grid.alone().maps_to_image(found.maps[: found.settings.classes])
    objects = find_objects(maps, "components", found.thresholds)
    if boundary:
        centres = moments(objects.labels)[1] + [side.start for side in grid.window]
        objects.keep(boundary.radius_at(*centres.T) < RIM_TOLERANCE)
    return replace(found, objects=objects, sizes=sums_by_label(objects.labels)[1:])


def separate_objects(found: Detections) -> Detections:
    """Split the foreground into objects at the valleys of the depth map.

    Args:
        found: a part's maps.

    Returns:
        The objects within the part's boundary, on the working grid.
    """
    grid, boundary = found.prepared.grid, found.prepared.boundary
    objects = find_objects(found.maps, "separate", found.thresholds, found.basins)
    if boundary:
        centres = (moments(objects.labels)[1] + 0.5) / grid.zoom + [side.start for side in grid.window]
        objects.keep(boundary.radius_at(*centres.T) < RIM_TOLERANCE)
    return replace(found, objects=objects)


def restore_objects(found: Detections) -> Detections:
    """Bring the objects from the working grid back to the image's resolution.

    Args:
        found: objects on the working grid, which are changed in place.

    Returns:
        The objects that still have pixels, in the grid's window, with their sizes.
    """
    objects, grid = found.objects, found.prepared.grid.alone()
    objects.labels = grid.labels_to_image(objects.labels, foreground_of(found.maps), found.thresholds.foreground)
    sizes = sums_by_label(objects.labels)[1:]
    objects.keep(np.pad(sizes, (0, len(objects) - len(sizes))) > 0)
    return replace(found, sizes=sizes[sizes > 0])
