"""Finding an image's scale.

At any scale a network finds something of about the size that it expects: granules if it looks too closely, and clumps
if it looks from too far. Only real objects are found the same at two scales in a row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.settings import Settings
from ..data.intensity import normalised
from ..data.picture import ball_diameter
from ..objects.matching import overlaps
from ..objects.separating import find_objects
from ..objects.slabs import sums_by_label
from .grid import resize
from .tiling import maps_of

SCALES = (4, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
SEARCH_SIDE, MEASURING_SIDE, SMALLEST_SIDE = 352, 576, 16  # Of a look, in working pixels.
FEW = 3.0  # Agreement on this many objects counts half.
# Two looks that agree this well end the search, if the finer sees objects of these multiples of the model's size.
WELL, FAMILIAR = 0.3, (0.6, 2)
SOMEWHAT = 0.1  # Less agreement does not even tell where to look next.
ROUGH_SCALE, APART = 1 / 2, (1.3, 2.7)  # Of the first look, and the factors from it at which a second can confirm it.
SAME_SCALE = 0.05  # An image that was seen whole this close to its right scale is left at that one.
DIAMETERS = (5, 260)  # Anything smaller is taken for a speck, and anything larger for a colony of cells.
FEWEST_SMALL = 5  # Fewer objects under `LEAST_DIAMETER` are taken for specks too.
# A rod's or a filament's diameter counts as at most this many times its width, or it would be seen too thin.
MOST_WIDTHS = 3
# Enlarging costs time and memory, so it stops here once the objects are large enough to be found.
USUAL_ENLARGEMENT, LEAST_DIAMETER, FREE_PIXELS = 2, 12, 1_500_000
MOST_PIXELS = 64_000_000  # No image is enlarged beyond this.


class Look(NamedTuple):
    """The objects in a window of the image, which starts at ``corner`` and is seen at ``scale``.

    ``zoom`` is that scale along each axis, once the sides are rounded. ``diameters`` are in the image's pixels.
    """

    labels: np.ndarray
    confidence: np.ndarray
    diameters: np.ndarray
    foreground: np.ndarray
    corner: np.ndarray
    scale: float
    zoom: np.ndarray
    is_whole: bool

    def usual_diameter(self, otherwise: float) -> float:
        """Return the usual object's diameter, if there is any object."""
        return _usual(self.diameters, self.confidence) if len(self.confidence) else otherwise


LookAt = Callable[[float, int], Look]
# The agreement of two looks, the diameter that they give and, if they agree well, the one nearer the model's scale.
Finding = tuple[float, float, Look | None]


