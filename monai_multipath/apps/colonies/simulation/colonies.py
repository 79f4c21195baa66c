"""Painting synthetic colonies, lawns and streaks."""

import numpy as np
from scipy import ndimage

from ....io.annotations.masks import UNRESOLVED
from ....utils.synthetic import soft_step
from .canvas import Canvas, smooth
from .placing import add_labels, fused, territories

PIGMENTS = np.array([(0.72, 0.25, 0.2), (0.35, 0.55, 0.75), (0.3, 0.27, 0.25)], np.float32)
"""What red yeast, X-gal and a sulphide leave of a colony's colour."""
USUAL_COLOURS = np.array(
    [(0.93, 0.92, 0.88), (0.9, 0.85, 0.65), (0.85, 0.7, 0.25), (0.75, 0.75, 0.78), (0.8, 0.75, 0.6), (0.6, 0.1, 0.3),
     (0.1, 0.3, 0.55), (0.1, 0.5, 0.5), (0.08, 0.08, 0.08), (0.75, 0.15, 0.15), (0.5, 0.4, 0.1)]
)  # fmt: skip


def colony_colour(canvas: Canvas, agar: np.ndarray, radius: float, stark: bool = False) -> np.ndarray:
    """Choose a colour from barely visible to stark. Small colonies need more contrast to be seen at all.

    Args:
        canvas: the window, which keeps the least contrast and radius so far.
        agar: the agar's RGB colour.
        radius: the usual colony's, in pixels.
        stark: choose only colours that are plain to see.

    Returns:
        An RGB colour.
    """
    random = canvas.random
    if canvas.chance(0.4):
        towards = USUAL_COLOURS[random.integers(5 if canvas.chance(0.7) else len(USUAL_COLOURS))] - agar
    elif canvas.chance(0.55 * agar.mean() / 0.5):
        towards = -agar * (random.uniform(0.1, 0.6) + np.array([0, 0.2, 0.4]) * random.random())  # Lit from behind.
    else:
        towards = (1 - agar) * random.uniform(0.3, 0.8) * np.array([1, 0.95, random.uniform(0.3, 1)])
    towards = towards + random.normal(0, 0.025, 3)
    full = max(float(np.abs(towards).max()), 1e-3)
    faintest = min(0.03 + 0.2 / radius, 0.25)
    contrast = canvas.between(faintest, 0.25) if canvas.chance(0.45) else max(full, 2 * faintest)
    contrast = max(contrast, 0.25 * stark)
    canvas.faintest, canvas.smallest = min(canvas.faintest, contrast), min(canvas.smallest, radius)
    return (agar + towards * contrast / full).astype(np.float32)


