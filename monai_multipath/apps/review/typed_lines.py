"""What typing in the page, or ticking a plate, does to the plates' lines."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...io.tables.headings import tidy
from ...io.tables.reading import Row, Table
from ..colonies.cfu.lines import Lines, Plate, count_alone, sample_key, typed_values
from ..colonies.cfu.sheet import Plating, plating_of
from .dividing import renamed_region

SHEET_CELLS = ("sample", "dilution", "volume", "replicate", "count")


def typed_line(plate: Plate, name: str, typed: Mapping[Any, str], lines: Lines) -> dict[str, Any]:
    """Read a typed line as a sheet's would be read.

    A count alone needs no sample. Respelling a plate's sample respells it on all of that sample's plates.

    Args:
        plate: the image's key and the region.
        name: the image's name, for messages.
        typed: the cells by column. Empty ones clear the line.
        lines: the folder's lines as they stand.

    Returns:
        The values for the journal.
    """
    cells = {column: tidy(typed.get(column, "")) for column in SHEET_CELLS}
    if not any(cells.values()):
        return typed_values({plate: None})
    is_count_alone = not any(cells[column] for column in SHEET_CELLS[:-1])
    cells |= {"sample": "none", "dilution": "1", "volume": "1"} if is_count_alone else {}
    row, before = Row(name, cells | {"image": name, "region": plate[1]}, "?"), lines.standing.get(plate)
    line = replace(plating_of(row, {"dilution": "dilution", "volume": "volume"}), image=plate[0], region=plate[1])
    if is_count_alone:
        return typed_values({plate: count_alone(plate, line.count, line.too_numerous)})
    if before and before.sample != line.sample and sample_key(before.sample) == sample_key(line.sample):
        return typed_values({plate: line}) | {"sample": line.sample}
    others = [
        Row("", {"sample": each.sample}, "") for key, each in lines.standing.items() if key != plate and each.sample
    ]
    Table({}, [*others, row]).require_one_spelling("sample")
    return typed_values({plate: line})


def plate_of_row(key: str, region: str, lines: Lines) -> Plate:
    """Find the plate that a row's line is held under. A sheet may call a photo's only dish 1.

    Args:
        key: the image's key.
        region: the row's region.
        lines: the folder's lines as they stand.

    Returns:
        The key and the region of the line.
    """
    is_first = not region and (key, "") not in lines.standing and (key, "1") in lines.standing
    return key, "1" if is_first else region


def moved_lines(key: str, renamed: Mapping[str, str], lines: Lines) -> dict[str, Any]:
    """Keep typed lines with their dishes when those are numbered anew. A sheet numbers them as they truly lie.

    Args:
        key: the image's key.
        renamed: each remaining dish's new name, by its old one.
        lines: the folder's lines as they stand.

    Returns:
        The values for the journal.
    """
    typed = {
        plate: line for plate, line in lines.standing.items() if plate[0] == key and line != lines.listed.get(plate)
    }
    moves = {plate: renamed_region(plate[1], renamed) for plate in typed}
    moved: dict[Plate, Plating | None] = {p: lines.listed.get(p) for p, region in moves.items() if region != p[1]}
    for plate, region in moves.items():
        if region is not None and region != plate[1]:
            moved[key, region] = replace(typed[plate], region=region)
    return typed_values(moved) if moved else {}
