"""A cache of parsed headers, so that a time series' header is not parsed again for each frame."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from .scenes import SceneFile

KEPT_HEADERS = 8
# Seconds. File times move in ticks, so a file that is younger than this can change again without showing it.
SETTLED = 0.05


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
    stats = [path.stat() for path in paths if path.exists()]
    if any(abs(time.time() - each.st_mtime) < SETTLED for each in stats):
        return object()
    return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]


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