def grow_species(
    canvas: Canvas,
    labels: np.ndarray,
    colonies: np.ndarray,
    colour: np.ndarray,
    agar: np.ndarray,
    is_round: bool = False,
) -> None:
    """Paint colonies that share one look, and label them.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        colonies: each colony's row, column and radius in pixels.
        colour: RGB, from 0 to 1.
        agar: the agar's RGB colour.
        is_round: make each a true disc, so that even a slightly oblong shape is two colonies.
    """
    random, chance = canvas.random, canvas.chance
    radius = float(np.median(colonies[:, 2]))
    is_round = is_round or (radius < 3.5 and chance(0.8))  # What is tiny and irregular is mostly dust.
    ragged = random.uniform(0.03, 0.12) if not is_round and chance(0.45) else 0.012
    ids, down, across, size = territories(
        canvas, colonies, ragged, oblong=not is_round and radius < 12 and chance(0.12)
    )
    out = np.sqrt(down**2 + across**2)
    sideways = down, across
    if radius > 3 and chance(0.5):
        out, sideways = fused(out, size, radius * random.uniform(0.12, 0.4))
    inside = out < 1  # Without the fringe, whose gaps would dent the depth map.
    if radius > 8 and chance(0.4):
        out += canvas.between(0.01, 0.1) * canvas.clouds(canvas.between(2, radius / 1.5))
    if radius > 12 and chance(0.12):  # Filaments, as of a mould or a rhizoid bacillus.
        rays = random.standard_normal(512, np.float32)[
            (np.arctan2(down, across) * radius / 2 + 37 * ids).astype(int) % 512
        ]
        out *= 1 + canvas.between(0.04, 0.2) * smooth(rays, 0.7)
    beyond = (out - 1) * size
    softness = max(0.5, radius * canvas.between(0.03, 0.22)) if chance(0.45) else 0.6
    cover = soft_step(-beyond, softness)
    dome = np.sqrt((1 - out**2).clip(0))
    contrast = float(np.abs(colour - agar).max())
    facing = sideways[0] * float(np.sin(canvas.light)) + sideways[1] * float(np.cos(canvas.light))

    if chance(0.15):  # Haemolysis or an indicator's colour change.
        halo = soft_step(random.uniform(1.3, 2) - out, random.uniform(0.05, 0.4))
        canvas.pixels += halo[..., None] * (random.normal(0, 0.3) + random.normal(0, 0.12, 3)).astype("f") * contrast
    if chance(0.35):
        shift = radius * random.uniform(0.05, 0.4) * np.array([np.sin(canvas.light), np.cos(canvas.light)])
        shadow = ndimage.shift(cover, -np.rint(shift), order=0)
        canvas.shade(-min(0.4, contrast * random.uniform(0.2, 1)) * ndimage.uniform_filter(shadow, 2 + int(radius / 3)))

    thickness = 1 - random.uniform(0, 0.8) * (1 - dome ** random.uniform(1, 3)) if chance(0.6) else np.ones_like(out)
    if chance(0.3):  # A dense or sunken centre.
        thickness += random.uniform(-0.5, 0.7) * soft_step(random.uniform(0.15, 0.65) - out, random.uniform(0.05, 0.3))
    if chance(0.25):
        thickness += random.uniform(-0.4, 0.8) * np.exp(
            -(((out - random.uniform(0.6, 0.95)) / random.uniform(0.08, 0.2)) ** 2)
        )
    if chance(0.35):
        thickness *= 1 + canvas.between(0.03, 0.2) * canvas.clouds(canvas.between(1.5, 8))
    if radius > 10 and chance(0.15):  # Wrinkles, or folds that run outwards.
        folds = np.cos(int(random.integers(5, 20)) * np.arctan2(down, across) + ids) * out.clip(max=1)
        wrinkles = np.abs(canvas.clouds(canvas.between(3, radius / 2))) - 0.8
        thickness *= 1 + canvas.between(0.05, 0.35) * (wrinkles + chance(0.5) * folds / 2)
    if radius > 8 and chance(0.15):  # A thin skirt round a dense middle.
        thickness *= 1 - random.uniform(0.3, 0.7) * soft_step(
            out - random.uniform(0.35, 0.8), random.uniform(0.04, 0.2)
        )
    thickness *= random.uniform(0.8, 1.15, len(colonies) + 1).astype("f")[ids]
    thickness = ndimage.gaussian_filter(thickness, min(3, radius * random.uniform(0, 0.12)), truncate=2)
    if chance(0.3):
        pigment = PIGMENTS[random.choice(3, p=[0.6, 0.25, 0.15])] ** canvas.between(0.7, 2)
        second = colony_colour(canvas, agar, radius, True) if chance(0.4) else colour * pigment
        colour = colour + (second - colour) * _pigmented(canvas, ids, down, across, radius)[..., None]
    elif radius < 14 and chance(0.08):  # Clear as dew, and seen by its relief and its glints.
        thickness *= random.uniform(0.25, 0.6)
    # Print and pen show through a translucent colony.
    under = canvas.pixels * (colour + 0.05) / (agar + 0.05) if chance(0.55) else colour
    canvas.pixels += (under - canvas.pixels) * (cover * thickness)[..., None]
    if chance(0.6):
        relief = min(0.35, contrast + 0.02)
        canvas.shade(cover * relief * (random.uniform(0, 0.8) * facing - random.uniform(0, 0.8) * (1 - dome) ** 2))
    if chance(0.5):
        canvas.paint(
            1.0, cover * _glints(canvas, *sideways, size) * min(1, contrast * canvas.between(1, 6 + radius / 2))
        )
    add_labels(labels, ids, inside)


