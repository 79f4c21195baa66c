"""The one reader and the one writer of images."""

import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...utils.errors import UserError
from ...utils.files import atomic_path
from . import dicom as dicom_files
from . import medical as medical_files
from . import microscopes as microscope_files
from .headers import opened
from .photos import read_photo
from .picture import Picture, check_size
from .scenes import SceneFile, chosen_scene, read_scene, scene_names
from .tiff import read_tiff, write_film, write_tiff
from .tiff_scenes import TiffScenes

TIFF = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".qptiff", ".stk")
NIFTI = (".nii.gz", ".nii")
ITK = tuple(medical_files.ITK_FORMATS)
DICOM = dicom_files.SUFFIXES
MICROSCOPES = microscope_files.SUFFIXES
LOSSY = (".jpg", ".jpeg", ".jfif", ".heic", ".heif")
# Known only so that they are refused by name, not passed over.
UNREAD = (
    ".xlef", ".lof", ".oib", ".oif", ".oir", ".vsi", ".ims", ".zvi", ".scn", ".bif", ".ndpi", ".mrxs", ".lsm",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".gif", ".avif", ".jp2", ".jxl",
)  # fmt: skip
IMAGE_SUFFIXES = (*TIFF, ".png", ".bmp", ".webp", *LOSSY, *NIFTI, *ITK, *DICOM, *MICROSCOPES, *UNREAD)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SCENE_NAME = re.compile(f"({'|'.join(map(re.escape, TIFF + MICROSCOPES))})#[^/#]+$", re.IGNORECASE)
# These formats keep their pixels in another file of the same stem.
HEADER_SUFFIXES = (".mhd", ".nhdr")


@dataclass(frozen=True)
class ImageSource:
    """One image: a file or a folder and, counted from 1, which of its scenes and which frame of a film."""

    path: Path
    scene: int | None = None
    frame: int | None = None


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, with ``.nii.gz`` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def sources_in(path: Path) -> list[ImageSource]:
    """List a file's images from its header. A bad file counts as one image, so that reading it gives the cause."""
    return list(named_sources(path, path.name).values())


def named_sources(path: Path, name: str) -> dict[str, ImageSource]:
    """Name :func:`sources_in` a file that is called ``name``. Each of several is ``name#scene``, as ``a.czi#B2``."""
    try:
        with _scenes_of(path) as file:
            scenes = scene_names(file)
    except Exception:
        scenes = []
    if len(scenes) < 2:
        return {name: ImageSource(path)}
    return {f"{name}#{scene}": ImageSource(path, number) for number, scene in enumerate(scenes, start=1)}


def frames_in(source: ImageSource, depth_is_time: bool = False) -> list[ImageSource]:
    """List a film's frames from its header. Any other image, and a bad file, gives just ``source``.

    With ``depth_is_time``, the planes of a stack that has no time axis are frames too.
    """
    try:
        with _scenes_of(source.path) as file:
            scene = chosen_scene(file, source.scene)
    except Exception:
        return [source]
    if source.frame is not None or scene.frame_axis is None or not (scene.is_film or depth_is_time):
        return [source]
    return [replace(source, frame=frame) for frame in range(1, scene.shape[scene.frame_axis] + 1)]


def files_of(path: Path) -> list[Path]:
    """List all the files that make up an image, in a stable order."""
    if microscope_files.is_zarr(path):
        return microscope_files.zarr_files(path)
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    if path.suffix.lower() in HEADER_SUFFIXES:
        return sorted(
            file for file in path.parent.iterdir() if file.name.startswith(f"{path.stem}.") and file.is_file()
        )
    return [path]


def _scenes_of(path: Path) -> AbstractContextManager[SceneFile]:
    if path.is_file() and _is_tiff(path):
        return opened(path, TiffScenes)
    if not microscope_files.is_microscope_file(path):
        raise UserError("its format has no scenes")
    return opened(path, microscope_files.parse)


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def read_image(source: Path | ImageSource | Sequence[Path], as_labels: bool = False) -> Picture:
    """Read a file or OME-Zarr folder, one scene or frame of it, a DICOM folder, or one file for each channel.

    The image is upright, at full depth and without alpha. With ``as_labels`` a palette image gives its indices in
    place of its colours, and what is transparent is background.
    """
    if not isinstance(source, Path | ImageSource):
        return _read_channels(source, as_labels)
    source = ImageSource(source) if isinstance(source, Path) else source
    where = f"{source.path}" if source.scene is None else f"{source.path}#{source.scene}"
    where = where if source.frame is None else f"frame {source.frame} of {where}"
    try:
        picture = _decode(source, as_labels)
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
    pixels = np.concatenate([picture.pixels for picture in pictures])
    notes = tuple(dict.fromkeys(note for picture in pictures for note in picture.notes))
    names = tuple(name for picture in pictures for name in picture.channel_names)
    return replace(
        first, pixels=pixels, rgb=False, channel_names=names if len(names) == len(pixels) else (), notes=notes
    )


def _decode(source: ImageSource, as_labels: bool) -> Picture:
    path = source.path
    suffix, mode = suffix_of(path), path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise UserError("it is not a file")
    if suffix in UNREAD and path.is_file():
        raise UserError(f"we do not read {suffix[1:].upper()}; convert it to OME-TIFF or PNG, for example with Fiji")
    if microscope_files.is_microscope_file(path) and (path.is_dir() or not _is_tiff(path)):
        with _scenes_of(path) as file:
            return read_scene(chosen_scene(file, source.scene), source.frame)
    is_dicom = path.is_dir() or dicom_files.is_dicom(path)
    if not is_dicom and _is_tiff(path):
        with _scenes_of(path) as file:
            return read_tiff(path, chosen_scene(file, source.scene), source.frame, as_labels)
    if source.scene not in (None, 1):
        raise UserError("it holds only one image")
    if source.frame is not None:
        raise UserError("films are read only from TIFF, CZI, ND2, LIF and OME-Zarr")
    if is_dicom:
        return dicom_files.read_dicom(path)
    if suffix in NIFTI:
        return medical_files.read_nifti(path)
    return medical_files.read_with_itk(path) if suffix in ITK else read_photo(path, as_labels)


def label_file_name(name: str, spatial_dims: int) -> str:
    """Name an image's label file, in a format that holds its geometry. ``a.png`` and ``a.jpg`` stay apart."""
    if SCENE_NAME.search(name):
        return f"{name}.tif"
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
    with atomic_path(path, durable=False) as partial:  # A results folder flushes what it takes in.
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


def write_label_stack(
    path: Path, frames: Iterable[np.ndarray], count: int, like: Picture, interval: float | None, most: int
) -> None:
    """Stream ``count`` frames of ids up to ``most`` into one TIFF, which Fiji opens as a hyperstack.

    Each frame has the shape and the pixel size of ``like``, and they are ``interval`` seconds apart. Ids past 65,535
    are stored as floats, as ImageJ needs.
    """
    with atomic_path(path) as partial:
        write_film(partial, frames, count, like, interval, most)
