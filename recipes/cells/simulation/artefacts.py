"""What microscopes, cameras and people add to an image, and a network must learn to pass over.

Images are (1 or 3, rows, columns), normalised to about 0 to 1.
"""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_multipath.utils.synthetic import Field, soft_step

from .specimen import blur

Spoilt = tuple[np.ndarray, np.ndarray]


def spoil(field: Field, image: np.ndarray, diameter: float) -> Spoilt:
    """Add some artefacts at random. Returns the image, and where the specimen is now hidden."""
    hidden, level = np.zeros(image.shape[1:], bool), np.median(image[:, ::4, ::4], axis=(1, 2), keepdims=True)
    is_dark_field = level.mean() < 0.25
    contrast = float(image[:, ::4, ::4].std(axis=(1, 2)).mean())
    if field.chance(0.005 if is_dark_field else 0.03):
        pitch = diameter * field.between(2, 14)
        image = image + counting_grid(field, pitch, min(pitch / 30, diameter * field.between(0.03, 0.25)))
    if field.chance(0.07):
        image = image + _dust(field, diameter) * (-1 if is_dark_field else 1)
    if field.chance(0.15):
        image = level + (image - level) * np.exp(field.between(0.15, 0.6) * field.clouds(field.between(60, 250)))
    if field.chance(0.12):  # Uneven light, or a haze.
        light = field.clouds(diameter * field.between(4, 14)) + 2 * is_dark_field
        image = image + min(0.15, contrast * field.between(0.3, 1.5)) * light
    if contrast > 0.05 and field.chance(0.15):  # Something brighter or darker elsewhere has taken up the range.
        shift = 0 if is_dark_field else field.random.uniform(0.15, 0.85) - level.mean()
        image = level + shift + (image - level) * field.between(0.22, 0.8)
    # Only one of these, since together they would leave outlines that nothing in the image shows.
    if field.chance(0.2):
        image = _resampled(field, image, field.between(1.2, max(1.3, min(3.5, diameter / 7))))
    elif field.chance(0.18):
        image = _refocused(field, image, diameter)
    elif field.chance(0.2):
        image = _noisy(field, image, contrast)
    if is_dark_field and field.chance(0.1):  # Overexposed, or with its dim parts raised for display.
        image = np.tanh(image * field.between(1, 3)) if field.chance(0.5) else (image * field.between(1, 2)).clip(max=1)
    if field.chance(0.05):  # Few grey levels.
        step = min(contrast, image.std()) * field.between(0.1, 0.5) + 1e-4
        image = np.rint(image / step) * step
    elif field.chance(0.11):
        image = _compressed(field, image)
    if field.chance(0.06):
        image, hidden = _field_stop(field, image)
    if field.chance(0.04):
        image, hidden = _margin(field, image, hidden)
    if field.chance(0.05):
        image, hidden = _scale_bar(field, image, hidden)
    if field.chance(0.06):
        hot = field.random.random(image.shape[1:]) < field.between(3e-5, 2e-3)
        image = image + blur(hot, field.between(0.3, 1)) * field.between(1, 20)
    return image, hidden


def _along(field: Field, angle: float) -> np.ndarray:
    """Each pixel's distance from a line at ``angle`` through a random place."""
    row, column = field.somewhere()
    return ((field.rows - row) * np.sin(angle) + (field.columns - column) * np.cos(angle)).astype(np.float32)


def counting_grid(field: Field, pitch: float, width: float) -> np.ndarray:
    """A haemocytometer's rulings: single or triple, bright or dark, with or without fringes."""
    random = field.random
    angle = random.normal(0, 0.04) if field.chance(0.7) else random.uniform(0, 7)
    width = max(0.5, width)
    fringe, every, lines = random.uniform(0, 2.2), random.integers(1, 6), np.zeros_like(field.rows)
    squareness, bow = field.between(0.3, 3), random.normal(0, 0.02) / field.side
    for turn, step in ((0, pitch), (np.pi / 2, pitch * (4 if field.chance(0.15) else 1))):
        along = _along(field, angle + turn) + bow * _along(field, angle + turn + np.pi / 2) ** 2
        off, is_triple = np.abs((along + step / 2) % step - step / 2), np.rint(along / step) % every == 0
        if pitch > 14 * width and every > 1:
            off = np.where(is_triple, np.minimum(off, np.abs(off - random.uniform(3, 5) * width)), off)
        ruling = np.exp(-0.5 * (off / width / (1 + fringe / 4)) ** 2) * np.cos(fringe * off / width / 1.5)
        ruling = np.tanh(squareness * ruling * np.abs(ruling) ** (squareness / 4)) / np.tanh(squareness)
        lines = lines + ruling * (1 - 0.7 * lines.clip(0, 1))
    return lines * field.between(0.12, 0.9) * (1 if field.chance(0.7) else -1)


