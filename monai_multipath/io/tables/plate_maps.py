"""Tables that are drawn as a plate."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..images.wells import well_name
from .headings import FULL_WIDTH, HEADER_WITHIN, Column, Header, tidy
from .reading import Table, find_table
from .workbook_reader import Line

_NUMBER = r"0*([1-9]\d?)(?:[.,]0+)?"  # Spreadsheets make 1.0 of 1.


def read_plate_map(path: Path, column: str) -> Table | None:
    """Read a grid that has the wells' numbers along its top and their letters down its left side.

    Args:
        path: a CSV file or an Excel workbook.
        column: what the grid's cells hold.

    Returns:
        A row for each filled cell, with the columns ``well`` and ``column``; or ``None`` if the file has no such grid.

    Raises:
        UserError: if a line under the grid is not one of its rows.
    """
    grid = find_table(path, _numbered_line, is_grid=True)
    if grid is None:
        return None
    rows = []
    for row in grid.rows:
        cells = dict(row.cells)
        letter = cells.pop("row")
        if any(cells.values()) and not _is_row(letter):
            raise row.error(f"'{letter}' is not the letter of a row; keep only the plate map under its numbers")
        rows += [replace(row, cells={"well": letter + n, column: cell}) for n, cell in cells.items() if cell]
    return replace(grid, rows=rows)


def _is_row(letter: str) -> bool:
    return letter.isalpha() and bool(well_name(f"{letter.translate(FULL_WIDTH)}1"))


def _numbered_line(lines: Iterable[Line]) -> Header | None:
    """The first line with a run of column numbers, above a line that starts with a row's letter."""
    filled = ((number, [tidy(cell) for cell in cells]) for number, cells in itertools.islice(lines, HEADER_WITHIN))
    for (number, cells), (_, below) in itertools.pairwise(line for line in filled if any(line[1])):
        found = (re.fullmatch(_NUMBER, cell.translate(FULL_WIDTH)) for cell in cells)
        numbers = {place: each[1] for place, each in enumerate(found) if each and place}
        left = min(numbers, default=0) - 1
        if len(numbers) > 1 and left < len(below) and _is_row(below[left]):
            twice = "a column's number comes twice; keep one plate map" * (len(set(numbers.values())) < len(numbers))
            return Header(number, cells, {"row": Column(left, twice)} | {n: Column(p, "") for p, n in numbers.items()})
    return None
