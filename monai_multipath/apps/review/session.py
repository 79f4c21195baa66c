"""One results folder under review: changing it, and keeping its files in step."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.notes import Note
from ...core.options import PredictOptions
from ...io.images.files import frames_in
from ...io.images.folders import find_images
from ...io.tables.headings import HeaderSearch, tidy
from ...io.tables.reading import find_table
from ...measure.filters import FILTER_NAMES
from ...migrations.results import add_geometry, lacks_geometry, migrate, needs_migration
from ...results.assays import sheet_edit
from ...results.condition_sheets import find_conditions
from ...results.corrected import SIZE_LIMITS
from ...results.current import CONDITIONS, DISCARD, TRACK
from ...results.folder import TABLES, ResultsFolder
from ...results.hashes import InputHashes
from ...results.inputs import hashed, planned_entries
from ...results.record import Entry, Shared, file_key
from ...results.tables import THRESHOLD
from ...utils.errors import UserError
from ...visualize import preview
from ..colonies.cfu.binding import sheet_values
from ..colonies.cfu.lines import Lines
from ..colonies.cfu.shared import PlateShared
from ..colonies.cfu.sheet import COLUMNS
from ..colonies.corrected import CorrectedPlate, too_numerous_key
from ..colonies.detection.dish import DISH_MM, Dish
from ..colonies.flags import OVERGROWN
from ..colonies.layout import PlateLayout, Vessel
from ..colonies.results import PlateResults
from ..reports.outputs import is_up_to_date, write_outputs
from .changes import Change
from .dividing import division_values, renamed_region, with_rim
from .editing import Editor, Effect
from .originals import Originals
from .stacks import StackEditor
from .typed_lines import moved_lines, plate_of_row, typed_line

# These change no object, so they hold for whatever a later job finds, and can be made for all images at once.
SETTINGS = ("filter", "divide", "sort", "threshold")
UPRIGHT = ((1, 0), (2, 1, 0))  # The axes of an image, and of a stack of such images.
OUT_OF_DATE = "The image has changed since it was shown, perhaps in another tab; look at it again."


def version_of(result: CorrectedPlate) -> str:
    """Name the model's objects that a result starts from.

    Args:
        result: the corrected result.

    Returns:
        A key that changes only when a job finds other objects.
    """
    return file_key(result.geometry.runs if result.geometry else result.entry.date)


class Review:
    """Applies a person's changes to a results folder. Each is on the disk when :meth:`apply` returns.

    The tables, the page, the labels and the outlines follow at :meth:`export`, which any later job also does.

    Args:
        path: a results folder of any released version, or a folder that is to become one.

    Attributes:
        current: the folder as it stands. Hold ``reading`` while you use it.
        writing: is held while this process writes the folder's files.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.originals = path, Originals(path)
        self.reading, self.writing = threading.RLock(), threading.Lock()
        self.current, folder = PlateResults(path), ResultsFolder(path)
        folder.read_hashes()
        if needs_migration(folder, self.current.record):
            with folder.opened():
                migrate(folder, self.current.record)
            self.current.refresh()
        if self.current.record.shared() is None and folder.was_written("metrics.json"):
            raise UserError(f"{path} holds the scores of evaluate; review takes the results of count or predict.")

        self._had_record = self.current.record.shared() is not None

    def require_present(self) -> None:
        """Raise ``UserError`` if the folder has gone since it was opened."""
        if self._had_record and not self.current.record.path.is_dir():
            raise UserError(
                f"The folder {self.path} was moved, renamed or removed. Put it back, or open it where it is now."
            )

    def shared(self) -> PlateShared:
        """Read what the images share.

        Returns:
            That, as it stands.

        Raises:
            UserError: if there are no results yet.
        """
        self.require_present()
        shared = self.current.shared()
        if shared is None:
            raise UserError("There are no results yet; add some images first.")
        self._had_record = True
        return shared

    def lines(self) -> Lines:
        """Replay the sheets and the typed lines.

        Returns:
            The plates' lines, with each image named by its key.
        """
        return self.current.lines(self.current.record.shared() or self.shared())

    def result(self, name: str) -> CorrectedPlate:
        """Read an image's result. One from an earlier format first gets what correcting needs.

        Args:
            name: the image's name.

        Returns:
            The result with its corrections.

        Raises:
            UserError: if the image has no result.
        """
        with self.reading:
            entry = self._stored(name)
            if entry.method is None:
                raise UserError(entry.error)
            result = self.current.corrected(name)
            if lacks_geometry(result.entry, result.details):
                add_geometry(self.path, entry.key, self.shared(), self.originals.picture(entry))
                self.current.refresh()
                result = self.current.corrected(name)
            return result

    def apply(self, change: Change) -> None:
        """Make a change, and put it in the journal.

        Args:
            change: what the person did.

        Raises:
            UserError: if it cannot be made. Nothing has changed then.
        """
        journal, name = self.current.journal, change.image
        with self.reading:
            self.shared()
            with journal.changing():
                if change.action in ("undo", "redo"):
                    self._step(change)
                elif change.action == "rule":
                    journal.append(action="rule", values=self._rule(change))
                elif change.action == "control":
                    if change.control not in ("", *self.current.experiment().names):
                        raise UserError(f"The control '{change.control}' is none of the conditions.")
                    journal.append(action=CONDITIONS, values={"negative_control": change.control})
                elif change.action == TRACK:
                    journal.append(action=TRACK, values={TRACK: change.on})
                elif change.action == "sample":
                    entry, lines = self._stored(name), self.lines()
                    plate = plate_of_row(entry.key, change.region, lines)
                    journal.append(
                        action="sample", image=entry.key, values=typed_line(plate, name, change.cells, lines)
                    )
                elif change.action == DISCARD:
                    self._discard(self._stored(name), change.on)
                elif change.action in SETTINGS and not name:
                    self.current.refresh()
                    for each in [entry.name for entry in self.current.listed() if entry.method]:
                        self.result(each)
                    journal.append(action=change.action, values=_settings(change), spared=self._finished())
                else:
                    self._correct(change)

    def base_of(self, name: str, result: CorrectedPlate) -> str:
        """Find the copy of the model's result that a new edit of an image's objects refers to, or else store one.

        Args:
            name: the image's name.
            result: its result as it stands.

        Returns:
            The copy's key.
        """
        return self.current.base(name) or self.current.record.keep(result.entry, result.details)

    def begin(self, describe: Callable[[], Shared]) -> None:
        """Let a folder that has no images yet take those of a job.

        Args:
            describe: makes the job's description, and is called only if that is needed.
        """
        with self.reading:
            self.require_present()
            self.current.refresh()
            if not self.current.listed():
                folder = ResultsFolder(self.path)
                folder.read_hashes()
                folder.refuse_strangers(TABLES)
                self.current.record.save_shared(describe().carrying(self.current.record.shared()))

    def add_image(self, path: Path, name: str) -> dict[str, Entry]:
        """List a file's images as waiting, unless the folder knows them.

        Args:
            path: the file.
            name: the name that it came under.

        Returns:
            Their entries, by the names that they came under.
        """
        record, depth_is_time = self.current.record, self.shared().method.options.get("stack") == "frames"
        images = {name + found.removeprefix(path.name): source for found, source in find_images([path]).items()}
        inputs = hashed({given: frames_in(source, depth_is_time) for given, source in images.items()}, InputHashes())
        with self.reading, self.current.journal.changing():
            self.current.refresh()
            planned = planned_entries(inputs, self.current, preview, may_rename=False)
            stored = {entry.key: entry for entry in self.current.stored.values()}
            for entry in (entry for frames in planned.values() for entry in frames if entry.key in stored):
                if not stored[entry.key].method:
                    record.remove(entry.key)  # It is tried again.
                elif stored[entry.key].path != entry.path:
                    record.upgrade()
                    record.amend(stored[entry.key], path=entry.path, sha256=entry.sha256)
                if stored[entry.key] in self.current.discarded():
                    self._discard(entry, False)
            record.enlist(entry for frames in planned.values() for entry in frames)
            self.current.refresh()
        return {given: frames[0] for given, frames in planned.items()}

    def add_sheet(self, path: Path, given: Mapping[str, Entry] | None = None) -> list[Note]:
        """Take a sheet of samples or of conditions.

        Args:
            path: the sheet.
            given: the images that came with it, by name.

        Returns:
            Notes on what was left out of it.
        """
        with self.reading:
            self.shared()
            with self.current.journal.changing():
                self.current.refresh()
                if not _is_sheet_of_plates(path) and find_conditions(path):
                    return self._add_conditions(path, given or {})
                if values := sheet_values(path, self.current.listed(), given or {}, self.lines()):
                    self.current.journal.append(action="sheet", values=values)
                return next((sheet.notes for sheet in reversed(self.lines().sheets) if sheet.name == path.name), [])

    def _add_conditions(self, path: Path, given: Mapping[str, Entry]) -> list[Note]:
        current, shared = self.current, self.shared()
        has_regions = shared.is_plates or bool(shared.method.options.get("regions"))
        if values := sheet_edit(path, current, current.entries(), given, has_regions):
            current.journal.append(action=CONDITIONS, values=values)
        return current.experiment().sheets[-1].notes

    def export(self) -> list[str]:
        """Bring the folder's files up to date.

        Returns:
            What to say of files that a person has changed or has open.
        """
        folder = ResultsFolder(self.path)
        with self.writing:
            with self.reading:
                self.require_present()
                self.current.refresh()
                if is_up_to_date(self.current):
                    return []
            with folder.opened():
                write_outputs(folder)
        return folder.describe_diverted()

    def _stored(self, name: str) -> Entry:
        if name not in self.current.stored:
            self.current.refresh()
        if name not in self.current.stored:
            raise UserError(f"There is no image '{name}' in {self.path}.")
        return self.current.stored[name]

    def _finished(self) -> list[str]:
        """The keys of the images that are done."""
        return [entry.key for entry in self.current.counted_entries(self.shared()) if entry.row.get("reviewed")]

    def _discard(self, entry: Entry, on: bool) -> None:
        """A time series goes, and comes back, as a whole."""
        out = {each.key for each in self.current.discarded()}
        for frame in self.current.stored.values():
            if frame.image == entry.image and (frame.key in out) != on:
                self.current.journal.append(action=DISCARD, image=frame.key, values={"discarded": on})

    def _step(self, change: Change) -> None:
        journal, key = self.current.journal, self._stored(change.image).key if change.image else None
        find = journal.to_redo if change.action == "redo" else journal.to_undo
        edit = find(self.current.history(change.image), key)
        if edit is None:
            raise UserError(f"There is nothing to {change.action}.")
        spared = [each for each in self._finished() if each != key] if key and not edit.image else []
        # In another image, later changes may build on the batch's edit, which then stays as it is.
        names = {entry.key: entry.name for entry in self.current.stored.values()} if edit.batch else {}
        edits = [
            each
            for each in journal.batch_of(edit)
            if each is edit
            or (each.image in names and find(self.current.history(names[each.image]), each.image) is each)
        ]
        step = {"action": change.action, "spared": spared}
        journal.append_batch([step | {"image": each.image, "target": each.number} for each in edits])

    def _correct(self, change: Change) -> None:
        entry = self._stored(change.image)
        self.current.refresh_entry(change.image)
        result = self.result(change.image)
        if change.version not in ("", version_of(result)) or not set(change.ids) <= set(result.ids.tolist()):
            raise UserError(OUT_OF_DATE)
        if change.action == "done":
            effect: Effect = {"values": {"reviewed": change.on}}
        elif change.action == "too numerous":
            effect = {"values": self._too_numerous(entry, change)}
        elif not result.geometry and change.action != "threshold":
            raise UserError("This result can be looked at but not corrected.")
        elif change.action in ("divide", "exclude") and result.geometry and result.geometry.axes not in UPRIGHT:
            raise UserError("Areas can be marked only in a volume whose slices come first, as in a TIFF stack.")
        elif change.action == "divide" and not change.division:
            effect = {"values": division_values(result.layout, change.regions, change.points, change.region)}
        elif change.action in SETTINGS:
            effect = {"values": _settings(change)}
        elif change.action in ("remove", "confirm"):
            effect = {change.action: change.ids}
        else:
            effect = self._gesture(change, result)
        base = self.current.base(change.image) if change.action in SETTINGS else self.base_of(change.image, result)
        content = {"action": change.action, "image": entry.key, "sha256": entry.sha256, "base": base}
        self.current.journal.append(**content, **effect)

    def _too_numerous(self, entry: Entry, change: Change) -> dict[str, Any]:
        """The tick is the later word, so it takes the place of a count that was typed in."""
        lines = self.lines()
        line = lines.standing.get(plate := plate_of_row(entry.key, change.region, lines))
        is_overruled = line and line.is_counted and line.too_numerous != change.on
        return {too_numerous_key(change.region): change.on} | ({"uncounted": plate[1]} if is_overruled else {})

    def _gesture(self, change: Change, result: CorrectedPlate) -> Effect:
        assert result.geometry
        entry, shared, shape = self.current.stored[change.image], self.shared(), result.geometry.plane
        start = result, self.originals.picture(entry), self.current.journal.next_id
        editor = StackEditor(*start, change.slice) if result.geometry.is_volume else Editor(*start)
        if change.action == "rim":
            return self._rim(change, result, editor)
        kinds = list(shared.classes) or [1]
        if not change.points or (kind := change.kind or kinds[0]) not in kinds:
            raise UserError("Click or drag on the image, with one of its classes.")
        points = np.clip(change.points, 0, np.array(shape[::-1]) - 1e-3)
        if change.action == "add":
            if (points != change.points).any():
                raise UserError("That place is outside the image.")
            return editor.add(points[0].tolist(), kind, partial(self.originals.outline, entry, shared, result.layout))
        if change.action == "name":
            return editor.name(points, tidy(change.colour).lower() or (kind if len(kinds) > 1 else ""))
        if change.action == "merge":
            return editor.merge(points, change.ids)
        return editor.draw(points, kind) if change.action == "draw" else getattr(editor, change.action)(points)

    def _rim(self, change: Change, result: CorrectedPlate, editor: Editor) -> Effect:
        entry, shared, effect = self.current.stored[change.image], self.shared(), Effect()
        if not shared.is_plates:
            raise UserError("Only a plate has a rim.")
        vessels, moved, renamed = with_rim(
            result.layout, change.vessel, change.rim, result.options.get("dish_mm", DISH_MM)
        )
        if moved and editor.picture and _needs_recount(moved.dish, result):
            found = self.originals.count_within(entry, shared, moved.dish)
            assert isinstance(found.layout, PlateLayout)
            counted = _within_what_was_seen(found.layout.vessels[0], result)
            vessels = [counted if vessel is moved else vessel for vessel in vessels]
            effect = editor.recount(found, [vessel.dish for vessel in vessels if vessel is not counted])
            effect["values"] = {"recounted": list(moved.rim)}
        values = effect.get("values", {}) | {"vessels": [vessel.model_dump(mode="json") for vessel in vessels]}
        return effect | {"values": values | _following(result, renamed) | moved_lines(entry.key, renamed, self.lines())}

    def _rule(self, change: Change) -> dict[str, Any]:
        PredictOptions(countable=change.countable)
        if change.control not in ("", *(plating.sample for plating in self.shared().platings)):
            raise UserError(f"The control '{change.control}' is none of the samples.")
        return change.model_dump(mode="json", include={"rule", "countable", "control"})


