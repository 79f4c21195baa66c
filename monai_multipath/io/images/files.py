"""Reading an image in any supported format, and writing label images."""

import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ...core.notes import Note
from ...utils.errors import UserError
from ...utils.files import atomic_path
from . import dicom as dicom_files
from . import medical as medical_files
from . import microscopes as microscope_files
from .headers import opened
from .photos import read_photo
from .picture import Picture, check_size
from .scenes import SceneFile, affine_of, chosen_scene, read_scene, scene_names
from .tiff import read_tiff, write_hyperstack, write_tiff
from .tiff_scenes import TiffScenes
from .wells import wells_of_scenes

TIFF = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".qptiff", ".stk")
NIFTI = (".nii.gz", ".nii")
ITK = tuple(medical_files.ITK_FORMATS)
DICOM = dicom_files.SUFFIXES
MICROSCOPES = microscope_files.SUFFIXES
LOSSY = (".jpg", ".jpeg", ".jfif", ".heic", ".heif")
# Unsupported formats, listed so that they get an error and are not skipped.
UNREAD = (
    ".xlef", ".lof", ".oib", ".oif", ".oir", ".vsi", ".ims", ".zvi", ".scn", ".bif", ".ndpi", ".mrxs", ".lsm",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".gif", ".avif", ".jp2", ".jxl",
)  # fmt: skip
IMAGE_SUFFIXES = (*TIFF, ".png", ".bmp", ".webp", *LOSSY, *NIFTI, *ITK, *DICOM, *MICROSCOPES, *UNREAD)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SCENE_NAME = re.compile(f"({'|'.join(map(re.escape, TIFF + MICROSCOPES))})#[^/#]+$", re.IGNORECASE)
# These formats keep their pixels in another file of the same stem.
HEADER_SUFFIXES = (".mhd", ".nhdr")
TINTED = Note("assumed", "a channel was saved in colour, so its intensities are those of its brightest colour")
REPEATED = Note("assumed", "repeated a channel that has one slice through the stack")


@dataclass(frozen=True)
class FileSet:
    """The files that together hold one image, or one frame of a time series.

    Attributes:
        files: absolute paths, by channel and then by slice.
        channel_names: each channel's name, from its files' names.
        is_frame: whether the set is one frame of a series of such sets.
        seconds: that frame's time since the first, if the names state it.
        problem: why the files do not make a whole image, if they do not.
    """

    files: tuple[tuple[str, ...], ...]
    channel_names: tuple[str, ...] = ()
    is_frame: bool = False
    seconds: float | None = None
    problem: str = ""

    @property
    def paths(self) -> list[Path]:
        """All the files, in order."""
        return [Path(file) for channel in self.files for file in channel]

    @property
    def depth(self) -> int:
        """The number of slices."""
        return max(map(len, self.files))


@dataclass(frozen=True)
class ImageSource:
    """Where to read one image, or one time series.

    Attributes:
        path: its file or folder; the first file if it has several.
        scene: which of the file's images it is, from 1, if the file holds several.
        frame: which frame of a time series it is, from 1.
        file_sets: its files if it has several, with a set for each frame.
        plate: tells apart the plates of one job. It may be empty.
        well: as in ``B02``, if the file's name or metadata gives one.
        site: the number of the field of view.
        is_flat: its header is known to show neither frames nor slices, and so need not be parsed for them.
    """

    path: Path
    scene: int | None = None
    frame: int | None = None
    file_sets: tuple[FileSet, ...] = ()
    plate: str = ""
    well: str = ""
    site: int | None = None
    is_flat: bool = field(default=False, compare=False, repr=False)

    @property
    def paths(self) -> list[Path]:
        """All its files, in order."""
        return [path for each in self.file_sets for path in each.paths] or [self.path]


def suffix_of(path: Path) -> str:
    """Get a file's suffix.

    Args:
        path: the file.

    Returns:
        The suffix in lower case. ``.nii.gz`` counts as one.
    """
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def sources_in(path: Path) -> list[ImageSource]:
    """List a file's images from its header.

    Args:
        path: a file or an OME-Zarr folder.

    Returns:
        A source for each scene. A damaged file gives one source, so that reading it reports the cause.
    """
    return list(named_sources(path, path.name).values())


