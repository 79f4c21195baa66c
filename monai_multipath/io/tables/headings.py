"""Matching a table's headings to the columns that we read, with nothing in a heading left unread."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...utils.errors import UserError
from .workbook_reader import Line

HEADER_WITHIN = 50
# East Asian keyboards type numbers and units in these forms. Names keep them, to match their files'.
FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
# Notes that leave a column's meaning as it is, as patterns for what `split_heading` returns.
PIXELS = r"px|pix|pixels?"
NAME = r"id|name|no|number|code|label|file|filename|path|jpe?g|png|tiff?"
COUNT = r"n|#|manual|total|(cfus?|colonies|cells|nuclei)?((/|per)(plate|dish|image))?"


class Notes(NamedTuple):
    """A pattern of the notes that a column's heading may have, and what to ask for in place of any other.

    A note that fits ``unrelated`` makes it another column, as "CFU/mL" is beside "CFU".
    """

    pattern: str
    wanted: str
    unrelated: str | None = None


IN_PIXELS = Notes(PIXELS, "its values in pixels")
USUAL_NOTES = {
    "image": Notes(NAME, "the images' names"),
    "sample": Notes(NAME, "the samples' names"),
    "group": Notes(NAME, "the groups' names"),
    "count": Notes(COUNT, "the number of objects in each image"),
}

_UNITS = rf"{PIXELS}|[nμumc]m|microns?|inch(?:es)?|[nμum]l|mcl|(?:micro|milli)[a-z]+|percent|pct|log(?:10)?"
# A note starts at a bracket, or at a unit that stands as a word of its own, as in "width_um" and "Volume in mL".
_NOTE = re.compile(rf"[(\[{{%]|(?<=[\W_])(?:in[ _])?(?:{_UNITS})(?![^\W_])")


class Column(NamedTuple):
    """Where a column is, and what is wrong with its heading, if anything."""

    place: int
    problem: str


@dataclass(frozen=True)
class Header:
    """A table's line of headings, and our columns in it."""

    line: int
    cells: list[str]
    columns: dict[str, Column]

    def check(self, where: str) -> None:
        """Refuse a heading that is repeated or not wholly understood."""
        for column in self.columns.values():
            if column.problem:
                raise UserError(f"{where} {self.line}: {column.problem}.")


@dataclass(frozen=True)
class HeaderSearch:
    """Looks for a header. The fields are those of ``read_table``."""

    columns: Mapping[str, Sequence[str]]
    enough: Callable[[set[str]], bool]
    notes: Mapping[str, Notes]

    def find(self, lines: Iterable[Line]) -> Header | None:
        """Return the first of the opening lines that has enough of the columns, each under its best spelling."""
        for number, written in itertools.islice(lines, HEADER_WITHIN):
            cells = [tidy(cell) for cell in written]
            headings, found = list(map(split_heading, cells)), {}
            for column, spellings in self.columns.items():
                candidates = (self._column(column, spelling, cells, headings) for spelling in spellings)
                if best := next(filter(None, candidates), None):
                    found[column] = best
            if self.enough(set(found)):
                return Header(number, cells, found)
        return None

    def _column(self, column: str, spelling: str, cells: list[str], headings: list[tuple[str, str]]) -> Column | None:
        """Of several headings with one name, such as "X (px)" and "X (µm)", only those that we understand count."""
        pattern, wanted, unrelated = self.notes.get(column) or USUAL_NOTES.get(column, IN_PIXELS)
        notes = {
            place: note
            for place, (name, note) in enumerate(headings)
            if name == spelling and not (unrelated and re.fullmatch(unrelated, note))
        }
        if not notes:
            return None
        understood = [place for place, note in notes.items() if not note or re.fullmatch(pattern, note)]
        place = min(understood or notes)
        if not understood:
            return Column(
                place, f"the heading '{cells[place]}' is not understood; call it '{spelling}' and give {wanted}"
            )
        if len(understood) > 1:
            return Column(place, f"there are two columns called '{cells[place]}'; keep one")
        return Column(place, "")


def tidy(cell: str) -> str:
    """Remove a cell's invisible characters and extra spaces, and give accents and minus signs one form."""
    if cell.isascii() and "\0" not in cell:
        return " ".join(cell.split())
    return " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", cell)).replace("−", "-").split())


def split_heading(heading: str) -> tuple[str, str]:
    """Split a heading into its name and its note, in lower case: "Volume (in mL)" gives "volume" and "ml"."""
    text = unicodedata.normalize("NFKC", heading).lower().replace("−", "-").replace("–", "-")
    start = found.start() if (found := _NOTE.search(text)) else len(text)
    note = re.sub(r"^[(\[{ ]*in[ _]", "", text[start:])
    return re.sub(r"[\W_]", "", text[:start]), re.sub(r"[\s_()\[\]{}]", "", note).rstrip(".:*")
