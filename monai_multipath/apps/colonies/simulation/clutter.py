"""What is not a colony: print, pen, scratches, crumbs, bubbles, condensation and glare."""

import string
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from ....utils.synthetic import soft_step
from ..detection.dish import DISH_MM
from .canvas import Canvas, smooth

SIGNS = {"A": string.ascii_uppercase, "a": string.ascii_lowercase, "9": string.digits}
PHRASES = ("AAA: ", "Aaa: ", "Aa. ", "99:99 ", "9:9:9 ", "99.99.", "99/99 ", "A9-9 ", "A.A. ", ": ")
INKS = np.array([(0.05, 0.05, 0.07), (0.1, 0.1, 0.15), (0.1, 0.15, 0.55), (0.7, 0.1, 0.1), (0.1, 0.4, 0.2)])


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _stain(canvas: Canvas, cover: np.ndarray) -> None:
    ink = INKS[canvas.random.integers(2 if canvas.chance(0.6) else len(INKS))].astype(np.float32)
    cover = cover * canvas.random.uniform(0.15, 0.9)
    if canvas.chance(0.12):
        canvas.paint(0.9, cover * 0.6)  # Moulded or printed in white.
    else:
        canvas.pixels *= 1 - cover.clip(0, 1)[..., None] * (1 - ink)


def _type_sheet(random: np.random.Generator, size: int, dotted: bool) -> np.ndarray:
    """Words, dates and times. A printer gives every sign the same room, so the dots of a colon stand alone."""
    sheet = Image.new("L", (12 * size, 4 * size))
    pen = ImageDraw.Draw(sheet)
    pen.fontmode = "1" if dotted else "L"
    advance, bold = size * random.uniform(0.6, 0.95), 0 if dotted else int(random.integers(2))
    for line in range(random.integers(1, 4)):
        for place, kind in enumerate("".join(random.choice(PHRASES, 4))[:20]):
            sign = str(random.choice(list(SIGNS.get(kind, kind))))
            at = (round((place + 0.5) * advance), round(line * 1.15 * size))
            if dotted and sign in ":.":
                heights = (0.9, 0.9 - random.uniform(0.25, 0.55)) if sign == ":" else (0.9,)
                pen.point([(at[0], at[1] + round(height * size)) for height in heights], 255)
            else:
                pen.text(at, sign, 255, _font(size), "ma", stroke_width=bold)
    cover = np.asarray(sheet, np.float32) / 255
    return cover.repeat(2, 0).repeat(2, 1) if dotted and random.random() < 0.25 else cover


def add_print(canvas: Canvas) -> None:
    """Paint lines of type or handwriting, solid or from a dot-matrix printer, seen from either side.

    Args:
        canvas: the window to paint on.
    """
    random, dotted = canvas.random, canvas.chance(0.55)
    sheet = _type_sheet(random, int(random.integers(8, 12)) if dotted else 28, dotted)
    pitch = canvas.mm * (canvas.between(0.2, 0.45) if dotted else canvas.between(1.8, 10) / 28)
    origin, angle, squeeze = canvas.somewhere(), random.uniform(0, 2 * np.pi), random.uniform(0.7, 1.3)
    turned = (canvas.rows - origin[0] + 1j * (canvas.columns - origin[1])) * np.exp(1j * angle) / pitch
    down, along = turned.real + 0.35 * len(sheet), turned.imag * random.choice([-1, 1]) * squeeze + sheet.shape[1] / 2
    if dotted:
        along += random.uniform(0, 0.25) * canvas.clouds(2 * pitch)  # Drops of ink stray.
        from_dot = np.hypot(down - np.rint(down), (along - np.rint(along)) / squeeze)
        cover = ndimage.map_coordinates(sheet, [down, along], order=0)
        cover *= soft_step(random.uniform(0.38, 0.68) - from_dot, 0.5 / pitch)
    else:
        if canvas.chance(0.65):  # By hand.
            down, along = (each + random.uniform(1, 3) * canvas.clouds(16 * pitch) for each in (down, along))
        cover = ndimage.map_coordinates(sheet, [down, along], order=1)
    canvas.decoys |= (cover > 0.2) & (ndimage.uniform_filter(cover, 11) < 0.22)
    blur = canvas.between(0.3, 0.7 if canvas.chance(0.6) else 2)
    _stain(canvas, smooth(cover, blur) * 1.3)


