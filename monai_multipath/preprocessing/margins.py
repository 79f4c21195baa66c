"""Filled margins, as padding, rotating or stitching leaves them: one exact colour, behind straight edges."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .intensity import STANDS_OUT, noise_of
from .patches import Patch, bands

GRID_CELLS = {2: 160, 3: 48}  # Along each axis, at most.
SMALLEST_CONTENT = 32  # Pixels along each axis.
LEAST_STRAIGHTNESS = 0.75


class _Margin(NamedTuple):
    cells: np.ndarray
    colour: np.ndarray
    fringe: int
    """How many pixels along its edge are a blend of the fill and the image."""


def within_padding(pixels: np.ndarray) -> tuple[slice, ...]:
    """Return the part of (channels, ...) pixels inside any upright padding. A volume is returned whole.

    Unlike painting it over, cutting padding off gives exactly the result of the image without it.
    """
    whole = tuple(slice(0, side) for side in pixels.shape[1:])
    if len(whole) != 2:
        return whole
    sides = [pixels, pixels[:, ::-1], pixels.swapaxes(1, 2), pixels.swapaxes(1, 2)[:, ::-1]]
    widths = [_filled_lines(side) for side in sides]
    rows, columns = slice(widths[0], whole[0].stop - widths[1]), slice(widths[2], whole[1].stop - widths[3])
    if not any(widths) or min(pixels[0, rows, columns].shape) < SMALLEST_CONTENT:
        return whole
    for index, (side, along) in enumerate(zip(sides, (columns, columns, rows, rows), strict=True)):
        # An even background ends where the first object touches it, and padding along a whole line of texture.
        line = side[:, widths[index], along]
        if (line == side[:, 0, :1]).all(axis=0).mean() > 0.5 or (line[:, 1:] != line[:, :-1]).any(axis=0).mean() < 0.05:
            widths[index] = 0
    return slice(widths[0], whole[0].stop - widths[1]), slice(widths[2], whole[1].stop - widths[3])


def _filled_lines(pixels: np.ndarray) -> int:
    """How many rows from the top have only the corner's colour."""
    rows = range(pixels.shape[1])
    return next((row for row in rows if (pixels[:, row] != pixels[:, 0, :1]).any()), len(rows))


def margin_patches(pixels: np.ndarray) -> Iterator[Patch]:
    """Yield patches that turn the margins of (channels, ...) pixels into empty background.

    A background that is exactly 0, as round masked cells or a brain, has curved edges and stays.
    """
    shape = pixels.shape[1:]
    places = [np.linspace(0, side - 1, min(side, GRID_CELLS[len(shape)])).round().astype(int) for side in shape]
    coarse = pixels[np.ix_(np.arange(len(pixels)), *places)]
    margins = []
    for colour in _likely_fills(coarse):
        cells = _outer_parts((colour == coarse.T).all(axis=-1).T, dark=colour.sum() <= coarse.sum(axis=0).min())
        straightness = _straightness(cells, np.divide(shape, cells.shape)) if cells.any() else 0
        if abs(straightness) > LEAST_STRAIGHTNESS and _frames_an_image(cells, shape):
            margins.append(_Margin(cells, colour, fringe=0 if straightness.real > 0.9 else 1))
    for margin in margins:
        outside = ndimage.maximum_filter(np.any([other.cells for other in margins], axis=0), 5)
        yield from _patches(pixels, places, margin, outside)


def _likely_fills(coarse: np.ndarray) -> list[np.ndarray]:
    """The darkest colour, the brightest and the corners', where a run of pixels has it."""
    colours = coarse.reshape(len(coarse), -1)
    brightness = colours.sum(axis=0, dtype=float)
    corners = np.ravel_multi_index(np.ix_(*([0, side - 1] for side in coarse.shape[1:])), coarse.shape[1:]).ravel()
    fills = []
    for index in {brightness[i]: i for i in (brightness.argmin(), brightness.argmax(), *corners)}.values():
        same = (brightness == brightness[index]).reshape(coarse.shape[1:])
        faces = [same.take(end, axis) for axis in range(same.ndim) for end in (0, -1)]
        runs = [face[..., 2:] & face[..., 1:-1] & face[..., :-2] for face in faces]
        if sum(run.mean() for run in runs if run.size) > 0.15 or (index == brightness.argmin() and same.mean() > 0.02):
            fills.append(colours[:, index])
    return fills


def _outer_parts(filled: np.ndarray, dark: bool) -> np.ndarray:
    """The sizeable parts that touch the frame and, if ``dark``, a mosaic's missing tiles."""
    labels, count = ndimage.label(filled)
    areas = np.bincount(labels.ravel())
    keep = np.zeros(count + 1, bool)
    for axis in range(labels.ndim):
        keep[labels.take([0, -1], axis)] = True
    keep &= areas >= 0.1 * filled.size / max(filled.shape)
    if dark:
        keep |= areas >= 0.02 * filled.size
    keep[0] = False
    return keep[labels]


