"""Growth other than ordinary colonies: dyed spots, plaques, stained cell colonies, spreading colonies and drops."""

import numpy as np
from PIL import ImageFont

from ....io.annotations.masks import UNRESOLVED
from ....utils.synthetic import soft_step
from .canvas import Canvas, smooth
from .colonies import colony_colour, grow_matt
from .media import STAINS
from .placing import AGAR_MM2, add_labels, fused, scatter, territories

DYES = np.array(
    [(0.75, 0.2, 0.35), (0.85, 0.4, 0.6), (0.7, 0.12, 0.15), (0.45, 0.2, 0.55), (0.15, 0.3, 0.7), (0.12, 0.5, 0.6),
     (0.1, 0.14, 0.38), (0.2, 0.16, 0.13), (0.9, 0.65, 0.12), (0.2, 0.55, 0.3)]
)  # fmt: skip
"""The colours that chromogenic substrates and indicators give on white."""
DYE_SHARES = (0.2, 0.14, 0.08, 0.12, 0.16, 0.1, 0.08, 0.05, 0.03, 0.04)
MOST_OBJECTS = 1800


def grow_dyed(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Paint flat spots of one to three dyes, each of which seeps into a halo that is not part of the colony.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    random, radius = canvas.random, canvas.between(2.5 * canvas.coarseness, 30)
    colonies = _scattered(canvas, radius, 0.25, spread=random.uniform(0.15, 0.6), closeness=1.5)
    ids, down, across, size = territories(canvas, colonies, canvas.between(0.015, 0.12), oblong=canvas.chance(0.15))
    out = np.hypot(down, across)
    frayed = out * (1 + canvas.between(0.02, 0.2) * canvas.clouds(canvas.between(2, max(3, radius))))
    soaked = (1 - random.uniform(0, 6) * canvas.texture).clip(0.3)
    dyes = random.choice(len(DYES), random.integers(1, 4), p=DYE_SHARES)
    dye_of = random.choice(len(dyes), len(colonies) + 1, p=random.dirichlet(np.full(len(dyes), 1.5)))
    if canvas.chance(0.4):  # Each organism has its own size.
        dye_of[1:] = np.sort(dye_of[1:])[np.argsort(np.argsort(colonies[:, 2]))]
    # A spot must stand out from the fabric, and a small one more so.
    faintest = min(0.6, 0.08 + 0.5 / radius + 3 * float(canvas.texture.std())) / min(1, 2 * medium.mean())
    for index, dye in enumerate(dyes):
        strengths = canvas.between(faintest, max(2.6, faintest)) * np.exp(random.normal(0, 0.3, len(dye_of)))
        edge = np.maximum(canvas.between(0.06, 0.5), 0.7 / size)
        dense = 1 + random.uniform(0, 1.5) * canvas.chance(0.6) * soft_step(random.uniform(0.2, 0.6) - frayed, 0.25)
        core = (strengths.clip(faintest) * (dye_of == index)).astype("f")[ids] * soft_step((1 - frayed) / edge, 1)
        core *= dense / dense.max()
        if canvas.chance(0.75):
            reach = canvas.between(0.5, 2.5)
            halo = smooth(core, min(30, reach * radius))
            halo *= 1 + canvas.between(0.02, 0.25) * canvas.clouds(canvas.between(3, 3 + 2 * radius))
            core = core + halo * canvas.between(0.25, 1.5) * reach**1.5
        absorbance = -np.log((DYES[dye] + random.normal(0, 0.06, 3)).clip(0.05, 0.97)).astype(np.float32)
        canvas.pixels *= np.exp(-(core * soaked)[..., None] * absorbance / absorbance.max() * 1.3)
        canvas.faintest = min(canvas.faintest, float(np.median(strengths) * medium.mean()))
    if canvas.chance(0.2):  # On a filter or on agar they are raised and wet.
        glints = np.exp(-(((down - 0.4 * np.sin(canvas.light)) ** 2 + (across - 0.4 * np.cos(canvas.light)) ** 2) * 25))
        canvas.paint(1.0, (glints * canvas.between(0.2, 1)).astype(np.float32))
    canvas.smallest = min(canvas.smallest, radius / 2)
    add_labels(labels, ids, out < 1)


def clear_plaques(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Clear plaques in a lawn. They flow together without a seam, and many have a turbid halo or a bull's eye.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    random, radius = canvas.random, canvas.between(2.5 * canvas.coarseness, 45)
    has_ring = radius > 9 and canvas.chance(0.45)
    colonies = _scattered(canvas, radius, 0.5, spread=random.uniform(0.05, 0.55), closeness=0.6 if has_ring else 1)
    ids, down, across, size = territories(canvas, colonies, canvas.between(0.008, 0.07))
    out = np.hypot(down, across)
    frayed = out * (1 + canvas.between(0.005, 0.1) * canvas.clouds(canvas.between(2, max(3, radius / 2))))
    clear = soft_step((1 - frayed) * size, max(0.7, radius * canvas.between(0.02, 0.15 if has_ring else 0.4)))
    if has_ring:
        core = soft_step(random.uniform(0.22, 0.55) - frayed, canvas.between(0.05, 0.25))
        clear *= (turbid := random.uniform(0.25, 0.7)) + (1 - turbid) * core
        clear *= 1 + random.uniform(-0.15, 0.15) * np.cos(frayed * random.uniform(8, 16))
    elif canvas.chance(0.25):  # Resistant cells grow again in the middle.
        clear *= 1 - random.uniform(0.2, 0.6) * soft_step(random.uniform(0.15, 0.5) - frayed, 0.15)
    elif canvas.chance(0.35):
        clear = np.maximum(clear, random.uniform(0.1, 0.35) * soft_step(random.uniform(1.3, 1.9) - frayed, 0.3))
    clear = smooth(clear * _each(canvas, ids, random.uniform(0.5, 0.9), 1.1), random.uniform(0.4, 1) + radius / 15)
    faintest = min(0.2, 0.022 + 0.15 / radius + float(canvas.texture.std() * medium.mean()))
    contrast = canvas.between(faintest, max(0.4, 1.5 * faintest)) * (-1 if canvas.chance(0.7) else 1)
    bare = (medium + contrast * (1 + random.normal(0, 0.2, 3))).clip(0.01, 1)
    # The lawn's grain goes, but what lies under the dish shows through.
    under = canvas.pixels / (1 + canvas.texture)[..., None] * ((bare + 0.05) / (medium + 0.05)).astype(np.float32)
    canvas.paint(under if canvas.chance(0.6) else bare, clear)
    canvas.faintest, canvas.smallest = min(canvas.faintest, abs(contrast)), min(canvas.smallest, radius)
    add_labels(labels, ids, out < 1)


def clear_stained_plaques(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Tear ragged holes in a stained monolayer, some with a darker border of dying cells.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    cover, radius = _ragged_patches(canvas, labels)
    border = smooth(cover, 1 + radius / 5) * (1 - cover)
    canvas.shade(-canvas.random.uniform(0, 0.7) * canvas.chance(0.4) * border)
    canvas.paint(min(1, medium.max() + canvas.between(0.1, 0.4)), cover * canvas.random.uniform(0.5, 1))


def grow_stained(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Paint the stained colonies of a clonogenic assay, among single cells that do not count.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    random, (cover, radius) = canvas.random, _ragged_patches(canvas, labels)
    cells = (canvas.clouds(canvas.between(1.5, 2.5)) - random.uniform(1.8, 3.5)).clip(0, 0.5) * min(1, radius / 12)
    stain = (STAINS[random.integers(len(STAINS))] + random.normal(0, 0.04, 3)).clip(0.05, 0.95).astype(np.float32)
    canvas.pixels *= stain ** (canvas.between(0.4, 2) * (cover + cells / 2))[..., None]


def grow_spreading(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Paint large, thin colonies that run into each other, where each keeps a denser centre or a ring.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    random, radius = canvas.random, canvas.between(11, 65)
    has_centre = canvas.chance(0.75)
    colonies = _scattered(canvas, radius, 1.1, random.uniform(0.08, 0.35), closeness=0.6 if has_centre else 0.9)
    ids, down, across, size = territories(canvas, colonies, canvas.between(0.01, 0.08))
    from_centre = np.hypot(down, across)
    out, slopes = fused(from_centre, size, radius * random.uniform(0.05, 0.3))
    frayed = out * (1 + canvas.between(0.005, 0.07) * canvas.clouds(canvas.between(3, radius / 1.5)))
    cover = soft_step((1 - frayed) * size, radius * canvas.between(0.02, 0.2))
    thickness = 1 - random.uniform(0, 0.7) * frayed.clip(max=1) ** random.uniform(1, 3)
    if has_centre:
        width = random.uniform(0.08, 0.55) * _each(canvas, ids, 0.75, 1.25)
        centre = soft_step(width - from_centre - (frayed - out), canvas.between(0.04, 0.3)) * _each(
            canvas, ids, 0.6, 1.2
        )
        thickness += centre * (canvas.between(0.2, 1.8) if canvas.chance(0.75) else -random.uniform(0.2, 0.6))
    if canvas.chance(0.2):  # Rings of growth.
        thickness *= 1 + canvas.between(0.04, 0.25) * np.cos(frayed * random.uniform(6, 20))
    if canvas.chance(0.35):  # Light from one side shows the edge.
        facing = slopes[0] * float(np.sin(canvas.light)) + slopes[1] * float(np.cos(canvas.light))
        thickness += canvas.between(0.2, 1.5) * facing * out.clip(max=1) ** random.uniform(0, 8)
    if canvas.chance(0.35):  # A dense margin follows the outline of the whole patch.
        margin = 1 - smooth(cover, radius * random.uniform(0.08, 0.25))
        thickness += canvas.between(0.5, 3) * margin
    if canvas.chance(0.3):
        seams = np.any(np.gradient(ids), axis=0)
        thickness *= 1 - random.uniform(-0.3, 1) * smooth(seams.astype("f"), canvas.between(1, 3))
    thickness *= 1 + canvas.between(0.02, 0.2) * canvas.clouds(canvas.between(2, 10))
    # Neighbours differ little, or the step between them would give every border away.
    thickness = smooth(thickness * _each(canvas, ids, 1 - canvas.between(0.01, 0.35), 1), radius / 20)
    towards = colony_colour(canvas, medium, radius) - medium
    grain = float(np.median(np.abs(np.diff(canvas.pixels[..., 1]))))
    contrast = canvas.between(min(0.03 + 1.5 * grain, 0.2), 0.3)
    tint = (towards * contrast / max(1e-3, np.abs(towards).max()) / (medium + 0.05)).astype(np.float32)
    canvas.pixels += (canvas.pixels + 0.05) * tint * (cover * thickness)[..., None].astype(np.float32)
    canvas.faintest = min(canvas.faintest, contrast)
    add_labels(labels, ids, out < 1)


def grow_drop(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Paint a drop whose colonies have run together into a patch with a scalloped edge, which cannot be counted.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    random, radius, reach = canvas.random, canvas.between(3, 8), canvas.between(2.5, 6) * canvas.mm
    count, centre = round(canvas.between(4, 8) * reach / radius), complex(*canvas.somewhere())
    places = centre + (reach + radius * random.normal(0, 0.4, count)) * np.exp(7j * random.random(count))
    # The middle has no gaps, or the network would give up on every clump of colonies.
    colonies = np.c_[places.real, places.imag, radius * random.uniform(0.8, 1.3, count)]
    colonies = np.vstack([[centre.real, centre.imag, reach], colonies])
    grown = np.zeros_like(labels)
    grow_matt(canvas, grown, colonies, colony_colour(canvas, medium, radius, stark=canvas.chance(0.5)))
    labels[grown > 0] = UNRESOLVED


def place_disc(canvas: Canvas, labels: np.ndarray, medium: np.ndarray) -> None:
    """Put an antibiotic's lettered paper disc on a lawn, in its clear zone. Like a drop, it is seen but not counted.

    Args:
        canvas: the window to paint on.
        labels: the label image, to which the new objects are added in place.
        medium: the medium's median RGB colour.
    """
    random, radius, (row, column) = canvas.random, canvas.between(2.2, 3.6) * canvas.mm, canvas.somewhere()
    row, column = np.clip([row, column], 0.6 * radius, canvas.side - 0.6 * radius)
    out = np.hypot(canvas.rows - row, canvas.columns - column) / radius
    zone = soft_step(canvas.between(1.1, 5) - out, canvas.between(0.03, 0.3))
    canvas.paint(medium * random.uniform(0.35, 1.1), zone)
    canvas.paint(random.uniform(0.7, 0.97) + random.normal(0, 0.025, 3), soft_step((1 - out) * radius, 1))
    text = "".join(random.choice(list("ACEFGKMNPRSTVXZ"), random.integers(1, 4))) + f"\n{random.integers(1, 60)}"
    font, bold = ImageFont.load_default(int(radius * random.uniform(0.9, 1.4))), int(random.integers(3))
    letters = canvas.sketch(
        lambda pen: pen.text((2 * column, 2 * row), text, 255, font, "mm", align="center", stroke_width=bold),
        canvas.between(0.5, 1.5),
    )
    canvas.paint(0.1, letters * (out < 0.9) * random.uniform(0.4, 1))
    labels[out < 1] = UNRESOLVED


def _each(canvas: Canvas, ids: np.ndarray, low: float, high: float) -> np.ndarray:
    """A uniform random value for each object, at its pixels."""
    return canvas.random.uniform(low, high, ids.max() + 1).astype(np.float32)[ids]


def _scattered(canvas: Canvas, radius: float, most_cover: float, spread: float, closeness: float = 1) -> np.ndarray:
    """Place objects that cover up to a share of the plate. All but the smallest may be alone on it."""
    most = min(MOST_OBJECTS, most_cover * AGAR_MM2 * canvas.mm**2 / (np.pi * radius**2))
    least = min(20, most / 3) if radius > 4 and canvas.chance(0.4) else most / 5
    return scatter(canvas, radius, canvas.between(least, most), True, spread, closeness)


def _ragged_patches(canvas: Canvas, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Label patches of cells with frayed edges. Returns how densely they cover each pixel, and their usual radius."""
    random, radius = canvas.random, canvas.between(4 * canvas.coarseness, 38)
    colonies = _scattered(canvas, radius, 0.35, spread=random.uniform(0.15, 0.5))
    ids, down, across, _ = territories(canvas, colonies, canvas.between(0.03, 0.16), oblong=canvas.chance(0.15))
    out = np.hypot(down, across)
    grain = canvas.clouds(canvas.between(1.5, 4)) + random.random() * canvas.clouds(max(3, radius / 2))
    cover = soft_step(1 - out + canvas.between(0.04, 0.22) * grain, canvas.between(0.08, 0.4))
    cover *= (1 - random.uniform(0, 0.6) * out.clip(max=1)) * (1 + canvas.between(0.03, 0.25) * grain)
    canvas.faintest, canvas.smallest = min(canvas.faintest, 0.2), min(canvas.smallest, radius)
    add_labels(labels, ids, out < 1)
    return (cover * random.uniform(0.55, 1.1, len(colonies) + 1)[ids]).clip(0).astype(np.float32), radius
