"""A results folder in sentences and in tables for people to read, as the pages and the terminal show it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ...measure.intensities import DAB
from ...results.record import Entry, flags_in, notes_in
from ...results.tables import (
    BY_COLOUR,
    NOTHING_FOUND,
    THRESHOLD,
    colour_columns,
    filter_in_words,
    flags_of,
    is_sorted,
    without_folders,
)
from ...utils.errors import counted
from ..colonies.cfu.concentration import short_number
from ..colonies.cfu.reporting import USUAL_UNIT
from ..colonies.cfu.shared import PlateShared
from ..colonies.cfu.sheet import plate_key
from ..colonies.cfu.tables import SampleTables, rule_title, sample_title
from ..colonies.flags import OVERGROWN
from ..colonies.results import TNTC, stated_count
from .conditions import assay_titles, short
from .page import Sortable

MOST_NAMED = 5
COUNTED_BY = {"model": "the model", "review": "a person, on the photo", "sheet": "a person, typed in"}


def summary_of(entries: Sequence[Entry], shared: PlateShared) -> str:
    """Sum a folder's results up in a few sentences.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        The sentences.
    """
    done = [entry for entry in entries if entry.method]
    rows, filtered = [row for entry in done for row in entry.rows], Counter[str]()
    unstated = [row for row in rows if row["counted_by"] == "model" and isinstance(stated_count(row), str)]
    total = sum(int(str(entry.row["model_count"])) for entry in done)
    total -= sum(row.get("model_count", row["count"]) for row in unstated)
    left_out = " and ".join(f"{count:,} {why}" for why, count in Counter(map(stated_count, unstated)).items())
    flagged = sum(bool(flags_of(entry, shared)) for entry in done)
    missing = [entry.name for entry in entries if not entry.method]
    sentences = [
        f"The model {shared.method.model} counted {counted(total, thing_counted(shared))} in "
        f"{counted(len(done), 'image')}{f', leaving out {left_out}' * bool(left_out)}; {flagged} flagged"
        + (f", {len(missing)} without a count: {_some(missing)}." if missing else ".")
    ]
    for row in (row for row in rows if "filtered_out" in row):
        filtered[filter_in_words(row)] += row["filtered_out"]
    changes = [f"{words} left out {count:,}" for words, count in filtered.items()]
    if len(changes) > MOST_NAMED:
        changes = [f"filters left out {filtered.total():,}"]
    if checked := sum(row["counted_by"] != "model" for row in rows):
        changes.append(
            f"a person checked or counted {counted(checked, 'image' if len(rows) == len(done) else 'region')}"
        )
    if changes:
        counts = [stated_count(row) for row in rows]
        total, beside = sum(count for count in counts if isinstance(count, int)), counts.count(TNTC)
        sentence = f"{', and '.join(changes)}, which makes the total {total:,}" + f", beside {beside:,} TNTC" * bool(
            beside
        )
        sentences.append(f"{sentence[0].upper()}{sentence[1:]}.")
    if blank := sum(NOTHING_FOUND in flags_in(row) for row in rows) * shared.is_plates:
        sentences.append(
            f"Look at the {counted(blank, 'plate')} without colonies: a smooth lawn photographs like bare agar."
        )
    return " ".join(sentences)


def shown_count(row: Mapping[str, Any]) -> int | str | None:
    """Give a count as pages show it.

    Args:
        row: an image's or a region's row.

    Returns:
        The count, or ``TNTC`` for an overgrown plate, whose number would mislead, or ``not countable``.
    """
    return TNTC if OVERGROWN in flags_in(row) else stated_count({"count": ""} | dict(row))


def samples_note(entries: Sequence[Entry], shared: PlateShared) -> str:
    """State the rule, and which images belong to no sample.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        One or two sentences.
    """
    listed = {plating.key for plating in shared.platings if plating.sample}
    listed |= {plating.image for plating in shared.platings if plating.sample and plating.region == "1"}
    keys = (plate_key(entry.name, row.get("region", "")) for entry in entries if entry.path for row in entry.rows)
    unlisted = [key for key in keys if key not in listed]
    return f"Rule: {rule_title(shared)}." + (f" Not in the sheet: {_some(unlisted)}." if unlisted else "")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)


def readable_samples(cfu: SampleTables) -> list[dict[str, Any]]:
    """Make the table of CFU/mL as pages show it, without the columns that no sample has.

    Args:
        cfu: the tables of CFU/mL.

    Returns:
        A row for each sample.
    """
    plates = defaultdict(list)
    for plate in cfu.plates:
        replicate = f" (replicate {plate['replicate']})" * bool(plate["replicate"])
        dilution = "undiluted" if plate["dilution"] == 1 else f"at 1:{1 / plate['dilution']:,.7g}".replace("e+0", "e")
        count = "no count" if plate["count"] is None else plate["count"]
        name = plate_key(plate["image"] or "No photo", plate["region"])
        plates[sample_title(plate)].append(
            f"{name}{replicate}: {count} in {plate['volume_ml']:g} mL {dilution}"
            + (", used" if plate["used"] == "yes" else ", not used")
            + f" ({plate['remark']})" * bool(plate["remark"])
        )
    rows, units = [], dict.fromkeys(row.get("unit") or USUAL_UNIT for row in cfu.samples)
    for row in cfu.samples:
        result = Sortable(row["result"] or "no result", row["cfu_per_ml"])
        spread = "" if row["log10_sd"] is None else f" ± {row['log10_sd']:.2f} ({row['replicates']} replicates)"
        reduction = row["log_reduction"]
        rows.append(
            {
                "Sample": sample_title(row),
                **{unit: result if unit == (row.get("unit") or USUAL_UNIT) else "" for unit in units},
                "log10": Sortable("" if row["log10"] is None else f"{row['log10']:.2f}{spread}", row["log10"]),
                "Log reduction": Sortable(
                    "" if reduction is None else f"{row['log_reduction_qualifier']} {reduction:.2f}".strip(), reduction
                ),
                "95% interval": " to ".join(short_number(row[end]) for end in ("low_95", "high_95") if row["high_95"]),
                "Plates": "\n".join(plates[sample_title(row)]),
                "To check": (row["flags"] or "").replace(" | ", "\n"),
                "Notes": (row["notes"] or "").replace(" | ", "\n"),
            }
        )
    return _without_empty_columns(rows)


def readable_counts(entries: Sequence[Entry], shared: PlateShared) -> list[dict[str, Any]]:
    """Make the table of counts as pages show it, without the columns that no row has.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        A row for each image or region.
    """
    by_person = any(entry.row.get("counted_by", "model") != "model" for entry in entries)
    differs = any(shown_count(row) != row.get("model_count", "") for entry in entries for row in entry.rows)
    colours = colour_names(entries, shared)
    columns = list(dict.fromkeys(column for entry in entries for column in entry.row))
    channels = [column.removeprefix(THRESHOLD) for column in columns if column.startswith(THRESHOLD)]
    measures = assay_titles(columns)
    rows = [
        {
            "Image": entry.image,
            "Well": entry.well,
            "Region": row.get("region", ""),
            "Frame": entry.frame or "",
            "Count": shown_count(row),
            **{f"Colour: {name}": row.get(BY_COLOUR + name, 0 if is_sorted(row) else "") for name in colours},
            **{f"Class: {name}": row.get(f"count_class_{value}", "") for value, name in shared.classes.items()},
            **{"Positive for DAB" if c == DAB else f"Positive in channel {c}": _positive(row, c) for c in channels},
            **{title: Sortable(short(row.get(column)), row.get(column)) for column, title in measures.items()},
            "Model's count": row.get("model_count", "") if by_person or differs else "",
            "Counted by": COUNTED_BY.get(str(row.get("counted_by")), "") * by_person,
            "To check": "\n".join(
                flags_of(entry, shared, row) + [without_folders(entry.error, entry)] * bool(entry.error)
            ),
            "Notes": "\n".join(notes_in(row)),
        }
        for entry in entries
        for row in entry.rows
    ]
    return _without_empty_columns(rows)


def _positive(row: Mapping[str, Any], channel: str) -> Sortable:
    share = row.get(f"positive_share_{channel}")
    return Sortable("" if share is None else f"{share:.0%} (threshold {row[f'{THRESHOLD}{channel}']:g})", share)


def _without_empty_columns(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    filled = {column for row in rows for column, value in row.items() if str(value)}
    return [{column: value for column, value in row.items() if column in filled} for row in rows]


def thing_counted(shared: PlateShared) -> str:
    """Name what a folder's results count.

    Args:
        shared: what the folder's images have in common.

    Returns:
        ``colony`` or ``object``.
    """
    return "colony" if shared.is_plates else "object"


def colour_names(entries: Sequence[Entry], shared: PlateShared) -> list[str]:
    """List the colours that a folder's objects are counted by, if any.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        Their names.
    """
    return [column.removeprefix(BY_COLOUR) for column in colour_columns(entries, shared)]