def _is_sheet_of_plates(path: Path) -> bool:
    """Samples with a dilution or a volume are for CFU/mL, even if the sheet lacks other columns."""
    plated = {"dilution", "dilution factor", "volume"}
    return bool(
        find_table(path, HeaderSearch(COLUMNS, lambda found: "sample" in found and bool(found & plated), {}).find)
    )


def _following(result: CorrectedPlate, renamed: dict[str, str]) -> dict[str, Any]:
    """Keep what a person said of each dish with that dish when the dishes are numbered anew."""
    verdicts = {key: verdict for key, verdict in result.values.items() if key.startswith(too_numerous_key(""))}
    values: dict[str, Any] = dict.fromkeys(verdicts)
    for key, verdict in verdicts.items():
        region = renamed_region(key.removeprefix(too_numerous_key("")).strip(), renamed)
        if region is not None and verdict is not None:
            values[too_numerous_key(region)] = verdict
    if divisions := result.values.get("divisions"):
        values["divisions"] = {renamed[name]: each for name, each in divisions.items() if name in renamed}
    return values


def _within_what_was_seen(vessel: Vessel, result: CorrectedPlate) -> Vessel:
    """Agar that was not overgrown does not become so in a smaller rim, where the model merely sees it enlarged."""
    around = (Vessel(**each) for each in result.details["layout"]["vessels"])
    seen = next((each for each in around if each.dish.radius_at(*vessel.dish.outline().T).max() <= 1.02), None)
    if seen is None or OVERGROWN in seen.flags:
        return vessel
    return vessel.model_copy(update={"flags": [flag for flag in vessel.flags if flag != OVERGROWN]})


