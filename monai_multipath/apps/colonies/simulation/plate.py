"""Composes one simulated plate, or a window onto one, and photographs it."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ....io.annotations.masks import UNKNOWN, UNRESOLVED
from ....utils.synthetic import soft_step
from . import clutter, growth, media, vessel
from .canvas import Canvas
from .colonies import colony_colour, grow_lawn, grow_matt, grow_species, grow_strays, grow_streaks
from .cut_outs import paste_cut_outs
from .placing import AGAR_MM2, scatter

MOST_COLONIES = 1500
STRAYS_CHANCE = 0.5
LEAST_CHANGE = 0.02  # Summed over the channels.
CROWDED_PATCH = 5000  # Colonies a plate, at the density that parts of a badly spread one reach.
Chances = Mapping[Callable[[Canvas], None], float]
UNDER_COLONIES: Chances = {
    clutter.add_print: 0.3,
    clutter.add_pen: 0.15,
    clutter.add_grid: 0.04,
    clutter.add_embossing: 0.3,
    clutter.add_glare: 0.05,
}
OVER_COLONIES: Chances = {
    clutter.add_scratches: 0.15,
    clutter.add_nicks: 0.15,
    clutter.add_crumbs: 0.2,
    clutter.add_grain: 0.3,
    clutter.add_sheen: 0.15,
    clutter.add_reflection: 0.12,
    clutter.add_room: 0.2,
    clutter.add_glare: 0.04,
    clutter.add_mist: 0.06,
    clutter.add_blotches: 0.18,
    clutter.add_lamps: 0.025,
    clutter.add_overlay: 0.02,
}


class Assay(NamedTuple):
    """One kind of plate.

    Attributes:
        medium: paints the medium and returns its colour.
        growth: paints and labels what grows, or ``None`` for ordinary colonies.
        share: of the training windows.
    """

    medium: Callable[[Canvas], np.ndarray]
    growth: Callable[[Canvas, np.ndarray, np.ndarray], None] | None
    share: float


SPREAD_PLATE = Assay(vessel.pour_agar, None, 0.42)
ASSAYS = (
    SPREAD_PLATE,
    Assay(vessel.pour_agar, growth.grow_spreading, 0.16),
    Assay(vessel.pour_agar, growth.grow_dyed, 0.03),
    Assay(vessel.pour_agar, growth.grow_drop, 0.015),
    Assay(media.lay_pad, growth.grow_dyed, 0.13),
    Assay(media.lay_gridded, growth.grow_dyed, 0.045),
    Assay(media.lay_gridded, None, 0.02),
    Assay(media.lay_lawn, growth.clear_plaques, 0.115),
    Assay(media.lay_lawn, growth.place_disc, 0.015),
    Assay(media.lay_plastic, growth.grow_stained, 0.025),
    Assay(media.lay_monolayer, growth.clear_stained_plaques, 0.025),
)
GROWTH_ON_PHOTOS = (growth.grow_spreading, growth.grow_dyed, growth.clear_plaques)


class RealPlate(NamedTuple):
    """A labelled real photo at the scale of the synthetic plates.

    Attributes:
        photo: 8-bit RGB.
        labels: each colony's id.
        radius: each pixel's distance from the centre, which is 1 on the rim.
        agar: the agar's RGB colour.
        cut_outs: its lone colonies, from :func:`cut_out_colonies`.
    """

    photo: Image.Image
    labels: Image.Image
    radius: Image.Image
    agar: np.ndarray
    cut_outs: Sequence[np.ndarray]


class SimulatedPlate(NamedTuple):
    """A synthetic photo with its exact labels.

    Attributes:
        pixels: 8-bit RGB, channels first.
        labels: each colony's id, or ``UNRESOLVED`` on what cannot be counted. In a window, a colony that is mostly
            out of sight is ``UNKNOWN``.
        radius: each pixel's distance from the centre, which is 1 on the rim.
        median: the whole plate's median colour.
        decoys: where clutter looks most like a small colony.
    """

    pixels: np.ndarray
    labels: np.ndarray
    radius: np.ndarray
    median: np.ndarray
    decoys: np.ndarray


def simulate_plate(
    random: np.random.Generator,
    dish_pixels: int = 1024,
    window: int | None = None,
    cut_outs: Sequence[np.ndarray] = (),
    clean: bool = False,
    stark: bool = False,
    assay: Assay | None = None,
) -> SimulatedPlate:
    """Simulate a plate.

    Args:
        random: the source of every choice.
        dish_pixels: the dish's diameter.
        window: draw only a square of this side, somewhere on the dish.
        cut_outs: real colonies to use beside synthetic ones.
        clean: 20 to 1,000 small round colonies of one kind, and no clutter.
        stark: colonies are plain to see, and on a whole plate touch only by chance.
        assay: one of ``ASSAYS``. By default a window with clutter shows any, and all else a spread plate.

    Returns:
        The photo with its exact labels.
    """
    if assay is None:
        any_one = ASSAYS[random.choice(len(ASSAYS), p=[each.share for each in ASSAYS])] if window else SPREAD_PLATE
        assay = SPREAD_PLATE if clean else any_one
    side = window or round(1.15 * dish_pixels)
    offset = 0.45 * dish_pixels * random.random() ** 0.5 * np.exp(1j * random.uniform(0, 2 * np.pi)) if window else 0j
    is_square = bool(window) and random.random() < 0.05
    canvas = Canvas(random, side, dish_pixels, side / 2 + np.array([offset.real, offset.imag]), is_square)
    if window and canvas.chance(0.15):
        canvas.coarseness = canvas.between(1.3, 3.6)
    agar = assay.medium(canvas)
    mess = (0 if clean else 1 if window else 2.5) * (1 if assay.medium is vessel.pour_agar else 0.6)
    if canvas.chance(mess * 0.15):
        vessel.show_backdrop(canvas)
    vessel.add_rim(canvas, inner=True)
    _add_by_chance(canvas, UNDER_COLONIES, mess)
    labels, bare = np.zeros(canvas.radius.shape, np.int32), canvas.pixels.copy("K")
    median = agar
    if assay.growth:
        assay.growth(canvas, labels, agar)
    if not assay.growth or (assay.medium is vessel.pour_agar and canvas.chance(0.2)):
        median = _grow(canvas, labels, agar, cut_outs, clean, stark, windowed=window is not None)
    if not clean and assay.medium is vessel.pour_agar and canvas.chance(STRAYS_CHANCE):
        grow_strays(canvas, labels, agar)
    if window:
        _note_unseen(canvas, bare)
        if canvas.chance(0.6):  # The wall stops a colony, which then is a part of a disc.
            wall = min(0.985, canvas.agar_edge + random.uniform(0.01, 0.05))
            canvas.paint(bare, soft_step(canvas.radius - wall, 0.002))
            canvas.hidden |= canvas.radius > wall
    if not clean and labels.max() > 0 and canvas.chance(0.5):
        clutter.add_mirror_images(canvas, canvas.pixels - bare)
    vessel.add_rim(canvas, inner=False)
    if canvas.chance(mess * 0.5):
        vessel.add_mouldings(canvas)
    _add_clutter(canvas, mess)
    vessel.add_bench(canvas)
    vessel.light_unevenly(canvas)
    return _photographed(canvas, _without_unseen(canvas, labels) if window else labels, median)


def simulate_on_photo(
    random: np.random.Generator, real: RealPlate, dish_pixels: int, window: int, cut_outs: Sequence[np.ndarray] = ()
) -> SimulatedPlate:
    """Take a window of a real plate, with its rim, pen and dust, recolour it, and paint more on it.

    Args:
        random: the source of every choice.
        real: the plate.
        dish_pixels: the dish's diameter.
        window: its side in pixels.
        cut_outs: real colonies, from :func:`cut_out_colonies`.

    Returns:
        The photo with the labels of its real and synthetic colonies.
    """
    canvas = Canvas(random, window, dish_pixels, np.zeros(2))
    size = np.array(real.photo.size)
    side = min(window * canvas.between(0.6, 1.5), size.min())
    corner = random.uniform(0, size - side)
    box = (*corner, *(corner + side))
    photo = np.asarray(real.photo.resize((window,) * 2, Image.Resampling.BILINEAR, box), np.float32) / 255
    labels, canvas.radius = (
        np.array(plane.resize((window,) * 2, Image.Resampling.NEAREST, box)) for plane in (real.labels, real.radius)
    )
    agar = vessel.pour_agar(canvas) if canvas.chance(0.6) else real.agar
    mixing = np.eye(3)[random.permutation(3) if canvas.chance(0.4) else slice(None)] + random.normal(0, 0.1, (3, 3))
    gain = canvas.between(0.3, 1.3) * (-1 if canvas.chance(0.8 * agar.mean() ** 2) else 1)
    canvas.pixels[:] = (agar + (photo - real.agar) @ (gain * mixing).astype(np.float32)).clip(0, 1)
    canvas.agar_edge, canvas.faintest = random.uniform(0.85, 0.91), 0.15 * abs(gain)
    _add_by_chance(canvas, UNDER_COLONIES, 0.5)
    median, bare, real_ones = agar, canvas.pixels.copy("K"), labels.copy()
    if canvas.chance(0.3):
        GROWTH_ON_PHOTOS[random.integers(len(GROWTH_ON_PHOTOS))](canvas, labels, agar)
        np.copyto(labels, real_ones, where=real_ones != 0)  # They show through.
    elif canvas.chance(0.5):
        median = _grow(canvas, labels, agar, cut_outs, False, False, True)
    if canvas.chance(STRAYS_CHANCE):
        grow_strays(canvas, labels, agar)
    _note_unseen(canvas, bare)
    canvas.unseen &= real_ones == 0
    _add_clutter(canvas, 0.5)
    return _photographed(canvas, _without_unseen(canvas, labels), median)


def _note_unseen(canvas: Canvas, bare: np.ndarray) -> None:
    change = np.abs(canvas.pixels.clip(0, 1) - bare.clip(0, 1))
    canvas.unseen = change[..., 0] + change[..., 1] + change[..., 2] < LEAST_CHANGE


def _without_unseen(canvas: Canvas, labels: np.ndarray) -> np.ndarray:
    """A label on what no eye could find would teach the network to guess."""
    ids = labels[inside := labels > 0]
    is_lost = np.bincount(ids, (canvas.unseen | canvas.hidden)[inside]) > 0.7 * np.bincount(ids)
    labels[inside] = np.where(is_lost[ids], UNKNOWN, ids)
    return labels


def _photographed(canvas: Canvas, labels: np.ndarray, median: np.ndarray) -> SimulatedPlate:
    labels[canvas.hidden] = 0
    return SimulatedPlate(photograph(canvas), labels, canvas.radius, median, canvas.decoys & (labels == 0))


def _add_by_chance(canvas: Canvas, kinds: Chances, mess: float) -> None:
    for add, probability in kinds.items():
        if canvas.chance(mess * probability):
            add(canvas)


def _add_clutter(canvas: Canvas, mess: float) -> None:
    _add_by_chance(canvas, OVER_COLONIES, mess)
    if canvas.chance(mess * 0.22):
        clutter.add_bubbles(canvas, condensation=canvas.chance(0.3))
    if canvas.chance(mess * (0.45 if canvas.smallest > 0.3 * canvas.mm else 0.04)):
        clutter.add_dust(canvas)


def _grow(
    canvas: Canvas,
    labels: np.ndarray,
    agar: np.ndarray,
    cut_outs: Sequence[np.ndarray],
    clean: bool,
    stark: bool,
    windowed: bool,
) -> np.ndarray:
    """Paint colonies and add them to ``labels``. Returns the plate's median colour."""
    median, least = agar, 0.3 * canvas.coarseness
    kinds = 1 if clean else canvas.random.choice(3, p=[0.19, 0.61, 0.2])
    ranges = [(max(0.6, least), 2.5), (least, 12), (2.5, 10)]
    widths = [
        canvas.between(*ranges[0 if clean else canvas.random.choice(3, p=[0.28, 0.57, 0.15])]) for _ in range(kinds)
    ]
    for width in sorted(widths, reverse=True):
        radius, area = width * canvas.mm / 2, np.pi * width**2 / 4
        limit = MOST_COLONIES if not clean else CROWDED_PATCH if windowed else 1000
        most = min(limit, (0.25 if clean else 0.9) * AGAR_MM2 / area)
        # Windows favour dense plates, which teach more. Pinpoint colonies are never sparse: a lone speck is dust.
        is_sparse = not windowed or (width > 0.5 and canvas.chance(0.2))
        per_plate = canvas.between(min(20, most / 2) if is_sparse else most / 14, most)
        is_round = windowed and radius > 3.5 and canvas.chance(0.45)
        colonies = scatter(canvas, radius, per_plate, windowed or not stark, closeness=0.72 if is_round else 1)
        colour = colony_colour(canvas, agar, radius, stark or (windowed and is_sparse and width < 0.8))
        if len(colonies) and cut_outs and 3 < radius < 25 and canvas.chance(0.2):
            paste_cut_outs(canvas, labels, colonies, cut_outs, agar)
        elif len(colonies) and width < 4 and canvas.chance(0.25):
            grow_matt(canvas, labels, colonies, colour)
        elif len(colonies):
            grow_species(canvas, labels, colonies, colour, agar, is_round)
            median = colour if per_plate * area > 0.65 * AGAR_MM2 else median
    if windowed and not clean and canvas.chance(0.04):
        colour, covers_most = colony_colour(canvas, agar, 2, stark=True), canvas.chance(0.5)
        # A lawn of the plate's median colour is just like grainy agar, so the flags judge it and not the network.
        grow_lawn(canvas, labels, colour, 0 if covers_most else UNRESOLVED)
        median = colour if covers_most else median
    if windowed and not clean and canvas.chance(0.04):
        grow_streaks(canvas, labels, agar)
    return median


