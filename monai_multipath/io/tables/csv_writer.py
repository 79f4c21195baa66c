"""Writing CSV files in which a spreadsheet keeps names as text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(FORMULA_STARTS) else value
    if isinstance(value, float):
        return "" if value != value else f"{value:.7g}"
    return value


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Write rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Args:
        rows: the cells. Floats keep seven significant digits, and NaN is an empty cell.

    Returns:
        The lines in UTF-8.
    """
    text = io.StringIO()
    for row in rows:
        cells = [_cell(value) for value in row]
        # Where a spreadsheet splits at semicolons or tabs, only quotes keep a name in one cell.
        splits = any(isinstance(cell, str) and (";" in cell or "\t" in cell) for cell in cells)
        csv.writer(text, quoting=csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL).writerow(cells)
    return text.getvalue().encode(errors="replace")


def table_bytes(rows: Sequence[Mapping[str, Any]], first: Sequence[str] = ()) -> bytes:
    """Write a table with a header as CSV.

    Args:
        rows: the cells by column. The header has every key that occurs.
        first: the columns to put first.

    Returns:
        The file in UTF-8.
    """
    columns = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    return csv_bytes([columns, *([row.get(column, "") for column in columns] for row in rows)])
