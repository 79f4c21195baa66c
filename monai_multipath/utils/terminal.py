"""Messages and progress bars. Only the first rank speaks."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

from . import ranks

T = TypeVar("T")


_muted = ContextVar("muted", default=False)


def say(message: str) -> None:
    """Print a message without breaking a progress bar."""
    if ranks.is_main() and not _muted.get():
        tqdm.write(message)


@contextmanager
def muted() -> Iterator[None]:
    """Hold back messages. Progress bars still show."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def shell_word(text: str, paths: Any = os.path) -> str:
    """Quote a word of a command for the system whose ``paths`` these are. Windows takes no single quotes."""
    quoted = shlex.quote(text.replace(paths.sep, "/"))
    if paths.sep == "/":
        return quoted
    return f'"{text}"' if quoted.startswith("'") else text


def shown_path(path: os.PathLike[str] | str, paths: Any = os.path) -> str:
    """Spell a path from the working directory, unless it lies on another drive."""
    here, there = (paths.splitdrive(paths.abspath(each))[0].lower() for each in (".", path))
    return paths.relpath(path) if here == there else os.fspath(path)


def progress_bar(**appearance: Any) -> tqdm:
    """Make a progress bar. In a log file it is redrawn seldom."""
    return tqdm(mininterval=0.3 if sys.stderr.isatty() else 15, disable=not ranks.is_main(), **appearance)


def with_progress(items: Iterable[T], doing: str) -> Iterator[T]:
    """Go through images with a progress bar."""
    yield from progress_bar(iterable=items, desc=doing, unit="image", leave=False, delay=1)
