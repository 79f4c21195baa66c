"""The page of ``predict`` and ``count``, drawn from a results folder's record."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import counted
from ..core.settings import Settings
from ..inference.predictor import Segmentation
from ..inference.preprocessing import Prepared
from ..objects.measuring import DOUBTFUL_BELOW
from ..results.record import Entry, Record, Shared
from ..results.tables import flags_of
from .drawing import DOUBTFUL, GOOD, MISSED, class_colours, class_legend
from .page import Section, card_html, card_view, provenance, size_bins, write_page

DISH_MASK_SIDE = 1200


def legend_of(settings: Settings) -> dict[int, str]:
    """Say what each colour of the outlines means."""
    legend = {GOOD: "counted", DOUBTFUL: "counted, but doubtful"}
    if settings.classes > 2:
        legend = class_legend(settings.class_values, settings.class_names)
    return legend | ({MISSED: "dish"} if settings.dish_pixels else {})


def view_of(result: Segmentation, prepared: Prepared, settings: Settings, images: int) -> dict[str, Any]:
    """Draw one image with its outlines, for a page of ``images``."""
    colours = np.where(result.objects["confidence"] < DOUBTFUL_BELOW, DOUBTFUL, GOOD)
    layers = [(result.labels, class_colours(result.objects["class"]) if settings.classes > 2 else colours)]
    if prepared.dish:
        sides = prepared.picture.shape
        rows, columns = (np.linspace(0, side - 1, min(side, DISH_MASK_SIDE), dtype=np.float32) for side in sides)
        layers.insert(0, ((prepared.dish.radius_at(rows[:, None], columns) < 1).astype(np.int8), np.array([MISSED])))
    return card_view(prepared.picture, layers, result.objects, images)


def summary_of(entries: Sequence[Entry], shared: Shared) -> str:
    """Sum a folder's results up in one sentence."""
    done = [entry for entry in entries if entry.method]
    total, flagged = sum(int(str(e.row["count"])) for e in done), sum(bool(flags_of(e, shared)) for e in done)
    missing = f", {len(entries) - len(done)} without a count" if len(done) < len(entries) else ""
    blank = sum(entry.row["count"] == 0 for entry in done) * shared.is_plates
    lawn = f" Look at the {counted(blank, 'plate')} without colonies: a smooth lawn photographs like bare agar."
    return (
        f"The model {shared.method.model} counted {counted(total, _thing(shared))} in {counted(len(done), 'image')}; "
        f"{flagged} flagged{missing}.{lawn * bool(blank)}"
    )


def samples_note(entries: Sequence[Entry], shared: Shared) -> str:
    """State the countable range, and which images no sheet lists."""
    listed = {plating.image for plating in shared.platings}
    unlisted = [entry.name for entry in entries if entry.name not in listed and entry.path]
    note = f"Countable range {shared.countable[0]} to {shared.countable[1]}."
    return note + (f" Not in the sheet: {', '.join(unlisted)}." if unlisted else "")


def write_report(
    path: Path,
    record: Record,
    entries: Sequence[Entry],
    shared: Shared,
    samples: Sequence[Mapping[str, Any]],
    run: Mapping[str, Any],
) -> None:
    """Write ``report.html``. ``samples`` are the rows of ``samples.csv`` and ``run`` is ``run.json``'s content."""
    sizes: dict[str, Counter[int]] = defaultdict(Counter)
    for entry in entries:
        if entry.method:
            sizes[str(entry.row["unit"])] += size_bins(np.array(record.details(entry.name)["objects"]["diameter"]))
    shown = [{key: value for key, value in row.items() if key not in ("cfu_per_ml", "qualifier")} for row in samples]
    sections = [Section("CFU/mL", shown, samples_note(entries, shared))] if samples else []
    write_page(
        path,
        "Counted colonies" if shared.is_plates else "Counted objects",
        summary_of(entries, shared),
        _cards(record, entries, shared),
        sections,
        shared.legend,
        sizes,
        provenance(run),
    )


def _thing(shared: Shared) -> str:
    return "colony" if shared.is_plates else "object"


def _cards(record: Record, entries: Sequence[Entry], shared: Shared) -> Iterator[bytes]:
    for entry in sorted(entries, key=lambda entry: bool(entry.method)):
        if not entry.method:
            yield card_html(entry.name, "has no count", [entry.error])
            continue
        caption = counted(int(str(entry.row["count"])), _thing(shared))
        if entry.row.get("count_low") != entry.row.get("count_high"):
            caption += f" (likely {entry.row['count_low']} to {entry.row['count_high']})"
        caption += f", class {entry.row['class']}" if "class" in entry.row else ""
        flags = flags_of(entry, shared) + [entry.error] * bool(entry.error)
        yield card_html(entry.name, caption, flags, str(entry.row["unit"]), record.details(entry.name)["view"])
