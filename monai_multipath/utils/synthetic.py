"""A square field to draw in, and the random choices that drawing needs."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage


class Field:
    """A square of ``side`` pixels, and the source of every choice about what it shows."""

    def __init__(self, random: np.random.Generator, side: int) -> None:
        self.random, self.side = random, side
        self.rows, self.columns = np.indices((side, side), dtype=np.float32)

    def chance(self, probability: float) -> bool:
        """Draw true with this probability."""
        return bool(self.random.random() < probability)

    def between(self, low: float, high: float) -> float:
        """Draw a number whose logarithm is uniform."""
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def somewhere(self) -> np.ndarray:
        """Draw a position."""
        return self.random.uniform(0, self.side, 2)

    def clouds(self, size: float, stretch: float = 1) -> np.ndarray:
        """Draw smooth noise of about unit spread. Its features are ``size`` wide, and ``stretch`` times as long."""
        down, across = self.side / size, self.side / size / stretch
        coarse = self.random.standard_normal((int(down) + 4, int(across) + 4), dtype=np.float32)
        x, y = self.random.uniform(1, 2, 2)
        box = (x, y, x + across, y + down)
        return np.asarray(Image.fromarray(coarse).resize((self.side,) * 2, Image.Resampling.BICUBIC, box))

    def sketch(self, draw: Callable[[ImageDraw.ImageDraw], None], blur: float) -> np.ndarray:
        """Return the coverage, from 0 to 1, of what ``draw`` draws at twice the field's scale."""
        sheet = Image.new("L", (2 * self.side,) * 2)
        draw(ImageDraw.Draw(sheet))
        return ndimage.gaussian_filter(np.asarray(sheet.reduce(2), np.float32) / 255, blur, truncate=3)


def soft_step(distance: np.ndarray, width: float) -> np.ndarray:
    """Go smoothly from 0, well below zero, to 1, well above."""
    return 0.5 + 0.5 * np.tanh(distance / float(width))
