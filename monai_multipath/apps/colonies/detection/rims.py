"""Finding one round dish: an ellipse that an edge follows most of the way round, and then its outermost edge."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ....objects.boundary import RAYS, TURN
from .dish import Dish
from .edges import Edges, small_copy

SMALLEST_RADIUS = 0.14  # Of the photo's shorter side.
LEAST_SUPPORT = 0.42
VOTER_STEP = 4  # Long edges are several pixels wide, and their votes are blurred.
SHORTLIST = 80  # Of the ellipses that a fifth of the rays support best. Only these are judged on all rays.
FINE_RADIUS = 250  # In pixels, when the outermost edge is followed.
SHARES = np.arange(0.86, 1.22, 1 / FINE_RADIUS)
HARMONICS = np.stack([np.ones_like(TURN), *RAYS.T, np.sin(2 * TURN), np.cos(2 * TURN)], axis=1)


def rough_fit(edges: Edges) -> tuple[float, Dish] | None:
    """Find the likeliest ellipse.

    Args:
        edges: the photo's edges.

    Returns:
        How well an edge follows it and the ellipse in the pixels of ``edges``, or ``None``.
    """
    fits = [fit for centre in _likely_centres(edges) if (fit := _fit_rim(edges, centre)) and fit[0] > LEAST_SUPPORT]
    # A large colony is round too, so size counts.
    return max(fits, key=lambda fit: fit[0] * np.sqrt(fit[1].diameter), default=None)


def on_outer_rim(pixels: np.ndarray, dish: Dish) -> Dish:
    """Move an ellipse that follows any of a dish's circles, or several in turn, to the outermost one.

    Args:
        pixels: channels, rows and columns.
        dish: the rough ellipse.

    Returns:
        The dish with its outer rim.
    """
    window = dish.window(1.35, pixels.shape[1:])
    corner, size = np.array([(side.start, side.stop - side.start) for side in window]).T
    shape = np.rint(size * min(1, 2 * FINE_RADIUS / dish.diameter)).clip(1).astype(int)
    small, dish = small_copy(pixels[:, *window], shape.tolist()), dish.moved(-corner).zoomed(shape / size)
    # The first round takes out most of the slant, which blurs the edges of the unrolled rim.
    for last in (len(SHARES), np.searchsorted(SHARES, 1.1)):
        shares = _outermost_curve(*_unrolled_edges(small, dish, SHARES[:last]))
        centres, axes = _ellipses_through((shares[:, None] * dish.offsets(RAYS))[None])
        dish = replace(dish, centre=dish.centre + centres[0], axes=axes[0]) if len(axes) else dish
    return dish.zoomed(size / shape).moved(corner)


def _unrolled_edges(small: np.ndarray, dish: Dish, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By share of the radius and by ray: how clearly an edge runs round the dish, from 0 to 1, and what is in view."""
    turn = np.linspace(0, 2 * np.pi, 6 * len(RAYS), endpoint=False) - np.pi / len(RAYS)
    points = dish.centre + shares[:, None, None] * dish.offsets(np.stack([np.sin(turn), np.cos(turn)], -1))
    seen = ((points > 1) & (points < np.array(small.shape[1:]) - 2)).all(axis=-1)
    at = np.moveaxis(points, -1, 0)
    strip = np.stack([ndimage.map_coordinates(plane, at, order=1, mode="nearest") for plane in small])
    slope = ndimage.gaussian_filter1d(strip, 0.8, axis=1, order=1).reshape(*strip.shape[:2], len(RAYS), -1)
    # Along a true edge the slope keeps its sign, and on a grainy bench it does not.
    steady, grain = np.linalg.norm(slope.mean(axis=-1), axis=0), np.linalg.norm(slope.std(axis=-1), axis=0)
    grain = ndimage.minimum_filter1d(ndimage.uniform_filter(grain, (5, 3)), 5, axis=0)
    clear = (steady / (0.005 + 1.2 * grain)) ** 2
    seen = seen.reshape(*steady.shape, -1).all(axis=-1)
    return seen * clear / (clear + 4), seen


