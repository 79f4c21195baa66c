"""Atomic writes, folder locks, hashes and file names."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .errors import UserError

PARTIAL_PREFIX = ".partial-"
LONGEST_NAME = 240  # In bytes. File systems allow 255, and this leaves room for a second suffix.
KEPT_ENDING = 12
PATIENCE = 2  # Seconds. The review page holds a folder for about that long whenever it writes the tables.


class FolderBusyError(UserError):
    """Another process is writing to the folder."""


def shortened(name: str) -> str:
    """Shorten a file name that is too long for a file system, keeping its start and its suffixes.

    Args:
        name: one component of a path.

    Returns:
        A name of at most ``LONGEST_NAME`` bytes. Different names stay different.
    """
    if len(os.fsencode(name)) <= LONGEST_NAME:
        return name
    ending = f"~{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}~{name[-KEPT_ENDING:]}"
    while len(os.fsencode(name + ending)) > LONGEST_NAME:
        name = name[:-1]
    return name + ending


def shortened_path(path: str) -> str:
    """Apply :func:`shortened` to each component of a path.

    Args:
        path: with forward slashes.

    Returns:
        The shortened path.
    """
    return "/".join(map(shortened, path.split("/")))


def sha256_of(*paths: Path) -> str:
    """Hash the content of files.

    Args:
        paths: the files, in the order in which they are hashed.

    Returns:
        One hexadecimal SHA-256 digest for all of them.
    """
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def file_state(paths: Sequence[Path], tick: float) -> list[tuple[int, ...]] | None:
    """Describe files by what changes whenever one is written or replaced, without reading them.

    Args:
        paths: the files.
        tick: in seconds. File times move in steps, so a file that is younger can change again without showing it.

    Returns:
        Their places, sizes and times, or ``None`` if one is too young.
    """
    stats = [path.stat() for path in paths]
    if any(abs(time.time() - moment) < tick for each in stats for moment in (each.st_mtime, each.st_ctime)):
        return None
    return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Write a file so that it is either complete or unchanged, whatever stops the process.

    Args:
        path: the destination. Its folder is created.
        durable: flush the file to disk, so that it survives a power cut. If false, several processes may write the same
            path at once.

    Yields:
        A temporary path with the same suffix, which replaces ``path`` when the block succeeds.

    Raises:
        OSError: if writing fails. The message names ``path``.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(shortened(PARTIAL_PREFIX + ("" if durable else f"{os.getpid()}-") + path.name))
    try:
        partial.unlink(missing_ok=True)  # Never write through a symbolic link.
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        replace_patiently(partial, path)
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def replace_patiently(source: Path, target: Path, seconds: float = PATIENCE) -> None:
    """Move a file over another, retrying while Windows refuses because the target is being read.

    Args:
        source: the new file.
        target: the file to replace.
        seconds: how long to retry.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically.

    Args:
        path: the destination.
        content: the whole file.
    """
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON atomically.

    Args:
        path: the destination.
        content: any JSON value, without NaN or infinity.
    """
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder and be its only writer within the block. The lock is released if the process is killed.

    Args:
        folder: the output folder.

    Raises:
        FolderBusyError: if another process holds the lock.
    """
    if folder.is_file():
        raise UserError(f"{folder} is a file; choose a folder for the output.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=PATIENCE)
    except Timeout as error:
        raise FolderBusyError(f"Another run is writing to {folder}.") from error
    with lock:
        yield


def natural_order(name: str) -> list[tuple[str, int]]:
    """Make a sort key by which ``plate_2`` comes before ``plate_10``.

    Args:
        name: any text. Letter case is ignored.

    Returns:
        The key.
    """
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name.casefold())]