def _pigmented(canvas: Canvas, ids: np.ndarray, down: np.ndarray, across: np.ndarray, radius: float) -> np.ndarray:
    """Where a second colour shows: in whole colonies, in their centres or, as yeast can have it, in sectors."""
    random, count, out = canvas.random, ids.max() + 1, np.sqrt(down**2 + across**2)
    level = random.normal(random.normal(0, 0.5), 1, count).astype(np.float32)[ids]
    if radius < 6 or canvas.chance(0.25):
        return soft_step(level, canvas.between(0.1, 1))
    if canvas.chance(0.3):
        return soft_step(random.uniform(0.3, 0.8) + 0.15 * level - out, canvas.between(0.05, 0.3))
    phase, lobes, wedges = (
        values.astype(np.float32)[ids]
        for values in (random.uniform(0, 7, count), random.integers(1, 3, count), random.integers(3, 8, count))
    )
    angle = np.arctan2(down, across) + random.uniform(0, 0.25) * canvas.clouds(radius / 2)
    pattern = np.cos(lobes * angle + phase) + random.random() * np.cos(wedges * angle + 5 * phase)
    # Sectors start a little way out, and the young rim has no pigment yet.
    sectors = soft_step(pattern * (out / random.uniform(0.05, 0.6)).clip(max=1) + 0.7 * level, canvas.between(0.1, 0.5))
    return sectors * soft_step(random.uniform(0.8, 1.3) - out, 0.15)


def grow_matt(canvas: Canvas, labels: np.ndarray, colonies: np.ndarray, colour: np.ndarray) -> None:
    """Paint colonies as a light box or a scanner shows them: flat, and flowing together without a seam.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        colonies: each colony's row, column and radius in pixels.
        colour: RGB, from 0 to 1.
    """
    random, radius = canvas.random, float(np.median(colonies[:, 2]))
    ids, down, across, size = territories(canvas, colonies, canvas.between(0.005, 0.02))
    out = np.sqrt(down**2 + across**2)
    cover = soft_step((1 - out) * size, 0.6)
    cover = np.maximum(cover, soft_step(smooth(cover, radius * random.uniform(0.05, 0.3)) - 0.55, 0.1))
    thickness = 1 - random.uniform(0, 0.6) * (1 - smooth(cover, radius * random.uniform(0.15, 0.5)))
    thickness *= (size / radius).clip(max=1.2) ** random.uniform(0, 0.8)  # Small ones are paler.
    canvas.paint(colour, smooth(cover * thickness, radius * random.uniform(0, 0.15)))
    add_labels(labels, ids, out < 1)


