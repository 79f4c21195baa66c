"""The area that cells or growth cover, from the foreground probability and whether or not they can be separated."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import ndimage

from ..io.annotations.polygons import rasterise
from ..objects.runs import ROW, START, STOP, labels_from, packed, runs_of, unpacked
from .regions import Layout, Region

MOST_SAMPLES = 300_000  # Of an image. They give its share to about 0.001.
_CORNERS = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
BARE = 0.03  # The shipped cell model gives bare substrate a lower probability than this.


def covered_mask(foreground: np.ndarray, threshold: float, cell_width: float | None = None) -> np.ndarray:
    """Find the covered pixels of a 2D image.

    A general cell model is sure of bare substrate but undecided in a dense sheet, where it cannot tell cells apart.
    So an undecided patch that is as wide as a cell counts as covered, and the thin fringe round a cell does not.

    Args:
        foreground: each pixel's probability.
        threshold: above which a pixel is covered in any case.
        cell_width: in pixels. Without it, only the threshold counts.

    Returns:
        A boolean mask of the same shape.
    """
    covered = foreground > threshold
    if not cell_width:
        return covered
    undecided, width = (foreground > BARE) & ~covered, max(3, round(cell_width))
    mostly = ndimage.uniform_filter(undecided * np.uint8(255), width) > 127
    return covered | (undecided & ndimage.maximum_filter(mostly, width))


def sampling_step(shape: Sequence[int]) -> int:
    """Choose how coarsely a large image is sampled.

    Args:
        shape: its rows and columns.

    Returns:
        The distance between samples, in pixels.
    """
    return min(math.ceil(math.sqrt(math.prod(shape) / MOST_SAMPLES)), *shape)


@dataclass(frozen=True, eq=False)
class Coverage:
    """Which of an image's pixels are covered, sampled on a square grid so that it is small enough to store.

    Args:
        mask: one value for the middle of each square of ``step`` pixels.
        step: in the image's pixels.
    """

    mask: np.ndarray
    step: int

    @classmethod
    def blank(cls, shape: Sequence[int]) -> Self:
        """Start with nothing covered.

        Args:
            shape: the image's rows and columns.

        Returns:
            A coverage to :meth:`fill`.
        """
        step = sampling_step(shape)
        return cls(np.zeros([len(range(step // 2, side, step)) for side in shape], bool), step)

    def fill(self, covered: np.ndarray, window: Sequence[slice]) -> None:
        """Mark what is covered in a part of the image.

        Args:
            covered: a mask of that part, at any resolution.
            window: the part's rows and columns in the image.
        """
        targets, sources = [], []
        for count, side, span in zip(self.mask.shape, covered.shape, window, strict=True):
            shares = (np.arange(count) * self.step + self.step // 2 + 0.5 - span.start) / (span.stop - span.start)
            targets.append(np.flatnonzero((shares >= 0) & (shares < 1)))
            sources.append((shares[targets[-1]] * side).astype(int))
        self.mask[np.ix_(*targets)] |= covered[np.ix_(*sources)]

    def stored(self) -> dict[str, Any]:
        """Pack it for a results folder's record.

        Returns:
            What JSON can hold.
        """
        return {"shape": self.mask.shape, "step": self.step, "runs": packed(runs_of(self.mask))}

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        """Unpack it.

        Args:
            stored: what :meth:`stored` returned.

        Returns:
            The coverage.
        """
        return cls(labels_from(unpacked(stored["runs"]), stored["shape"]) > 0, stored["step"])

    def corrected(self, removed: np.ndarray, kept: np.ndarray, added: np.ndarray) -> Self:
        """Follow a person's corrections.

        Args:
            removed: the runs of the model's objects that are gone. Their area is no longer covered.
            kept: the runs of its other objects.
            added: the runs of the new objects, whose area is covered.

        Returns:
            A changed copy.
        """
        # The samples come from the network's grid, so they can overshoot an outline by one.
        cleared = ndimage.maximum_filter(self._under(removed), 3) & ~self._under(kept)
        return replace(self, mask=self.mask & ~cleared | self._under(added))

    def shares(
        self, layout: Layout, regions: Sequence[Region], left_out: Sequence[np.ndarray] = ()
    ) -> list[float | None]:
        """Measure the covered share of an image's regions.

        Args:
            layout: the image's parts. Nothing outside them counts.
            regions: those of :meth:`Layout.divide`. Where they overlap, a place belongs to the smallest.
            left_out: the outlines of areas that do not count, as rows and columns.

        Returns:
            The share of all regions together, and then of each, from 0 to 1; ``None`` where no area is left.
        """
        numbers, in_parts = np.zeros(self.mask.shape, np.intp), np.zeros_like(self.mask)
        # A rectangle's own outline is traced along rays, which cut its corners off.
        rims = [part.centre + _CORNERS @ part.axes.T if part.is_box else part.outline() for part in layout.boundaries()]
        for index in np.argsort([-np.ptp(region.outline, axis=0).prod() for region in regions]):
            region = regions[index]
            self._paint(numbers, rims[region.part] if region.is_whole else region.outline, index + 1)
        if not all(region.is_whole for region in regions):
            for rim in rims:
                self._paint(in_parts, rim, True)
            numbers *= in_parts
        for outline in left_out:
            self._paint(numbers, outline, 0)
        covered, areas = (
            np.bincount(each, minlength=len(regions) + 1)[1:] for each in (numbers[self.mask], numbers.ravel())
        )
        pairs = [(covered.sum(), areas.sum()), *zip(covered, areas, strict=True)]
        return [round(float(part / whole), 4) if whole else None for part, whole in pairs]

    def _paint(self, target: np.ndarray, outline: np.ndarray, value: int) -> None:
        patch = rasterise([(outline[:, ::-1] - self.step // 2) / self.step + 0.5], self.mask.shape)
        target[patch.box][patch.mask] = value

    def _under(self, runs: np.ndarray) -> np.ndarray:
        """The samples that some objects lie on."""
        sampled = runs[runs[:, ROW] % self.step == self.step // 2]
        sampled[:, ROW] //= self.step
        sampled[:, [START, STOP]] = -((self.step // 2 - sampled[:, [START, STOP]]) // self.step)
        return labels_from(sampled, self.mask.shape) > 0
