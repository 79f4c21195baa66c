"""An experiment's answer: each condition's mean and spread, over wells or replicates and never over cells or sites."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ..core.notes import Note, named
from ..io.images.wells import well_name
from ..io.tables.names import stem_of
from ..utils.errors import counted
from .condition_sheets import ConditionLine, ConditionSheet, Place, plate_of
from .record import Entry
from .tables import THRESHOLD

_TOTALS = ("count", "total_", "covered_share")
_PER_OBJECT = ("mean_", "positive_share_", "h_score")
_NOT_MEASURED = ("count_low", "count_high")
_SIZES = ("total_area", "total_volume", "mean_diameter")
Row = dict[str, Any]


class Observation(NamedTuple):
    """One row of results, with its place in the experiment.

    Attributes:
        condition: its name.
        replicate: as the sheet names it, if it does.
        plate: the one that holds its well.
        well: such as ``B02``; empty if the image shows none.
        entry: the image's.
        region: of that image; empty for all of it.
    """

    condition: str
    replicate: str
    plate: str
    well: str
    entry: Entry
    region: str

    @property
    def source(self) -> str:
        """The well or the image. Observations that share it are sites."""
        return f"{self.plate} {self.well}".strip() if self.well else f"{self.entry.image} {self.region}".strip()


class ConditionTables(NamedTuple):
    """The tables of an experiment.

    Attributes:
        conditions: a row for each condition and frame.
        replicates: a row for each of the wells, images or replicates that n counts.
        wells: a row for each well or image, with the mean of its sites.
        measures: the columns of ``counts.csv`` that they average.
    """

    conditions: list[Row]
    replicates: list[Row]
    wells: list[Row]
    measures: list[str]


@dataclass(frozen=True)
class Experiment:
    """What a folder has been told of its conditions.

    Args:
        sheets: in the order in which they were given. An image follows the latest one that speaks for it.
        control: the condition that is the negative control, if one is named.
    """

    sheets: list[ConditionSheet]
    control: str = ""

    @classmethod
    def of(cls, edits: Iterable[Mapping[str, Any]]) -> "Experiment":
        """Replay what was said.

        Args:
            edits: the values of the edits in force that give a sheet or name the negative control, in their order.

        Returns:
            The experiment. It has no sheets if none was given.
        """
        sheets, control = list[ConditionSheet](), ""
        for values in edits:
            control = values.get("negative_control", control)
            if "conditions" in values:
                new = ConditionSheet(**values["conditions"])
                taken = set(new.images)
                sheets = [s.model_copy(update={"images": [k for k in s.images if k not in taken]}) for s in sheets]
                sheets = [sheet for sheet in sheets if sheet.images] + [new]
        experiment = cls(sheets)
        return cls(sheets, control) if control in experiment.names else experiment

    @property
    def names(self) -> list[str]:
        """The conditions, in the sheets' order."""
        return list(dict.fromkeys(line.condition for sheet in self.sheets for line in sheet.lines))

    def observations(self, entries: Sequence[Entry]) -> list[Observation]:
        """Place images in the experiment.

        Args:
            entries: the folder's, as they stand.

        Returns:
            One for each image, frame or region that has a condition.
        """
        found, taken = list[Observation](), set[tuple[str, str, int | None]]()
        for number, sheet in enumerate(self.sheets, start=1):
            keys = set(sheet.images)
            own = list(_observations(sheet, [entry for entry in entries if entry.key in keys]))
            sites = {(each.plate, each.well, each.entry.site) for each in own if each.well}
            if sites & taken:  # Another day's plate, whose files have the same names.
                own = [each._replace(plate=f"{each.plate} (sheet {number})".strip()) for each in own]
            found, taken = found + own, taken | sites
        return found

    def notes(self, entries: Sequence[Entry], observations: Sequence[Observation] = ()) -> list[Note]:
        """Say what the conditions leave out.

        Args:
            entries: the folder's, as they stand.
            observations: what :meth:`observations` gives for them, to save working it out again.

        Returns:
            The sheets' own notes, the images without a condition and the wells without an image.
        """
        observations = observations or self.observations(entries)
        placed, wells = {each.entry.key for each in observations}, {each.well for each in observations}
        images = list(dict.fromkeys(entry.image for entry in entries if entry.key not in placed and self.sheets))
        unseen = sorted({line.place.well for sheet in self.sheets for line in sheet.lines} - wells - {""})
        notes = [note for sheet in self.sheets for note in sheet.notes]
        notes += [Note("dropped", f"no sheet gives a condition for {named(images)}")] * bool(images)
        return notes + [Note("dropped", f"the conditions name wells without an image: {named(unseen)}")] * bool(unseen)


