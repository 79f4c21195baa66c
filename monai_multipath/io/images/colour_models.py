"""Converting a file's colour model to grey values or RGB. Pixels have their channels first."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ...core.notes import Note
from ...utils.errors import UserError
from .picture import turn_upright

LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)
# Their decoders return red, green and blue.
JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
# How much one step of a ramp differs from the next through rounding, summed over red, green and blue.
RAMP_ROUNDING = 2


def clear_transparent(values: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Make a mask's transparent pixels background.

    Args:
        values: the mask, without alpha.
        alpha: its opacity, without a channel axis.

    Returns:
        The mask with 0 where it is transparent, or ``alpha`` itself if only that holds the shapes.
    """
    if alpha.min() == alpha.max() > 0:
        return values
    visible = alpha > 0
    shown, opacities = values[:, visible], alpha[visible]
    is_one_colour = (shown == shown[:, :1]).all()
    if is_one_colour and (not shown.any() or (opacities != opacities[:1]).any()):
        return alpha[None]
    return values * visible


def alpha_notes(alpha: np.ndarray) -> list[Note]:
    """Report a dropped alpha channel, since some programs save a fourth stain as one.

    Args:
        alpha: the channel; empty if there is none.

    Returns:
        A note if it is not constant.
    """
    shows = alpha.size and alpha.min() != alpha.max()
    return [Note("dropped", "left out a channel that the file marks as transparency")] if shows else []


def has_alpha(pixels: np.ndarray, page: Any) -> bool:
    """Check a TIFF image for an alpha channel.

    Args:
        pixels: the decoded image.
        page: tifffile's page.

    Returns:
        Whether its last channel is marked as alpha.
    """
    is_one_page = len(pixels) == page.samplesperpixel
    return bool(is_one_page and page.extrasamples and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED)


def tiff_colours(pixels: np.ndarray, page: Any, as_labels: bool) -> tuple[np.ndarray, bool]:
    """Apply a TIFF page's photometric interpretation.

    Args:
        pixels: the decoded image.
        page: tifffile's page.
        as_labels: keep a palette's indices and inverted values, and make transparent pixels 0.

    Returns:
        The values without alpha, and whether they are RGB.
    """
    is_one_page = len(pixels) == page.samplesperpixel
    if page.photometric == PHOTOMETRIC.SEPARATED:
        full = np.iinfo(pixels.dtype).max
        return np.rint((full - pixels[:3]) * (1 - pixels[3] / full)).astype(pixels.dtype), True
    if page.photometric in LAB:
        return _lab_to_rgb(pixels[:3], is_signed=page.photometric == PHOTOMETRIC.CIELAB), True
    alpha = None
    if has_alpha(pixels, page):
        pixels, alpha = pixels[:-1], pixels[-1]
    rgb = is_one_page and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if rgb:
        pixels = pixels[:3]
    elif page.photometric == PHOTOMETRIC.MINISWHITE and _shows_inverted(pixels, page, as_labels):
        pixels = _inverted(pixels, page.bitspersample)
    elif page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and is_one_page and not as_labels:
        table = (page.colormap // 256 if page.colormap.max() > 255 else page.colormap).astype(np.uint8)
        indices = pixels[0].astype(np.uint8) if pixels.dtype == bool else pixels[0]
        if not _is_display_table(table, indices, page):
            pixels, rgb = table[:, indices], True
    if as_labels and alpha is not None:
        pixels = clear_transparent(pixels, alpha)
    return pixels, rgb and len(pixels) == 3


def is_raw_ycbcr(page: Any) -> bool:
    """Check whether a TIFF page needs :func:`decode_ycbcr`.

    Args:
        page: tifffile's page.

    Returns:
        Whether it holds YCbCr values that its decoder does not convert to RGB.
    """
    return bool(page.photometric == PHOTOMETRIC.YCBCR and page.compression not in JPEG)


def decode_ycbcr(path: Path, page: Any, planes: int) -> np.ndarray:
    """Decode a YCbCr page with libtiff, which also undoes chroma subsampling.

    Args:
        path: the file.
        page: tifffile's page.
        planes: the number of planes in its scene.

    Returns:
        (3, rows, columns) in RGB.

    Raises:
        UserError: for a stack, or more than 8 bits.
    """
    if planes > 1 or page.bitspersample != 8:
        raise UserError("it is a stack in YCbCr, or has more than 8 bits of it; save it as RGB")
    rgba = imagecodecs.tiff_decode(path.read_bytes(), page.index, asrgb=True)
    # libtiff mirrors the page as its orientation says, but never turns it; mirror it back.
    mirroring = (int(page.tags.valueof("Orientation", 1)) - 1) % 4 + 1
    return turn_upright(np.moveaxis(rgba[..., :3], -1, 0), mirroring)


def _lab_to_rgb(pixels: np.ndarray, is_signed: bool) -> np.ndarray:
    lab = np.moveaxis(pixels, 0, -1).astype(f"u{pixels.itemsize}", order="C")
    if is_signed:
        lab[..., 1:] ^= 1 << (8 * lab.itemsize - 1)
    profiles = imagecodecs.cms_profile("lab4"), imagecodecs.cms_profile("srgb")
    rgb = imagecodecs.cms_transform(lab.reshape(-1, *lab.shape[-2:]), *profiles, colorspace="lab", outcolorspace="rgb")
    return np.moveaxis(rgb.reshape(lab.shape), -1, 0)


def _shows_inverted(pixels: np.ndarray, page: Any, as_labels: bool) -> bool:
    """Check whether "min is white" describes the image, and not only how one program displays it."""
    if page.parent.pages.first.is_imagej:
        return False  # This is how ImageJ saves an inverted lookup table.
    if pixels.dtype != bool:
        return not as_labels
    if not page.software.startswith("tifffile"):
        return True
    # tifffile marks every boolean array so by default. Only a border of set pixels shows that it was meant.
    frame = np.concatenate([pixels[..., [0, -1], :], pixels[..., [0, -1]]], axis=None)
    return bool(frame.mean() > 0.95)


def _inverted(pixels: np.ndarray, bits: int) -> np.ndarray:
    if pixels.dtype.kind == "u":
        return (2**bits - 1) - pixels
    return -pixels if pixels.dtype.kind == "f" else ~pixels


def _is_display_table(table: np.ndarray, indices: np.ndarray, page: Any) -> bool:
    """Tell a microscopy program's lookup table from the palette of a picture that it reduced to 256 colours."""
    first = page.parent.pages.first
    if not (first.is_imagej or first.is_ome):
        return False
    filled = np.flatnonzero(table.any(axis=0)).max(initial=2) + 1
    bends = np.abs(np.diff(table[:, :filled].astype(int), n=2)).sum(axis=0)
    if np.median(bends) <= RAMP_ROUNDING:
        return True
    # Neighbouring pixels are alike in whichever of the two is the real picture. A near tie keeps the stored values.
    rows = indices.reshape(-1, indices.shape[-1])
    rows = rows[:: max(1, len(rows) // 256)]
    return _roughness(rows[None]) <= 1.03 * _roughness(table[:, rows])


def _roughness(pixels: np.ndarray) -> float:
    """The mean step between neighbours in a row, relative to the spread of the values."""
    values = pixels.astype(np.float32)
    spread = np.abs(values - values.mean(axis=(1, 2), keepdims=True)).sum()
    return float(np.abs(np.diff(values)).sum() / max(spread, 1))
