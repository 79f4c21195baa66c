"""The tables of CFU/mL: one row for each sample and target, and one for each of their plates."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ....results.record import Entry, flags_in, notes_in
from ....results.tables import flags_of
from ..corrected import dish_of
from ..flags import OVERGROWN
from ..results import NOT_COUNTABLE, TNTC, stated_count
from .concentration import DISAGREE, RULES, Concentration, PlateCount, concentration
from .replicates import SampleResult, combine
from .reporting import USUAL_UNIT, colour_counts, factor_of, is_by_colour, why_not_by_colour
from .shared import PlateShared
from .sheet import Plating

SAMPLE_COLUMNS = (
    "sample", "cfu_per_ml", "qualifier", "low_95", "high_95", "plates_used", "colonies", "result", "flags", "log10",
    "rule", "replicates", "log10_sd", "mean_cfu_per_ml", "sd_cfu_per_ml", "control", "log_reduction",
    "log_reduction_qualifier", "notes",
)  # fmt: skip
# These appear once a sheet names colours or organisms, and a unit.
TARGET_COLUMNS, UNIT_COLUMNS = ("target", "colours"), ("value", "unit")
Key = tuple[str, str]
"""A sample, and the name of one of its results, which is empty if it has just the one for all colonies."""


class SampleTables(NamedTuple):
    """The rows of ``samples.csv`` and of ``plates.csv``.

    Attributes:
        samples: one row for each result.
        plates: one row for each plate of a sample.
    """

    samples: list[dict[str, Any]]
    plates: list[dict[str, Any]]


def rule_title(shared: PlateShared) -> str:
    """Name the rule with its countable range.

    Args:
        shared: what the folder's images have in common.

    Returns:
        A phrase for the column ``rule``.
    """
    fewest, most = shared.countable_range
    return f"{RULES[shared.rule].title}, {fewest} to {most} colonies"


def sample_tables(entries: Sequence[Entry], shared: PlateShared, earlier: Sequence[dict[str, Any]]) -> SampleTables:
    """Work out each sample's concentration from the entries as they stand.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.
        earlier: rows of samples from format 1, which come first.

    Returns:
        The rows of both tables.
    """
    platings = [plating for plating in shared.platings if plating.sample]
    units = {plating.sample: plating.unit for plating in platings if plating.unit}
    groups = defaultdict[Key, list[Plating]](list)
    for plating in platings:
        for target in plating.targets or [""]:
            groups[plating.sample, target].append(plating)
    asked = [*TARGET_COLUMNS] * any(target for _, target in groups) + [*UNIT_COLUMNS] * bool(units)
    blank, photos = dict.fromkeys([*SAMPLE_COLUMNS, *asked]), _Photos(entries, shared)
    tables, results = SampleTables([blank | row for row in earlier], []), dict[Key, SampleResult]()
    for (sample, target), own in groups.items():
        unit, readings = units.get(sample, USUAL_UNIT), [photos.read(plating, target) for plating in own]
        found = []
        for replicate in dict.fromkeys(plating.replicate for plating in own):
            series = [each for each in readings if each.plating.replicate == replicate]
            plates = [each.plate for each in series if each.plate]
            result = concentration(plates, shared.countable, shared.rule) if plates else None
            found += [result] if result else []
            named = {"target": target} if "target" in asked else {}
            tables.plates.extend(_plate_row(each, result and result.times(factor_of(unit))) | named for each in series)
        colours = dict.fromkeys(colour for plating in own for colour in plating.targets.get(target, ()))
        row: dict[str, Any] = {"sample": sample, "result": "", "rule": rule_title(shared), "unit": unit}
        row |= {"target": target, "colours": " + ".join(colours), "notes": _notes(readings)}
        flags = [f"{each.plating.key}: {flag}" for each in readings for flag in each.flags]
        if found:
            results[sample, target] = combine(found)
            if (whole := results[sample, target].result).qualifier == DISAGREE:
                flags.insert(0, f"{DISAGREE}: {whole.reason}")
            row |= _sample_row(results[sample, target], factor_of(unit)) | {"replicates": len(found)}
        row["flags"] = " | ".join(flags)
        tables.samples.append({column: row.get(column) for column in blank})
    _add_reductions(tables.samples, results, shared.control)
    return tables


def sample_title(row: Mapping[str, Any]) -> str:
    """Name a result for a person.

    Args:
        row: a row of ``samples.csv`` or ``plates.csv``.

    Returns:
        Such as ``river`` or ``river, E. coli``.
    """
    return ", ".join(filter(None, (row["sample"], row.get("target"))))


class _Reading(NamedTuple):
    """What one line gives for one result: its count if it has one, the photo's row, and the reasons for doubt."""

    plating: Plating
    plate: PlateCount | None
    row: Mapping[str, Any]
    flags: list[str]


