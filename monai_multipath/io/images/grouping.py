"""Grouping files that each hold one channel, slice or frame into images and time series, by their names."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...core.notes import Note, named
from ...utils.errors import UserError, counted
from ...utils.files import natural_order
from .files import FileSet, ImageSource, named_sources
from .naming import NO_PATTERN, ParsedName, conventions_for, parse_name, seconds_in

# The versions of one field that an instrument may save, best first: raw, displayed and merged, each also as a mosaic.
VARIANTS = ("", "r", "tr", "d", "td", "m", "tm", "thumb")


class _File(NamedTuple):
    path: Path
    name: str
    parsed: ParsedName


def group_files(names: Mapping[Path, str], pattern: str | None = None) -> tuple[dict[str, ImageSource], list[Note]]:
    """Turn files into images. Files whose names differ only in channel, slice or time point become one.

    Args:
        names: each file's unique name among the inputs, by its absolute path.
        pattern: as for :func:`~monai_multipath.io.images.naming.conventions_for`.

    Returns:
        The images by their names, in the order of their first files, and notes on what was understood.

    Raises:
        UserError: if the pattern is invalid, or fits no file.
    """
    conventions, groups = conventions_for(pattern), defaultdict[str, list[_File]](list)
    for path, name in names.items():
        if parsed := parse_name(path.as_posix(), name, conventions):
            if pattern and re.search(r"\{(well|row)\}", pattern) and not parsed.well:
                raise UserError(f"The pattern '{pattern}' finds no well in {name}; rows and columns count from 1.")
            groups[parsed.key].append(_File(path, name, parsed))
    matched = {file.path for files in groups.values() for file in files}
    unmatched = [name for path, name in names.items() if path not in matched] if pattern and conventions else []
    if unmatched and not matched:
        raise UserError(f"The pattern '{pattern}' fits no file; it must match a whole name, such as {unmatched[0]}.")

    originals = [_without_copies(files) for files in groups.values()]
    copies = matched - {file.path for files in originals for file in files}
    images = [files for files in originals if not _has_twins(files)]
    twins = [file for files in originals if _has_twins(files) for file in files]
    usual = _usual_channels(images)
    by_path = {file.path: files for files in [*images, *([file] for file in twins)] for file in files}
    alone = {file.path for file in twins}
    claims = Counter(
        [*names.values(), *(files[0].parsed.name for files in images if files[0].name != files[0].parsed.name)]
    )

    sources: dict[str, ImageSource] = {}
    for path, name in names.items():
        files = by_path.get(path)
        if files is None:
            sources |= {} if path in copies else named_sources(path, name)
        elif path == files[0].path:
            parsed = files[0].parsed
            sets = () if path in alone else _file_sets(files, usual[parsed.acquisition])
            name = parsed.name if sets and claims[parsed.name] == 1 else name
            own = {name: ImageSource(sets[0].paths[0], file_sets=sets)} if sets else named_sources(path, name)
            sources |= {each: _placed(source, parsed) for each, source in own.items()}

    remarks = {
        "passed over as thumbnails, renderings or projections of other files": [names[path] for path in sorted(copies)],
        "read alone, since two of them are named as the same plane": [file.name for file in twins],
        "read alone, since the pattern does not fit": unmatched,
    }
    notes = _understood(images) + [
        Note("dropped" if "passed over" in remark else "assumed", f"{counted(len(its), 'file')} {remark}: {named(its)}")
        for remark, its in remarks.items()
        if its
    ]
    return sources, notes


def _placed(source: ImageSource, parsed: ParsedName) -> ImageSource:
    """Add the name's well and site. The scenes of a file that is named for a well are that well's sites."""
    source = replace(source, plate=parsed.plate, well=parsed.well, site=source.scene) if parsed.well else source
    return source if parsed.site is None else replace(source, site=parsed.site)


def _labels(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(labels), key=lambda label: (natural_order(label), label)))


def _without_copies(files: Sequence[_File]) -> list[_File]:
    """Keep the best variant, and drop the projection of a channel that also has slices."""
    best = min((file.parsed.variant for file in files), key=VARIANTS.index)
    files = [file for file in files if file.parsed.variant == best]
    stacked = {(file.parsed.t, file.parsed.channel) for file in files if file.parsed.z}
    return [file for file in files if file.parsed.z or (file.parsed.t, file.parsed.channel) not in stacked]


def _has_twins(files: Sequence[_File]) -> bool:
    return len({(file.parsed.t, file.parsed.channel, file.parsed.z) for file in files}) < len(files)


def _usual_channels(images: Iterable[Sequence[_File]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Find the channels that most images of each acquisition have."""
    tallies = defaultdict[tuple[str, ...], Counter[tuple[str, ...]]](Counter)
    for files in images:
        tallies[files[0].parsed.acquisition][_labels(file.parsed.channel for file in files)] += 1
    return {key: max((n, len(each), each) for each, n in tally.items())[2] for key, tally in tallies.items()}


