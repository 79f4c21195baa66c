"""Finding all of a photo's circles, of any size: dishes on a scanner, or the wells of a plate."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import fft, ndimage, special

from ....objects.boundary import RAYS
from .edges import Edges, small_copy

# Each copy of the photo is searched for these radii, and is half the size of the one before.
SIDES, RADII = (720, 360, 180, 90), np.arange(24, 51, 1.5)
LEAST_PROMISE, LEAST_SUPPORT, MOST_TRIED = 0.16, 0.33, 150


def find_circles(pixels: np.ndarray, sides: Sequence[int] = SIDES) -> np.ndarray:
    """Find the circles that neither lie in a larger one nor cross a clearer one.

    Args:
        pixels: channels, rows and columns.
        sides: the sides of the copies to search. The largest decides how small a circle can be, and the time taken.

    Returns:
        The row, column and radius of each.
    """
    size = np.array(pixels.shape[1:])
    shape = np.rint(size * min(2, sides[0] / np.sqrt(size.prod()))).clip(1).astype(int)
    small = (255 * small_copy(pixels, shape.tolist())).astype(np.uint8)
    levels, found = [Edges(small, side) for side in sides], list[tuple[float, np.ndarray]]()
    for finer, edges in zip([levels[0], *levels], levels, strict=False):
        for circle in _promising(edges):
            zoom = edges.zoom.mean() / finer.zoom.mean()
            support, circle = _polished(finer, (circle + np.array([0.5, 0.5, 0])) * zoom - (0.5, 0.5, 0))
            zoom = finer.zoom * size / shape
            if support > LEAST_SUPPORT:
                found.append((support, np.append((circle[:2] + 0.5) * zoom - 0.5, circle[2] * zoom.mean())))
    kept: list[np.ndarray] = []
    for _, circle in sorted(found, key=lambda each: -each[0] * each[1][2]):
        if all(np.hypot(*(circle - other)[:2]) > 0.85 * (circle[2] + other[2]) for other in kept):
            kept.append(circle)
    return np.reshape(kept, (-1, 3))


def _promising(edges: Edges) -> np.ndarray:
    """Correlate the edges' directions with a ring's."""
    shape = [fft.next_fast_len(int(side + RADII[-1]), real=True) for side in edges.shape]
    down, across = np.ix_(2 * np.pi * fft.fftfreq(shape[0]), 2 * np.pi * fft.rfftfreq(shape[1]))
    turn = 2 * np.arctan2(down, across).astype(np.float32)
    spectrum = sum(fft.rfft2(edges.strength * wave(2 * edges.angle), shape) * wave(turn) for wave in (np.cos, np.sin))
    index = np.rint(1000 * np.hypot(down, across)).astype(int)
    best, radii = np.zeros(edges.shape, np.float32), np.zeros(edges.shape)
    for radius, ring in zip(RADII, _ring_spectra(), strict=True):
        scores = fft.irfft2(spectrum * ring.take(index), shape)[: edges.shape[0], : edges.shape[1]]
        np.copyto(radii, radius, where=scores > best)
        np.maximum(best, scores, out=best)
    peaks = np.argwhere((best > LEAST_PROMISE) & (best == ndimage.maximum_filter(best, 15)))
    peaks = peaks[np.argsort(-best[*peaks.T])[:MOST_TRIED]]
    return np.column_stack([peaks, radii[*peaks.T]])


@cache
def _ring_spectra() -> np.ndarray:
    """Each radius's Fourier transform, in steps of 0.001: the Bessel function J2, from the far faster J0 and J1."""
    frequencies = np.linspace(0, 4.5, 4501)
    x = RADII[:, None] * frequencies.clip(1e-9)
    return ((special.j0(x) - 2 * special.j1(x) / x) * np.exp(-(frequencies**2) / 4)).astype(np.float32)


def _polished(edges: Edges, circle: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit the circle to the edge near it, and say how much of the way round there is one."""
    terms = np.column_stack([RAYS, np.ones(len(RAYS))])
    for reach in (0.06, 0.03):
        offsets = np.linspace(-1, 1, 7) * reach * circle[2]
        evidence, seen = edges.along(circle[:2] + (circle[2] + offsets)[:, None, None] * RAYS, RAYS)
        weights = evidence.max(axis=0).clip(0) ** 2
        circle = circle + np.linalg.lstsq(terms * weights[:, None], offsets[evidence.argmax(axis=0)] * weights)[0]
    # Four lines or four neighbours touch a circle too, so the worse half of the way round decides.
    arcs = np.sort(evidence.max(axis=0).reshape(-1, 5).mean(axis=1)[seen[3].reshape(-1, 5).all(axis=1)])
    return (float(arcs[: len(arcs) // 2].mean()) if len(arcs) >= len(RAYS) / 8 else 0), circle
