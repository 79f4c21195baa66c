"""A photo's edges at low resolution, in which dishes, wells and plates are looked for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from ....objects.boundary import RAYS
from ....preprocessing.intensity import photo_range

SEARCH_SIDE = 360


def small_copy(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Shrink a photo by way of 8-bit levels, so that the copy is the same at any bit depth.

    Args:
        pixels: channels, rows and columns.
        shape: the copy's rows and columns.

    Returns:
        At most three channels, with values from 0 to 1.
    """
    step = max(1, min(old // new for old, new in zip(pixels.shape[1:], shape, strict=True)) // 2)
    planes = pixels[:3, step // 2 :: step, step // 2 :: step]
    if planes.dtype != np.uint8:
        black, span = photo_range(pixels)
        planes = ((planes - np.float32(black)) * np.float32(255 / span)).clip(0, 255).round().astype(np.uint8)
    size = int(shape[1]), int(shape[0])
    small = np.array([Image.fromarray(plane).resize(size, Image.Resampling.BOX) for plane in planes], np.float32)
    return (small - small.min()) / (np.ptp(small) or 1)


class Edges:
    """Where a small copy of the photo has edges, and their direction. Faint edges count almost as much as strong.

    Attributes:
        shape: the copy's.
        zoom: the photo's pixels for each of the copy's.
    """

    def __init__(self, pixels: np.ndarray, side: int = SEARCH_SIDE) -> None:
        full = np.array(pixels.shape[1:])
        self.shape = np.rint(full * min(1, side / np.sqrt(full.prod()))).clip(1).astype(int)
        self.zoom, small = full / self.shape, small_copy(pixels, self.shape.tolist())
        down, across = (ndimage.gaussian_filter(small, 0.9, order, axes=(1, 2)) for order in ((1, 0), (0, 1)))
        # Doubling the angle makes light-to-dark and dark-to-light edges agree.
        doubled = ((across + 1j * down) ** 2).mean(axis=0)
        size = np.sqrt(np.abs(doubled))
        self.strength = size / (size + max(0.004, 1.5 * float(np.median(size))))
        self.angle = np.angle(doubled) / 2

    @cached_property
    def long_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, the column and the normal's angle of the pixels whose edge goes on in the same direction."""
        sine, cosine = (ndimage.gaussian_filter(self.strength * wave(2 * self.angle), 2) for wave in (np.sin, np.cos))
        size = sine**2 + cosine**2
        rows, columns = np.nonzero(size > max(np.percentile(size, 88), 1e-6))
        return rows, columns, np.arctan2(sine[rows, columns], cosine[rows, columns]) / 2

    def along(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measure the evidence of an edge at some points.

        Args:
            points: rows and columns, as a last axis.
            normals: the direction across the edge that is expected at each.

        Returns:
            The evidence, which averages 0 on texture, and which points are in view.
        """
        (height, width), (rows, columns) = self.shape.tolist(), np.rint(np.moveaxis(points, -1, 0)).astype(np.int32)
        seen = (rows >= 1) & (rows < height - 1) & (columns >= 1) & (columns < width - 1)
        at = (rows * width + columns) * seen
        aligned = np.cos(self.angle.take(at) - np.arctan2(*np.moveaxis(normals, -1, 0).astype(np.float32)))
        for _ in range(4):  # The sixteenth power.
            aligned *= aligned
        return seen * self.strength.take(at) * (aligned - 0.2) / 0.8, seen

    def support(self, centres: np.ndarray, axes: np.ndarray, rays: np.ndarray = RAYS) -> np.ndarray:
        """Measure how well edges follow some ellipses. Up to a third of each may be out of view at no cost.

        Args:
            centres: of shape (n, 2).
            axes: of shape (n, 2, 2).
            rays: the directions in which each is sampled.

        Returns:
            The mean evidence round each.
        """
        points = centres[:, None] + rays @ axes.transpose(0, 2, 1)
        evidence, seen = self.along(points, rays @ np.linalg.inv(axes))
        return evidence.sum(axis=1) / np.maximum(seen.sum(axis=1), 0.66 * len(rays))
