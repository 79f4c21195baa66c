"""Pictures of images with their outlines."""

import numpy as np
from PIL import Image

from ..data.intensity import levels_of
from ..data.picture import Picture

# Index 0 is transparent. The colours stay apart under the common kinds of colour blindness.
PALETTE = np.array([(0, 0, 0), (0, 255, 170), (255, 200, 0), (255, 60, 220), (70, 150, 255)], np.uint8)
GOOD, DOUBTFUL, FALSE, MISSED = 1, 2, 3, 4
MOST_SLICES = 16


def flat(array: np.ndarray, picture: Picture) -> np.ndarray:
    """A 2D image as it is; a volume as a sheet of evenly spaced slices across its coarsest or shortest axis."""
    if len(picture.shape) == 2:
        return array
    axis = max(range(3), key=lambda a: (round(picture.spacing[a], 3), -picture.shape[a]))
    count = min(MOST_SLICES, picture.shape[axis])
    places = ((np.arange(count) + 0.5) * picture.shape[axis] / count).astype(int)
    slices = list(np.moveaxis(array.take(places, axis - 3), axis - 3, 0))
    across = int(np.ceil(np.sqrt(count)))
    slices += [np.full_like(slices[0], slices[0].min())] * (-count % across)
    return np.block([slices[start : start + across] for start in range(0, len(slices), across)])


def preview(picture: Picture, longest: int) -> Image.Image:
    """8-bit colour photos as they are; anything else stretched to full contrast."""
    pixels = flat(picture.pixels[:1] if picture.is_grey else picture.pixels[:3], picture)
    zoom = min(1, longest / max(pixels.shape[1:]))
    size = (max(1, round(pixels.shape[2] * zoom)), max(1, round(pixels.shape[1] * zoom)))
    as_is = pixels.dtype == np.uint8 and len(pixels) == 3 and picture.rgb
    bands = []
    for channel in pixels:
        band = Image.fromarray(channel if as_is else channel.astype(np.float32)).resize(size, Image.Resampling.BOX)
        if not as_is:
            low, high, noise = levels_of(pixels if picture.rgb else channel)
            stretched = ((np.asarray(band) - low) / (max(high - low, 20 * noise) or 1)).clip(0, 1) ** 0.7
            band = Image.fromarray((255 * stretched).astype(np.uint8))
        bands.append(band)
    return bands[0] if len(bands) == 1 else Image.merge("RGB", [*bands, bands[0]][:3])


def outline_layer(labels: np.ndarray, colours: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Palette indices at ``size``: each object's edge in the colour that ``colours`` lists for it."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size[::-1], labels.shape, strict=True)
    )
    ids = labels.take(rows, 0).take(columns, 1).clip(0)
    edge = np.zeros(ids.shape, bool)
    for ahead, behind in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differs = ids[ahead] != ids[behind]
        edge[ahead] |= differs
        edge[behind] |= differs
    layer = np.zeros(ids.shape, np.uint8)
    layer[edge] = np.concatenate([[0], colours])[ids[edge]]
    return layer


def with_outlines(picture: Picture, labels: np.ndarray, longest: int, colour: int = GOOD) -> np.ndarray:
    """An RGB array (rows, columns, 3) of the image with all objects outlined in one colour."""
    image = preview(picture, longest).convert("RGB")
    zoom = max(1, longest // max(image.size))
    image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    layer = outline_layer(flat(labels, picture), np.full(max(0, labels.max()), colour), image.size)
    return np.where(layer[..., None] > 0, PALETTE[layer], np.asarray(image))
