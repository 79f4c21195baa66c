"""What lies within objects: each cell's nucleus, foci, and the stains of a section."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import ndimage, sparse

from ..objects.runs import labels_from, packed, runs_of, unpacked
from ..preprocessing.intensity import noise_of
from ..utils.slabs import SAMPLE_SIZE, sums_by_label, thinned
from .intensities import ratio
from .stains import measure_stains

FOCUS_DIAMETER = 5  # Pixels: a spot at the limit of resolution, as microscopes usually sample it.
ABOVE_NOISE = 3  # Standard deviations of single pixels. Smoothed noise stays below 1.5.
LEAST_CONTRAST = 0.5  # Of the stain round a focus, above the image's background.


@dataclass(frozen=True, eq=False)
class Contents:
    """What was found in an image apart from its objects. It measures any outline, so also one that a person draws.

    Args:
        nuclei: a label image of the nuclei, if cells are paired with them.
        foci: by channel, each focus's array indices.
        light: a stained section's black, and the distance to its white, if its stains are separated.
    """

    nuclei: np.ndarray | None = None
    foci: dict[int, np.ndarray] = field(default_factory=dict)
    light: tuple[float, float] | None = None

    def measure(
        self, labels: np.ndarray, pixels: np.ndarray | None, spacing: Sequence[float], ring: float | None
    ) -> dict[str, np.ndarray]:
        """Measure what each object holds.

        Args:
            labels: a label image whose ids have no gaps.
            pixels: the image, channels first, if it is at hand.
            spacing: a pixel's sides.
            ring: the width in pixels of the ring round each object, if one is measured.

        Returns:
            Columns of ``objects.csv``.
        """
        table = {} if self.nuclei is None else measure_nuclei(labels, self.nuclei, pixels)
        table |= {f"foci_{channel}": count_foci(labels, foci) for channel, foci in self.foci.items()}
        if self.light and pixels is not None:
            table |= measure_stains(labels, pixels, self.light, spacing, ring)
        return table

    def within(self, box: Sequence[slice]) -> Self:
        """Cut a part out.

        Args:
            box: a slice for each axis.

        Returns:
            The contents of an image that is only that part.
        """
        foci = {channel: foci - [side.start for side in box] for channel, foci in self.foci.items()}
        return replace(self, nuclei=None if self.nuclei is None else self.nuclei[*box], foci=foci)

    def stored(self) -> dict[str, Any]:
        """Pack them for a results folder's record.

        Returns:
            What JSON can hold.
        """
        nuclei = None if self.nuclei is None else packed(runs_of(self.nuclei.reshape(-1, self.nuclei.shape[-1])))
        return {"nuclei": nuclei, "foci": {c: foci.tolist() for c, foci in self.foci.items()}, "light": self.light}

    @classmethod
    def load(cls, stored: Mapping[str, Any], shape: Sequence[int]) -> Self:
        """Unpack them.

        Args:
            stored: what :meth:`stored` returned. A result of an earlier release has nothing.
            shape: the image's.

        Returns:
            The contents.
        """
        flat, nuclei = (int(np.prod(shape[:-1])), shape[-1]), stored.get("nuclei")
        foci = {int(c): np.array(each, int).reshape(-1, len(shape)) for c, each in stored.get("foci", {}).items()}
        return cls(labels_from(unpacked(nuclei), flat).reshape(shape) if nuclei else None, foci, stored.get("light"))


def measure_nuclei(cells: np.ndarray, nuclei: np.ndarray, pixels: np.ndarray | None) -> dict[str, np.ndarray]:
    """Pair cells with their nuclei, and measure nucleus and cytoplasm apart.

    A nucleus belongs to the cell that holds more than half of it. The cytoplasm is the part of a cell that no nucleus
    covers.

    Args:
        cells: a label image whose ids have no gaps.
        nuclei: another of the same shape, with any ids.
        pixels: the image, channels first, if it is at hand.

    Returns:
        For each cell, the number of its ``nuclei`` and their ``nucleus_pixels``, and for each channel the means
        ``nucleus_intensity`` and ``cytoplasm_intensity`` and the first over the second, ``nucleus_ratio``. These are
        NaN in a cell without a nucleus.
    """
    count, both = int(cells.max()), (cells > 0) & (nuclei > 0)
    sizes = sums_by_label(nuclei)
    overlaps = sparse.coo_array((np.ones(both.sum()), (nuclei[both], cells[both])), (len(sizes), count + 1))
    overlaps.sum_duplicates()
    owners, is_owner = np.zeros(len(sizes), cells.dtype), overlaps.data > sizes[overlaps.row] / 2
    owners[overlaps.row[is_owner]] = overlaps.col[is_owner]
    parts = {"nucleus": cells * (owners[nuclei] == cells), "cytoplasm": cells * (nuclei == 0)}

    def sums(part: str, *planes: np.ndarray) -> np.ndarray:
        found = sums_by_label(parts[part], *planes)[1:]
        return np.pad(found, (0, count - len(found)))

    areas = {part: sums(part) for part in parts}
    table = {"nuclei": np.bincount(owners, minlength=count + 1)[1:], "nucleus_pixels": areas["nucleus"].astype(int)}
    for channel, plane in enumerate(() if pixels is None else pixels, start=1):
        means = [ratio(sums(part, plane), areas[part] * (table["nuclei"] > 0)) for part in parts]
        table |= {f"{part}_intensity_{channel}": mean for part, mean in zip(parts, means, strict=True)}
        table[f"nucleus_ratio_{channel}"] = ratio(*means)
    return table


def find_foci(
    plane: np.ndarray,
    labels: np.ndarray,
    diameter: float = FOCUS_DIAMETER,
    least_height: float | None = None,
    spacing: Sequence[float] | None = None,
) -> np.ndarray:
    """Find small bright spots, as the peaks that a top-hat filter leaves.

    The whole image is searched, so that an object that a person adds later has its foci too.

    Args:
        plane: one channel, in 2D or 3D.
        labels: the objects, by which the noise and the background are measured.
        diameter: of a usual focus, in pixels. Anything over twice as wide is no focus.
        least_height: of a focus above its surroundings, in the file's values. By default it is half of those
            surroundings' brightness above the background, and at least three times the noise.
        spacing: a pixel's sides, if they differ.

    Returns:
        Each focus's array indices, one row each.
    """
    widths = diameter * (np.divide(min(spacing), spacing) if spacing else np.ones(plane.ndim))
    smooth = ndimage.gaussian_filter(plane, widths / 4, output=np.float32)
    around = ndimage.grey_opening(smooth, tuple(2 * np.rint(widths).astype(int) + 1))
    if least_height is None:
        views = (plane[..., :-1], plane[..., 1:], labels[..., 1:])
        sample, neighbours, ids = (thinned(view[None], SAMPLE_SIZE)[0].astype(np.float32) for view in views)
        background = np.median(sample[ids == 0]) if (ids == 0).any() else sample.min()
        noise = noise_of(sample[ids > 0], neighbours[ids > 0])
        least = np.maximum(ABOVE_NOISE * noise, LEAST_CONTRAST * np.abs(around - background))
    is_peak = smooth == ndimage.maximum_filter(smooth, tuple(2 * np.ceil(widths / 3).astype(int) + 1))
    is_peak &= smooth - around > (least if least_height is None else least_height)
    # A saturated focus has a flat top, which is one peak.
    tops = ndimage.label(is_peak, np.ones((3,) * plane.ndim))[0]
    return np.argwhere(is_peak)[np.unique(tops[is_peak], return_index=True)[1]]


def count_foci(labels: np.ndarray, foci: np.ndarray) -> np.ndarray:
    """Count the foci in each object.

    Args:
        labels: a label image whose ids have no gaps.
        foci: array indices, one row each. Those beyond the label image are passed over.

    Returns:
        A count for each object.
    """
    inside = foci[((foci >= 0) & (foci < labels.shape)).all(axis=1)]
    return np.bincount(labels[*inside.T], minlength=int(labels.max()) + 1)[1:]
