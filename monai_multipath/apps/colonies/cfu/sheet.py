"""The sheet that says which sample, dilution and volume each plate holds."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....core.notes import Note
from ....io.tables.headings import COUNT, NAME, Qualifiers, split_heading
from ....io.tables.names import NameIndex
from ....io.tables.reading import IMAGE_COLUMN, Row, Table, read_table
from ....io.tables.spellings import REPLICATE_COLUMN, region_name, replicate_name
from ....utils.errors import UserError
from .concentration import PlateCount
from .dilutions import DILUTION_NOTE, LARGEST_BARE_VOLUME, VOLUME_UNIT, parse_dilution, parse_factor, split_volume
from .reporting import is_by_colour, parse_unit, target_of

PLAQUES = ("plaques", "plaquecount", "plaquescounted", "numberofplaques", "noofplaques", "pfucount", "pfu", "pfus")
COLUMNS = {
    "image": IMAGE_COLUMN,
    "sample": ("sample", "sampleid", "samplename", "samples"),
    "dilution": ("dilution", "dilutions"),
    "dilution factor": ("dilutionfactor",),
    "volume": tuple(
        f"{name}{unit}"
        for name in ("volume", "vol", "volumeplated", "platedvolume", "volumefiltered", "filteredvolume")
        for unit in ("", "ml", "ul", "μl")
    ),
    "unit": ("volumeunit", "volumeunits", "volunit", "volunits", "unit", "units"),
    "result unit": ("resultunit", "resultunits", "reportas", "reportedas", "reportunit", "reportingunit", "report"),
    "colour": tuple(f"{of}{word}" for of in ("", "colony") for word in ("colour", "color", "colours", "colors")),
    "organism": ("organism", "organisms", "targetorganism", "target", "analyte", "parameter"),
    "region": ("region",),
    "replicate": REPLICATE_COLUMN,
    "count": (
        "count", "colonies", "colonycount", "manualcount", "handcount", "counts", "colonycounts", "coloniescounted",
        "numberofcolonies", "noofcolonies", "nocolonies", "colonynumber", "platecount", "coloniesperplate",
        "cfucount", "cfucounted", "cfuperplate", "cfuplate", "numberofcfu", "numberofcfus", "cfu", "cfus", *PLAQUES,
    ),
}  # fmt: skip
TOO_NUMEROUS = ("tntc", "tmtc", "too numerous", "too numerous to count", "overgrown", "confluent", "lawn")
# As in "CFU/mL": the unit of a result that the sheet works out itself.
OF_A_RESULT = r"(?:log\w*)?(?:[cp]fus?)?(?:/|per)?(?:100)?(?:ml|g|cm2)|log\w*"
REQUIRED = ("image", "sample", "dilution", "volume")
NOTES = {
    "dilution": Qualifiers(DILUTION_NOTE, "each like 1e-3 or 1:1000"),
    "dilution factor": Qualifiers(DILUTION_NOTE, "each like 1e-3 or 1:1000"),
    "count": Qualifiers(COUNT, "the number of colonies on each plate", OF_A_RESULT),
    "volume": Qualifiers(VOLUME_UNIT, "each like 0.1 mL or 100 uL"),
    "unit": Qualifiers("volume", "mL or uL"),
    "result unit": Qualifiers("unit", "each like CFU/g or PFU/mL"),
    "colour": Qualifiers("colon(?:y|ies)", "each like blue or red + blue"),
    "organism": Qualifiers(NAME, "the organisms' names"),
}


@dataclass(frozen=True)
class Plating:
    """What was spread on one plate, and what a person counted on it. With such a count it needs no image.

    Attributes:
        unit: of the sample's result, such as ``CFU/g``, if the sheet states one.
        targets: the results that the plate gives: by each one's name, the colours of colony that it sums.
    """

    image: str
    sample: str
    dilution: float
    millilitres: float
    replicate: str = ""
    count: int | None = None
    too_numerous: bool = False
    region: str = ""
    unit: str = ""
    targets: dict[str, list[str]] = field(default_factory=dict)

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
    """A sheet's lines, with ``notes`` on the columns and lines that were left out.

    Args:
        notes: what was left out or assumed in reading it.
    """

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
    if "organism" in table.headings:
        table.require_one_spelling("organism")
    index, platings = NameIndex(images), Sheet(replace(note, text=f"{note} of {path.name}") for note in table.notes)
    places, firsts, units = dict[str, int](), dict[str, Plating](), dict[str, str]()
    for row in table.rows:
        plating = plating_of(row, table.headings)
        if plating.image:
            found = index.find(plating.image)
            if len(found) != 1:
                raise row.error(f"'{plating.image}' fits {' and '.join(found) or 'none of the photos'}")
            plating = replace(plating, image=found[0])
        first = firsts.setdefault(plating.sample, plating)
        if bool(first.replicate) != bool(plating.replicate):
            raise row.error("only some of the sample's plates name a replicate; name it on all or on none")
        if any(first.targets.values()) != any(plating.targets.values()):
            raise row.error("only some of the sample's lines name a colour; write 'all' where every colony counts")
        if plating.unit and units.setdefault(plating.sample, plating.unit) != plating.unit:
            raise row.error(f"the sample is reported as {units[plating.sample]} above, and here as {plating.unit}")
        if plating.image and (place := places.setdefault(plating.key, len(platings))) < len(platings):
            platings[place] = _with_another_target(platings[place], plating, row)
        else:
            platings.append(plating)
    platings[:] = _with_one_organism([replace(each, unit=units.get(each.sample, "")) for each in platings], path)
    _require_clear_units(table, path)
    if not platings:
        raise UserError(f"The sheet {path} lists no plates.")
    return platings


def _with_another_target(earlier: Plating, plating: Plating, row: Row) -> Plating:
    """A photo is listed once for each result that it gives, as for E. coli and for coliforms."""
    hint = "" if plating.region else "; if it shows several plates, name each in a column region"
    if not any(plating.targets.values()):
        raise row.error(f"{plating.key} is listed twice{hint}")
    if replace(plating, targets=earlier.targets, unit=earlier.unit) != earlier:
        raise row.error(f"{plating.key} is listed twice, with another sample, replicate, dilution or volume{hint}")
    ((name, colours),) = plating.targets.items()
    if name in earlier.targets:
        raise row.error(f"{plating.key} is listed twice for {name}; sum colours on one line, as in 'red + blue'")
    if set(colours) in map(set, earlier.targets.values()):
        raise row.error(f"{plating.key} is listed twice for {' + '.join(colours)}; shades of a colour count as one")
    return replace(earlier, targets=earlier.targets | plating.targets)


def _with_one_organism(platings: Sequence[Plating], path: Path) -> Iterator[Plating]:
    """An organism that is typed once holds for all of its sample's lines, unless the sample has another too."""
    named = defaultdict[str, dict[str, list[str]]](dict)
    for plating in platings:
        named[plating.sample] |= plating.targets
    for plating in platings:
        if not plating.targets and len(named[plating.sample]) > 1:
            raise UserError(f"The sample '{plating.sample}' in {path} has several organisms; name one on each line.")
        yield replace(plating, targets=plating.targets or named[plating.sample])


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
    replicate = replicate_name(cells.get("replicate", ""))
    count, too_numerous = _own_count(row)
    region, unit, targets = region_name(cells.get("region", "")), _result_unit(row, headings), target_of(row)
    if cells["image"] and count and any(map(is_by_colour, targets.values())):
        raise row.error("a photo's count is of all its colonies; for your own count of a colour, leave the image out")
    return Plating(
        cells["image"], cells["sample"], dilution, volume, replicate, count, too_numerous, region, unit, targets
    )


def _result_unit(row: Row, headings: Mapping[str, str]) -> str:
    """The column ``unit`` holds either the volume's unit or the result's. A count of plaques gives PFU."""
    of_plaques = split_heading(headings.get("count", ""))[0] in PLAQUES
    given = [row.cells.get("result unit"), None if _unit_in_column(row) else row.cells.get("unit", "").strip("()[] ")]
    units = set()
    for written in filter(None, given):
        if not (unit := parse_unit(written, "PFU" if of_plaques else "CFU")):
            raise row.error(f"the unit '{written}' is not known; write CFU or PFU per mL, per 100 mL or per g")
        units.add(unit)
    if len(units) > 1:
        raise row.error(f"it is reported both as {' and as '.join(sorted(units))}; keep one")
    return units.pop() if units else "PFU/mL" * of_plaques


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
    if re.search("[cp]fu|per|^/", written.lower()):  # It is the result's unit.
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