def _outermost_curve(evidence: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each ray, the share of the radius on the smooth curve that has an edge under it and none beyond it."""
    random, rays, step = np.random.default_rng(0), np.arange(len(RAYS)), SHARES[1] - SHARES[0]
    peaks = (evidence > 0.35) & (evidence == ndimage.maximum_filter1d(evidence, 3, axis=0))
    beyond = np.zeros_like(evidence)
    beyond[:-3] = np.maximum.accumulate(evidence[::-1], axis=0)[::-1][3:]
    gain = evidence - 0.9 * beyond + 0.1 * ~seen
    found = np.flatnonzero(peaks.any(axis=0))
    if len(found) < len(RAYS) / 4:
        return np.ones(len(RAYS))
    # Curves through the outermost peak of five well spread rays, or through the one or two before it.
    spread = (np.arange(5) / 5 + random.random((1500, 1)) + random.random((1500, 5)) / 8) % 1
    through = found[(spread * len(found)).astype(int)]
    ranks = np.minimum(random.geometric(0.65, through.shape), peaks.sum(axis=0)[through])
    places = np.argsort(~peaks[::-1], axis=0, kind="stable")[ranks - 1, through]
    terms = HARMONICS[through]
    curves = np.linalg.solve(terms.mT @ terms + 1e-6 * np.eye(5), terms.mT @ (len(peaks) - 1.0 - places)[..., None])
    curves = np.vstack([[(1 - SHARES[0]) / step, 0, 0, 0, 0], curves[..., 0]])
    for nudge in (1.5, 1, 0.6, 0.3, 0):
        # As a matrix product it would wake OpenBLAS's threads, which then spin on the other images' cores.
        at = np.rint(np.einsum("ch,hr->cr", curves, HARMONICS.T.copy())).astype(int)
        within = at.clip(0, len(peaks) - 1)
        # Where the frame hides the rim, nothing else keeps a curve from straying.
        scores = (gain[within, rays] - (at != within)).mean(axis=1) - 0.004 * np.linalg.norm(curves[:, 1:], axis=1)
        best = curves[scores.argmax()]
        curves = best + random.normal(0, nudge, (150, 5)) * (np.arange(150) > 0)[:, None]
    return SHARES[0] + step * (HARMONICS @ best)


def _likely_centres(edges: Edges) -> np.ndarray:
    """Long edges vote along their normals; a rim's concentric circles all vote for one place."""
    rows, columns, angle = (values[::VOTER_STEP] for values in edges.long_edges)
    reach = np.arange(SMALLEST_RADIUS * edges.shape.min(), 0.7 * edges.shape.min(), 2, dtype=np.float32)
    reach = np.concatenate([reach, -reach])[:, None]
    framed = (edges.shape + 2).tolist()  # Votes beyond the photo land on a frame, which is cut off.
    rows, columns = (
        (start.astype(np.float32) + 1.5 + reach * step).clip(0, side - 1).astype(np.int32)
        for start, step, side in zip((rows, columns), (np.sin(angle), np.cos(angle)), framed, strict=True)
    )
    votes = np.bincount((rows * framed[1] + columns).ravel(), minlength=np.prod(framed)).reshape(framed)[1:-1, 1:-1]
    votes = ndimage.gaussian_filter(votes.astype(np.float32), 4)
    peaks = np.argwhere((votes == ndimage.maximum_filter(votes, 31)) & (votes > 0.3 * votes.max()))
    return peaks[np.argsort(-votes[tuple(peaks.T)])[:3]].astype(float)


def _fit_rim(edges: Edges, centre: np.ndarray) -> tuple[float, Dish] | None:
    """Try ellipses through five edge points at about the most promising distance from ``centre``."""
    radii = np.arange(SMALLEST_RADIUS * edges.shape.min(), 0.72 * edges.shape.min())
    evidence = edges.along(centre + radii[:, None, None] * RAYS, RAYS)[0].clip(0)
    promise = ndimage.uniform_filter1d(evidence.mean(axis=1), 11, mode="constant")
    random = np.random.default_rng(0)
    best = None
    for _ in range(2):
        band = np.abs(np.log(radii / radii[promise.argmax()])) < 0.17
        promise[band] = -1
        ring, ray = np.nonzero(
            band[:, None] & (evidence > 0.3) & (evidence == ndimage.maximum_filter1d(evidence, 3, 0))
        )
        if len(ray) < 30:
            continue
        points = (radii[ring, None] * RAYS[ray])[np.argsort(ray, kind="stable")]
        offsets, axes = _ellipses_among(points, random)
        if len(axes):
            shortlist = np.argsort(-edges.support(centre + offsets, axes, RAYS[::5]))[:SHORTLIST]
            chosen = shortlist[edges.support(centre + offsets[shortlist], axes[shortlist]).argmax()]
            fit = _polish(edges, Dish(centre + offsets[chosen], axes[chosen]), random)
            best = fit if best is None or fit[0] > best[0] else best
    return best


def _ellipses_among(points: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Centres and axes of plausible ellipses through five well spread ones of the points, which go round in order."""
    spread = (np.arange(5) / 5 + random.random((1200, 1)) + random.random((1200, 5)) / 10) % 1
    return _ellipses_through(points[(spread * len(points)).astype(int)])


def _ellipses_through(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and axes of the ellipses round the origin that best fit each set of points, if they are round enough."""
    y, x = points[..., 0], points[..., 1]
    terms = np.stack([y * y, 2 * y * x, x * x, 2 * y, 2 * x], axis=-1)
    terms = terms[np.linalg.det(terms.mT @ terms) > 1]
    conic = np.linalg.solve(terms.mT @ terms, terms.sum(axis=1)[..., None])[..., 0]
    values, vectors = np.linalg.eigh(conic[:, [[0, 1], [1, 2]]])
    round_enough = values[:, 0] > 0.45 * np.abs(values[:, 1])
    conic, values, vectors = conic[round_enough], values[round_enough], vectors[round_enough]
    centres = -np.linalg.solve(conic[:, [[0, 1], [1, 2]]], conic[:, 3:, None])[..., 0]
    level = 1 - (centres * conic[:, 3:]).sum(axis=1, keepdims=True)
    return centres, vectors * np.sqrt(level / values)[:, None, :] @ vectors.mT


def _polish(edges: Edges, dish: Dish, random: np.random.Generator) -> tuple[float, Dish]:
    for step in (1.5, 1.0, 0.6, 0.4):
        nudges = random.normal(0, step, (120, 6)) * (np.arange(120) > 0)[:, None]
        centres, axes = dish.centre + nudges[:, :2], dish.axes + nudges[:, 2:].reshape(-1, 2, 2)
        support = edges.support(centres, axes)
        dish = Dish(centres[support.argmax()], axes[support.argmax()])
    return float(support.max()), dish
