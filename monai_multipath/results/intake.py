"""Taking images and settings into a results folder, before anything is counted."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.notes import Note
from ..measure.intensities import parse_thresholds
from ..utils.errors import UserError
from ..utils.files import shortened_path
from .current import CurrentResults
from .folder import ResultsFolder
from .inputs import Input, Preview, files_of_entry, is_in_series, places_of_file, planned_entries
from .record import Entry, Method, Shared
from .tables import THRESHOLD

JobEdits = Sequence[tuple[str, dict[str, Any]]]
"""The actions and values that an application adds to the journal for a job."""
FilesOf = Callable[[Entry], Mapping[str, str]]
"""Names an entry's files in the results folder, by their kind."""
_PLACE = ("name", "given_name", "path", "file_set", "plate", "well", "site")


class Intake:
    """Works out what a job's inputs mean for a folder. Nothing changes until :meth:`store`.

    Hold the journal from before it is made until then.

    Args:
        current: the folder.
        inputs: the job's images.
        shared: describes the job.
        preview: draws an image as pages do.

    Attributes:
        planned: by each input's name, the entries that it has or is to have.
    """

    def __init__(self, current: CurrentResults, inputs: Sequence[Input], shared: Shared, preview: Preview) -> None:
        self.current, self.shared, self.earlier = current, shared, current.record.shared() or shared
        self.planned = planned_entries(inputs, current, preview)
        self._own = {entry.key: entry for frames in self.planned.values() for entry in frames}

    def refuse_mixing(self, files_of: FilesOf) -> None:
        """Check that the job's results can join the folder's.

        Args:
            files_of: names an entry's files.

        Raises:
            UserError: if the folder would hold results of two methods or count a file twice, or two images would
                share a file.
        """
        covered = {entry.image for entry in self._own.values()}
        others = [entry for entry in self.current.listed() if entry.key not in self._own]
        for entry in sorted(others, key=lambda entry: entry.name):
            if not entry.method or entry.image in covered:
                continue
            if changes := self.shared.method.differences_from(entry.method):
                raise UserError(
                    f"{self.current.record.path.parent} holds results that this job does not cover, such as "
                    f"{entry.name}, and {'; '.join(changes)}. Choose another folder, or give all of its images again."
                )
        self._refuse_regrouping(others, covered)
        everything = [*others, *self._own.values()]
        files = Counter(path.casefold() for entry in everything for path in files_of(entry).values())
        for entry in self._own.values():
            if shared_files := [path for path in files_of(entry).values() if files[path.casefold()] > 1]:
                raise UserError(f"Two images would share {shared_files[0]}; rename one.")

    def _refuse_regrouping(self, others: Sequence[Entry], covered: Collection[str]) -> None:
        """Files that are grouped anew would be counted twice, and part of a series would replace all of it."""
        owners = {file: entry for entry in self._own.values() for file in files_of_entry(entry)}
        for entry in (entry for entry in others if entry.method):
            files = files_of_entry(entry)
            is_cut_off = entry.image in covered and is_in_series(entry) and (entry.frame or 0) > 1 and files[0].exists()
            if is_cut_off or any(_grouping(owners[file]) != _grouping(entry) for file in files if file in owners):
                raise UserError(
                    f"{self.current.record.path.parent} holds a result for {entry.name}, from files that this job "
                    "groups in another way. Choose another folder, or give the files and the pattern as before; "
                    "--pattern none reads each file alone."
                )

    def store(
        self, folder: ResultsFolder, files_of: FilesOf, passed_over: Iterable[Note], edits: JobEdits = ()
    ) -> Shared:
        """List the images as waiting, give moved ones their new places, and add the job's edits to the journal.

        Args:
            folder: the open results folder.
            files_of: names an entry's files.
            passed_over: notes on the files that gave no image.
            edits: what an application makes of the job's options.

        Returns:
            What the images now have in common.
        """
        record, journal = self.current.record, self.current.journal
        shared = self.shared.carrying(self.earlier).model_copy(update={"passed_over": self._passed_over(passed_over)})
        overruled = _overruled(self.earlier.method, shared.method, {k for e in journal.in_force() for k in e.values})
        record.save_shared(shared)
        record.enlist(self._own.values())
        self._move(folder, files_of)
        for action, values in [*edits, *[("new settings", overruled)] * bool(overruled)]:
            journal.append(action=action, values=values, by_job=True)
        return shared

    def _passed_over(self, notes: Iterable[Note]) -> list[Note]:
        """An earlier job's note on a file lapses once that file is counted."""
        copies = [
            Note("dropped", f"{name}: the same image as {entry.image}, so it is counted once")
            for name, (entry, *_) in self.planned.items()
            if name not in (entry.image, entry.given_name) and entry.given_name
        ]
        earlier = [note for note in self.earlier.passed_over if note.text.partition(": ")[0] not in self.planned]
        return list(dict.fromkeys([*earlier, *notes, *copies]))

    def _move(self, folder: ResultsFolder, files_of: FilesOf) -> None:
        moves, changes = dict[str, str](), []
        for stored in self.current.stored.values():
            planned = self._own.get(stored.key)
            if not planned or not stored.method or stored.sha256 != planned.sha256:
                continue
            place = {field: getattr(planned, field) for field in _PLACE}
            if stored.name != planned.name:
                names = files_of(planned.model_copy(update={"files": stored.files}))
                own = {file: names[file.partition("/")[0]] for file in stored.files}
                moves, place = moves | own, place | {"files": list(own.values())}
                if stored.frame == 1:
                    folder.remove(shortened_path(f"labels/{stored.image}.tif"))
            changes += [(stored, place)] * (stored.model_copy(update=place) != stored)
        folder.rename(moves)
        for stored, place in changes:
            self.current.record.amend(stored, **place)


