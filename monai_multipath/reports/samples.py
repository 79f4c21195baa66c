"""The rows of ``samples.csv``."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..plates.concentration import PlateCount, concentration
from ..plates.flags import OVERGROWN
from ..plates.sheet import Plating


def sample_rows(
    sheet: Sequence[Plating], counts: Mapping[str, tuple[int, list[str]]], countable: tuple[int, int]
) -> list[dict[str, Any]]:
    """``counts`` holds the count and the flags of each photo that could be read."""
    samples: dict[str, list[Plating]] = defaultdict(list)
    for plating in sheet:
        samples[plating.sample].append(plating)
    rows = []
    for sample, platings in samples.items():
        plates = [
            PlateCount(counts[p.image][0], p.sample_millilitres, OVERGROWN in counts[p.image][1])
            for p in platings
            if p.image in counts
        ]
        flags = [f"{p.image}: {flag}" for p in platings for flag in counts.get(p.image, (0, ["could not be read"]))[1]]
        result = concentration(plates, countable) if plates else None
        fields = {
            "cfu_per_ml": "value",
            "qualifier": "qualifier",
            "low_95": "low",
            "high_95": "high",
            "plates_used": "plates_used",
            "colonies": "colonies",
        }
        values = {column: getattr(result, name, None) for column, name in fields.items()}
        rows.append({"sample": sample, **values, "result": str(result or ""), "flags": " | ".join(flags)})
    return rows
