"""TIFF, with axes and pixel sizes from ImageJ, OME, Micro-Manager or nnU-Net metadata."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from ...utils.errors import UserError
from .colour_models import alpha_notes, decode_ycbcr, has_alpha, is_raw_ycbcr, tiff_colours
from .picture import Picture, common_unit, turn_upright, valid_orientation
from .scenes import AS_COLOUR, Scene, Sizes, affine_of, check_part, decode_part, depth_axes, spacing_of, steady_clock

# ImageJ takes these dots per inch, which programs write by default, for a scale.
SCREEN_RESOLUTIONS = ((72, 72), (96, 96))
# What tifffile writes when it imitates ImageJ.
IMITATED_VERSION = "1.11a"
# ImageJ has no 32-bit integers, and its floats are exact up to here.
LARGEST_IMAGEJ_ID = 2**24
LABEL_OPTIONS: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib", "compressionargs": {"level": 1}}
STRIP_ROWS = 64


def read_tiff(path: Path, scene: Scene, frame: int | None, as_labels: bool) -> Picture:
    """Read a scene of an open TIFF file.

    Args:
        path: the file, beside which nnU-Net may keep its spacing.
        scene: the scene.
        frame: counted from 1, or ``None`` for the whole scene.
        as_labels: return a palette image's indices, and 0 where it is transparent.

    Returns:
        The image.
    """
    part, page = scene.part(frame), scene.page
    imagej = page.parent.imagej_metadata or {}
    depth = depth_axes(scene, part)
    listed_spacing = _sidecar_spacing(path) if len(depth) == 1 else None
    check_part(scene, part, is_volume=as_labels or listed_spacing is not None)
    if is_raw_ycbcr(page):
        pixels = decode_ycbcr(path, page, planes=math.prod(scene.shape) // page.size)
    else:
        pixels = decode_part(scene, part)
    notes = [*scene.notes(), *alpha_notes(pixels[-1:] if has_alpha(pixels, page) else pixels[:0])]
    pixels, rgb = tiff_colours(pixels, page, as_labels)
    orientation = valid_orientation(page.tags.valueof("Orientation"))
    spacing, unit, plane_unit = spacing_of(scene.sizes or _imagej_sizes(imagej, page.resolution), pixels.ndim - 1)
    if listed_spacing and not np.allclose(listed_spacing, spacing, rtol=1e-4):
        spacing, unit, plane_unit = listed_spacing, "", ""
    if orientation >= 5:
        spacing = [*spacing[:-2], spacing[-1], spacing[-2]]
    seconds = scene.seconds(frame)
    if seconds is None and frame is not None:
        seconds = steady_clock(imagej.get("finterval"), imagej.get("tunit", "s"))(frame - 1)
    if not scene.channel_names:
        scene = replace(scene, channel_names=_imagej_channel_names(imagej))
    # ImageJ labels the planes of a colour photo that it has split.
    if scene.channel_names == ("Red", "Green", "Blue") and imagej and pixels.dtype == np.uint8:
        notes.append(AS_COLOUR)
    rgb = rgb or AS_COLOUR in notes
    # ImageJ calls the planes of any plain stack slices, even those of a time series.
    is_plain_stack = bool(imagej) and not scene.sizes and not (imagej.get("hyperstack") or "spacing" in imagej)
    return Picture(
        turn_upright(pixels, orientation),
        affine_of(spacing),
        unit,
        rgb,
        orientation,
        plane_unit,
        seconds,
        channel_names=() if rgb else scene.names_for(len(pixels)),
        depth_is_stated=not depth or listed_spacing is not None or (depth == "Z" and not is_plain_stack),
        notes=tuple(notes),
    )


def _imagej_channel_names(imagej: dict[str, Any]) -> tuple[str, ...]:
    """ImageJ labels planes, not channels. The labels are names if they tell the channels apart and nothing else."""
    labels, channels = imagej.get("Labels"), imagej.get("channels", 1)
    if not isinstance(labels, list) or channels < 2:
        return ()
    names = [str(label).partition("\n")[0] for label in labels[:channels]]
    repeat = labels[channels : 2 * channels] in ([], labels[:channels])
    return tuple(names) if repeat and len(set(names)) == channels else ()


def _imagej_sizes(imagej: dict[str, Any], resolution: tuple[float, float]) -> Sizes:
    """A pixel's size and unit by axis. A plain TIFF's dots per inch say nothing about the specimen."""
    if not imagej or min(resolution) <= 0:
        return {}
    unit = str(imagej.get("unit", ""))
    has_scale = common_unit([unit])[0] and not (unit == "inch" and resolution in SCREEN_RESOLUTIONS)
    if not has_scale and "spacing" not in imagej and resolution[0] == resolution[1]:
        return {}
    units = {axis: str(imagej.get(f"{axis.lower()}unit", unit)) if has_scale else "" for axis in "XYZ"}
    depth = abs(float(imagej.get("spacing") or 0))
    # ImageJ leaves out a spacing of 1. As a step between slices, only a micrometre is likely to have been meant.
    if "spacing" not in imagej and imagej["ImageJ"] != IMITATED_VERSION and common_unit([units["Z"]]) == ("um", [1]):
        depth = 1
    return {"X": (1 / resolution[0], units["X"]), "Y": (1 / resolution[1], units["Y"]), "Z": (depth, units["Z"])}


def _sidecar_spacing(path: Path) -> list[float] | None:
    """The spacing that nnU-Net keeps in ``a.json``, for the image ``a_0000.tif`` and for the label ``a.tif``."""
    for stem in (path.stem, re.sub(r"_\d{4}$", "", path.stem)):
        sidecar = path.with_name(f"{stem}.json")
        # Other programs keep their notes under such a name too.
        if not sidecar.is_file() or b'"spacing"' not in (text := sidecar.read_bytes()):
            continue
        try:
            content = json.loads(text)
            if "spacing" not in content:
                continue
            spacing = np.array(content["spacing"], float).reshape(3)
        except (ValueError, TypeError):
            spacing = np.zeros(3)
        if not (np.isfinite(spacing) & (spacing > 0)).all():
            raise UserError(f'{sidecar.name} must give three positive numbers, as in {{"spacing": [2, 0.5, 0.5]}}')
        return list(spacing.tolist())
    return None


def write_tiff(path: Path, labels: np.ndarray, like: Picture) -> None:
    """Write a label image as an ImageJ TIFF or, if that cannot hold it, as an OME-TIFF.

    Args:
        path: the destination.
        labels: unsigned ids.
        like: gives the spacing. Only the axes that have a unit there get one.
    """
    axes = "ZYX"[-labels.ndim :]
    spacing = dict(zip(axes, like.spacing, strict=True))
    metadata: dict[str, Any] = {"axes": axes}
    # ImageJ's format has no 32-bit integers, and cannot leave the depth open.
    if labels.dtype == np.uint16 and not like.plane_unit:
        metadata |= {"unit": like.unit} if like.unit else {}
        metadata |= {"spacing": spacing["Z"]} if "Z" in spacing else {}
        resolution = (1 / spacing["X"], 1 / spacing["Y"])
        _write_strips(path, labels, imagej=True, resolution=resolution, metadata=metadata)
        return
    unit = {"um": "µm", "mm": "mm", "": "pixel"}[like.unit or like.plane_unit]
    for axis in "YX" if like.plane_unit else axes:
        metadata |= {f"PhysicalSize{axis}": spacing[axis], f"PhysicalSize{axis}Unit": unit}
    _write_strips(path, labels, ome=labels.dtype != np.uint64, metadata=metadata)


def _write_strips(path: Path, labels: np.ndarray, **options: Any) -> None:
    """On the long runs of a label image, zlib-ng is ten times as fast as the library that tifffile would take."""
    strips = (
        bytes(imagecodecs.zlibng_encode(labels[plane][row : row + STRIP_ROWS].tobytes(), 3))
        for plane in np.ndindex(labels.shape[:-2])
        for row in range(0, labels.shape[-2], STRIP_ROWS)
    )
    tifffile.imwrite(
        path, strips, shape=labels.shape, dtype=labels.dtype, rowsperstrip=STRIP_ROWS, **LABEL_OPTIONS, **options
    )


def write_hyperstack(
    path: Path, frames: Iterable[np.ndarray], count: int, like: Picture, interval: float | None, most: int
) -> None:
    """Stream label images into an ImageJ hyperstack.

    Args:
        path: the destination.
        frames: the label images, which are consumed one at a time.
        count: the number of frames.
        like: gives their shape and pixel size.
        interval: between frames in seconds, if known.
        most: the largest id.

    Raises:
        UserError: if ``most`` is past ``LARGEST_IMAGEJ_ID``.
    """
    if most > LARGEST_IMAGEJ_ID:
        raise UserError(f"A label stack holds ids up to {LARGEST_IMAGEJ_ID:,}, and this one needs {most:,}.")
    dtype = np.uint16 if most <= np.iinfo(np.uint16).max else np.float32

    remaining = iter(frames)

    def planes() -> Iterator[np.ndarray]:
        for _, labels in zip(range(count), islice(remaining, count), strict=True):
            if labels.shape != like.shape or labels.min() < 0 or labels.max() > most:
                raise ValueError(f"Each frame must have the shape {like.shape} and ids from 0 to {most}.")
            yield from labels.astype(dtype).reshape(-1, *like.shape[-2:])

    *depth, height, width = like.spacing
    metadata: dict[str, Any] = {"axes": "TZYX" if depth else "TYX"}
    metadata |= {"unit": unit} if (unit := like.unit or like.plane_unit) else {}
    metadata |= {"spacing": depth[0]} if depth else {}
    metadata |= {"zunit": "pixel"} if depth and like.plane_unit else {}
    metadata |= {"finterval": interval} if interval else {}
    tifffile.imwrite(
        path,
        planes(),
        shape=(count, *like.shape),
        dtype=dtype,
        imagej=True,
        resolution=(1 / width, 1 / height),
        metadata=metadata,
        **LABEL_OPTIONS,
    )
    if next(remaining, None) is not None:
        raise ValueError(f"There are more than {count} frames.")


def write_image(path: Path, picture: Picture) -> None:
    """Write an image as a TIFF that reads back with the same axes.

    Args:
        path: the destination.
        picture: the image. Its geometry is not written.
    """
    pixels, axes = picture.pixels, "ZYX"[-len(picture.shape) :]
    pixels, axes = (np.moveaxis(pixels, 0, -1), f"{axes}S") if picture.rgb else (pixels, f"C{axes}")
    tifffile.imwrite(path, pixels, photometric="rgb" if picture.rgb else "minisblack", metadata={"axes": axes})