def _dust(field: Field, diameter: float) -> np.ndarray:
    """The soft shadows of dust far from the focal plane."""
    shade = np.zeros_like(field.rows)
    for _ in range(int(field.between(1, 12))):
        (row, column), size = field.somewhere(), diameter * field.between(0.25, 1.5)
        shade -= field.between(0.03, 0.2) * np.exp(-((field.rows - row) ** 2 + (field.columns - column) ** 2) / size**2)
    return shade


def _refocused(field: Field, image: np.ndarray, diameter: float) -> np.ndarray:
    """Blurred all over or in part, or sharpened as a camera's software does."""
    sigma = max(0.6, min(diameter, 50) * field.between(0.025, 0.075))
    share = (
        1 if field.chance(0.4) else soft_step(field.clouds(150), 0.7) if field.chance(0.5) else -field.between(0.4, 2)
    )
    return image + share * (np.stack([blur(plane, sigma) for plane in image]) - image)


def _noisy(field: Field, image: np.ndarray, contrast: float) -> np.ndarray:
    """With the shot noise of a short exposure, and perhaps a scanner's lines."""
    sigma = min(contrast, float(image.std())) * field.between(0.08, 0.7)
    noise = field.random.standard_normal(image.shape, np.float32)
    noise *= np.sqrt(0.2 + 0.8 * (image / max(0.02, image.mean())).clip(0, 6))
    noise += field.chance(0.2) * field.random.normal(0, 0.4, (field.side, 1))
    # Prediction does not stretch a noisy image over the whole range.
    return (image + sigma * noise) / max(1, 50 * sigma) ** field.random.uniform(0, 1)


def _resampled(field: Field, image: np.ndarray, factor: float) -> np.ndarray:
    """As a camera with larger pixels would have taken it, once enlarged."""
    side, planes = round(field.side / factor), []
    way = Image.Resampling.NEAREST if field.chance(0.1) else Image.Resampling.BILINEAR
    for plane in image:
        small = np.asarray(Image.fromarray(plane.astype(np.float32)).resize((side, side), Image.Resampling.BOX))
        small = small + field.random.normal(0, small.std() * field.between(0.01, 0.2), small.shape).astype(np.float32)
        planes.append(Image.fromarray(small).resize((field.side,) * 2, way))
    return np.stack(planes)


def _field_stop(field: Field, image: np.ndarray) -> Spoilt:
    """The dark corner beyond an eyepiece's circle, or a well's wall."""
    radius, angle = field.side * field.between(0.4, 6), field.random.uniform(0, 7)
    centre = field.somewhere() + radius * field.random.uniform(0.3, 1) * np.array([np.sin(angle), np.cos(angle)])
    inside = radius - np.hypot(field.rows - centre[0], field.columns - centre[1])
    light = soft_step(inside, field.between(1, 40)).astype(np.float32)
    black = field.random.uniform(-0.05, 0.1) if field.chance(0.7) else field.random.uniform(-2, 0)
    grain = field.between(0.002, 0.03) * field.clouds(field.between(1.2, 4))
    return black + (image - black) * light + grain, light < 0.15


def _margin(field: Field, image: np.ndarray, hidden: np.ndarray) -> Spoilt:
    """The flat padding of a mosaic, a registered frame or a figure."""
    angle = field.random.integers(4) * np.pi / 2 + field.chance(0.4) * field.random.normal(0, 0.3)
    outside = (_along(field, angle) > 0) & (_along(field, angle + np.pi / 2) > -field.side * field.chance(0.6))
    return np.where(outside, field.random.choice([-2, -0.3, 0, 0, 1, 1.5, 4]), image), hidden | outside


def _scale_bar(field: Field, image: np.ndarray, hidden: np.ndarray) -> Spoilt:
    """A scale bar with its length, or a time stamp, burnt in."""
    random = field.random

    def draw(pen: ImageDraw.ImageDraw) -> None:
        (x, y), size = 2 * field.somewhere(), field.between(16, 90)
        number = random.choice([5, 10, 20, 50, 100, 200, 500])
        text = random.choice([f"{number} um", f"t = {number} min", f"0{random.integers(10)}:{random.integers(60):02}"])
        pen.text((x, y), text, 255, ImageFont.load_default(size), "md", stroke_width=int(size // 40))
        if field.chance(0.8):
            half = size * field.between(0.8, 5)
            pen.rectangle((x - half, y + 3, x + half, y + 3 + size * field.between(0.1, 0.6)), 255)

    ink = field.sketch(draw, field.between(0.3, 0.8))
    return image + ink * (random.choice([-1, 0, 1, 1, 1.5, 4]) - image), hidden


def _compressed(field: Field, image: np.ndarray) -> np.ndarray:
    low, span = image.min(), np.clip(np.ptp(image), 1e-3, 1.5) * field.between(1, 2)
    photo = Image.fromarray(np.moveaxis((image - low) / span * 255, 0, -1).clip(0, 255).astype(np.uint8).squeeze())
    photo.save(file := io.BytesIO(), "JPEG", quality=int(field.random.integers(35, 95)))
    return np.moveaxis(np.atleast_3d(Image.open(file)), -1, 0) / np.float32(255) * span + low