def _settings(change: Change) -> dict[str, Any]:
    if change.action == "threshold":
        return {f"{THRESHOLD}{change.channel}": change.threshold}
    if change.action == "divide":
        return {"division": change.division and change.division.model_dump(mode="json")}
    if change.action == "sort":
        if not change.examples:
            raise UserError("First give a few objects of each colour their name.")
        return {"colour_examples": change.examples}
    PredictOptions(least_diameter=change.least_diameter, largest_diameter=change.largest_diameter)
    limits = change.model_dump(include=set(FILTER_NAMES))
    return limits | {name: [limits[name], change.unit] for name in SIZE_LIMITS}


def _needs_recount(dish: Dish, result: CorrectedPlate) -> bool:
    """Whether the model never saw all of this dish, or saw it at a very different scale."""
    rims: list[Any] = [vessel["rim"] for vessel in result.details["layout"]["vessels"]]
    rims += [edit.values["recounted"] for edit in result.edits if "recounted" in edit.values]
    seen = [Vessel(rim=rim, is_box=dish.is_box).dish for rim in reversed(rims)]
    latest = next((each for each in seen if each.radius_at(*dish.centre) < 1), None)
    return not latest or bool(latest.radius_at(*dish.outline().T).max() > 1.02 or dish.diameter < 0.8 * latest.diameter)