def named_sources(path: Path, name: str) -> dict[str, ImageSource]:
    """List and name a file's images, as :func:`sources_in` does.

    Args:
        path: a file or an OME-Zarr folder.
        name: what to call it.

    Returns:
        The sources by name: ``name`` for a single image, and otherwise ``name#scene``, as in ``a.czi#B2``.
    """
    is_flat = False
    try:
        with _scenes_of(path) as file:
            scenes = scene_names(file)
            wells = wells_of_scenes(file.names) if len(file.names) == len(scenes) else [""] * len(scenes)
            with suppress(Exception):  # The scenes keep their names, and reading reports the cause.
                is_flat = chosen_scene(file, None).frame_axis is None
    except Exception:
        scenes, wells = [], []
    if len(scenes) < 2:
        well = "".join(wells[:1])
        return {name: ImageSource(path, plate=name.rpartition("/")[0] if well else "", well=well, is_flat=is_flat)}
    sources, sites = {}, Counter[str]()
    for number, (scene, well) in enumerate(zip(scenes, wells, strict=True), start=1):
        sites[well] += 1
        source = ImageSource(path, number)
        sources[f"{name}#{scene}"] = replace(source, plate=name, well=well, site=sites[well]) if well else source
    return sources


def frames_in(source: ImageSource, depth_is_time: bool = False) -> list[ImageSource]:
    """List the frames of a time series, without decoding any.

    Args:
        source: an image or a time series.
        depth_is_time: also take the planes of a stack without a time axis for frames.

    Returns:
        A source for each frame. Any other image, and a damaged file, gives just ``source``.
    """
    if source.is_flat:
        return [source]
    sets = source.file_sets
    if depth_is_time and len(sets) == 1 and sets[0].depth > 1:
        slices = (tuple((files[min(z, len(files) - 1)],) for files in sets[0].files) for z in range(sets[0].depth))
        sets = tuple(replace(sets[0], files=files, is_frame=True) for files in slices)
    if source.frame is None and len(sets) > 1:
        return [replace(source, path=each.paths[0], frame=n, file_sets=(each,)) for n, each in enumerate(sets, start=1)]
    try:
        with _scenes_of(source.path) as file:
            scene = chosen_scene(file, source.scene)
    except Exception:
        return [source]
    if source.frame is not None or scene.frame_axis is None or not (scene.is_time_series or depth_is_time):
        return [source]
    return [replace(source, frame=frame) for frame in range(1, scene.shape[scene.frame_axis] + 1)]


def files_of(path: Path) -> list[Path]:
    """List the files that belong to one path.

    Args:
        path: a file, a header with its data file beside it, or a DICOM or OME-Zarr folder.

    Returns:
        The files, in a stable order.
    """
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


def read_image(source: str | Path | ImageSource | Sequence[Path], as_labels: bool = False) -> Picture:
    """Read an image upright, at its full bit depth and without alpha.

    Args:
        source: a file, a DICOM or OME-Zarr folder, an :class:`ImageSource`, or one file for each channel.
        as_labels: return a palette image's indices in place of its colours, and 0 where it is transparent.

    Returns:
        The image.

    Raises:
        UserError: if it is damaged, unsupported or too large, or if ``source`` is more than one scene or frame.
    """
    if not isinstance(source, str | Path | ImageSource):
        return _read_channels(source, as_labels)
    source = source if isinstance(source, ImageSource) else ImageSource(Path(source))
    if source.file_sets:
        return _read_file_set(source, as_labels)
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


def _read_file_set(source: ImageSource, as_labels: bool) -> Picture:
    files, *later = source.file_sets
    if problem := files.problem or ("it is a time series, and a single image is needed here" if later else ""):
        raise UserError(f"Cannot read {source.path}: {problem}.")
    frame = None if files.is_frame else source.frame  # Each channel's file may hold a whole time series.

    def read(channel: int, file: str) -> Picture:
        picture = read_image(ImageSource(Path(file), frame=frame), as_labels)
        if len(files.files) == 1:
            return picture
        if picture.rgb:  # Instruments export a channel in its display colour.
            notes = picture.notes if picture.is_grey else (*picture.notes, TINTED)
            picture = replace(picture, pixels=picture.pixels.max(axis=0, keepdims=True), rgb=False, notes=notes)
        is_unnamed = len(picture.pixels) == 1 and not picture.channel_names
        return replace(picture, channel_names=files.channel_names[channel : channel + 1]) if is_unnamed else picture

    picture = _assembled([[partial(read, n, file) for file in each] for n, each in enumerate(files.files)], source.path)
    return replace(picture, seconds=files.seconds) if files.is_frame else picture


def _read_channels(paths: Sequence[Path], as_labels: bool) -> Picture:
    return _assembled([[partial(read_image, path, as_labels)] for path in paths], paths[0])