def grow_strays(canvas: Canvas, labels: np.ndarray, agar: np.ndarray) -> None:
    """Paint a few small colonies of another kind, many of them on print, at the wall or against larger colonies.

    Without them, the network learns that colonies come in crowds, and that whatever lies in clutter is clutter.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        agar: the agar's RGB colour.
    """
    random, radius = canvas.random, canvas.between(0.28, 1.1) * canvas.mm * canvas.coarseness**0.5
    colonies = np.zeros((0, 3))
    for _ in range(random.integers(1, 7)):
        size, places = radius * canvas.between(0.8, 1.25), random.integers(canvas.side, size=(random.choice([1, 8]), 2))
        boxes = [tuple(slice(max(0, int(at - size)), int(at + size) + 1) for at in place) for place in places]
        place, box = max(zip(places, boxes, strict=True), key=lambda each: canvas.pixels[each[1]][..., 1].std())
        is_free = not labels[*place] and np.mean(labels[box] != 0) < 0.4
        is_apart = (np.hypot(*(colonies[:, :2] - place).T) > 2 * size).all()
        if is_free and is_apart and canvas.radius[*place] < min(0.97, canvas.agar_edge + 0.04):
            colonies = np.vstack([colonies, (*place, size)])
    if len(colonies) and canvas.chance(0.5):
        grow_matt(canvas, labels, colonies, colony_colour(canvas, agar, radius))
    elif len(colonies):
        grow_species(canvas, labels, colonies, colony_colour(canvas, agar, radius), agar, is_round=True)


def _glints(canvas: Canvas, down: np.ndarray, across: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Lamps mirrored in the dome: spots, streaks or a ring light."""
    random = canvas.random
    width = np.maximum(random.uniform(0.05, 0.18), 0.6 / size)
    if canvas.chance(0.15):
        return np.exp(-(((np.sqrt(down**2 + across**2) - random.uniform(0.3, 0.7)) / width) ** 2))
    glints = np.zeros_like(down)
    for angle in canvas.light + np.array([0, *random.uniform(0, 2 * np.pi, random.choice([0, 0, 1, 3]))]):
        sine, cosine = float(np.sin(angle)), float(np.cos(angle))
        along, beside = down * sine + across * cosine - random.uniform(0.1, 0.97), down * cosine - across * sine
        glints += np.exp(-((along / canvas.between(0.7, 2)) ** 2 + (beside / canvas.between(0.7, 2.5)) ** 2) / width**2)
    return glints


def grow_lawn(canvas: Canvas, labels: np.ndarray, colour: np.ndarray, label: int) -> None:
    """Paint confluent growth: a grainy sheet with scalloped edges and gaps.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        colour: RGB, from 0 to 1.
        label: the value that its pixels get.
    """
    random, grain = canvas.random, canvas.between(4.5, 14)
    field = canvas.clouds(canvas.between(5, 25) * canvas.mm) + random.uniform(0.05, 0.5) * canvas.clouds(grain)
    cover = soft_step(field + random.uniform(-0.2, 1.6), 0.05) * soft_step(canvas.agar_edge - canvas.radius, 0.003)
    texture = random.uniform(0.1, 0.35) * np.abs(canvas.clouds(grain))
    canvas.paint(colour, cover * (1 - texture))
    labels[cover > 0.5] = label


def grow_streaks(canvas: Canvas, labels: np.ndarray, agar: np.ndarray) -> None:
    """Paint growth along the strokes of a loop, whose colonies are too close to count.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        agar: the agar's RGB colour.
    """
    random, radius = canvas.random, canvas.between(0.25, 1.2) * canvas.mm
    heading, places = random.uniform(0, 7), []
    for _ in range(random.integers(1, 4)):
        steps = np.arange(-canvas.side, canvas.side, radius * random.uniform(0.5, 1))
        line = complex(*canvas.somewhere()) + steps * np.exp(1j * (heading + random.normal(0, 0.15)))
        places.append(np.c_[line.real, line.imag] + random.normal(0, 0.25 * radius, (len(line), 2)))
    centres = np.concatenate(places)
    centres = centres[((centres > 0) & (centres < canvas.side - 1)).all(axis=1)]
    centres = centres[canvas.radius[tuple(centres.T.astype(int))] < canvas.agar_edge]
    if len(centres):
        grown, colonies = np.zeros_like(labels), np.c_[centres, radius * random.uniform(0.75, 1.2, len(centres))]
        grow_matt(canvas, grown, colonies, colony_colour(canvas, agar, radius, stark=canvas.chance(0.5)))
        labels[grown > 0] = UNRESOLVED