def _observations(sheet: ConditionSheet, entries: Sequence[Entry]) -> Iterator[Observation]:
    """An image's regions are taken apart only if the sheet names them, as regions or as wells."""
    lines = {line.place: line for line in sheet.lines}
    images, by_image = {entry.key: entry.image for entry in entries}, defaultdict[str, list[ConditionLine]](list)
    for line in sheet.lines:
        by_image[images.get(line.place.image, "")].append(line)
    for entry in entries:
        regions = [str(row["region"]) for row in entry.regions]
        # A photo whose regions are wells is a plate, even if its name, such as P1, could be a well's.
        wells = {} if entry.well else {well_name(name): name for name in regions if well_name(name)}
        for line in by_image.get(entry.image, ()):
            region = line.place.region or wells.get(line.place.well, "")
            well = line.place.well or (well_name(region) if region else entry.well)
            if not region or region in regions or not entry.method:
                plate = entry.image if region else plate_of(entry)
                yield Observation(line.condition, line.replicate, plate, well, entry, region)
        plate = entry.image if wells else plate_of(entry)
        own = wells or {entry.well or well_name(PurePosixPath(stem_of(entry.given_name or entry.image)).name): ""}
        for well, region in () if entry.image in by_image else own.items():
            if found := lines.get(Place(plate=plate, well=well)) or lines.get(Place(well=well)):
                yield Observation(found.condition, found.replicate, plate, well, entry, region)


def condition_tables(observed: Sequence[tuple[Observation, Row]], order: Sequence[str]) -> ConditionTables:
    """Average sites into wells, wells into replicates, and replicates into conditions.

    Args:
        observed: each observation, with its row of ``counts.csv``.
        order: the conditions.

    Returns:
        The tables. A measure's ``_sd`` is its sample standard deviation. It has an ``_n`` if some replicate lacks it.
    """
    columns = dict.fromkeys(column for _, row in observed for column, value in row.items() if _is_number(value))
    measures = [c for c in columns if c.startswith(_TOTALS + _PER_OBJECT) and c not in _NOT_MEASURED]
    units = {row["unit"] for _, row in observed if row.get("unit")}
    measures = [column for column in measures if len(units) < 2 or column not in _SIZES]
    ranks, has_frames = {name: rank for rank, name in enumerate(order)}, any(each.entry.frame for each, _ in observed)
    sites = [
        {"condition": each.condition}
        | ({"frame": each.entry.frame or 1, "seconds": row.get("seconds")} if has_frames else {})
        | {"replicate": each.replicate or each.source, "source": each.source, "plate": each.plate, "well": each.well}
        | {"kind": "replicate" if each.replicate else "well" if each.well else "region" if each.region else "image"}
        | {column: row.get(column) for column in measures}
        | {"images": int("count" in row), "flagged": int(bool(row.get("flags") or row.get("error")))}
        for each, row in sorted(observed, key=lambda pair: (ranks[pair[0].condition], pair[0].entry.frame or 0))
    ]
    first = ["condition", *["frame"] * has_frames]
    averaged = ["seconds"] * any(_is_number(row.get("seconds")) for row in sites) + measures
    wells = [
        _merged(own, [*first, "replicate", "kind", "plate", "well"], averaged, by_count=True)
        for own in _grouped(sites, [*first, "replicate", "source"])
    ]
    replicates = [
        _merged(own, [*first, "replicate", "kind"], averaged) for own in _grouped(wells, [*first, "replicate"])
    ]
    groups = _grouped(replicates, first)
    partial = {c for c in measures for row in replicates if row["images"] and row[c] is None}
    conditions = []
    thresholds = dict.fromkeys(column for column in columns if column.startswith(THRESHOLD))
    differing = [c for c in thresholds if len({row.get(c) for _, row in observed if "count" in row}) > 1]
    for own in groups:
        means = _merged(own, first, averaged)
        row = {column: means[column] for column in (*first, *averaged[: len(averaged) - len(measures)])}
        for column in measures:
            values = [each[column] for each in own if each[column] is not None]
            row |= {column: means[column], f"{column}_sd": statistics.stdev(values) if len(values) > 1 else None}
            row |= {f"{column}_n": len(values)} if column in partial else {}
        flags = [f"{counted(means['flagged'], 'image')} flagged or without a count"] * bool(means["flagged"])
        flags += ["sizes are in several units, and are not averaged"] * (len(units) > 1)
        flags += [f"the images differ in {column}" for column in differing]
        kinds = " and ".join(dict.fromkeys(f"{each['kind']}s" for each in own))
        row |= {"n": sum(bool(each["images"]) for each in own), "n_of": kinds, "images": means["images"]}
        conditions.append(row | {"unit": min(units) if len(units) == 1 else "", "flags": " | ".join(flags)})
    replicates = [{column: value for column, value in row.items() if column != "kind"} for row in replicates]
    return ConditionTables(conditions, replicates, wells, measures)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and value == value


def _grouped(rows: Iterable[Row], columns: Sequence[str]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return list(groups.values())


def _merged(rows: Sequence[Row], same: Sequence[str], averaged: Sequence[str], by_count: bool = False) -> Row:
    """Average rows. ``by_count`` pools their objects for the measures that are means over objects."""
    merged = {column: rows[0][column] for column in same}
    for column in averaged:
        known = [row for row in rows if _is_number(row[column])]
        is_pooled = by_count and column.startswith(_PER_OBJECT)
        weights = [(row["count"] or 1) if is_pooled and _is_number(row["count"]) else 1 for row in known]
        merged[column] = statistics.fmean([row[column] for row in known], weights) if known else None
    return merged | {column: sum(row[column] for row in rows) for column in ("images", "flagged")}
