"""An image's way from its pixels to its table of objects, step by step.

Read it from top to bottom::

    Picture -> Content -> Part -> Prepared -> maps -> Detections -> Assembly -> Segmentation
                          '------ once for each slice or area ------'

Each stage is a fixed registry of steps in the order in which they run. A step takes one value and returns a changed
copy with its notes. ``core.steps.steps_of`` says which of them a model has, so a model's folder never names code.
The :class:`~monai_multipath.Predictor` reads the file before the first stage, and runs the network in the middle.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..core.notes import Note, doubts, flags_among
from ..core.options import PredictorOptions
from ..core.settings import Settings, Thresholds
from ..core.steps import from_app, steps_of
from ..io.images.picture import Picture
from ..measure.coverage import Coverage
from ..measure.regions import Layout
from ..measure.segmentation import Measurer, Segmentation
from ..objects.boundary import Boundary
from ..postprocessing.basins import Basins
from ..postprocessing.joining import join_slices
from ..postprocessing.separating import side_by_side
from ..preprocessing import steps
from ..preprocessing.channels import channels_to_segment
from ..preprocessing.grid import Grid
from ..preprocessing.preparing import Content, Part, Prepared, ScaleEstimator
from ..preprocessing.stacks import slices_first, stack_order
from ..utils.errors import UserError
from .detections import (
    Assembly,
    Detections,
    PartResult,
    PredictedPart,
    covered_area,
    label_components,
    restore_objects,
    separate_objects,
)
from .flags import EMPTY_CHANNEL, UNSTATED_STACK, flag_doubtful, flag_unfamiliar

T = TypeVar("T")
Stage = Mapping[str, Callable[[T], T]]
NO_SCALE = Note("assumed", "found no scale, and took the image at its own size")

IMAGE_STEPS: Stage[Content] = {
    "project_stack": steps.project_stack,
    "split_stack": steps.split_stack,
    "require_axes": steps.require_axes,
    "transforms_before": steps.transforms_before,
    "crop_padding": steps.crop_padding,
    "choose_channels": steps.choose_channels,
    "filter_artefacts": steps.filter_artefacts,
    "measure_levels": steps.measure_levels,
    "measure_photo_range": steps.measure_photo_range,
    "find_scale": steps.find_scale,
    "find_dishes": from_app("colonies.steps:find_dishes"),
}
PART_STEPS: Stage[Part] = {
    "fit_grid": steps.fit_grid,
    "fit_grid_to_dish": from_app("colonies.steps:fit_grid_to_dish"),
    "normalise": steps.normalise,
    "normalise_against_agar": from_app("colonies.steps:normalise_against_agar"),
    "transforms_after": steps.transforms_after,
    "keep_photo": steps.keep_photo,
}
# The network runs here.
OBJECT_STEPS: Stage[Detections] = {
    "label_components": label_components,
    "separate_objects": separate_objects,
    "separate_candidates": from_app("colonies.classifier.steps:separate_candidates"),
    "rescore_colonies": from_app("colonies.classifier.steps:rescore_colonies"),
    "restore_objects": restore_objects,
}
FLAG_STEPS: Stage[Detections] = {
    "flag_plate": from_app("colonies.steps:flag_plate"),
    "flag_doubtful": flag_doubtful,
    "flag_unfamiliar": flag_unfamiliar,
    "flag_wide_range": from_app("colonies.classifier.steps:flag_wide_range"),
}
ASSEMBLY_STEPS: Stage[Assembly] = {
    "lay_out_dishes": from_app("colonies.steps:lay_out_dishes"),
}


def run_stage(stage: Stage[T], settings: Settings, value: T) -> T:
    """Run those of a stage's steps that a model has.

    Args:
        stage: one of this module's registries.
        settings: the model's settings.
        value: the first step's input.

    Returns:
        The last step's output.
    """
    chosen = steps_of(settings)
    for name, step in stage.items():
        if name in chosen:
            value = step(value)
    return value


def prepare_parts(
    picture: Picture, settings: Settings, options: PredictorOptions, name: str, estimator: ScaleEstimator | None
) -> Iterator[Prepared]:
    """Make the network's input for each part of an image: each slice, each bounded area, or else the whole.

    Args:
        picture: the image as it was read.
        settings: the model's settings.
        options: the user's options.
        name: what to call the image in an error.
        estimator: what finds the scale. Without one the model's own ``scale`` applies.

    Yields:
        One part at a time, so that a stack's are not in memory together.

    Raises:
        UserError: if the model cannot take the image.
    """
    with _about(name):
        yield from _parts(replace(_content(picture, settings, options.channel, estimator), options=options))


def preprocess(
    picture: Picture,
    settings: Settings,
    channels: Sequence[int] | None = None,
    name: str = "the image",
    estimator: ScaleEstimator | None = None,
    boundary: Boundary | None = None,
) -> Prepared:
    """Make the network's input for an image of one part, as training does. Of several areas it takes the clearest.

    Args:
        picture: the image as it was read.
        settings: the model's settings.
        channels: use only these, counted from 1.
        name: what to call the image in an error.
        estimator: what finds the scale. Without one the model's own ``scale`` applies.
        boundary: the area to segment, if it is known and need not be searched for.

    Returns:
        The input, with the way back to the image.

    Raises:
        UserError: if the model cannot take the image.
    """
    with _about(name):
        content = _content(picture, settings, channels, estimator)
        return next(_parts(replace(content, boundaries=[boundary] if boundary else [])))


def _content(
    picture: Picture, settings: Settings, channels: Sequence[int] | None, estimator: ScaleEstimator | None
) -> Content:
    chosen = channels_to_segment(picture, channels, settings.stain_names)
    return Content(picture, settings, picture.pixels, (0,) * settings.spatial_dims, chosen, estimator=estimator)


def _parts(content: Content) -> Iterator[Prepared]:
    content = run_stage(IMAGE_STEPS, content.settings, content)
    picture, settings, corner = content.picture, content.settings, content.corner
    shape = tuple(picture.shape[axis] for axis in stack_order(picture)[1:]) if content.is_stack else picture.shape
    boundaries: Sequence[Boundary | None] = [*content.boundaries] or [None]
    pairs = list(itertools.product(content.planes, boundaries))
    for number, (pixels, boundary) in enumerate(pairs):
        part = run_stage(PART_STEPS, settings, Part(content, pixels, boundary, Grid.whole(pixels.shape[1:]), pixels))
        yield Prepared(
            part.image,
            picture,
            part.grid.placed(corner, shape),
            boundary and boundary.moved(corner),
            part.photo,
            content.diameter,
            number,
            is_last=number == len(pairs) - 1,
            notes=content.notes,
        )


def detect(
    part: PredictedPart, settings: Settings, thresholds: Thresholds | None = None, basins: Basins | None = None
) -> Detections:
    """Turn one part's maps into objects.

    Args:
        part: the network's input and output.
        settings: the model's settings.
        thresholds: to apply in place of the model's own.
        basins: the flooded depth map, to save flooding it again. It is used up.

    Returns:
        The objects in the grid's window, at the image's resolution.
    """
    return run_stage(OBJECT_STEPS, settings, Detections(*part, settings, thresholds or settings.thresholds, basins))


def assemble(
    parts: Iterable[PredictedPart], settings: Settings, options: PredictorOptions, measurer: Measurer
) -> tuple[Segmentation, Picture]:
    """Find and flag the objects of each part, put the parts together, and measure the objects.

    Args:
        parts: all of one image's parts, in order.
        settings: the model's settings.
        options: the user's options.
        measurer: what measures the objects and sorts them.

    Returns:
        The image's result, and the image that it measures, which may be a projection.
    """
    results, coverage = [], None
    for part in parts:
        if len(part.prepared.picture.shape) == 2:
            coverage = coverage or Coverage.blank(part.prepared.picture.shape)
            coverage.fill(covered_area(part, settings), part.prepared.grid.window)
        prepared, found = part.prepared, run_stage(FLAG_STEPS, settings, detect(part, settings))
        flags = flags_among(found.notes)
        results.append(PartResult(found.objects, prepared.grid.window, prepared.boundary, found.sizes.sum(), flags))
    picture, shape, diameter, notes = prepared.picture, prepared.grid.image_shape, prepared.diameter, [*prepared.notes]
    del part, prepared, found  # A mosaic's maps are large.

    channels = channels_to_segment(picture, options.channel, settings.stain_names)
    placed = [(result.objects, result.window) for result in results]
    if len(picture.shape) > len(shape):
        order = stack_order(picture)
        stack = slices_first(picture.pixels, order)
        segmented = [stack[channel - 1] for channel in channels] if channels else list(stack)
        objects, left_out = join_slices([side_by_side([each], shape) for each in placed], segmented)
        objects.labels = np.ascontiguousarray(objects.labels.transpose(np.argsort(order)))
        # Slices above and below the specimen are blurred, so the fullest slice's flags stand for the stack.
        flags = max((result.pixels, result.flags) for result in results)[1]
        flags = flags + [UNSTATED_STACK] * (not picture.depth_is_stated and not options.stack)
        notes += left_out
    else:
        objects, flags = side_by_side(placed, shape), [flag for result in results for flag in result.flags]
    flags += [EMPTY_CHANNEL] * bool(channels and not len(objects) and not picture.is_grey)
    notes += [NO_SCALE] * bool(settings.finds_scale and len(objects) and not diameter)

    layout = Layout(shape=(picture.shape[-2], picture.shape[-1]))
    assembly = Assembly(picture, options, results, objects, layout, [*picture.notes, *notes])
    assembly = run_stage(ASSEMBLY_STEPS, settings, assembly)
    measured = measurer(assembly.objects, picture, assembly.layout, channels, options)
    notes = list(dict.fromkeys([*doubts(flags), *assembly.notes, *measured.notes]))
    return replace(measured, notes=notes, scale_diameter=diameter, coverage=coverage), picture


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot use {name}: {error}.") from error
