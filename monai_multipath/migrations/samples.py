"""Samples of format version 1, which stored each one's result and not its sheet.

A result is colonies over volume, and it states the colonies and how many plates had them. Where only one choice of
plates gives that sum, the result can follow their corrections.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from ..apps.colonies.cfu.concentration import PlateCount, concentration
from ..apps.colonies.cfu.lines import sample_key
from ..apps.colonies.cfu.shared import PlateShared
from ..apps.colonies.flags import OVERGROWN
from ..results.record import Entry, flags_in
from .records import DEFAULT_COUNTABLE

MOST_CHOICES = 200_000
OUTDATED = "its count has changed, and version 0.2 did not keep the sheet; give the sheet again"


def earlier_samples(entries: Sequence[Entry], shared: PlateShared) -> list[dict[str, Any]]:
    """Bring the samples of format 1 up to date.

    Args:
        entries: the folder's images as they stand.
        shared: what they share, as it stands.

    Returns:
        Rows of ``samples.csv``, for those samples that no later sheet has listed.
    """
    given = {sample_key(plating.sample) for plating in shared.platings if plating.sample}
    rows = (row for row in shared.earlier_samples if sample_key(str(row["sample"])) not in given)
    return [_following(row, entries, shared) for row in rows]


def _following(row: Mapping[str, Any], entries: Sequence[Entry], shared: PlateShared) -> dict[str, Any]:
    """Bring a row of ``samples.csv`` up to date. If a changed plate may be one of its own, it has no number."""
    before, (fewest, most) = shared.earlier_counts, DEFAULT_COUNTABLE
    now = {entry.key: entry for entry in entries if entry.key in before and entry.method}
    changed = [key for key, entry in now.items() if entry.count != before[key] or _is_called_overgrown(entry)]
    if not changed:
        return dict(row)
    pool = [key for key, count in before.items() if row["qualifier"] or fewest <= count <= most]
    tried = list(itertools.islice(itertools.combinations(pool, row["plates_used"] or 0), MOST_CHOICES))
    choices = [keys for keys in tried if keys and sum(before[key] for key in keys) == row["colonies"]]
    is_certain = len(choices) == 1 and len(tried) < MOST_CHOICES
    maybe = set(pool) if len(tried) == MOST_CHOICES else {key for keys in choices for key in keys}

    def is_countable(key: str) -> bool:
        return key in now and fewest <= now[key].count <= most and OVERGROWN not in now[key].flags

    # A plate that was out of the range may belong to any sample, and counts once it is within.
    unused = [key for key in changed if not fewest <= before[key] <= most and is_countable(key)]
    own = [key for key in changed if key in maybe]
    if not own and not unused:
        return dict(row)
    alone = len(maybe) == len(before)
    if is_certain and row["colonies"] and (alone or not unused):
        is_alike = all(map(is_countable, maybe)) if not row["qualifier"] else not any(map(is_countable, maybe))
        if is_alike or (alone and len(maybe) == 1):
            return dict(row) | _recomputed(row, [now[key] for key in maybe if key in now])
    flags = [*flags_in(row), *(f"{now[key].name}: {OUTDATED}" for key in dict.fromkeys(own + unused))]
    return {"sample": row["sample"], "result": "", "flags": " | ".join(flags)}


def _is_called_overgrown(entry: Entry) -> bool:
    return OVERGROWN in entry.flags and entry.row["counted_by"] != "model"


def _recomputed(row: Mapping[str, Any], plates: Sequence[Entry]) -> dict[str, Any]:
    """The volume is the plainest number that gives the stored result and both ends of its interval."""
    colonies = np.array([row["colonies"], gammaincinv(row["colonies"], 0.025), gammaincinv(row["colonies"] + 1, 0.975)])
    stored = np.array([row["cfu_per_ml"], row["low_95"], row["high_95"]], float)
    rounding = 10 ** np.floor(np.log10(stored)) / 20
    least, most = (colonies / (stored + rounding)).max(), (colonies / (stored - rounding)).min()
    rounded = (float(f"{(least + most) / 2:.{digits}g}") for digits in range(1, 5))
    volume = next((each for each in rounded if least <= each <= most), (least + most) / 2)
    counts = [PlateCount(entry.count, volume, OVERGROWN in entry.flags) for entry in plates]
    total = PlateCount(sum(plate.count for plate in counts), volume, any(plate.overgrown for plate in counts))
    fewest, most_colonies = DEFAULT_COUNTABLE
    result = concentration([total], (fewest * len(counts), most_colonies * len(counts)))
    values = {"cfu_per_ml": result.value, "qualifier": result.qualifier, "low_95": result.low, "high_95": result.high}
    return values | {"colonies": total.count, "result": str(result)}
