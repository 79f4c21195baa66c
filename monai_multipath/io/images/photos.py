"""PNG, JPEG, HEIC, BMP and WebP. The content decides the format, not the name."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ...utils.errors import UserError
from .colour_models import alpha_notes, clear_transparent
from .picture import Picture, check_size, turn_upright, valid_orientation

PNG_DEPTH_OFFSET = 24


def read_photo(path: Path, as_labels: bool) -> Picture:
    """Read a PNG, JPEG, HEIC, BMP or WebP file upright and at its full bit depth.

    Args:
        path: the file.
        as_labels: return a palette image's indices, and 0 where it is transparent.

    Returns:
        The image.
    """
    with path.open("rb") as file:
        head = file.read(PNG_DEPTH_OFFSET + 1)
    if head[4:8] == b"ftyp":
        array, orientation = _decode_heic(path), 1
    else:
        with path.open("rb") as file, _open(file, head) as image:
            check_size(image.size)
            if getattr(image, "is_animated", False):
                raise UserError("it is an animation; save each frame to its own file")
            if image.format == "PNG" and image.mode in ("RGB", "RGBA") and head[PNG_DEPTH_OFFSET] == 16:
                array = imagecodecs.png_decode(path.read_bytes())  # Pillow would cut it to 8 bits.
            else:
                array = _label_values(image) if as_labels else _shown_values(image)
            orientation = valid_orientation(image.getexif().get(ExifTags.Base.Orientation))
    channels = np.moveaxis(np.atleast_3d(array), -1, 0)
    pixels = channels[: 3 if len(channels) >= 3 else 1]
    if as_labels and len(channels) > len(pixels):
        pixels = clear_transparent(pixels, channels[-1])
    notes = tuple(alpha_notes(channels[len(pixels) :]))
    return Picture(turn_upright(pixels, orientation), rgb=len(pixels) == 3, orientation=orientation, notes=notes)


def _open(file: BinaryIO, head: bytes) -> Image.Image:
    """Avoid ``Image.open``, whose size limit is below a large mosaic's and can only be raised for the whole process.

    Given a path, Pillow would map a BMP into memory, and the process would crash if the file were cut short meanwhile.
    """
    decoders: list[Callable[[BinaryIO], Image.Image]] = [PngImageFile, JpegImageFile, BmpImageFile]
    for decoder in [WebPImageFile] if head[8:12] == b"WEBP" else decoders:
        try:
            with suppress(SyntaxError):  # Pillow raises this for another format.
                file.seek(0)
                return decoder(file)
        except Image.DecompressionBombError as error:
            raise UserError("it is too large for a WebP file; save it as TIFF or PNG") from error
    raise UserError("it is not an image in a format that we read, or its header is damaged")


def _decode_heic(path: Path) -> np.ndarray:
    """Decode a HEIC file. The library applies its orientation."""
    import pi_heif

    if not pi_heif.is_supported(path):
        raise UserError("it is not an image in a format that we read")
    photo = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_size(photo.size)
    return np.array(photo)


def _shown_values(image: Image.Image) -> np.ndarray:
    """Colours come as a view of whole planes, since Pillow splits them far faster than NumPy would later."""
    if image.mode in ("P", "PA", "CMYK", "YCbCr"):
        image = image.convert("RGBA" if image.mode.startswith("P") else "RGB")
    if len(image.getbands()) == 1:
        return np.array(image)
    return np.moveaxis(np.stack([np.asarray(image.getchannel(band)) for band in image.getbands()]), 0, -1)


def _label_values(image: Image.Image) -> np.ndarray:
    """Stored values or palette indices, followed by alpha if a value or an entry is marked as transparent."""
    if "transparency" not in image.info:
        return np.array(image) if image.mode == "P" else _shown_values(image)
    values = np.array(image)
    if image.mode.startswith("I"):
        return np.dstack([values, values != image.info["transparency"]])
    rgba = np.array(image.convert("RGBA"))
    visible = rgba[..., 3] > 0
    # Index 0 cannot stand for an object, so a palette that paints with it gives its colours.
    if image.mode == "P" and not visible.all() and rgba[visible & (values == 0), :3].any():
        return rgba
    return np.dstack([values, rgba[..., 3]])
