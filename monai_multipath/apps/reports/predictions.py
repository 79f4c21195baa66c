"""The page of ``predict`` and ``count``, drawn from a results folder as it stands."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.settings import Settings
from ...io.images.folders import natural_order
from ...io.images.picture import Picture
from ...measure.segmentation import Segmentation
from ...measure.shapes import doubtful_below
from ...results.record import Entry, notes_in
from ...results.tables import flags_of, without_folders
from ...utils.errors import counted
from ...visualize import (
    DOUBTFUL,
    FALSE,
    GOOD,
    MISSED,
    class_colours,
    class_legend,
    css_colour,
    group_outlines,
    with_segmented_shown,
)
from ..colonies.cfu.shared import PlateShared
from ..colonies.cfu.tables import SampleTables
from ..colonies.corrected import CorrectedPlate
from ..colonies.results import NOT_COUNTABLE, TNTC
from .image_parts import ImagePart, Span, read_span
from .overlays import Overlay, overlays
from .page import Section, card_html, card_view, outlines_png, provenance, size_bins, tooltips, write_page
from .summaries import (
    COUNTED_BY,
    colour_names,
    readable_counts,
    readable_samples,
    samples_note,
    shown_count,
    summary_of,
    thing_counted,
)
from .time_series import MOST_SERIES, growth_curves, growth_picture


def legend_of(settings: Settings) -> dict[int, str]:
    """Say what each colour of the outlines means.

    Args:
        settings: the model's settings.

    Returns:
        Texts by palette index.
    """
    legend = {GOOD: "counted", DOUBTFUL: "counted, but doubtful"}
    if settings.classes > 2:
        legend = class_legend(settings.class_values, settings.class_names)
    return legend | ({MISSED: "dish"} if settings.dish_pixels else {})


def view_of(
    result: Segmentation, picture: Picture, settings: Settings, images: int, with_outlines: bool
) -> dict[str, Any]:
    """Draw one image for the record.

    Args:
        result: the image's result.
        picture: the image as it was read.
        settings: the model's settings.
        images: the number of images on the page.
        with_outlines: draw the outlines too, where they are not kept as paths.

    Returns:
        What :func:`card_view` returns.
    """
    colours = np.where(result.objects["confidence"] < doubtful_below(settings.thresholds.confidence), DOUBTFUL, GOOD)
    layers = [(result.labels, class_colours(result.objects["class"]) if settings.classes > 2 else colours)]
    return card_view(with_segmented_shown(picture, result.channels), layers * with_outlines, result.objects, images)


def legend_with_colours(entries: Sequence[Entry], shared: PlateShared) -> dict[int, str]:
    """Say what each colour of the outlines means, in a folder as it stands.

    Args:
        entries: the folder's images, as they stand.
        shared: what the folder's images have in common.

    Returns:
        Texts by palette index.
    """
    names = colour_names(entries, shared) if len(shared.classes) < 2 else []
    legend = {index: name for name, index in group_outlines(names).items()}
    legend |= {index: text for index, text in shared.legend.items() if not names or index == MISSED}
    return legend | ({MISSED: "region"} if any(entry.regions for entry in entries) else {})


def colours_of(objects: Mapping[str, Any], shared: PlateShared, colours: Sequence[str]) -> list[int]:
    """Colour each object by its class, or else by its colour group, or else by its confidence.

    Args:
        objects: columns of ``objects.csv``.
        shared: what the folder's images have in common.
        colours: the names of the folder's colour groups.

    Returns:
        A palette index for each.
    """
    if len(shared.classes) > 1:
        return class_colours(np.searchsorted(sorted(shared.classes), objects["class"]) + 1).tolist()
    if colours and "colour_group" in objects:
        places = group_outlines(colours)
        return [places.get(name, GOOD) for name in objects["colour_group"]]
    return np.where(np.less(objects["confidence"], shared.doubtful_below), DOUBTFUL, GOOD).tolist()


class Report:
    """Gathers ``report.html`` image by image.

    Args:
        entries: all of the folder's, as they stand.
        shared: what they have in common.
        cards: an empty file, in which each image's part waits so that memory stays flat.
    """

    def __init__(self, entries: Sequence[Entry], shared: PlateShared, cards: IO[bytes]) -> None:
        self.entries, self.shared, self._cards = sorted(entries, key=lambda e: natural_order(e.name)), shared, cards
        self._colours, self._legend = colour_names(entries, shared), legend_with_colours(entries, shared)
        self._places: dict[str, Span] = {}
        self._sizes: dict[str, Counter[int]] = defaultdict(Counter)

    def draw(self, entry: Entry, result: CorrectedPlate, lines: bytes) -> ImagePart:
        """Draw an image that has a result.

        Args:
            entry: the image's entry.
            result: its corrected result.
            lines: its lines of ``objects.csv``.

        Returns:
            Its part, to :meth:`add`.
        """
        row, shared, caption = entry.row, self.shared, counted(entry.count, thing_counted(self.shared))
        crowded = [shown_count(each) for each in entry.rows].count(TNTC)
        if entry.regions:
            caption += f" in {counted(len(entry.regions), 'region')}" + f", {crowded} of them TNTC" * bool(crowded)
        if crowded == len(entry.rows):
            caption = TNTC
        elif not entry.regions and shown_count(row) == NOT_COUNTABLE:
            caption = NOT_COUNTABLE
        elif row.get("count_low") != row.get("count_high"):
            caption += f" (likely {row['count_low']} to {row['count_high']})"
        if checked := sum(each["counted_by"] != "model" for each in entry.rows):
            caption += f", {checked} of them" if checked < len(entry.rows) else ","
            caption += f" by {COUNTED_BY[str(row['counted_by'])]}"
        if checked or crowded or caption == NOT_COUNTABLE or entry.count != row["model_count"]:
            caption += f"; the model counted {row['model_count']:,}"
        caption = "; ".join([caption, *notes_in(row)])
        flags = flags_of(entry, shared) + [without_folders(entry.error, entry)] * bool(entry.error)
        layers = overlays(entry, result)
        card = card_html(
            entry.name, caption, flags, str(row["unit"]), _view(entry, result, shared, self._colours, layers)
        )
        legend = [(layer.colour, layer.title) for layer in layers] + [(FALSE, "area left out")] * bool(
            result.exclusions
        )
        return ImagePart(lines, card, legend, list(size_bins(np.array(result.objects["diameter"])).items()))

    def add(self, entry: Entry, part: ImagePart) -> None:
        """Put an image on the page.

        Args:
            entry: the image's entry.
            part: what :meth:`draw` returned for it, now or earlier.
        """
        self._places[entry.name] = self._cards.tell(), self._cards.write(part.card)
        self._sizes[str(entry.row["unit"])].update(dict(part.sizes))
        self._legend |= dict(part.legend)

    def write(
        self, path: Path, cfu: SampleTables, run: Mapping[str, Any], first: Sequence[Section] = ()
    ) -> dict[str, Span]:
        """Write the page.

        Args:
            path: the HTML file.
            cfu: the tables of CFU/mL.
            run: the content of ``run.json``.
            first: sections on conditions and tracks, which come before the counts.

        Returns:
            Where each image's card lies in the file, by its name.
        """
        entries, shared = self.entries, self.shared
        sections = [Section("CFU/mL", readable_samples(cfu), samples_note(entries, shared))] if cfu.samples else []
        sections += first
        for curve in growth_curves(entries)[:MOST_SERIES]:
            sections.append(Section(f"Growth in {curve.series}", picture=growth_picture(curve)))
        sections.append(Section("Counts", readable_counts(entries, shared)))
        if shared.passed_over:
            sections.append(Section("Notes on the input", [{"Note": note.text} for note in shared.passed_over]))
        title, summary = "Counted colonies" if shared.is_plates else "Counted objects", summary_of(entries, shared)
        ordered = sorted(entries, key=lambda entry: bool(entry.method))
        cards = map(self._card, ordered)
        spans = write_page(path, title, summary, cards, sections, self._legend, self._sizes, provenance(run))
        return {entry.name: span for entry, span in zip(ordered, spans, strict=True)}

    def _card(self, entry: Entry) -> bytes:
        if entry.method:
            return read_span(self._cards, self._places[entry.name])
        return card_html(entry.name, "has no count", [without_folders(entry.error, entry)])


def region_marks(entry: Entry, result: CorrectedPlate) -> list[dict[str, Any]]:
    """Describe an image's regions for the viewer.

    Args:
        entry: the image's entry.
        result: its corrected result.

    Returns:
        Each region's outline as a path, with its name and count, and the x and y at which to write those.
    """
    layout, marks = result.layout, []
    regions = layout.divide(result.anchors)[0] if layout.vessels or entry.regions else []
    for region, row in zip(regions, entry.rows, strict=False):
        ring = region.outline[:, ::-1] + 0.5
        low, high = ring.min(axis=0), ring.max(axis=0)
        # A name lies over the top of its region, where it hides the fewest colonies.
        x, y = 0.7 * ring[ring[:, 1] - low[1] <= 0.3 * (high[1] - low[1])].mean(axis=0) + 0.3 * ring.mean(axis=0)
        size = float(min(0.14 * (high - low).min(), 0.035 * max(layout.shape)))
        text = f"{region.name}: {shown_count(row)}" if region.name else ""
        marks.append({"path": _path(ring), "text": text, "x": round(x), "y": round(y), "size": round(size, 1)})
    if layout.division and layout.division.kind in ("grid", "drawn") and entry.regions:
        marks += [{"path": _path(vessel.dish.outline()[:, ::-1] + 0.5), "text": ""} for vessel in layout.vessels]
    return marks


def _path(ring: ArrayLike) -> str:
    return f"M{' '.join(map(str, np.rint(2 * np.ravel(ring)).astype(int)))}z"


def _view(
    entry: Entry, result: CorrectedPlate, shared: PlateShared, colours: Sequence[str], layers: Sequence[Overlay]
) -> dict[str, Any]:
    """The stored picture, with the outlines as they stand."""
    if not result.geometry:
        return result.details["view"]
    if result.geometry.is_volume:
        view, places = result.details["view"], np.array(colours_of(result.objects, shared, colours), int)
        if not result.edits or "size" not in view:
            return view
        return view | {"outlines": outlines_png([(result.labels(), places)], result.geometry.blank(), view["size"])}
    objects, by_colour, marks = result.objects, defaultdict(list), region_marks(entry, result)
    for layer in layers:
        by_colour[layer.colour].append(layer.path)
    for colour, path in zip(colours_of(objects, shared, colours), result.paths(), strict=True):
        by_colour[colour].append(path)
    for colour, rings in ((MISSED, [mark["path"] for mark in marks]), (FALSE, map(_path, result.exclusions))):
        by_colour[colour] += rings
    paths = {css_colour(colour): "".join(parts) for colour, parts in by_colour.items() if parts}
    shape, labels = result.geometry.shape, [mark for mark in marks if mark["text"]]
    drawn = {"frame": shape[::-1], "paths": paths, "labels": labels, "objects": tooltips(objects, shape)}
    return result.details["view"] | drawn
