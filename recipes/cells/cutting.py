"""New views of real images, so that a long run cannot learn them by heart: warped windows, and pasted objects."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from PIL.Image import Resampling
from scipy import ndimage
from skimage import measure

from monai_multipath.utils.synthetic import Field

from .simulation.layouts import numbered
from .simulation.specimen import blur
from .sources import RealImage

Window = tuple[np.ndarray, np.ndarray]
"""Pixels, with the channels first, and their label image."""
MOST_SQUARES, MOST_CUTOUTS, MOST_PASTED, TRIES = 8, 7, 70, 4


def cut(field: Field, real: RealImage, diameter: float, angle: float = 0) -> Window:
    """Cut a window, turned, stretched and warped, whose objects have ``diameter``. Too small an image is mirrored."""
    random, size = field.random, np.array(real.labels.shape[::-1])
    zoom = diameter / real.diameter * np.exp(random.normal(0, 0.25 if field.chance(0.12) else 0.1) * np.r_[1, -1])
    squares = int(np.clip(field.side / diameter / field.between(0.8, 2.5), 1, MOST_SQUARES))
    ticks = np.linspace(0, field.side, squares + 1).round().astype(int)
    warp = field.chance(0.75) * random.uniform(0.03, 0.13) * field.side / squares
    knots = ticks + 1j * ticks[:, None] + warp * random.normal(size=(squares + 1, squares + 1, 2)).clip(-2, 2) @ [1, 1j]
    knots = np.stack([(turned := knots * np.exp(1j * angle)).real, turned.imag], -1)
    knots += 1 - knots.min(axis=(0, 1))
    room = knots.max(axis=(0, 1)).astype(int) + 2
    mesh = [
        ((*ticks[[x, y]], *ticks[[x + 1, y + 1]]), knots[[y, y + 1, y + 1, y], [x, x, x + 1, x + 1]].ravel().tolist())
        for y, x in np.ndindex(squares, squares)
    ]
    extent, centre = np.minimum(size, room / zoom), random.uniform(0, size)
    if len(real.spots) and field.chance(0.85):
        centre = real.spots[random.integers(len(real.spots))] + random.uniform(-0.25, 0.25, 2) * extent
    corner = (centre - extent / 2).clip(0, size - extent)
    box, shape = (*corner, *np.minimum(size, corner + extent)), np.rint(extent * zoom).clip(1, room).astype(int)
    missing, planes = [(gap // 2, gap - gap // 2) for gap in (room - shape)[::-1]], []
    is_soft = zoom.min() > 1.15  # It has no fine detail that the quicker interpolation would lose.
    for plane in real.planes:
        smooth = plane.mode == "F"
        plane = plane.resize(tuple(shape), Resampling.BILINEAR if smooth else Resampling.NEAREST, box)
        if np.any(missing):
            plane = Image.fromarray(np.pad(plane, missing, "symmetric"))
        way = Resampling.NEAREST if not smooth else Resampling.BILINEAR if is_soft else Resampling.BICUBIC
        planes.append(np.asarray(plane.transform((field.side,) * 2, Image.Transform.MESH, mesh, way)))
    return np.stack(planes[:-1]), numbered(measure.label(planes[-1]) if np.any(missing) else planes[-1])


def crowded(field: Field, windows: Sequence[Window], diameter: float, cover: float, turns: bool = True) -> Window:
    """Paste the windows' objects, with their halos, into the first, until they touch and overlap.

    Args:
        field: gives the size, and every random choice.
        windows: with the same channels and range.
        diameter: of the usual object.
        cover: where two overlap, 0 adds their light, as in a thick section, and 1 shows each one's own part alone.
        turns: whether objects may be turned and mirrored.
    """
    random, (image, labels) = field.random, windows[0]
    lights = [(pixels - _ground(pixels, ids == 0, diameter), ids) for pixels, ids in windows]
    cutouts = [cutout for light in lights for cutout in _cutouts(field, light, diameter)]
    if not cutouts:
        return image, labels
    ground, pad = image - lights[0][0], max(max(mask.shape) for mask, *_ in cutouts) // 2 + 1
    light, claims = np.pad(lights[0][0], ((0, 0), (pad, pad), (pad, pad))), np.pad(_claim(labels > 0, diameter), pad)
    wanted = field.clouds(diameter * field.between(2, 8)) > random.uniform(-2.5, 0.5)
    free, labels = np.argwhere(wanted & (labels == 0)) + pad, np.pad(labels, pad)
    most, sizes = field.between(0.1, 0.45), np.bincount(labels.ravel()).tolist()
    count = min(MOST_PASTED, int(len(free) / diameter**2 * field.between(0.4, 2.5)))
    left = np.r_[sizes, np.zeros(count)]  # What each object may still lose.
    left *= most
    for number, spots in enumerate(free[random.integers(len(free) or 1, size=(count, TRIES))].tolist(), len(sizes)):
        parts = cutouts[random.integers(len(cutouts))]
        if turns:
            swap, down, across = random.integers(2, size=3).tolist()
            parts = tuple((part.mT if swap else part)[..., :: 2 * down - 1, :: 2 * across - 1] for part in parts)
        (mask, claim, alpha, own_light), area = parts, np.count_nonzero(parts[0])
        for row, column in spots:
            top, start = row - mask.shape[0] // 2, column - mask.shape[1] // 2
            box = slice(top, top + mask.shape[0]), slice(start, start + mask.shape[1])
            if labels[row, column] or np.count_nonzero(labels[box][mask]) > most * area:
                continue
            # Where two overlap, each keeps the part that is nearer to its own middle.
            won = mask & ((labels[box] == 0) | (claim > claims[box]))
            lost = np.bincount(labels[box][won], minlength=len(left))
            if (lost > left)[1:].any() or (labels[box][mask].any() and _would_cut(labels[box], won, number)):
                continue
            left -= lost
            labels[box][won], left[number] = number, most * area
            own = 1 / (1 + ((claims[box] + 0.01) / (claim + 0.01)) ** 6)
            light[:, *box] = light[:, *box] * (1 - cover * own * alpha) + own_light * (1 - cover * (1 - own))
            claims[box] = np.maximum(claims[box], claim)
            break
    return ground + light[:, pad:-pad, pad:-pad], numbered(labels[pad:-pad, pad:-pad])


def _would_cut(labels: np.ndarray, won: np.ndarray, number: int) -> bool:
    """Whether a new object would lie across another, and leave either in two pieces."""
    return measure.label(np.where(won, number, labels), return_num=True)[1] > measure.label(labels).max() + 1


def _cutouts(field: Field, window: Window, diameter: float) -> Iterator[tuple[np.ndarray, ...]]:
    """Some whole objects of a window without its background: each one's mask, claim, opacity and light."""
    (light, labels), margin = window, int(diameter / 4) + 2
    whole = [
        (number, box)
        for number, box in enumerate(ndimage.find_objects(labels), 1)
        if box and all(1 < side.start < side.stop - 2 < len(labels) - 3 for side in box)
    ]
    for index in field.random.permutation(len(whole))[:MOST_CUTOUTS]:
        number, box = whole[index]
        box = tuple(slice(max(0, side.start - margin), side.stop + margin) for side in box)
        mask = labels[box] == number
        claim, others = _claim(mask, diameter), blur((labels[box] > 0) & ~mask, 1)
        alpha = np.maximum(mask, (6 * claim - 0.1).clip(0, 1) * (1 - 3 * others).clip(0))
        yield mask, claim, alpha, light[:, *box] * alpha * field.between(0.6, 1.3)


def _claim(mask: np.ndarray, diameter: float) -> np.ndarray:
    """Highest in an object's middle, and fading round it."""
    return 0.5 * blur(mask, 0.7) + blur(mask, diameter / 8)


def _ground(image: np.ndarray, is_free: np.ndarray, diameter: float) -> np.ndarray:
    """The background, carried on under the objects."""
    weight, level = blur(is_free, 1.5 * diameter).clip(0) + 0.01, image[:, is_free].sum(1) / max(1, int(is_free.sum()))
    return (np.stack([blur(each * is_free, 1.5 * diameter) for each in image]) + 0.01 * level[:, None, None]) / weight
