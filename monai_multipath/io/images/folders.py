"""Finding the images in users' folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from ...core.notes import Note, named
from ...utils.errors import UserError, counted
from ...utils.files import natural_order
from .dicom import is_slice
from .files import DICOM, IMAGE_SUFFIXES, LOSSY, ImageSource, suffix_of
from .grouping import group_files
from .microscopes import is_zarr
from .naming import NO_PATTERN

RESULTS_MARKER = ".predicted"
"""Marks a folder of label images that we wrote, which must not be taken for input."""
SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir")
# What Cellpose, ilastik and people add to an image's name for its mask or another result.
RESULT_ENDING = re.compile(
    r"_(cp_)?(masks?|flows|output|outlines)$|_(seg|labels|probabilities|simple segmentation|object identities)$"
)
CELLPOSE_FLOWS = "_dP"  # In lower case, it is anybody's abbreviation.
CELLPOSE_ENDING = re.compile(r"_cp_(masks|output|outlines|flows)$")
THUMBNAIL_ENDING = re.compile(r"[_\-.]thumb(nail)?[0-9a-f\-]*$")
# MetaXpress ends each file's name with an id of its own; Cellpose pairs ``x_img`` with ``x_masks``.
IMAGE_ENDING = re.compile(r"([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|_img)$")


class Listing(NamedTuple):
    """A job's inputs.

    Attributes:
        images: the images and time series, by their unique names.
        notes: on how file names were understood, and on the files that were skipped.
    """

    images: dict[str, ImageSource]
    notes: list[Note]


def _entries(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield every visible file below ``folder``, every OME-Zarr folder, and every folder that cannot be listed."""
    if folder.resolve() in above:
        return  # A link back up.
    try:
        if is_zarr(folder):
            yield folder
            return
        paths = sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    # Unlike Path's, the tests of os.path do not raise when permission is denied.
    for path in paths:
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS:
            continue
        if not os.path.isdir(path):
            yield path
        elif not os.path.exists(path / RESULTS_MARKER):
            yield from _entries(path, (*above, folder.resolve()))


def visible_files(folder: Path) -> Iterator[Path]:
    """List a folder's files recursively, without hidden files, system folders and predicted labels.

    Args:
        folder: where to search.

    Returns:
        The files, in sorted order.
    """
    return (path for path in _entries(folder) if not os.path.isdir(path))


def images_in(folder: Path) -> dict[str, Path]:
    """Find a folder's images and masks recursively. An OME-Zarr or DICOM folder is one image.

    A path that cannot be opened is listed too, unless its suffix is no image's, so that reading it reports the cause.

    Args:
        folder: where to search.

    Returns:
        The paths by their names relative to ``folder``.
    """
    return _sorted_out(folder)[0]