def add_embossing(canvas: Canvas) -> None:
    """Paint the maker's small letters, which are moulded into the floor near the wall and show only by their relief.

    Args:
        canvas: the window to paint on.
    """
    random, height = canvas.random, canvas.between(1, 3) * canvas.mm
    down = (canvas.radius - canvas.agar_edge + random.uniform(0.03, 0.15)) * canvas.mm * DISH_MM / 2 * 28 / height
    if down.max() < 0 or down.min() > 32:
        return
    sheet = _type_sheet(random, 28, False)[:32]
    along = (canvas.angle * canvas.mm * DISH_MM / 2 * 28 / height) % (sheet.shape[1] * canvas.between(1, 2))
    cover = smooth(ndimage.map_coordinates(sheet, [down, along], order=1), canvas.between(0.5, 1.8))
    cover *= (1 + canvas.between(0.1, 1) * canvas.clouds(height / 2)).clip(0)
    relief = np.gradient(cover, axis=int(random.integers(2))) * random.normal(0, 2) + cover * random.normal(0, 1)
    canvas.decoys |= cover > 0.25
    canvas.shade(relief.clip(-2, 2) * canvas.between(0.04, 0.3))


def _strokes(canvas: Canvas, count: int, length_mm: float, width: float, curl: float, blur: float) -> np.ndarray:
    def draw(pen: ImageDraw.ImageDraw) -> None:
        for _ in range(count):
            heading = canvas.random.uniform(0, 7) + np.cumsum(canvas.random.normal(0, curl, 20).cumsum() / 3)
            path = np.stack([np.sin(heading), np.cos(heading)], 1).cumsum(0) * length_mm * canvas.mm / 20
            points = 2 * (path - path.mean(axis=0) + canvas.somewhere())
            pen.line(points.ravel().tolist(), 255, max(1, round(2 * width)), "curve")

    return canvas.sketch(draw, blur)


def add_pen(canvas: Canvas) -> None:
    """Paint handwriting, which is sharp on the lid and blurred through the agar.

    Args:
        canvas: the window to paint on.
    """
    width = canvas.between(0.25, 1.6) * canvas.mm
    _stain(
        canvas,
        _strokes(canvas, int(canvas.random.integers(1, 5)), canvas.between(6, 25), width, 0.5, canvas.between(0.5, 7)),
    )


def add_grid(canvas: Canvas) -> None:
    """Draw the ruled lines of a counting stage or a membrane filter.

    Args:
        canvas: the window to paint on.
    """
    pitch, angle = canvas.between(3, 10) * canvas.mm, canvas.random.uniform(0, np.pi)
    turned = (canvas.rows + 1j * canvas.columns) * np.exp(1j * angle)
    distance = np.minimum(*(np.abs(part % pitch - pitch / 2) for part in (turned.real, turned.imag)))
    _stain(canvas, soft_step(canvas.between(0.5, 2) - distance, 0.8))


def add_scratches(canvas: Canvas) -> None:
    """Draw scratches and hairs.

    Args:
        canvas: the window to paint on.
    """
    count, curl = 1 + canvas.how_many(canvas.between(0.3, 4)), canvas.between(0.01, 0.7)
    cover = _strokes(canvas, count, canvas.between(1, 20), canvas.between(0.5, 2), curl, 0.5)
    canvas.paint(float(canvas.chance(0.7)), cover * canvas.between(0.05, 0.7))


def add_crumbs(canvas: Canvas) -> None:
    """Paint specks that are too small, and crumbs that are too angular, to be colonies.

    Args:
        canvas: the window to paint on.
    """
    random = canvas.random

    def draw(pen: ImageDraw.ImageDraw) -> None:
        for _ in range(canvas.how_many(canvas.between(0.5, 20))):
            x, y = 2 * canvas.somewhere()
            pen.ellipse(
                (x, y, x + random.uniform(0.5, 2.6), y + random.uniform(0.5, 2.6)), int(random.integers(80, 256))
            )
        for _ in range(canvas.how_many(0.7)):
            corners = random.normal(0, 1, (6, 2)) * (canvas.between(1.5, 5), canvas.between(4, 12))
            turn = random.uniform(0, np.pi)
            corners = corners @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
            pen.polygon((corners + 2 * canvas.somewhere()).ravel().tolist(), 255)

    canvas.paint(0.95 * canvas.chance(0.85), canvas.sketch(draw, 0.4) * canvas.between(0.1, 0.9))


