"""Matching a table's headings to known columns. A unit or other qualifier in a heading is never ignored."""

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
# Qualifiers that leave a column's meaning as it is, as patterns for what `split_heading` returns.
PIXELS = r"px|pix|pixels?"
NAME = r"id|name|no|number|code|label|file|filename|path|jpe?g|png|tiff?"
COUNT = r"n|#|manual|total|(cfus?|colonies|cells|nuclei)?((/|per)(plate|dish|image))?"


class Qualifiers(NamedTuple):
    """The qualifiers, such as units, that a column's heading may have.

    Attributes:
        pattern: a regular expression for the accepted ones, as :func:`split_heading` returns them.
        wanted: what an error asks for in place of any other.
        unrelated: a regular expression for those that make it another column, as "CFU/mL" is beside "CFU".
    """

    pattern: str
    wanted: str
    unrelated: str | None = None


IN_PIXELS = Qualifiers(PIXELS, "its values in pixels")
USUAL_NOTES = {
    "image": Qualifiers(NAME, "the images' names"),
    "sample": Qualifiers(NAME, "the samples' names"),
    "group": Qualifiers(NAME, "the groups' names"),
    "count": Qualifiers(COUNT, "the number of objects in each image"),
}

_UNITS = rf"{PIXELS}|[nμumc]m|microns?|inch(?:es)?|[nμum]l|mcl|(?:micro|milli)[a-z]+|percent|pct|log(?:10)?"
# A qualifier starts at a bracket, or at a unit that stands as a word of its own, as in "width_um" and "Volume in mL".
_NOTE = re.compile(rf"[(\[{{%]|(?<=[\W_])(?:in[ _])?(?:{_UNITS})(?![^\W_])")


class Column(NamedTuple):
    """A column that was found.

    Attributes:
        place: its index, from 0.
        problem: what is wrong with its heading, or an empty text.
    """

    place: int
    problem: str


@dataclass(frozen=True)
class Header:
    """A table's header line.

    Attributes:
        line: its number, from 1.
        cells: the headings.
        columns: the known columns in it, by their canonical names.
    """

    line: int
    cells: list[str]
    columns: dict[str, Column]

    def check(self, where: str) -> None:
        """Refuse a heading that is repeated or not wholly understood.

        Args:
            where: what precedes the line's number in the message.

        Raises:
            UserError: for the first such heading.
        """
        for column in self.columns.values():
            if column.problem:
                raise UserError(f"{where} {self.line}: {column.problem}.")


@dataclass(frozen=True)
class HeaderSearch:
    """A search for a table's header. The attributes are the arguments of ``read_table``."""

    columns: Mapping[str, Sequence[str]]
    enough: Callable[[set[str]], bool]
    notes: Mapping[str, Qualifiers]

    def find(self, lines: Iterable[Line]) -> Header | None:
        """Find the header among the first ``HEADER_WITHIN`` lines.

        Args:
            lines: each line's number and cells.

        Returns:
            The first line with enough of the columns, each under its best spelling, or ``None``.
        """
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
    """Normalise a cell's text.

    Args:
        cell: as it was read.

    Returns:
        The text without invisible characters and extra spaces, and with one form of accents and minus signs.
    """
    if cell.isascii() and "\0" not in cell:
        return " ".join(cell.split())
    return " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", cell)).replace("−", "-").split())


def split_heading(heading: str) -> tuple[str, str]:
    """Split a heading into its name and its qualifier.

    Args:
        heading: such as "Volume (in mL)".

    Returns:
        Both in lower case and without punctuation, such as "volume" and "ml".
    """
    text = unicodedata.normalize("NFKC", heading).lower().replace("−", "-").replace("–", "-")
    start = found.start() if (found := _NOTE.search(text)) else len(text)
    note = re.sub(r"^[(\[{ ]*in[ _]", "", text[start:])
    return re.sub(r"[\W_]", "", text[:start]), re.sub(r"[\s_()\[\]{}]", "", note).rstrip(".:*")
