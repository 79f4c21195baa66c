"""Writing into a results folder, never at the cost of a file that a person made or changed."""

import itertools
import json
import os
import re
import shutil
import stat
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path, PurePosixPath

from ..core.installed import refuse_inside_package
from ..io.annotations.provenance import MANIFEST, MANIFEST_COPY, written_files
from ..io.images.files import suffix_of
from ..io.images.folders import RESULTS_MARKER
from ..utils import ranks
from ..utils.errors import UserError
from ..utils.files import PARTIAL_PREFIX, atomic_path, locked, replace_patiently, sha256_of, write_json
from .record import RECORD_FOLDER, SHARED_FILE

JOURNALS = ".written-*.log"
STAGING = ".staging"
# Each command's own file. Their pages share a name, so two commands cannot share a folder.
SIGNATURES = ("counts.csv", "metrics.json")
TABLES = ("counts.csv", "objects.csv", "report.html", "run.json")
IMAGE_FOLDERS = ("labels", "rois", "geojson", "probabilities", "tracks")
UNKNOWN = "unknown"
"""Stands for the hash of a table that we wrote, in a folder that has lost its list."""
READER_SECONDS = 0.3  # A virus scanner lets go of a file in that time, and Excel does not.


def refuse_links(results: Path) -> None:
    """Refuse a folder whose own files would lead a write out of it, or a read into a pipe.

    Args:
        results: the results folder.

    Raises:
        UserError: if a hidden file or one of the record is a link or no plain file.
    """
    hidden = (path for pattern in (".written*", ".*lock", ".*.log", STAGING) for path in results.glob(pattern))
    record = results / RECORD_FOLDER
    for path in itertools.chain(hidden, [record], record.rglob("*")):
        try:
            mode = path.lstat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue  # It is not there yet, or a job has just removed it.
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or path.name.startswith(PARTIAL_PREFIX)):
            raise UserError(f"{path} is a link or no plain file, which a results folder never has; remove it.")


def require_inside(path: Path, results: Path) -> Path:
    """Check a folder that is to be written to.

    Args:
        path: the folder.
        results: the results folder.

    Returns:
        The same path.

    Raises:
        UserError: if a link or a name leads it out of the results folder.
    """
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(results)):
        raise UserError(f"{path} leads out of the results folder; put a plain folder in its place.")
    return path


def beside(name: str) -> str:
    """Name the file that takes our version when a person has changed the usual one.

    Args:
        name: a file's path within the folder.

    Returns:
        Such as ``counts.new.csv`` for ``counts.csv``.
    """
    cut = len(name) - len(suffix_of(Path(name)))
    return f"{name[:cut]}.new{name[cut:]}"


