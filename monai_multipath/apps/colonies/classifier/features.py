"""Per-detection features for the false-positive classifier: appearance, position, and likeness to the others."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from ....io.images.picture import ball_diameter
from ....objects.geometry import moments
from ....postprocessing.separating import Objects, shared_borders
from ....preprocessing.preparing import Photo
from ....utils.slabs import sums_by_label

# A candidate is sampled on these circles, given in its own radii.
RINGS = np.array([0.12, 0.35, 0.55, 0.72, 0.87, 1.0, 1.15, 1.35, 1.65, 2.1, 2.8])
INSIDE, OUTSIDE = RINGS < 0.8, RINGS > 1.5
SPOKES = np.exp(2j * np.pi * np.arange(16) / 16)
WALL_RADII = np.arange(0.66, 1.04, 0.004)
WALL_RAYS = 180
MOST_NEIGHBOURS = 600
OWN_FEATURES, CONTEXT_FEATURES = 48, 7


@dataclass(frozen=True, eq=False)
class Candidates:
    """A plate's detections, a row for each.

    Attributes:
        own: features that do not depend on which other detections are colonies.
        appearance: size, contrast and hue, in units of how much one kind of colony varies.
    """

    own: np.ndarray
    appearance: np.ndarray

    def __len__(self) -> int:
        return len(self.own)

    def __getitem__(self, rows: np.ndarray) -> "Candidates":
        return Candidates(self.own[rows], self.appearance[rows])

    @property
    def touching_share(self) -> np.ndarray:
        """About how much of each detection's outline borders on others."""
        return self.own[:, 0]

    def among_the_others(self, probability: np.ndarray) -> np.ndarray:
        """Compare each detection with the others.

        Colonies come in kinds, so a doubtful speck is likely one among many sure ones like it, and unlikely alone.

        Args:
            probability: each detection's probability of being a colony.

        Returns:
            ``CONTEXT_FEATURES`` values for each.
        """
        step = -(-len(self) // MOST_NEIGHBOURS)
        others, weights = self.appearance[::step], step * np.stack([probability, 1 - probability], 1)[::step]
        likeness = np.exp(-0.5 * spatial.distance.cdist(self.appearance, others, "sqeuclidean"))
        likeness[np.arange(0, len(self), step), np.arange(len(others))] = 0
        alike = likeness @ weights
        everything = np.stack([probability.sum() - probability, (1 - probability).sum() - 1 + probability], 1).clip(0)
        size_and_contrast = self.appearance[:, :2]
        offsets = (probability.sum() * size_and_contrast - probability @ size_and_contrast) / (everything[:, :1] + 1)
        share = (alike[:, :1] + 0.5) / (alike.sum(axis=1, keepdims=True) + 1)
        return np.hstack([np.log1p(alike), np.log1p(everything), share, np.arcsinh(offsets)]).astype(np.float32)


def describe_candidates(objects: Objects, foreground: np.ndarray, photo: Photo) -> Candidates:
    """Compute the detections' features.

    Args:
        objects: the detections on the working grid.
        foreground: the probability of foreground on that grid.
        photo: the same window at full resolution.

    Returns:
        A row for each detection.
    """
    if not len(objects):
        return Candidates(np.zeros((0, OWN_FEATURES), np.float32), np.zeros((0, 5), np.float32))
    zoom = np.array(objects.labels.shape) / photo.pixels.shape[1:]
    sizes, centres, spread = moments(objects.labels)
    centres, diameters = (centres + 0.5) / zoom - 0.5, ball_diameter(sizes, 2)
    radii = diameters / 2 / np.sqrt(zoom.prod())
    offsets = radii[:, None, None] * RINGS[:, None] * SPOKES
    samples = photo.at(centres[:, :1, None] + offsets.real, centres[:, 1:, None] + offsets.imag)
    surround = np.median(samples[:, OUTSIDE], axis=(1, 2))
    difference = samples[:, INSIDE].mean(axis=(1, 2)) - surround
    contrast = np.linalg.norm(difference, axis=1) + 0.004
    hue = difference / contrast[:, None]
    relief = np.einsum("nrsc,nc->nrs", samples - surround[:, None, None], hue) / contrast[:, None, None]
    # The second harmonic shows a line through a detection, and the first an edge beside it.
    harmonics = np.abs(np.fft.rfft(relief, axis=2)[:, [1, 4, 6, 8, 10], 1:3]).reshape(len(sizes), -1) / 8
    grain = np.median(np.abs(np.diff(relief[:, OUTSIDE], axis=2)), axis=(1, 2))
    agar = np.median(photo.at(*_on_the_agar(photo)), axis=0)
    variances = np.linalg.eigvalsh(spread)
    mean_foreground = sums_by_label(objects.labels, foreground)[1:] / sizes
    scalars = [
        _touching_share(objects.labels, diameters),
        objects.confidence,
        -np.log(1.01 - mean_foreground.clip(max=1)),
        np.log(diameters),
        np.log(radii.clip(1, 8)),
        np.log(variances[:, 1] / variances[:, 0]),
        sizes / (4 * np.pi * np.sqrt(variances.prod(axis=1))),
        np.log(contrast / (surround.mean(axis=1) + 0.15)),
        np.log(grain + 0.01),
        np.arcsinh(np.linalg.norm(surround - agar, axis=1) / (0.12 * (agar.mean() + 0.15))),
        (samples[:, INSIDE].min(axis=-1) > 0.94).mean(axis=(1, 2)),
        _outshone(centres, radii, contrast),
    ]
    profiles = np.hstack([relief.mean(axis=2), relief.std(axis=2), harmonics])
    own = np.hstack([np.stack(scalars, 1), np.arcsinh(2 * profiles), _place_in_the_dish(photo, centres, radii)])
    appearance = np.column_stack([np.log(diameters) / 0.3, np.log(contrast) / 0.45, hue / 0.5])
    return Candidates(own.astype(np.float32), appearance.astype(np.float32))


def _on_the_agar(photo: Photo) -> np.ndarray:
    """Rows and columns spread over the dish's middle, or over the photo."""
    if photo.boundary:
        return np.concatenate([photo.boundary.outline(share) for share in (0.25, 0.45, 0.6, 0.72)]).T
    return ((np.indices((20, 20)).reshape(2, -1).T + 0.5) / 20 * photo.pixels.shape[1:]).T


def _touching_share(labels: np.ndarray, diameters: np.ndarray) -> np.ndarray:
    return np.bincount(shared_borders(labels).ravel(), minlength=len(diameters) + 1)[1:] / (4 * diameters)


def _outshone(centres: np.ndarray, radii: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """By how much a close neighbour of like size is starker, as a colony is beside its mirror image."""
    distances, nearest = spatial.KDTree(centres).query(centres, range(2, 5))
    nearest = nearest.clip(max=len(radii) - 1)  # A missing neighbour is infinitely far.
    fits = (distances < 4 * radii[:, None] + 2 * radii[nearest]) & (np.abs(np.log(radii[nearest].T / radii).T) < 0.6)
    return (fits * np.log(contrast[nearest].T / contrast).T).max(axis=1).clip(0)


def _place_in_the_dish(photo: Photo, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """How far out each detection is, and how much edge that runs round the dish lies inside, under and outside it.

    The agar's edge is the first such edge. It is seldom concentric with the rim, so each direction is judged apart.
    """
    dish = photo.boundary
    if dish is None:
        return np.zeros((len(centres), 4))
    turn = np.linspace(0, 2 * np.pi, WALL_RAYS, endpoint=False)
    points = dish.centre + WALL_RADII[:, None, None] * dish.offsets(np.stack([np.sin(turn), np.cos(turn)], -1))
    grey = photo.at(points[..., 0], points[..., 1]).mean(axis=-1)
    slope = ndimage.gaussian_filter1d(grey, 1, axis=0, order=1) / (np.median(grey[:20]) + 0.15)
    edges = (np.abs(ndimage.median_filter(slope, (1, 9), mode="wrap")) - 0.004).clip(0).cumsum(axis=0)
    ray = np.rint(np.arctan2(*dish.within(*centres.T)) / turn[1]).astype(int) % WALL_RAYS
    out = dish.radius_at(*centres.T)
    reach = 2 * radii / dish.diameter + 0.008
    inner, outer = (edges[np.searchsorted(WALL_RADII[:-1], out + side * reach), ray] for side in (-1, 1))
    near_the_wall = ((out - 0.78) / 0.22).clip(0)
    shares = np.log1p(30 * np.column_stack([inner, outer - inner])) * (out > 0.7)[:, None]
    return np.column_stack([near_the_wall, shares, inner / (edges[-1, ray] + 0.05)])
