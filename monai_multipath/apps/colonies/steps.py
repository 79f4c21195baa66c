"""The steps of a model for plates. ``inference/pipeline.py`` lists them in order."""

from dataclasses import replace

import numpy as np

from ...core.notes import doubts, flags_among
from ...inference.detections import Assembly, Detections
from ...io.images.picture import ball_diameter
from ...measure.regions import sector_at
from ...objects.boundary import Boundary
from ...preprocessing.grid import CACHED_ROWS, Grid
from ...preprocessing.preparing import Content, Part
from ...utils.slabs import slabs
from .detection.dish import AGAR_SHARE, DISH_MARGIN, DISH_MM, Dish
from .detection.spots import find_spots
from .detection.vessels import find_dish, find_vessels
from .flags import (
    MOST_MISSED,
    WIDEST_COLONY,
    are_paper_discs,
    is_lawn_like,
    is_periodic,
    plate_flags,
    survey_surface,
)
from .layout import PlateLayout, Vessel

BOX_SHARE, WELL_ENLARGEMENT = 1.25, 2
GRAINY_DISH = 500  # In the photo's pixels.


def find_dishes(content: Content) -> Content:
    """Find a photo's dishes, wells or rectangular plates, unless they are known.

    Args:
        content: a photo.

    Returns:
        The content with a boundary for each, or for the clearest if a single part is wanted.

    Raises:
        UserError: if the options promise wells and there are none.
    """
    if content.boundaries:
        return content
    if content.options is None:
        dish = find_dish(content.pixels)
        return replace(content, boundaries=[dish] if dish else [])
    dishes, notes = find_vessels(content.pixels, content.options.wells)
    return replace(content, boundaries=dishes, notes=(*content.notes, *notes))


def fit_grid_to_dish(part: Part) -> Part:
    """Choose a working grid that shows the dish at ``dish_pixels``, or else the photo at no more than that.

    Args:
        part: a dish, or a photo in which none was found.

    Returns:
        The part with its ``grid``.
    """
    settings, dish = part.content.settings, _dish(part.boundary)
    picture, width = replace(part.content.picture, pixels=part.pixels), settings.dish_pixels or 0
    if dish is None:
        return replace(part, grid=Grid.plan(picture, settings, zoom=min(1, width / min(picture.shape))))
    window, zoom = dish.window(DISH_MARGIN, picture.shape), _working_width(dish, width) / dish.diameter
    return replace(part, grid=Grid.plan(picture, settings, window, zoom))


def normalise_against_agar(part: Part) -> Part:
    """Resample a photo to the working grid as its difference from the agar's colour.

    Args:
        part: a part with its ``grid``.

    Returns:
        The part with its ``image``, which is blank outside the dish.
    """
    grid, dish, (black, span) = part.grid, part.boundary, part.content.photo_range
    photo = np.stack([(grid.to_working(channel) - black) / span for channel in part.pixels])
    radius = dish.radius_at(*grid.image_positions()) if dish else np.zeros(grid.shape)
    on_agar = radius[::4, ::4] <= max(AGAR_SHARE, radius[::4, ::4].min())
    image = against_agar(photo, np.median(photo[:, ::4, ::4][:, on_agar], axis=1))
    if dish and dish.walls:  # Each sector of a divided dish may hold another medium.
        sectors = sector_at(*dish.walls, *dish.within(*grid.image_positions()))
        for sector in np.unique(sectors[::4, ::4][on_agar]):
            agar = np.median(photo[:, ::4, ::4][:, on_agar & (sectors[::4, ::4] == sector)], axis=1)
            np.copyto(image, against_agar(photo, agar), where=sectors == sector)
    return replace(part, image=(image * (radius < DISH_MARGIN)).astype(part.content.settings.normalisation.dtype))