def _assembled(readers: Sequence[Sequence[Callable[[], Picture]]], path: Path) -> Picture:
    """Join images, given by channel and then by slice. A channel with one slice is repeated through the stack."""
    first, depth = readers[0][0](), max(map(len, readers))
    if len(readers) == depth == 1:
        return first
    try:
        check_size((depth,) * (depth > 1) + first.shape, len(first.pixels) * len(readers))
    except UserError as error:
        raise UserError(f"Cannot read {path} with its other files: {error}.") from error
    if depth > 1 and len(first.shape) == 3:
        raise UserError(f"Cannot read {path}: it is named as one slice, but holds a stack.")
    stacks = [[first if read is readers[0][0] else read() for read in stack] for stack in readers]
    if any(each.pixels.shape != (len(stack[0].pixels), *first.shape) for stack in stacks for each in stack):
        raise UserError(f"Cannot read {path}: its other channels or slices have a different size.")
    names = tuple(name for stack in stacks for name in stack[0].channel_names)
    notes = tuple(dict.fromkeys(note for stack in stacks for each in stack for note in each.notes))
    planes = [
        [stack[z % len(stack)].pixels[c] for z in range(depth)] for stack in stacks for c in range(len(stack[0].pixels))
    ]
    pixels = np.array(planes)
    names = names if len(names) == len(pixels) else ()
    picture = replace(first, pixels=pixels, rgb=first.rgb and len(stacks) == 1, channel_names=names, notes=notes)
    if depth == 1:
        return replace(picture, pixels=pixels[:, 0])
    notes += (REPEATED,) * any(len(stack) < depth for stack in stacks)
    affine = affine_of([first.spacing[-1], *first.spacing])
    return replace(picture, affine=affine, unit="", plane_unit=first.unit, notes=notes)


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
        raise UserError("only a TIFF, CZI, ND2, LIF or OME-Zarr file can hold a time series")
    if is_dicom:
        return dicom_files.read_dicom(path)
    if suffix in NIFTI:
        return medical_files.read_nifti(path)
    return medical_files.read_with_itk(path) if suffix in ITK else read_photo(path, as_labels)


def label_file_name(name: str, spatial_dims: int) -> str:
    """Name an image's label file, in a format that can hold its geometry.

    Args:
        name: the image's. Its suffix is kept, so that ``a.png`` and ``a.jpg`` get different files.
        spatial_dims: 2 or 3. A 3D image without a known suffix is a DICOM folder.

    Returns:
        The name of a TIFF, NIfTI, NRRD or MHA file.
    """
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
    """Write a label image atomically, with its image's geometry.

    Args:
        path: its suffix chooses TIFF, NIfTI, NRRD or MHA.
        labels: non-negative ids, in the shape of ``like``.
        like: the image.
        source: the file that ``like`` was read from. In a medical format its header is followed, so that the two
            overlay in any viewer.
    """
    if labels.shape != like.shape or labels.min() < 0:
        raise ValueError(f"Labels must be non-negative and of the image's shape {like.shape}, not {labels.shape}.")
    labels = labels.astype(np.promote_types(np.min_scalar_type(int(labels.max())), np.uint16))
    suffix = suffix_of(path)
    with atomic_path(path, durable=False) as temporary:  # The results folder flushes its files itself.
        if suffix in NIFTI:
            medical_files.write_nifti(
                temporary, labels, like, source if source and suffix_of(source) in NIFTI else None
            )
        elif suffix == ".nrrd":
            medical_files.write_nrrd(temporary, labels, like, source if source and suffix_of(source) in ITK else None)
        elif suffix == ".mha":
            medical_files.write_mha(temporary, labels, like, source if source and suffix_of(source) in ITK else None)
        elif suffix in (".tif", ".tiff"):
            write_tiff(temporary, labels, like)
        else:
            raise ValueError(f"Labels are written as TIFF, NIfTI, NRRD or MHA, not as {suffix}.")


def write_label_stack(
    path: Path, frames: Iterable[np.ndarray], count: int, like: Picture, interval: float | None, most: int
) -> None:
    """Stream the label images of a time series into one TIFF, which Fiji opens as a hyperstack.

    Args:
        path: the destination.
        frames: the label images, which are consumed one at a time.
        count: the number of frames.
        like: gives their shape and pixel size.
        interval: between frames in seconds, if known.
        most: the largest id. Past 65,535, ids are stored as floats, as ImageJ needs.
    """
    with atomic_path(path) as temporary:
        write_hyperstack(temporary, frames, count, like, interval, most)
