"""One image's result with a person's corrections applied."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from skimage import measure

from ..core.notes import Note
from ..core.options import PredictorOptions
from ..measure.colours import like_examples
from ..measure.coverage import Coverage
from ..measure.filters import ObjectFilter
from ..measure.intensities import Channel, channel_of, mean_column, parse_thresholds, positives
from ..measure.nested import Contents
from ..measure.regions import Layout
from ..measure.segmentation import region_column
from ..measure.shapes import ObjectTable, places_of
from ..objects.runs import ID, unpacked
from ..utils.errors import counted
from .geometry import Geometry
from .journal import SIMILAR, Edit
from .record import Entry, flags_in, notes_in
from .tables import RANGE, THRESHOLD, in_order, total_rows

Replay = tuple[Entry, Mapping[str, Any], Sequence[Edit]]
"""The arguments of :class:`Corrected`."""
SIZE_LIMITS = ("least_diameter", "largest_diameter")
"""The limits of a filter that an edit holds with their unit. An empty unit stands for each image's own."""
EXPERIMENT_THRESHOLDS = "experiment_thresholds"
SETTLED_BY_REVIEW = ("uncertain count", "many doubtful objects")


class Corrected:
    """Replays edits on a model's result. An application subclasses it for edits of its own.

    Args:
        entry: the result that the edits refer to.
        details: its objects, layout and geometry, as the record holds them.
        edits: those in force, in their order.

    Attributes:
        geometry: the model's; without one, edits can only sort the objects as a whole.
        values: the settings that the edits have made.
        reviewed_at: when a person said that the image is right; empty if nobody has.
        shapes: the added objects that are still there, by id.
        kinds: by id, the class or the colour that a person gave an object.
        ids: of all objects that are there, counted or not.
        confirmed: for each of those, whether a person made or confirmed it.
    """

    layout_keys: tuple[str, ...] = ("division", "divisions")
    """The values of edits that change the regions."""

    def __init__(self, entry: Entry, details: Mapping[str, Any], edits: Sequence[Edit] = ()) -> None:
        self.entry, self.details, self.edits = entry, details, edits
        self.geometry = Geometry(**details["geometry"]) if details.get("geometry") else None
        self.values: dict[str, Any] = {}
        self.reviewed_at = ""
        removed, confirmed = {key for e in edits for key in e.remove}, {key for e in edits for key in e.confirm}
        self.shapes = {shape.id: shape for edit in edits for shape in edit.add if shape.id not in removed}
        self.kinds = {key: kind for edit in edits if edit.kinds for key, kind in edit.kinds.items()}
        for edit in (edit for edit in edits if edit.values):
            self.values = self._after(edit.values)
            if "reviewed" in edit.values:
                self.reviewed_at = edit.time if edit.values["reviewed"] else ""
        own = np.arange(1, len(details["objects"]["object"]) + 1)
        self._stays = ~np.isin(own, list(removed))
        self.ids = np.concatenate([own[self._stays], np.array(list(self.shapes), int)])
        self.confirmed = np.isin(self.ids, list(confirmed))

    @property
    def options(self) -> dict[str, Any]:
        """Those that the result was made with."""
        return self.entry.method.options if self.entry.method else {}

    @property
    def channels(self) -> list[int] | None:
        """Those that were segmented, counted from 1, if not all."""
        return self.entry.channels or self.options.get("channel")

    @cached_property
    def layout(self) -> Layout:
        """The image's regions, as the job or a person divided it."""
        return Layout(**{name: value for name, value in self._layout_fields().items() if name in Layout.model_fields})

    def _layout_fields(self) -> dict[str, Any]:
        own = {name: self.values[name] for name in ("division", "divisions") if self.values.get(name)}
        return self.details.get("layout", {"shape": (1, 1)}) | own

    def layout_under(self, latest: Layout, options: PredictorOptions) -> Layout:
        """Choose the layout in which a later job measures these outlines.

        Args:
            latest: the layout of that job's own result.
            options: that job's options.

        Returns:
            The layout, here the job's own.
        """
        return latest

    def _after(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The values after one more edit. Dividing the whole image replaces the divisions of single parts."""
        return {**self.values, **({"divisions": {}} if "division" in changes else {}), **changes}

    @property
    def exclusions(self) -> list[list[list[float]]]:
        """The areas in which nothing counts, each as points of x and y."""
        return self.values.get("exclusions", [])

    @property
    def unit(self) -> str:
        """The unit of the lengths."""
        return str(self.entry.row["unit"])

    @cached_property
    def filter(self) -> ObjectFilter:
        """Which objects count. A size that was set for all images applies to those that have its unit."""
        if self._is_spared_by_filters:
            return ObjectFilter()
        sizes = {name: self.values.get(name, (0, "")) for name in SIZE_LIMITS}
        return ObjectFilter.of(self.values | {n: size * (unit in ("", self.unit)) for n, (size, unit) in sizes.items()})

    @property
    def _is_spared_by_filters(self) -> bool:
        """Up to format 4 a filter, which had two limits, passed over a result without a geometry. Its count stands."""
        filters = [edit for edit in self.edits if edit.action == "filter"]
        return not self.geometry and not any(edit.by_job or "exclude_edge" in edit.values for edit in filters)

    @cached_property
    def contents(self) -> Contents:
        """The image's nuclei and foci."""
        return Contents.load(self.details.get("contents", {}), self.geometry.shape) if self.geometry else Contents()

    @cached_property
    def coverage(self) -> Coverage | None:
        """The covered area, without the objects that a person removed and with those that they added."""
        coverage = Coverage.load(self.details["coverage"]) if self.details.get("coverage") else None
        if not (coverage and self.geometry) or (self._stays.all() and not self.shapes):
            return coverage
        own = unpacked(self.geometry.runs)
        stays = self._stays[own[:, ID] - 1]
        return coverage.corrected(own[~stays], own[stays], self.runs[stays.sum() :])

    @property
    def in_ring(self) -> bool:
        """Whether objects are positive by the ring round them."""
        return self.options.get("positive_in") == "ring"

    @property
    def thresholds(self) -> dict[Channel, float]:
        """By channel, the brightness beyond which an object is positive: a person's, the experiment's or its own."""
        ranked = _thresholds_in(self.entry.row) | self._experiment_thresholds | self._chosen_thresholds
        return in_order({channel: value for channel, value in ranked.items() if value is not None})

    @property
    def _chosen_thresholds(self) -> dict[Channel, float]:
        return {c: value for c, value in _thresholds_in(self.values).items() if value is not None and self._has(c)}

    @property
    def _experiment_thresholds(self) -> dict[Channel, float | None]:
        """``None`` stands where the experiment has found none, so that no image uses its own."""
        settled, given = self.values.get(EXPERIMENT_THRESHOLDS, {}), parse_thresholds(self.options.get("positive", ()))
        found = {channel_of(channel): value for channel, value in settled.get("channels", {}).items()}
        return {channel: value for channel, value in found.items() if channel not in given and self._has(channel)}

    def _has(self, channel: Channel) -> bool:
        return mean_column(channel, self.in_ring) in self.details["objects"]

    @property
    def notes(self) -> list[Note]:
        """The result's notes, with those on thresholds as they stand."""
        chosen, shared = self._chosen_thresholds.keys(), self._experiment_thresholds
        settled = chosen | shared.keys()
        notes = [n for n in self.entry.notes if not n.threshold_channels or not settled >= set(n.threshold_channels)]
        own = {channel for note in self.entry.notes for channel in note.threshold_channels}
        source = self.values.get(EXPERIMENT_THRESHOLDS, {}).get("source")
        if found := [str(c) for c in shared if c not in chosen and shared[c] is not None]:
            notes.append(Note("assumed", f"took the threshold for channel {' and '.join(found)} from {source}"))
        if missing := [str(c) for c in shared if c not in chosen and shared[c] is None and c in own]:
            text = f"no positive share for channel {' and '.join(missing)}: no threshold follows from {source}"
            notes.append(Note("dropped", text))
        return notes + [Note("assumed", f"a person set the threshold for channel {channel}") for channel in chosen]

    @cached_property
    def table(self) -> dict[str, np.ndarray]:
        """The columns of ``objects.csv`` for ``ids``."""
        table = {}
        for column, values in self.details["objects"].items():
            own, unknown = np.array(values)[self._stays], "" if column.startswith(("colour", "region")) else np.nan
            added = [unknown if (v := shape.values.get(column)) is None else v for shape in self.shapes.values()]
            table[column] = np.array([*own.tolist(), *added]) if added else own
        if not self.edits:
            return table
        places = places_of(table)
        table = {column: values for column, values in self._rescaled(table).items() if column != "region"}
        table = {column: values for column, values in table.items() if not column.startswith("positive_")}
        table |= positives(table, self.thresholds, self.in_ring, self.details.get("dark_stains", ()))
        return table | region_column(self.layout, places, self.anchors) | self._sorted(table)

    @cached_property
    def anchors(self) -> np.ndarray:
        """Where the model found objects. A grid is fitted to these, so that no correction moves it."""
        return places_of(self.details["objects"])

    def _sorted(self, table: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The classes and the colour groups, after a person's examples and their word on single objects."""
        kinds = [self.kinds.get(key) for key in self.ids.tolist()]
        columns = {"class": table["class"].tolist()}
        if "colour" in table and ("colour_group" in table or self.values.get("colour_examples") or self.kinds):
            groups = table.get("colour_group", np.full(len(kinds), "")).astype(object)
            if (examples := self.values.get("colour_examples")) and (known := table["colour"] != "").any():
                groups[known] = like_examples(table["colour"][known].tolist(), list(examples), list(examples.values()))
            columns["colour_group"] = groups.tolist()
        for place, kind in enumerate(kinds):
            if kind is not None:
                columns["colour_group" if isinstance(kind, str) else "class"][place] = kind
        return {name: np.array(values) for name, values in columns.items() if name in table or any(values)}

    @cached_property
    def in_place(self) -> np.ndarray:
        """Which objects lie where a person lets them count."""
        return self._outside_exclusions(self.table["x"], self.table["y"])

    def _outside_exclusions(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        outside = np.ones(len(rows), bool)
        for area in self.exclusions if len(rows) else ():
            outside &= ~measure.points_in_poly(np.stack([columns, rows], 1) + 0.5, area)
        return outside

    def _rescaled(self, table: ObjectTable) -> ObjectTable:
        """The objects in :attr:`unit`, where an edit has changed the scale."""
        return table

    def _flags(self) -> list[str]:
        """The image's flags before any review."""
        return self.entry.flags

    @cached_property
    def region_numbers(self) -> np.ndarray:
        """For each object, the index of its region, or -1 if it lies in none."""
        return self.layout.divide(places_of(self.table), self.anchors)[1]

    @cached_property
    def counted(self) -> np.ndarray:
        """Which objects count."""
        return self.in_place & (self.confirmed | self.filter.keeps(self.table))

    @cached_property
    def objects(self) -> dict[str, list[Any]]:
        """The counted objects' columns, numbered from 1. One that a person made or confirmed has confidence 1."""
        if not self.edits:
            return self.details["objects"]
        table = self.table | {"confidence": np.where(self.confirmed, 1, self.table["confidence"])}
        objects = {column: values[self.counted].tolist() for column, values in table.items()}
        for column in ("class", "pixels", "touches_edge"):
            objects[column] = [int(value) for value in objects[column]]
        # Without a geometry the label image cannot follow, so the objects keep its ids.
        return objects | {"object": list(range(1, int(self.counted.sum()) + 1))} if self.geometry else objects

    @cached_property
    def runs(self) -> np.ndarray:
        """The pixels of all objects that are there, with their ``ids``."""
        assert self.geometry
        own = unpacked(self.geometry.runs)
        return np.concatenate([own[self._stays[own[:, ID] - 1]], *(unpacked(s.runs) for s in self.shapes.values())])

    def labels(self) -> np.ndarray:
        """Draw the counted objects.

        Returns:
            A label image with the numbers of :attr:`objects`.
        """
        assert self.geometry
        runs, numbers = self.runs.copy(), np.cumsum(self.counted) * self.counted
        runs[:, ID] = numbers[np.searchsorted(self.ids, runs[:, ID])]
        return self.geometry.labels(runs[runs[:, ID] > 0])

    def classes_of(self, labels: np.ndarray) -> np.ndarray:
        """Turn object ids into classes.

        Args:
            labels: what :meth:`labels` returned.

        Returns:
            Each pixel's class, with 0 for the background.
        """
        return np.array([0, *self.objects["class"]], np.int32)[labels]

    def paths(self) -> list[str]:
        """List the counted objects' outlines.

        Returns:
            An SVG path for each.
        """
        own = self.geometry.paths if self.geometry else []
        return [
            self.shapes[key].path if key in self.shapes else own[key - 1] for key in self.ids[self.counted].tolist()
        ]

    def rows(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Total the counted objects for ``counts.csv``.

        Returns:
            The image's row and its regions' rows, each with the model's own count.
        """
        layout, flags = self.layout, self._flags()
        whole: dict[str, Any] = {k: v for k, v in self.entry.row.items() if not k.startswith((THRESHOLD, "positive_"))}
        whole |= {"unit": self.unit, "flags": " | ".join(flags), "reviewed": self.reviewed_at}
        whole |= {f"{THRESHOLD}{channel}": value for channel, value in self.thresholds.items()}
        total, regions = total_rows(
            whole, self.objects, list(self.entry.row), layout, self.anchors, self.coverage, self.exclusions
        )
        found, touched = layout.divide(self.anchors)[1], self._touched_regions()
        added, removed = self._accepted_offers()
        total = _with_offers(total, added >= 0, removed >= 0)
        regions = [_with_offers(row, added == n, removed == n) for n, row in enumerate(regions)]
        regions = [
            self._judged(row, self.region_numbers == n, n in touched) | {"model_count": int((found == n).sum())}
            for n, row in enumerate(regions)
        ]
        is_touched = bool(touched) or any(row["counted_by"] != "model" for row in regions)
        total = self._judged(total, self.region_numbers >= 0, is_touched)
        return total | {"model_count": int((found >= 0).sum())}, regions

    def _accepted_offers(self) -> tuple[np.ndarray, np.ndarray]:
        """The regions of the objects that were added, and of those that were removed, for being like the examples."""
        edits = [edit for edit in self.edits if edit.action == SIMILAR]
        is_added = np.isin(self.ids, [shape.id for edit in edits for shape in edit.add]) & self.counted
        removed = self._places_of({key for edit in edits for key in edit.remove})
        return self.region_numbers[is_added], self.layout.divide(removed, self.anchors)[1]

    def _touched_regions(self) -> set[int]:
        """The indices of the regions in which a person changed an object. A setting is no such change, nor an offer."""
        places = np.vstack([self._places_changed_by(self.edits), places_of(self.table)[~self.in_place]])
        return set(self.layout.divide(places, self.anchors)[1].tolist()) - {-1}

    def _places_changed_by(self, edits: Sequence[Edit]) -> np.ndarray:
        by_hand = (edit for edit in edits if edit.action != SIMILAR)
        return self._places_of(
            {key for e in by_hand for key in (*e.remove, *e.confirm, *e.kinds, *(s.id for s in e.add))}
        )

    def _places_of(self, ids: set[int]) -> np.ndarray:
        own = self.details["objects"]
        places = [(own["y"][key - 1], own["x"][key - 1]) for key in ids if key <= len(own["object"])]
        places += [(s.values["y"], s.values["x"]) for edit in self.edits for s in edit.add if s.id in ids]
        return np.reshape(places, (-1, 2))

    def _judged(self, row: dict[str, Any], within: np.ndarray, is_touched: bool) -> dict[str, Any]:
        """Apply a review to a row, and say what was left out of the objects ``within`` it."""
        flags = [flag for flag in flags_in(row) if not (self.reviewed_at and flag in SETTLED_BY_REVIEW)]
        row = row | {"flags": " | ".join(flags)} | self._left_out(within, notes_in(row))
        by_person = is_touched or bool(self.reviewed_at)
        if by_person or row.get("filtered_out"):
            row |= {end: None for end in RANGE if end in row}
        return row | {"counted_by": "review" if by_person else "model"}

    def _left_out(self, within: np.ndarray, notes: list[str]) -> dict[str, Any]:
        cells = dict[str, Any](self.filter.limits)
        if cells:
            cells["filtered_out"] = int((within & self.in_place & ~self.counted).sum())
            shown = ", which the label image and the picture still show" * (not self.geometry)
            notes.append(f"{self.filter.in_words(self.unit)} left out {cells['filtered_out']:,}{shown}")
        elif self._is_spared_by_filters and (
            self.values.get("least_diameter", [0])[0] or self.values.get("least_confidence")
        ):
            notes.append("no filter applies, since there are too many objects to correct")
        for name in SIZE_LIMITS:
            size, unit = self.values.get(name, (0, ""))
            if size and unit not in ("", self.unit):
                notes.append(f"the {name.replace('_', ' ')} in {unit} does not apply to sizes in {self.unit}")
        if marked := int((within & ~self._outside_exclusions(self.table["x"], self.table["y"])).sum()):
            notes.append(f"left out {counted(marked, 'object')} in areas that a person marked")
        return cells | {"notes": " | ".join(notes)}


def _with_offers(row: dict[str, Any], added: np.ndarray, removed: np.ndarray) -> dict[str, Any]:
    """The model chose these objects, so the count is still its own. Its range no longer holds."""
    changes = [f"{verb} {each.sum():,}" for verb, each in (("added", added), ("removed", removed)) if each.any()]
    note = f"{' and '.join(changes)} by likeness to a person's examples" * bool(changes)
    return row | {"notes": note} | {end: None for end in RANGE if changes and end in row}


def _thresholds_in(values: Mapping[str, Any]) -> dict[Channel, Any]:
    return {channel_of(key.removeprefix(THRESHOLD)): v for key, v in values.items() if key.startswith(THRESHOLD)}
