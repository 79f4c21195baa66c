"""The tables of CFU/mL: one row for each sample, and one for each of their plates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ....results.record import Entry, flags_in, notes_in
from ....results.tables import flags_of
from ..corrected import dish_of
from ..flags import OVERGROWN
from ..results import TNTC
from .concentration import DISAGREE, RULES, Concentration, PlateCount, concentration
from .replicates import SampleResult, combine
from .shared import PlateShared
from .sheet import Plating

SAMPLE_COLUMNS = (
    "sample", "cfu_per_ml", "qualifier", "low_95", "high_95", "plates_used", "colonies", "result", "flags", "log10",
    "rule", "replicates", "log10_sd", "mean_cfu_per_ml", "sd_cfu_per_ml", "control", "log_reduction",
    "log_reduction_qualifier", "notes",
)  # fmt: skip


class SampleTables(NamedTuple):
    """The rows of ``samples.csv`` and of ``plates.csv``."""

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
    counted = {entry.name: entry for entry in entries if entry.method}
    groups: dict[str, dict[str, list[Plating]]] = defaultdict(lambda: defaultdict(list))
    for plating in shared.platings:
        if plating.sample:
            groups[plating.sample][plating.replicate].append(plating)
    astray = _photos_that_lack_a_region(shared.platings, counted)
    tables, results = SampleTables([dict.fromkeys(SAMPLE_COLUMNS) | row for row in earlier], []), {}
    for sample, replicates in groups.items():
        found, flags, noted = [], [], defaultdict(list)
        for platings in replicates.values():
            rows = [None if each.image in astray else _row_of(each, counted.get(each.image)) for each in platings]
            plates = list(map(_plate, platings, rows))
            usable = list(filter(None, plates))
            result = concentration(usable, shared.countable, shared.rule) if usable else None
            found += [result] if result else []
            for plating, plate, own in zip(platings, plates, rows, strict=True):
                entry = counted.get(plating.image)
                cause = astray.get(plating.image) or _why_none(entry, plating.region)
                doubts = flags_of(entry, shared, own) if entry and own else [] if plate else [cause]
                flags += [f"{plating.key}: {flag}" for flag in doubts]
                for note in notes_in(own or {}):
                    noted[note].append(plating.key)
                said = {"flags": " | ".join(doubts), "notes": (own or {}).get("notes", "")}
                tables.plates.append(_plate_row(plating, plate, own, result) | said)
        notes = [f"{', '.join(keys)}: {note}" for note, keys in noted.items()]
        row = dict.fromkeys(SAMPLE_COLUMNS) | {"sample": sample, "result": "", "rule": rule_title(shared)}
        if found:
            results[sample] = combine(found)
            if (whole := results[sample].result).qualifier == DISAGREE:
                flags.insert(0, f"{DISAGREE}: {whole.reason}")
            row |= _sample_row(results[sample]) | {"replicates": len(found)}
        tables.samples.append(row | {"flags": " | ".join(flags), "notes": " | ".join(notes)})
    _add_reductions(tables.samples, results, shared.control)
    return tables


def _row_of(plating: Plating, entry: Entry | None) -> dict[str, Any] | None:
    """The plate's line of ``counts.csv``, if that is where its count comes from."""
    place = plating.place_among(entry.rows) if entry and not plating.is_counted else None
    return entry.rows[place] if entry and place is not None else None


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


def _plate(plating: Plating, row: Mapping[str, Any] | None) -> PlateCount | None:
    if plating.is_counted:
        return plating.plate(plating.count or 0, plating.too_numerous)
    return plating.plate(row["count"], OVERGROWN in flags_in(row)) if row else None


def _plate_row(
    plating: Plating, plate: PlateCount | None, row: Mapping[str, Any] | None, result: Concentration | None
) -> dict[str, Any]:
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
    }


def _sample_row(sample: SampleResult) -> dict[str, Any]:
    result = sample.result
    return {
        "cfu_per_ml": result.value,
        "qualifier": result.qualifier,
        "low_95": result.low,
        "high_95": result.high,
        "plates_used": len(result.used),
        "colonies": sum(plate.count for plate in result.used),
        "result": str(result),
        "log10": _two_places(sample.log10),
        "log10_sd": _two_places(sample.log10_sd),
        "mean_cfu_per_ml": sample.mean,
        "sd_cfu_per_ml": sample.sd,
    }


def _add_reductions(rows: Sequence[dict[str, Any]], results: Mapping[str, SampleResult], control: str) -> None:
    for row in rows if control else ():
        if row["sample"] != control and row["sample"] in results:
            value, bound = results[row["sample"]].reduction_from(results[control]) if control in results else (None, "")
            row |= {"control": control, "log_reduction": _two_places(value), "log_reduction_qualifier": bound}


def _two_places(value: float | None) -> float | None:
    return None if value is None else round(value, 2)
