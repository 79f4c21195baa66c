"""An ellipse or a rounded rectangle that bounds a part of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

RIM_TOLERANCE = 1.01  # An object belongs to a part while its centre lies within this share of the rim.
BOX_POWER = 16  # Of the superellipse that stands for a rectangle with rounded corners.
TURN = np.linspace(0, 2 * np.pi, 120, endpoint=False)
RAYS = np.stack([np.sin(TURN), np.cos(TURN)], axis=-1)


@dataclass(frozen=True)
class Boundary:
    """The rim of a part that is segmented by itself: ``centre + axes @ u`` for ``u`` on the unit circle or square.

    Attributes:
        centre: row and column, in pixels.
        axes: a 2 x 2 matrix whose columns are the half axes.
        is_box: whether it is a rectangle rather than an ellipse.
        name: what tells it from the image's other parts, such as 2 or A1.
        walls: if it is divided evenly, the number of sectors and the angle of one border in degrees.
    """

    centre: np.ndarray
    axes: np.ndarray
    is_box: bool = False
    name: str = field(default="", kw_only=True)
    walls: tuple[int, float] | None = field(default=None, kw_only=True)

    @property
    def diameter(self) -> float:
        """Of the circle, or the side of the square, of equal area, in pixels."""
        return 2 * float(np.sqrt(abs(np.linalg.det(self.axes))))

    @property
    def width(self) -> float:
        """What a ruler measures, in pixels: the diameter, or a rectangle's longer side."""
        return 2 * float(np.linalg.norm(self.axes, axis=0).max()) if self.is_box else self.diameter

    def moved(self, shift: Sequence[float]) -> Self:
        """Shift the boundary.

        Args:
            shift: in rows and columns.

        Returns:
            A shifted copy.
        """
        return replace(self, centre=self.centre + shift)

    def zoomed(self, zoom: np.ndarray) -> Self:
        """Carry the boundary over to a resized image.

        Args:
            zoom: the factors by which rows and columns are resized.

        Returns:
            A resized copy.
        """
        return replace(self, centre=(self.centre + 0.5) * zoom - 0.5, axes=self.axes * zoom[:, None])

    def offsets(self, rays: np.ndarray) -> np.ndarray:
        """Measure the way from the centre to the rim.

        Args:
            rays: unit vectors, of shape (n, 2).

        Returns:
            Rows and columns for each.
        """
        return (rays / self._norm(*rays.T)[:, None]) @ self.axes.T

    def outline(self, share: float = 1) -> np.ndarray:
        """Trace the boundary.

        Args:
            share: of the way from the centre to the rim.

        Returns:
            Points all round, as rows and columns.
        """
        return self.centre + share * self.offsets(RAYS)

    def window(self, share: float, shape: Sequence[int]) -> tuple[slice, ...]:
        """Find the box round the :meth:`outline`.

        Args:
            share: of the way from the centre to the rim.
            shape: the image's rows and columns, to which the box is clipped.

        Returns:
            A slice for each axis.
        """
        rim, size = self.outline(share), np.array(shape)
        start, stop = rim.min(axis=0).clip(0, size - 1).astype(int), (rim.max(axis=0) + 1).clip(1, size).astype(int)
        return tuple(map(slice, start.tolist(), stop.tolist()))

    def radius_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Measure how far out positions lie.

        Args:
            rows: the positions' rows.
            columns: their columns, of a shape that broadcasts with ``rows``.

        Returns:
            0 at the centre and 1 on the rim.
        """
        return self._norm(*self.within(rows, columns))

    def within(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Express positions in the boundary's own axes.

        Args:
            rows: the positions' rows.
            columns: their columns, of a shape that broadcasts with ``rows``.

        Returns:
            How far down and how far across each lies, from -1 on one side of the rim to 1 on the other.
        """
        (a, b), (c, d) = np.linalg.inv(self.axes).tolist()
        rows, columns = rows - float(self.centre[0]), columns - float(self.centre[1])
        return a * rows + b * columns, c * rows + d * columns

    def _norm(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return (one**BOX_POWER + other**BOX_POWER) ** (1 / BOX_POWER) if self.is_box else np.sqrt(one**2 + other**2)
