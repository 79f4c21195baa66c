"""The cells of an Excel workbook, as the text that a person sees in them."""

import datetime
import re
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from ..core.errors import UserError

UNPACKED_LIMIT = 20_000_000
CELL_LIMIT = 2_000_000
# Stands for a formula that was saved without its result, as programs other than spreadsheets save them.
NO_RESULT = "#NO RESULT"
# The parts of a number format: quoted text, one escaped character, or the place of the digits.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|([#0?][#0?,.]*(?:E[-+]0+)?|General)')

Line = tuple[int, list[str]]


def read_workbook(path: Path) -> dict[str, list[Line]]:
    """Return the numbered rows of each visible sheet, without the empty ones. A formula gives its saved result."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_LIMIT:
                raise UserError(f"{path} unpacks to over {UNPACKED_LIMIT:,} bytes; save its sheet as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and extensions that openpyxl passes over.
            return _read_sheets(path)
    except (UserError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook can fail in the zip, XML or spreadsheet layer, each in its own way.
        raise UserError(
            f"{path} is damaged, has a password or is no workbook; save it again as .xlsx or CSV."
        ) from error


def _read_sheets(path: Path) -> dict[str, list[Line]]:
    import openpyxl  # Slow to import, and most jobs read no workbook.

    sheets: dict[str, list[Line]] = {}
    cells_read = 0
    # openpyxl gives either a cell's result or its formula, and a missing result shows only in both together.
    with (
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as results,
        closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
    ):
        for sheet, as_typed in zip(results.worksheets, formulas.worksheets, strict=True):
            if sheet.sheet_state != "visible":
                continue
            # Some programs state a wrong size, which would cut rows off.
            sheet.reset_dimensions()
            as_typed.reset_dimensions()
            lines = sheets[sheet.title] = []
            for number, (row, typed_row) in enumerate(zip(sheet.rows, as_typed.rows, strict=True), start=1):
                cells_read += max(1, len(row))
                if cells_read > CELL_LIMIT:
                    raise UserError(f"{path} spans over {CELL_LIMIT:,} cells; save its sheet as CSV.")
                cells = [_cell_text(cell, typed) for cell, typed in zip(row, typed_row, strict=True)]
                if any(cells):
                    lines.append((number, cells))
    return sheets


def _cell_text(cell: Any, typed: Any) -> str:
    value = cell.value
    if value is None:
        # A formula whose result is the empty text has the type "str".
        return NO_RESULT if typed.data_type == "f" and cell.data_type != "str" else ""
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