def _file_sets(files: Sequence[_File], usual: tuple[str, ...]) -> tuple[FileSet, ...]:
    """Make a set for each time point. A file that is a whole image needs none."""
    frames = defaultdict[str, list[_File]](list)
    for file in files:
        frames[file.parsed.t].append(file)
    times = _labels(frames)
    sets = [_file_set(frames[time], usual) for time in times]
    if len(times) == 1:
        return tuple(sets) if len(files) > 1 or sets[0].problem else ()
    clock = [seconds_in(time) for time in times]
    return tuple(
        replace(each, is_frame=True, seconds=None if now is None or clock[0] is None else now - clock[0])
        for each, now in zip(sets, clock, strict=True)
    )


def _file_set(files: Sequence[_File], usual: tuple[str, ...]) -> FileSet:
    ordered = sorted(files, key=lambda file: natural_order(file.parsed.z))
    channels = _labels(file.parsed.channel for file in files)
    stacks = [[file for file in ordered if file.parsed.channel == channel] for channel in channels]
    problem = ""
    if channels[: len(usual)] != usual:  # Its channels' numbers would mean other stains than in the other images.
        problem = f"it has files for {named(channels) or 'no channel'}, and the other images for {named(usual)}"
    elif len({tuple(file.parsed.z for file in stack) for stack in stacks if len(stack) > 1}) > 1:
        problem = "its channels have files for different slices"
    return FileSet(
        files=tuple(tuple(str(file.path) for file in stack) for stack in stacks),
        channel_names=tuple(stack[0].parsed.stain or stack[0].parsed.channel for stack in stacks),
        problem=problem and f"{problem}; add the missing files, or give --pattern {NO_PATTERN} to read each file alone",
    )


def _understood(images: Sequence[Sequence[_File]]) -> list[Note]:
    """Say for each convention what its files became, and which series have gaps."""
    notes = []
    for convention in dict.fromkeys(files[0].parsed.convention for files in images):
        own = [files for files in images if files[0].parsed.convention == convention]
        total, wells = sum(map(len, own)), {(f[0].parsed.plate, f[0].parsed.well) for f in own if f[0].parsed.well}
        if total == len(own) and not wells:
            continue
        largest = [file.parsed for file in max(own, key=len)]
        stains = {each.channel: each.stain or each.channel for each in largest}
        channels = [f"{number} ({stains[label]})" for number, label in enumerate(_labels(stains), start=1)]
        slices, frames = len({each.z for each in largest if each.z}), len({each.t for each in largest})
        axes = [f"{frames} frames"] * (frames > 1) + [f"{slices} slices"] * (slices > 1)
        axes += [f"the channels {', '.join(channels)}"] * (len(channels) > 1)
        text = f"read {counted(total, 'file')} by {convention} as "
        text += f"{len(own):,} time series" if frames > 1 else counted(len(own), "image")
        text += f" from {counted(len(wells), 'well')}" * bool(wells) + f", with {' and '.join(axes)}" * bool(axes)
        notes.append(Note("assumed", text + f"; --pattern {NO_PATTERN} reads each file alone" * (total > len(own))))
    uneven = [
        files[0].parsed.name
        for files in images
        if _has_gaps(file.parsed.t for file in files) or _has_gaps(file.parsed.z for file in files)
    ]
    text = f"slices or frames are numbered unevenly, so files may be missing from {named(uneven)}"
    return notes + [Note("doubt", text)] * bool(uneven)


def _has_gaps(labels: Iterable[str]) -> bool:
    numbers = [int(found[1]) for label in _labels(labels) if (found := re.fullmatch(r"\D*(\d+)", label))]
    return len({later - earlier for earlier, later in itertools.pairwise(numbers)}) > 1
