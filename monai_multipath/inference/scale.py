"""Estimating an image's scale: a small network proposes a diameter, and the model's own segmentation refines it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.settings import Settings
from ..io.images.picture import ball_diameter
from ..objects.geometry import rims
from ..postprocessing.separating import Objects, find_objects
from ..preprocessing.grid import resize
from ..preprocessing.intensity import SAMPLE_SIZE, normalised, thinned
from ..utils.slabs import sums_by_label
from .sizing import likeliest_diameter, log_likelihood, votes_of
from .tiling import REMEMBERED_PIXELS, maps_of

LEVELS, LEVEL_SIDE, SMALLEST_SIDE = 5, 320, 24  # Of the pyramid that the small network sees.
DIAMETERS = (5, 260)  # Anything smaller is taken for a speck, and anything larger for a colony of cells.
WINDOW_SIDE = 352  # Of the part of a large image in which a diameter is tried, in working pixels.
MOST_SIDE = 768  # A window grows with the image up to this.
MOST_PASSES = 3
# A pass measures its objects well if their size is within the first share of the tried one. Within the second, it
# also serves as the prediction.
NEAR_SCALE, SAME_SCALE = 0.15, 0.025
# Below this evidence, diameters at least this factor away are tried too.
ENOUGH_EVIDENCE, OTHER_SCALE = 0.6, 2.5
# Smaller diameters are slow to try, so their log-likelihood must be within this of the first proposal's.
MOST_LOG_ODDS = 3.5
LEAST_CERTAINTY = 0.48  # Below this, a count is flagged.
LEAST_FOREGROUND = 0.1  # A lower probability of foreground counts as none.
# What a trial's score loses for each octave between the tried and the found size, and gains from the small network.
MISMATCH_COST, VOTES_WEIGHT = 0.15, 0.05
FEW = 2  # The certainty of this many objects counts half, since in a shrunken image anything round is a cell.
# A rod's or a filament's diameter counts as at most this many times its width, or it would be seen too thin.
MOST_WIDTHS = 3
# Enlarging costs time and memory, so it stops here once the objects are large enough to be found.
USUAL_ENLARGEMENT, LEAST_DIAMETER, FREE_PIXELS, MOST_ENLARGEMENT = 2, 12, 1_500_000, 4
MOST_PIXELS = 64_000_000  # No image is enlarged beyond this.

Window = Callable[[float, float], np.ndarray]
"""Gives the busiest part of an image, normalised and resized by a factor, with sides of a number of pixels.
Of a very large image it gives more, since its objects may be few."""


class Trial(NamedTuple):
    """One pass of the network at a trial diameter.

    Attributes:
        tried: the diameter that the image was resized for, in its own pixels.
        found: the usual diameter of the detected objects.
        objects: their number.
        certainty: see :func:`certainty`.
        is_final: the pass saw the whole image and the back end caches it, so predicting at ``tried`` is free.
    """

    tried: float
    found: float
    objects: int
    certainty: float
    is_final: bool

    @property
    def evidence(self) -> float:
        """The certainty, less if the objects are few."""
        return self.certainty * self.objects / (self.objects + FEW)

    def covers(self, diameter: float) -> bool:
        """Tell whether another pass at a diameter would add nothing to this one.

        Args:
            diameter: in the image's pixels.

        Returns:
            Whether it is close to the tried one. A final pass must be closer, since its objects are the result.
        """
        return math.isclose(diameter, self.tried, rel_tol=SAME_SCALE if self.is_final else NEAR_SCALE)

    @property
    def is_noise(self) -> bool:
        """Whether the objects may be enlarged noise, in which a network always finds something."""
        return self.found < 1.1 * DIAMETERS[0] or (self.found < LEAST_DIAMETER and self.certainty < LEAST_CERTAINTY)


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
        """Estimate the usual object's width.

        Args:
            pixels: channels, rows and columns, as they were read.
            levels: each channel's offset and unit of brightness.

        Returns:
            The width in the image's pixels, or ``None`` if no objects are seen.
        """
        window, shape = self._window(pixels, levels), pixels.shape[1:]
        scales = [scale for scale in 0.5 ** np.arange(LEVELS) if scale == 1 or scale * min(shape) >= SMALLEST_SIDE]
        votes = [votes_of(window(scale, LEVEL_SIDE), self.settings.target) for scale in scales]
        if max(level.peak for level in votes) < 0.5:
            return None

        def score(trial: Trial) -> float:
            mismatch = abs(math.log2(trial.found / trial.tried))
            support = VOTES_WEIGHT * float(log_likelihood(votes, trial.tried))
            return trial.evidence - MISMATCH_COST * mismatch + support

        def odds(diameter: float) -> float:
            return float(log_likelihood(votes, proposed) - log_likelihood(votes, diameter))

        trials: list[Trial] = []
        proposed = likeliest_diameter(votes, *DIAMETERS)
        self._refine(trials, window, shape, proposed, MOST_PASSES)
        if (first := max(trials, key=score)).evidence < ENOUGH_EVIDENCE:
            for least, most in ((DIAMETERS[0], first.tried / OTHER_SCALE), (first.tried * OTHER_SCALE, DIAMETERS[1])):
                other = likeliest_diameter(votes, least, most) if least < most else 0
                if other > first.tried or (other and odds(other) < MOST_LOG_ODDS):
                    self._refine(trials, window, shape, other, MOST_PASSES - 1)
        best = max(trials, key=score)
        if not best.certainty or best.is_noise:
            return None
        return best.tried if best.is_final and best.covers(best.found) else _rounded(best.found)

    def scale_for(self, diameter: float, shape: Sequence[int]) -> float:
        """Choose how an image is resized for the network.

        Args:
            diameter: its objects' usual width in pixels.
            shape: its rows and columns.

        Returns:
            Working pixels for each of the image's, along one axis.
        """
        most = max(USUAL_ENLARGEMENT, LEAST_DIAMETER / diameter, math.sqrt(FREE_PIXELS / math.prod(shape)))
        room = max(1, math.sqrt(MOST_PIXELS / math.prod(shape)))
        return min((self.settings.object_diameter or 0) / diameter, most, room, MOST_ENLARGEMENT)

    def _refine(self, trials: list[Trial], window: Window, shape: Sequence[int], diameter: float, passes: int) -> None:
        """Segment at a diameter, then at that of the objects found, and so on until one comes up again."""
        for _ in range(passes):
            diameter = _rounded(diameter)
            if any(trial.covers(diameter) for trial in trials):
                return
            trials.append(self._tried(window, shape, diameter))
            diameter = trials[-1].found

    def _tried(self, window: Window, shape: Sequence[int], diameter: float) -> Trial:
        settings, scale = self.settings, self.scale_for(diameter, shape)
        is_final = math.prod(shape) * scale**2 <= REMEMBERED_PIXELS
        image = window(scale, math.inf if is_final else WINDOW_SIDE)
        maps = maps_of(self.logits(np.broadcast_to(image, (settings.channels, *image.shape[1:]))), settings)
        objects = find_objects(maps, "separate", settings.thresholds)
        found = _usual(_diameters(objects.labels), objects.confidence) / scale if len(objects) else diameter
        sure = certainty(objects, sums_by_label(objects.labels)[1:], foreground_share(maps))
        return Trial(diameter, found, len(objects), sure, is_final)

    def _window(self, pixels: np.ndarray, levels: Sequence[tuple[float, float]]) -> Window:
        normalisation, size = self.settings.normalisation, np.array(pixels.shape[1:])
        centre = cache(lambda: _busiest_place(pixels, levels))

        def window(scale: float, side: float) -> np.ndarray:
            side = max(side, min(MOST_SIDE, scale * size.mean() / 3))
            extent = np.rint(np.minimum(size, side / scale)).clip(1).astype(int)
            corner = (centre() - extent // 2).clip(0, size - extent) if (extent < size).any() else 0 * size
            shape = tuple(np.rint(extent * scale).clip(1).astype(int).tolist())
            planes = zip(pixels[:, *map(slice, corner, corner + extent)], levels, strict=True)
            resized = [normalised(resize(plane, shape), *level, normalisation) for plane, level in planes]
            return np.array(resized, normalisation.dtype)

        return window


def foreground_share(maps: np.ndarray) -> float:
    """Average the probability of foreground. Slight probabilities, as on a wide background, count as 0.

    Args:
        maps: class probabilities, background first.

    Returns:
        A share of the image.
    """
    foreground = 1 - thinned(maps[:1], SAMPLE_SIZE).astype(np.float32)
    return float(foreground[foreground > LEAST_FOREGROUND].sum()) / foreground.size


def certainty(objects: Objects, sizes: np.ndarray, share: float) -> float:
    """Measure how much of the predicted foreground lies in confident objects.

    Args:
        objects: one image's detections.
        sizes: their numbers of pixels.
        share: the image's :func:`foreground_share`.

    Returns:
        About 0.7 to 0.9 on familiar images, and 0 if there are no objects.
    """
    return float(sizes @ objects.confidence**2) / (share * objects.labels.size) if len(objects) else 0


def _rounded(diameter: float) -> float:
    return float(f"{np.clip(diameter, *DIAMETERS):.3g}")


def usual_diameter(labels: np.ndarray) -> float | None:
    """Measure the diameter by which images are scaled: a median in which specks count less.

    Args:
        labels: a 2D label image whose ids have no gaps.

    Returns:
        The diameter in pixels, or ``None`` if there are no objects.
    """
    return _usual(diameters := _diameters(labels), np.ones(len(diameters))) if labels.any() else None


def _diameters(labels: np.ndarray) -> np.ndarray:
    """The diameter of each object's area, but less for a thin one."""
    areas = sums_by_label(labels)
    rim_sizes = np.bincount(labels[rims(labels)], minlength=len(areas))
    widths = 2 * areas / rim_sizes.clip(1)  # Exact for a long band, and half the width of a disc.
    return np.minimum(ball_diameter(areas, 2), MOST_WIDTHS * widths)[1:]


def _usual(diameters: np.ndarray, confidence: np.ndarray) -> float:
    """The median, in which specks and doubtful objects have less say."""
    order = np.argsort(diameters)
    weights = (diameters * confidence**2)[order]
    return float(np.interp(weights.sum() / 2, weights.cumsum() - weights / 2, diameters[order]))


def _busiest_place(pixels: np.ndarray, levels: Sequence[tuple[float, float]]) -> np.ndarray:
    """Where to put the window so that a sparse image's objects are in view. It is the same at any resolution."""
    size = np.array(pixels.shape[1:])
    shape = tuple(np.rint(size * min(1, 256 / np.sqrt(size.prod()))).clip(1).astype(int).tolist())
    small = np.stack([resize(plane, shape) / unit for plane, (_, unit) in zip(pixels, levels, strict=True)])
    detail = np.abs(small - ndimage.uniform_filter(small, 7, axes=(1, 2))).mean(axis=0)
    # Any object counts alike, or one glaring speck would outweigh a group of cells.
    busy = ndimage.gaussian_filter(detail.clip(max=max(np.percentile(detail, 98), 0.02)), 10, mode="constant")
    return ((np.array(np.unravel_index(busy.argmax(), shape)) + 0.5) * size / shape).astype(int)
