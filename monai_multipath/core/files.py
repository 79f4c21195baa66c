"""Atomic writing: a file is whole or as it was, whatever stops the process."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .errors import UserError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces ``path`` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL_PREFIX + path.name)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def dated_folder(parent: str) -> Path:
    """Where output goes when the user names no folder."""
    return Path(parent, datetime.now().strftime("%Y-%m-%d_%H-%M-%S")).absolute()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create ``folder`` and be its only writer. The system frees the lock if the process is killed."""
    if folder.is_file():
        raise UserError(f"{folder} is a file; choose a folder for the output.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}.") from error
    with lock:
        yield
