"""A field whose smooth noise is cut from a few large patterns, which is far faster than drawing it anew."""

import math
from functools import cache

import numpy as np

from monai_multipath.utils.synthetic import Field

PATTERN_SIDE, LARGEST_FEATURE, SIZES_AN_OCTAVE = 1024, 64, 4


class QuickField(Field):
    """A ``Field`` for long runs, in which drawing crops takes most of the time."""

    def clouds(self, size: float, stretch: float = 1) -> np.ndarray:
        """Return a window of smooth noise, turned and mirrored at random."""
        if stretch != 1 or not 1 <= size <= LARGEST_FEATURE or 2 * self.side > PATTERN_SIDE:
            return super().clouds(size, stretch)
        row, column, way = self.random.integers([PATTERN_SIDE - self.side] * 2 + [8]).tolist()
        window = _pattern(round(math.log2(size) * SIZES_AN_OCTAVE))[row : row + self.side, column : column + self.side]
        return (window.T if way & 4 else window)[:: 1 - (way & 2), :: 1 - 2 * (way & 1)].copy()


@cache
def _pattern(step: int) -> np.ndarray:
    return Field(np.random.default_rng(step), PATTERN_SIDE).clouds(2 ** (step / SIZES_AN_OCTAVE))
