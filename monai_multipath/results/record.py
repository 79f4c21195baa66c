"""The stored results: one file for each image, and one for what they share."""

import glob
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, Literal

from pydantic import ConfigDict, JsonValue, ValidationError, field_validator, model_validator

from .. import __version__
from ..core.notes import Note
from ..core.options import differences
from ..core.settings import Strict
from ..io.images.files import FileSet
from ..measure.shapes import doubtful_below
from ..migrations.records import upgraded_entry, upgraded_shared
from ..utils.errors import UserError
from ..utils.files import write_bytes, write_json

RECORD_FOLDER = "record"
SHARED_FILE = "shared.json"
WAITING_FILE = "waiting.json"
KEPT_FOLDER = "kept"
FORMAT_VERSION = 5
"""The first results folders, which stored only their tables and their page, count as version 1."""
NOT_YET = "Not counted yet; run the command again."


def now() -> str:
    """Tell the time for the record.

    Returns:
        The local time in ISO format with its zone, to the second.
    """
    return datetime.now().astimezone().isoformat(timespec="seconds")


def file_key(name: str) -> str:
    """Turn any name into one that any file system takes.

    Args:
        name: any text.

    Returns:
        24 hexadecimal digits.
    """
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:24]


def frame_name(image: str, frame: int | None) -> str:
    """Name one frame of a time series.

    Args:
        image: the image's name.
        frame: counted from 1, or ``None`` for a single image.

    Returns:
        The entry's name.
    """
    return f"{image} frame {frame}" if frame else image


def flags_in(row: Mapping[str, Any]) -> list[str]:
    """Split a row's flags.

    Args:
        row: a row of ``counts.csv``.

    Returns:
        Their texts.
    """
    return [flag for flag in str(row.get("flags", "")).split(" | ") if flag]


def notes_in(row: Mapping[str, Any]) -> list[str]:
    """Split those of a row's notes that are no flags.

    Args:
        row: a row of ``counts.csv``.

    Returns:
        Their texts.
    """
    return [note for note in str(row.get("notes", "")).split(" | ") if note]


class Method(Strict):
    """What made a result. For one from format version 1, only the model's name is known.

    Attributes:
        model: the model's name.
        weights_sha256: one for each model of an ensemble.
        model_settings: likewise.
        options: those that change results.
    """

    model: str
    weights_sha256: list[str] = []
    model_settings: list[dict[str, JsonValue]] = []
    options: dict[str, JsonValue] = {}

    def differences_from(self, earlier: "Method") -> list[str]:
        """Describe what would make this method's numbers differ from those of an earlier one.

        Args:
            earlier: the method of a stored result.

        Returns:
            A phrase for each difference.
        """
        if self == earlier:
            return []
        other_model = f"the model was {earlier.model} and is now {self.model}"
        if not earlier.weights_sha256:
            return [other_model] * (earlier.model != self.model)
        if earlier.weights_sha256 != self.weights_sha256:
            return [other_model if earlier.model != self.model else f"the model {self.model} has other weights"]
        pairs = zip(earlier.model_settings, self.model_settings, strict=True)
        changed = [f"the model's {change}" for before, after in pairs for change in differences(before, after)]
        unset = dict.fromkeys([*earlier.options, *self.options])
        return changed + differences(unset | earlier.options, unset | self.options)


