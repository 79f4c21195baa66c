"""Which of an image's channels a model sees."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.notes import Note
from ..io.images.picture import Picture
from ..utils.errors import UserError
from .artefacts import Noted, remove_artefacts
from .intensity import noise_of, thinned

SAMPLE_SIZE = 65_536
SAME_STAIN = 0.75  # The least correlation of two channels that show the same things.
SAME_PICTURE = 0.95  # And of a grey or tinted picture's colours, which compression has made a little different.
# What may stand beside a word such as "nuclear" in the name of a stain that shows nuclei, and not a protein in them.
PLAIN_WORDS = re.compile(r"stain(ing)?|dye|marker|label|ch(annel)?|[\W\d_]")


def select_channels(
    picture: Picture, wanted: int, chosen: Sequence[int] | None = None, blend: bool = False, any_stains: bool = False
) -> np.ndarray:
    """Choose channels as :func:`channels_for_model` does, without its notes.

    Args:
        picture: the image as it was read.
        wanted: how many channels the model takes.
        chosen: use only these, counted from 1.
        blend: let a one-channel model average any three channels.
        any_stains: let a three-channel model take two.

    Returns:
        The pixels.
    """
    return channels_for_model(picture, wanted, chosen, blend, any_stains).pixels


def channels_for_model(
    picture: Picture, wanted: int, chosen: Sequence[int] | None = None, blend: bool = False, any_stains: bool = False
) -> Noted:
    """Return the channels for a model that takes ``wanted``, or one that stands for all three of a colour model.

    For a one-channel model, true colour and a tinted stain turn grey, and empty channels are left out. A merge of
    different stains is refused, since their average shows none of them.

    Args:
        picture: the image.
        wanted: how many channels the model takes.
        chosen: use only these, counted from 1. Of two, the first shows whole cells and the second their nuclei.
        blend: let a one-channel model average any three channels, as it did in training.
        any_stains: let a three-channel model take two, beside an empty one.

    Returns:
        The pixels, and a note that names the channels unless the image is grey or a photo that is taken whole.
    """
    pixels = picture.pixels
    if chosen and max(chosen) > len(pixels):
        raise UserError(f"it has no channel {max(chosen)}")
    taken = chosen or (() if picture.rgb else range(1, len(pixels) + 1))
    notes = [Note("assumed", f"segmented {channels_named(picture, taken)}")] if taken and len(pixels) > 1 else []
    if chosen and len(chosen) == 2:
        if wanted != 2 and not any_stains:
            raise UserError(f"two channels were chosen and the model takes {wanted}")
        pixels = pixels[np.subtract(chosen, 1)]
        return Noted(pixels if wanted == 2 else np.insert(pixels, 0, 0, axis=0), notes)  # Green cells with blue nuclei.
    if chosen or (len(pixels) == 3 and all(np.array_equal(pixels[0], other) for other in pixels[1:])):
        pixels = pixels[chosen[0] - 1 if chosen else 0][None]
    if len(pixels) == wanted or (len(pixels), wanted) == (1, 3):
        return Noted(pixels, notes)
    if any_stains and (len(pixels), wanted) == (2, 3):
        return Noted(np.insert(pixels, 1, 0, axis=0), notes)  # The models take green for cytoplasm.
    if (len(pixels), wanted) != (3, 1):
        hint = f"; pick one{' or two' * any_stains} with --channel{_listed(picture)}" if wanted in (1, 3) else ""
        raise UserError(f"it has {len(pixels)} channels and the model takes {wanted}{hint}")
    # Hot pixels are in one channel each, and would pass for signal there.
    pixels, replaced = remove_artefacts(pixels)
    if blend:
        return Noted(_grey(pixels), notes + replaced)
    smooth, lit = _signals(_without_ink(pixels))
    averaged = [Note("assumed", "segmented the average of the three channels"), *replaced]
    if _is_bright_field(smooth, picture.rgb):
        return Noted(_grey(pixels), averaged)
    if lit.sum() == 1:
        only = channels_named(picture, [int(lit.argmax()) + 1])
        return Noted(pixels[lit], [Note("assumed", f"segmented {only}, since the others are empty"), *replaced])
    if not lit.any() or _least_correlation(smooth[lit]) > SAME_STAIN:
        return Noted(_grey(pixels), averaged)
    raise UserError(
        f"its 3 channels show different things and the model takes 1; pick one with --channel{_listed(picture)}"
    )


def channels_to_segment(picture: Picture, chosen: Sequence[int] | None, stain_names: Sequence[str]) -> list[int] | None:
    """Take the channels that the user chose, or else the one that is named after a stain of the model's.

    Args:
        picture: the image as it was read.
        chosen: the user's channels, counted from 1.
        stain_names: the model's stains, in order of preference.

    Returns:
        The channels, counted from 1, or ``None`` for all.
    """
    if chosen:
        return list(chosen)
    names = picture.channel_names if len(picture.channel_names) == len(picture.pixels) else ()
    matches = ([n for n, name in enumerate(names, start=1) if _is_named_for(stain, name)] for stain in stain_names)
    named = next(filter(None, matches), [])
    return named if len(named) == 1 else None


def _is_named_for(stain: str, name: str) -> bool:
    """A dye counts anywhere in a name. A plain word, in lower case, must be all of it: "nuclear YAP" is no stain."""
    before, found, after = name.casefold().partition(stain.casefold())
    return bool(found) and not (stain.islower() and PLAIN_WORDS.sub("", f"{before} {after}"))


def channels_named(picture: Picture, channels: Sequence[int]) -> str:
    """Name some channels for a message.

    Args:
        picture: the image as it was read.
        channels: counted from 1.

    Returns:
        A phrase such as "channels 1 (DAPI) and 2 (GFP)".
    """
    names = dict(enumerate(picture.channel_names or ("red", "green", "blue") * picture.rgb, start=1))
    *others, last = (f"{number} ({names[number]})" if number in names else str(number) for number in channels)
    return f"channels {', '.join(others)} and {last}" if others else f"channel {last}"


def is_bright_field(picture: Picture) -> bool:
    """Tell whether a stain would show by absorbing light.

    Args:
        picture: the image as it was read.

    Returns:
        Whether the background is bright in all channels.
    """
    return _is_bright_field(_signals(picture.pixels)[0], picture.rgb)


def has_stains(picture: Picture) -> bool:
    """Tell a fluorescence image of several stains from a photo, a section or a tinted grey image.

    Args:
        picture: the image as it was read.

    Returns:
        Whether it has several channels that glow on a dark ground.
    """
    if picture.is_grey or not picture.rgb:
        return not picture.is_grey
    smooth, lit = _signals(picture.pixels)
    is_one_picture = lit.sum() > 1 and _least_correlation(smooth[lit]) > SAME_PICTURE
    return not (is_one_picture or _is_bright_field(smooth, rgb=True))


def _listed(picture: Picture) -> str:
    names = picture.channel_names or ("red", "green", "blue") * picture.rgb
    listed = [f"{number}{' is' * (number == 1)} {name}" for number, name in enumerate(names, start=1)]
    return f" ({', '.join(listed)})" if names else ""


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels.mean(axis=0, keepdims=True, dtype=np.float32)


def _without_ink(pixels: np.ndarray) -> np.ndarray:
    """Subsample, and blank a small area at the highest value, so that a coloured scale bar passes for no stain."""
    small = thinned(pixels, SAMPLE_SIZE)
    is_ink = (small == small.max()).any(axis=0)
    if not 2e-4 < is_ink.mean() < 0.03:
        return small
    background = np.median(small, axis=tuple(range(1, small.ndim)), keepdims=True).astype(small.dtype)
    return np.where(ndimage.maximum_filter(is_ink, 3), background, small)


def _signals(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A small, smoothed copy, and which channels show more than noise."""
    small = thinned(pixels, SAMPLE_SIZE).astype(np.float32)
    smooth = ndimage.uniform_filter(small, 3, axes=(-2, -1))
    flat = smooth.reshape(len(smooth), -1)
    spans = np.ptp(flat, axis=1)
    noises = np.array([noise_of(plane[..., :-1].ravel(), plane[..., 1:].ravel()) for plane in small])
    # JPEG leaks a little of each colour into the others.
    leak = 0.08 * spans.max() if pixels.dtype == np.uint8 else 0
    return smooth, spans > np.maximum(4 * noises, leak)


def _is_bright_field(smooth: np.ndarray, rgb: bool) -> bool:
    """Whether the background is bright, as in histology and most photos, and never in fluorescence."""
    if rgb:
        low, middle, high = np.percentile(smooth.max(axis=0), (1, 50, 99.9))
        return bool(middle - low > (0.5 if low < 0.25 * high else 0.2) * (high - low))
    # An array does not say whether it is colour, but a stack with any fluorescence in it has a dark channel.
    low, middle, high = np.percentile(smooth.reshape(len(smooth), -1), (1, 50, 99.9), axis=1)
    return smooth.ndim == 3 and bool((middle - low > 0.25 * (high - low)).all())


def _least_correlation(smooth: np.ndarray) -> float:
    """The least correlation between any two channels' fine detail."""
    detail = smooth - ndimage.uniform_filter(smooth, 5, axes=(-2, -1))
    return float(np.corrcoef(detail.reshape(len(detail), -1)).min())
