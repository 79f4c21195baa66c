"""Adding images to a results folder, and keeping each one's result as soon as it is done."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from .. import __version__
from ..apps.colonies.cfu.binding import job_edits
from ..apps.colonies.corrected import CorrectedPlate
from ..apps.colonies.results import PlateResults
from ..apps.reports import predictions as page
from ..apps.reports.outputs import CONDITION_FILES, write_outputs
from ..core.options import PredictOptions
from ..inference.detections import PredictedPart
from ..inference.predictor import Predictor
from ..inference.probabilities import Probabilities, write_probabilities
from ..io.annotations.writers import write_geojson, write_rois
from ..io.images.files import ImageSource, frames_in, label_file_name, write_labels
from ..io.images.folders import find_images
from ..measure.shapes import table_columns
from ..migrations.results import migrate, needs_migration
from ..results import tables
from ..results.assays import assay_edits
from ..results.corrected import Corrected
from ..results.folder import TABLES, ResultsFolder
from ..results.geometry import Geometry
from ..results.hashes import InputHashes
from ..results.inputs import hashed
from ..results.intake import Intake, sweep
from ..results.jobs import Item, method_of
from ..results.journal import Journal
from ..results.record import Entry, Record, Shared, frame_name, now
from ..results.remeasuring import details_of, measured_anew
from ..utils import ranks
from ..utils.errors import UserError
from ..utils.files import shortened_path
from ..utils.terminal import say, shell_word
from ..visualize import class_titles, preview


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
        self._current: PlateResults
        self._entries: dict[str, Entry] = {}
        self._at_path: dict[object, list[Entry]] = defaultdict(list)
        self._planned: dict[str, Entry] = {}
        self.failures: list[str] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Open the folder. On leaving, also by Ctrl-C, write the tables and the page from all that it holds.

        Yields:
            Once, while the images are counted.

        Raises:
            UserError: for images that failed, after the tables are written.
        """
        with self.folder.opened():
            self._current = PlateResults(self.folder.path)
            self.shared, self._planned = ranks.on_main(self._plan)
            self._current.refresh()
            self._entries = {entry.key: entry for entry in self._current.stored.values()}
            for entry in (entry for entry in self._entries.values() if entry.method):
                self._at_path[entry.path, entry.scene, entry.frame].append(entry)
            try:
                yield
            except KeyboardInterrupt:
                if ranks.world_size() == 1:
                    self._write_tables()
                say(f"\nStopped. What is done is in {self.folder.path}; the same command goes on from there.")
                raise
            shares = ranks.gather((self.failures, self.folder.diverted))
            self.folder.diverted = [name for _, diverted in shares for name in diverted]
            self.result = ranks.on_main(self._write_tables)
        if failures := [cause for failed, _ in shares for cause in failed]:
            raise UserError("\n".join(failures))

    def pending(self) -> Iterator[Item]:
        """List the work.

        Yields:
            This rank's items that have no result yet, or one from another model or version.
        """
        discarded = {entry.key for entry in self._current.discarded()}
        for item in ranks.my_share(self.items):
            planned = self._planned[item["name"]]
            if planned.key not in discarded and not self._is_done(self._entries[planned.key], planned):
                yield item

    def add(self, item: Item, parts: Iterable[PredictedPart]) -> None:
        """Turn an image's maps into objects, and store them.

        Args:
            item: one of the job's items.
            parts: the image's parts, with their maps.
        """
        planned, settings = self._planned[item["name"]], self.predictor.settings
        paths, probabilities = self._paths(planned), Probabilities(settings.classes)
        result, picture = self.predictor.gather(probabilities.of(parts) if "probabilities" in paths else parts)
        labels, objects = result.labels, result.objects
        if labels.ndim == 3 and paths.keys() & {"rois", "geojson"}:
            raise UserError(f"Cannot use {planned.name}: ROIs and GeoJSON are for 2D; try --stack max.")
        if self.shared.classes:
            values = tables.stored_class_values(settings)
            objects = objects | {"class": values[objects["class"]]}
            labels = values[result.classes] if settings.writes_classes else labels
        geometry = Geometry.of(result.labels, result.spacing, picture)
        axis: Literal["t", "z"] = item["frame_axis"]
        images, listed = max(len(self._entries), len(self._planned)), {c: v.tolist() for c, v in objects.items()}
        details = {
            "objects": listed,
            "view": page.view_of(result, picture, settings, images, with_outlines=not geometry or labels.ndim == 3),
            **details_of(result),
            "channel_names": picture.channel_names,
            "frame_axis": axis,
            "geometry": geometry and geometry.model_dump(),
        }
        where = picture.orientation, planned.frame, axis
        with self.folder.writing(paths["labels"]) as path:
            write_labels(path, labels, picture, item["image"].path)
        if "probabilities" in paths:
            with self.folder.writing(paths["probabilities"]) as path:
                write_probabilities(path, probabilities.planes)
        if "rois" in paths:
            with self.folder.writing(paths["rois"]) as path:
                write_rois(path, result.labels, *where)
        if "geojson" in paths:
            with self.folder.writing(paths["geojson"]) as path:
                write_geojson(path, result.labels, listed, result.unit, self.shared.classes, *where)
        row = tables.image_row(planned, result, picture.seconds, self.shared.count_columns)
        row, regions = tables.total_rows(
            row, objects, self.shared.count_columns, result.layout, coverage=result.coverage
        )
        files, stored = list(paths.values()), self._entries[planned.key]
        for name in sorted(set(stored.files) - set(files)):
            if self._is_same_result(stored, planned):
                files.append(name)
            else:
                self.folder.remove(name)  # Outlines of the earlier result would not match the new one.
        outcome = {"row": row, "regions": regions, "columns": list(objects), "channels": result.channels}
        entry = planned.model_copy(
            update=outcome | {"files": files, "notes": result.notes, "method": self.shared.method}
        )
        if kept := self._kept(entry):
            history = [edit for edit in self._current.history(entry.name) if edit.base == kept[0]]
            details["remeasured"] = measured_anew(kept[1], history, self.predictor, result, picture, self.shared)
        self._store(entry, details, remeasured=kept[0] if kept else "")
        for earlier in self._earlier_at_its_path(planned):
            if earlier.error:  # That was about the file which has now been counted.
                self.record.amend(earlier, error="")

    def fail(self, item: Item, cause: str) -> None:
        """Note why an image has no new result. An earlier one is kept.

        Args:
            item: one of the job's items.
            cause: the message for the user.
        """
        self.failures.append(cause)
        planned = self._planned[item["name"]]
        stored, cause = self._entries[planned.key], tables.without_folders(cause, planned)
        self.folder.require_present()
        in_sheets = stored.is_waiting and planned.key in self._current.in_sheets(self.shared)
        if stored.is_waiting and cause.startswith("Cannot read") and not in_sheets:
            stored = next(reversed(self._earlier_at_its_path(planned)), stored)  # Its file was damaged since.
        if not stored.method:
            self._store(planned, {}, error=cause)
            return
        self.record.amend(stored, error=f"{cause} The count is that of {stored.date}.")
        with Journal(self.folder.path).changing():
            self.record.enlist(without=[planned.key])

    def _earlier_at_its_path(self, planned: Entry) -> list[Entry]:
        entries = self._at_path.get((planned.path, planned.scene, planned.frame), [])
        return [entry for entry in entries if entry.key != planned.key]

    def _kept(self, entry: Entry) -> tuple[str, Corrected] | None:
        """The result that a person corrected, with its name, if its outlines can stand for this new one."""
        current = self._current
        current.stored[entry.name] = entry
        base = current.outlines_to_measure(entry.name)
        edits = [edit for edit in current.edits(entry.name) if edit.base in ("", base)]
        return (base, CorrectedPlate(*self.record.kept(base), edits)) if base else None

    def _store(self, planned: Entry, details: Mapping[str, Any], **outcome: Any) -> None:
        self.folder.require_present()
        self.record.save(planned.model_copy(update={"date": now(), "error": "", **outcome}), details)

    def _plan(self) -> tuple[Shared, dict[str, Entry]]:
        """Check all that could stop the job, before any result changes. Returns the state that every rank needs."""
        folder, options, all_series = self.folder, self.options, defaultdict(list)
        tables_written = [*TABLES, *["samples.csv"] * bool(options.plates), *["tracks/any"] * bool(options.track)]
        tables_written += CONDITION_FILES if options.conditions else ()
        folder.refuse_strangers([*tables_written, *self._paths(Entry(name="any", position=0)).values()])
        if needs_migration(folder, self.record):
            migrate(folder, self.record, self.shared)
        for item in self.items:
            all_series[item["series"]].append(item["image"])
        hashes = InputHashes(folder.path)
        inputs, current = hashed(all_series, hashes), self._current
        with current.journal.changing():
            current.refresh()
            intake = Intake(current, inputs, self.shared, preview)
            intake.refuse_mixing(self._paths)
            lines, has_regions = (
                current.lines(self.shared),
                bool(options.regions or self.predictor.settings.dish_pixels),
            )
            edits = assay_edits(intake, options, has_regions, {line.sample for line in lines.standing.values()})
            if not options.plates and options.control in current.experiment(*(values for _, values in edits)).names:
                options = replace(options, control=None)  # It is not for log reductions.
            edits += job_edits(intake, lines, options)
            notes = [note for item in self.items for note in item.get("notes", ())]
            shared = intake.store(folder, self._paths, notes, edits)
        hashes.save(folder.path)
        return shared, {frame_name(series, e.frame): e for series, frames in intake.planned.items() for e in frames}

    def _is_same_result(self, stored: Entry, planned: Entry) -> bool:
        alike = stored.method and not self.shared.method.differences_from(stored.method)
        return bool(alike and planned.sha256 and (stored.sha256, stored.version) == (planned.sha256, __version__))

    def _is_done(self, stored: Entry, planned: Entry) -> bool:
        wanted = self._paths(planned).values()
        has_files = all(name in stored.files and (self.folder.path / name).exists() for name in wanted)
        is_whole = has_files and not stored.error and self._current.is_measured(stored.name)
        return self._is_same_result(stored, planned) and is_whole

    def _paths(self, entry: Entry) -> dict[str, str]:
        """Name the files that the job writes for an entry, and those of other kinds that the entry has."""
        kinds = {file.partition("/")[0] for file in entry.files}
        name = f"{entry.image}.frames/{entry.frame:04d}" if entry.frame else entry.name
        files = {
            "labels": f"{name}.tif" if entry.frame else label_file_name(name, self.predictor.settings.spatial_dims)
        }
        files |= {"rois": f"{name}.zip"} if self.options.rois or "rois" in kinds else {}
        files |= {"geojson": f"{name}.geojson"} if self.options.geojson or "geojson" in kinds else {}
        if self.options.probabilities or "probabilities" in kinds:
            files["probabilities"] = f"{name}.tif"
        return {kind: shortened_path(f"{kind}/{file}") for kind, file in files.items()}

    def _write_tables(self) -> list[dict[str, Any]]:
        folder, record = self.folder, self.record
        folder.require_present()
        folder.read_hashes()
        current = self._current
        keys = {entry.key for entry in current.record.entries().values()}
        if record.shared() is None or any(entry.method and key not in keys for key, entry in self._entries.items()):
            raise UserError(f"{record.path} was removed while the job ran; run it again.")
        with current.journal.changing():
            current.refresh()
            sweep(current, folder, self._planned.values(), current.in_sheets(self.shared))
        rows, lines = write_outputs(folder, current)
        lines += [*folder.describe_diverted(), f"The results are in {folder.path}; open report.html to check them."]
        say("\n".join([*lines, f"To correct them, run: monai-multipath review {shell_word(str(folder.path))}"]))
        return rows


def shared_of(predictor: Predictor, config_edits: Mapping[str, Any] | None = None) -> Shared:
    """Describe what all of a predictor's results have in common.

    Args:
        predictor: the loaded model with its options.
        config_edits: how a bundle's config changes the predictions, for the record.

    Returns:
        The record's description of the job.
    """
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
    """Make an item of each frame of a time series. All have ``series``, which is the name that the item had."""
    frames = []
    for item in items:
        sources = frames_in(item["image"], depth_is_time)
        axis = "z" if depth_is_time and len(frames_in(replace(item["image"], frame=None))) == 1 else "t"
        own = {"series": item["name"], "frame_axis": axis}
        frames += [item | own | {"name": frame_name(item["name"], each.frame), "image": each} for each in sources]
    return frames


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
