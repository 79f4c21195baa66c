"""Haematoxylin and DAB in a stained section."""

from collections.abc import Sequence

import numpy as np
from skimage import color

from ..utils.slabs import slabs, sums_by_label
from .intensities import DAB, mean_column, ring_intensities

STAINS = ("haematoxylin", DAB)
DAB_THRESHOLD = 0.2  # Optical density. With its double and triple it gives the usual limits of 1+, 2+ and 3+.
_DECADES = 6  # scikit-image gives densities as a share of this many.


def optical_densities(pixels: np.ndarray, black: float, span: float) -> np.ndarray:
    """Separate a section's two stains by colour deconvolution, with Ruifrok and Johnston's colours for them.

    Args:
        pixels: red, green and blue, channels first.
        black: the value of no light.
        span: from there to the value of an empty slide.

    Returns:
        The optical densities of haematoxylin and DAB, channels first.
    """
    densities = np.empty((len(STAINS), *pixels.shape[1:]), np.float32)
    for slab in slabs(pixels.shape[1:]):
        # A channel that reads 0 would pass for endless stain.
        light = ((pixels[:, slab].astype(np.float32) - black) / span).clip(1 / 255, 1)
        densities[:, slab] = _DECADES * color.separate_stains(light, color.hdx_from_rgb, channel_axis=0)[: len(STAINS)]
    return densities


def measure_stains(
    labels: np.ndarray, pixels: np.ndarray, light: Sequence[float], spacing: Sequence[float], ring: float | None
) -> dict[str, np.ndarray]:
    """Measure each object's mean optical density of both stains, as if they were two more channels.

    Args:
        labels: a label image whose ids have no gaps.
        pixels: red, green and blue, channels first.
        light: ``black`` and ``span`` for :func:`optical_densities`.
        spacing: a pixel's sides.
        ring: the width in pixels of a ring round each object to measure too.

    Returns:
        Columns of ``objects.csv``, such as ``mean_intensity_dab``.
    """
    densities, sizes = optical_densities(pixels, *light), sums_by_label(labels)[1:]
    table = {
        mean_column(s): sums_by_label(labels, plane)[1:] / sizes for s, plane in zip(STAINS, densities, strict=True)
    }
    if ring:
        rings = ring_intensities(labels, densities, ring, spacing).values()
        table |= {mean_column(stain, in_ring=True): means for stain, means in zip(STAINS, rings, strict=True)}
    return table
