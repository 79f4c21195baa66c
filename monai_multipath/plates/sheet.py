"""The sheet that says which sample, dilution and volume each plate holds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import UserError
from ..data.names import NameIndex
from ..data.tables import IMAGE_COLUMN, Row, read_table
from .dilutions import LARGEST_BARE_VOLUME, parse_dilution, split_volume

COLUMNS = {
    "image": IMAGE_COLUMN,
    "sample": ("sample", "sampleid", "samplename"),
    "dilution": ("dilution", "dilutionfactor"),
    "volume": tuple(
        f"{name}{unit}" for name in ("volume", "vol", "volumeplated") for unit in ("", "ml", "ul", "µl", "μl")
    ),
}


@dataclass(frozen=True)
class Plating:
    image: str
    sample: str
    dilution: float
    millilitres: float

    @property
    def sample_millilitres(self) -> float:
        """Of the undiluted sample."""
        return self.dilution * self.millilitres


def read_sheet(path: Path, images: Iterable[str]) -> list[Plating]:
    """Raises ``UserError``, naming the line, for anything unclear."""
    if not path.is_file():
        raise UserError(f"The sheet {path} does not exist.")
    table = read_table(path, COLUMNS, lambda found: len(found) == 4, "the columns image, sample, dilution and volume")
    index, platings = NameIndex(images), dict[str, Plating]()
    for row in table.rows:
        if empty := [name for name, cell in row.cells.items() if not cell]:
            raise row.error(f"the {empty[0]} is missing")
        found = index.find(row.cells["image"])
        if len(found) != 1:
            raise row.error(f"'{row.cells['image']}' fits {' and '.join(found) or 'none of the photos'}")
        if found[0] in platings:
            raise row.error(f"{found[0]} is listed twice")
        try:
            dilution = parse_dilution(row.cells["dilution"])
        except UserError as error:
            raise row.error(str(error)) from error
        platings[found[0]] = Plating(
            found[0], row.cells["sample"], dilution, _millilitres(row, table.headings["volume"])
        )
    if not platings:
        raise UserError(f"The sheet {path} lists no plates.")
    return list(platings.values())


def _millilitres(row: Row, heading: str) -> float:
    number, unit = split_volume(row.cells["volume"], heading)
    # In microlitres, 1,000 or 1.000 is as likely a thousand as one, whatever the rest of the table uses.
    grouped = unit is not None and unit < 1
    volume = replace(row, cells={"volume": number}, decimal_mark="?" if grouped else row.decimal_mark).number("volume")
    if volume <= 0:
        raise row.error("the volume must be above zero")
    if unit is None and volume > LARGEST_BARE_VOLUME:
        raise row.error(f"the volume '{number}' is ambiguous; write '{number} uL' or '{number} mL'")
    return volume * (unit or 1)