def add_dust(canvas: Canvas) -> None:
    """Paint grains and bits of fibre in the sizes of pinpoint colonies.

    Args:
        canvas: the window to paint on.
    """
    random, typical = canvas.random, canvas.between(0.17, 0.55) * canvas.mm

    faintest = canvas.between(50, 220)

    def draw(pen: ImageDraw.ImageDraw) -> None:
        for _ in range(canvas.how_many(canvas.between(0.4, 9 if canvas.side > 40 * canvas.mm else 20))):
            turn = np.sort(random.uniform(0, 2 * np.pi, random.integers(4, 10)))
            outline = typical * np.exp(random.normal(0, 0.35) + random.normal(0, 0.3, len(turn)) + 1j * turn)
            outline = (outline.real * canvas.between(1, 2.2) + 1j * outline.imag) * np.exp(1j * random.uniform(0, 7))
            corners = np.stack([outline.real, outline.imag], 1) + 2 * canvas.somewhere()
            pen.polygon(corners.ravel().tolist(), round(canvas.between(faintest, 255)))

    blur = canvas.between(0.02, 0.1 if canvas.chance(0.7) else 0.25) * canvas.mm  # The lid is out of focus.
    cover = canvas.sketch(draw, blur)
    canvas.decoys |= cover > 0.15
    if canvas.chance(0.2):  # Specks on the dish's floor are shadows, and paler than a dark colony.
        canvas.shade(-cover * canvas.between(0.06, 0.35))
    else:
        canvas.paint(0.97 * canvas.chance(0.92), cover * min(1, canvas.between(0.15, 1.6)))


def add_nicks(canvas: Canvas) -> None:
    """Paint short scuffs and fibres, or a scratch that catches the light only here and there.

    Args:
        canvas: the window to paint on.
    """
    broken = canvas.chance(0.4)
    count = 1 + canvas.how_many(canvas.between(0.5, 3 if broken else 15))
    length = canvas.between(4, 25) if broken else canvas.between(0.7, 2.5)
    cover = _strokes(canvas, count, length, canvas.between(0.6, 2.5), canvas.between(0.01, 0.5), canvas.between(0.4, 1))
    cover *= (0.5 + (0.6 if broken else 0.25) * canvas.clouds(canvas.between(2.5, 8))).clip(0)
    canvas.paint(0.97 * canvas.chance(0.8), cover * canvas.between(0.15, 1))


def add_grain(canvas: Canvas) -> None:
    """Paint flecks or precipitate all over the agar, always fainter than the colonies.

    Args:
        canvas: the window to paint on.
    """
    grain = canvas.clouds(canvas.between(1.5, 5) * canvas.coarseness**0.7)
    if canvas.chance(0.5):
        grain = (grain - canvas.random.uniform(0.3, 1.6)).clip(0) * canvas.random.choice([-1.5, 1.5])
    canvas.pixels += (min(0.07, canvas.between(0.03, 0.16) * canvas.faintest) * grain)[..., None]


def add_sheen(canvas: Canvas) -> None:
    """Paint light that grazes the plastic: wide, soft patches, often finely streaked.

    Args:
        canvas: the window to paint on.
    """
    patches = soft_step(
        canvas.clouds(canvas.between(6, 25) * canvas.mm, canvas.between(1, 4)), canvas.between(0.4, 1.5)
    )
    streaks = 1 + canvas.between(0.03, 0.4) * canvas.clouds(canvas.between(2, 10), canvas.between(1, 20))
    strength = min(0.4, canvas.between(0.15, 1.5) * canvas.faintest) * (1 if canvas.chance(0.7) else -0.5)
    sheen = (strength * patches * streaks)[..., None] * canvas.random.uniform(0.6, 1, 3).astype(np.float32)
    canvas.pixels += sheen.swapaxes(0, 1) if canvas.chance(0.5) else sheen


def add_room(canvas: Canvas) -> None:
    """Mirror the room in the lid: shapes, bars and ragged streaks, laid over whatever grew.

    Args:
        canvas: the window to paint on.
    """
    random = canvas.random

    def draw(pen: ImageDraw.ImageDraw) -> None:
        for _ in range(1 + canvas.how_many(canvas.between(0.2, 2))):
            corners = random.normal(0, 1, (random.integers(3, 7), 2)) * (canvas.between(0.4, 8), canvas.between(6, 25))
            turned = (corners @ [1, 1j]) * np.exp(1j * random.uniform(0, 7)) * 2 * canvas.mm
            points = np.stack([turned.real, turned.imag], 1) + 2 * canvas.somewhere()
            pen.polygon(points.ravel().tolist(), int(random.integers(60, 256)))

    cover = canvas.sketch(draw, canvas.between(0.5, 5))
    if canvas.chance(0.5):
        cover *= (1 + canvas.between(0.1, 0.6) * canvas.clouds(canvas.between(1.5, 12))).clip(0)
    tint = np.exp(random.normal(0, 0.15, 3)).astype(np.float32) * (1 if canvas.chance(0.75) else -0.6)
    canvas.pixels += (min(0.35, canvas.between(0.2, 1.5) * canvas.faintest) * cover)[..., None] * tint


