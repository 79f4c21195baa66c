"""Finding copies of an image that were saved again, resized, mirrored, turned or renamed by Roboflow."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
from PIL import Image
from scipy import ndimage, sparse

from ..io.tables.names import stem_of
from .cases import Case, Finding

SIDE = 32
LIKENESS = 0.995
BLOCK = 256
SUBSETS = ("", "training", "validation", "test")
ROBOFLOW_NAME = re.compile(r"(.+?)(?:_(?:png|jpe?g|tiff?|bmp|webp|heic))*\.rf\.[0-9a-z]{16,}")


def signature(pixels: np.ndarray) -> np.ndarray:
    """Compute a perceptual fingerprint from an image's central detail, ignoring its lighting.

    Args:
        pixels: a 2D image or a volume, channels first.

    Returns:
        A unit vector, or zeros for a constant image.
    """
    if pixels.ndim == 4:  # The middle slice, or the middle two, which a mirror leaves in the middle.
        pixels = pixels[:, (pixels.shape[1] - 1) // 2 : pixels.shape[1] // 2 + 1].mean(axis=1)
    step = max(1, min(pixels.shape[1:]) // 1024)
    # The middle only: photos from one rig share their frame and rim.
    rows, columns = (slice(side // 5, side - side // 5, step) for side in pixels.shape[1:])
    middle = pixels[:, rows, columns].mean(axis=0, dtype=np.float32)
    image, size = Image.fromarray(middle - middle.min()), (SIDE, SIDE)
    # Boxes are rounded to one side, so without the turned image a mirrored copy would shrink to other values.
    upright, turned = (np.array(side.resize(size, Image.Resampling.BOX)) for side in (image, image.rotate(180)))
    small = upright + turned[::-1, ::-1]
    detail = ndimage.gaussian_laplace(small - small.mean(), 0.8).ravel()
    return detail / (np.linalg.norm(detail) or 1)


def roboflow_origin(name: str) -> str | None:
    """Recognise the name of an image that Roboflow exported.

    Args:
        name: the image's.

    Returns:
        The stem of the file that it was made from, or ``None``.
    """
    match = ROBOFLOW_NAME.fullmatch(_bare(name))
    return match[1] if match else None


def join_groups(cases: Sequence[Case], links: Iterable[tuple[int, int]]) -> list[Case]:
    """Merge the groups of linked cases, transitively.

    Args:
        cases: the data set.
        links: pairs of indices into ``cases``.

    Returns:
        The cases. A merged group has the name of its first case's group.
    """
    firsts: dict[str, int] = {}
    in_group = [(index, firsts.setdefault(case.group, index)) for index, case in enumerate(cases)]
    leaders = _first_linked(len(cases), [*in_group, *links])
    return [replace(case, group=cases[leader].group) for case, leader in zip(cases, leaders, strict=True)]


def group_copies(cases: Sequence[Case], signatures: Sequence[np.ndarray]) -> tuple[list[Case], list[Finding]]:
    """Put each image and its copies in one group.

    The copy of a frame takes its place in the sequence, and the copy of a held-out image is held out with it.

    Args:
        cases: the data set.
        signatures: each case's :func:`signature`.

    Returns:
        The regrouped cases, and notes for the user.
    """
    renamed = list(_renamed(cases))
    links = [*renamed, *_look_alikes(signatures, np.array([case.frame is not None for case in cases]))]
    originals = _first_linked(len(cases), links)
    copies = defaultdict(list)
    for case, first in zip(cases, originals, strict=True):
        copies[first].append(case)
    frames = {first: next((c.frame for c in same if c.frame is not None), None) for first, same in copies.items()}
    subsets = {first: max((case.subset for case in same), key=SUBSETS.index) for first, same in copies.items()}
    grouped = [
        replace(case, frame=frames[first] if case.frame is None else case.frame, subset=subsets[first])
        for case, first in zip(join_groups(cases, links), originals, strict=True)
    ]
    notes, named = [], dict(renamed)
    if renamed:
        sources = len(set(named.values()))
        notes.append(f"By their names, {len(named) + sources} images are Roboflow's versions of {sources}")
    for index, first in enumerate(originals):
        if index != first and index not in named:
            notes.append(f"{cases[index].name} looks like a copy of {cases[first].name}")
    notes = [f"{note}; they stay on one side of every split." for note in notes]
    for before, after in zip(cases, grouped, strict=True):
        if before.subset != after.subset:
            notes.append(f"{after.name} counts as {after.subset} data, since a copy of it does.")
    return grouped, [Finding(note, is_problem=False) for note in notes]


def _bare(name: str) -> str:
    return PurePosixPath(stem_of(name)).name


def _renamed(cases: Sequence[Case]) -> Iterator[tuple[int, int]]:
    """The index of each later version of one of Roboflow's sources, with that of the first."""
    origins = [roboflow_origin(case.name) for case in cases]
    versions, known = defaultdict(list), set(origins)
    for index, (case, origin) in enumerate(zip(cases, origins, strict=True)):
        if (source := origin or _bare(case.name)) in known:
            versions[source].append(index)
    return ((index, first) for first, *others in versions.values() for index in others)


def _look_alikes(signatures: Sequence[np.ndarray], is_frame: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of indices that between them link all images that look alike, in any of the eight orientations."""
    stack = np.stack(signatures)
    for start in range(0, len(stack), BLOCK):
        stop = start + BLOCK
        squares, earlier = stack[start:stop].reshape(-1, SIDE, SIDE), stack[:stop].T
        turns = [np.rot90(side, turn, (1, 2)) for side in (squares, squares[:, ::-1]) for turn in range(4)]
        upright, *turned = (turn.reshape(len(squares), -1) @ earlier > LIKENESS for turn in turns)
        # Two frames of a still scene are alike without being copies.
        alike = (upright | np.any(turned, axis=0)) & ~(upright & np.outer(is_frame[start:stop], is_frame[:stop]))
        later, other = np.nonzero(np.tril(alike, start - 1))
        firsts = _first_linked(len(stack), np.column_stack([start + later, other]))
        yield from ((index, first) for index, first in enumerate(firsts) if index != first)


def _first_linked(count: int, links: Sequence[tuple[int, int]] | np.ndarray) -> list[int]:
    """For each of ``count`` indices, the lowest that a chain of links leads to."""
    rows, columns = np.array(links, np.int32).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (count, count))
    components = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components].tolist()
