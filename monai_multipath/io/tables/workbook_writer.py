"""Writing Excel workbooks in which names stay text."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

WIDEST_COLUMN = 45


def write_workbook(path: Path, tables: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Write tables as the sheets of a workbook.

    Args:
        path: the destination.
        tables: each sheet's rows by its name. All rows of a sheet have the same keys.
    """
    book = Workbook(write_only=True)
    for title, rows in tables.items():
        sheet, columns = book.create_sheet(title), list(rows[0]) if rows else []
        sheet.freeze_panes = "B2"
        for place, column in enumerate(columns, start=1):
            longest = max(len(text) for text in (column, *(row[column] for row in rows)) if isinstance(text, str))
            sheet.column_dimensions[get_column_letter(place)].width = min(max(longest, 9) + 2, WIDEST_COLUMN)
        headings = [_cell(sheet, column) for column in columns]
        for heading in headings:
            heading.font = Font(bold=True)
        sheet.append(headings)
        for row in rows:
            sheet.append([_cell(sheet, row[column]) for column in columns])
    book.save(path)


def _cell(sheet: Any, value: Any) -> Any:
    if not isinstance(value, str) or not value:
        return None if value == "" else value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("?", value.encode(errors="replace").decode()))
    cell.data_type = "s"  # Or text that starts with = would be a formula.
    return cell
