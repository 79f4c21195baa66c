"""PNG, JPEG, HEIC, BMP and WebP. The content decides the format, not the name."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from ..core.errors import UserError
from .picture import PIXEL_LIMIT, Picture, check_size, turn_upright

register_heif_opener()
# Pillow's own limit is below a large mosaic's size.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, PIXEL_LIMIT)

FORMATS = ("PNG", "JPEG", "HEIF", "BMP", "WEBP")
PNG_DEPTH_OFFSET = 24


def read_photo(path: Path, as_labels: bool) -> Picture:
    try:
        image = Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise UserError(f"it is past the limit of {PIXEL_LIMIT:,} pixels; cut it into parts") from error
    except UnidentifiedImageError as error:
        raise UserError("it is not an image in a format that we read, or its header is damaged") from error
    with image:
        check_size(image.size)
        if image.format == "PNG" and image.mode in ("RGB", "RGBA") and _png_depth(path) == 16:
            array = imagecodecs.png_decode(path.read_bytes())  # Pillow would cut it to 8 bits.
        elif image.mode in ("CMYK", "YCbCr") or (image.mode in ("P", "PA") and not as_labels):
            array = np.array(image.convert("RGBA" if image.mode.startswith("P") else "RGB"))
        else:
            array = np.array(image)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    pixels = np.moveaxis(np.atleast_3d(array), -1, 0)
    rgb = len(pixels) >= 3
    return Picture(turn_upright(pixels[: 3 if rgb else 1], orientation), rgb=rgb, orientation=orientation)


def _png_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(PNG_DEPTH_OFFSET + 1)[-1]
