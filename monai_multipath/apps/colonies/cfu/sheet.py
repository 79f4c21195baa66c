"""The sheet that says which sample, dilution and volume each plate holds."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ....core.notes import Note
from ....io.tables.headings import COUNT, Notes, split_heading
from ....io.tables.names import NameIndex
from ....io.tables.reading import IMAGE_COLUMN, Row, Table, read_table
from ....utils.errors import UserError
from .concentration import PlateCount
from .dilutions import DILUTION_NOTE, LARGEST_BARE_VOLUME, VOLUME_UNIT, parse_dilution, parse_factor, split_volume

COLUMNS = {
    "image": IMAGE_COLUMN,
    "sample": ("sample", "sampleid", "samplename", "samples"),
    "dilution": ("dilution", "dilutions"),
    "dilution factor": ("dilutionfactor",),
    "volume": tuple(
        f"{name}{unit}" for name in ("volume", "vol", "volumeplated", "platedvolume") for unit in ("", "ml", "ul", "μl")
    ),
    "unit": ("volumeunit", "volumeunits", "volunit", "volunits", "unit", "units"),
    "region": ("region",),
    "replicate": (
        "biologicalreplicate", "biologicalrep", "bioreplicate", "biorep", "biologicalrepeat",
        "replicate", "replicates", "replicateno", "replicatenumber", "replicateid", "rep", "repeat",
    ),
    "count": (
        "count", "colonies", "colonycount", "manualcount", "handcount", "counts", "colonycounts", "coloniescounted",
        "numberofcolonies", "noofcolonies", "nocolonies", "colonynumber", "platecount", "coloniesperplate",
        "cfucount", "cfucounted", "cfuperplate", "cfuplate", "numberofcfu", "numberofcfus", "cfu", "cfus",
    ),
}  # fmt: skip
TOO_NUMEROUS = ("tntc", "tmtc", "too numerous", "too numerous to count", "overgrown", "confluent", "lawn")
# As in "CFU/mL": the unit of a result that the sheet works out itself.
OF_A_RESULT = r"(?:log\w*)?(?:cfus?)?(?:/|per)?(?:100)?(?:ml|g|cm2)|log\w*"
REQUIRED = ("image", "sample", "dilution", "volume")
NOTES = {
    "dilution": Notes(DILUTION_NOTE, "each like 1e-3 or 1:1000"),
    "dilution factor": Notes(DILUTION_NOTE, "each like 1e-3 or 1:1000"),
    "count": Notes(COUNT, "the number of colonies on each plate", OF_A_RESULT),
    "volume": Notes(VOLUME_UNIT, "each like 0.1 mL or 100 uL"),
    "unit": Notes("volume", "mL or uL"),
}


@dataclass(frozen=True)
class Plating:
    """What was spread on one plate, and what a person counted on it. With such a count it needs no image."""

    image: str
    sample: str
    dilution: float
    millilitres: float
    replicate: str = ""
    count: int | None = None
    too_numerous: bool = False
    region: str = ""

    @property
    def key(self) -> str:
        """What no other line of a sheet may share."""
        return plate_key(self.image, self.region)

    def place_among(self, rows: Sequence[Mapping[str, Any]]) -> int | None:
        """Find this plate among its image's rows of ``counts.csv``. The only dish in a photo is also its first.

        Args:
            rows: the image's rows.

        Returns:
            The row's index, or ``None``.
        """
        names = [row.get("region", "") for row in rows]
        if self.region in names:
            return names.index(self.region)
        return 0 if len(names) == 1 and self.region in ("", "1") else None

    @property
    def is_counted(self) -> bool:
        """Whether a person's count takes the place of the image's."""
        return self.count is not None or self.too_numerous

    @property
    def sample_millilitres(self) -> float:
        """The volume of undiluted sample that the plate received."""
        return self.dilution * self.millilitres

    def plate(self, count: int, overgrown: bool = False) -> PlateCount:
        """Join this line to its count, for the rules of CFU/mL.

        Args:
            count: the plate's number of colonies.
            overgrown: whether it is too numerous to count.

        Returns:
            The count with the volume of sample behind it.
        """
        return PlateCount(count, self.sample_millilitres, overgrown, self.millilitres, self.key)


class Sheet(list[Plating]):
    """A sheet's lines, with ``notes`` on the columns and lines that were left out."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        super().__init__()
        self.notes = list(notes)


def plate_key(image: str, region: str) -> str:
    """Name one region of an image.

    Args:
        image: the image's name or key.
        region: the region's name, or empty for the whole image.

    Returns:
        Such as ``scan.tif [2]``.
    """
    return f"{image} [{region}]" if region else image


def read_sheet(path: Path, images: Iterable[str]) -> Sheet:
    """Read what each photo's plate holds.

    Args:
        path: a table or a workbook.
        images: the names that its lines may mean.

    Returns:
        Its lines, with notes on what was left out.

    Raises:
        UserError: for anything unclear, with the number of its line.
    """
    if not path.is_file():
        raise UserError(f"The sheet {path} does not exist.")
    needs = "the columns image, sample, dilution and volume"
    table = read_table(path, COLUMNS, _is_enough, needs, NOTES)
    table.require_one_spelling("sample")
    index, platings = NameIndex(images), Sheet(replace(note, text=f"{note} of {path.name}") for note in table.notes)
    listed, has_replicates = set[str](), dict[str, bool]()
    for row in table.rows:
        plating = plating_of(row, table.headings)
        if plating.image:
            found = index.find(plating.image)
            if len(found) != 1:
                raise row.error(f"'{plating.image}' fits {' and '.join(found) or 'none of the photos'}")
            plating = replace(plating, image=found[0])
            if plating.key in listed:
                hint = "" if plating.region else "; if it shows several plates, name each in a column region"
                raise row.error(f"{plating.key} is listed twice{hint}")
            listed.add(plating.key)
        if has_replicates.setdefault(plating.sample, bool(plating.replicate)) != bool(plating.replicate):
            raise row.error("only some of the sample's plates name a replicate; name it on all or on none")
        platings.append(plating)
    _require_clear_units(table, path)
    if not platings:
        raise UserError(f"The sheet {path} lists no plates.")
    return platings


