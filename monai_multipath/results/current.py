"""A results folder as it stands: the record with people's corrections applied."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..core.notes import Note
from ..measure.intensities import parse_thresholds
from .conditions import Experiment
from .corrected import Corrected, Replay
from .folder import refuse_links
from .journal import Edit, Journal
from .record import Entry, Record, Shared, flags_in, notes_in
from .remeasuring import is_measured_alike, with_measurements
from .tables import NOTHING_FOUND, OTHER_METHOD, THRESHOLD

STALE_CORRECTIONS = "the file changed since it was corrected"
OTHER_STACKING = "corrected with another setting for stacks"
DISCARD, CONDITIONS, TRACK = "discard", "conditions", "track"


class CurrentResults:
    """Reads a results folder, from which every table and page is then made.

    An image that a person has corrected keeps the outlines that they saw, whatever a later job finds in the same file.
    That job measures those outlines too.

    Args:
        folder: the results folder.

    Attributes:
        stored: the entries by name, as the model left them.
    """

    folder_actions: tuple[str, ...] = ()
    """The actions of an application that concern no image's objects."""
    verdicts: tuple[str, ...] = ("done",)
    """The actions that hold on to a result only until they are taken back."""

    def __init__(self, folder: Path) -> None:
        refuse_links(folder)
        self.record, self.journal = Record(folder), Journal(folder)
        self.stored: dict[str, Entry] = {}
        self._rows: dict[str, tuple[object, Entry]] = {}
        self._bases: dict[str, tuple[Entry, bool]] = {}
        self.refresh()

    @property
    def _of_folder(self) -> tuple[str, ...]:
        return CONDITIONS, TRACK, *self.folder_actions

    def refresh(self) -> None:
        """Read what has changed on the disk."""
        self.stored = self.record.entries()
        self.journal.refresh()

    def refresh_entry(self, name: str) -> None:
        """Read one image's entry anew, which is far quicker than reading all.

        Args:
            name: the image's name.
        """
        if name in self.stored and self.stored[name].method:
            self.stored[name] = self.record.entry(self.stored[name].key).model_copy(update={"name": name})

    def settings(self) -> dict[str, Any]:
        """Replay what was set for all images.

        Returns:
            The latest of each value.
        """
        return {name: value for edit in self.journal.in_force("") for name, value in edit.values.items()}

    def experiment(self, *more: Mapping[str, Any]) -> Experiment:
        """Replay the sheets of conditions.

        Args:
            more: the values of edits that are yet to be made.

        Returns:
            The conditions as they stand.
        """
        return Experiment.of([*(edit.values for edit in self.journal.in_force("") if edit.action == CONDITIONS), *more])

    def edits(self, name: str) -> list[Edit]:
        """List the edits in force for an image's objects and regions.

        Args:
            name: the image's name.

        Returns:
            The edits in their order.
        """
        return self._fitting(self.journal.in_force(self.stored[name].key), self.stored[name])

    def history(self, name: str) -> list[Edit]:
        """List what can be undone or redone.

        Args:
            name: an image's name, or empty for the actions that concern the folder.

        Returns:
            The edits in their order, undone or not.
        """
        if not name:
            return [edit for edit in self.journal.with_actions(self._of_folder) if not edit.by_job]
        entry = self.stored[name]
        return [edit for edit in self._fitting(self.journal.concerning(entry.key), entry) if not edit.by_job]

    def _fitting(self, edits: list[Edit], entry: Entry) -> list[Edit]:
        """An image's many edits are of a few sorts, each of which is judged once."""
        sorts = list(map(attrgetter("action", "sha256", "base"), edits))
        fits = {sort: self._fits(edit, entry) for sort, edit in dict(zip(sorts, edits, strict=True)).items()}
        return edits if all(fits.values()) else [edit for edit, sort in zip(edits, sorts, strict=True) if fits[sort]]

    def _fits(self, edit: Edit, entry: Entry) -> bool:
        """Whether an edit was made to this content, and to outlines that can stand for the latest result."""
        if edit.action in (*self._of_folder, DISCARD) or (entry.sha256 and edit.sha256 not in ("", entry.sha256)):
            return False
        if not edit.base or not entry.method:
            return True
        kept, has_outlines = self._base(edit.base)
        return kept.is_volume == entry.is_volume if has_outlines else kept.count == entry.count

    def _base(self, base: str) -> tuple[Entry, bool]:
        if base not in self._bases:
            entry, details = self.record.kept(base)
            self._bases[base] = entry, bool(details.get("geometry"))
        return self._bases[base]

    def base(self, name: str) -> str:
        """Find the copy of the model's result that an image's edits refer to.

        Args:
            name: the image's name.

        Returns:
            Its key for :meth:`Record.kept`, or an empty text if they hold on to none.
        """
        return self._held(self.edits(name))

    def _held(self, edits: Sequence[Edit]) -> str:
        overruled = set[str]()
        for edit in (edit for edit in reversed(edits) if edit.base and self._base(edit.base)[1]):
            if edit.action not in self.verdicts or any(v is True for k, v in edit.values.items() if k not in overruled):
                return edit.base
            overruled.update(edit.values)
        return ""

    def outlines_to_measure(self, name: str) -> str:
        """Find the kept result that an image has, or that an undo or a redo can bring back.

        Args:
            name: the image's name.

        Returns:
            Its key for :meth:`Record.kept`, or an empty text.
        """
        kept = [edit.base for edit in self.history(name) if edit.base and self._base(edit.base)[1]]
        return self.base(name) or next(reversed(kept), "")

    def is_measured(self, name: str) -> bool:
        """Tell whether an image's corrected outlines are up to date.

        Args:
            name: the image's name.

        Returns:
            Whether they were measured as its latest result was, or there are none.
        """
        base, latest = self.base(name), self.stored[name]
        return not base or latest.remeasured == base or is_measured_alike(self._base(base)[0], latest)

    def corrected(self, name: str) -> Corrected:
        """Apply its edits to an image.

        Args:
            name: an image that has a result.

        Returns:
            The corrected result.
        """
        return Corrected(*self._replay(name))

    def _replay(self, name: str) -> Replay:
        latest, edits = self.stored[name], self.edits(name)
        base = self._held(edits)
        if not base:
            return *self.record.read(latest.key), edits
        entry, details = self.record.kept(base)
        if latest.remeasured == base:
            return with_measurements(details, self.record.details(latest.key), edits)
        if latest.method and latest.method != entry.method:
            # A job of format version 3 measured nothing anew, but its regions and thresholds applied.
            options: Any = latest.method.options
            given = [f"{THRESHOLD}{channel}" for channel in parse_thresholds(options.get("positive", ()))]
            given = given if is_measured_alike(entry, latest) else []
            entry = entry.model_copy(update={"row": entry.row | {key: latest.row[key] for key in given}})
            if options.get("regions") and "layout" in details:
                details["layout"]["division"] = self.record.details(latest.key)["layout"]["division"]
        return entry, details, edits

    def discarded(self) -> list[Entry]:
        """List the images that a person has taken out of the results.

        Returns:
            Their stored entries.
        """
        verdicts = {edit.image: edit.values["discarded"] for edit in self.journal.with_actions([DISCARD])}
        return [entry for entry in self.stored.values() if verdicts.get(entry.key)]

    def listed(self) -> list[Entry]:
        """List the images that the tables have.

        Returns:
            Their stored entries, in order.
        """
        discarded = {entry.key for entry in self.discarded()}
        return [entry for entry in self.stored.values() if entry.key not in discarded]

    def shared(self) -> Shared | None:
        """Read what the images share.

        Returns:
            That, with a note on each image that a person removed, or ``None`` if the folder has no record.
        """
        shared = self.record.shared()
        notes = [Note("dropped", f"{entry.name}: removed by a person") for entry in self.discarded()]
        return shared and shared.model_copy(update={"passed_over": [*shared.passed_over, *notes]})

    def entries(self, only: str | None = None) -> list[Entry]:
        """List the entries in the tables' order, each with its rows as they stand.

        Args:
            only: the name of the one image to list, even if it was discarded.

        Returns:
            Copies of the stored entries.
        """
        listed = self.listed()
        firsts = {_content_of(entry): entry.name for entry in reversed(listed)}
        chosen = listed if only is None else [self.stored[only]]
        return [self._standing(entry, firsts.get(_content_of(entry), entry.name)) for entry in chosen]

    def _standing(self, entry: Entry, first_of_its_content: str) -> Entry:
        if not entry.method:
            return entry
        made = self.journal.in_force(entry.key)
        own = self._with_edits(entry, self._fitting(made, entry))
        made = [edit for edit in made if edit.base]
        flags = [*self._set_aside(entry, made), *[OTHER_METHOD] * (not self.is_measured(entry.name))] if made else []
        notes = [note.text for note in own.notes if not note.is_flag]
        notes += [f"the same image as {first_of_its_content}"] * (first_of_its_content != entry.name)
        own = own.model_copy(update={"row": _as_it_stands(own.row, flags, notes)})
        return with_regions(own, [_as_it_stands(row, flags, notes) for row in own.regions]) if own.regions else own

    def _set_aside(self, entry: Entry, made: Sequence[Edit]) -> list[str]:
        """Flag an image whose corrections are kept, but cannot apply to its latest result."""
        if any(self._fits(edit, entry) for edit in made):
            return []
        if made[-1].sha256 not in ("", entry.sha256):
            return [STALE_CORRECTIONS]
        return [OTHER_STACKING] * (self._base(made[-1].base)[0].is_volume != entry.is_volume)

    def _with_edits(self, entry: Entry, edits: Sequence[Edit]) -> Entry:
        total, *regions = (row | {"model_count": row["count"]} for row in (entry.row, *entry.regions))
        if not edits:
            return entry.model_copy(update={"row": total, "regions": regions})
        state = entry, [edit.number for edit in edits]
        if self._rows.get(entry.key, (None,))[0] != state:
            corrected = self.corrected(entry.name)
            own_total, own_regions = corrected.rows()
            # Where the regions are still the model's, its count is the latest one and not that of the kept result.
            is_redivided = any(corrected.values.get(key) for key in corrected.layout_keys)
            latest = {row.get("region"): {"model_count": row["count"]} for row in (total, *regions) if not is_redivided}
            total, *regions = (row | latest.get(row.get("region"), {}) for row in (own_total, *own_regions))
            changes = {"row": total, "regions": regions, "columns": list(corrected.objects), "notes": corrected.notes}
            self._rows[entry.key] = state, entry.model_copy(update=changes)
        return self._rows[entry.key][1]


def with_regions(entry: Entry, rows: list[dict[str, Any]]) -> Entry:
    """Replace the rows of an image's regions.

    Args:
        entry: an image that has regions.
        rows: a row for each region.

    Returns:
        A copy whose own row has the sum of their counts, and all of their flags.
    """
    flags = " | ".join(dict.fromkeys(flag for row in rows for flag in flags_in(row)))
    total = entry.row | {"count": sum(row["count"] for row in rows), "flags": flags}
    return entry.model_copy(update={"row": total, "regions": rows})


def _content_of(entry: Entry) -> object:
    return entry.sha256 or entry.key, entry.scene, entry.frame


def _as_it_stands(row: dict[str, Any], more_flags: Sequence[str], notes: Sequence[str]) -> dict[str, Any]:
    """Add the folder's flags and notes to a row, and flag a zero that nobody has confirmed."""
    flags = [*flags_in(row), *more_flags] + [NOTHING_FOUND] * (row["count"] == 0 and not row.get("reviewed"))
    return {"counted_by": "model"} | row | {"flags": " | ".join(flags), "notes": " | ".join([*notes, *notes_in(row)])}
