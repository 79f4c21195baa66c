"""How far hot pixels, specks, a scale bar and margins move the shipped models' counts on real images.

Objects that an artefact covers are left out of both counts, and anything found on the artefact itself is an error.
A slight crop of the clean image shows how far a count moves with any change at all. With ``--scale fixed``,
every version of an image gets the diameter that was found in the clean one.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from harness import arguments, show
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from monai_multipath import Predictor
from monai_multipath.io.images.files import read_image

# For each kind of image: its model, and a pattern for the files of each set, of which the first two are used.
KINDS = {
    "fluorescence": ("nuclei", ["bbbc039/train/images/*", "cells/kromp/train/images/*"]),
    "bright-field": ("cells", ["cells/bbbc030/train/images/*", "cells/usiigaci/train/images/*"]),
    "sections": ("nuclei", ["cells/tnbc/train/images/*"]),
    "plates": ("colonies", ["autocellseg/images/control_*", "makrai/images/*"]),
}
IMAGES_A_SET, PADDING, CROP = 2, 60, 3
CONTROL = f"no artefact, {CROP} px cropped"


def hot_pixels(pen: ImageDraw.ImageDraw, width: int, height: int) -> None:
    pen.point(
        [tuple(point) for point in random.integers(0, (width, height), (width * height // 2000, 2)).tolist()], 255
    )


def specks(pen: ImageDraw.ImageDraw, width: int, height: int) -> None:
    """Three crooked flecks, each about a hundredth of the image long."""
    for start in random.uniform(0.3, 0.7, (3, 2)) * (width, height):
        steps = random.normal(0, min(width, height) / 300, (5, 2))
        pen.line((start + steps.cumsum(axis=0)).ravel().tolist(), 255, max(2, min(width, height) // 400))


def scale_bar(pen: ImageDraw.ImageDraw, width: int, height: int) -> None:
    pen.rectangle((0.7 * width, 0.8 * height, 0.88 * width, 0.812 * height), 255)
    pen.text((0.79 * width, 0.79 * height), "100 um", 255, ImageFont.load_default(height / 25), "md")


def slanted_margin(pen: ImageDraw.ImageDraw, width: int, height: int) -> None:
    """The corners that rotating an image leaves empty."""
    for x, y, across, down in ((0, 0, 0.4, 0.1), (1, 0, -0.1, 0.4), (1, 1, -0.4, -0.1), (0, 1, 0.1, -0.4)):
        pen.polygon((np.array([(x, y), (x + across, y), (x, y + down)]) * (width, height)).ravel().tolist(), 255)


def cover_of(draw: Callable[..., None], shape: tuple[int, ...]) -> np.ndarray:
    layer = Image.new("L", shape[::-1])
    draw(ImageDraw.Draw(layer), *layer.size)
    return np.array(layer) / np.float32(255)


def counts_beside(clean: np.ndarray, found: np.ndarray, hidden: np.ndarray) -> tuple[int, int]:
    """Count both label images without the clean objects that ``hidden`` touches, or what is found in their place."""
    is_touched = np.isin(clean, clean[hidden & (clean > 0)])
    replaces = ndimage.mean(is_touched, found, np.arange(1, found.max() + 1)) > 0.5
    return int(clean.max()) - len(np.unique(clean[is_touched])), int((~replaces).sum())


given = arguments(__doc__, *KINDS, scale=("found", "fixed"))
for kind in given.parts:
    model, patterns = KINDS[kind]
    random, counts = np.random.default_rng(0), dict[str, list[tuple[int, int]]]()
    for path in (path for pattern in patterns for path in sorted(given.data.glob(pattern))[:IMAGES_A_SET]):
        picture, predictor = read_image(path), Predictor(model)
        if given.scale == "fixed":
            predictor = Predictor(model, diameter=predictor(picture).scale_diameter)
        pixels, clean = picture.pixels, predictor(picture).labels
        white = np.iinfo(pixels.dtype).max
        stark = 0 if np.median(pixels) > white / 2 else white
        for draw, ink in ((hot_pixels, white), (specks, stark), (scale_bar, stark), (slanted_margin, 0)):
            cover = cover_of(draw, picture.shape)
            spoilt = (pixels * (1 - cover) + ink * cover).round().astype(pixels.dtype)
            hidden = (cover > 0) & (draw is not hot_pixels)
            found = predictor(replace(picture, pixels=spoilt)).labels
            counts.setdefault(draw.__name__.replace("_", " "), []).append(counts_beside(clean, found, hidden))
        padded = np.pad(pixels, ((0, 0), (PADDING, 0), (0, PADDING)))
        counts.setdefault("padding", []).append((int(clean.max()), predictor(replace(picture, pixels=padded)).count))
        cropped = predictor(replace(picture, pixels=pixels[:, CROP:, CROP:].copy())).count
        counts.setdefault(CONTROL, []).append((len(np.unique(clean[CROP:, CROP:])) - 1, cropped))
    for artefact, pairs in counts.items():
        before, after = np.array(pairs).T
        title = f"{kind}, {artefact}: {', '.join(f'{a} to {b}' for a, b in pairs)}"
        show(title, np.abs(after - before).sum() / before.sum(), at_most=None if artefact == CONTROL else 0.03)