def _grouping(entry: Entry) -> tuple[list[Path], int | None]:
    """Describe an entry's files, and their place in a series of files."""
    return files_of_entry(entry), entry.frame if is_in_series(entry) else 1


def _overruled(earlier: Method, method: Method, set_in_page: set[str]) -> dict[str, None]:
    """Regions and thresholds that differ from the last job's take the place of the review page's."""
    options: Any = method.options
    changed = [name for name, value in options.items() if earlier.options.get(name) != value]
    keys = [f"{THRESHOLD}{channel}" for channel in parse_thresholds(options.get("positive", ()))] * (
        "positive" in changed
    )
    if (earlier.options.get("positive_in") == "ring") != (options.get("positive_in") == "ring"):
        keys += [key for key in set_in_page if key.startswith(THRESHOLD)]  # They were for another measurement.
    keys += ["division", "divisions"] * any("regions" in name for name in changed)
    keys += ["colour_examples"] * ("colours" in changed)
    return dict.fromkeys(key for key in keys if key in set_in_page)


def sweep(current: CurrentResults, folder: ResultsFolder, own: Iterable[Entry], needed: Collection[str]) -> None:
    """After a job, forget frames that an image is no longer taken as, and files without a result that have gone.

    Args:
        current: the folder's results.
        folder: the open results folder.
        own: the job's entries.
        needed: the keys of images that stay listed even if their files have gone.
    """
    planned = {entry.key: entry for entry in own}
    replaced = {e.image for e in current.stored.values() if e.key in planned and e.method and not e.error}
    contents, gone = {file: entry.sha256 for entry in planned.values() for file in files_of_entry(entry)}, []
    for entry in (entry for entry in current.stored.values() if entry.key not in planned):
        is_there = any(map(os.path.lexists, places_of_file(entry, folder.path)))
        is_there &= contents.get(Path(entry.path), entry.sha256) == entry.sha256
        if entry.image in replaced or (entry.path and not (entry.method or is_there or entry.key in needed)):
            gone.append(entry.key)
            current.record.remove(entry.key)
            for file in entry.files:
                folder.remove(file)
    current.record.enlist(without=gone)