def _straightness(margin: np.ndarray, cell: np.ndarray) -> complex:
    """The mean of the edges' directions times four: size 1 for a rectangle and 0 for a disc, real if upright."""
    smooth = ndimage.gaussian_filter(margin.astype(np.float32), 1.2, mode="nearest")
    edge = (smooth > 0.1) & (smooth < 0.9)
    if edge.sum() < 0.5 * margin.size / max(margin.shape):
        return 0
    slopes = {a: np.gradient(smooth, cell[a], axis=a)[edge] for a in range(margin.ndim) if margin.shape[a] > 1}
    total = sum((slope**2).sum() for slope in slopes.values())
    means = []
    for one, other in itertools.combinations(slopes.values(), 2):
        weights = one**2 + other**2
        if weights.sum() > 0.1 * total:
            means.append(complex((weights * np.exp(4j * np.arctan2(one, other))).sum() / weights.sum()))
    return min(means, key=lambda mean: (abs(mean) > LEAST_STRAIGHTNESS, mean.real), default=0)


def _frames_an_image(margin: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether the rest is in pieces large enough to be images, and not square objects on an even background."""
    areas = np.bincount(ndimage.label(~margin)[0].ravel())[1:] * math.prod(shape) / margin.size
    smallest = math.prod(min(SMALLEST_CONTENT, side / 2) for side in shape)
    return areas[areas >= smallest].sum() > 0.9 * areas.sum()


def _patches(pixels: np.ndarray, places: list[np.ndarray], margin: _Margin, outside: np.ndarray) -> Iterator[Patch]:
    """Paint one margin with the background of what is not ``outside``."""
    shape, colour, fringe = pixels.shape[1:], margin.colour, margin.fringe
    grids = (np.ix_(np.arange(len(pixels)), *places[:-1], places[-1] - shift) for shift in (0, 1))
    coarse, shifted = (pixels[grid].astype(np.float32) for grid in grids)
    content, beside = coarse[:, ~outside], shifted[:, ~outside]
    if not content.size or np.mean(content != beside) < 0.05:  # A drawing.
        return
    # Pairs of pixels set the levels, since stuck ones are still there.
    low = np.percentile(np.maximum(content, beside), 0.5, axis=1)
    high = np.percentile(np.minimum(content, beside), 99.9, axis=1)
    noise = np.array([noise_of(*pair) for pair in zip(content, beside, strict=True)])
    background = _background(coarse, ~outside, max(0.1 * (high - low).sum(), STANDS_OUT * noise.sum()))
    if margin.cells.mean() < 0.2 and (np.abs(background[:, margin.cells].T - colour) < 0.1 * (high - low)).all():
        return  # It passes for background as it is.
    # Whatever lies well beyond the content's values, on the fill's side, is fill that was blurred or compressed.
    gap = np.maximum(low - colour, colour - high)
    slack = np.minimum(gap - 0.1 * (high - low), 0.95 * gap).clip(0)
    cells = [np.linspace(0, n - 1, side).round().astype(int) for n, side in zip(outside.shape, shape, strict=True)]
    random = np.random.default_rng(0)
    for band in bands(shape):
        start = max(0, band.start - fringe)
        wider = slice(start, band.stop + fringe)
        mask = _enlarged(outside, [cells[0][wider], *cells[1:]])
        if not mask.any():
            continue
        for plane, value, allowed in zip(pixels[:, wider], colour.tolist(), slack.tolist(), strict=True):
            mask &= (plane >= value - allowed) & (plane <= value + allowed)
        mask = ndimage.maximum_filter(mask, 2 * fringe + 1)[band.start - start : band.stop - start]
        # With the content's own noise, the margin leaves the image's levels as they were.
        grain = random.standard_normal(np.count_nonzero(mask), np.float32)
        for channel, plane in enumerate(background):
            values = _enlarged(plane, [cells[0][band], *cells[1:]])[mask] + noise[channel] * grain
            values = values.clip(content[channel].min(), content[channel].max())
            yield Patch((channel, band), (mask,), values if pixels.dtype.kind == "f" else values.round())


def _enlarged(coarse: np.ndarray, cells: list[np.ndarray]) -> np.ndarray:
    for axis, index in enumerate(cells):
        coarse = coarse.take(index, axis)
    return coarse


def _background(coarse: np.ndarray, content: np.ndarray, tolerance: float) -> np.ndarray:
    """The content's empty background, carried on smoothly, since a step would show where the lighting is uneven."""
    brightness = coarse.sum(axis=0)
    ordered = np.sort(brightness[content])
    quarter = len(ordered) // 4
    commonest = ordered[(ordered[quarter:] - ordered[: len(ordered) - quarter]).argmin() + quarter // 2]
    empty = content & (np.abs(brightness - commonest) <= tolerance)
    nearest = ndimage.distance_transform_edt(~empty, return_distances=False, return_indices=True)
    return ndimage.gaussian_filter(coarse[:, *nearest], 3, axes=range(1, coarse.ndim))
