"""What the record keeps of a result beside its table, so that it can be redrawn, corrected and measured anew."""

from typing import Self

import numpy as np

from ..core.settings import Strict
from ..io.images.picture import Picture
from ..objects.outlines import svg_paths
from ..objects.runs import ROW, START, STOP, labels_from, packed, runs_of

MOST_OBJECTS = 20_000
Box = tuple[slice, ...]


class Geometry(Strict):
    """The objects' pixels and outlines, and the frame that they lie in.

    A volume's runs are those of its slices, laid one below the other.

    Attributes:
        shape: the image's rows and columns, after its slices if it has any.
        spacing: a pixel's sides, in the result's unit.
        orientation: the EXIF orientation that made the image upright.
        axes: those of the array that ``x``, ``y`` and ``z`` run along.
        runs: the objects' pixels, packed.
        paths: each object's outline, for display. A volume has none.
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    orientation: int = 1
    axes: tuple[int, ...] = (1, 0)
    runs: str
    paths: list[str]

    @classmethod
    def of(cls, labels: np.ndarray, spacing: tuple[float, ...], picture: Picture) -> Self | None:
        """Describe a label image.

        Args:
            labels: object ids.
            spacing: a pixel's sides.
            picture: the image as it was read.

        Returns:
            The geometry, or ``None`` for more objects than a person would check.
        """
        if labels.max() > MOST_OBJECTS:
            return None
        is_flat, runs = labels.ndim == 2, runs_of(labels.reshape(-1, labels.shape[-1]))
        axes = [1, 0] if is_flat else np.argsort(np.abs(picture.affine[:3, :3]).argmax(axis=0), kind="stable").tolist()
        return cls(
            shape=labels.shape,
            spacing=spacing,
            orientation=picture.orientation,
            axes=tuple(axes),
            runs=packed(runs),
            paths=svg_paths(labels, runs) if is_flat else [],
        )

    @property
    def plane(self) -> tuple[int, int]:
        """The rows and columns of the image, or of one slice."""
        return self.shape[-2], self.shape[-1]

    @property
    def is_volume(self) -> bool:
        """Whether it has slices."""
        return len(self.shape) == 3

    def labels(self, runs: np.ndarray, box: Box | None = None) -> np.ndarray:
        """Draw runs.

        Args:
            runs: rows of pixels, as ``objects.runs`` gives them.
            box: the part of the frame to draw; by default all.

        Returns:
            A label image.
        """
        if box is None:
            return labels_from(runs, (int(np.prod(self.shape[:-1])), self.shape[-1])).reshape(self.shape)
        *depth, rows, columns = box
        size = rows.stop - rows.start, columns.stop - columns.start
        slices = range(depth[0].start, depth[0].stop) if depth else [0]
        planes = [labels_from(runs, size, index * self.plane[0] + rows.start, columns.start) for index in slices]
        return np.stack(planes) if depth else planes[0]

    def box(self, runs: np.ndarray, margin: int = 0) -> Box:
        """Find the part of the frame that holds some runs.

        Args:
            runs: rows of pixels, as ``objects.runs`` gives them.
            margin: pixels to add on every side.

        Returns:
            A slice for each axis.
        """
        slices, rows = np.divmod(runs[:, ROW], self.plane[0])
        spans = [(slices.min(), slices.max() + 1), (rows.min(), rows.max() + 1)]
        spans = [*spans, (runs[:, START].min(), runs[:, STOP].max())][-len(self.shape) :]
        return tuple(
            slice(max(0, int(low) - margin), min(side, int(high) + margin))
            for (low, high), side in zip(spans, self.shape, strict=True)
        )

    def in_slice(self, runs: np.ndarray, index: int) -> np.ndarray:
        """Take one slice of a volume's runs.

        Args:
            runs: rows of pixels, as ``objects.runs`` gives them.
            index: the slice, from 0.

        Returns:
            Its runs, as those of a 2D image.
        """
        return runs[runs[:, ROW] // self.plane[0] == index] - np.array([index * self.plane[0], 0, 0, 0], np.int32)

    def blank(self, pixels: np.ndarray | None = None) -> Picture:
        """Make a picture that has this frame's axes and spacing.

        Args:
            pixels: its content; by default zeros that take no memory.

        Returns:
            The picture.
        """
        affine = np.diag([0.0, 0, 0, 1])
        affine[range(len(self.axes)), self.axes] = np.take(self.spacing, self.axes)
        return Picture(np.broadcast_to(np.uint8(0), (1, *self.shape)) if pixels is None else pixels, affine)
