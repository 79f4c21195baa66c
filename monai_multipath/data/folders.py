"""Finding the images in users' folders."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..core.errors import UserError
from .images import IMAGE_SUFFIXES, ImageSource, is_dicom, sources_in, suffix_of

RESULTS_MARKER = ".predicted"
"""Marks a folder of label images that we wrote, which must not be taken for input."""


def visible_files(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below ``folder``, in order, without hidden files and our own results."""
    if folder.resolve() in _above:
        return  # A link back up.
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield path
        elif not (path / RESULTS_MARKER).exists():
            yield from visible_files(path, (*_above, folder.resolve()))


def images_in(folder: Path) -> dict[str, Path]:
    """Images by their path relative to ``folder``. A folder of DICOM slices is one image."""
    files = list(visible_files(folder))
    slices = {path for path in files if path.is_file() and is_dicom(path)}
    per_folder = Counter(path.parent for path in slices)
    found = {}
    for path in files:
        if path in slices or suffix_of(path) in IMAGE_SUFFIXES:
            image = path.parent if path in slices and per_folder[path.parent] > 1 else path
            found[folder.resolve().name if image == folder else image.relative_to(folder).as_posix()] = image
    return found


def find_images(inputs: Sequence[Path]) -> dict[str, ImageSource]:
    """Images among files and folders, by unique names that are relative to their input folder."""
    found: list[tuple[str, Path]] = []
    for given in dict.fromkeys(inputs):
        if not given.exists():
            raise UserError(f"{given} does not exist.")
        found += images_in(given).items() if given.is_dir() else [(given.name, given)]
    unique = {Path(os.path.abspath(path)): name for name, path in found}
    if not unique:
        raise UserError(f"There are no images in {', '.join(str(given) for given in inputs)}.")
    if len(set(unique.values())) < len(unique):
        shared = os.path.commonpath(list(unique))
        unique = {path: path.relative_to(shared).as_posix() for path in unique}
    return {
        f"{name}#{source.scene}" if source.scene else name: source
        for path, name in unique.items()
        for source in sources_in(path)
    }