def add_mirror_images(canvas: Canvas, growth: np.ndarray) -> None:
    """Repeat the colonies faintly, as the wall and the dish's floor or lid reflect them.

    Args:
        canvas: the window to paint on.
        growth: the change that colonies made to the pixels.
    """
    random = canvas.random
    if canvas.chance(0.25) and canvas.smallest < 14:
        shift = canvas.smallest * canvas.between(0.8, 4) * np.array([np.sin(canvas.light), np.cos(canvas.light), 0])
        ghost = ndimage.uniform_filter(ndimage.shift(growth, np.rint(shift), order=0), 3, axes=(0, 1))
        canvas.pixels += ghost * canvas.between(0.04, 0.2) * np.float32(random.choice([1, 1, -1]))
    wall = min(0.97, canvas.agar_edge + random.uniform(0.01, 0.04))
    beyond = np.nonzero((canvas.radius > wall) & (canvas.radius < 1.02))
    reach = (canvas.radius[beyond] - wall) * random.uniform(2, 3) * canvas.mm * DISH_MM / 2
    rows, columns = (
        np.rint(along - reach * part(canvas.angle[beyond])).astype(int).clip(0, canvas.side - 1)
        for along, part in zip(beyond, (np.sin, np.cos), strict=True)
    )
    canvas.pixels[beyond] += growth[rows, columns] * random.uniform(0.15, 0.6)


def add_bubbles(canvas: Canvas, condensation: bool) -> None:
    """Paint bubbles: clear inside, with a thin edge that is bright on one side and dark on the other.

    Args:
        canvas: the window to paint on.
        condensation: paint many small droplets on the lid instead.
    """
    random = canvas.random
    count = canvas.how_many(canvas.between(20, 150)) if condensation else 1 + canvas.how_many(0.8)
    typical = canvas.between(0.12, 0.5 if condensation else 2.2) * canvas.mm
    misted = canvas.clouds(20 * canvas.mm) > -0.3
    ring, sides, glint = random.normal(0, 0.7), random.uniform(0.3, 1), random.uniform(0, 1.5) * canvas.chance(0.5)
    lens = 0.0
    if canvas.chance(0.4):  # Lit from behind, a bubble is a dark ring round a bright middle.
        ring, sides, lens = -random.uniform(1, 2), random.uniform(0, 0.4), random.uniform(0, 0.4)
    change, wall = np.zeros_like(canvas.radius), canvas.between(0.06, 0.22)
    for _ in range(count):
        (row, column), radius = (
            canvas.somewhere().tolist(),
            max(typical * canvas.between(0.5, 1.6), 1.5 + (not condensation)),
        )
        if condensation and not misted[int(row), int(column)]:
            continue
        box = tuple(slice(max(0, int(c - 1.5 * radius - 2)), int(c + 1.5 * radius + 3)) for c in (row, column))
        offset = canvas.rows[box] - row + 1j * (canvas.columns[box] - column)
        edge = np.exp(-(((np.abs(offset) - radius) / max(0.7, wall * radius)) ** 2))
        change[box] += edge * (ring + sides * np.cos(np.angle(offset) - canvas.light))
        canvas.decoys[box] |= (np.abs(offset) < radius) & (radius < 8) & (not condensation)
        change[box] += lens * (np.abs(offset) < radius)
        change[box] += glint * np.exp(
            -(np.abs(offset - 0.4 * radius * np.exp(1j * canvas.light)) ** 2) / (0.5 + radius / 6)
        )
    canvas.pixels += (change * canvas.between(0.03, 0.25 if condensation else 0.6))[..., None]


def add_mist(canvas: Canvas) -> None:
    """Paint a patch of mist or a film of water, with a ragged edge that catches the light.

    Args:
        canvas: the window to paint on.
    """
    field = canvas.clouds(canvas.between(12, 35) * canvas.mm) + canvas.between(0.05, 0.25) * canvas.clouds(
        2 * canvas.mm
    )
    cover = soft_step(field, canvas.between(0.01, 0.2))
    grain = 1 + canvas.between(0.05, 0.6) * canvas.clouds(canvas.between(1.5, 4))
    edge = canvas.random.normal(0, 4) * cover * (1 - cover)
    canvas.pixels += (min(0.2, canvas.between(0.1, 0.6) * canvas.faintest) * (cover * grain + edge))[..., None]


