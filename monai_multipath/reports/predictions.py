"""What ``predict`` and ``count`` write."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.files import atomic_path, write_bytes
from ..core.settings import Settings
from ..data.images import label_file_name, write_labels
from ..data.masks import COLOUR_FLAG
from ..plates.bins import CLASS_NAMES, count_class
from ..plates.flags import OVERGROWN
from ..plates.sheet import Plating
from ..transforms.files import Item
from ..transforms.measure import DOUBTFUL_BELOW
from .drawing import DOUBTFUL, GOOD, MISSED
from .page import Section, card, size_bins, write_page
from .samples import sample_rows
from .shapes import write_geojson, write_rois
from .spool import Part, copy_parts, spool
from .tables import csv_bytes, table_bytes


@dataclass
class Entry:
    """What stays in memory of one image."""

    row: dict[str, Any]
    flags: list[str]
    card: Part
    objects: Part
    columns: list[str]
    sizes: Counter[int]


@dataclass
class PredictionReport:
    settings: Settings
    model_name: str
    names: Sequence[str]
    rois: bool = False
    geojson: bool = False
    sheet: Sequence[Plating] = ()
    countable: tuple[int, int] = (10, 300)

    def __post_init__(self) -> None:
        if (self.rois or self.geojson) and self.settings.spatial_dims == 3:
            raise UserError("ROIs and GeoJSON are for 2D images; open the label volume instead.")

    def files(self) -> list[str]:
        each = [path for name in self.names for path in self._paths(name).values()]
        if len(set(each)) < len(each):
            raise UserError(f"Two images would share {Counter(each).most_common(1)[0][0]}; rename one.")
        return ["counts.csv", "objects.csv", "report.html", *["samples.csv"] * bool(self.sheet), *each]

    def _paths(self, name: str) -> dict[str, str]:
        paths = {"labels": f"labels/{label_file_name(name, self.settings.spatial_dims)}"}
        paths |= {"rois": f"rois/{name}.zip"} if self.rois else {}
        return paths | ({"geojson": f"geojson/{name}.geojson"} if self.geojson else {})

    def add(self, item: Item, folder: Path) -> Entry:
        name, objects, table, unit, flags = (item[key] for key in ("name", "objects", "table", "unit", "flags"))
        paths, labels = self._paths(name), objects.labels
        if self.settings.labels == "classes":
            values = self.settings.class_values
            stored = np.array([0, *values]) if max(values) < COLOUR_FLAG else np.arange(len(values) + 1)
            labels, table = stored.astype(np.int32)[objects.class_map()], table | {"class": stored[table["class"]]}
        write_labels(folder / paths["labels"], labels, item["picture"], item["source"])
        if self.rois:
            write_rois(folder / paths["rois"], objects.labels)
        if self.geojson:
            write_geojson(folder / paths["geojson"], objects.labels, objects.confidence)
        rows = ((name, *row, unit) for row in zip(*(column.tolist() for column in table.values()), strict=True))
        row = self._totals(item, table)
        layers = [(objects.labels, np.where(table["confidence"] < DOUBTFUL_BELOW, DOUBTFUL, GOOD))]
        if item["dish"]:
            layers.insert(0, (_dish_mask(item), np.array([MISSED])))
        caption = (
            f"{row['count']} colonies, class {row['class']}" if self.settings.dish_pixels else f"{row['count']} objects"
        )
        html = card(name, caption, flags, item["picture"], layers, table, unit, len(self.names))
        return Entry(
            row, flags, spool(folder, html), spool(folder, csv_bytes(rows)), list(table), size_bins(table["diameter"])
        )

    def _totals(self, item: Item, table: Mapping[str, np.ndarray]) -> dict[str, Any]:
        count, size = len(table["object"]), "area" if "area" in table else "volume"
        row: dict[str, Any] = {"image": item["name"], "count": count}
        if self.settings.dish_pixels:
            row["class"] = CLASS_NAMES[-1 if OVERGROWN in item["flags"] else count_class(count)]
        if self.settings.classes > 2:
            classes = enumerate(self.settings.class_values, start=1)
            row |= {
                f"count_class_{v if v < COLOUR_FLAG else n}": int((item["objects"].classes == n).sum())
                for n, v in classes
            }
        return row | {
            "flags": " | ".join(item["flags"]),
            f"total_{size}": float(table[size].sum()),
            "mean_diameter": float(table["diameter"].mean()) if count else None,
            "unit": item["unit"],
            "error": "",
        }

    def finish(self, entries: Mapping[str, Entry], failures: Mapping[str, str], folder: Path) -> tuple[Any, str]:
        """Write the tables and the page. Returns the rows of ``counts.csv`` and a summary."""
        done = [entries[name] for name in self.names if name in entries]
        rows = [
            entries[n].row if n in entries else {"image": n, "count": None, "error": failures[n]} for n in self.names
        ]
        write_bytes(
            folder / "counts.csv", table_bytes(rows, first=list(done[0].row) if done else ["image", "count", "flags"])
        )
        with atomic_path(folder / "objects.csv") as partial, partial.open("wb") as file:
            file.write(csv_bytes([["image", *(done[0].columns if done else ()), "unit"]]))
            copy_parts((entry.objects for entry in done), file)
        total, flagged = sum(entry.row["count"] for entry in done), sum(bool(entry.flags) for entry in done)
        things = "colonies" if self.settings.dish_pixels else "objects"
        summary = f"The model {self.model_name} counted {total:,} {things} in {len(done)} images; {flagged} flagged."
        sections, lines = [], []
        if self.sheet:
            samples = sample_rows(self.sheet, {e.row["image"]: (e.row["count"], e.flags) for e in done}, self.countable)
            write_bytes(folder / "samples.csv", table_bytes(samples))
            shown = [{k: v for k, v in row.items() if k not in ("cfu_per_ml", "qualifier")} for row in samples]
            unlisted = sorted(set(self.names) - {plating.image for plating in self.sheet})
            note = f"Countable range {self.countable[0]} to {self.countable[1]}." + (
                f" Not in the sheet: {', '.join(unlisted)}." if unlisted else ""
            )
            sections.append(Section("CFU/mL", shown, note))
            lines = [
                f"{row['sample']}: {row['result'] or 'no result in'} CFU/mL{' (flagged)' * bool(row['flags'])}"
                for row in samples
            ] + [note]
        sizes: dict[str, Counter[int]] = defaultdict(Counter)
        for entry in done:
            sizes[entry.row["unit"]] += entry.sizes
        cards = [spool(folder, card(name, "has no count", [cause])) for name, cause in failures.items()] + [
            e.card for e in done
        ]
        legend = {GOOD: "counted", DOUBTFUL: "counted, but doubtful"} | (
            {MISSED: "dish"} if self.settings.dish_pixels else {}
        )
        write_page(folder / "report.html", f"Counted {things}", summary, cards, sections, legend, sizes)
        return rows, "\n".join([summary, *lines])


def _dish_mask(item: Item) -> np.ndarray:
    """At a size that suits a preview; layers are resized to fit."""
    rows, columns = (np.linspace(0, side - 1, min(side, 1200), dtype=np.float32) for side in item["picture"].shape)
    return (item["dish"].radius_at(rows[:, None], columns) < 1).astype(np.int8)
