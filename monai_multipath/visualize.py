"""Pictures of images with their outlines."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from .io.annotations.masks import value_name
from .io.images.picture import Picture
from .preprocessing.intensity import levels_of

GOOD, DOUBTFUL, FALSE, MISSED, FIRST_CLASS = range(1, 6)
CLASS_COLOURS = 125
"""A palette has room for this many classes, each in a full and a pale shade. Further classes repeat the colours."""
MOST_SLICES = 16
LIKENESSES = {
    "white": GOOD,
    **dict(
        zip(("orange", "blue", "green", "red", "yellow", "purple"), range(FIRST_CLASS, FIRST_CLASS + 6), strict=True)
    ),
    **{name: FIRST_CLASS + CLASS_COLOURS + pale for name, pale in (("pink", 3), ("black", 5))},
    "brown": FIRST_CLASS + 6,  # Cyan, since any likeness of brown vanishes on tan agar.
}


def _palette() -> np.ndarray:
    # Index 0 is transparent. The verdicts' colours stay apart under the common kinds of colour blindness.
    verdicts = [(0, 0, 0), (0, 255, 170), (255, 200, 0), (255, 60, 220), (70, 150, 255)]
    first = [(255, 120, 0), (0, 170, 255), (0, 220, 90), (255, 0, 150), (240, 230, 0), (150, 80, 255)]
    # Steps of the golden ratio keep the hues of neighbouring classes far apart.
    others = [
        colorsys.hsv_to_rgb((0.5 + 0.618034 * n) % 1, 1, (255, 200, 150)[n % 3])
        for n in range(CLASS_COLOURS - len(first))
    ]
    full = np.array([*first, *others])
    return np.concatenate([verdicts, full, 0.35 * full + 0.65 * 255]).astype(np.uint8)


PALETTE = _palette()


def css_colour(index: int) -> str:
    """Spell a colour of the palette as pages do.

    Args:
        index: its place in ``PALETTE``.

    Returns:
        A code such as ``#00ffaa``.
    """
    return f"#{PALETTE[index].tobytes().hex()}"


def class_colours(classes: np.ndarray | Sequence[int], pale: bool = False) -> np.ndarray:
    """Choose the classes' colours.

    Args:
        classes: counted from 1.
        pale: use the pale shades, which are for a ground truth beside a prediction.

    Returns:
        The palette index of each.
    """
    return FIRST_CLASS + (np.asarray(classes, int) - 1) % CLASS_COLOURS + pale * CLASS_COLOURS


def group_outlines(names: Sequence[str]) -> dict[str, int]:
    """Choose an outline for each colour group: a bright likeness of its name, or a colour that is left over.

    Args:
        names: the groups' names.

    Returns:
        Palette indices by name.
    """
    spare = iter(range(FIRST_CLASS + 7, FIRST_CLASS + CLASS_COLOURS))
    return {name: LIKENESSES.get(name) or next(spare, GOOD) for name in names}


def class_titles(class_values: Sequence[int], class_names: Mapping[int, str]) -> list[str]:
    """Name each class.

    Args:
        class_values: each class's value in the masks.
        class_names: the known names, by value.

    Returns:
        Its name where that is known and its own, and otherwise a title with its value.
    """
    names = [class_names.get(value) or "class" for value in class_values]
    return [
        name if name != "class" and names.count(name) == 1 else f"{name} {value_name(value)}"
        for name, value in zip(names, class_values, strict=True)
    ]


def class_legend(class_values: Sequence[int], class_names: Mapping[int, str], pale: bool = False) -> dict[int, str]:
    """Make a page's legend for :func:`class_colours`.

    Args:
        class_values: each class's value in the masks.
        class_names: the known names, by value.
        pale: use the pale shades, which are for a ground truth beside a prediction.

    Returns:
        The classes' titles by palette index.
    """
    colours = class_colours(range(1, len(class_values) + 1), pale)
    return dict(zip(colours.tolist(), class_titles(class_values, class_names), strict=True))


def flat(array: np.ndarray, picture: Picture) -> np.ndarray:
    """Lay a volume out as a sheet of slices across its coarsest or shortest axis.

    Args:
        array: the picture's pixels or labels.
        picture: the image as it was read.

    Returns:
        The sheet, or the array itself for a 2D image.
    """
    if len(picture.shape) == 2:
        return array
    axis = max(range(3), key=lambda a: (round(picture.spacing[a], 3), -picture.shape[a]))
    count = min(MOST_SLICES, picture.shape[axis])
    places = ((np.arange(count) + 0.5) * picture.shape[axis] / count).astype(int)
    slices = list(np.moveaxis(array.take(places, axis - 3), axis - 3, 0))
    across = int(np.ceil(np.sqrt(count)))
    slices += [np.full_like(slices[0], slices[0].min())] * (-count % across)
    return np.block([slices[start : start + across] for start in range(0, len(slices), across)])


def with_segmented_shown(picture: Picture, channels: Sequence[int] | None) -> Picture:
    """Of more than three channels, keep the segmented ones and the first others. The last segmented one shows blue.

    Args:
        picture: the image as it was read.
        channels: those that were segmented, counted from 1.

    Returns:
        An image of at most three channels, or the image itself if none were chosen.
    """
    if len(picture.pixels) <= 3 or not channels:
        return picture
    others = [number for number in range(1, len(picture.pixels) + 1) if number not in channels]
    return replace(picture, pixels=picture.pixels[np.subtract([*others[: 3 - len(channels)], *channels], 1)])


def preview(picture: Picture, longest: int, index: int | None = None) -> Image.Image:
    """Render an image: an 8-bit colour photo as it is, and anything else stretched to full contrast.

    Args:
        picture: the image as it was read.
        longest: the most pixels that a side may have.
        index: one slice of a volume, which keeps the contrast of the whole.

    Returns:
        A grey or RGB image.
    """
    whole = picture.pixels[:1] if picture.is_grey else picture.pixels[:3]
    pixels = flat(whole, picture) if index is None else whole[:, index]
    whole = pixels if index is None else whole
    zoom = min(1, longest / max(pixels.shape[1:]))
    size = (max(1, round(pixels.shape[2] * zoom)), max(1, round(pixels.shape[1] * zoom)))
    as_is = pixels.dtype == np.uint8 and len(pixels) == 3 and picture.rgb
    bands = []
    for channel, all_of_it in zip(pixels, whole, strict=True):
        band = Image.fromarray(channel if as_is else channel.astype(np.float32)).resize(size, Image.Resampling.BOX)
        if not as_is:
            low, high, noise = levels_of(whole if picture.rgb else all_of_it)
            stretched = ((np.asarray(band) - low) / (max(high - low, 20 * noise) or 1)).clip(0, 1) ** 0.7
            band = Image.fromarray((255 * stretched).astype(np.uint8))
        bands.append(band)
    return bands[0] if len(bands) == 1 else Image.merge("RGB", [*bands, bands[0]][:3])


def outline_layer(labels: np.ndarray, colours: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Draw the objects' edges.

    Args:
        labels: object ids.
        colours: a palette index for each id.
        size: the layer's width and height.

    Returns:
        Palette indices, with 0 where there is no edge.
    """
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


def with_outlines(
    picture: Picture, labels: np.ndarray, longest: int, colour: int = GOOD, classes: np.ndarray | None = None
) -> np.ndarray:
    """Draw the objects' outlines on the image, as an RGB array of rows, columns and 3.

    Args:
        picture: the image.
        labels: the objects' ids, from 1.
        longest: the most pixels that a side may have.
        colour: the palette index of all outlines, unless ``classes`` is given.
        classes: the class of each id, from 1, to draw each class in its own colour.

    Returns:
        The 8-bit picture.
    """
    image = preview(picture, longest).convert("RGB")
    zoom = max(1, longest // max(image.size))
    image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    colours = np.full(max(0, labels.max()), colour) if classes is None else class_colours(classes)
    layer = outline_layer(flat(labels, picture), colours, image.size)
    return np.where(layer[..., None] > 0, PALETTE[layer], np.asarray(image))
