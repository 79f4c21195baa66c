"""From an image as it was read to the network's input. Training and every way of predicting use this one function."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ..apps.colonies.classifier.features import Photo
from ..apps.colonies.detection.dish import AGAR_SHARE, Dish
from ..apps.colonies.detection.vessels import find_dish, find_vessels
from ..core.notes import Note
from ..core.options import PredictorOptions
from ..core.settings import Component, Settings
from ..inference.scale import ScaleFinder
from ..io.images.picture import Picture
from ..measure.regions import sector_at
from ..utils.errors import UserError
from .artefacts import remove_artefacts
from .channels import channels_for_model, channels_to_segment
from .grid import DISH_MARGIN, Grid
from .intensity import SAMPLE_SIZE, against_agar, normalised, offset_and_unit, photo_range, thinned
from .margins import within_padding
from .stacks import projected, require_slices_first

MEASURED_SLICES = 3


@dataclass(frozen=True, eq=False)
class Prepared:
    """An image, or one dish or slice of it, as a model sees it.

    Attributes:
        image: the network's input, as channels and then the working grid's axes.
        picture: the image as it was read, or its projection.
        grid: the way between the two.
        dish: for a model of plates, the dish if one was found.
        photo: for a model of plates, the grid's window at the image's own resolution.
        diameter: the objects' usual width in the image's pixels, if the scale was found by it.
        number: of the dish or the slice, from 0.
        is_last: of the image's dishes or slices.
        notes: what was left out or assumed on the way, in any part of the image.
    """

    image: np.ndarray
    picture: Picture
    grid: Grid
    dish: Dish | None
    photo: Photo | None = None
    diameter: float | None = None
    number: int = 0
    is_last: bool = True
    notes: tuple[Note, ...] = ()

    @property
    def shown(self) -> Picture:
        """The picture, or the slice of it, that :attr:`grid` refers to."""
        is_slice = len(self.picture.shape) > len(self.grid.shape)
        return replace(self.picture, pixels=self.picture.pixels[:, self.number]) if is_slice else self.picture


def preprocess(
    picture: Picture,
    settings: Settings,
    channels: Sequence[int] | None = None,
    name: str = "the image",
    finder: ScaleFinder | None = None,
    dish: Dish | None = None,
) -> Prepared:
    """Give an image the model's channels, brightness and scale. Of several dishes it takes the clearest.

    Args:
        picture: the image as it was read.
        settings: the model's.
        channels: use only these, counted from 1.
        name: what to call the image in an error.
        finder: finds the scale. Without it the model's own ``scale`` applies.
        dish: where it is, if that is known.
    """
    with _about(name):
        _require_axes(picture, settings)
        content = _Content(picture, settings, channels)
        if settings.dish_pixels:
            dish = dish.moved(np.negative(content.corner).tolist()) if dish else find_dish(content.pixels)
        return content.prepared(content.pixels, dish, finder, content.diameter([content.pixels], finder))


def prepare_parts(
    picture: Picture, settings: Settings, options: PredictorOptions, name: str, finder: ScaleFinder | None
) -> Iterator[Prepared]:
    """Prepare each of a photo's dishes or wells, each slice of a stack for a 2D model, or else the whole image."""
    with _about(name):
        picture = projected(picture, options.stack)
        is_stack = len(picture.shape) > settings.spatial_dims and not settings.dish_pixels
        if is_stack:
            require_slices_first(picture)
        else:
            _require_axes(picture, settings)
        content = _Content(picture, settings, options.channel)
        planes = list(content.pixels.swapaxes(0, 1)) if is_stack else [content.pixels]
        dishes: Sequence[Dish | None]
        dishes, notes = find_vessels(content.pixels, options.wells) if settings.dish_pixels else ([], [])
        parts = list(itertools.product(planes, dishes or [None]))
        diameter = content.diameter(planes, finder)
        for number, (pixels, dish) in enumerate(parts):
            prepared = content.prepared(pixels, dish, finder, diameter)
            yield replace(prepared, number=number, is_last=number == len(parts) - 1, notes=(*prepared.notes, *notes))


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot use {name}: {error}.") from error


def _require_axes(picture: Picture, settings: Settings) -> None:
    if len(picture.shape) != (dims := settings.spatial_dims):
        hint = "; give --stack frames if it is a film" * bool(settings.dish_pixels)
        raise UserError(f"it is {len(picture.shape)}D, of size {picture.shape}, and the model is {dims}D{hint}")


