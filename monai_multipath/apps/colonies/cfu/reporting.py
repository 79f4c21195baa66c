"""How a sheet wants its results reported: in which unit, and for which colours of colony."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ....io.tables.reading import Row
from ....measure.colours import NAMED
from ....results.tables import BY_COLOUR, is_sorted

USUAL_UNIT = "CFU/mL"
# A dilution of a solid sample is in grams a millilitre, so a result per gram needs no factor.
AMOUNTS = {"mL": 1, "100 mL": 100, "g": 1}
ALL = "all"
_UNIT = re.compile(r"(?:log(?:10)?)?(?:(cfu|pfu)s?)?(?:/|per)?(ml|100ml|g(?:rams?)?)?")
_SYNONYMS = {
    "violet": "purple", "mauve": "purple", "magenta": "pink", "salmon": "pink", "cream": "white",
    "colourless": "white", "colorless": "white", "any": ALL, "total": ALL,
}  # fmt: skip


def parse_unit(written: str, particle: str = "CFU") -> str | None:
    """Read the unit of a result.

    Args:
        written: such as ``cfu/g``, ``per 100 mL`` or ``PFU``.
        particle: what is counted if the text does not say: ``CFU`` or ``PFU``.

    Returns:
        Its usual spelling, such as ``CFU/100 mL``, or ``None`` if it is not known.
    """
    found = _UNIT.fullmatch(re.sub(r"[\s()\[\].]", "", written.casefold()))
    if not found or not any(found.groups()):
        return None
    amount = {"m": "mL", "1": "100 mL", "g": "g"}[(found[2] or "ml")[0]]
    return f"{(found[1] or particle).upper()}/{amount}"


def factor_of(unit: str) -> int:
    """Convert from a result per millilitre.

    Args:
        unit: as :func:`parse_unit` spells it.

    Returns:
        What to multiply by.
    """
    return AMOUNTS[unit.partition("/")[2]]


def target_of(row: Row) -> dict[str, list[str]]:
    """Read which colonies a line of a sheet is about.

    Args:
        row: its cells.

    Returns:
        The colours that are summed, under the organism's name or else their own. It is empty if the line names neither.
    """
    text = re.sub(r"\b(?:dark|light|pale|deep|bright|colon(?:y|ies))\b", "", row.cells.get("colour", "").casefold())
    words = (word.strip(" -") for word in re.split(r"[+,;/&]|\b(?:and|or|to)\b", text))
    colours = list(dict.fromkeys(_SYNONYMS.get(word, word) for word in words if word))
    if row.cells.get("colour") and not colours:
        raise row.error(f"the colour '{row.cells['colour']}' is none of {', '.join(NAMED)}")
    name = row.cells.get("organism") or " + ".join(colours)
    return {name: colours} if name else {}


def is_by_colour(colours: Sequence[str]) -> bool:
    """Tell whether a result leaves some colonies out.

    Args:
        colours: those that it sums.

    Returns:
        False if there are none, or ``all`` is among them.
    """
    return bool(colours) and ALL not in colours


def colour_counts(row: Mapping[str, Any]) -> dict[str, int]:
    """Pick a plate's counts by colour.

    Args:
        row: an image's or a region's row of ``counts.csv``.

    Returns:
        The count of each colour that it has.
    """
    return {name.removeprefix(BY_COLOUR): count for name, count in row.items() if name.startswith(BY_COLOUR) and count}


def why_not_by_colour(row: Mapping[str, Any], colours: Sequence[str], known: Collection[str]) -> str:
    """Check that a photo's colonies of some colours can be summed, lest a result read zero for another reason.

    Args:
        row: the plate's row of ``counts.csv``.
        colours: those to sum.
        known: the names that the folder's colonies have, among which are those that a person gave.

    Returns:
        The obstacle, or an empty text.
    """
    if unknown := [colour for colour in colours if colour not in NAMED and colour not in known]:
        return f"the colour '{unknown[0]}' is none of {', '.join(dict.fromkeys([*NAMED, *sorted(known)]))}"
    if row["counted_by"] == "sheet" and row["count"]:
        return "its count was typed in"
    return "" if is_sorted(row) else "the photo is grey"
