"""What the page is told of a folder and of one image."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from ..data.folders import natural_order
from ..objects.colours import NAMED
from ..objects.intensities import mean_column
from ..plates.concentration import RULES
from ..plates.flags import OVERGROWN
from ..plates.sheet import Plating, plate_key
from ..reports.advice import ADVICE
from ..reports.drawing import PALETTE, css_colour, group_outlines
from ..reports.predictions import colours_of, legend_with_colours, region_marks
from ..reports.summaries import colour_names, readable_samples
from ..results.corrected import Corrected
from ..results.record import Entry, Shared, file_key, flags_in
from ..results.reviewed import can_teach
from ..results.samples import sample_tables
from ..results.tables import flags_of
from .session import Review, version_of
from .work import PageSetting


def folder_view(review: Review) -> dict[str, Any]:
    """Describe every image in brief, and the samples."""
    with review.reading:
        review.current.refresh()
        shared, journal = review.current.shared(), review.current.journal
        if shared is None:
            return {"images": [], "path": str(review.path)}
        entries = sorted(review.current.entries(shared), key=lambda entry: natural_order(entry.name))
        platings, samples = {p.key: p for p in shared.platings}, readable_samples(sample_tables(entries, shared))
        return {
            "path": str(review.path),
            "model": shared.method.model,
            "isPlates": shared.is_plates,
            "classes": shared.classes if len(shared.classes) > 1 else {},
            "legend": {text: css_colour(index) for index, text in legend_with_colours(entries, shared).items()},
            "images": [_brief(entry, shared, platings) for entry in entries],
            "colours": (colours := colour_names(entries, shared)),
            "outlines": {name: css_colour(index) for name, index in group_outlines([*colours, *NAMED]).items()},
            "settings": {name: shared.method.options.get(name) for name in get_args(PageSetting)},
            "source": next(iter(shared.models), ""),
            "advice": ADVICE,
            "samples": [{column: str(value) for column, value in row.items()} for row in samples],
            "rules": {name: {"title": rule.title, "countable": rule.countable} for name, rule in RULES.items()},
            **shared.model_dump(include={"rule", "countable", "control"}),
            "edits": len(journal.edits),
        }


def _brief(entry: Entry, shared: Shared, platings: Mapping[str, Plating]) -> dict[str, Any]:
    row = entry.row
    regions = [
        {
            "name": own.get("region", ""),
            "count": own.get("count"),
            "flags": flags_in(own),
            "tooNumerous": OVERGROWN in flags_in(own),
            "cells": _cells(line) if (line := platings.get(plate_key(entry.name, own.get("region", "")))) else {},
        }
        for own in entry.rows
    ]
    return {
        "key": file_key(entry.name),
        "name": entry.name,
        "count": row.get("count"),
        "modelCount": row.get("model_count"),
        "countedBy": row.get("counted_by"),
        "range": [row.get("count_low"), row.get("count_high")],
        "flags": flags_of(entry, shared),
        "tooNumerous": all(region["tooNumerous"] for region in regions),
        "film": entry.frame and entry.image,
        "error": entry.error,
        "done": row.get("reviewed", ""),
        "teaches": can_teach(entry),
        "regions": regions,
    }


def _cells(plating: Plating) -> dict[str, str]:
    """A plate's line in a spelling that is read back as the same."""
    count = {"count": "TNTC" if plating.too_numerous else "" if plating.count is None else str(plating.count)}
    if not plating.sample:
        return count
    mantissa, exponent = f"{plating.dilution:.9e}".split("e")
    parts = 1 / plating.dilution
    dilution = f"{round(parts)}x" if abs(parts - round(parts)) < 1e-9 * parts else f"{mantissa} x 10^{int(exponent)}"
    dilution = "1" if parts == 1 else f"1e{int(exponent)}" if float(mantissa) == 1 else dilution
    volume = f"{plating.millilitres:.9g} mL"
    return count | {"sample": plating.sample, "replicate": plating.replicate, "dilution": dilution, "volume": volume}


def image_view(review: Review, name: str, known_version: str = "") -> dict[str, Any]:
    """Describe an image's objects. The model's outlines are left out if the page has those of this version."""
    with review.reading:
        result, shared, journal = review.result(name), review.shared(), review.current.journal
        platings = {each.key: each for each in shared.platings if each.image == name}
        entry = review.current.entry(name, list(platings.values()))
        steps = {"undo": journal.to_undo(name), "redo": journal.to_redo(name)}
        view: dict[str, Any] = {
            "brief": _brief(entry, shared, platings),
            "version": version_of(result),
            "edits": len(journal.edits),
            **{step: edit and edit.action + " on all images" * (not edit.image) for step, edit in steps.items()},
        }
    is_new, geometry, stored = view["version"] != known_version, result.geometry, result.details["view"]
    if is_new:
        view["picture"] = {"photo": stored.get("photo"), "outlines": None if geometry else stored.get("outlines")}
        view["picture"] |= {"size": geometry.shape[::-1] if geometry else stored.get("size", (1, 1))}
        view["paths"] = geometry.paths if geometry else []
    view |= _channels(result)
    if not geometry:
        return view
    table, confidence = result.table, np.where(result.confirmed, 1, result.table["confidence"])
    scale = np.sqrt(table["pixels"] / table["area"])
    return view | {
        "added": {key: shape.path for key, shape in result.shapes.items()},
        "objects": {
            "id": result.ids.tolist(),
            "x": (table["x"] + 0.5).round(1).tolist(),
            "y": (table["y"] + 0.5).round(1).tolist(),
            "reach": np.ceil(table["major_axis"] * scale).tolist(),
            "diameter": table["diameter"].tolist(),
            "confidence": confidence.tolist(),
            "colour": colours_of({"class": table["class"], "confidence": confidence}, shared, ()),
            "code": table["colour"].tolist() if "colour" in table else [],
            "group": table["colour_group"].tolist() if "colour_group" in table else [],
            "named": [key in result.kinds for key in result.ids.tolist()],
            "doubtful": (confidence < shared.doubtful_below).tolist(),
            "confirmed": result.confirmed.tolist(),
            "inPlace": result.in_place.tolist(),
        },
        "palette": [css_colour(index) for index in range(min(len(PALETTE), 6 + len(shared.classes)))],
        "unit": result.unit,
        "vessels": [{"rim": vessel.rim, "isBox": vessel.is_box} for vessel in result.layout.vessels],
        "regions": region_marks(entry, result),
        "division": result.layout.division_in(result.layout.frames()[0]).model_dump(),
        "exclusions": result.exclusions,
        "leastDiameter": result.least_diameter,
        "leastConfidence": result.values.get("least_confidence", 0),
    }


def _channels(result: Corrected) -> dict[str, Any]:
    """Each channel that has a threshold, with the objects' brightness in it."""
    names, in_ring = result.details.get("channel_names"), result.options.get("positive_in") == "ring"
    return {
        "channels": [
            {
                "number": channel,
                "name": names[channel - 1] if names else "",
                "threshold": threshold,
                "values": [
                    value if value == value else None for value in result.table[mean_column(channel, in_ring)].tolist()
                ],
            }
            for channel, threshold in result.thresholds.items()
        ],
        "inRing": in_ring,
    }