def _sorted_out(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Return a folder's images, and the names of its other files."""
    images, slices, entries = [], set(), list(_entries(folder))
    for path in entries:
        try:
            if path.is_file() and is_slice(path):
                slices.add(path)
            elif not path.is_dir() and (suffix_of(path) not in IMAGE_SUFFIXES or _is_disc_index(path)):
                continue
        except OSError:
            if suffix_of(path) not in IMAGE_SUFFIXES and path.suffix[1:].isalpha():
                continue
        images.append(path)
    per_folder = Counter(path.parent for path in slices)
    found = {}
    for path in images:
        image = path.parent if path in slices and per_folder[path.parent] > 1 else path
        found[folder.resolve().name if image == folder else image.relative_to(folder).as_posix()] = image
    return found, [path.relative_to(folder).as_posix() for path in sorted(set(entries) - set(images))]


def _is_disc_index(path: Path) -> bool:
    return suffix_of(path) in DICOM and path.is_file() and not is_slice(path)


def find_images(inputs: Sequence[Path], pattern: str | None = NO_PATTERN) -> dict[str, ImageSource]:
    """List images as :func:`list_inputs` does, without the notes.

    Args:
        inputs: files and folders.
        pattern: as for :func:`list_inputs`.

    Returns:
        The images by name.
    """
    return list_inputs(inputs, pattern).images


def list_inputs(inputs: Sequence[Path], pattern: str | None = NO_PATTERN) -> Listing:
    """List the images to segment. Only headers are read, and a damaged file is listed, to fail when it is read.

    Each scene of a file is an image, such as ``file#B2``. In a folder, the masks and thumbnails of other images are
    skipped with a note.

    Args:
        inputs: files, and folders to search recursively.
        pattern: how to group files that each hold a channel, slice or frame: a name with fields, such as
            ``*_{well}_w{channel}``; ``None`` for the known instruments' names; or ``none`` for no grouping.

    Returns:
        The images, by unique names that are relative to their input folder, and the notes.

    Raises:
        UserError: if an input does not exist, there are no images, or the pattern is invalid or fits no file.
    """
    found, derived, unknown = list[tuple[str, Path]](), list[str](), list[str]()
    for given in dict.fromkeys(inputs):
        if _is_missing(given):
            raise UserError(f"{given} does not exist.")
        images = {given.name: given}
        if os.path.isdir(given):
            everything, others = _sorted_out(given)
            images = _originals(everything)
            derived += [name for name in everything if name not in images]
            unknown += others
        found += sorted(images.items(), key=lambda image: natural_order(image[0]))
    unique = {Path(os.path.abspath(path)): name for name, path in found}
    reasons = {
        "named as another image's mask, result or thumbnail": derived,
        "in no image format that we know": unknown,
    }
    notes = [
        Note("dropped", f"passed over {counted(len(names), 'file')} {reason}: {named(names)}")
        for reason, names in reasons.items()
        if names
    ]
    if not unique:
        passed_over = "".join(f"; we {note}" for note in notes)
        raise UserError(f"There are no images in {', '.join(str(given) for given in inputs)}{passed_over}.")
    if len(set(unique.values())) < len(unique):
        unique = dict(zip(unique, distinct_names(list(unique)), strict=True))
    # A label file's format follows from the name, and a folder without this suffix would pass for DICOM.
    unique |= {path: f"{name}.zarr" for path, name in unique.items() if suffix_of(path) != ".zarr" and is_zarr(path)}
    sources, understood = group_files(unique, pattern)
    return Listing(sources, understood + notes)


def distinct_names(paths: Sequence[PurePath]) -> list[str]:
    """Name paths relative to the folder that they share.

    Args:
        paths: absolute paths.

    Returns:
        A name with forward slashes for each. If they are on different drives, it starts with the drive.
    """
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names = ([re.sub(r"\W+", "_", path.anchor).strip("_"), *path.parts[1:]][shared:] for path in paths)
    return ["/".join(parts) for parts in names]


def _is_missing(path: Path) -> bool:
    try:
        return not path.exists()
    except PermissionError:
        return False


def _originals(images: dict[str, Path]) -> dict[str, Path]:
    """Leave out each file that is named as the mask, result or thumbnail of another image among these."""
    by_stem: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in images.values():
        for stem in {_stem(path), IMAGE_ENDING.sub("", _stem(path))}:
            by_stem[path.parent, stem].append(path)
    all_stems = {stem for _, stem in by_stem}

    def is_derived(path: Path) -> bool:
        stem = _stem(path)
        if ending := CELLPOSE_ENDING.search(stem):
            return stem[: ending.start()] in all_stems  # Cellpose can also save these to a folder of their own.
        if path.stem.endswith(CELLPOSE_FLOWS):
            return (path.parent, stem[: -len(CELLPOSE_FLOWS)]) in by_stem
        if ending := RESULT_ENDING.search(stem):
            return suffix_of(path) not in LOSSY and (path.parent, stem[: ending.start()]) in by_stem
        if ending := THUMBNAIL_ENDING.search(stem):
            originals = by_stem.get((path.parent, stem[: ending.start()]), [])
            return any(_bytes_in(path) < _bytes_in(original) for original in originals)
        return False

    return {name: path for name, path in images.items() if os.path.isdir(path) or not is_derived(path)}


def _stem(path: Path) -> str:
    return path.name.lower().removesuffix(suffix_of(path))


def _bytes_in(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0
