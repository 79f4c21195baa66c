"""Adding images to a results folder, and keeping each one's result as soon as it is done."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from .. import __version__
from ..core import ranks
from ..core.errors import UserError, suggest
from ..core.files import shortened_path
from ..core.options import PredictOptions
from ..core.terminal import say
from ..data.folders import find_images
from ..data.images import ImageSource, frames_in, label_file_name, write_labels
from ..inference.predictor import Predictor, Seen
from ..objects.intensities import parse_thresholds
from ..objects.measuring import table_columns
from ..reports import predictions as page
from ..reports.drawing import class_titles, preview
from ..reports.outputs import write_outputs
from ..reports.shapes import write_geojson, write_rois
from ..results import tables
from ..results.current import CFU_SETTINGS, CurrentResults
from ..results.folder import ResultsFolder
from ..results.geometry import Geometry
from ..results.inputs import merged_platings, name_in_folder, path_of
from ..results.jobs import Item, method_of
from ..results.journal import Journal
from ..results.migration import migrate, needs_migration
from ..results.record import Entry, Record, Shared, frame_name, hash_of_input, now

TABLES = ("counts.csv", "objects.csv", "report.html", "run.json")
NOT_YET = "Not counted yet; run the command again."


class PredictionJob:
    """Adds images to a results folder. It skips those that the folder holds already, made in the same way.

    Args:
        items: each with the ``image``'s file, and perhaps a ``name``.
        predictor: makes the results.
        options: where the results go, and which files are written.
        config_edits: how a bundle's config changes the predictions, for the record.
    """

    def __init__(
        self,
        items: Sequence[Item],
        predictor: Predictor,
        options: PredictOptions,
        config_edits: Mapping[str, Any] | None = None,
    ) -> None:
        settings = predictor.settings
        if (options.rois or options.geojson) and settings.spatial_dims == 3:
            raise UserError("ROIs and GeoJSON are for 2D images; open the label volume instead.")
        self.predictor, self.options, self.items = (
            predictor,
            options,
            _frames(_named(items), predictor.stack == "frames"),
        )
        self.folder = ResultsFolder(options.output_dir or Path("results"))
        self.record = Record(self.folder.path)
        self.shared = shared_of(predictor, config_edits)
        self.result: list[dict[str, Any]] = []
        self._entries: dict[str, Entry] = {}
        self._planned: dict[str, Entry] = {}
        self._failures: list[str] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Open the folder. On leaving, also by Ctrl-C, write the tables and the page from all that it holds."""
        with self.folder.opened():
            self.shared, self._entries, self._planned = ranks.on_main(self._plan)
            try:
                yield
            except KeyboardInterrupt:
                if ranks.world_size() == 1:
                    self._write_tables()
                say(f"\nStopped. What is done is in {self.folder.path}; the same command goes on from there.")
                raise
            shares = ranks.gather((self._failures, self.folder.diverted))
            self.folder.diverted = [name for _, diverted in shares for name in diverted]
            self.result = ranks.on_main(self._write_tables)
        if failures := [cause for failed, _ in shares for cause in failed]:
            raise UserError("\n".join(failures))

    def pending(self) -> Iterator[Item]:
        """Yield this rank's items that have no result yet, or one from another file, model or version."""
        digest = lru_cache(1)(hash_of_input)  # A film's frames share their file.
        for item in ranks.my_share(self.items):
            planned = self._planned[item["name"]]
            planned = planned.model_copy(update={"sha256": digest(item["image"].path)})
            self._planned[item["name"]], stored = planned, self._entries.get(planned.name)
            if not (stored and self._is_done(stored, planned)):
                yield item
            elif stored.path != planned.path:
                self.record.save(stored.model_copy(update={"path": planned.path}), self.record.details(stored.name))

    def add(self, item: Item, parts: Iterable[Seen]) -> None:
        """Turn an image's maps into objects, and store them."""
        planned, settings = self._planned[item["name"]], self.predictor.settings
        result, picture = self.predictor.gather(parts)
        labels, objects, paths = result.labels, result.objects, self._paths(planned)
        if labels.ndim == 3 and len(paths) > 1:
            raise UserError(f"Cannot use {planned.name}: ROIs and GeoJSON are for 2D; try --stack max.")
        if self.shared.classes:
            values = tables.stored_class_values(settings)
            objects = objects | {"class": values[objects["class"]]}
            labels = values[result.classes] if settings.writes_classes else labels
        geometry = Geometry.of(result.labels, result.spacing, picture.orientation)
        images, listed = max(len(self._entries), len(self._planned)), {c: v.tolist() for c, v in objects.items()}
        details = {
            "objects": listed,
            "view": page.view_of(result, picture, settings, images, with_outlines=geometry is None),
            "layout": result.layout.model_dump(),
            "channel_names": picture.channel_names,
            "geometry": geometry and geometry.model_dump(),
        }
        with self.folder.writing(paths["labels"]) as path:
            write_labels(path, labels, picture, item["image"].path)
        if "rois" in paths:
            with self.folder.writing(paths["rois"]) as path:
                write_rois(path, result.labels, picture.orientation)
        if "geojson" in paths:
            with self.folder.writing(paths["geojson"]) as path:
                write_geojson(path, result.labels, listed, result.unit, self.shared.classes, picture.orientation)
        row = tables.image_row(planned, result, picture.seconds, self.shared.count_columns)
        row, regions = tables.tallied(row, objects, self.shared.count_columns, result.layout)
        files = list(paths.values())
        if stored := self._entries.get(planned.name):
            for name in sorted(set(stored.files) - set(files)):
                if self._is_same_result(stored, planned):
                    files.append(name)
                else:
                    self.folder.remove(name)  # Outlines of the earlier result would not match the new one.
        outcome = {
            "row": row,
            "regions": regions,
            "columns": list(objects),
            "channels": result.channels,
            "files": files,
        }
        self._store(planned, details, method=self.shared.method, **outcome)

    def fail(self, item: Item, cause: str) -> None:
        """Note why an image has no new result. An earlier one is kept."""
        self._failures.append(cause)
        planned = self._planned[item["name"]]
        stored = self._entries.get(planned.name)
        if stored and stored.method:
            kept = stored.model_copy(update={"error": f"{cause} The count is that of {stored.date}."})
            self.folder.require_present()
            self.record.save(kept, self.record.details(stored.name))
        else:
            self._store(planned, {}, error=cause)

    def _store(self, planned: Entry, details: Mapping[str, Any], **outcome: Any) -> None:
        self.folder.require_present()
        self.record.save(planned.model_copy(update={"date": now(), "error": "", **outcome}), details)

    def _plan(self) -> tuple[Shared, dict[str, Entry], dict[str, Entry]]:
        """Check all that could stop the job, before any result changes. Returns the state that every rank needs."""
        folder, record, options = self.folder, self.record, self.options
        inputs = {item["film"]: replace(item["image"], frame=None) for item in self.items}
        tables_written = [*TABLES, *["samples.csv"] * bool(options.plates)]
        folder.refuse_strangers([*tables_written, *self._paths(Entry(name="any", position=0)).values()])
        if needs_migration(folder, record):
            migrate(folder, record, self.shared)
        earlier, entries = record.shared() or self.shared, record.entries()
        names = name_in_folder(inputs, entries, record, preview)
        last, planned = max((entry.position for entry in entries.values()), default=-1), {}
        for number, item in enumerate(self.items, start=1):
            source = item["image"]
            name = frame_name(names[item["film"]], source.frame)
            place = {"path": path_of(source), "scene": source.scene, "frame": source.frame}
            position = entries[name].position if name in entries else last + number
            planned[item["name"]] = Entry(name=name, position=position, error=NOT_YET, **place)
        covered = set(names.values())
        self._refuse_mixing([entries[name] for name in sorted(entries) if entries[name].image not in covered])
        everything = entries | {entry.name: entry for entry in planned.values()}
        files = Counter(path.casefold() for entry in everything.values() for path in self._paths(entry).values())
        for entry in planned.values():
            if shared_files := [path for path in self._paths(entry).values() if files[path.casefold()] > 1]:
                raise UserError(f"Two images would share {shared_files[0]}; rename one.")
        platings = earlier.platings
        if options.plates:
            platings = merged_platings(options.plates, names, entries, platings)
            films = {entry.image for entry in planned.values() if entry.frame}
            if film := next((plating.image for plating in platings if plating.image in films), None):
                raise UserError(
                    f"The sheet names the film {film}; type the line for one of its frames in the review page."
                )
        given = {name: value for name, value in options.values().items() if name in CFU_SETTINGS and value}
        kept = {name: getattr(earlier, name) for name in (*CFU_SETTINGS, "earlier_samples")}
        shared = self.shared.model_copy(update=kept | given | {"platings": platings})
        if given:
            self._apply_cfu_settings(given, shared)
        self._overrule_the_page(earlier)
        record.save_shared(shared)
        return shared, entries, planned

    def _apply_cfu_settings(self, given: Mapping[str, Any], shared: Shared) -> None:
        """Refuse settings that have no samples, and let them take the place of those chosen in the review page."""
        current = CurrentResults(self.folder.path)
        typed = current.shared()
        samples = {plating.sample for plating in (*shared.platings, *(typed.platings if typed else ()))}
        if not samples:
            raise UserError(
                f"The {next(iter(given))} setting is for CFU/mL; give a sheet with --plates, or leave it out."
            )
        if (control := given.get("control")) and control not in samples:
            raise UserError(f"The control '{control}' is none of the samples{suggest(control, samples)}")
        chosen = {name for edit in current.journal.in_force("") for name in edit.values}
        if changed := [name for name in given if name in chosen and getattr(typed, name) != given[name]]:
            with current.journal.changing():
                current.journal.append(action="rule", values=shared.model_dump(mode="json", include=set(changed)))

    def _overrule_the_page(self, earlier: Shared) -> None:
        """Let regions and thresholds that differ from the last job's take the place of the review page's."""
        options, journal = self.predictor, Journal(self.folder.path)
        changed = [
            name for name, value in self.shared.method.options.items() if earlier.method.options.get(name) != value
        ]
        keys = [f"{tables.THRESHOLD}{channel}" for channel in parse_thresholds(options.positive or ())] * (
            "positive" in changed
        )
        keys += ["division"] * any("regions" in name for name in changed) + ["colour_examples"] * ("colours" in changed)
        if overruled := {key: None for edit in journal.in_force() for key in edit.values if key in keys}:
            with journal.changing():
                journal.append(action="new settings", values=overruled)

    def _refuse_mixing(self, others: Sequence[Entry]) -> None:
        for entry in others:
            if entry.method and (changes := self.shared.method.differences_from(entry.method)):
                raise UserError(
                    f"{self.folder.path} holds results that this job does not cover, such as {entry.name}, and "
                    f"{'; '.join(changes)}. Choose another folder, or give all of its images again."
                )

    def _is_same_result(self, stored: Entry, planned: Entry) -> bool:
        alike = stored.method and not self.shared.method.differences_from(stored.method)
        return bool(alike and planned.sha256 and (stored.sha256, stored.version) == (planned.sha256, __version__))

    def _is_done(self, stored: Entry, planned: Entry) -> bool:
        wanted = self._paths(stored).values()
        has_files = all(name in stored.files and (self.folder.path / name).exists() for name in wanted)
        return self._is_same_result(stored, planned) and has_files and not stored.error

    def _paths(self, entry: Entry) -> dict[str, str]:
        name = f"{entry.image}.frames/{entry.frame:04d}" if entry.frame else entry.name
        files = {
            "labels": f"{name}.tif" if entry.frame else label_file_name(name, self.predictor.settings.spatial_dims)
        }
        files |= {"rois": f"{name}.zip"} if self.options.rois else {}
        files |= {"geojson": f"{name}.geojson"} if self.options.geojson else {}
        return {kind: shortened_path(f"{kind}/{file}") for kind, file in files.items()}

    def _write_tables(self) -> list[dict[str, Any]]:
        folder, record = self.folder, self.record
        folder.require_present()
        folder.read_hashes()
        stored, own = record.entries(), {entry.name: entry for entry in self._planned.values()}
        if record.shared() is None or any(entry.method and name not in stored for name, entry in self._entries.items()):
            raise UserError(f"{record.path} was removed while the job ran; run it again.")
        replaced = {entry.image for name, entry in stored.items() if name in own and entry.method and not entry.error}
        for name, entry in stored.items():
            # A bad file that its owner has since removed, or frames that a file no longer has.
            is_gone = not entry.method and entry.path and not os.path.lexists(entry.path)
            if name not in own and (is_gone or entry.image in replaced):
                record.remove(name)
                for file in entry.files:
                    folder.remove(file)
        rows, lines = write_outputs(folder, own.values())
        lines += [*folder.describe_diverted(), f"The results are in {folder.path}; open report.html to check them."]
        say("\n".join([*lines, f"To correct them, run: monai-multipath review {shlex.quote(str(folder.path))}"]))
        return rows