class _Content:
    """The channels that a model takes of an image, without padding and artefacts, and their levels of brightness."""

    def __init__(self, picture: Picture, settings: Settings, channels: Sequence[int] | None) -> None:
        self.picture, self.settings, normalisation = picture, settings, settings.normalisation
        channels = channels_to_segment(picture, channels, settings.stain_names)
        pixels, self.corner = _transformed(picture.pixels, settings.transforms_before), [0] * settings.spatial_dims
        if not normalisation.is_fixed:  # Where every value has a fixed meaning, as in CT, so has a margin's.
            content = within_padding(pixels)
            pixels, self.corner = pixels[:, *content], [side.start for side in content[-settings.spatial_dims :]]
        is_cut = pixels.shape[1:] != picture.shape
        self.notes = [Note("dropped", "cut off the padding round the image")] * is_cut
        pixels, chosen = channels_for_model(
            replace(picture, pixels=pixels), settings.channels, channels, settings.blend_channels, settings.any_stains
        )
        is_plate = bool(settings.dish_pixels)
        self.pixels, painted = (pixels, []) if normalisation.is_fixed else remove_artefacts(pixels, specks=is_plate)
        self.notes += chosen + painted
        is_photo = picture.rgb and not channels
        self.levels = [] if normalisation.method == "plate" else _levels(self.pixels, is_photo, settings)
        self.range = photo_range(self.pixels) if settings.dish_pixels or not self.levels else (0.0, 1.0)

    def diameter(self, planes: Sequence[np.ndarray], finder: ScaleFinder | None) -> float | None:
        """The usual object's width. A stack has one scale, from the slices with the most contrast."""
        if finder is None:
            return None
        if len(planes) > MEASURED_SLICES:
            contrast = [thinned(plane, SAMPLE_SIZE // 16).std(axis=(1, 2), dtype=float).sum() for plane in planes]
            planes = [planes[index] for index in np.argsort(contrast)[::-1][: 2 * MEASURED_SLICES : 2]]
        found = sorted(filter(None, (finder.diameter(plane, self.levels) for plane in planes)))
        return found[len(found) // 2] if found else None

    def prepared(
        self, pixels: np.ndarray, dish: Dish | None, finder: ScaleFinder | None, diameter: float | None
    ) -> Prepared:
        """Bring ``pixels``, which are all of the content or one slice, onto the working grid."""
        settings, normalisation, corner = self.settings, self.settings.normalisation, self.corner
        if finder and diameter:
            settings = settings.model_copy(update={"scale": finder.scale_for(diameter, pixels.shape[1:])})
        grid = Grid.plan(replace(self.picture, pixels=pixels), settings, dish)
        image: np.ndarray = np.empty((len(pixels), *grid.turned_shape), normalisation.dtype)
        if normalisation.method == "plate":
            image[:] = _against_the_agar(pixels, *self.range, grid, dish)
        else:
            for plane, target, level in zip(pixels, image, self.levels, strict=True):
                target[:] = normalised(grid.to_working(plane), *level, normalisation)
        image = _transformed(np.broadcast_to(image, (settings.channels, *image.shape[1:])), settings.transforms_after)
        photo = None
        if settings.dish_pixels:
            in_window = dish and dish.moved([-side.start for side in grid.window])
            photo = Photo(pixels[:, *grid.window], *self.range, in_window)
        grid = grid.placed(corner, self.picture.shape[-settings.spatial_dims :])
        return Prepared(
            image, self.picture, grid, dish and dish.moved(corner), photo, diameter, notes=tuple(self.notes)
        )


def _levels(pixels: np.ndarray, rgb: bool, settings: Settings) -> list[tuple[float, float]]:
    """For each channel, what to subtract and what to divide by. A photo's colours are scaled together."""
    normalisation = settings.normalisation
    if normalisation.is_fixed:
        return [(normalisation.offset, normalisation.unit)] * len(pixels)
    if rgb if settings.colour is None else settings.colour:
        return [offset_and_unit(pixels, normalisation)] * len(pixels)
    return [offset_and_unit(plane[None], normalisation) for plane in pixels]


def _against_the_agar(pixels: np.ndarray, black: float, span: float, grid: Grid, dish: Dish | None) -> np.ndarray:
    photo = np.stack([(grid.to_working(channel) - black) / span for channel in pixels])
    radius = dish.radius_at(*grid.image_positions()) if dish else np.zeros(grid.shape)
    on_agar = radius[::4, ::4] <= max(AGAR_SHARE, radius[::4, ::4].min())
    image = against_agar(photo, np.median(photo[:, ::4, ::4][:, on_agar], axis=1))
    if dish and dish.walls:  # Each part of a divided dish may hold another medium.
        sectors = sector_at(*dish.walls, *dish.within(*grid.image_positions()))
        for sector in np.unique(sectors[::4, ::4][on_agar]):
            agar = np.median(photo[:, ::4, ::4][:, on_agar & (sectors[::4, ::4] == sector)], axis=1)
            np.copyto(image, against_agar(photo, agar), where=sectors == sector)
    return image * (radius < DISH_MARGIN)


def _transformed(pixels: np.ndarray, transforms: Sequence[Component]) -> np.ndarray:
    """Run the MONAI transforms that a model carries. Most models have none, and so need no MONAI here."""
    for transform in transforms:
        import monai.transforms

        try:
            step = getattr(monai.transforms, transform.name)(keys="image", **transform.args)
            pixels = np.asarray(step({"image": pixels.astype(np.float32)})["image"], np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"the model's transform {transform.name} fails ({str(error).rstrip('.')})") from error
    return pixels
