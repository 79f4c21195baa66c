"""Building blocks for synthetic images: a square field, random draws and smooth noise."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage


class Field:
    """A square grid to render in, with the random generator for everything that it shows.

    Args:
        random: the generator.
        side: in pixels.
    """

    def __init__(self, random: np.random.Generator, side: int) -> None:
        self.random, self.side = random, side
        self.rows, self.columns = np.indices((side, side), dtype=np.float32)

    def chance(self, probability: float) -> bool:
        """Draw a Bernoulli sample.

        Args:
            probability: from 0 to 1.

        Returns:
            True with that probability.
        """
        return bool(self.random.random() < probability)

    def between(self, low: float, high: float) -> float:
        """Draw a log-uniform sample.

        Args:
            low: the least value, above 0.
            high: the greatest.

        Returns:
            The number.
        """
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def somewhere(self) -> np.ndarray:
        """Draw a position uniformly.

        Returns:
            Two coordinates within the field.
        """
        return self.random.uniform(0, self.side, 2)

    def clouds(self, size: float, stretch: float = 1) -> np.ndarray:
        """Draw smooth noise with a standard deviation of about 1.

        Args:
            size: the height of its features, in pixels.
            stretch: their width over their height.

        Returns:
            (side, side).
        """
        down, across = self.side / size, self.side / size / stretch
        coarse = self.random.standard_normal((int(down) + 4, int(across) + 4), dtype=np.float32)
        x, y = self.random.uniform(1, 2, 2)
        box = (x, y, x + across, y + down)
        return np.asarray(Image.fromarray(coarse).resize((self.side,) * 2, Image.Resampling.BICUBIC, box))

    def sketch(self, draw: Callable[[ImageDraw.ImageDraw], None], blur: float) -> np.ndarray:
        """Render a drawing with anti-aliasing.

        Args:
            draw: draws in white on a sheet at twice the field's scale.
            blur: the Gaussian's sigma, in pixels.

        Returns:
            (side, side): the coverage, from 0 to 1.
        """
        sheet = Image.new("L", (2 * self.side,) * 2)
        draw(ImageDraw.Draw(sheet))
        return ndimage.gaussian_filter(np.asarray(sheet.reduce(2), np.float32) / 255, blur, truncate=3)


def soft_step(distance: np.ndarray, width: float) -> np.ndarray:
    """Compute a smooth step function.

    Args:
        distance: signed, from the edge.
        width: of the transition.

    Returns:
        0 well below zero, 1 well above, and 0.5 at the edge.
    """
    return 0.5 + 0.5 * np.tanh(distance / float(width))
