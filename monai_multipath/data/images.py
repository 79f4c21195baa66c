"""The one reader and the one writer of images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.files import atomic_path
from . import medical_files
from .photo_files import read_photo
from .picture import Picture
from .tiff_files import count_scenes, read_tiff, write_tiff

NIFTI = (".nii.gz", ".nii")
ITK = tuple(medical_files.ITK_FORMATS)
DICOM = (".dcm", ".dicom", ".ima")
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
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def is_dicom(path: Path) -> bool:
    """Scanners often write DICOM files with a number, or nothing, for a suffix."""
    if path.suffix[1:].isdigit() or not path.suffix:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    return suffix_of(path) in DICOM


def sources_in(path: Path) -> list[ImageSource]:
    """List a file's images from its header. A bad file counts as one image, so that reading it gives the cause."""
    try:
        scenes = count_scenes(path) if _is_tiff(path) else 1
    except Exception:
        scenes = 1
    return [ImageSource(path, scene) for scene in range(1, scenes + 1)] if scenes > 1 else [ImageSource(path)]


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def read_image(source: Path | ImageSource | Sequence[Path], as_labels: bool = False) -> Picture:
    """Read a file, one scene of it, a DICOM folder, or one file for each channel.

    The image is upright, at full depth and without alpha. With ``as_labels`` a palette image gives its indices in place of its colours.
    """
    if not isinstance(source, Path | ImageSource):
        first, *others = (read_image(path) for path in source)
        if any(other.shape != first.shape for other in others):
            raise UserError(f"Cannot read {source[0]}: its other channels have a different size.")
        return replace(first, pixels=np.concatenate([p.pixels for p in (first, *others)])) if others else first
    source, scene = (source, None) if isinstance(source, Path) else (source.path, source.scene)
    try:
        picture = _decode(source, scene, as_labels)
        pixels = picture.pixels
        if pixels.dtype.kind not in "buif" or pixels.size == 0:
            raise UserError("it holds no plain numbers")
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise UserError("it holds NaN or infinite values; replace them with the background's value")
    except MemoryError:
        raise
    except Exception as error:  # Every decoder has its own exceptions for a damaged file.
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        reason = error if isinstance(error, UserError) else getattr(error, "strerror", None)
        raise UserError(f"Cannot read {source}: {reason or f'it is damaged or cut short ({cause[0]})'}.") from error
    dtype = np.dtype(np.uint8) if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    return replace(picture, pixels=np.ascontiguousarray(pixels.astype(dtype, copy=False)))


def _decode(path: Path, scene: int | None, as_labels: bool) -> Picture:
    suffix = suffix_of(path)
    if suffix in UNREAD:
        raise UserError(f"we do not read {suffix[1:].upper()}; convert it to OME-TIFF or PNG, for example with Fiji")
    if suffix in NIFTI:
        return medical_files.read_nifti(path)
    if path.is_dir() or suffix in ITK or is_dicom(path):
        return medical_files.read_with_itk(path)
    return read_tiff(path, scene, as_labels) if _is_tiff(path) else read_photo(path, as_labels)


def label_file_name(name: str, spatial_dims: int) -> str:
    """The image's whole name, so ``a.png`` and ``a.jpg`` stay apart, in a format that holds its geometry."""
    if re.search(r"#\d+$", name):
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
        elif suffix in (".nrrd", ".mha"):
            medical_files.write_with_itk(partial, labels, like)
        elif suffix in (".tif", ".tiff"):
            write_tiff(partial, labels, like)
        else:
            raise ValueError(f"Labels are written as TIFF, NIfTI, NRRD or MHA, not as {suffix}.")