class _Photos:
    """Finds each line's count among a folder's images."""

    def __init__(self, entries: Sequence[Entry], shared: PlateShared) -> None:
        self.shared, self.counted = shared, {entry.name: entry for entry in entries if entry.method}
        self.astray = _photos_that_lack_a_region(shared.platings, self.counted)
        self.colours = {name for entry in self.counted.values() for name in colour_counts(entry.row)}

    def read(self, plating: Plating, target: str) -> _Reading:
        entry, colours = self.counted.get(plating.image), plating.targets.get(target, [])
        by_colour = is_by_colour(colours) and bool(plating.image)
        if plating.is_counted and not by_colour:
            return _Reading(plating, plating.plate(plating.count or 0, plating.too_numerous), {}, [])
        place = plating.place_among(entry.rows) if entry and plating.image not in self.astray else None
        if entry is None or place is None:
            return _Reading(plating, None, {}, [self.astray.get(plating.image) or _why_none(entry, plating.region)])
        row = entry.rows[place]
        flags, is_overgrown = flags_of(entry, self.shared, row), OVERGROWN in flags_in(row)
        if stated_count(row) == NOT_COUNTABLE:
            return _Reading(plating, None, row, [*flags, "has no count"])
        if not by_colour:
            return _Reading(plating, plating.plate(row["count"], is_overgrown), row, flags)
        if cause := "it is overgrown" if is_overgrown else why_not_by_colour(row, colours, self.colours):
            return _Reading(plating, None, row, [*flags, f"has no count by colour, since {cause}"])
        count = row["count"] and sum(colour_counts(row).get(colour, 0) for colour in colours)
        return _Reading(plating, plating.plate(count), row, flags + self._colour_flags(plating, row))

    def _colour_flags(self, plating: Plating, row: Mapping[str, Any]) -> list[str]:
        """Colonies that the sheet calls red may have been named pink, and a crowd can hide those of a rare colour."""
        wanted: Any = self.shared.method.options.get("colours") or []
        expected = set(wanted).union(*plating.targets.values())
        others = [f"{count} {name}" for name, count in colour_counts(row).items() if name not in expected]
        flags = [f"also has colours that no line names: {', '.join(others)}"] * bool(others)
        return flags + [f"is crowded, with {row['count']} colonies"] * (row["count"] > self.shared.countable_range[1])


def _notes(readings: Sequence[_Reading]) -> str:
    noted = defaultdict(list)
    for reading in readings:
        for note in notes_in(reading.row):
            noted[note].append(reading.plating.key)
    return " | ".join(f"{', '.join(keys)}: {note}" for note, keys in noted.items())


def _photos_that_lack_a_region(platings: Sequence[Plating], counted: Mapping[str, Entry]) -> dict[str, str]:
    """Say why none of such a photo's lines can be trusted: after a dish that was missed, all numbers are off by one."""
    causes = {}
    for plating in platings:
        if plating.region and (entry := counted.get(plating.image)) and plating.place_among(entry.rows) is None:
            if _parts(entry, plating.region):
                continue  # The dish is there, and only its own line lacks a count.
            has = f"has the regions {_span(entry)}" if entry.regions else "was counted as one plate"
            causes[plating.image] = f"has no count, since the sheet names a region {plating.region} and the photo {has}"
    return causes


def _parts(entry: Entry, dish: str) -> list[str]:
    return [str(row["region"]) for row in entry.regions if dish and dish_of(str(row["region"])) == dish]


def _why_none(entry: Entry | None, region: str) -> str:
    if entry is None or not entry.regions:
        return "has no count"
    if parts := _parts(entry, region):
        return f"has no count, since the dish is divided into {parts[0]} to {parts[-1]}; name one of those"
    return f"has no count, since the photo has the regions {_span(entry)}; name one in a column region"


def _span(entry: Entry) -> str:
    return f"{entry.rows[0]['region']} to {entry.rows[-1]['region']}"


def _plate_row(reading: _Reading, result: Concentration | None) -> dict[str, Any]:
    plating, plate, row, flags = reading
    return {
        "sample": plating.sample,
        "replicate": plating.replicate,
        "image": plating.image,
        "dilution": plating.dilution,
        "volume_ml": plating.millilitres,
        "count": TNTC if plate and plate.overgrown else plate and plate.count,
        "counted_by": row["counted_by"] if row else "sheet" if plate else "",
        "used": "yes" if result and plate in result.used else "no",
        "replicate_result": str(result or ""),
        "region": plating.region,
        "remark": result.remark_on(plate) if result and plate else "",
        "flags": " | ".join(flags),
        "notes": row.get("notes", ""),
    }


def _sample_row(sample: SampleResult, factor: int) -> dict[str, Any]:
    result = sample.result.times(factor)
    return {
        "cfu_per_ml": sample.result.value,
        "value": result.value,
        "qualifier": result.qualifier,
        "low_95": result.low,
        "high_95": result.high,
        "plates_used": len(result.used),
        "colonies": sum(plate.count for plate in result.used),
        "result": str(result),
        "log10": None if sample.log10 is None else round(sample.log10 + math.log10(factor), 2),
        "log10_sd": _two_places(sample.log10_sd),
        "mean_cfu_per_ml": sample.mean,
        "sd_cfu_per_ml": sample.sd,
    }


def _add_reductions(rows: Sequence[dict[str, Any]], results: Mapping[Key, SampleResult], control: str) -> None:
    """Each result is compared with the control's for the same target."""
    of_control = {target: result for (sample, target), result in results.items() if sample == control}
    for row in rows if control else ():
        target = row.get("target") or ""
        if row["sample"] != control and (own := results.get((row["sample"], target))):
            other = of_control.get(target)
            value, bound = own.reduction_from(other) if other else (None, "")
            row |= {"control": control, "log_reduction": _two_places(value), "log_reduction_qualifier": bound}


def _two_places(value: float | None) -> float | None:
    return None if value is None else round(value, 2)
