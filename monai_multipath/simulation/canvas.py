"""A window onto a simulated plate, and the means to paint on it."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

DISH_MM = 90


class Canvas:
    """Pixels from 0 to 1 as (rows, columns, RGB). Training draws only a window, so each crop is a new plate."""

    def __init__(self, random: np.random.Generator, side: int, dish_pixels: float, centre: np.ndarray) -> None:
        self.random, self.side = random, side
        self.mm = dish_pixels / DISH_MM
        self.pixels = np.zeros((side, side, 3), np.float32)
        self.decoys = np.zeros((side, side), bool)
        self.rows, self.columns = np.indices((side, side), dtype=np.float32)
        tilt, heading = (random.uniform(0.82, 1) if self.chance(0.3) else 1.0), random.uniform(0, np.pi)
        turn = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
        self.unsquash = (turn.T @ np.diag([tilt**-0.5, tilt**0.5]) @ turn).astype(np.float32)
        down, across = self.upright(self.rows - float(centre[0]), self.columns - float(centre[1]))
        self.radius = np.sqrt(down**2 + across**2) / float(dish_pixels / 2)
        self.angle = np.arctan2(down, across)
        self.agar_edge = random.uniform(0.88, 0.97)
        self.light = random.uniform(0, 2 * np.pi)

    def upright(self, down: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets as they would be if the camera were not tilted."""
        (a, b), (c, d) = self.unsquash
        return a * down + b * across, c * down + d * across

    def chance(self, probability: float) -> bool:
        """Draw true with this probability."""
        return bool(self.random.random() < probability)

    def between(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def how_many(self, per_window: float) -> int:
        """Draw a count whose mean is ``per_window`` for every 15 mm square."""
        return int(self.random.poisson(per_window * (self.side / self.mm / 15) ** 2))

    def somewhere(self) -> np.ndarray:
        """Draw a position."""
        return self.random.uniform(0, self.side, 2)

    def clouds(self, size: float) -> np.ndarray:
        """Smooth noise of about unit spread, whose features are ``size`` pixels wide."""
        cells = self.side / size
        coarse = self.random.standard_normal((int(cells) + 4,) * 2, dtype=np.float32)
        x, y = self.random.uniform(1, 2, 2)
        box = (x, y, x + cells, y + cells)
        return np.asarray(Image.fromarray(coarse).resize((self.side,) * 2, Image.Resampling.BICUBIC, box))

    def sketch(self, draw: Callable[[ImageDraw.ImageDraw], None], blur: float) -> np.ndarray:
        """Coverage from 0 to 1 of what ``draw`` draws at twice the canvas's scale."""
        sheet = Image.new("L", (2 * self.side,) * 2)
        draw(ImageDraw.Draw(sheet))
        return ndimage.gaussian_filter(np.asarray(sheet.reduce(2), np.float32) / 255, blur, truncate=3)

    def paint(self, colour: np.ndarray | float, cover: np.ndarray) -> None:
        """Lay a colour over the pixels, each by its ``cover`` from 0 to 1."""
        self.pixels += (np.asarray(colour, np.float32) - self.pixels) * cover.clip(0, 1)[..., None]

    def shade(self, change: np.ndarray) -> None:
        """Brighten or darken each pixel by a share."""
        self.pixels *= (1 + change)[..., None]


def soft_step(distance: np.ndarray, width: float) -> np.ndarray:
    """Go smoothly from 0, well below zero, to 1, well above."""
    return 0.5 + 0.5 * np.tanh(distance / float(width))