class Entry(Strict):
    """One image's result, without its objects and its picture, which :meth:`Record.details` reads.

    Attributes:
        name: unique in the folder. It is the image's, with the frame's number in a time series.
        key: what corrections and sheets know it by. It is the first name that it had, and never changes.
        given_name: the image's name among the inputs of its job, which other images may have had too.
        position: its place in the tables.
        path: where the image was; empty if that is not known.
        scene: which of the file's images it is, if the file holds several.
        frame: of a time series, counted from 1.
        plate: tells apart the plates of one job. It may be empty.
        well: such as ``B02``, if the file or its name states one.
        site: within that well.
        file_set: the image's files, if it has several.
        sha256: of the image's file.
        date: when the result was made.
        version: of the program that made it.
        method: the model and its options; absent if the image has no result.
        row: its line of ``counts.csv``, or the total of its regions' lines.
        regions: those lines, if it has regions.
        columns: of its objects.
        channels: those that were segmented, counted from 1, if not all.
        files: what was written for it, relative to the results folder.
        notes: what the steps left out, assumed or doubt.
        remeasured: names the corrected result whose outlines this job measured too.
        error: why the last attempt at the image failed.
    """

    name: str
    key: str = ""
    given_name: str = ""
    position: int
    path: str = ""
    scene: int | None = None
    frame: int | None = None
    plate: str = ""
    well: str = ""
    site: int | None = None
    file_set: FileSet | None = None
    sha256: str = ""
    date: str = ""
    version: str = __version__
    method: Method | None = None
    row: dict[str, JsonValue] = {}
    regions: list[dict[str, JsonValue]] = []
    columns: list[str] = []
    channels: list[int] | None = None
    files: list[str] = []
    notes: list[Note] = []
    remeasured: str = ""
    error: str = ""

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: list[str]) -> list[str]:
        if any(PurePath(name).anchor or ".." in PurePath(name).parts for name in files):
            raise ValueError("a file lies outside the results folder")
        return files

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: Any) -> Any:
        return upgraded_entry(content) if isinstance(content, dict) else content

    @property
    def image(self) -> str:
        """The image's name, which all frames of a time series share."""
        return self.name.removesuffix(frame_name("", self.frame))

    @property
    def is_waiting(self) -> bool:
        """Whether a job has listed the image and not yet reached it."""
        return self.error == NOT_YET

    @property
    def is_volume(self) -> bool:
        """Whether its objects have three axes."""
        return "total_volume" in self.row

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Its lines of ``counts.csv``."""
        return self.regions or [self.row]

    @property
    def count(self) -> int:
        """The number of objects, if the image has a result."""
        return int(str(self.row["count"]))

    @property
    def flags(self) -> list[str]:
        """The reasons to review the image."""
        return flags_in(self.row)


class Shared(Strict):
    """What a folder's images have in common. Further fields belong to an application, and are kept as they are.

    Attributes:
        method: that of the latest job.
        models: where its models were, or the names of shipped ones.
        count_columns: of ``counts.csv``.
        object_columns: of ``objects.csv``, between ``image`` and ``unit``.
        legend: what each colour of the outlines means, by its place in the palette.
        classes: their names by value, if the model has any.
        writes_classes: whether the label files hold those values, and not the objects' ids.
        passed_over: notes on the jobs' files that gave no image of their own.
    """

    model_config = ConfigDict(extra="allow")

    format_version: Literal[5] = 5
    method: Method
    models: list[str] = []
    count_columns: list[str]
    object_columns: list[str]
    legend: dict[int, str] = {}
    classes: dict[int, str] = {}
    writes_classes: bool = False
    passed_over: list[Note] = []

    def carrying(self, earlier: "Shared | None") -> "Shared":
        """Add to a job's description what the folder holds from before it.

        Args:
            earlier: what the folder has stored, if anything.

        Returns:
            A copy with the earlier notes on files, and the applications' fields.
        """
        carried = {"passed_over": earlier.passed_over, **(earlier.model_extra or {})} if earlier else {}
        return self.model_copy(update=carried)

    @property
    def doubtful_below(self) -> float:
        """The confidence under which an object is shown as doubtful."""
        settings: Any = self.method.model_settings
        return doubtful_below(settings[0]["thresholds"]["confidence"] if settings else 0)


class Record:
    """Reads and writes the ``record`` folder inside a results folder.

    An image's file has two lines of JSON: its :class:`Entry`, then its objects, picture and geometry. So listing the
    entries reads little, and memory does not grow with what the folder holds.

    Args:
        results: the results folder.
    """

    def __init__(self, results: Path) -> None:
        self.path = results / RECORD_FOLDER
        self._seen: dict[str, tuple[tuple[int, int], Entry | None]] = {}

    def shared(self) -> Shared | None:
        """Read what the images share.

        Returns:
            That, in today's format, or ``None`` if the folder has no record.

        Raises:
            UserError: if the file is damaged, or from a later release.
        """
        path = self.path / SHARED_FILE
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise UserError(f"{self.path.parent} was written by a later release; upgrade monai-multipath.")
            content = upgraded_shared(content, self._read_entries())
            return Shared.model_validate(content | {"format_version": FORMAT_VERSION})
        except (json.JSONDecodeError, ValidationError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged; choose another folder for the results.") from error

    def upgrade(self) -> None:
        """Mark the record as today's before anything new is stored, so that an earlier release refuses it."""
        path = self.path / SHARED_FILE
        if (shared := self.shared()) and json.loads(path.read_bytes())["format_version"] != FORMAT_VERSION:
            self.save_shared(shared)

    def save_shared(self, shared: Shared) -> None:
        """Store what the images share.

        Args:
            shared: what the folder's images have in common.
        """
        write_json(self.path / SHARED_FILE, shared.model_dump())

    def entries(self) -> dict[str, Entry]:
        """Read every image's entry, those that wait included.

        Returns:
            The entries by name, in the order of the tables.
        """
        by_key = {entry.key: entry for entry in (*self._waiting(), *self._read_entries())}
        found: dict[str, Entry] = {}
        for entry in sorted(by_key.values(), key=lambda entry: entry.position):
            while entry.name in found:  # A job was killed while two images exchanged their names.
                entry = entry.model_copy(update={"name": f"~{entry.name}"})
            found[entry.name] = entry
        return found

    def _waiting(self) -> list[Entry]:
        path = self.path / WAITING_FILE
        try:
            return [Entry.model_validate(each) for each in json.loads(path.read_bytes())]
        except FileNotFoundError:
            return []
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged; remove it, and give the images again.") from error

    def enlist(self, entries: Iterable[Entry] = (), without: Iterable[str] = ()) -> None:
        """List images that are yet to be counted, and strike off those that were. Hold the journal meanwhile.

        Args:
            entries: the images to add to the waiting list.
            without: the keys of images to take off it.
        """
        before, gone = self._waiting(), set(without)
        listed = {entry.key: entry for entry in (*before, *entries) if entry.key not in gone}
        waiting = [entry for key, entry in listed.items() if not self._file(key).exists()]
        if not waiting:
            (self.path / WAITING_FILE).unlink(missing_ok=True)
        elif waiting != before:
            self.upgrade()
            write_json(self.path / WAITING_FILE, [entry.model_dump(exclude_defaults=True) for entry in waiting])

    def _read_entries(self) -> Iterator[Entry]:
        # Plain strings, since making thousands of Path objects takes longer than asking the disk.
        for name in glob.glob("[0-9a-f]*.jsonl", root_dir=self.path):
            path = os.path.join(self.path, name)
            try:
                if self._seen.get(name, (None,))[0] != (revision := _revision(path)):
                    entry = _read_entry(Path(path))
                    # A copy that a syncing program made is passed over.
                    self._seen[name] = revision, entry if name == f"{file_key(entry.key)}.jsonl" else None
            except FileNotFoundError:
                continue  # A job has just removed it.
            except ValueError as error:
                raise UserError(f"{path} is damaged; remove it, and its image will be counted again.") from error
            if known := self._seen[name][1]:
                yield known

    def revision(self, key: str) -> tuple[int, int]:
        """Tell one state of an image's stored result from every other.

        Args:
            key: the image's key.

        Returns:
            A value that changes whenever the result is saved, and when the folder is copied.
        """
        return _revision(self._file(key))

    def entry(self, key: str) -> Entry:
        """Read one image's entry.

        Args:
            key: the image's key.

        Returns:
            The entry, without its details.
        """
        return _read_entry(self._file(key))

    def read(self, key: str) -> tuple[Entry, dict[str, Any]]:
        """Read an image's entry and details.

        Args:
            key: the image's key.

        Returns:
            The entry, and what :meth:`details` returns.
        """
        return _read(self._file(key))

    def details(self, key: str) -> dict[str, Any]:
        """Read an image's details.

        Args:
            key: the image's key.

        Returns:
            Its ``objects`` as lists by column, the ``view`` for pages, its ``layout`` and its ``geometry``.
        """
        return self.read(key)[1]

    def keep(self, entry: Entry, details: Mapping[str, Any]) -> str:
        """Store a copy of a result that no job will replace.

        Args:
            entry: the image's entry.
            details: its objects, view, layout and geometry.

        Returns:
            The copy's key.
        """
        content = _lines(entry, {name: value for name, value in details.items() if name != "remeasured"})
        key = hashlib.sha256(content).hexdigest()[:24]
        write_bytes(self.path / KEPT_FOLDER / f"{key}.jsonl", content)
        return key

    def kept(self, key: str) -> tuple[Entry, dict[str, Any]]:
        """Read what :meth:`keep` stored.

        Args:
            key: the copy's key.

        Returns:
            The entry and its details.
        """
        return _read(self.path / KEPT_FOLDER / f"{Path(key).name}.jsonl")

    def save(self, entry: Entry, details: Mapping[str, Any]) -> None:
        """Store one image's result, whole or not at all.

        Args:
            entry: the image's entry.
            details: its objects, view, layout and geometry.
        """
        write_bytes(self._file(entry.key), _lines(entry, details))

    def amend(self, entry: Entry, **changes: Any) -> Entry:
        """Change a stored entry, and keep its details.

        Args:
            entry: the image's entry.
            changes: new values of its fields.

        Returns:
            The changed entry.
        """
        self.save(entry := entry.model_copy(update=changes), self.details(entry.key))
        return entry

    def remove(self, key: str) -> None:
        """Forget an image's result.

        Args:
            key: the image's key.
        """
        self._file(key).unlink(missing_ok=True)

    def _file(self, key: str) -> Path:
        return self.path / f"{file_key(key)}.jsonl"


def _lines(entry: Entry, details: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(entry.model_dump())}\n{json.dumps(details)}\n".encode()


def _revision(path: Path | str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns


def _read_entry(path: Path) -> Entry:
    with path.open("rb") as file:
        entry = Entry.model_validate(json.loads(file.readline()))
    method = entry.method and _shared_method(json.dumps(vars(entry.method)))
    return entry.model_copy(update={"method": method})


@lru_cache(8)
def _shared_method(text: str) -> Method:
    """Thousands of frames have one method, which would otherwise be most of their entries' memory."""
    return Method.model_validate(json.loads(text))


def _read(path: Path) -> tuple[Entry, dict[str, Any]]:
    with path.open("rb") as file:
        entry, details = map(json.loads, file)
    return Entry.model_validate(entry), {"objects": {}, "view": {}} | details
