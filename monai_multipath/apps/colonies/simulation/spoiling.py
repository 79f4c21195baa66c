"""A real or synthetic plate as a less careful photo would show it: dusty, written on, smaller and noisier."""

import numpy as np
from PIL import Image

from ....utils.synthetic import soft_step
from ..detection.dish import Dish
from . import clutter, vessel
from .canvas import Canvas
from .colonies import colony_colour, grow_species
from .placing import scatter
from .plate import photograph

DISH_PIXELS = (450, 1700)
FRAME = 1.12  # The photo's side, in diameters of the dish.


def spoil(
    random: np.random.Generator, pixels: np.ndarray, dish: Dish | None, annotations: np.ndarray, faint: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Make a worse photo of a plate.

    Args:
        random: the source of every choice.
        pixels: 8-bit RGB, channels first.
        dish: where the dish lies, if there is one.
        annotations: the colonies' boxes.
        faint: fade the colonies, and perhaps add large pale ones.

    Returns:
        The photo, and the boxes of any added colonies followed by the moved ``annotations``.
    """
    width = dish.diameter if dish else min(pixels.shape[1:]) / FRAME
    centre = dish.centre[::-1] if dish else np.array(pixels.shape[:0:-1]) / 2
    dish_pixels = min(width, np.exp(random.uniform(*np.log(DISH_PIXELS))))
    side, corner = round(FRAME * dish_pixels), np.rint(centre - FRAME * width / 2)
    square = Image.fromarray(np.moveaxis(pixels, 0, -1)).crop((*corner, *(corner + round(FRAME * width))))
    canvas = Canvas(random, side, dish_pixels, np.full(2, side / 2))
    canvas.pixels[:] = np.asarray(square.resize((side, side), Image.Resampling.BILINEAR), np.float32) / 255
    if canvas.chance(0.25):  # Dark colonies on bright agar, as on a light box.
        canvas.pixels[:] = 1 - canvas.pixels
    canvas.pixels *= np.exp(random.normal(0, 0.15) + random.normal(0, 0.08, 3)).astype(np.float32)
    canvas.agar_edge = 0.82
    if faint:
        agar = _agar_of(canvas)
        canvas.paint(agar, (1 - canvas.between(0.12, 0.6)) * soft_step(0.9 - canvas.radius, 0.03))
    grown = _grow(canvas, faint) if canvas.chance(0.7) else np.zeros((0, 2))
    for add, probability in (
        (clutter.add_dust, 0.5),
        (clutter.add_dust, 0.15),
        (clutter.add_pen, 0.25),
        (clutter.add_print, 0.2),
        (clutter.add_scratches, 0.25),
        (clutter.add_nicks, 0.2),
        (clutter.add_reflection, 0.3),
        (clutter.add_room, 0.2),
        (clutter.add_glare, 0.15),
        (vessel.add_mouldings, 0.4 * bool(dish)),
    ):
        if canvas.chance(probability):
            add(canvas)
    if canvas.chance(0.15):
        clutter.add_bubbles(canvas, condensation=False)
    return photograph(canvas), np.vstack([np.tile(grown, 2), (annotations - np.tile(corner, 2)) * side / square.width])


def _agar_of(canvas: Canvas) -> np.ndarray:
    return np.median(canvas.pixels[::8, ::8][canvas.radius[::8, ::8] < 0.8], axis=0).clip(0.02, 0.97)


def _grow(canvas: Canvas, faint: bool) -> np.ndarray:
    """Draw colonies as small as dust, or as pale as a reflection, lest all such pass for those. Returns x and y."""
    width = canvas.between(1, 7) if faint else canvas.between(0.3, 1.0)
    radius, agar = width * canvas.mm / 2, _agar_of(canvas)
    colonies = scatter(canvas, radius, canvas.between(3, min(500, 1200 / width**2)), may_clump=faint)
    colour = colony_colour(canvas, agar, radius, stark=canvas.chance(0.6))
    if faint:
        colour = agar + (colour - agar) * min(1, canvas.between(0.03, 0.13) / np.abs(colour - agar).max())
    if len(colonies):
        grow_species(canvas, np.zeros(canvas.radius.shape, np.int32), colonies, colour, agar)
    return colonies[:, 1::-1] + 0.5