def _is_enough(found: set[str]) -> bool:
    """A sheet of a person's own counts needs no column of images."""
    return {"sample", "volume"} <= found and all(
        found & either for either in ({"dilution", "dilution factor"}, {"image", "count"})
    )


def _require_clear_units(table: Table, path: Path) -> None:
    """Refuse a sheet in which a line's volume may be meant in a unit that stands somewhere else."""
    usual = _unit_in(table.headings["volume"])
    # A unit typed once may be meant for the lines below. One in a volume's own cell is an exception to the heading's.
    given = {_unit_in_column(row) or (None if usual else split_volume(row.cells["volume"])[1]) for row in table.rows}
    bare = [row for row in table.rows if not (split_volume(row.cells["volume"])[1] or _unit_in_column(row))]
    if bare and given - {None, usual or 1.0}:
        raise bare[0].error("the volume has no unit, while other lines give one; give it on every line")
    for column, values in table.unused.items() if bare else ():
        units = set(map(split_volume, values))
        if all(unit and not rest for rest, unit in units) and units != {("", usual or 1.0)}:
            raise UserError(f"The column {column} of {path} holds units; call it 'unit' if they are the volumes'.")


def plating_of(row: Row, headings: Mapping[str, str]) -> Plating:
    """Read one line of a sheet.

    Args:
        row: its cells.
        headings: each column's heading as it was written, which may state a unit.

    Returns:
        The plate's line.

    Raises:
        UserError: if a cell is missing or unclear.
    """
    cells = {"image": ""} | row.cells
    stand_ins = {"image": "count", "dilution": "dilution factor"}
    if empty := [name for name in REQUIRED if not (cells.get(name) or cells.get(stand_ins.get(name, name)))]:
        raise row.error(f"the {'count' if empty[0] == 'image' and 'image' not in row.cells else empty[0]} is missing")
    dilution = _dilution(row, headings)
    volume = _millilitres(row, headings["volume"])
    replicate = re.sub(r"^(\d+)[.,]0+$", r"\1", cells.get("replicate", "")).upper()  # Spreadsheets make 1.0 of 1.
    return Plating(
        cells["image"], cells["sample"], dilution, volume, replicate, *_own_count(row), _region(cells.get("region", ""))
    )


def _dilution(row: Row, headings: Mapping[str, str]) -> float:
    parsers = {"dilution": parse_dilution, "dilution factor": parse_factor}
    given = {name: row.cells[name] for name in parsers if row.cells.get(name)}
    try:
        values = [parsers[name](cell, split_heading(headings[name])[1]) for name, cell in given.items()]
    except UserError as error:
        raise row.error(str(error)) from error
    if not math.isclose(values[0], values[-1], rel_tol=0.01):
        raise row.error(
            f"the dilution '{given['dilution']}' and the dilution factor '{given['dilution factor']}' differ; "
            "keep one column, with the whole dilution"
        )
    return values[0]


def _region(written: str) -> str:
    """Spell ``a01`` as A1, and a spreadsheet's ``2.0`` as 2."""
    return re.sub(r"\s|(?<![\d.,])0+(?=\d)|[.,]0+$", "", written).upper()


def _own_count(row: Row) -> tuple[int | None, bool]:
    """A person's count, and whether they found the plate too numerous to count."""
    written = row.cells.get("count", "")
    if written.casefold() in TOO_NUMEROUS or re.fullmatch(r"> ?\d+", written):
        return None, True
    if not written:
        return None, False
    count = replace(row, decimal_mark="?").number("count")
    if count % 1 or not 0 <= count < 10**7:
        raise row.error(f"the count '{written}' is not a whole number of colonies, or TNTC")
    return int(count), False


def _unit_in(heading: str) -> float | None:
    return split_volume("".join(split_heading(heading)))[1]


def _unit_in_column(row: Row) -> float | None:
    written = row.cells.get("unit", "")
    rest, unit = split_volume(written.strip("()[]"))
    if not rest:
        return unit
    if re.fullmatch(OF_A_RESULT, written.lower().replace(" ", "")) and re.search("cfu|/|per", written.lower()):
        return None
    raise row.error(f"the unit '{written}' is not known; write mL or uL")


def _millilitres(row: Row, heading: str) -> float:
    (number, in_cell), in_column = split_volume(row.cells["volume"]), _unit_in_column(row)
    if in_cell and in_column and in_cell != in_column:
        raise row.error(f"the volume '{row.cells['volume']}' contradicts the unit '{row.cells['unit']}'")
    unit = in_cell or in_column or _unit_in(heading)
    if share := re.fullmatch(r"1/([2-9])", number):
        return (unit or 1) / int(share[1])
    # In microlitres, 1,000 or 1.000 is as likely a thousand as one, whatever the rest of the table uses.
    grouped = unit is not None and unit < 1
    volume = replace(row, cells={"volume": number}, decimal_mark="?" if grouped else row.decimal_mark).number("volume")
    if volume <= 0:
        raise row.error("the volume must be above zero")
    if unit is None and volume > LARGEST_BARE_VOLUME:
        raise row.error(f"the volume '{number}' is ambiguous; write '{number} uL' or '{number} mL'")
    return volume * (unit or 1)