def add_blotches(canvas: Canvas) -> None:
    """Paint the stains and smears of an uneven medium. They are as faint as a thin colony, but never round.

    Args:
        canvas: the window to paint on.
    """
    size = canvas.between(1.5, 9) * canvas.mm
    field = canvas.clouds(size, canvas.between(1, 3)) + canvas.between(0.3, 0.7) * canvas.clouds(size / 2.5)
    cover = soft_step(field - canvas.random.uniform(0.3, 2), canvas.between(0.15, 1))
    tint = (canvas.random.choice([-1, 1]) * canvas.random.uniform(0.6, 1, 3)).astype(np.float32)
    canvas.pixels += (min(canvas.between(0.015, 0.09), 0.5 * canvas.faintest) * cover)[..., None] * tint


def add_lamps(canvas: Canvas) -> None:
    """Mirror LEDs in the lid: equal dots in evenly spaced rows or rings, each with a glow.

    Args:
        canvas: the window to paint on.
    """
    random, radius = canvas.random, canvas.between(1.2, 5)
    pitch, bend = radius * random.uniform(3, 8), canvas.between(6, 150) * canvas.mm
    turn = np.arange(-40, 40) * 2 * np.pi / max(8, round(2 * np.pi * bend / pitch))
    rings = (bend + pitch * np.arange(random.integers(1, 4)))[:, None] * np.exp(1j * turn) - bend
    places = 2 * (complex(*canvas.somewhere()) + rings.ravel() * np.exp(7j * random.random()))

    def draw(pen: ImageDraw.ImageDraw) -> None:
        for place in places:
            pen.circle((place.real, place.imag), 2 * radius, 255)

    dots = canvas.sketch(draw, canvas.between(0.5, 2))
    canvas.decoys |= dots > 0.3
    canvas.paint(1.0, (dots + random.uniform(0.3, 1.5) * smooth(dots, 2 * radius)) * canvas.between(0.25, 1.5))


def add_reflection(canvas: Canvas) -> None:
    """Mirror a window, the phone or a label: a wide patch with straight edges.

    Args:
        canvas: the window to paint on.
    """
    corner, angle = canvas.somewhere(), canvas.random.uniform(0, 2 * np.pi)
    turned = (canvas.rows - corner[0] + 1j * (canvas.columns - corner[1])) * np.exp(1j * angle)
    length, width = (canvas.between(low, 50) * canvas.mm for low in (15, 3))
    inside = np.minimum(np.minimum(turned.real, length - turned.real), np.minimum(turned.imag, width - turned.imag))
    canvas.paint(float(canvas.chance(0.6)), soft_step(inside, canvas.between(1, 15)) * canvas.between(0.03, 0.3))


def add_overlay(canvas: Canvas) -> None:
    """Burn in a scale bar, or the edge of a filled margin, in pure black or white.

    Args:
        canvas: the window to paint on.
    """
    down, across = (canvas.rows - canvas.somewhere()[0], canvas.columns - canvas.somewhere()[1])
    if canvas.chance(0.3):
        angle = canvas.random.uniform(0, 7)
        cover = down * np.sin(angle) + across * np.cos(angle) > 0
    else:
        cover = (np.abs(down) < canvas.between(1, 10)) & (np.abs(across) < canvas.between(25, 150))
    canvas.paint(float(canvas.chance(0.6)), cover.astype(np.float32))
    canvas.hidden |= cover


def add_glare(canvas: Canvas) -> None:
    """Mirror a lamp in the agar: burnt out in the middle, frayed at the edge.

    Args:
        canvas: the window to paint on.
    """
    centre, angle = canvas.somewhere(), canvas.random.uniform(0, np.pi)
    turned = (canvas.rows - centre[0] + 1j * (canvas.columns - centre[1])) * np.exp(1j * angle)
    width = canvas.between(0.5, 6) * canvas.mm
    out = np.hypot(turned.real / width, turned.imag / (width * canvas.between(1.2, 6)))
    frayed = out * (1 + canvas.random.uniform(0.03, 0.25) * canvas.clouds(canvas.between(2, 14)))
    tint = np.array([1, canvas.random.uniform(0.8, 1), canvas.random.uniform(0.45, 1)], np.float32)
    glare = canvas.between(0.15, 1.6) * (np.exp(-(frayed**2)) + canvas.random.uniform(0, 0.3) / (1 + out**2))
    canvas.pixels += glare[..., None].astype(np.float32) * tint
    canvas.unseen |= glare * tint[2] > 0.8
