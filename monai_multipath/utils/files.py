"""Atomic writing: a file is whole or as it was, whatever stops the process."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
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
    """Cut a file name that would be too long, keeping its start and its suffixes. Different names stay different."""
    if len(os.fsencode(name)) <= LONGEST_NAME:
        return name
    ending = f"~{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}~{name[-KEPT_ENDING:]}"
    while len(os.fsencode(name + ending)) > LONGEST_NAME:
        name = name[:-1]
    return name + ending


def shortened_path(path: str) -> str:
    """Shorten each name in a path that has forward slashes."""
    return "/".join(map(shortened, path.split("/")))


def sha256_of(*paths: Path) -> str:
    """Hash the content of one or more files."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces ``path`` when the block succeeds.

    A file that is not ``durable`` need not survive a power cut, and may be written by several processes at once.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(shortened(PARTIAL_PREFIX + ("" if durable else f"{os.getpid()}-") + path.name))
    try:
        partial.unlink(missing_ok=True)  # It may be a link, through which nothing must be written.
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
    """Move a file over another. Windows refuses that while any thread or program is reading the other."""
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
    """Write a file atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON atomically."""
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create ``folder`` and be its only writer. The system frees the lock if the process is killed."""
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
    """Give a key by which ``plate_2`` comes before ``plate_10``."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name.casefold())]
