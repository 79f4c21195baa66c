"""The cells of an Excel workbook, as the text that a person sees in them."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ...utils.errors import UserError

UNPACKED_LIMIT = 20_000_000
CELL_LIMIT = 2_000_000
# Stands for a formula that was saved without its result, as programs other than spreadsheets save them.
NO_RESULT = "#NO RESULT"
# The parts of a number format: quoted text, one escaped character, or the place of the digits.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|([#0?][#0?,.]*(?:E[-+]0+)?|General)')

Line = tuple[int, list[str]]
Place = tuple[int, int]
"""A cell's line, from 1, and its place in that line, from 0."""


@dataclass
class Worksheet:
    """A sheet's cells, and what its formatting says about them.

    Attributes:
        lines: the number and cells of each row that is not empty.
        merged: the cells that repeat another one, since they are merged with it.
        struck: the cells that are struck out.
        hidden_lines: the rows that are hidden, by hand or by a filter.
        hidden_places: the hidden columns.
    """

    lines: list[Line] = field(default_factory=list)
    merged: set[Place] = field(default_factory=set)
    struck: set[Place] = field(default_factory=set)
    hidden_lines: set[int] = field(default_factory=set)
    hidden_places: list[range] = field(default_factory=list)


def read_workbook(path: Path, is_grid: bool = False) -> dict[str, Worksheet]:
    """Read a workbook's visible sheets. A formula gives its saved result.

    Args:
        path: an ``.xlsx`` or ``.xlsm`` file.
        is_grid: repeat a merged cell across its columns, and not only down its rows.

    Returns:
        The sheets by name.

    Raises:
        UserError: if the file is damaged, has a password or is too large.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_LIMIT:
                raise UserError(f"{path} unpacks to over {UNPACKED_LIMIT:,} bytes; save its sheet as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and extensions that openpyxl passes over.
            return _read_sheets(path, is_grid)
    except (UserError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook can fail in the zip, XML or spreadsheet layer, each in its own way.
        raise UserError(
            f"{path} is damaged, has a password or is no workbook; save it again as .xlsx or CSV."
        ) from error


def _read_sheets(path: Path, is_grid: bool) -> dict[str, Worksheet]:
    import openpyxl  # Slow to import, and most jobs read no workbook.

    sheets, cells_read = dict[str, Worksheet](), 0

    def spend(cells: int) -> None:
        nonlocal cells_read
        cells_read += cells
        if cells_read > CELL_LIMIT:
            raise UserError(f"{path} spans over {CELL_LIMIT:,} cells; save its sheet as CSV.")

    with closing(openpyxl.load_workbook(path, read_only=True, rich_text=True)) as book:
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                with sheet._get_source() as source:
                    sheets[sheet.title] = _read_sheet(sheet, _parser(sheet, source), spend, is_grid)
    return sheets


def _parser(sheet: Any, source: IO[bytes]) -> Any:
    """openpyxl's streamed sheets lack merged and hidden cells, and its whole ones build every merged cell."""
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell = super().parse_cell(element)
            # A formula whose result is the empty text has the type "str".
            if cell["value"] is None and element.find(FORMULA_TAG) is not None and element.get("t") != "str":
                cell["value"] = NO_RESULT
            return cell

    book = sheet.parent
    formats = book._date_formats, book._timedelta_formats
    return Parser(source, sheet._shared_strings, True, book.epoch, *formats, rich_text=True)


def _read_sheet(sheet: Any, parser: Any, spend: Callable[[int], None], is_grid: bool) -> Worksheet:
    from openpyxl.cell.read_only import ReadOnlyCell

    found, rows = Worksheet(), dict[int, list[str]]()
    for number, parsed in parser.parse():
        spend(width := max((each["column"] for each in parsed), default=1))
        cells = [""] * width
        for cell in (ReadOnlyCell(sheet, **each) for each in parsed if each["value"] not in (None, "")):
            cells[cell.column - 1], is_struck = _shown(cell)
            if is_struck:
                found.struck.add((number, cell.column - 1))
        if any(cells):
            rows[number] = cells
    for span in parser.merged_cells.mergeCell if parser.merged_cells else ():
        first, top = span.min_col - 1, rows.get(span.min_row, [])
        places = range(first, span.max_col if is_grid else first + 1)
        spend((span.max_row - span.min_row + 1) * len(places))
        for number, place in itertools.product(range(span.min_row, span.max_row + 1), places):
            if number in rows and first < len(top) and (number, place) != (span.min_row, first):
                rows[number] += [""] * (place + 1 - len(rows[number]))
                rows[number][place] = top[first]
                found.merged.add((number, place))
                if (span.min_row, first) in found.struck:
                    found.struck.add((number, place))
    found.lines = list(rows.items())
    found.hidden_lines = {int(number) for number, row in parser.row_dimensions.items() if _is_hidden(row)}
    columns = filter(_is_hidden, parser.column_dimensions.values())
    found.hidden_places = [range(int(column["min"]) - 1, int(column["max"])) for column in columns]
    return found


def _is_hidden(attributes: Mapping[str, str]) -> bool:
    return attributes.get("hidden") in ("1", "true")


def _shown(cell: Any) -> tuple[str, bool]:
    """A cell's text, and whether all of it is struck out. A part that is struck out has been corrected by the rest."""
    if not isinstance(cell.value, list):
        return _cell_text(cell), bool(cell.font.strike)
    runs = [(str(run), getattr(run, "font", cell.font)) for run in cell.value]
    kept = "".join("^" * (font.vertAlign == "superscript") + text for text, font in runs if not font.strike)
    return (kept, False) if kept.strip() else (str(cell.value), True)


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    if isinstance(value, datetime.timedelta):
        # Excel takes a typed 1:20 for a time, and this gives it back.
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number_text(value, cell.number_format.split(";")[0])
    return str(value)


def _number_text(value: float, number_format: str) -> str:
    """All the digits, with what the format adds to their meaning: a per cent sign, or text as in ``0 "µL"``."""
    if "%" in _FORMAT_PART.sub("", number_format):
        return f"{100 * value:.15g}%"
    digits = f"{value:.15g}"
    if re.fullmatch("0+", number_format):
        return digits.zfill(len(number_format))
    parts = _FORMAT_PART.findall(re.sub(r"\[[^\]]*\]", "", number_format))
    if sum(bool(place) for _, _, place in parts) != 1:
        return digits
    return "".join(digits if place else quoted + escaped for quoted, escaped, place in parts)
