"""Finding all that holds colonies in a photo: one dish, several, the wells of a plate, or rectangular plates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.notes import Note
from ....measure.regions import reading_order
from ....utils.errors import UserError
from .circles import SIDES, find_circles
from .dish import DISH_MM, Dish
from .edges import Edges
from .rectangles import OBLONG_MM, find_rectangles
from .rims import LEAST_SUPPORT, on_outer_rim, rough_fit
from .walls import with_walls
from .wells import find_wells

SMALLEST_SIDE = 48
ALONE = 0.56  # A dish this wide, as a share of the photo's longer side, leaves no room for its like.
SMALLEST_SHARE = 0.45  # Of the widest dish. A 35 mm dish beside one of 90 mm could as well be a colony or a label.
LEAST_COVER = 0.12  # Of the photo, by dishes that are each too small to be told from a large colony.
LEAST_SHARE = 0.3  # Of the widest dish. A narrower circle is no dish at all.
SAME_KIND = 0.7  # Of the widest dish. A narrower one is of a smaller kind, as one of 60 mm beside one of 90.
SMALLEST_MM = 35
MOST_DISHES = 12  # More fit on no scanner.
NARROWEST_DISH = 128  # In pixels. Narrower circles are the colonies of a close-up.
FINE_SIDE = 1100  # Of a copy of a microplate in which 96 wells are large enough to be found.
SMALL_DISH = Note("dropped", "a smaller dish, or something round, was not counted", is_flag=True)
MANY_CIRCLES = Note("assumed", "many circles taken for colonies, perhaps wells or dishes", is_flag=True)


class Vessels(NamedTuple):
    """What holds colonies in a photo.

    Attributes:
        dishes: its dishes, wells or rectangular plates.
        notes: on the circles that were passed over or are in doubt.
    """

    dishes: list[Dish]
    notes: list[Note]


def find_dish(pixels: np.ndarray) -> Dish | None:
    """Find the likeliest dish in a photo, also when it is tilted or clipped by the frame.

    Args:
        pixels: channels, rows and columns.

    Returns:
        The dish or rectangular plate, or ``None``.
    """
    if min(pixels.shape[1:]) < SMALLEST_SIDE:
        return None
    edges = Edges(pixels)
    fit = rough_fit(edges)
    return on_outer_rim(pixels, fit[1].zoomed(edges.zoom)) if fit else next(iter(_rectangles(edges)), None)


def find_vessels(pixels: np.ndarray, wells: bool | None = None) -> Vessels:
    """Find a photo's dishes, wells or rectangular plates. Several are named and listed in reading order.

    Args:
        pixels: channels, rows and columns.
        wells: whether it shows a plate of wells, if the user has said so.

    Returns:
        The dishes, and notes on the circles that were passed over.

    Raises:
        UserError: if ``wells`` is true and there are none.
    """
    if min(pixels.shape[1:]) < SMALLEST_SIDE:
        return Vessels([], [])
    edges = Edges(pixels)
    fit = rough_fit(edges)
    likeliest = fit and fit[1].zoomed(edges.zoom)
    notes = list[Note]()
    clear = likeliest if fit and fit[0] > LEAST_SUPPORT + 0.05 else None
    if clear and not wells and clear.diameter > ALONE * max(pixels.shape[1:]):
        dishes = [on_outer_rim(pixels, clear)]
        circles = find_circles(pixels, SIDES[1:3]) if _leaves_room(dishes[0], edges) else np.zeros((0, 3))
        dishes += _dishes(pixels, _beside(dishes, circles, SMALLEST_SHARE))
    else:
        circles = find_circles(pixels)
        if wells is not False and (plates := _plates_of_wells(edges, circles, bool(wells))):
            return Vessels(plates, [])
        widest = circles[:, 2].max(initial=0)
        large = circles[circles[:, 2] > SMALLEST_SHARE * widest]
        are_colonies = clear and clear.diameter > 6 * widest  # In a tilted dish.
        cover = len(large) > 1 and not are_colonies and np.pi * (large[:, 2] ** 2).sum() > LEAST_COVER * pixels[0].size
        if cover and (wells is False or (len(large) <= MOST_DISHES and 2 * widest >= NARROWEST_DISH)):
            dishes = _dishes(pixels, large)
        else:
            notes += [MANY_CIRCLES] * bool(cover)
            dishes = [on_outer_rim(pixels, likeliest)] if likeliest else _rectangles(edges)
        # The wells of a plate of 96 are too small for the usual search, which finds only some, or the plate itself.
        microplates = [dish for dish in dishes if dish.is_box and dish.millimetres == OBLONG_MM]
        if wells or (wells is None and (microplates or (len(circles) > MOST_DISHES and len(dishes) != 1))):
            if plates := _plates_of_wells(edges, _small_circles(pixels, microplates), bool(wells)):
                return Vessels(plates, [])
            if wells:
                raise UserError("no plate of 6 to 96 wells was found in it; photograph the whole plate from above")
    notes += [SMALL_DISH] * bool(dishes and len(_beside(dishes, circles, LEAST_SHARE)))
    dishes = [dish if dish.is_box else with_walls(pixels, _sized(dish, dishes)) for dish in dishes]
    order = enumerate(reading_order([each.outline() for each in dishes]), start=1)
    return Vessels([replace(dishes[index], name=str(n) if len(dishes) > 1 else "") for n, index in order], notes)


def _dishes(pixels: np.ndarray, circles: np.ndarray) -> list[Dish]:
    return [on_outer_rim(pixels, Dish(circle[:2], circle[2] * np.eye(2))) for circle in circles]


def _small_circles(pixels: np.ndarray, microplates: list[Dish]) -> np.ndarray:
    """Search each microplate, or else the whole photo, at a finer scale."""
    shape = pixels.shape[1:]
    windows = [plate.window(1.05, shape) for plate in microplates] or [tuple(slice(0, side) for side in shape)]
    found = [find_circles(pixels[:, rows, columns], [FINE_SIDE]) for rows, columns in windows]
    return np.vstack([each + np.array([r.start, c.start, 0]) for each, (r, c) in zip(found, windows, strict=True)])


def _leaves_room(dish: Dish, edges: Edges) -> bool:
    """Whether the smallest dish would fit in a corner beside this one, and there is edge enough for its rim."""
    dish = dish.zoomed(1 / edges.zoom)
    radius = SMALLEST_MM / DISH_MM * dish.diameter / 2
    corners = np.meshgrid(*([radius, side - radius] for side in edges.shape))
    fits = (dish.radius_at(*corners) > 1 + 2 * radius / dish.diameter).any()
    return bool(fits and (dish.radius_at(*edges.long_edges[:2]) > 1.1).sum() > 2 * np.pi * radius)


def _beside(dishes: list[Dish], circles: np.ndarray, share: float) -> np.ndarray:
    """The circles that lie clear of all dishes, and have at least this share of the widest one's width."""
    widths = 2 * circles[:, 2]
    is_clear = [dish.radius_at(*circles[:, :2].T) > 1 + 0.7 * widths / dish.diameter for dish in dishes]
    return circles[np.all(is_clear, axis=0) & (widths > share * max(dish.diameter for dish in dishes))]


def _sized(dish: Dish, dishes: list[Dish]) -> Dish:
    """Give a dish of a smaller kind the scale of the widest one."""
    share = dish.diameter / max(other.diameter for other in dishes)
    return dish if share > SAME_KIND else replace(dish, millimetres=round(share * DISH_MM, 1))


def _rectangles(edges: Edges) -> list[Dish]:
    return [dish.zoomed(edges.zoom) for dish in find_rectangles(edges)]


def _plates_of_wells(edges: Edges, circles: np.ndarray, expected: bool) -> list[Dish]:
    if not len(circles):
        return []
    alike = np.abs(np.log(circles[:, 2:] / circles[:, 2])) < 0.2
    circles = circles[alike[(alike @ circles[:, 2] ** 2).argmax()]]
    small = np.column_stack([(circles[:, :2] + 0.5) / edges.zoom - 0.5, circles[:, 2] / edges.zoom.mean()])
    plates = find_wells(edges, small, expected)
    order = reading_order([np.concatenate([well.outline() for well in plate]) for plate in plates])
    return [
        replace(well.zoomed(edges.zoom), name=f"{number}-" * (len(plates) > 1) + well.name)
        for number, index in enumerate(order, start=1)
        for well in plates[index]
    ]
