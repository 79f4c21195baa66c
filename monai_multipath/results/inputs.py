"""Telling a job's images, by their content, from those that a results folder holds already."""

import base64
import io
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..io.images.files import FileSet, ImageSource, files_of, read_image, suffix_of
from ..io.images.picture import Picture
from ..utils.errors import UserError
from ..utils.files import file_state
from .current import CurrentResults
from .hashes import InputHashes, hash_of_input
from .record import NOT_YET, Entry, frame_name

Preview = Callable[[Picture, int], Image.Image]
THUMBNAIL = (48, 48)
LIKENESS = 0.9
UPLOADS_FOLDER = "images"
"""In a results folder: the images that were dropped on the review page."""


class Input(NamedTuple):
    """One image or time series of a job.

    Attributes:
        name: among the job's inputs.
        frames: of a time series; or else the image alone.
        paths: for each frame, the real path by which the record finds its file, or its first file.
        digests: for each frame, the SHA-256 of its files; empty if one cannot be opened.
    """

    name: str
    frames: Sequence[ImageSource]
    paths: Sequence[str]
    digests: Sequence[str]

    @property
    def path(self) -> str:
        """The first frame's path."""
        return self.paths[0]

    @property
    def sha256(self) -> str:
        """The first frame's hash, by which a series of files is still known once it has grown."""
        return self.digests[0]

    @property
    def scene(self) -> int | None:
        """Which of its file's images it is."""
        return self.frames[0].scene


def hashed(images: Mapping[str, Sequence[ImageSource]], hashes: InputHashes) -> list[Input]:
    """Hash a job's images.

    Args:
        images: each image's frames, by its name.
        hashes: works the hashes out, or remembers them.

    Returns:
        The images with their real paths and hashes.
    """
    files = {name: [tuple(frame.paths) for frame in frames] for name, frames in images.items()}
    unique = list(dict.fromkeys(itertools.chain(*files.values())))
    with ThreadPoolExecutor(4) as pool:
        digests = dict(zip(unique, pool.map(hashes.of, unique), strict=True))
    real = {paths: os.path.realpath(paths[0]) for paths in unique}
    return [
        Input(name, frames, [real[paths] for paths in files[name]], [digests[paths] for paths in files[name]])
        for name, frames in images.items()
    ]


def planned_entries(
    inputs: Sequence[Input], current: CurrentResults, preview: Preview, may_rename: bool = True
) -> dict[str, list[Entry]]:
    """Give each input the entries that it has or is to have in the folder. Nothing is stored.

    An image that the folder holds keeps its key, and takes a new name if its file did. Another image of a known name,
    such as the next day's ``IMG_0001.jpg``, gets a longer one.

    Args:
        inputs: the job's images.
        current: the folder's results.
        preview: draws an image as pages do.
        may_rename: whether an entry follows its file's new name.

    Returns:
        By each input's name, an entry for each frame.
    """
    entries = current.stored.values()
    identifying = (entry for entry in entries if not is_in_series(entry) or entry.frame == 1)
    known = {entry.image: entry for entry in sorted(identifying, key=lambda entry: bool(entry.method))}
    found = _recognised(inputs, known, current, preview)
    renamed = {each.name for each in inputs if may_rename and each.name in found and _has_moved(each, found[each.name])}
    freed = {found[name].image for name in renamed}
    holders = {name: entry.path for name, entry in known.items() if name not in freed}
    positions, keys = {entry.key: entry.position for entry in entries}, set(map(_image_key, entries))
    corrected = {edit.image: edit.sha256 for edit in current.journal.edits if edit.sha256}
    later, given = itertools.count(max(positions.values(), default=-1) + 1), {each.name for each in inputs}
    planned = {}
    for each in inputs:
        entry = found.get(each.name)
        if entry and each.name not in renamed:
            name, given_name = entry.image, entry.given_name
        else:
            names = (name for name in _names_for(each, holders) if name == each.name or name not in given)
            name, given_name = next(name for name in names if name not in holders), each.name
            holders[name] = each.path
        free = (key for key in _numbered(name, "") if key not in keys and corrected.get(key) in (None, each.sha256))
        keys.add(key := _image_key(entry) if entry else next(free))
        place: dict[str, Any] = {"given_name": given_name, "scene": each.scene}
        planned[each.name] = [
            Entry(
                name=frame_name(name, source.frame),
                key=(own := frame_name(key, source.frame)),
                position=positions[own] if own in positions else next(later),
                frame=source.frame,
                path=path,
                sha256=sha256,
                file_set=_with_real_paths(source.file_sets[0]) if source.file_sets else None,
                plate=source.plate,
                well=source.well,
                site=source.site,
                error=NOT_YET,
                **place,
            )
            for source, path, sha256 in zip(each.frames, each.paths, each.digests, strict=True)
        ]
    return planned