def photograph(canvas: Canvas) -> np.ndarray:
    """Add a camera's blur, noise, sharpening and compression.

    Args:
        canvas: the finished window.

    Returns:
        8-bit RGB pixels, channels first.
    """
    random = canvas.random
    most_blur = float(np.clip(canvas.smallest / 3, 1.5, 2.8)) if canvas.chance(0.3) else 0.7
    pixels = ndimage.gaussian_filter(
        canvas.pixels, canvas.between(0.3, most_blur), output=np.empty_like(canvas.pixels), axes=(0, 1), truncate=2.5
    )
    if canvas.coarseness > 1:
        small = (round(canvas.side / canvas.coarseness),) * 2
        planes = [Image.fromarray(pixels[..., c]).resize(small, Image.Resampling.BILINEAR) for c in range(3)]
        pixels = np.stack([np.asarray(plane) for plane in planes], -1)
    grain = random.standard_normal((*pixels.shape[:2], 3 if canvas.chance(0.4) else 1), dtype=np.float32)
    if is_dim := canvas.chance(0.18):  # A cheap camera in dim light.
        grain = ndimage.gaussian_filter(grain, random.uniform(0, 0.8), axes=(0, 1)) * canvas.between(2, 4)
    # Labels on colonies that the noise hides would teach the network to count noise.
    pixels += min(canvas.between(0.0015, 0.014), 0.35 * canvas.faintest / float(grain.std())) * grain
    if canvas.chance(0.3):  # Phones sharpen.
        pixels += random.uniform(0.2, 1) * (pixels - ndimage.uniform_filter(pixels, 3, axes=(0, 1)))
    photo = Image.fromarray((pixels.clip(0, 1) * 255 + 0.5).astype(np.uint8))
    if canvas.chance(0.6):
        file = io.BytesIO()
        photo.save(
            file, "JPEG", quality=int(random.integers(25 if is_dim else 55, 98)), subsampling=int(random.choice([0, 2]))
        )
        photo = Image.open(file)
    photo = photo.resize((canvas.side,) * 2, Image.Resampling.BILINEAR)
    return np.ascontiguousarray(np.moveaxis(np.asarray(photo), -1, 0))
