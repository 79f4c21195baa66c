"""Few-shot classification of objects on the network's features, from a person's examples and without training.

Everything here is on the working grid. There are two closed-form fits:

1. A linear probe on the features gives a map of what looks like the added objects. Its peaks, and the network's own
   objects at loose thresholds, are the candidates for adding.
2. Kernel ridge regression scores each candidate, or each detection, by its pooled features and its shape. A person
   corrects only some of the errors, so the rest of the image counts as unlabelled, and not as right.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage import segmentation

from ...io.annotations.masks import numbered
from ...io.annotations.polygons import Patch
from ...objects.matching import overlaps
from ...postprocessing.depth import depth_and_weight
from .descriptors import Descriptors, Scene

FEWEST_EXAMPLES = 2
LEAST_LIKENESS, USUAL_LIKENESS = 0.4, 0.7
"""The least that is offered, and the default. At 0.5 an object is as much like the examples as like the rest."""
MOST_PEAKS, MOST_SAMPLES, PROBE_PIXELS = 2000, 250, 4000
PROBE_RIDGE, LEAST_PEAK = 0.03, 0.2
NOISE_FLOOR = 0.4  # Under each spread, as a share of the examples' contrast.
GROUP_WEIGHTS = (1, 1, 1, 2)  # Of the four groups of a descriptor.
REMOVING, ADDING = (0.2, 0.3), (1.0, 0.5)  # Each regression's gamma and ridge.
# Self-training starts from the detections that score like the median example, but above the first of these.
SELF_TRAINING_START, SELF_TRAINING_SCORE, SELF_TRAINING_ROUNDS = 0.45, 0.55, 3
WEAKER_RIDGE, MOST_DOUBTFUL = 5, 0.02  # A factor, and a share of the detections.


@dataclass(frozen=True, eq=False)
class Marked:
    """A scene with its objects as they stand. All label images have ids from 1, without gaps.

    Attributes:
        scene: what the network sees.
        free: a mask of where an object could be added: within the dish, and on no other object.
        kept: the objects that count, other than the examples.
        added: the missed objects that a person added.
        removed: the false objects that a person removed.
        classes: of each added object.
    """

    scene: Scene
    free: np.ndarray
    kept: np.ndarray
    added: np.ndarray
    removed: np.ndarray
    classes: np.ndarray


class Candidate(NamedTuple):
    """An object that could be added.

    Attributes:
        patch: its pixels on the working grid.
        likeness: how much it looks like the examples, from about 0 to 1.
        kind: the class of the example that it is most like.
    """

    patch: Patch
    likeness: float
    kind: int


class Finder:
    """Finds what looks like a person's examples. It keeps no pixels, so it can go through any number of images.

    Args:
        parts: the parts of one image that hold the examples. Fewer than two of a kind are not used.
    """

    def __init__(self, parts: Sequence[Marked]) -> None:
        kept = _joined([part.scene.describe(part.kept) for part in parts])
        self._removing = _fit_removing(parts, kept) if _are_enough(part.removed for part in parts) else None
        self._probe = _Probe(parts) if _are_enough(part.added for part in parts) else None
        added = [part.scene.describe(part.added) for part in parts]
        self._adding, self._added = self._probe and _fit_adding(parts, added, kept, self._probe), _joined(added)
        self._classes = np.concatenate([part.classes for part in parts])

    def false_objects(self, part: Marked) -> np.ndarray:
        """Compare the objects that count with those that a person removed.

        Args:
            part: any image's.

        Returns:
            The likeness of each of its ``kept`` objects.
        """
        return self._removing(part.scene.describe(part.kept)) if self._removing else np.zeros(part.kept.max())

    def missed_objects(self, part: Marked) -> list[Candidate]:
        """Search for objects like those that a person added.

        Args:
            part: any image's.

        Returns:
            Those of at least ``LEAST_LIKENESS``, best first. They do not overlap.
        """
        if not (self._probe and self._adding):
            return []
        found, chosen, taken = [], [], np.zeros(part.scene.shape, bool)
        for labels in self._probe.candidates(part.scene, part.free)[0]:
            described, boxes = part.scene.describe(labels), ndimage.find_objects(labels)
            scores, kinds = self._adding(described), self._classes[self._adding.nearest(described, self._added)]
            found += [(scores[n], kinds[n], labels, n + 1, boxes[n]) for n in np.flatnonzero(scores >= LEAST_LIKENESS)]
        for score, kind, labels, label, box in sorted(found, key=lambda each: -each[0]):
            mask = labels[box] == label
            if taken[box][mask].mean() < 0.2:
                patch = Patch(mask & ~taken[box], box[0].start, box[1].start)
                chosen.append(Candidate(patch, float(score), int(kind)))
                taken[box] |= mask
        return chosen


class _Probe:
    """Ridge regression from a pixel's features and colour to its depth in an added object, or 0 in the background."""

    def __init__(self, parts: Sequence[Marked]) -> None:
        random, samples = np.random.default_rng(0), []
        areas = [np.bincount(part.added.ravel())[1:] for part in parts]
        self._radius = float(np.sqrt(np.median(np.concatenate(areas)) / np.pi))
        for part, area in zip(parts, areas, strict=True):
            depth, inside = np.sqrt(depth_and_weight(part.added, 1, (1, 1))[0]), part.added > 0
            ring = ndimage.maximum_filter(inside, 2 * round(2 + self._radius / 2) + 1) & part.free
            # Each example has the same say, whatever its size.
            chances = (np.concatenate([[0], 1 / area])[part.added], ring, part.free & ~ring)
            places = [_drawn(each, len(area) * PROBE_PIXELS // sum(map(len, areas)), random) for each in chances]
            samples.append([np.column_stack([part.scene.at(*at), depth[at]]) for at in places])
        groups = _joined(samples)
        # The background outweighs the examples, so that the missed objects in it lower their own score only a little.
        weights = np.concatenate([np.full(len(g), w / max(1, len(g))) for g, w in zip(groups, (1, 1, 3), strict=True)])
        rows, weights = np.concatenate(groups), weights / weights.sum()
        mean = weights @ rows
        covariance = (rows - mean).T @ ((rows - mean) * weights[:, None])
        spread = np.sqrt(np.diag(covariance)[:-1])
        penalty = PROBE_RIDGE * np.diag((spread + 0.05 * spread.mean() + 1e-6) ** 2)
        self._slopes = np.linalg.solve(covariance[:-1, :-1] + penalty, covariance[:-1, -1]).astype(np.float32)
        self._offset = np.float32(mean[-1] - mean[:-1] @ self._slopes)

    def candidates(self, scene: Scene, free: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return label images of all that could be added in the ``free`` area, and the probe's map."""
        found, score = [], scene.projected(self._slopes) + self._offset
        for labels in scene.faint_objects:
            is_new = _means_in(labels, free) > 0.7
            found.append(np.pad(np.cumsum(is_new) * is_new, (1, 0)).astype(np.int32)[labels] * free)
        return [*found, self._peaks(score, free)], score

    def _peaks(self, score: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Outline each peak of the probe's map at half its height."""
        fine = ndimage.gaussian_filter(score, self._radius / 6, truncate=2)
        smooth = ndimage.uniform_filter(fine * free, 2 * round(self._radius / 2) + 1)
        tops = (smooth == ndimage.maximum_filter(smooth, 2 * round(0.7 * self._radius) + 1)) & (smooth > LEAST_PEAK)
        at = tuple(np.argwhere(tops)[np.argsort(-smooth[tops])[:MOST_PEAKS]].T)
        seeds = np.zeros(score.shape, np.int32)
        seeds[at] = np.arange(len(at[0])) + 1
        labels = segmentation.watershed(-smooth, seeds, mask=free & (fine > LEAST_PEAK / 2))
        return numbered(labels * (fine > np.concatenate([[0], fine[at] / 2])[labels]))


class _Regression:
    """Kernel ridge regression on descriptors, which are standardised by the first two of its sets of ``samples``."""

    def __init__(self, samples: Sequence[Descriptors], gamma: float, ridge: float) -> None:
        *appearance, shapes = (group.std(axis=0) for group in _joined(samples[:2]))
        # Among objects that are all alike the spread is noise, so it has a floor by the examples' own contrast.
        features, colours = (
            np.sqrt(np.mean(each**2)) for each in (samples[0][1], np.split(samples[0][2], 4, axis=1)[-1])
        )
        floors = NOISE_FLOOR * np.array([features, features, colours]) + 1e-6
        spreads = [*(each + 0.1 * each.mean() + f for each, f in zip(appearance, floors, strict=True)), shapes + 0.1]
        shares = gamma * np.divide(GROUP_WEIGHTS, sum(GROUP_WEIGHTS))
        self._scale = np.concatenate([np.sqrt(w / len(each)) / each for each, w in zip(spreads, shares, strict=True)])
        self._points, self._ridge = np.hstack(_joined(samples)) * self._scale, ridge
        self._gram = self._kernel(self._points)

    def fit(self, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples' scores, and those that each would get if it were left out."""
        inverse = np.linalg.inv(self._gram + np.diag(self._ridge / weights))
        self._weights = inverse @ targets
        return self._gram @ self._weights, targets - self._weights / np.diag(inverse)

    def __call__(self, described: Descriptors) -> np.ndarray:
        return self._kernel(np.hstack(described) * self._scale) @ self._weights

    def nearest(self, described: Descriptors, others: Descriptors) -> np.ndarray:
        """Return for each object the index of the other that is most like it."""
        return cdist(np.hstack(described) * self._scale, np.hstack(others) * self._scale).argmin(axis=1)

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        return np.exp(-cdist(points, self._points, "sqeuclidean"))


def _fit_removing(parts: Sequence[Marked], kept: Descriptors) -> _Regression | None:
    """The detections that look most like the examples join them, since many may be false and not yet removed."""
    examples, others = _sampled(_joined([part.scene.describe(part.removed) for part in parts])), _sampled(kept)
    count, rest = len(examples[0]), len(others[0])
    if not rest:
        return None
    regression = _Regression([examples, others], *REMOVING)
    _, scores = regression.fit(np.repeat([1, 0], [count, rest]), np.repeat([1, count / rest], [count, rest]))
    # If all detections scored alike, the first few to join would draw in the rest.
    least = max(np.median(scores[:count]), SELF_TRAINING_START, np.quantile(scores[count:], 0.1) + 0.1)
    alike = scores[count:] > least
    for _ in range(SELF_TRAINING_ROUNDS):
        share = count / max(alike.sum(), count)
        weights = np.where(alike, share, (count + share * alike.sum()) / max(1, rest - alike.sum()))
        targets, weights = (np.pad(each, (count, 0), constant_values=1) for each in (alike, weights))
        alike = regression.fit(targets, weights)[0][count:] > SELF_TRAINING_SCORE
    # The ridge holds back even a kind that differs plainly, if in only one respect. A weaker one must leave no doubt.
    if (abs(regression.fit(targets, WEAKER_RIDGE * weights)[1] - 0.5) < 0.15).mean() > MOST_DOUBTFUL:
        regression.fit(targets, weights)
    return regression


def _fit_adding(parts: Sequence[Marked], added: list[Descriptors], kept: Descriptors, probe: _Probe) -> _Regression:
    """Candidates count against the examples, unless the probe rates them as highly. Kept objects count for them."""
    found: tuple[list[Descriptors], list[Descriptors]] = [], []
    for part, own in zip(parts, added, strict=True):
        candidates, score = probe.candidates(part.scene, part.free | (part.added > 0))
        is_unmatched = np.ones(part.added.max(), bool)
        for labels in candidates:
            rows, columns, _, iou = overlaps(labels, part.added)
            described = [*part.scene.describe(labels), _means_in(labels, score)]
            # An example is described by the candidates that match it, since a person's outline has a style of its own.
            found[0].append([group[rows[iou > 0.5]] for group in described])
            found[1].append([np.delete(group, rows, axis=0) for group in described])
            is_unmatched[columns[iou > 0.5]] = False
        described = [*own, _means_in(part.added, score)]
        found[0].append([group[is_unmatched] for group in described])
    (*examples, typical), (*others, rated), kept = *(_sampled(_joined(each)) for each in found), _sampled(kept)
    sizes, count = [len(each[0]) for each in (examples, others, kept)], sum(part.added.max() for part in parts)
    weights = np.repeat(count * np.divide((1, 2, 0.3), np.maximum(sizes, 1)), sizes)
    weights[sizes[0] : sizes[0] + sizes[1]] *= np.interp(rated / max(np.median(typical), 1e-6), (0.6, 0.9), (1, 0.03))
    regression = _Regression([examples, others, kept], *ADDING)
    regression.fit(np.repeat([1, 0, 1], sizes), weights)
    return regression


def _are_enough(examples: Iterable[np.ndarray]) -> bool:
    return sum(labels.max() for labels in examples) >= FEWEST_EXAMPLES


def _means_in(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    inside = labels > 0
    return np.bincount(labels[inside] - 1, values[inside]) / np.bincount(labels[inside] - 1)


def _joined(described: Sequence[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(groups) for groups in zip(*described, strict=True)]


def _sampled(described: Descriptors) -> Descriptors:
    chosen = np.random.default_rng(0).permutation(len(described[0]))[:MOST_SAMPLES]
    return [group[chosen] for group in described]


def _drawn(chances: np.ndarray, count: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The rows and columns of random pixels, with replacement."""
    places = np.flatnonzero(chances)
    weights = chances.ravel()[places].astype(float)
    return np.unravel_index(
        random.choice(places, count, p=weights / weights.sum()) if len(places) else places, chances.shape
    )
