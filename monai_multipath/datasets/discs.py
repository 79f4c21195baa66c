"""Approximate masks from boxes and points: a disc fitted to the image at each annotation."""

import numpy as np
from scipy import ndimage

TURN = np.linspace(0, 2 * np.pi, 24, endpoint=False)
RING = np.stack([np.sin(TURN), np.cos(TURN)])
SHIFTS = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 2), axis=-1).reshape(-1, 2)


def fit_discs(pixels: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Fit a disc to the edge around each box or point, since boxes are often too wide and off centre.

    Args:
        pixels: (channels, rows, columns).
        extents: (n, 4): left, top, right and bottom. A point has no size.

    Returns:
        (n, 3): each disc's row, column and radius.
    """
    discs = np.zeros((len(extents), 3))
    for index, (left, top, right, bottom) in enumerate(extents):
        centre = np.array([top + bottom, left + right]) / 2 - 0.5
        half = (right - left + bottom - top) / 4
        if half:
            discs[index] = _best_disc(pixels, centre, np.linspace(0.45, 1.05, 13) * half, 0.22 * half)[0]
            continue
        # A point says nothing of size: try every octave, and favour the nearer edge over a cluster's.
        largest = max(4.0, max(pixels.shape[1:]) / 14)
        octaves = np.geomspace(2, largest, int(2 * np.log2(largest / 2)) + 1)
        tries = [_best_disc(pixels, centre, np.linspace(0.7, 1, 5) * r, 0.2 * r) for r in octaves]
        discs[index] = max(tries, key=lambda fit: fit[1] / fit[0][2] ** 0.3)[0]
    return discs


def _best_disc(pixels: np.ndarray, centre: np.ndarray, radii: np.ndarray, slack: float) -> tuple[np.ndarray, float]:
    step = max(1, int(radii[-1] / 12))
    reach = 1.3 * radii[-1] + slack + 2
    start = np.clip(centre - reach, 0, np.array(pixels.shape[1:]) - 1).astype(int)
    stop = np.maximum(centre + reach + 1, start + 1).astype(int)
    patch = pixels[:, start[0] : stop[0] : step, start[1] : stop[1] : step].astype(np.float32)
    patch = ndimage.gaussian_filter(patch, (0, 0.7, 0.7))
    centres = centre + SHIFTS * slack
    rings = radii[:, None] + np.array([-1, 1]) * np.maximum(0.14 * radii[:, None], 0.8)
    points = (centres - start).T[:, :, None, None, None] + rings[None, None, :, :, None] * RING[:, None, None, None]
    seen = np.stack([ndimage.map_coordinates(channel, points / step, order=1, mode="nearest") for channel in patch])
    across = seen[:, :, :, 0] - seen[:, :, :, 1]
    # The root makes an edge that goes all round beat a glint or a neighbour's edge.
    votes = across / np.sqrt(np.linalg.norm(across, axis=0) + 1e-12)
    strength = np.linalg.norm(votes.mean(axis=-1), axis=0) * (1 - 0.05 * (SHIFTS**2).sum(axis=1))[:, None]
    shift, radius = np.unravel_index(strength.argmax(), strength.shape)
    return np.array([*centres[shift], radii[radius]]), float(strength.max())


def fill_discs(labels: np.ndarray, discs: np.ndarray, first_id: int = 1) -> None:
    """Rasterise discs. Where they overlap, a pixel goes to the disc in which it lies deepest.

    Args:
        labels: the 2D label image, which is changed in place.
        discs: from :func:`fit_discs`.
        first_id: the id of the first disc.
    """
    nearest = np.full(labels.shape, 1, np.float16)
    for label, (row, column, radius) in enumerate(discs, start=first_id):
        radius = max(radius, 1.0)
        box = tuple(
            slice(max(0, int(middle - radius)), min(side, int(middle + radius) + 2))
            for middle, side in zip((row, column), labels.shape, strict=True)
        )
        rows, columns = np.ogrid[box]
        distance = np.hypot(rows - row, columns - column) / radius
        mine = distance < nearest[box]
        nearest[box][mine], labels[box][mine] = distance[mine], label
