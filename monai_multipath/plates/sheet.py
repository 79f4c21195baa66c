"""The sheet that says which sample, dilution and volume each plate holds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import UserError
from ..data.headings import Notes, split_heading
from ..data.names import NameIndex
from ..data.tables import IMAGE_COLUMN, Row, read_table
from .dilutions import DILUTION_NOTE, LARGEST_BARE_VOLUME, VOLUME_UNIT, parse_dilution, split_volume

COLUMNS = {
    "image": IMAGE_COLUMN,
    "sample": ("sample", "sampleid", "samplename"),
    "dilution": ("dilution", "dilutionfactor"),
    "volume": tuple(
        f"{name}{unit}" for name in ("volume", "vol", "volumeplated", "platedvolume") for unit in ("", "ml", "ul", "μl")
    ),
    "unit": ("volumeunit", "volumeunits", "unit", "units"),
}
REQUIRED = ("image", "sample", "dilution", "volume")
NOTES = {
    "dilution": Notes(DILUTION_NOTE, "each like 1e-3 or 1:1000"),
    "volume": Notes(VOLUME_UNIT, "each like 0.1 mL or 100 uL"),
    "unit": Notes("volume", "mL or uL"),
}


@dataclass(frozen=True)
class Plating:
    """What was spread on one plate."""

    image: str
    sample: str
    dilution: float
    millilitres: float

    @property
    def sample_millilitres(self) -> float:
        """The volume of undiluted sample that the plate received."""
        return self.dilution * self.millilitres


def read_sheet(path: Path, images: Iterable[str]) -> list[Plating]:
    """Read what each photo's plate holds. Anything unclear raises ``UserError`` with its line."""
    if not path.is_file():
        raise UserError(f"The sheet {path} does not exist.")
    needs = "the columns image, sample, dilution and volume"
    table = read_table(path, COLUMNS, lambda found: found.issuperset(REQUIRED), needs, NOTES)
    table.require_one_spelling("sample")
    _, dilution_note = split_heading(table.headings["dilution"])
    index, platings = NameIndex(images), dict[str, Plating]()
    for row in table.rows:
        if empty := [name for name in REQUIRED if not row.cells[name]]:
            raise row.error(f"the {empty[0]} is missing")
        found = index.find(row.cells["image"])
        if len(found) != 1:
            raise row.error(f"'{row.cells['image']}' fits {' and '.join(found) or 'none of the photos'}")
        if found[0] in platings:
            raise row.error(f"{found[0]} is listed twice")
        try:
            dilution = parse_dilution(row.cells["dilution"], dilution_note)
        except UserError as error:
            raise row.error(str(error)) from error
        platings[found[0]] = Plating(
            found[0], row.cells["sample"], dilution, _millilitres(row, table.headings["volume"])
        )
    if not platings:
        raise UserError(f"The sheet {path} lists no plates.")
    return list(platings.values())


def _millilitres(row: Row, heading: str) -> float:
    number, in_cell = split_volume(row.cells["volume"])
    # A column of units may be about something else, such as "CFU/mL".
    other_text, in_column = split_volume(row.cells.get("unit", ""))
    _, in_heading = split_volume("".join(split_heading(heading)))
    unit = in_cell or (None if other_text else in_column) or in_heading
    # In microlitres, 1,000 or 1.000 is as likely a thousand as one, whatever the rest of the table uses.
    grouped = unit is not None and unit < 1
    volume = replace(row, cells={"volume": number}, decimal_mark="?" if grouped else row.decimal_mark).number("volume")
    if volume <= 0:
        raise row.error("the volume must be above zero")
    if unit is None and volume > LARGEST_BARE_VOLUME:
        raise row.error(f"the volume '{number}' is ambiguous; write '{number} uL' or '{number} mL'")
    return volume * (unit or 1)
