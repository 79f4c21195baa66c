"""People's corrections: a file to which each change is appended with its time, and in which nothing is ever changed."""

import itertools
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import JsonValue, ValidationError

from ..core.settings import Strict
from ..utils.errors import UserError
from .record import Record, now

JOURNAL_FILE = "journal.jsonl"
FIRST_ADDED_ID = 10**7
SIMILAR = "similar"
"""The action of an edit whose objects the model chose, by their likeness to a person's examples."""
_NUMBER = attrgetter("number")


class Shape(Strict):
    """An object that a correction adds.

    Attributes:
        id: unique in the folder.
        runs: its pixels, packed.
        path: its outline, for display.
        values: its row of ``objects.csv``, in the unit of the result that it corrects.
    """

    id: int
    runs: str
    path: str
    values: dict[str, float | int | str | None]


class Edit(Strict):
    """One change, stored by its effect, so that replaying it needs neither the model nor the image.

    Attributes:
        number: its place in the journal, from 1.
        action: what the person did, in a word or two.
        image: the key of what it changes; empty for all images.
        sha256: of that image's file.
        base: names the stored copy of the model's result that it refers to, if it refers to one.
        remove: the ids of the objects that it takes away.
        add: the objects that it adds.
        confirm: the ids of the objects that count whatever their size and confidence.
        kinds: by id, the class or the name of the colour that it gives an object.
        values: the settings that it changes.
        target: for ``undo`` and ``redo``, the number of the edit.
        spared: the keys of the images that were done, and which a change to all images therefore leaves alone.
        by_job: whether a command's sheet or settings made it. The page does not undo those.
        batch: for edits of several images that were made in one step, the number of the first.
    """

    number: int = 0
    time: str = ""
    action: str
    image: str = ""
    sha256: str = ""
    base: str = ""
    remove: list[int] = []
    add: list[Shape] = []
    confirm: list[int] = []
    kinds: dict[int, int | str] = {}
    values: dict[str, JsonValue] = {}
    target: int = 0
    spared: list[str] = []
    by_job: bool = False
    batch: int = 0


class Journal:
    """Reads and appends to a results folder's corrections. Several processes may do both.

    Attributes:
        edits: all that :meth:`refresh` has read, undone or not.
    """

    def __init__(self, results: Path) -> None:
        self._record = Record(results)
        self.path = self._record.path / JOURNAL_FILE
        self.edits: list[Edit] = []
        self._read_bytes, self._added = 0, 0
        self._by_image: dict[str, list[Edit]] = {}
        self._by_action: dict[str, list[Edit]] = {}
        self._with_values: list[Edit] = []
        self._steps: dict[int, list[Edit]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Read what was appended since the last time. A line that a crash cut short was never confirmed."""
        if not self.path.is_file() or self.path.stat().st_size == self._read_bytes:
            return
        with self.path.open("rb") as file:
            file.seek(self._read_bytes)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                try:
                    self._note(Edit.model_validate(json.loads(line)))
                except (ValueError, ValidationError) as error:
                    raise UserError(
                        f"Line {len(self.edits) + 1} of {self.path} is damaged; restore the file."
                    ) from error
                self._read_bytes += len(line)

    def _note(self, edit: Edit) -> None:
        self.edits.append(edit)
        self._added += len(edit.add)
        if edit.target:
            self._steps.setdefault(edit.target, []).append(edit)
        else:
            self._by_image.setdefault(edit.image, []).append(edit)
            self._by_action.setdefault(edit.action, []).append(edit)
            self._with_values += [edit] * bool(edit.values)

    @property
    def next_id(self) -> int:
        """The first id that no added object has had."""
        return FIRST_ADDED_ID + self._added

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Be the only writer, with all earlier edits read.

        Yields:
            Once, while the journal is locked.
        """
        with FileLock(self.path.with_name(f".{JOURNAL_FILE}.lock")):
            self.refresh()
            yield

    def append(self, **content: Any) -> Edit:
        """Put an edit on the disk, within :meth:`changing`.

        Args:
            content: the fields of an :class:`Edit`.

        Returns:
            The edit, with its number and time.
        """
        return self.append_batch([content])[0]

    def append_batch(self, contents: Sequence[Mapping[str, Any]]) -> list[Edit]:
        """Put the edits of one step on the disk together, within :meth:`changing`.

        Args:
            contents: the fields of each :class:`Edit`.

        Returns:
            The edits, with their numbers and time.
        """
        first, time = len(self.edits) + 1, now()
        batch = first if len(contents) > 1 else 0
        edits = [Edit(number=number, time=time, batch=batch, **each) for number, each in enumerate(contents, first)]
        self._record.upgrade()
        with self.path.open("ab") as file:
            file.truncate(self._read_bytes)
            file.writelines(json.dumps(edit.model_dump(exclude_defaults=True)).encode() + b"\n" for edit in edits)
            file.flush()
            os.fsync(file.fileno())
        self.refresh()
        return edits

    def batch_of(self, edit: Edit) -> list[Edit]:
        """List the edits that were made in one step with an edit.

        Args:
            edit: one of ``edits``.

        Returns:
            The edits in their order, that one included.
        """
        later = self.edits[edit.batch - 1 :] if edit.batch else [edit]
        return list(itertools.takewhile(lambda each: each.batch == edit.batch, later))

    def with_actions(self, actions: Collection[str]) -> list[Edit]:
        """List the edits of some kinds, without going through all others.

        Args:
            actions: their actions.

        Returns:
            The edits in their order, undone or not.
        """
        return sorted((edit for each in actions for edit in self._by_action.get(each, ())), key=_NUMBER)

    def concerning(self, image: str) -> list[Edit]:
        """List an image's own edits, and those to all images that reached it.

        Args:
            image: an image's key, or empty for only the edits to all images.

        Returns:
            The edits in their order, undone or not.
        """
        own = self._by_image.get(image, []) if image else []
        shared = [edit for edit in self._by_image.get("", []) if image not in edit.spared]
        return sorted(own + shared, key=_NUMBER) if shared else own.copy()

    def in_force(self, image: str | None = None) -> list[Edit]:
        """List the edits :meth:`concerning` an image that are not undone for it.

        Args:
            image: an image's key, or ``None`` for those edits of the whole folder that set ``values``.

        Returns:
            The edits in their order.
        """
        edits = self._with_values if image is None else self.concerning(image)
        return [edit for edit in edits if edit.number not in self._steps or not self._undone_at(edit, image)]

    def to_undo(self, edits: Sequence[Edit], image: str | None = None) -> Edit | None:
        """Find what an undo would take back.

        Args:
            edits: the edits to choose from, in their order.
            image: an image's key, or ``None`` for the whole folder.

        Returns:
            The latest edit that is in force, if any.
        """
        return next((edit for edit in reversed(edits) if not self._undone_at(edit, image)), None)

    def to_redo(self, edits: Sequence[Edit], image: str | None = None) -> Edit | None:
        """Find what a redo would bring back.

        Args:
            edits: the edits to choose from, in their order.
            image: an image's key, or ``None`` for the whole folder.

        Returns:
            The edit that was undone last, unless another has been made since.
        """
        stepped = (edit for edit in edits if edit.number in self._steps)
        undone = [edit for edit in stepped if self._undone_at(edit, image) > edits[-1].number]
        return max(undone, key=lambda edit: self._undone_at(edit, image), default=None)

    def _undone_at(self, edit: Edit, image: str | None) -> int:
        steps = [step for step in self._steps.get(edit.number, ()) if image not in step.spared]
        return steps[-1].number if steps and steps[-1].action == "undo" else 0
