"""Real colonies, cut from labelled photos and pasted onto simulated agar."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage, spatial

from ....objects.geometry import moments
from ....utils.synthetic import soft_step
from .canvas import Canvas
from .colonies import colony_colour
from .placing import add_labels, territories

REACH = 1.4
SIDE = 40
MOST_PER_PLATE = 24


def cut_out_colonies(photo: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Cut lone colonies out of a labelled photo.

    Args:
        photo: 8-bit RGB, channels first.
        labels: its colonies.

    Returns:
        Squares that reach ``REACH`` radii each way, less their agar's colour.
    """
    sizes, centres, _ = moments(labels)
    radii = np.sqrt(sizes / np.pi)
    if len(sizes) < 2:
        return []
    gaps, neighbours = spatial.KDTree(centres).query(centres, k=2)
    alone = gaps[:, 1] > 2 * radii + radii[neighbours[:, 1]]
    framed = ((centres > REACH * radii[:, None]) & (centres + REACH * radii[:, None] < labels.shape)).all(axis=1)
    chosen = np.flatnonzero(alone & framed)
    image, cut_outs = Image.fromarray(np.moveaxis(photo, 0, -1)), []
    for index in chosen[:: 1 + len(chosen) // MOST_PER_PLATE]:
        (row, column), reach = centres[index], REACH * radii[index]
        box = (column - reach, row - reach, column + reach, row + reach)
        square = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box), np.float32) / 255
        cut_outs.append(
            square - np.median(np.concatenate([square[0], square[-1], square[:, 0], square[:, -1]]), axis=0)
        )
    return cut_outs


def paste_cut_outs(
    canvas: Canvas, labels: np.ndarray, colonies: np.ndarray, cut_outs: Sequence[np.ndarray], agar: np.ndarray
) -> None:
    """Paste colonies that are neighbours in ``cut_outs``, and so mostly of one plate, in a new colour.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        colonies: each colony's row, column and radius in pixels.
        cut_outs: real colonies, from :func:`cut_out_colonies`.
        agar: the agar's RGB colour.
    """
    random = canvas.random
    ids, down, across, _ = territories(canvas, colonies, 0)
    first = int(random.integers(len(cut_outs)))
    looks = np.stack([cut_outs[(first + step) % len(cut_outs)] for step in range(4)])
    typical = looks[:, SIDE // 3 : -SIDE // 3, SIDE // 3 : -SIDE // 3].mean(axis=(1, 2))
    thickness = np.einsum("nyxc,nc->nyx", looks, typical) / (typical**2).sum(axis=1).clip(1e-3)[:, None, None]
    out = np.sqrt(down**2 + across**2)
    near = out < REACH
    turned = (down[near] + 1j * across[near]) * np.exp(1j * canvas.light)
    at = [ids[near] % len(looks), *((part / REACH + 1) * (SIDE - 1) / 2 for part in (turned.real, turned.imag))]
    cover = ndimage.map_coordinates(thickness, at, order=1) * soft_step(1.2 - out[near], 0.08)
    canvas.pixels[near] += cover[:, None] * (colony_colour(canvas, agar, float(np.median(colonies[:, 2]))) - agar)
    add_labels(labels, ids, out < 1)
