"""A window onto a simulated plate, and the means to paint on it."""

import numpy as np
from scipy import ndimage

from ....utils.synthetic import Field
from ..detection.dish import DISH_MM


class Canvas(Field):
    """Pixels from 0 to 1 as (rows, columns, RGB). Training draws only a window, so each crop is a new plate.

    Args:
        random: the source of every choice.
        side: of the square window, in pixels.
        dish_pixels: the dish's diameter.
        centre: the dish's row and column, which may lie outside the window.
        is_square: give the dish straight walls and round corners.
    """

    def __init__(
        self, random: np.random.Generator, side: int, dish_pixels: float, centre: np.ndarray, is_square: bool = False
    ) -> None:
        super().__init__(random, side)
        self.mm = dish_pixels / DISH_MM
        # Each channel is one block of memory, on which NumPy is several times as fast.
        self.pixels = np.zeros((3, side, side), np.float32).transpose(1, 2, 0)
        self.decoys = np.zeros((side, side), bool)
        self.hidden = np.zeros((side, side), bool)
        self.unseen = np.zeros((side, side), bool)  # Where growth changed no pixel that a camera could show.
        self.texture = np.zeros((side, side), np.float32)  # The medium's own grain, as a share of its brightness.
        tilt, heading = (random.uniform(0.82, 1) if self.chance(0.3) else 1.0), random.uniform(0, np.pi)
        turn = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
        self.unsquash = (turn.T @ np.diag([tilt**-0.5, tilt**0.5]) @ turn).astype(np.float32)
        down, across = self.upright(self.rows - float(centre[0]), self.columns - float(centre[1]))
        down, across = down / float(dish_pixels / 2), across / float(dish_pixels / 2)
        self.radius = (down**16 + across**16) ** (1 / 16) if is_square else np.sqrt(down**2 + across**2)
        self.angle = np.arctan2(down, across)
        self.agar_edge = random.uniform(0.88, 0.97)
        self.light = random.uniform(0, 2 * np.pi)
        self.coarseness = 1.0  # Canvas pixels to one of the camera's.
        # The contrast and radius of the least colonies so far. Clutter that is just like them would teach nothing.
        self.faintest, self.smallest = 0.5, np.inf

    def upright(self, down: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Undo the camera's tilt.

        Args:
            down: offsets along the rows.
            across: offsets along the columns.

        Returns:
            Both offsets as seen from straight above.
        """
        (a, b), (c, d) = self.unsquash
        return a * down + b * across, c * down + d * across

    def how_many(self, per_window: float) -> int:
        """Sample a number of items for this window.

        Args:
            per_window: their mean number in a square of 15 mm.

        Returns:
            A Poisson count.
        """
        return int(self.random.poisson(per_window * (self.side / self.mm / 15) ** 2))

    def paint(self, colour: np.ndarray | float, cover: np.ndarray) -> None:
        """Lay a colour over the pixels.

        Args:
            colour: a grey value, an RGB colour, or one for each pixel.
            cover: each pixel's opacity, from 0 to 1.
        """
        self.pixels += (np.asarray(colour, np.float32) - self.pixels) * cover.clip(0, 1)[..., None]

    def shade(self, change: np.ndarray) -> None:
        """Brighten or darken the pixels.

        Args:
            change: each pixel's relative change of brightness.
        """
        self.pixels *= (1 + change)[..., None]


def smooth(plane: np.ndarray, sigma: float) -> np.ndarray:
    """Blur a plane about as a Gaussian does, in a time that does not grow with its width.

    Args:
        plane: rows and columns.
        sigma: in pixels.

    Returns:
        The blurred plane.
    """
    if sigma < 2.5:
        return ndimage.gaussian_filter(plane, sigma, truncate=2.5)
    width = 2 * round(1.22 * sigma - 0.5) + 1
    return ndimage.uniform_filter(ndimage.uniform_filter(plane, width), width)