def is_in_series(entry: Entry) -> bool:
    """Recognise a frame of a time series whose frames are separate files.

    Args:
        entry: any entry.

    Returns:
        Whether it is one, and so has a path and a hash of its own.
    """
    return bool(entry.file_set and entry.file_set.is_frame)


def _with_real_paths(file_set: FileSet) -> FileSet:
    return replace(file_set, files=tuple(tuple(map(os.path.realpath, files)) for files in file_set.files))


def files_of_entry(entry: Entry) -> list[Path]:
    """List the files that an entry was made from.

    Args:
        entry: the entry of an image or a frame.

    Returns:
        Their paths at that time.
    """
    return entry.file_set.paths if entry.file_set else [Path(entry.path)]


def _image_key(entry: Entry) -> str:
    return entry.key.removesuffix(frame_name("", entry.frame))


def _recognised(
    inputs: Sequence[Input], known: Mapping[str, Entry], current: CurrentResults, preview: Preview
) -> dict[str, Entry]:
    """Pair inputs with entries. Where several have one content, their names and then their paths tell them apart."""

    def has_name(each: Input, entry: Entry) -> bool:
        return each.name in (entry.image, entry.given_name)

    def has_no_content(each: Input, entry: Entry) -> bool:
        """A file that failed has no result to lose. An image that only waits may have a line in a sheet."""
        return not (each.sha256 and entry.sha256 and (entry.method or entry.is_waiting))

    def is_namesake(each: Input, entry: Entry) -> bool:
        if not entry.method:
            return not entry.is_waiting
        return not entry.sha256 and _looks_like(each.frames[0], current.record.details(entry.key)["view"], preview)

    by_content, by_path = defaultdict(list), defaultdict(list)
    for entry in known.values():
        by_content[entry.sha256 or None, entry.scene].append(entry)
        by_path[entry.path, entry.scene].append(entry)
    ways: list[Callable[[Input], Iterable[Entry]]] = [
        lambda each: (e for e in by_content[each.sha256, each.scene] if has_name(each, e) and e.path == each.path),
        lambda each: (e for e in by_content[each.sha256, each.scene] if has_name(each, e)),
        lambda each: (e for e in by_content[each.sha256, each.scene] if e.path == each.path),
        lambda each: by_content[each.sha256, each.scene],
        lambda each: (e for e in reversed(by_path[each.path, each.scene]) if has_no_content(each, e)),
        lambda each: (e for e in filter(None, [known.get(each.name)]) if is_namesake(each, e)),
    ]
    found, claimed = dict[str, Entry](), set[str]()
    for way in ways:
        for each in (each for each in inputs if each.name not in found):
            if match := next((entry for entry in way(each) if entry.key not in claimed), None):
                found[each.name] = match
                claimed.add(match.key)
    return found


def _has_moved(each: Input, entry: Entry) -> bool:
    """Whether an image has another name, and is no mere copy of a file that is still there."""
    is_elsewhere = each.name not in (entry.image, entry.given_name) and entry.path not in ("", each.path)
    return is_elsewhere and _content_at(*files_of_entry(entry)) != entry.sha256