def flag_plate(found: Detections) -> Detections:
    """Flag a plate that is overgrown, badly photographed or no spread plate, or on which spots were missed.

    Args:
        found: one dish's restored colonies.

    Returns:
        The detections with their flags.
    """
    prepared, grid, photo = found.prepared, found.prepared.grid, found.prepared.photo
    assert photo
    dish = _dish(photo.boundary)
    # Every second working pixel is judged, or fewer where those would enlarge the camera's grain.
    step = round(2 * grid.zoom.mean()) if dish and dish.diameter < GRAINY_DISH and grid.zoom.mean() > 1 else 2
    at = grid.nearest_pixels(step)
    burnt = (photo.pixels[:, at[0], at[1]] > photo.black + 0.96 * photo.span).sum(axis=0) > len(photo.pixels) / 2
    agar = dish.radius_at(*at) < AGAR_SHARE if dish else np.ones_like(burnt)
    burnt &= burnt[agar].sum() < agar.sum() / 2  # Agar lit from behind can be white all over.
    single = ball_diameter(found.sizes, 2) < WIDEST_COLONY * (dish.diameter if dish else max(grid.window_shape))
    counted = np.concatenate([[False], single])[found.objects.labels[at]]
    growth = found.maps[0, ::step, ::step] < 0.5
    surface = survey_surface(prepared.image[:, ::step, ::step].astype(np.float32), growth, counted, burnt, agar)

    spots = find_spots(prepared.image, None if is_lawn_like(surface) else counted)
    under = tuple((spots.centres / step).astype(int).T)
    on_agar, pixels_per_mm = agar[under], dish.width * grid.zoom.mean() / dish.millimetres if dish else 0
    surface = replace(
        surface,
        spots=on_agar.sum(),
        has_missed=(on_agar & ~counted[under]).sum() > MOST_MISSED[0] + MOST_MISSED[1] * len(found.objects),
        has_discs=dish is not None and not dish.is_well and are_paper_discs(spots, pixels_per_mm),
        is_array=(not dish or dish.is_box) and is_periodic(growth[::4, ::4], agar[::4, ::4]),
    )
    return replace(found, notes=[*found.notes, *doubts(plate_flags(dish, grid.window_shape, surface))])


def lay_out_dishes(assembly: Assembly) -> Assembly:
    """Make each dish a part of the layout, with its size in millimetres and its own flags.

    Args:
        assembly: a photo's counted dishes.

    Returns:
        The assembly with a :class:`PlateLayout`.
    """
    options, of_photo, vessels = assembly.options, flags_among(assembly.notes), []
    for part in assembly.parts:
        if dish := _dish(part.boundary):
            if dish.is_box:
                dish = replace(dish, millimetres=options.plate_mm or dish.millimetres)
            elif not dish.is_well:  # A small dish beside a larger one keeps its share of the stated size.
                dish = replace(dish, millimetres=options.dish_mm * dish.millimetres / DISH_MM)
            vessels.append(Vessel.of(dish, flags=part.flags + of_photo, count_range=part.objects.count_range))
    return replace(assembly, layout=PlateLayout(shape=assembly.layout.shape, vessels=vessels, is_plate=True))


def against_agar(photo: np.ndarray, agar: np.ndarray) -> np.ndarray:
    """Compress a photo's difference from the agar's colour, so that faint and stark colonies both show.

    The gain depends on the agar alone, so an empty plate stays flat.

    Args:
        photo: channels, rows and columns, from 0 to 1.
        agar: the agar's value in each channel.

    Returns:
        An image of the same shape, which is 0 on bare agar.
    """
    unit = 0.12 * (float(agar.mean()) + 0.15)
    image = photo - agar.astype(np.float32)[:, None, None]
    for rows in slabs(image.shape[1:], CACHED_ROWS):
        x = image[:, rows] / unit
        image[:, rows] = 0.5 * np.log(x + np.sqrt(x * x + 1))  # Without AVX-512, np.arcsinh is several times slower.
    return image


def _dish(boundary: Boundary | None) -> Dish | None:
    assert boundary is None or isinstance(boundary, Dish)
    return boundary


def _working_width(dish: Dish, dish_pixels: int) -> float:
    """A rectangular plate is larger than a dish. A well is smaller, and is enlarged only as far as that shows more."""
    if dish.is_well:
        return float(np.clip(WELL_ENLARGEMENT * dish.diameter, dish_pixels * dish.millimetres / DISH_MM, dish_pixels))
    return dish_pixels * (BOX_SHARE if dish.is_box else 1)
