"""One image's result with a person's corrections applied."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from skimage import measure

from ..apps.colonies.detection.dish import DISH_MM, RIM_TOLERANCE
from ..apps.colonies.flags import NO_DISH, OVERGROWN
from ..core.notes import Note
from ..measure.colours import like_examples
from ..measure.intensities import mean_column, positives
from ..measure.regions import Layout
from ..measure.segmentation import region_column
from ..measure.shapes import places_of, rescaled
from ..objects.runs import ID, unpacked
from ..utils.errors import counted
from .geometry import Geometry
from .journal import Edit, Shape
from .layouts import DividedLayout, after_edit, dish_of, sized_like, too_numerous_key
from .record import Entry, flags_in
from .tables import RANGE, THRESHOLD, filter_in_words, plate_class, total_rows

SETTLED_BY_REVIEW = ("uncertain count", "many doubtful objects")


class Corrected:
    """Replays edits on a model's result.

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

    def __init__(self, entry: Entry, details: Mapping[str, Any], edits: Sequence[Edit] = ()) -> None:
        self.entry, self.details, self.edits = entry, details, edits
        self.geometry = Geometry(**details["geometry"]) if details.get("geometry") else None
        self.values: dict[str, Any] = {}
        self.reviewed_at, self.shapes, self.kinds = "", dict[int, Shape](), dict[int, int | str]()
        removed, confirmed, vessels = set[int](), set[int](), details.get("layout", {}).get("vessels", ())
        for edit in edits:
            removed.update(edit.remove)
            confirmed.update(edit.confirm)
            self.shapes |= {shape.id: shape for shape in edit.add}
            self.kinds |= edit.kinds
            self.values = after_edit(self.values, edit.values, vessels)
            if "reviewed" in edit.values:
                self.reviewed_at = edit.time if edit.values["reviewed"] else ""
        self.shapes = {key: shape for key, shape in self.shapes.items() if key not in removed}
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
    def layout(self) -> DividedLayout:
        """The dishes and their division, as the model found them or a person set them."""
        found = self.details.get("layout", {"shape": (1, 1)})
        own = {name: self.values[name] for name in ("vessels", "division", "divisions") if self.values.get(name)}
        layout = DividedLayout(**found | own)
        if "vessels" not in own:
            return layout
        vessels = sized_like(layout.vessels, Layout(**found).vessels, self.options.get("dish_mm", DISH_MM))
        return layout.model_copy(update={"vessels": vessels})

    @property
    def exclusions(self) -> list[list[list[float]]]:
        """The areas in which nothing counts, each as points of x and y."""
        return self.values.get("exclusions", [])

    @property
    def unit(self) -> str:
        """Of the lengths. A rim that a person drew gives millimetres."""
        return "mm" if self._is_scaled_by_rims else str(self.entry.row["unit"])

    @property
    def least_diameter(self) -> float:
        """A size that was set for all images applies to those that have its unit."""
        size, unit = self.values.get("least_diameter", (0, ""))
        return size if unit == self.unit else 0

    @property
    def in_ring(self) -> bool:
        """Whether objects are positive by the ring round them."""
        return self.options.get("positive_in") == "ring"

    @property
    def thresholds(self) -> dict[int, float]:
        """By channel, the brightness beyond which an object is positive."""
        own: Any = {int(k.removeprefix(THRESHOLD)): v for k, v in self.entry.row.items() if k.startswith(THRESHOLD)}
        return dict(sorted((own | self._chosen_thresholds).items()))

    @property
    def _chosen_thresholds(self) -> dict[int, float]:
        chosen = {int(k.removeprefix(THRESHOLD)): v for k, v in self.values.items() if k.startswith(THRESHOLD)}
        measured = self.details["objects"]
        return {
            n: value for n, value in chosen.items() if value is not None and mean_column(n, self.in_ring) in measured
        }

    @property
    def notes(self) -> list[Note]:
        """The result's notes, but for those on thresholds that a person has set since."""
        chosen = self._chosen_thresholds

        def is_overruled(note: Note) -> bool:
            named = set(map(int, re.findall(r"\d+", re.sub(r"\(.*?\)", "", note.text))))
            return "threshold" in note.text and bool(named) and named <= chosen.keys()

        own = [Note("assumed", f"a person set the threshold for channel {channel}") for channel in chosen]
        return [note for note in self.entry.notes if not is_overruled(note)] + own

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
        if self._is_scaled_by_rims or (len(self.layout.vessels) > 1 and self.unit == "mm"):
            table = rescaled(table, self.layout.millimetres_at(places))
        table = {column: values for column, values in table.items() if column != "region"}
        table |= positives(table, self.thresholds, self.in_ring, self.details.get("dark_stains", ()))
        return table | region_column(self.layout, places, self.drops) | self._sorted(table)

    @cached_property
    def drops(self) -> np.ndarray:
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
        """Which objects lie within the rims that a person set, and outside the excluded areas."""
        return self.allows(self.table["x"], self.table["y"], "vessels" in self.values)

    def allows(self, columns: np.ndarray, rows: np.ndarray, by_rims: bool = True) -> np.ndarray:
        """Tell of each place whether an object there would count."""
        inside = np.ones(len(rows), bool)
        if by_rims and self.layout.vessels:
            inside &= np.min([dish.radius_at(rows, columns) for dish in self.layout.frames()], axis=0) < RIM_TOLERANCE
        for area in self.exclusions if len(rows) else ():
            inside &= ~measure.points_in_poly(np.stack([columns, rows], 1) + 0.5, area)
        return inside

    @cached_property
    def region_numbers(self) -> np.ndarray:
        """For each object, the index of its region, or -1 if it lies in none."""
        return self.layout.divide(places_of(self.table), self.drops)[1]

    @cached_property
    def counted(self) -> np.ndarray:
        """Which objects count."""
        if not self.geometry:  # Its label image could not follow.
            return np.ones(len(self.ids), bool)
        large = self.table["diameter"] >= self.least_diameter
        sure = self.table["confidence"] >= self.values.get("least_confidence", 0)
        return self.in_place & (self.confirmed | (large & sure))

    @cached_property
    def objects(self) -> dict[str, list[Any]]:
        """The counted objects' columns, numbered from 1. One that a person made or confirmed has confidence 1."""
        if not self.edits:
            return self.details["objects"]
        table = self.table | {"confidence": np.where(self.confirmed, 1, self.table["confidence"])}
        objects = {column: values[self.counted].tolist() for column, values in table.items()}
        for column in ("class", "pixels", "touches_edge"):
            objects[column] = [int(value) for value in objects[column]]
        return objects | {"object": list(range(1, int(self.counted.sum()) + 1))}

    @cached_property
    def runs(self) -> np.ndarray:
        """The pixels of all objects that are there, with their ``ids``."""
        assert self.geometry
        own = unpacked(self.geometry.runs)
        return np.concatenate([own[self._stays[own[:, ID] - 1]], *(unpacked(s.runs) for s in self.shapes.values())])

    def labels(self) -> np.ndarray:
        """Draw the counted objects, with the numbers of :attr:`objects`."""
        assert self.geometry
        runs, numbers = self.runs.copy(), np.cumsum(self.counted) * self.counted
        runs[:, ID] = numbers[np.searchsorted(self.ids, runs[:, ID])]
        return self.geometry.labels(runs[runs[:, ID] > 0])

    def classes_of(self, labels: np.ndarray) -> np.ndarray:
        """Turn :meth:`labels` into each pixel's class."""
        return np.array([0, *self.objects["class"]], np.int32)[labels]

    def paths(self) -> list[str]:
        """List the counted objects' outlines."""
        own = self.geometry.paths if self.geometry else []
        return [
            self.shapes[key].path if key in self.shapes else own[key - 1] for key in self.ids[self.counted].tolist()
        ]

    def rows(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Make the image's row of ``counts.csv``, and its regions' rows with the model's count of each."""
        layout, flags = self.layout, self.entry.flags
        if "vessels" in self.values:
            flags = list(dict.fromkeys(flag for vessel in layout.vessels for flag in vessel.flags if flag != NO_DISH))
        whole = self.entry.row | {"unit": self.unit, "flags": " | ".join(flags), "reviewed": self.reviewed_at}
        whole |= {f"{THRESHOLD}{channel}": value for channel, value in self.thresholds.items()}
        total, regions = total_rows(whole, self.objects, list(self.entry.row), layout, self.drops)
        found, touched = layout.divide(self.drops)[1], self._touched_regions()
        regions = [
            self._judged(row, self.region_numbers == n, n in touched) | {"model_count": int((found == n).sum())}
            for n, row in enumerate(regions)
        ]
        is_touched = bool(touched) or any(row["counted_by"] != "model" for row in regions)
        total = self._judged(total, self.region_numbers >= 0, is_touched)
        return total | {"model_count": int((found >= 0).sum())}, regions

    def _touched_regions(self) -> set[int]:
        """The indices of the regions in which a person changed an object or the rim. A setting is no such change."""
        own, by_hand = self.details["objects"], [edit for edit in self.edits if edit.action != "rim"]
        ids = {key for e in by_hand for key in (*e.remove, *e.confirm, *e.kinds, *(shape.id for shape in e.add))}
        places = [(own["y"][key - 1], own["x"][key - 1]) for key in ids if key <= len(own["object"])]
        places += [(s.values["y"], s.values["x"]) for edit in self.edits for s in edit.add if s.id in ids]
        everywhere = np.vstack([np.reshape(places, (-1, 2)), places_of(self.table)[~self.in_place]])
        regions, found = self.layout.divide(everywhere, self.drops)
        if "vessels" not in self.values:
            return set(found.tolist()) - {-1}
        # The colonies of a dish that was removed lie nearest to another, which nobody touched.
        was_inside = np.arange(len(found)) < len(places)
        was_inside |= np.min([dish.radius_at(*everywhere.T) for dish in self.layout.frames()], axis=0) < RIM_TOLERANCE
        rims = {vessel.rim for vessel in Layout(**self.details["layout"]).vessels}
        moved = {n for n, region in enumerate(regions) if region.vessel and region.vessel.rim not in rims}
        return (set(found[was_inside].tolist()) | moved) - {-1}

    def _judged(self, row: dict[str, Any], within: np.ndarray, is_touched: bool) -> dict[str, Any]:
        """Apply to a row what a person has said of it, and say what was left out of the objects ``within`` it."""
        region = row.get("region", "")
        verdicts = (self.values.get(too_numerous_key(name)) for name in (region, dish_of(region), ""))
        verdict = next((each for each in verdicts if each is not None), None)
        settled = [*SETTLED_BY_REVIEW * bool(self.reviewed_at), *[OVERGROWN] * (verdict is not None)]
        flags = [flag for flag in flags_in(row) if flag not in settled] + [OVERGROWN] * bool(verdict)
        row = row | {"flags": " | ".join(flags)} | self._left_out(within)
        row |= {"class": plate_class(row["count"], flags)} if "class" in row else {}
        by_person = is_touched or bool(self.reviewed_at) or verdict is not None
        if by_person or row.get("filtered_out"):
            row |= {end: None for end in RANGE if end in row}
        return row | {"counted_by": "review" if by_person else "model"}

    def _left_out(self, within: np.ndarray) -> dict[str, Any]:
        filters = {"least_diameter": self.least_diameter, "least_confidence": self.values.get("least_confidence", 0)}
        cells: dict[str, Any] = {name: value for name, value in filters.items() if value}
        notes, asked = [], self.values.get("least_diameter", (0, ""))
        if cells and self.geometry:
            cells["filtered_out"] = int((within & self.in_place & ~self.counted).sum())
            notes.append(f"{filter_in_words(cells | {'unit': self.unit})} left out {cells['filtered_out']:,}")
        elif cells:
            cells, notes = {}, ["no filter applies, since there are too many objects to correct"]
        if asked[0] and not self.least_diameter:
            notes.append(f"the least diameter in {asked[1]} does not apply to sizes in {self.unit}")
        if marked := int((within & ~self.allows(self.table["x"], self.table["y"], by_rims=False)).sum()):
            notes.append(f"left out {counted(marked, 'object')} in areas that a person marked")
        return cells | {"notes": " | ".join(notes)}

    @property
    def _is_scaled_by_rims(self) -> bool:
        return "vessels" in self.values and not self.options.get("pixel_size")
