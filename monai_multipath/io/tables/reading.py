"""Reading tables from CSV files and Excel workbooks, as people type and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.notes import Note
from ...utils.errors import UserError
from .headings import FULL_WIDTH, HEADER_WITHIN, Header, HeaderSearch, Qualifiers, tidy
from .workbook_reader import NO_RESULT, Line, Place, Worksheet, read_workbook

IMAGE_COLUMN = ("image", "imagename", "imagefile", "imagepath", "file", "filename", "photo", "plate")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", *WORKBOOK_SUFFIXES)
SIZE_LIMIT = 200_000_000
FindHeader = Callable[[Iterable[Line]], Header | None]
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!|##+)")
_DITTO_SIGNS = (*'"“”„″〃', '""', "''", "’’", "‘’", "``", ",,", "//")
DITTO = {f"{dash}{sign}{dash[::-1]}" for sign in _DITTO_SIGNS for dash in ("", "-", "–", "—", "- ")}
DITTO |= {"↑", "↓", "^", "ditto", "dito", "do.", "idem", "same", "as above", "same as above"}


@dataclass(frozen=True)
class Row:
    """One line of a table.

    Attributes:
        where: the file and line, for messages.
        cells: the text by canonical column name.
        decimal_mark: the table's, a point or a comma.
    """

    where: str
    cells: dict[str, str]
    decimal_mark: str

    def error(self, problem: str) -> UserError:
        """Make an error about this row.

        Args:
            problem: the end of a sentence.

        Returns:
            The error, which names the file and line.
        """
        return UserError(f"{self.where}: {problem}.")

    def number(self, column: str) -> float:
        """Parse a cell as a number, with a decimal point or comma and any thousands separators.

        Args:
            column: its canonical name.

        Returns:
            The finite value.

        Raises:
            UserError: if the column is missing, or the cell is no number or is ambiguous, as "1,234" can be.
        """
        if column not in self.cells:
            raise self.error(f"the table needs a column '{column}' too")
        text = re.sub(r"(?<=\d)[ '’](?=\d{3})", "", self.cells[column].translate(FULL_WIDTH))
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
    """The rows under a header."""

    headings: dict[str, str]
    """The heading in the file of each column that was found, by its canonical name."""
    rows: list[Row]
    unused: dict[str, set[str]] = field(default_factory=dict)
    """The values in each other column that has any, by its heading in quotes or else its number."""
    notes: list[Note] = field(default_factory=list)
    """The columns and lines that were left out."""

    def require_one_spelling(self, column: str) -> None:
        """Refuse names that differ only in case or spacing, such as "Milk 1" and "milk1".

        Args:
            column: its canonical name.

        Raises:
            UserError: for the first such pair, which may be meant as one name or as two.
        """
        first: dict[tuple[str, ...], str] = {}
        for row in self.rows:
            name = row.cells[column]
            words = tuple(re.findall(r"\d+|[^\d\s_]+", name.casefold()))
            if first.setdefault(words, name) != name:
                raise row.error(
                    f"the {column} '{name}' is nearly '{first[words]}' above; spell them alike, or clearly apart"
                )


def read_text(path: Path) -> str:
    """Read a text file in UTF-8, in UTF-16 with a byte-order mark, or else in a legacy Western encoding.

    Args:
        path: the file.

    Returns:
        Its text, without a byte-order mark.

    Raises:
        UserError: if it is larger than ``SIZE_LIMIT``.
    """
    from ftfy import guess_bytes  # Slow to import, and most jobs read no table.

    if path.stat().st_size > SIZE_LIMIT:
        raise UserError(f"{path} is past the limit of {SIZE_LIMIT:,} bytes for a table.")
    return guess_bytes(path.read_bytes())[0].removeprefix("\N{BYTE ORDER MARK}")


def read_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    enough: Callable[[set[str]], bool],
    needs: str,
    notes: Mapping[str, Qualifiers] | None = None,
) -> Table:
    """Read the rows under the first line whose headings are ``enough``.

    A heading with a qualifier that is not understood, such as the unit in "X (µm)", is refused. A merged cell applies
    to all its rows, and a ditto mark repeats the cell above. A struck-out line is left out, and a hidden one is
    refused.

    Args:
        path: a CSV file or an Excel workbook.
        columns: each column's canonical name and its spellings, in lower case and without punctuation, best first.
        enough: whether a set of canonical names makes a usable table.
        needs: what to tell the user if no line does.
        notes: for some columns, the qualifiers that the caller reads from ``Table.headings``. The others may have only
            qualifiers that change nothing, such as "(px)".

    Returns:
        The table.

    Raises:
        UserError: if there is no header, or the file is damaged or ambiguous.
    """
    table = find_table(path, HeaderSearch(columns, enough, notes or {}).find)
    if table is None:
        raise UserError(f"{path} needs a header line with {needs}.")
    return table


def find_table(path: Path, find_header: FindHeader, is_grid: bool = False) -> Table | None:
    """Read the rows under a header, by the rules of :func:`read_table`.

    Args:
        path: a CSV file or an Excel workbook.
        find_header: picks the header among the numbered lines.
        is_grid: whether a merged cell applies to all its columns too.

    Returns:
        The table, or ``None`` if no line is a header.
    """
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise UserError(f"{path} is a kind of workbook that cannot be read; save it as .xlsx or CSV.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _workbook_table(path, find_header, is_grid)
    return _csv_table(path, find_header)


def _workbook_table(path: Path, find_header: FindHeader, is_grid: bool) -> Table | None:
    tables = {}
    for name, sheet in read_workbook(path, is_grid).items():
        if header := find_header(sheet.lines):
            tables[name] = _table(f"{path}, sheet '{name}', line", sheet, header, delimiter="")
    filled = {name: table for name, table in tables.items() if table.rows}
    if len(filled) > 1:
        raise UserError(f"{path} has a table on the sheets {' and '.join(filled)}; keep one, or hide the others.")
    return next(iter((filled or tables).values()), None)


def _csv_table(path: Path, find_header: FindHeader) -> Table | None:
    text = read_text(path)
    for delimiter in ",;\t|":
        # Quotes are checked only once the delimiter is known, since they look wrong under any other.
        if header := find_header(_csv_lines(path, text[: csv.field_size_limit() - 1], delimiter, check_quotes=False)):
            return _table(f"{path}, line", Worksheet(list(_csv_lines(path, text, delimiter))), header, delimiter)
    for number, line in enumerate(itertools.islice(io.StringIO(text, newline=None), HEADER_WITHIN), start=1):
        if line.count('"') % 2 and line.rstrip().replace("\t", " ").isprintable():
            raise _open_quote(path, number)
    return None


def _open_quote(path: Path, line: int) -> UserError:
    return UserError(f'{path}, line {line}: a quote (") is not closed; close it or remove it.')


def _csv_lines(path: Path, text: str, delimiter: str, check_quotes: bool = True) -> Iterator[Line]:
    """Each record with the number of its first line."""
    lines = io.StringIO(text, newline=None).readlines()
    # A quote that is open at the end takes in this extra line, and so shows like any other.
    lines.append("\n")
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            record = lines[start : reader.line_num]
            if check_quotes and len(record) > 1 and not _is_one_record(record, delimiter):
                raise _open_quote(path, start + 1)
            yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        raise _open_quote(path, start + 1) from error


def _is_one_record(lines: list[str], delimiter: str) -> bool:
    """Whether a quoted cell really holds line breaks, and has not swallowed rows up to another stray quote."""
    (cells,) = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    inner_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    is_full = [line.count(delimiter) >= max(1, len(cells) - 1) for line in (*lines, *inner_lines)]
    return not all(is_full[: len(lines)]) and not any(is_full[len(lines) :])


def _table(where: str, sheet: Worksheet, header: Header, delimiter: str) -> Table:
    header.check(where)
    places = {name: column.place for name, column in header.columns.items()}
    used = set(places.values())
    for place in sorted(used):
        if any(place in hidden for hidden in sheet.hidden_places):
            raise UserError(
                f"{where} {header.line}: the column '{header.cells[place]}' is hidden; show it or delete it."
            )
    tidied = [(number, [tidy(cell) for cell in cells]) for number, cells in sheet.lines if number > header.line]
    decimal_mark = _decimal_mark((cell for _, cells in tidied for cell in cells), delimiter)
    rows, struck, above, others = [], [], dict[str, str](), defaultdict[int, set[str]](set)
    for number, cells in tidied:
        if not any(cells) or cells == header.cells:
            continue
        padded = cells + [""] * len(header.cells)
        row = Row(f"{where} {number}", {name: padded[place] for name, place in places.items()}, decimal_mark)
        if delimiter and any(cells[len(header.cells) :]):
            raise row.error(f"it has more cells than the header; quote any value that holds '{delimiter}'")
        if sheet.merged and not _own_cells(row, number, places, sheet) and any(row.cells.values()):
            continue  # It only makes the line above taller.
        _repeat_dittos(row, above)
        above = row.cells
        if not delimiter and not _is_kept(row, number, places, sheet):
            struck.append(str(number))
            continue
        _refuse_errors(row)
        rows.append(row)
        for place, cell in enumerate(cells):
            if cell and place not in used:
                others[place].add(cell)
    titles = {place: f"'{heading}'" for place, heading in enumerate(header.cells) if heading}
    unused = {titles.get(place, f"number {place + 1}"): others[place] for place in sorted(others)}
    notes = [
        Note("dropped", f"{verb} the {noun}{'s' * (len(names) > 1)} {', '.join(names)}")
        for verb, noun, names in (("did not use", "column", list(unused)), ("left out", "struck-out line", struck))
        if names
    ]
    return Table({name: header.cells[place] for name, place in places.items()}, rows, unused, notes)


def _repeat_dittos(row: Row, above: Mapping[str, str]) -> None:
    for name, cell in row.cells.items():
        if cell.lower() in DITTO:
            if not above.get(name):
                raise row.error(f"the {name} is the ditto mark {cell}, with nothing above it to repeat")
            row.cells[name] = above[name]


def _own_cells(row: Row, number: int, places: Mapping[str, int], sheet: Worksheet) -> dict[str, Place]:
    """The filled cells that are not merged with one above."""
    filled = {name: (number, places[name]) for name, cell in row.cells.items() if cell}
    return {name: place for name, place in filled.items() if place not in sheet.merged}


def _is_kept(row: Row, number: int, places: Mapping[str, int], sheet: Worksheet) -> bool:
    """Whether a line is not struck out. One whose formatting has two readings is refused."""
    own = _own_cells(row, number, places, sheet)
    if struck := [name for name, place in own.items() if place in sheet.struck]:
        if len(struck) == len(own):
            return False
        raise row.error(f"the {struck[0]} is struck out; correct it, or strike the whole line out")
    if number in sheet.hidden_lines:
        raise row.error("it is hidden or filtered out; show it if it should be used, or else delete it")
    if row.cells.get("count") and "count" not in own:
        raise row.error("the count is merged with the one above, so it may be their sum; give each line its own")
    return True


def _refuse_errors(row: Row) -> None:
    for name, cell in row.cells.items():
        if cell == NO_RESULT:
            raise row.error(f"the {name} is a formula without a result; open the workbook and save it again")
        if cell.startswith("#") and SPREADSHEET_ERROR.fullmatch(cell):
            raise row.error(f"the {name} is the spreadsheet's error {cell}; correct it there")


def _decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The mark that the table's unambiguous numbers use, or else the one that goes with its delimiter."""
    clear = (cell for cell in cells if re.fullmatch(r"\d*[.,]\d+", cell) and not GROUPED.fullmatch(cell))
    marks = {"," if "," in cell else "." for cell in clear}
    if len(marks) == 1:
        return marks.pop()
    return "," if delimiter == ";" else "."
