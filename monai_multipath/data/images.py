"""The one reader and the one writer of images."""

import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.files import atomic_path
from . import dicom_files, medical_files
from .photo_files import read_photo
from .picture import Picture, check_size
from .tiff_files import count_scenes, read_tiff, write_tiff

NIFTI = (".nii.gz", ".nii")
ITK = tuple(medical_files.ITK_FORMATS)
DICOM = dicom_files.SUFFIXES
LOSSY = (".jpg", ".jpeg", ".jfif", ".heic", ".heif")
# Known only so that they are refused by name, not passed over.
UNREAD = (
    ".czi", ".nd2", ".lif", ".oib", ".oif", ".oir", ".vsi", ".ims", ".zvi", ".svs", ".ndpi", ".mrxs", ".lsm",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".gif", ".avif", ".jp2", ".jxl",
)  # fmt: skip
IMAGE_SUFFIXES = (".tif", ".tiff", ".btf", ".png", ".bmp", ".webp", *LOSSY, *NIFTI, *ITK, *DICOM, *UNREAD)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True)
class ImageSource:
    """One image: a file or a DICOM folder and, if the file holds several scenes, which one, counted from 1."""

    path: Path
    scene: int | None = None


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, with ``.nii.gz`` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def sources_in(path: Path) -> list[ImageSource]:
    """List a file's images from its header. A bad file counts as one image, so that reading it gives the cause."""
    try:
        scenes = count_scenes(path) if path.is_file() and _is_tiff(path) else 1
    except Exception:
        scenes = 1
    return [ImageSource(path, scene) for scene in range(1, scenes + 1)] if scenes > 1 else [ImageSource(path)]


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def read_image(source: Path | ImageSource | Sequence[Path], as_labels: bool = False) -> Picture:
    """Read a file, one scene of it, a DICOM folder, or one file for each channel.

    The image is upright, at full depth and without alpha. With ``as_labels`` a palette image gives its indices in
    place of its colours, and what is transparent is background.
    """
    if not isinstance(source, Path | ImageSource):
        return _read_channels(source, as_labels)
    path, scene = (source, None) if isinstance(source, Path) else (source.path, source.scene)
    where = path if scene is None else f"{path}#{scene}"
    try:
        picture = _decode(path, scene, as_labels)
        pixels = picture.pixels
        if pixels.dtype.kind not in "buif" or pixels.size == 0:
            raise UserError("it holds no plain numbers")
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise UserError("it holds NaN or infinite values; replace them with the background's value")
    except MemoryError:
        raise
    except Exception as error:  # Every decoder has its own exceptions for a damaged file.
        if "Failed to allocate memory" in str(error):
            raise MemoryError from error  # ITK has only one kind of exception.
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        reason = error if isinstance(error, UserError) else getattr(error, "strerror", None)
        raise UserError(f"Cannot read {where}: {reason or f'it is damaged or cut short ({cause[0]})'}.") from error
    dtype = np.dtype(np.uint8) if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    return replace(picture, pixels=np.ascontiguousarray(pixels.astype(dtype, copy=False)))


def _read_channels(paths: Sequence[Path], as_labels: bool) -> Picture:
    first = read_image(paths[0], as_labels)
    if len(paths) == 1:
        return first
    try:
        check_size(first.shape, len(first.pixels) * len(paths))
    except UserError as error:
        raise UserError(f"Cannot read {paths[0]} with its other channels: {error}.") from error
    pictures = [first, *(read_image(path, as_labels) for path in paths[1:])]
    if any(picture.shape != first.shape for picture in pictures):
        raise UserError(f"Cannot read {paths[0]}: its other channels have a different size.")
    return replace(first, pixels=np.concatenate([picture.pixels for picture in pictures]), rgb=False)


def _decode(path: Path, scene: int | None, as_labels: bool) -> Picture:
    suffix, mode = suffix_of(path), path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise UserError("it is not a file")
    if suffix in UNREAD and path.is_file():
        raise UserError(f"we do not read {suffix[1:].upper()}; convert it to OME-TIFF or PNG, for example with Fiji")
    is_dicom = path.is_dir() or dicom_files.is_dicom(path)
    if not is_dicom and _is_tiff(path):
        return read_tiff(path, scene, as_labels)
    if scene not in (None, 1):
        raise UserError("it holds only one image")
    if is_dicom:
        return dicom_files.read_dicom(path)
    if suffix in NIFTI:
        return medical_files.read_nifti(path)
    return medical_files.read_with_itk(path) if suffix in ITK else read_photo(path, as_labels)


def label_file_name(name: str, spatial_dims: int) -> str:
    """Name an image's label file, in a format that holds its geometry. ``a.png`` and ``a.jpg`` stay apart."""
    if re.search(r"\.(tiff?|btf)#\d+$", name, re.IGNORECASE):
        return f"{name}.tif"  # Only TIFF files have scenes.
    suffix = suffix_of(Path(name))
    if suffix in (*NIFTI, ".nrrd", ".mha"):
        return name
    if suffix in ITK:
        return f"{name}.nrrd"
    from_dicom = suffix in DICOM or (suffix not in IMAGE_SUFFIXES and spatial_dims == 3)
    return f"{name}.nii.gz" if from_dicom else f"{name}.tif"


def write_labels(path: Path, labels: np.ndarray, like: Picture, source: Path | None = None) -> None:
    """Write ids exactly, with the geometry of ``like``, which was read from ``source``."""
    if labels.shape != like.shape or labels.min() < 0:
        raise ValueError(f"Labels must be non-negative and of the image's shape {like.shape}, not {labels.shape}.")
    labels = labels.astype(np.promote_types(np.min_scalar_type(int(labels.max())), np.uint16))
    suffix = suffix_of(path)
    with atomic_path(path) as partial:
        if suffix in NIFTI:
            medical_files.write_nifti(partial, labels, like, source if source and suffix_of(source) in NIFTI else None)
        elif suffix == ".nrrd":
            medical_files.write_nrrd(partial, labels, like, source if source and suffix_of(source) in ITK else None)
        elif suffix == ".mha":
            medical_files.write_mha(partial, labels, like, source if source and suffix_of(source) in ITK else None)
        elif suffix in (".tif", ".tiff"):
            write_tiff(partial, labels, like)
        else:
            raise ValueError(f"Labels are written as TIFF, NIfTI, NRRD or MHA, not as {suffix}.")
