"""CSV tables as spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from ..core.errors import UserError

IMAGE_COLUMN = ("image", "imagename", "imagefile", "imagepath", "file", "filename", "photo", "plate")
SIZE_LIMIT = 200_000_000
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Row:
    """One line's cells by column, with what is needed to name it in a message."""

    where: str
    cells: dict[str, str]
    decimal_mark: str

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.where}: {problem}.")

    def number(self, column: str) -> float:
        if column not in self.cells:
            raise self.error(f"the table needs a column '{column}' too")
        text = re.sub(r"(?<=\d)[ '’](?=\d{3})", "", self.cells[column])
        if GROUPED.fullmatch(text) and self.decimal_mark not in text:
            raise self.error(f"the {column} '{text}' could be thousands or a decimal; write it without separators")
        if "," in text and "." in text:
            text = text.replace(min(",.", key=text.rindex), "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"the {column} '{self.cells[column]}' is not a number")
        return value


@dataclass(frozen=True)
class Table:
    headings: dict[str, str]
    """Our name for each column that was found, and its heading in the file."""
    rows: list[Row]


def read_text(path: Path) -> str:
    if path.stat().st_size > SIZE_LIMIT:
        raise UserError(f"{path} is past the limit of {SIZE_LIMIT:,} bytes for a table.")
    text = charset_normalizer.from_bytes(
        path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None:
        raise UserError(f"{path} is not text; save it as CSV (UTF-8).")
    return str(text)


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], enough: Callable[[set[str]], bool], needs: str
) -> Table:
    """Read the rows under the first line whose headings are ``enough``.

    Args:
        path: the file.
        columns: our name for each column and its spellings, in lower case and without punctuation, best first.
        enough: whether a set of our names makes a usable table.
        needs: what to tell the user if no line does.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a workbook; save its sheet as CSV.")
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [_tidy(cell) for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}.") from error
        for index, (_, header) in enumerate(lines[:50]):
            places = _find_columns(header, columns)
            if enough(set(places)):
                headings = {name: header[place] for name, place in places.items()}
                return Table(headings, _rows(path, lines[index + 1 :], header, places, delimiter))
    raise UserError(f"{path} needs a header line with {needs}.")


def _tidy(cell: str) -> str:
    return " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", cell)).replace("−", "-").split())


def _plain(heading: str) -> str:
    return re.sub(r"[(\[].*|[\W_]", "", heading.lower())


def _find_columns(header: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    plain = [_plain(heading) for heading in header]
    spelled = {name: [plain.index(s) for s in spellings if s in plain] for name, spellings in columns.items()}
    return {name: places[0] for name, places in spelled.items() if places}


def _rows(
    path: Path, lines: list[tuple[int, list[str]]], header: list[str], places: dict[str, int], delimiter: str
) -> list[Row]:
    for place in places.values():
        if [_plain(heading) for heading in header].count(_plain(header[place])) > 1:
            raise UserError(f"{path} has two columns called '{header[place]}'; keep one.")
    clear = [c for _, cells in lines for c in cells if re.fullmatch(r"\d*[.,]\d+", c) and not GROUPED.fullmatch(c)]
    marks = {"," if "," in cell else "." for cell in clear}
    decimal_mark = marks.pop() if len(marks) == 1 else "," if delimiter == ";" else "."
    rows = []
    for number, cells in lines:
        if not any(cells) or cells == header:
            continue
        padded = cells + [""] * len(header)
        row = Row(f"{path}, line {number}", {name: padded[place] for name, place in places.items()}, decimal_mark)
        if any(cells[len(header) :]):
            raise row.error(f"it has more cells than the header; quote any value that holds '{delimiter}'")
        rows.append(row)
    return rows