def _names_for(each: Input, holders: Mapping[str, str]) -> Iterator[str]:
    """Its own name; then with the folders that tell it from the image that has that name; then with a number."""
    yield each.name
    path, depth = each.frames[0].path, len(Path(each.name).parts)
    folders = Path(os.path.abspath(path)).parts[1:-depth]
    others = PureWindowsPath(holders[each.name]).parts[1:-depth]
    if holders[each.name] != each.path and folders[-1:] != (UPLOADS_FOLDER,):
        differing = (count for count in range(1, len(folders) + 1) if folders[-count:] != others[-count:])
        yield from ("/".join([*folders[-count:], each.name]) for count in itertools.islice(differing, 1))
    yield from _numbered(each.name, suffix_of(path))


def _numbered(name: str, suffix: str) -> Iterator[str]:
    cut = name.lower().rfind(suffix) if suffix in name.lower() else len(name)
    yield name
    yield from (f"{name[:cut]} ({number}){name[cut:]}" for number in itertools.count(2))


def places_of_file(entry: Entry, results: Path) -> list[Path]:
    """List where an entry's file may be: where it was, or among the uploads of a folder that has moved since.

    Args:
        entry: the image's entry.
        results: the results folder.

    Returns:
        The paths, which need not exist.
    """
    stored = PureWindowsPath(entry.path)  # It takes either separator, whichever system stored the path.
    return [Path(entry.path), results / UPLOADS_FOLDER / stored.name] if entry.path else []


def original_of(entry: Entry, results: Path) -> ImageSource | None:
    """Find the file that a result was made from, if it is unchanged.

    Args:
        entry: the image's entry.
        results: the results folder.

    Returns:
        The image's source, or ``None``.
    """
    place: dict[str, Any] = {"plate": entry.plate, "well": entry.well, "site": entry.site}
    paths = [Path(entry.path)] if entry.file_set else places_of_file(entry, results)
    sets = (entry.file_set,) if entry.file_set else ()
    sources = (ImageSource(path, entry.scene, entry.frame, sets, **place) for path in paths)
    return next((source for source in sources if entry.sha256 and _content_at(*source.paths) == entry.sha256), None)


def originals_of(entries: Iterable[Entry], current: CurrentResults, results: Path) -> dict[str, ImageSource]:
    """Find the inputs from which a job makes some entries again.

    Args:
        entries: of images, or of any frames of time series.
        current: the folder's results.
        results: the results folder.

    Returns:
        Each image or whole time series by its name, unless its files have changed or gone.
    """
    series, found = defaultdict(list), {}
    for entry in sorted(current.stored.values(), key=lambda entry: entry.frame or 0):
        if is_in_series(entry):
            series[entry.image].append(entry)
    for name, entry in {entry.image: entry for entry in entries}.items():
        frames = series.get(name, [entry])
        sources = list(filter(None, (original_of(frame, results) for frame in frames)))
        if len(sources) == len(frames):
            sets = tuple(each for source in sources for each in source.file_sets)
            found[name] = replace(sources[0], frame=None, file_sets=sets)
    return found


def _content_at(*paths: Path) -> str:
    try:
        state = file_state([file for path in paths for file in files_of(path)], tick=0)
    except OSError:
        return ""
    return _remembered_hash(paths, repr(state))


@lru_cache(16)
def _remembered_hash(paths: tuple[Path, ...], stamp: object) -> str:
    """Each frame of a time series asks for the hash of the same large file."""
    return hash_of_input(*paths)


def _looks_like(source: ImageSource, view: Mapping[str, str], preview: Preview) -> bool:
    """A result of format version 1 has no hash, but it has the picture of its page."""
    try:
        stored = Image.open(io.BytesIO(base64.b64decode(view["photo"].partition(",")[2])))
        pictures = stored, preview(read_image(source), max(stored.size))
    except (KeyError, OSError, UserError):
        return False
    one, other = (np.asarray(each.convert("L").resize(THUMBNAIL, Image.Resampling.BOX), float) for each in pictures)
    # Detail alone, since photos from one rig share their rim and their lighting.
    one, other = (np.diff(each, axis=0)[10:-10, 10:-10].ravel() for each in (one, other))
    alike = one @ other >= LIKENESS * np.linalg.norm(one) * np.linalg.norm(other)
    return bool(alike and stored.size == pictures[1].size and one.any() == other.any())
