"""The sheet that says which condition each well or image belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..core.notes import Note, named
from ..core.settings import Strict
from ..io.images.wells import well_name
from ..io.tables.headings import FULL_WIDTH, NAME, HeaderSearch, Qualifiers
from ..io.tables.names import NameIndex
from ..io.tables.plate_maps import read_plate_map
from ..io.tables.reading import IMAGE_COLUMN, Row, Table, find_table
from ..io.tables.spellings import REPLICATE_COLUMN, region_name, replicate_name
from ..utils.errors import UserError
from .record import Entry

_COLUMNS = {
    "condition": ("condition", "conditions", "treatment", "treatments", "group", "sample", "samplename"),
    "image": tuple(name for name in IMAGE_COLUMN if name != "plate"),
    "well": ("well", "wells", "wellid", "wellname", "wellposition"),
    "row": ("row", "wellrow"),
    "column": ("column", "col", "wellcolumn"),
    "plate": ("plate", "plateid", "platename", "barcode"),
    "region": ("region",),
    "replicate": REPLICATE_COLUMN,
}
# A condition is only a name, so a unit in its heading, as in "Treatment (uM)", changes nothing.
_NOTES = {name: Qualifiers(NAME, f"each {name}'s name") for name in _COLUMNS} | {"condition": Qualifiers(".*", "")}


class Place(NamedTuple):
    """What a line of a sheet is about: a well, or an image or one of its regions.

    Attributes:
        image: its key, if the line names an image.
        region: of that image.
        plate: the plate that holds the well; empty for every plate.
        well: such as ``B02``.
    """

    image: str = ""
    region: str = ""
    plate: str = ""
    well: str = ""


class ConditionLine(NamedTuple):
    """One line of a sheet, or one cell of a plate map.

    Attributes:
        place: what it is about.
        condition: its name.
        replicate: lines of one condition that share it count as one.
    """

    place: Place
    condition: str
    replicate: str = ""


class ConditionSheet(Strict):
    """A sheet of conditions as the journal holds it.

    Attributes:
        name: its file's.
        lines: in its own order.
        images: the keys of the images that it speaks for, also if it gives one no condition.
        notes: what was left out of it.
    """

    name: str
    lines: list[ConditionLine]
    images: list[str]
    notes: list[Note]


def find_conditions(path: Path) -> Table | None:
    """Read a file as a list of conditions, or else as a plate map.

    Args:
        path: a CSV file or an Excel workbook.

    Returns:
        Its rows, or ``None`` if it is neither.
    """

    def is_enough(found: set[str]) -> bool:
        return "condition" in found and bool(found & {"image", "well", "plate"} or {"row", "column"} <= found)

    return find_table(path, HeaderSearch(_COLUMNS, is_enough, _NOTES).find) or read_plate_map(path, "condition")


def read_conditions(path: Path, entries: Sequence[Entry], given: Mapping[str, Entry]) -> ConditionSheet:
    """Read a sheet of conditions, and bind it to images by their content.

    Args:
        path: the sheet.
        entries: all of the folder's, with those that come with the sheet.
        given: the images that come with it, by the names that they came under. Without any, it is for the folder's.

    Returns:
        The sheet.

    Raises:
        UserError: if a line is unclear, with its number.
    """
    if not path.is_file():
        raise UserError(f"The sheet {path} does not exist.")
    table = find_conditions(path)
    if table is None:
        raise UserError(
            f"{path} needs a header line with the columns well or image, and condition; or a plate map, with the "
            "wells' numbers along its top and their letters down its left side."
        )
    table.require_one_spelling("condition")
    firsts = {entry.image: entry for entry in reversed(entries)}
    came = dict(given) or firsts
    images, lines, blank = firsts | came, dict[Place, ConditionLine](), list[str]()
    index, has_replicates = NameIndex(came), dict[str, bool]()
    others, plates = NameIndex(firsts), {plate_of(entry) for entry in came.values()}
    photos = NameIndex(entry.image for entry in came.values() if not entry.well)
    for row in (row for row in table.rows if any(row.cells.values())):
        cells = dict.fromkeys(_COLUMNS, "") | row.cells
        well = _well(row, cells["well"] or cells["row"] + region_name(cells["column"]))
        if name := cells["image"] or cells["plate"] * (not well):
            place = Place(
                images[_only(row, name, index.find(name) or others.find(name))].key,
                region_name(cells["region"]),
                well=well,
            )
        elif well:
            place = Place(plate=cells["plate"] and _plate(row, cells["plate"], plates, photos), well=well)
        else:
            raise row.error(f"the {'image' if 'image' in row.cells else 'well'} is missing")
        line = ConditionLine(place, cells["condition"], replicate_name(cells["replicate"]))
        if not line.condition:
            blank.append(name or well)
        elif lines.setdefault(place, line) != line:
            raise row.error(f"{name or well} is listed twice" + "; name each plate in a column plate" * (not name))
        elif has_replicates.setdefault(line.condition, bool(line.replicate)) != bool(line.replicate):
            raise row.error("only some of the condition's lines name a replicate; name it on all or on none")
    if not lines:
        raise UserError(f"The sheet {path} lists no conditions.")
    notes = [replace(note, text=f"{note} of {path.name}") for note in table.notes]
    notes += [Note("dropped", f"{path.name} leaves the condition of {named(blank)} blank")] * bool(blank)
    listed = {place.image for place in lines}
    # A list of images that comes alone says nothing of the others.
    own = {entry.image for entry in images.values() if entry.key in listed}
    own |= {entry.image for entry in came.values() if given or "" in listed}
    keys = [entry.key for entry in entries if entry.image in own]
    return ConditionSheet(name=path.name, lines=list(lines.values()), images=keys, notes=notes)


def plate_of(entry: Entry) -> str:
    """Name the plate that an image of one well belongs to.

    Args:
        entry: the image's.

    Returns:
        The plate that its file states, or else its folder among the job's inputs.
    """
    return entry.plate if entry.well else (entry.given_name or entry.image).rpartition("/")[0]


def _well(row: Row, written: str) -> str:
    well = well_name(written.translate(FULL_WIDTH))
    if written and not well:
        raise row.error(f"'{written}' is not a well such as B2")
    return well


def _only(row: Row, name: str, found: Sequence[str], kind: str = "images") -> str:
    if len(found) != 1:
        raise row.error(f"'{name}' fits {' and '.join(found) or f'none of the {kind}'}")
    return found[0]


def _plate(row: Row, name: str, plates: set[str], photos: NameIndex) -> str:
    """Find a photo or a plate by its name. Images that name no plate are those of the only one."""
    found = photos.find(name) or NameIndex(plates).find(name)
    found = found or [each for each in plates if name.casefold() in each.casefold().split("/") or plates == {""}]
    return _only(row, name, sorted(found), f"plates, which are {named(sorted(plates))}")
