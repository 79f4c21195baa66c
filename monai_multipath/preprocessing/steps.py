"""The toolkit's steps before the network. ``inference/pipeline.py`` lists them in order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.notes import Note
from ..core.settings import Component
from ..core.steps import steps_of
from ..io.images.picture import Picture
from ..utils.errors import UserError
from ..utils.slabs import SAMPLE_SIZE, thinned
from .artefacts import remove_artefacts, within_padding
from .channels import channels_for_model
from .grid import Grid
from .intensity import normalised, offset_and_unit, photo_range
from .preparing import Content, Part, Photo
from .stacks import SLICES_FIRST, projected, slices_first, stack_order

MEASURED_SLICES = 3


def project_stack(content: Content) -> Content:
    """Flatten a stack, if the option ``stack`` asks for a projection.

    Args:
        content: the image as it was read.

    Returns:
        The content with the projection as its picture.
    """
    picture = projected(content.picture, content.options.stack if content.options else None)
    notes = _axis_notes(content.picture) if picture is not content.picture else ()
    return replace(content, picture=picture, pixels=picture.pixels, notes=(*content.notes, *notes))


def split_stack(content: Content) -> Content:
    """Let a 2D model take a stack slice by slice.

    Args:
        content: an image or a stack.

    Returns:
        The content, marked as a stack and with its slices first, if it is one and all of its parts are wanted.
    """
    if content.options is None or len(content.picture.shape) <= content.settings.spatial_dims:
        return content
    pixels = np.ascontiguousarray(slices_first(content.pixels, stack_order(content.picture)))
    return replace(content, pixels=pixels, is_stack=True, notes=(*content.notes, *_axis_notes(content.picture)))


def _axis_notes(volume: Picture) -> tuple[Note, ...]:
    order = stack_order(volume)
    text = f"took the {volume.shape[order[0]]} planes along the volume's axis {order[0] + 1} for its slices"
    return (Note("assumed", text),) * (order != SLICES_FIRST)


def require_axes(content: Content) -> Content:
    """Refuse an image that has other axes than the model.

    Args:
        content: the image.

    Returns:
        The content, unchanged.

    Raises:
        UserError: if the numbers of axes differ.
    """
    shape, dims = content.picture.shape, content.settings.spatial_dims
    if len(shape) != dims and not content.is_stack:
        hint = "; give --stack frames if it is a time series" * ("split_stack" not in steps_of(content.settings))
        raise UserError(f"it is {len(shape)}D, of size {shape}, and the model is {dims}D{hint}")
    return content


def transforms_before(content: Content) -> Content:
    """Run the MONAI transforms that the model applies to an image's own values.

    Args:
        content: the image.

    Returns:
        The content with transformed pixels.
    """
    return replace(content, pixels=_transformed(content.pixels, content.settings.transforms_before))


def crop_padding(content: Content) -> Content:
    """Cut off a blank margin round the image.

    Args:
        content: the whole image.

    Returns:
        The content within the margin, with its corner and a note.
    """
    window = within_padding(content.pixels)
    pixels = content.pixels[:, *window]
    if pixels.shape == content.pixels.shape:
        return content
    corner = tuple(side.start for side in window[-content.settings.spatial_dims :])
    boundaries = [boundary.moved([-start for start in corner]) for boundary in content.boundaries]
    notes = (*content.notes, Note("dropped", "cut off the padding round the image"))
    return replace(content, pixels=pixels, corner=corner, boundaries=boundaries, notes=notes)


def choose_channels(content: Content) -> Content:
    """Pick, average or arrange the channels as the model takes them.

    Args:
        content: the image with all of its channels.

    Returns:
        The content with the model's channels, and a note that names them.

    Raises:
        UserError: if the choice is ambiguous.
    """
    settings, picture = content.settings, replace(content.picture, pixels=content.pixels)
    pixels, notes = channels_for_model(
        picture, settings.channels, content.channels, settings.blend_channels, settings.any_stains
    )
    return replace(content, pixels=pixels, notes=(*content.notes, *notes))


def filter_artefacts(content: Content) -> Content:
    """Replace hot pixels, which would pass for objects.

    Args:
        content: the model's channels.

    Returns:
        The content with filtered pixels, and a note if any changed.
    """
    pixels, notes = remove_artefacts(content.pixels)
    return replace(content, pixels=pixels, notes=(*content.notes, *notes))


def measure_levels(content: Content) -> Content:
    """Measure each channel's brightness. A photo's colours are measured together.

    Args:
        content: the model's channels.

    Returns:
        The content with its ``levels``.
    """
    pixels, settings, normalisation = content.pixels, content.settings, content.settings.normalisation
    is_photo = (content.picture.rgb and not content.channels) if settings.colour is None else settings.colour
    if normalisation.is_fixed:
        levels = [(normalisation.offset, normalisation.unit)] * len(pixels)
    elif is_photo:
        levels = [offset_and_unit(pixels, normalisation)] * len(pixels)
    else:
        levels = [offset_and_unit(plane[None], normalisation) for plane in pixels]
    return replace(content, levels=levels)


def measure_photo_range(content: Content) -> Content:
    """Find a photo's black and white.

    Args:
        content: the model's channels.

    Returns:
        The content with its ``photo_range``.
    """
    return replace(content, photo_range=photo_range(content.pixels))


def find_scale(content: Content) -> Content:
    """Measure the objects' width. A stack gets one scale, from the slices with the most contrast.

    Args:
        content: the image with its ``levels``.

    Returns:
        The content with its ``diameter`` and the scale for it, or unchanged if there are no objects.
    """
    estimator, planes = content.estimator, content.planes
    if estimator is None:
        return content
    if len(planes) > MEASURED_SLICES:
        contrast = [thinned(plane, SAMPLE_SIZE // 16).std(axis=(1, 2), dtype=float).sum() for plane in planes]
        planes = [planes[index] for index in np.argsort(contrast)[::-1][: 2 * MEASURED_SLICES : 2]]
    found = sorted(filter(None, (estimator.diameter(plane, content.levels) for plane in planes)))
    if not found:
        return content
    diameter = found[len(found) // 2]
    settings = content.settings.model_copy(update={"scale": estimator.scale_for(diameter, planes[0].shape[1:])})
    return replace(content, diameter=diameter, settings=settings)


def fit_grid(part: Part) -> Part:
    """Choose the working grid by the model's scale or spacing.

    Args:
        part: a slice, or the whole image.

    Returns:
        The part with its ``grid``.
    """
    return replace(part, grid=Grid.plan(replace(part.content.picture, pixels=part.pixels), part.content.settings))


def normalise(part: Part) -> Part:
    """Resample each channel to the working grid, and scale it by its level.

    Args:
        part: a part with its ``grid``.

    Returns:
        The part with its ``image`` on the working grid.
    """
    normalisation = part.content.settings.normalisation
    image: np.ndarray = np.empty((len(part.pixels), *part.grid.turned_shape), normalisation.dtype)
    for plane, target, level in zip(part.pixels, image, part.content.levels, strict=True):
        target[:] = normalised(part.grid.to_working(plane), *level, normalisation)
    return replace(part, image=image)


def transforms_after(part: Part) -> Part:
    """Repeat a grey image for a colour model, and run the model's MONAI transforms, if it has any.

    Args:
        part: a normalised part.

    Returns:
        The part with the network's input as its ``image``.
    """
    settings = part.content.settings
    image = np.broadcast_to(part.image, (settings.channels, *part.image.shape[1:]))
    return replace(part, image=_transformed(image, settings.transforms_after))


def keep_photo(part: Part) -> Part:
    """Keep the grid's window at full resolution, for the steps after the network.

    Args:
        part: a part with its ``grid``.

    Returns:
        The part with its ``photo``.
    """
    window = part.grid.window
    boundary = part.boundary and part.boundary.moved([-side.start for side in window])
    return replace(part, photo=Photo(part.pixels[:, *window], *part.content.photo_range, boundary))


def _transformed(pixels: np.ndarray, transforms: Sequence[Component]) -> np.ndarray:
    for transform in transforms:
        import monai.transforms  # Most models have no transforms, and so need no MONAI.

        try:
            step = getattr(monai.transforms, transform.name)(keys="image", **transform.args)
            pixels = np.asarray(step({"image": pixels.astype(np.float32)})["image"], np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"the model's transform {transform.name} fails ({str(error).rstrip('.')})") from error
    return pixels
