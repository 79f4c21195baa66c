"""The agar, the dish's rim and the bench."""

import colorsys

import numpy as np

from ....utils.synthetic import soft_step
from ..detection.dish import DISH_MM
from .canvas import Canvas

AGARS = np.array(
    [(0.55, 0.04, 0.06), (0.45, 0.2, 0.12), (0.7, 0.6, 0.35), (0.85, 0.8, 0.55), (0.5, 0.5, 0.4), (0.25, 0.23, 0.15),
     (0.12, 0.12, 0.1), (0.8, 0.8, 0.78), (0.7, 0.8, 0.6), (0.7, 0.3, 0.35), (0.3, 0.12, 0.25), (0.2, 0.4, 0.35),
     (0.35, 0.38, 0.42), (0.8, 0.55, 0.2), (0.97, 0.96, 0.8), (0.95, 0.88, 0.8)]
)  # fmt: skip


def pour_agar(canvas: Canvas) -> np.ndarray:
    """Fill the canvas with agar of a common or a random colour.

    Args:
        canvas: the window to paint on.

    Returns:
        The medium's median RGB colour.
    """
    random = canvas.random
    if canvas.chance(0.8):
        agar = AGARS[random.integers(len(AGARS))] * canvas.between(0.7, 1.2) + random.normal(0, 0.03, 3)
    else:
        agar = np.array(colorsys.hsv_to_rgb(random.random(), random.uniform(0, 0.9), random.uniform(0.1, 0.9)))
    agar = agar.clip(0.02, 0.97).astype(np.float32)
    canvas.pixels[:] = agar
    return agar


def light_unevenly(canvas: Canvas) -> None:
    """Shade the plate in patches and towards its rim.

    Args:
        canvas: the window to paint on.
    """
    canvas.shade(
        canvas.between(0.01, 0.13) * canvas.clouds(40 * canvas.mm)
        + canvas.random.normal(0, 0.1) * (canvas.radius.clip(0, 1) ** 3 - 0.3)
    )
    if canvas.chance(0.15):  # Far from the plate's median: a dark corner, a shadow, a colour cast.
        cast = np.exp(canvas.random.normal(0, 0.25) + canvas.random.normal(0, 0.04, 3)).astype(np.float32)
        canvas.pixels *= 1 + (cast - 1) * soft_step(canvas.clouds(50 * canvas.mm) + 0.7, 0.6)[..., None]
    if canvas.chance(0.05):  # A flickering lamp leaves bands.
        rows = canvas.rows if canvas.chance(0.5) else canvas.columns
        bands = np.sin(rows / canvas.between(3, 20))[..., None]
        canvas.pixels *= 1 + bands * canvas.random.uniform(0, min(0.12, canvas.faintest / 2), 3).astype(np.float32)
    if canvas.chance(0.4):
        canvas.shade(canvas.between(0.002, 0.012) * canvas.clouds(canvas.between(3, 60)))


def show_backdrop(canvas: Canvas) -> None:
    """Paint paper, cloth or a speckled bench, seen through clear agar. It is finer than any lawn.

    Args:
        canvas: the window to paint on.
    """
    grain = canvas.clouds(canvas.between(1, 3.5))
    sparkle = grain.clip(0) ** 2 / 2 if canvas.chance(0.3) else grain
    tint = canvas.random.uniform(0.5, 1, 3).astype(np.float32)
    canvas.pixels += (canvas.between(0.01, 0.08) * sparkle)[..., None] * tint


