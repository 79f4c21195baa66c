"""A cache of parsed headers, so that a time series' header is not parsed again for each frame."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from ...utils.files import file_state
from .scenes import SceneFile

KEPT_HEADERS = 8
TICK = 0.05  # Of file times, in seconds.


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    state: object = None
    file: SceneFile | None = None


@lru_cache(KEPT_HEADERS)
def _slot(path: Path, process: int) -> _Slot:
    """Get a file's cache slot. A forked process gets its own, since it may have inherited a held lock."""
    return _Slot()


def _state(paths: Sequence[Path]) -> object:
    """Fingerprint files by their metadata. A file that has just changed gives a state that equals no other."""
    state = file_state([path for path in paths if path.exists()], TICK)
    return object() if state is None else state


@contextmanager
def opened(path: Path, parse: Callable[[Path], SceneFile]) -> Iterator[SceneFile]:
    """Open a file for exclusive use by this thread. Its header is parsed again only if the file has changed.

    Args:
        path: the file.
        parse: parses its header.

    Yields:
        The open file.
    """
    path = path.absolute()
    slot = _slot(path, os.getpid())
    with slot.lock:
        state = _state([path])
        if slot.file is None or slot.state != (state, _state(slot.file.companions)):
            slot.file = parse(path)
            slot.state = state, _state(slot.file.companions)
        try:
            slot.file.open()
            yield slot.file
        finally:
            slot.file.close()