def shared_of(predictor: Predictor, config_edits: Mapping[str, Any] | None = None) -> Shared:
    """Describe what all of a predictor's results have in common."""
    settings = predictor.settings
    titles = class_titles(settings.class_values, settings.class_names)
    classes = dict(zip(tables.stored_class_values(settings)[1:].tolist(), titles, strict=True))
    return Shared(
        method=method_of(predictor, config_edits),
        models=[model.source for model in predictor.models],
        count_columns=tables.count_columns(settings),
        object_columns=table_columns(settings.spatial_dims),
        legend=page.legend_of(settings),
        classes=classes if settings.labels == "classes" or settings.classes > 2 else {},
        writes_classes=settings.writes_classes,
    )


def _frames(items: Sequence[Item], depth_is_time: bool) -> list[Item]:
    """Make an item of each frame of a film. All have ``film``, which is the name that the item had."""
    return [
        item | {"film": item["name"], "name": frame_name(item["name"], source.frame), "image": source}
        for item in items
        for source in frames_in(item["image"], depth_is_time)
    ]


def _named(items: Sequence[Item]) -> list[Item]:
    """Give a MONAI datalist's items, which hold only a path, the source and the name that ours have."""
    if not items:
        raise UserError("There are no images to predict.")
    bare = [Path(item["image"]) for item in items if not isinstance(item["image"], ImageSource)]
    found = defaultdict(list)
    for name, source in find_images(bare).items() if bare else ():
        found[os.path.abspath(source.path)].append({"name": name, "image": source})
    named: list[Item] = []
    for item in items:
        is_ours = isinstance(item["image"], ImageSource)
        named += [item] if is_ours else [item | scene for scene in found[os.path.abspath(item["image"])]]
    return named