def add_rim(canvas: Canvas, inner: bool) -> None:
    """Paint concentric lines whose brightness varies round the dish.

    Args:
        canvas: the window to paint on.
        inner: paint those that lie under the colonies, and not the wall's.
    """
    random = canvas.random
    low, high = (canvas.agar_edge - 0.09, canvas.agar_edge) if inner else (canvas.agar_edge, 1)
    near = (canvas.radius > low - 0.08) & (canvas.radius < high + 0.08)
    if not near.any():
        return
    radius, angle = canvas.radius[near], canvas.angle[near]
    tone = random.uniform(0, 1) + random.normal(0, 0.06, 3)
    band = (
        soft_step(canvas.radius - high, canvas.between(0.005, 0.03)) if inner else soft_step(canvas.radius - low, 0.003)
    )
    canvas.paint(tone, band * random.uniform(0, 0.3 if inner else 0.7))
    speckle, kept, added = canvas.clouds(canvas.between(2, 10))[near], np.ones_like(radius), np.zeros_like(radius)
    for place in [high, *random.uniform(low, high, random.integers(0, 4) if inner else random.integers(2, 9))]:
        width = canvas.between(0.0015, 0.009)
        on = np.flatnonzero(np.abs(radius - float(place)) < 0.006 + 2.5 * width)
        wobble = 0.006 * random.random() * np.cos(angle[on] - random.uniform(0, 7))
        line = np.exp(-(((radius[on] - float(place) - wobble) / width) ** 2))
        line *= 0.7 + 0.5 * np.cos(int(random.integers(1, 7)) * angle[on] + random.uniform(0, 7))
        if canvas.chance(0.3):  # Broken into dashes, glints or droplets.
            dashes = np.cos(int(canvas.between(4, 120)) * angle[on]) + speckle[on] * random.random()
            line *= soft_step(dashes - random.uniform(-1, 1), 0.2)
        line *= canvas.between(0.05, 0.6 if inner else 0.9)
        kept[on] *= 1 - line
        added[on] += (float(canvas.chance(0.55)) - added[on]) * line
    for channel in np.moveaxis(canvas.pixels, -1, 0):
        channel[near] = channel[near] * kept + added


def add_mouldings(canvas: Canvas) -> None:
    """Paint ribs, lugs and mould marks near the wall, whose round, glinting ends look like colonies.

    Args:
        canvas: the window to paint on.
    """
    random = canvas.random
    place = random.uniform(canvas.agar_edge - 0.1, 1)
    near = np.abs(canvas.radius - place) < 0.04
    if not near.any():
        return
    millimetres = DISH_MM / 2
    period, half_width = canvas.between(8, 40), canvas.between(0.2, 0.9)
    half_length = period * random.uniform(0.25, 0.47) if canvas.chance(0.7) else random.uniform(0, 0.6)
    along = (canvas.angle[near] * millimetres + random.uniform(0, period)) % period - period / 2
    offset = (canvas.radius[near] - place) * millimetres + 1j * (along - along.clip(-half_length, half_length))
    beyond = (np.abs(offset) - half_width) * canvas.mm
    outline, at_end = np.exp(-((beyond / canvas.between(0.6, 1.5)) ** 2)), np.abs(offset.imag) > 0
    body = soft_step(-beyond, 0.7) * (random.uniform(0, 0.4) + random.uniform(0, 1) * at_end)
    canvas.decoys[near] |= at_end & (beyond < 0)
    pixels, tone = canvas.pixels[near], float(canvas.chance(0.5))
    pixels += (tone - pixels) * (np.maximum(outline, body) * canvas.between(0.1, 0.7))[:, None]
    glints = outline * at_end * np.cos(int(random.integers(1, 5)) * np.angle(offset) + canvas.light).clip(0) ** 4
    canvas.pixels[near] = pixels + (1 - pixels) * (glints * random.uniform(-0.5, 1.3)).clip(0)[:, None]


def add_bench(canvas: Canvas) -> None:
    """Paint the bench round the dish.

    Args:
        canvas: the window to paint on.
    """
    if canvas.radius.max() > 0.99:
        colour = canvas.random.choice([0.04, 0.2, 0.5, 0.85]) + canvas.random.normal(0, 0.04, 3)
        texture = 1 + canvas.between(0.01, 0.3) * canvas.clouds(canvas.between(2, 20))
        canvas.paint(colour * texture[..., None], soft_step(canvas.radius - 1.003, 0.002))
        canvas.hidden |= canvas.radius > 1.003
