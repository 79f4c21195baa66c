"""TIFF, with axes and pixel sizes from ImageJ or OME metadata."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ..core.errors import UserError
from .picture import Picture, check_size, turn_upright

MICROMETRES = dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns"), 1.0) | {
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
}
# Up to this many unnamed planes could as well be channels as depth.
MOST_CHANNELS = 4


def count_scenes(path: Path) -> int:
    with tifffile.TiffFile(path) as tiff:
        return len(tiff.series) if tiff.is_ome else 1


def read_tiff(path: Path, scene: int | None, as_labels: bool) -> Picture:
    with tifffile.TiffFile(path) as tiff:
        if not tiff.series:
            raise UserError("it is damaged or cut short")
        series = tiff.series[(scene or 1) - 1]
        if scene is None and any(other.shape == series.shape for other in tiff.series[1:]):
            raise UserError(f"it holds {len(tiff.series)} separate images; save each to its own file")
        sizes = dict(zip(series.axes, series.shape, strict=True))
        check_size([n for axis, n in sizes.items() if axis not in "CS"], sizes.get("C", 1) * sizes.get("S", 1))
        order = _axis_order(series.axes, series.shape, as_labels)
        if (tiff.imagej_metadata or {}).get("images", 1) > math.prod(series.shape[:-2]):
            raise UserError("it is cut short: planes are missing")
        pixels = series.asarray().transpose(order)
        pixels = pixels.reshape(sizes.get("C", 1) * sizes.get("S", 1), -1, *pixels.shape[-2:])
        page = series.keyframe
        pixels, rgb = _as_shown(pixels[:, 0] if pixels.shape[1] == 1 else pixels, page, as_labels)
        orientation = int(page.tags.valueof("Orientation", 1))
        (depth, height, width), unit = _pixel_size(tiff, page)
    if orientation >= 5:
        height, width = width, height
    if pixels.ndim == 3:
        affine = np.diag([height, width, 1, 1.0])
    else:
        affine = np.diag([width, height, depth, 1.0])[:, [2, 1, 0, 3]]
    return Picture(turn_upright(pixels, orientation), affine, unit, rgb, orientation)


def _axis_order(axes: str, shape: tuple[int, ...], as_labels: bool) -> list[int]:
    """Channels first, then depth, rows and columns."""
    if any(axis == "T" and size > 1 for axis, size in zip(axes, shape, strict=True)):
        raise UserError("it is a time series; save each frame to its own file")
    stacked = [axis for axis, size in zip(axes, shape, strict=True) if axis not in "CSYX" and size > 1]
    smallest = min(size for axis, size in zip(axes, shape, strict=True) if size > 1 or axis in "YX")
    unnamed = bool(stacked) and stacked != ["Z"]
    if len(stacked) > 1 or (unnamed and smallest <= MOST_CHANNELS and not as_labels):
        raise UserError(
            f"its axes {shape} are ambiguous: the file does not say which are channels, depth or time; "
            "save it as an ImageJ hyperstack or OME-TIFF"
        )
    places = {"C": 0, "S": 0, "Y": 2, "X": 3}
    return sorted(range(len(axes)), key=lambda index: places.get(axes[index], 1))


def _as_shown(pixels: np.ndarray, page: Any, as_labels: bool) -> tuple[np.ndarray, bool]:
    """Resolve the colour model. Label files keep their stored values."""
    if page.photometric == PHOTOMETRIC.SEPARATED:
        full = np.iinfo(pixels.dtype).max
        return np.rint((full - pixels[:3]) * (1 - pixels[3] / full)).astype(pixels.dtype), True
    if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and len(pixels) == page.samplesperpixel:
        return pixels[:3], True
    if page.extrasamples and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED:
        pixels = pixels[:-1]
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not as_labels:
        colours = page.colormap // 256 if page.colormap.max() > 255 else page.colormap
        return colours.astype(np.uint8)[:, pixels[0]], True
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype != bool and not as_labels:
        return (-pixels if pixels.dtype.kind == "f" else ~pixels), False
    return pixels, False


def _pixel_size(tiff: tifffile.TiffFile, page: Any) -> tuple[tuple[float, ...], str]:
    """Depth, height and width of a pixel. A plain TIFF's dots per inch say nothing about the specimen."""
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        if pixels is not None and "PhysicalSizeX" in pixels.attrib:
            sizes = [
                float(pixels.get(f"PhysicalSize{axis}", pixels.attrib["PhysicalSizeX"]))
                * MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "um"), 0)
                for axis in "ZYX"
            ]
            if min(sizes) > 0:
                return tuple(sizes), "um"
    imagej = tiff.imagej_metadata or {}
    unit = str(imagej.get("unit", "")).lower()
    if min(page.resolution) <= 0 or not (unit in MICROMETRES or "spacing" in imagej):
        return (1.0, 1.0, 1.0), ""
    factor = 1 if unit == "mm" else MICROMETRES.get(unit, 1)
    width, height = (factor / resolution for resolution in page.resolution)
    depth = abs(float(imagej.get("spacing") or 1)) * factor
    return (depth, height, width), "mm" if unit == "mm" else "um" if unit in MICROMETRES else ""


def write_tiff(path: Path, labels: np.ndarray, like: Picture) -> None:
    spacing = like.spacing
    metadata: dict[str, Any] = {"axes": "ZYX"[-labels.ndim :]}
    common: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib", "compressionargs": {"level": 1}}
    if labels.dtype == np.uint16:
        metadata |= {"unit": like.unit} if like.unit else {}
        metadata |= {"spacing": spacing[0]} if labels.ndim == 3 else {}
        resolution = (1 / spacing[-1], 1 / spacing[-2])
        tifffile.imwrite(path, labels, imagej=True, resolution=resolution, metadata=metadata, **common)
        return
    # ImageJ's format has no 32-bit integers.
    if like.unit:
        sizes = zip(metadata["axes"], spacing, strict=True)
        metadata |= {f"PhysicalSize{axis}": size * MICROMETRES[like.unit] for axis, size in sizes}
    tifffile.imwrite(path, labels, ome=labels.dtype == np.uint32, metadata=metadata, **common)
