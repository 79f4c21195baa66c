"""Finding the walls of a divided dish, or the pen lines that stand for them."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from .dish import Dish
from .edges import Edges

SECTORS = (8, 6, 4, 3, 2)
SEARCH_SIDE = 240
ALONG, ASIDE = np.linspace(0.12, 0.78, 34), np.linspace(-0.04, 0.04, 11)  # Shares of the radius.
LEAST_WALL = 0.8  # The share of the way out along which an edge must run.
SLACK = 2  # Degrees.


def with_walls(pixels: np.ndarray, dish: Dish) -> Dish:
    """Search a round dish for straight lines that run from its middle to its rim at even angles.

    Args:
        pixels: channels, rows and columns.
        dish: the dish.

    Returns:
        The dish, with its ``walls`` if it has any.
    """
    window = dish.window(0.85, pixels.shape[1:])
    edges = Edges(pixels[:, *window], SEARCH_SIDE)
    small = dish.moved([-side.start for side in window]).zoomed(1 / edges.zoom)
    turn = np.radians(np.arange(360))
    out, aside = np.stack([np.sin(turn), np.cos(turn)], -1), np.stack([np.cos(turn), -np.sin(turn)], -1)
    points = small.centre + (ALONG[:, None, None] * out + ASIDE[:, None, None, None] * aside) @ small.axes.T
    has_edge = edges.along(points, aside @ np.linalg.inv(small.axes))[0] > 0.45
    exact = (has_edge[1:] | has_edge[:-1]).mean(axis=1).max(axis=0)
    is_wall = ndimage.maximum_filter1d(exact, 2 * SLACK + 1, mode="wrap") > LEAST_WALL
    for sectors in SECTORS:
        # Any further wall is of a streak, or of a pattern that is printed on the dish.
        fits = is_wall.reshape(sectors, -1).all(axis=0)
        if fits.any() and is_wall.sum() < 24 * sectors:
            weights = fits * exact.reshape(sectors, -1).mean(axis=0) ** 8
            middle = np.angle(weights @ np.exp(1j * sectors * turn[: len(weights)])) / sectors
            return replace(dish, walls=(sectors, round(float(np.degrees(middle)), 1)))
    return dish