@dataclass(frozen=True)
class ScaleFinder:
    """Measures how large an image's objects are, without being told.

    Args:
        logits: runs the network on a normalised image.
        settings: the model's.
    """

    logits: Callable[[np.ndarray], np.ndarray]
    settings: Settings

    def diameter(self, pixels: np.ndarray, levels: Sequence[tuple[float, float]]) -> float | None:
        """Return the usual object's width in the image's pixels, or nothing if no object is seen twice.

        ``levels`` are each channel's offset and unit of brightness.
        """
        wanted, centre = self.settings.object_diameter or 0, cache(lambda: _busiest_place(pixels, levels))
        look_at = cache(lambda scale, side: self._look(pixels, levels, scale, centre, side))
        shape = pixels.shape[1:]
        agreement, diameter, agreed = self._shortcut(look_at, shape) or self._search(look_at, shape)
        if not agreement:
            return None
        first = diameter
        look = agreed or look_at(wanted / _rounded(diameter), SEARCH_SIDE)
        diameter = look.usual_diameter(diameter)
        if not (look.is_whole and (agreed or _suits(look, wanted / diameter))):
            look = look_at(wanted / _rounded(diameter), MEASURING_SIDE)
            diameter = look.usual_diameter(diameter)
        if diameter < DIAMETERS[0]:
            return _rounded(first)  # Looking ever closer, it has found grain that no two looks agreed on.
        if look.is_whole and _suits(look, wanted / diameter):
            diameter = wanted / look.scale  # The final pass is then this very look, which the back end remembers.
        return _rounded(min(diameter, DIAMETERS[1]))

    def scale_for(self, diameter: float, shape: Sequence[int]) -> float:
        """Choose the factor by which an image with such objects is resized."""
        most = max(USUAL_ENLARGEMENT, LEAST_DIAMETER / diameter, math.sqrt(FREE_PIXELS / math.prod(shape)))
        room = max(1, math.sqrt(MOST_PIXELS / math.prod(shape)))
        return min((self.settings.object_diameter or 0) / diameter, most, room, SCALES[0])

    def _shortcut(self, look_at: LookAt, shape: Sequence[int]) -> Finding | None:
        """Guess a small image's scale from a rough look, and check it with the look that the final pass needs."""
        if max(shape) * ROUGH_SCALE > SEARCH_SIDE or min(shape) * ROUGH_SCALE < SMALLEST_SIDE:
            return None
        rough = look_at(ROUGH_SCALE, SEARCH_SIDE)
        scale = (self.settings.object_diameter or 0) / _rounded(rough.usual_diameter(math.inf))
        if not APART[0] <= scale / ROUGH_SCALE <= APART[1] or max(shape) * scale > MEASURING_SIDE:
            return None
        look = look_at(scale, MEASURING_SIDE)
        agreement, diameter = _agreement(look, rough)
        return (agreement, diameter, look) if agreement >= WELL else None

    def _search(self, look_at: LookAt, shape: Sequence[int]) -> Finding:
        """Compare each scale's look with the next one's, the likeliest first, until two agree well."""
        wanted = guess = self.settings.object_diameter or 0
        untried, best = [scale for scale in SCALES[:-1] if scale / 2 * min(shape) >= SMALLEST_SIDE], (0.0, 0.0)
        while untried:
            scale = min(untried, key=lambda scale: abs(math.log(scale * guess / wanted)))
            untried.remove(scale)
            fine, coarse = look_at(scale, SEARCH_SIDE), look_at(scale / 2, SEARCH_SIDE)
            agreement, diameter = _agreement(fine, coarse)
            best, seen = max(best, (agreement, diameter)), scale * diameter / wanted
            if agreement >= WELL and FAMILIAR[0] <= seen <= FAMILIAR[1]:
                return agreement, diameter, fine if seen < math.sqrt(2) else coarse
            if best[0] >= SOMEWHAT:
                guess = best[1]
            elif scale == 1:
                guess = fine.usual_diameter(2 * wanted)
        return *best, None

    def _look(
        self,
        pixels: np.ndarray,
        levels: Sequence[tuple[float, float]],
        scale: float,
        centre: Callable[[], np.ndarray],
        side: int,
    ) -> Look:
        settings, size = self.settings, np.array(pixels.shape[1:])
        extent = np.minimum(size, max(1, round(side / scale)))
        is_whole, shape = bool((extent == size).all()), np.rint(extent * scale).clip(1).astype(int)
        corner = np.zeros_like(size) if is_whole else (centre() - extent // 2).clip(0, size - extent)
        window = pixels[:, *map(slice, corner, corner + extent)]
        planes = [
            normalised(resize(plane, tuple(shape.tolist())), *level, settings.normalisation)
            for plane, level in zip(window, levels, strict=True)
        ]
        image = np.array(planes, settings.normalisation.dtype)
        maps = maps_of(self.logits(np.broadcast_to(image, (settings.channels, *shape))), settings)
        objects, zoom = find_objects(maps, "separate", settings.thresholds), shape / extent
        diameters = _diameters(objects.labels) / np.sqrt(zoom.prod())
        return Look(objects.labels, objects.confidence, diameters, 1 - maps[0], corner, scale, zoom, is_whole)


def _suits(look: Look, scale: float) -> bool:
    return math.isclose(look.scale, scale, rel_tol=SAME_SCALE)


def _rounded(diameter: float) -> float:
    return float(f"{diameter:.3g}")


def _diameters(labels: np.ndarray) -> np.ndarray:
    """The diameter of each object's area, but less for a thin one."""
    is_rim = np.zeros(labels.shape, bool)
    for ids, rim in ((labels, is_rim), (labels.T, is_rim.T)):
        changes = ids[1:] != ids[:-1]
        rim[1:] |= changes
        rim[:-1] |= changes
    areas = sums_by_label(labels)
    rims = np.bincount(labels[is_rim], minlength=len(areas))
    widths = 2 * areas / rims.clip(1)  # Exact for a long band, and half the width of a disc.
    return np.minimum(ball_diameter(areas, 2), MOST_WIDTHS * widths)[1:]


def _usual(diameters: np.ndarray, confidence: np.ndarray) -> float:
    """The median, in which specks and doubtful objects have less say."""
    order = np.argsort(diameters)
    weights = (diameters * confidence**2)[order]
    return float(np.interp(weights.sum() / 2, weights.cumsum() - weights / 2, diameters[order]))


def _agreement(fine: Look, coarse: Look) -> tuple[float, float]:
    """How much of what either look takes for foreground both divide into the same objects, and how wide those are."""
    at = np.ix_(
        *(
            (((np.arange(side) + 0.5) / zoom + start - other_start) * other_zoom).astype(int).clip(0, other_side - 1)
            for side, zoom, start, other_side, other_zoom, other_start in zip(
                fine.labels.shape, fine.zoom, fine.corner, coarse.labels.shape, coarse.zoom, coarse.corner, strict=True
            )
        )
    )
    pairs = overlaps(fine.labels, coarse.labels[at])
    own, other, shared, iou = (column[pairs[-1] > 0.5] for column in pairs)
    if not len(own):
        return 0, 0
    sureness = np.sqrt(fine.confidence[own] * coarse.confidence[other]) * iou
    share = sureness @ shared / np.maximum(fine.foreground, coarse.foreground[at]).sum()
    diameter = _usual(coarse.diameters[other], sureness)
    if not DIAMETERS[0] <= diameter <= DIAMETERS[1] or (diameter < LEAST_DIAMETER and len(own) < FEWEST_SMALL):
        return 0, 0
    return float(share * len(own) / (len(own) + FEW)), diameter


def _busiest_place(pixels: np.ndarray, levels: Sequence[tuple[float, float]]) -> np.ndarray:
    """Where to look, so that a sparse image's few objects are in view. It is the same place at any resolution."""
    size = np.array(pixels.shape[1:])
    shape = tuple(np.rint(size * min(1, 256 / np.sqrt(size.prod()))).clip(1).astype(int).tolist())
    small = np.stack([resize(plane, shape) / unit for plane, (_, unit) in zip(pixels, levels, strict=True)])
    detail = np.abs(small - ndimage.uniform_filter(small, 7, axes=(1, 2))).mean(axis=0)
    # Any object counts alike, or one glaring speck would outweigh a group of cells.
    busy = ndimage.gaussian_filter(detail.clip(max=max(np.percentile(detail, 98), 0.02)), 10, mode="constant")
    return ((np.array(np.unravel_index(busy.argmax(), shape)) + 0.5) * size / shape).astype(int)
