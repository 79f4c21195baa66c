"""Splits that keep related images on one side."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..io.tables.names import NameIndex
from ..io.tables.reading import IMAGE_COLUMN, TABLE_SUFFIXES, read_table
from ..utils.errors import UserError
from .cases import Case
from .duplicates import join_groups

# A twentieth of a sequence, and at least one frame, separates held-out frames from the rest.
GAP_SHARE = 0.05


class Split(NamedTuple):
    """A train and validation split.

    Attributes:
        kept: the cases to train on.
        held_out: the others.
        note: how they were chosen, if that is unusual.
    """

    kept: list[Case]
    held_out: list[Case]
    note: str = ""


def with_groups(cases: Sequence[Case], groups: str, left_out: Sequence[str] = ()) -> list[Case]:
    """Group related images as the user says. Groups that share copies of an image are merged.

    Args:
        cases: the checked data set.
        groups: a table with the columns image and group, or a regular expression that finds the group in a name.
        left_out: images that the table may list although they are not among ``cases``.

    Returns:
        The regrouped cases.

    Raises:
        UserError: if an image gets no group or two, or groups differ only in letter case.
    """
    named = (
        _listed_groups(cases, Path(groups), left_out)
        if groups.lower().endswith(TABLE_SUFFIXES)
        else _found_groups(cases, groups)
    )
    spellings: dict[str, str] = {}
    for case in cases:
        if not (group := named.get(case.name)):
            raise UserError(f"The groups '{groups}' give no group for {case.name}.")
        if (other := spellings.setdefault(group.casefold(), group)) != group:
            raise UserError(
                f"The groups '{other}' and '{group}' from '{groups}' differ only in letter case; "
                "spell them alike if they are one group, or rename one."
            )
    # The check gives copies one group and one frame. The frames of a sequence are the user's to divide.
    firsts: dict[tuple[str, int | None], int] = {}
    copies = [(n, firsts.setdefault((case.group, case.frame), n)) for n, case in enumerate(cases) if case.group]
    return join_groups([replace(case, group=named[case.name], frame=None) for case in cases], copies)


def _listed_groups(cases: Sequence[Case], path: Path, left_out: Sequence[str]) -> dict[str, str]:
    index, named = NameIndex([*(case.name for case in cases), *left_out]), dict[str, str]()
    columns = {"image": IMAGE_COLUMN, "group": ("group",)}
    for row in read_table(path, columns, lambda found: len(found) == 2, "the columns image and group").rows:
        found, group = index.find(row.cells["image"]), row.cells["group"]
        if len(found) != 1:
            raise row.error(f"'{row.cells['image']}' fits {len(found)} images")
        if group and (earlier := named.setdefault(found[0], group)) != group:
            raise row.error(f"{found[0]} is in both the groups '{earlier}' and '{group}'; keep one")
    return named


def _found_groups(cases: Sequence[Case], expression: str) -> dict[str, str]:
    try:
        pattern = re.compile(expression)
    except re.error as error:
        raise UserError(f"The groups '{expression}' are neither a CSV file nor a regular expression.") from error
    return {case.name: match[min(1, pattern.groups)] for case in cases if (match := pattern.search(case.name))}


def ungrouped(cases: Sequence[Case]) -> list[Case]:
    """Put every image in a group of its own, as in the paper's shuffled folds.

    Args:
        cases: the data set.

    Returns:
        The regrouped cases.
    """
    return [replace(case, group=case.name, frame=None) for case in cases]


def make_folds(cases: Sequence[Case], folds: int, seed: int) -> list[Split]:
    """Make cross-validation folds that keep each group on one side.

    With fewer sequences than folds, frames are split into blocks with a gap between them.

    Args:
        cases: the data set.
        folds: how many.
        seed: of the shuffle.

    Returns:
        The splits. Each case is held out in exactly one.

    Raises:
        UserError: if there are too few groups or frames.
    """
    groups = _by_group(cases)
    if len(groups) < folds and all(case.frame is not None for case in cases):
        return [_block_split(groups, fold, folds) for fold in range(folds)]
    if len(groups) < folds:
        raise UserError(f"Splitting needs at least {folds} unrelated images or groups, and the data has {len(groups)}.")
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    parts: list[set[str]] = [set() for _ in range(folds)]
    for group in sorted(shuffled, key=len, reverse=True):
        min(parts, key=len).update(case.name for case in group)
    return [Split([c for c in cases if c.name not in part], [c for c in cases if c.name in part]) for part in parts]


def hold_out(cases: Sequence[Case], share: float, seed: int) -> Split:
    """Make one split that keeps each group on one side.

    Args:
        cases: the data set.
        share: about how much of it to hold out; at least one case is.
        seed: of the shuffle.

    Returns:
        The split.
    """
    available = len(cases) if all(case.frame is not None for case in cases) else len(_by_group(cases))
    return make_folds(cases, max(2, min(round(1 / share), available)), seed)[-1]


def _by_group(cases: Sequence[Case]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    return [groups[name] for name in sorted(groups)]


def _block_split(sequences: list[list[Case]], fold: int, folds: int) -> Split:
    split = Split([], [], "Too few sequences to hold one out: frames are split into blocks, with a gap between them.")
    for offset, sequence in enumerate(sequences):
        sequence = sorted(sequence, key=lambda case: case.frame or 0)
        frames = np.array([case.frame for case in sequence])
        block = np.array_split(np.arange(len(frames)), folds)[(fold + offset) % folds]
        gap = max(1, round(GAP_SHARE * np.ptp(frames)))
        split.held_out.extend(sequence[index] for index in block)
        distant = np.abs(frames[:, None] - frames[block]).min(axis=1, initial=gap + 1) > gap
        split.kept.extend(case for case, keep in zip(sequence, distant, strict=True) if keep)
    if not split.kept or not split.held_out:
        raise UserError(f"There are too few frames for {folds} blocks with gaps; add frames or name --groups.")
    return split
