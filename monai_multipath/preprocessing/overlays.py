"""Scale bars and text that were burnt into an image: sharp strokes in a channel's brightest or darkest value."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph

from .intensity import thinned
from .patches import Bulk, Patch, Points, Window, outlines_beyond, painted_over, values_around, windows_around

# How far a pixel is from the background (0) towards the ink (1).
SOLID, SMOOTHED = 0.96, 0.5
LARGEST_WINDOW = 4_000_000
SHORTEST_BAR = 16
SMALLEST_LETTER = 6
CROSS = np.array([(0, -2), (0, 2), (-2, 0), (2, 0)])


def overlay_patches(pixels: np.ndarray, channel: int, bulk: Bulk, sign: int) -> Iterator[Patch]:
    """Yield patches that paint out, in all channels, the bars and text that show in one channel.

    They are in its brightest value, or in its darkest if ``sign`` is -1.
    """
    for index in np.ndindex(pixels.shape[1:-2]):
        plane = pixels[channel][index]
        ink = float(plane.max() if sign > 0 else plane.min())
        if sign * (ink - bulk.middle) > 15 * bulk.noise:
            for window, mask in _overlays(plane, ink, bulk.middle, bulk.noise):
                yield painted_over(pixels, (slice(None), *index, *window), mask)


def _overlays(plane: np.ndarray, ink: float, background: float, noise: float) -> list[tuple[Window, np.ndarray]]:
    def inkiness(values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float32) - background) / (ink - background)

    if np.mean(inkiness(thinned(plane[None], 4000)) > SOLID) > 0.4:
        return []
    edges: list[Points] = []
    for rows, columns in outlines_beyond(plane, background + SOLID * (ink - background), 1 if ink > background else -1):
        sharp = inkiness(values_around(plane, (rows, columns), CROSS)).min(axis=1) < 0.25
        edges.append((rows[sharp], columns[sharp]))
    if sum(len(rows) for rows, _ in edges) < SHORTEST_BAR:
        return []
    found, strokes, explained = [], 0, 0
    for window in windows_around(edges, plane.shape):
        if plane[window].size > LARGEST_WINDOW:
            continue
        part = inkiness(plane[window])
        solid = part > SOLID
        thin = solid & ~_blobs(solid)
        bars, lines = _bars_and_lines(part, [solid, part > SMOOTHED, *([thin] if (thin != solid).any() else [])])
        boxed = np.zeros(part.shape, bool)
        for box in bars + lines:
            boxed[box] = True
        sharp = solid & _beside(part < 0.25)
        strokes += int((sharp & (thin | boxed)).sum())
        explained += int((sharp & boxed).sum())
        found += [(window, bars, lines)] if bars or lines else []
    # Among glints or saturated rods a few look like writing by chance, and in a drawing a bar may be the object.
    has_text = any(lines for _, _, lines in found)
    labelled_bar = any(_is_label(line, bar) for _, bars, lines in found for line in lines for bar in bars)
    if not labelled_bar and (explained < 0.4 * strokes or (not has_text and _is_drawing(plane, noise))):
        return []
    masks = [(window, _ink_near(inkiness(plane[window]), bars, lines)) for window, bars, lines in found]
    return [(window, mask) for window, mask in masks if not mask.all()]


def _beside(mask: np.ndarray, distance: int = 2) -> np.ndarray:
    """The mask and its copies moved up, down, left and right."""
    grown = mask.copy()
    for ahead, behind in ((np.s_[distance:], np.s_[:-distance]), (np.s_[:, distance:], np.s_[:, :-distance])):
        grown[ahead] |= mask[behind]
        grown[behind] |= mask[ahead]
    return grown


def _blobs(mask: np.ndarray) -> np.ndarray:
    """The parts that are over 12 pixels thick, such as saturated nuclei that the writing touches."""
    outside = ~mask
    for distance in (1, 2, 3):
        outside = _beside(outside, distance)
    blobs = ~outside
    for distance in (1, 1, 2, 4):
        blobs = _beside(blobs, distance)
    return blobs


def _is_drawing(plane: np.ndarray, noise: float) -> bool:
    return noise == 0 and len(np.unique(thinned(plane[None], 20_000))) < 16


def _is_label(line: Window, bar: Window) -> bool:
    """Whether the text is centred just above or below the bar, within its length."""
    (rows, columns), (bar_rows, bar_columns) = line, bar
    gap = max(rows.start - bar_rows.stop, bar_rows.start - rows.stop)
    over_it = bar_columns.start < (columns.start + columns.stop) / 2 < bar_columns.stop
    return over_it and 0 <= gap < 2 * (rows.stop - rows.start)


def _bars_and_lines(part: np.ndarray, masks: list[np.ndarray]) -> tuple[list[Window], list[Window]]:
    """The boxes of the bars and of the lines of text that any of the masks shows."""
    inked, near_background = part > 0.75, _beside(part < 0.3)
    bars, lines = [], []
    for mask in masks:
        labels, count = ndimage.label(mask, np.ones((3, 3)))
        outline = mask & inked & _beside(~mask)
        # Ink ends within two pixels, as little that is seen through a lens does.
        edge = np.bincount(labels[outline], minlength=count + 1)
        sharp = np.bincount(labels[outline & near_background], minlength=count + 1)
        boxes, letters = ndimage.find_objects(labels), []
        for label in np.flatnonzero((sharp >= 3) & (sharp > 0.6 * edge)):
            box = boxes[label - 1]
            shape = labels[box] == label
            if _is_bar(shape) or _is_bar(shape.T) or _is_caption_box(shape):
                bars.append(box)
            elif _is_letter(shape):
                letters.append(box)
        lines += _lines_of(letters)
    return bars, lines


def _is_bar(shape: np.ndarray) -> bool:
    """Long, level, and of one cross-section but for ticks or an object that it touches."""
    height, width = shape.shape
    if width < max(SHORTEST_BAR, 3.5 * height):
        return False
    section = shape.mean(axis=1) > 0.5
    return bool(section.any() and shape[section].mean() > 0.98 and (section == shape.T).all(axis=1).mean() > 0.7)


def _is_caption_box(shape: np.ndarray) -> bool:
    """A filled rectangle with writing on it."""
    if min(shape.shape) < 2 * SMALLEST_LETTER or not 0.5 < shape.mean() < 0.97:
        return False
    return bool(shape[[0, -1]].all() and shape[:, [0, -1]].all())


def _is_letter(shape: np.ndarray) -> bool:
    """Made of strokes that are thin for its height."""
    height, width = shape.shape
    if height < SMALLEST_LETTER or width > 3 * height:
        return False
    area = np.count_nonzero(shape)
    joins = np.count_nonzero(shape[1:] & shape[:-1]) + np.count_nonzero(shape[:, 1:] & shape[:, :-1])
    perimeter = 4 * area - 2 * joins
    return bool(2 * area / perimeter < 0.22 * height)


def _lines_of(letters: list[Window]) -> list[Window]:
    """The boxes round three or more letters that stand close together on one baseline."""
    if not 3 <= len(letters) <= 1000:
        return []
    top, bottom, left, right = np.array([(r.start, r.stop, c.start, c.stop) for r, c in letters]).T
    height = bottom - top
    taller = np.maximum.outer(height, height)
    gap = np.maximum.outer(left, left) - np.minimum.outer(right, right)
    level = np.abs(np.subtract.outer(bottom, bottom)) <= 0.08 * taller
    linked = level & (gap >= -1) & (gap < 1.5 * taller) & (np.minimum.outer(height, height) > 0.6 * taller)
    count, line_of = csgraph.connected_components(linked, directed=False)
    lines = [line_of == line for line in range(count)]
    return [
        (slice(top[line].min(), bottom[line].max()), slice(left[line].min(), right[line].max()))
        for line in lines
        if line.sum() >= 3
    ]


def _ink_near(part: np.ndarray, bars: list[Window], lines: list[Window]) -> np.ndarray:
    """The bars and all strokes near them or near the lines, such as dots and units, with their smoothed fringe."""
    mask, objects = np.zeros(part.shape, bool), _blobs(part > SMOOTHED)
    reaches = [(bar, max(40, 4 * min(part[bar].shape))) for bar in bars]
    reaches += [(line, 2 * part[line].shape[0]) for line in lines]
    for box, reach in reaches:
        zone = tuple(slice(max(0, side.start - reach), side.stop + reach) for side in box)
        nearby = part[zone]
        relief = ndimage.white_tophat(nearby, max(5, reach // 8) | 1)
        strokes = (relief > np.maximum(0.35 * (1 - nearby + relief), 0.15)) & (~objects[zone] | (nearby > SOLID))
        mask[zone] |= ndimage.binary_propagation(strokes & (nearby > 0.7), np.ones((3, 3)), strokes)
    for line in lines:
        mask[line] |= part[line] > SOLID
    for bar in bars:
        mask[bar] = True
    return ndimage.maximum_filter(mask, 3)
