"""Media other than plain agar: dry pads, films, membrane filters, bacterial lawns and stained monolayers."""

import numpy as np
from scipy import ndimage

from ....utils.synthetic import soft_step
from .canvas import Canvas
from .vessel import pour_agar

PADS = np.array([(0.92, 0.92, 0.9), (0.9, 0.88, 0.75), (0.85, 0.82, 0.6), (0.85, 0.75, 0.8), (0.75, 0.78, 0.85)])
FILMS = np.array([(0.75, 0.35, 0.45), (0.65, 0.4, 0.6), (0.88, 0.86, 0.78), (0.85, 0.8, 0.5), (0.12, 0.12, 0.13)])
STAINS = np.array([(0.4, 0.2, 0.65), (0.3, 0.25, 0.7), (0.55, 0.25, 0.6), (0.2, 0.35, 0.7), (0.8, 0.35, 0.4)])
"""Crystal violet in three casts, methylene blue and neutral red, as they show on white."""


def lay_pad(canvas: Canvas) -> np.ndarray:
    """Paint a pad of woven or felted fabric, as on a dry-medium plate.

    Args:
        canvas: the window to paint on.

    Returns:
        The medium's median RGB colour.
    """
    random, colour = canvas.random, _fill(canvas, PADS)
    fibres = canvas.clouds(canvas.between(1.5, 5), canvas.between(1, 4))
    if canvas.chance(0.75):
        turned = (canvas.rows + 1j * canvas.columns) * np.exp(1j * random.uniform(0, 7)) / canvas.between(3.5, 22)
        warp, weft = (
            np.cos(2 * np.pi * (part * canvas.between(0.7, 1.4) + canvas.between(0.03, 0.25) * canvas.clouds(30)))
            for part in (turned.real, turned.imag)
        )
        # Threads cross, or leave a lattice of dark pores.
        weave = [warp + weft, 2 * warp * weft, 0.5 - 3 * (warp.clip(0) * weft.clip(0))][random.integers(3)]
        fibres = weave * (1 + 0.3 * canvas.clouds(canvas.between(5, 40))) + canvas.between(0.15, 1) * fibres
    canvas.texture = (canvas.between(0.008, 0.08) * fibres).astype(np.float32)
    canvas.shade(canvas.texture + canvas.between(0.003, 0.025) * canvas.clouds(canvas.between(15, 90)))
    if canvas.chance(0.35):  # The sample, or dye from a crowd of colonies, stains the pad.
        stain = soft_step(canvas.clouds(canvas.between(60, 300)), canvas.between(0.4, 2))
        canvas.pixels *= 1 - stain[..., None] * (canvas.between(0.03, 0.25) * random.random(3)).astype(np.float32)
    if canvas.chance(0.2):  # Wet fibres sparkle.
        canvas.paint(1.0, (canvas.clouds(canvas.between(1.5, 4)) - random.uniform(1.3, 2.2)).clip(0))
    if canvas.chance(0.5):
        _rule(canvas, canvas.between(5, 22) * canvas.mm, float(canvas.chance(0.5)), canvas.between(0.03, 0.3))
    return colour


def lay_gridded(canvas: Canvas) -> np.ndarray:
    """Paint a membrane filter or a film, with its printed grid.

    Args:
        canvas: the window to paint on.

    Returns:
        The medium's median RGB colour.
    """
    colour = _fill(canvas, FILMS if canvas.chance(0.45) else PADS)
    canvas.texture = canvas.between(0.003, 0.02) * canvas.clouds(canvas.between(1.5, 6))
    canvas.shade(canvas.texture)
    inks = [(0.1, 0.1, 0.12), (0.15, 0.4, 0.25), (0.9, 0.8, 0.3), (0.3, 0.35, 0.6)]
    ink = np.array(inks[canvas.random.integers(len(inks))]) if colour.mean() > 0.25 else 0.85
    _rule(canvas, canvas.between(3, 18) * canvas.mm, ink, canvas.between(0.2, 0.9))
    return colour


def lay_lawn(canvas: Canvas) -> np.ndarray:
    """Paint a bacterial lawn in soft agar: turbid, finely grained, and often swirled or streaked.

    Args:
        canvas: the window to paint on.

    Returns:
        The medium's median RGB colour.
    """
    colour = pour_agar(canvas)
    canvas.pixels[:] = colour = colour + (colour.mean() * 0.6 + 0.2 - colour) * canvas.random.uniform(0.3, 0.9)
    canvas.texture = canvas.between(0.003, 0.03) * canvas.clouds(canvas.between(1.5, 5))
    stretch = canvas.between(1, 25)  # A swab's streaks can be stark, but round patches would be plaques.
    swirls = canvas.between(0.003, 0.03 if stretch < 8 else 0.1) * canvas.clouds(canvas.between(4, 60), stretch)
    canvas.texture += ndimage.rotate(swirls, canvas.random.uniform(0, 180), reshape=False, order=1, mode="reflect")
    canvas.shade(canvas.texture)
    return colour


def lay_plastic(canvas: Canvas) -> np.ndarray:
    """Paint the floor of a well, faintly tinted by a stain that was washed off.

    Args:
        canvas: the window to paint on.

    Returns:
        The medium's median RGB colour.
    """
    colour = _fill(canvas, PADS[[0, 3, 4]])
    canvas.shade(canvas.between(0.003, 0.03) * canvas.clouds(canvas.between(8, 80)))
    return colour


def lay_monolayer(canvas: Canvas) -> np.ndarray:
    """Paint a stained sheet of cells.

    Args:
        canvas: the window to paint on.

    Returns:
        The medium's median RGB colour.
    """
    stain = (STAINS[canvas.random.integers(len(STAINS))] + canvas.random.normal(0, 0.04, 3)).clip(0.05, 0.95)
    depth, light = canvas.between(0.4, 1.6), canvas.random.uniform(0.7, 1)
    canvas.texture = canvas.between(0.015, 0.1) * canvas.clouds(canvas.between(1.5, 5))
    thickness = 1 + canvas.texture + canvas.between(0.02, 0.12) * canvas.clouds(canvas.between(20, 150))
    canvas.pixels[:] = light * stain ** (depth * thickness[..., None])
    return (light * stain**depth).astype(np.float32)


def _fill(canvas: Canvas, colours: np.ndarray) -> np.ndarray:
    colour = colours[canvas.random.integers(len(colours))] * canvas.between(0.65, 1.05)
    canvas.pixels[:] = colour = (colour + canvas.random.normal(0, 0.025, 3)).clip(0.03, 0.97).astype(np.float32)
    return colour


def _rule(canvas: Canvas, pitch: float, ink: np.ndarray | float, strength: float) -> None:
    """Draw a square grid of whole, dotted or worn lines."""
    random = canvas.random
    turned = (canvas.rows + 1j * canvas.columns + complex(*random.uniform(0, pitch, 2))) * np.exp(7j * random.random())
    down, across = (np.abs(part % pitch - pitch / 2) for part in (turned.real, turned.imag))
    half_width = min(canvas.between(0.6, 3.5), pitch / 16)
    cover = soft_step(half_width - np.minimum(down, across), canvas.between(0.6, 1.8))
    if canvas.chance(0.3):
        cover *= soft_step(np.cos(np.maximum(down, across) / canvas.between(0.7, 2.5)) + random.uniform(0, 0.8), 0.4)
    cover *= 1 + canvas.between(0.03, 0.35) * canvas.clouds(canvas.between(2, 30))
    canvas.decoys |= np.maximum(down, across) < 2 * half_width
    canvas.paint(ink, cover * strength)