class ResultsFolder:
    """A folder in which we know our own files by their hashes.

    Attributes:
        path: the folder.
        diverted: the files that were left as they are, because a person changed them or has them open.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.diverted: list[str] = []
        self._hashes: dict[str, list[str]] = defaultdict(list)
        self._publishing = threading.Lock()

    @property
    def staging(self) -> Path:
        """A hidden folder for unfinished files, emptied by every job."""
        return self.path / STAGING

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Create the folder and be the only job in it.

        Yields:
            Once, while the folder is locked.
        """
        with ExitStack() as cleanup:

            def claim() -> None:
                refuse_inside_package(self.path)
                refuse_links(self.path)
                cleanup.enter_context(locked(self.path))
                shutil.rmtree(self.staging, ignore_errors=True)
                self.staging.mkdir()
                cleanup.callback(self._close)

            ranks.on_main(claim)
            self.read_hashes()
            self._mark_folders()
            yield

    def read_hashes(self) -> None:
        """Read which files are ours, those of other ranks and of a job that was killed included."""
        manifest = self.path / MANIFEST
        try:
            written = written_files(self.path)
            written += [(name, UNKNOWN) for name in (self._unlisted_tables() if not written else ())]
            for journal in sorted(self.path.glob(JOURNALS)):
                written += [json.loads(line) for line in journal.read_text().splitlines() if line.endswith("]")]
            self._hashes.clear()
            inside = self.path.resolve()
            leads_inside = cache(lambda name: (self.path / name).resolve().is_relative_to(inside))
            for name, digest in dict.fromkeys(map(tuple, written)):
                # Resolving is slow, and a plain file lies where its folder does.
                is_plain = os.path.basename(name) != ".." and not os.path.islink(os.path.join(self.path, name))
                if leads_inside(os.path.dirname(name) if is_plain else name):
                    self._hashes[name].append(digest)
        except (ValueError, TypeError) as error:
            raise UserError(f"{manifest} is damaged; choose another folder.") from error

    def _unlisted_tables(self) -> list[str]:
        """The tables of an earlier release's results that were copied without their hidden files."""
        page = self.path / "report.html"
        if not (self.path / RECORD_FOLDER / SHARED_FILE).is_file():
            has_tables = page.is_file() and (self.path / "objects.csv").is_file()
            if not has_tables or not re.search(rb'id="summary">The model .* counted', page.read_bytes()):
                return []
        return [name for name in (*TABLES, "samples.csv") if (self.path / name).is_file()]

    def _mark_folders(self) -> None:
        """Put back the hidden marks that keep predictions from being taken for images or labels."""
        ours = {name.partition("/")[0] for name in self._hashes}
        is_unlisted = any(hashes == [UNKNOWN] for hashes in self._hashes.values())
        for name in IMAGE_FOLDERS:
            if (name in ours or is_unlisted) and (self.path / name).is_dir():
                self._mark(name)

    def _mark(self, name: str) -> None:
        if not os.path.lexists(marker := require_inside(self.path / name, self.path) / RESULTS_MARKER):
            marker.touch()

    def require_present(self) -> None:
        """Raise ``UserError`` if the folder has gone since it was opened."""
        if not self.staging.is_dir():
            raise UserError(f"The results folder {self.path} was moved or removed while the job ran; run it again.")

    def was_written(self, name: str) -> bool:
        """Look a file up in the list of written files.

        Args:
            name: a file's path within the folder.

        Returns:
            Whether we ever wrote one of this name.
        """
        return name in self._hashes

    def is_ours(self, name: str) -> bool:
        """Check a file against its hash.

        Args:
            name: a file's path within the folder.

        Returns:
            Whether it is there just as we wrote it.
        """
        path = self.path / name
        return self.was_written(name) and path.is_file() and sha256_of(path) in self._hashes[name]

    def may_be_ours(self, name: str) -> bool:
        """Check a file in a folder that may have lost its list.

        Args:
            name: a file's path within the folder.

        Returns:
            Whether it is ours, or nothing is left to tell that a person changed it.
        """
        return self.is_ours(name) or (self._hashes.get(name) == [UNKNOWN] and (self.path / name).is_file())

    def refuse_strangers(self, names: Iterable[str]) -> None:
        """Check that a job's files have room in the folder.

        Args:
            names: the files that it will write.

        Raises:
            UserError: if they would go among another command's results or a person's own files.
        """
        names = list(names)
        for name in SIGNATURES:
            if name not in names and self.was_written(name) and (self.path / name).exists():
                raise UserError(f"{self.path} holds another command's results, such as {name}; choose another folder.")
        for part in {PurePosixPath(name).parts[0] for name in names if "/" in name}:
            inner = self.path / part
            is_ours = (inner / RESULTS_MARKER).exists() or any(name.startswith(f"{part}/") for name in self._hashes)
            if inner.is_dir() and any(inner.iterdir()) and not is_ours:
                raise UserError(f"{inner} holds other labels, which predictions must not join; choose another folder.")
        for name in names:
            if "/" not in name and (self.path / name).exists() and not self.was_written(name):
                raise UserError(f"{self.path / name} is not from an earlier run; move it, or choose another folder.")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Write a file whole or not at all. If a person has changed it, ours goes :func:`beside` theirs.

        Args:
            name: a file's path within the folder.

        Yields:
            A temporary path to write to.
        """
        self.require_present()
        partial = self.staging / f"{ranks.rank()}-{threading.get_ident()}{suffix_of(Path(name))}"
        try:
            yield partial
            self.publish(partial, name)
        except OSError as error:
            self.require_present()
            raise OSError(error.errno, f"Could not write {self.path / name}: {error.strerror or error}.") from error

    def publish(self, written: Path, name: str) -> None:
        """Move a finished file into place.

        Args:
            written: the temporary file.
            name: a file's path within the folder.
        """
        with written.open("rb+") as file:
            os.fsync(file.fileno())
        if "/" in name:
            require_inside((self.path / name).parent, self.path).mkdir(parents=True, exist_ok=True)
            self._mark(PurePosixPath(name).parts[0])
        with self._publishing:
            self._place(written, name)

    def _place(self, written: Path, name: str) -> None:
        if self._replace(written, name):
            self.remove(beside(name))
        elif self._replace(written, beside(name)):
            self.diverted.append(name)
        else:
            raise UserError(
                f"Both {name} and {beside(name)} in {self.path} were changed or are open in another program; "
                "close or rename them and run the command again, which has lost nothing."
            )

    def _replace(self, written: Path, name: str) -> bool:
        try:
            path, digest = self.path / name, sha256_of(written)
            if path.exists() and not (path.is_file() and sha256_of(path) in (digest, *self._hashes.get(name, ()))):
                return False
            # Noted first, so that a crash leaves no file of ours that looks like a person's.
            self._hashes[name].append(digest)
            if not (self.path / MANIFEST).exists():
                with atomic_path(self.path / MANIFEST, durable=False) as partial:
                    partial.write_text("[]")  # It marks the folder, so that no label is read from it.
            with (self.path / JOURNALS.replace("*", str(ranks.rank()))).open("a") as journal:
                journal.write(f"\n{json.dumps([name, self._hashes[name][-1]])}\n")
            replace_patiently(written, path, READER_SECONDS)
        except PermissionError:
            if not (self.path / name).exists():
                raise
            return False  # Excel locks a table that it has open.
        return True

    def remove(self, name: str) -> None:
        """Remove a file, but only if it is just as we wrote it.

        Args:
            name: a file's path within the folder.
        """
        if self.is_ours(name):
            try:
                (self.path / name).unlink()
            except PermissionError:
                self.diverted.append(name)

    def rename(self, names: Mapping[str, str]) -> None:
        """Rename those of our files that are unchanged.

        Args:
            names: the new name for each old one. Files may exchange their names.
        """
        waiting = {self.staging / f"moving-{n}": old for n, old in enumerate(names) if self.is_ours(old)}
        for path, old in waiting.items():
            replace_patiently(self.path / old, path)
        for path, old in waiting.items():
            self.publish(path, names[old])

    def describe_diverted(self) -> list[str]:
        """Say where our version went of each file that was left as it is.

        Returns:
            A sentence for each.
        """
        return [
            f"{name} was changed or is open in another program, so it was kept; the new one is {beside(name)}."
            for name in self.diverted
            if (self.path / beside(name)).exists()
        ]

    def _close(self) -> None:
        if not self.staging.is_dir():
            return
        self.read_hashes()
        current = []
        for name, hashes in self._hashes.items():
            if (self.path / name).is_file():
                found = sha256_of(self.path / name) if len(hashes) > 1 and os.access(self.path / name, os.R_OK) else ""
                current.append((name, found if found in hashes else hashes[-1]))
        if current:
            write_json(self.path / MANIFEST, current)
            if (self.path / RECORD_FOLDER / SHARED_FILE).is_file():
                write_json(self.path / MANIFEST_COPY, current)
        for journal in self.path.glob(JOURNALS):
            journal.unlink()
        shutil.rmtree(self.staging, ignore_errors=True)
