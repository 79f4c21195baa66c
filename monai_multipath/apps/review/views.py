"""What the page is told of a folder and of one image."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from ...io.images.folders import natural_order
from ...measure.colours import NAMED
from ...measure.filters import roundness
from ...measure.intensities import DAB, Channel, mean_column
from ...migrations.samples import earlier_samples
from ...objects.outlines import svg_path
from ...objects.runs import ID, ROW, patch_of
from ...results.current import CONDITIONS, TRACK
from ...results.inputs import places_of_file
from ...results.journal import SIMILAR, Edit
from ...results.record import Entry, file_key, flags_in, notes_in
from ...results.tables import BY_COLOUR, flags_of
from ...visualize import PALETTE, css_colour, group_outlines
from ..colonies.cfu.concentration import RULES
from ..colonies.cfu.lines import ABOUT_SAMPLES
from ..colonies.cfu.shared import PlateShared
from ..colonies.cfu.sheet import Plating
from ..colonies.cfu.tables import sample_tables
from ..colonies.corrected import CorrectedPlate
from ..colonies.flags import OVERGROWN
from ..colonies.results import NOT_COUNTABLE, can_teach, stated_count
from ..reports.advice import ADVICE
from ..reports.conditions import assay_titles, experiment_tables, readable_conditions, short
from ..reports.overlays import overlays
from ..reports.predictions import colours_of, legend_with_colours, region_marks
from ..reports.summaries import colour_names, readable_samples
from ..reports.tracks import tracks_file, tracks_of
from .session import Review, version_of
from .similar import examples_in, refusal
from .wording import in_page_words
from .work import PageSetting


def folder_view(review: Review) -> dict[str, Any]:
    """Describe every image in brief, and the samples.

    Args:
        review: the open folder.

    Returns:
        What the page gets as JSON.
    """
    with review.reading:
        review.current.refresh()
        shared, journal = review.current.shared(), review.current.journal
        if shared is None:
            return {"images": [], "path": str(review.path)}
        entries = sorted(review.current.counted_entries(shared), key=lambda entry: natural_order(entry.name))
        platings, samples = (
            defaultdict(list),
            readable_samples(sample_tables(entries, shared, earlier_samples(entries, shared))),
        )
        for plating in shared.platings:
            platings[plating.image].append(plating)
        history, experiment = review.current.history(""), review.current.experiment()
        observations = experiment.observations(entries)
        conditions = readable_conditions(experiment_tables(experiment, entries, shared, observations))
        return {
            "path": str(review.path),
            "model": shared.method.model,
            "isPlates": shared.is_plates,
            "classes": shared.classes if len(shared.classes) > 1 else {},
            "legend": {text: css_colour(index) for index, text in legend_with_colours(entries, shared).items()},
            "images": [_brief(entry, shared, platings[entry.name], review) for entry in entries],
            "discarded": {entry.image: file_key(entry.key) for entry in review.current.discarded()},
            "notes": [note.text for note in (*shared.passed_over, *experiment.notes(entries, observations))],
            **_steps(journal.to_undo(history), journal.to_redo(history)),
            "colours": (colours := colour_names(entries, shared)),
            "outlines": {name: css_colour(index) for name, index in group_outlines([*colours, *NAMED]).items()},
            "settings": {name: shared.method.options.get(name) for name in get_args(PageSetting)},
            "source": next(iter(shared.models), ""),
            "advice": {in_page_words(flag): in_page_words(text) for flag, text in ADVICE.items()},
            "samples": [
                {
                    column: in_page_words(str(value)) if column == "To check" else str(value)
                    for column, value in row.items()
                }
                for row in samples
            ],
            "conditions": {
                "rows": [{column: str(value) for column, value in row.items()} for row in conditions],
                "names": experiment.names,
                "control": experiment.control,
                "hasWells": any(each.well for each in observations),
            },
            "track": bool(review.current.settings().get(TRACK)),
            "rules": {name: {"title": rule.title, "countable": rule.countable} for name, rule in RULES.items()},
            **shared.model_dump(include={"rule", "countable", "control"}),
            "edits": len(journal.edits),
        }


def _steps(undo: Edit | None, redo: Edit | None) -> dict[str, str | None]:
    """Say what Undo and Redo would do."""

    def title(edit: Edit) -> str:
        sheet: Any = edit.values.get("sheet") or edit.values.get("conditions")
        if edit.action in (*ABOUT_SAMPLES, CONDITIONS):
            return f"the sheet {sheet['name']}" if sheet else "a plate's line" if edit.image else f"the {edit.action}"
        if edit.action == SIMILAR:
            return "the accepted offers"
        return edit.action + " on all images" * (not edit.image)

    return {"undo": title(undo) if undo else None, "redo": title(redo) if redo else None}


def _brief(entry: Entry, shared: PlateShared, platings: Sequence[Plating], review: Review) -> dict[str, Any]:
    """An image's numbers, all from the rows that the tables have."""
    row: dict[str, Any] = entry.row
    lines = {plating.place_among(entry.rows): plating for plating in platings}
    regions = [
        {
            "name": own.get("region", ""),
            "count": own.get("count"),
            "flags": list(map(in_page_words, flags_in(own))),
            "tooNumerous": OVERGROWN in flags_in(own),
            "cells": _cells(lines[place]) if place in lines else {},
        }
        for place, own in enumerate(entry.rows)
    ]
    return {
        "key": file_key(entry.key),
        "name": entry.name,
        "position": entry.position,
        "count": row.get("count"),
        "modelCount": row.get("model_count"),
        "countedBy": row.get("counted_by"),
        "range": [row.get("count_low"), row.get("count_high")],
        "flags": list(map(in_page_words, flags_of(entry, shared))),
        "notes": list(map(in_page_words, notes_in(row))),
        "measures": {title: short(row[c]) for c, title in assay_titles(list(row)).items() if row[c] is not None},
        "trackedAt": str(path.stat().st_mtime_ns)
        if entry.frame and (path := tracks_file(review.current, entry)).exists()
        else "",
        "groups": {name.removeprefix(BY_COLOUR): count for name, count in row.items() if name.startswith(BY_COLOUR)},
        "tooNumerous": all(region["tooNumerous"] for region in regions),
        "notCountable": bool(entry.method) and all(stated_count(own) == NOT_COUNTABLE for own in entry.rows),
        "series": entry.frame and entry.image,
        "error": in_page_words(entry.error),
        "isWaiting": entry.is_waiting,
        "done": row.get("reviewed", ""),
        "teaches": can_teach(entry) and any(map(os.path.exists, places_of_file(entry, review.path))),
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


def image_view(review: Review, name: str, known_version: str = "", index: int | None = None) -> dict[str, Any]:
    """Describe an image's objects.

    Args:
        review: the open folder.
        name: the image's name.
        known_version: the model's outlines are left out if the page has those of this version.
        index: the slice of a stack whose outlines are wanted; by default the fullest.

    Returns:
        What the page gets as JSON.
    """
    with review.reading:
        result, shared, journal = review.result(name), review.shared(), review.current.journal
        entry, history = review.current.counted_entries(shared, name)[0], review.current.history(name)
        view: dict[str, Any] = {
            "brief": _brief(entry, shared, [each for each in shared.platings if each.image == name], review),
            "version": version_of(result),
            "edits": len(journal.edits),
            **_steps(journal.to_undo(history, entry.key), journal.to_redo(history, entry.key)),
        }
        is_tracked = entry.frame and review.current.settings().get(TRACK)
        tracks = tracks_of(review.current, entry, result.ids.tolist()) if is_tracked else {"track": [], "parent": []}
    is_new, geometry, stored = view["version"] != known_version, result.geometry, result.details["view"]
    if is_new:
        view["picture"] = {"photo": stored.get("photo"), "outlines": None if geometry else stored.get("outlines")}
        view["picture"] |= {"size": geometry.plane[::-1] if geometry else stored.get("size", (1, 1))}
        view["picture"] |= {"photo": None} if geometry and geometry.is_volume else {}
        view["paths"] = geometry.paths if geometry else []
    view |= _channels(result, entry)
    if not geometry:
        return view
    table, confidence = result.table, np.where(result.confirmed, 1, result.table["confidence"])
    *depth, rows, columns = (table["xyz"[geometry.axes.index(axis)]] for axis in range(len(geometry.shape)))
    scale = 1 / min(geometry.spacing[1:]) if depth else np.sqrt(table["pixels"] / table["area"])
    layout = result.layout
    return view | {
        **(_slice(result, index) if depth else {"added": {key: shape.path for key, shape in result.shapes.items()}}),
        "objects": {
            "id": result.ids.tolist(),
            "x": (columns + 0.5).round(1).tolist(),
            "y": (rows + 0.5).round(1).tolist(),
            "slice": np.rint(depth).astype(int).ravel().tolist(),
            "reach": np.ceil(table["major_axis"] * scale).tolist(),
            "diameter": table["diameter"].tolist(),
            "roundness": roundness(table).tolist(),
            "onEdge": table["touches_edge"].astype(bool).tolist(),
            **tracks,
            "confidence": confidence.tolist(),
            "colour": colours_of({"class": table["class"], "confidence": confidence}, shared, ()),
            "code": table["colour"].tolist() if "colour" in table else [],
            "group": table["colour_group"].tolist() if "colour_group" in table else [],
            "named": [key in result.kinds for key in result.ids.tolist()],
            "doubtful": (confidence < shared.doubtful_below).tolist(),
            "confirmed": result.confirmed.tolist(),
            "inPlace": result.in_place.tolist(),
            "inRegion": (result.region_numbers >= 0).tolist(),
        },
        "palette": [css_colour(index) for index in range(min(len(PALETTE), 6 + len(shared.classes)))],
        "unit": result.unit,
        "vessels": [{"rim": vessel.rim, "isBox": vessel.is_box, "name": vessel.name} for vessel in layout.vessels],
        "regions": region_marks(entry, result),
        "divisions": {frame.name: layout.division_in(frame).model_dump() for frame in layout.boundaries()},
        "exclusions": result.exclusions,
        "overlays": [each._asdict() | {"colour": css_colour(each.colour)} for each in overlays(entry, result)],
        "filter": asdict(result.filter),
        "examples": None if refusal(result, shared) else {k: len(v) for k, v in examples_in(result)._asdict().items()},
    }


def _slice(result: CorrectedPlate, index: int | None) -> dict[str, Any]:
    assert result.geometry
    slices, height = result.geometry.shape[:2]
    if index is None:
        index = int(np.bincount(result.runs[:, ROW] // height).argmax()) if len(result.runs) else slices // 2
    runs = result.geometry.in_slice(result.runs, index := min(index, slices - 1))
    paths = {key: svg_path(patch_of(runs[runs[:, ID] == key])) for key in np.unique(runs[:, ID]).tolist()}
    return {"stack": {"slices": slices, "slice": index}, "added": paths}


def _channels(result: CorrectedPlate, entry: Entry) -> dict[str, Any]:
    """Each channel of a stained image, with the objects' brightness in it, and its share as the tables have it."""
    names, thresholds, table = result.details.get("channel_names"), result.thresholds, result.table
    every: list[Channel] = [DAB, *range(1, len(table))]
    numbers = [n for n in every if mean_column(n, result.in_ring) in table]
    is_stained = thresholds or "ring_width" in result.entry.row or (len(numbers) > 1 and "colour" not in table)
    in_regions = result.counted & (result.region_numbers >= 0)
    return {
        "channels": [
            {
                "number": channel,
                "name": names[channel - 1] if names and isinstance(channel, int) else "",
                "threshold": thresholds.get(channel),
                "isDark": channel in result.details.get("dark_stains", ()),
                "share": entry.row.get(f"positive_share_{channel}"),
                "of": int(in_regions.sum()),
                "values": [v if v == v else None for v in table[mean_column(channel, result.in_ring)].tolist()],
            }
            for channel in (numbers if is_stained else ())
        ],
        "inRing": result.in_ring,
    }


def channel_names(review: Review, entry: Entry) -> dict[str, list[str]]:
    """List the channels that can be chosen for segmenting. A grey image has none.

    Args:
        review: the open folder.
        entry: the image's entry.

    Returns:
        Their ``names``, which may be empty texts.
    """
    picture = review.originals.picture(entry)
    count = len(picture.pixels) if picture and not picture.is_grey else 0
    usual = ("red", "green", "blue") if picture and picture.rgb else ("",) * count
    return {"names": list(picture.channel_names or usual) if picture and count else []}
