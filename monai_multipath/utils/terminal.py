"""Messages and progress bars, which only rank 0 shows."""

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
    """Print a message without breaking a progress bar.

    Args:
        message: one or more lines.
    """
    if ranks.is_main() and not _muted.get():
        tqdm.write(message)


@contextmanager
def muted() -> Iterator[None]:
    """Suppress :func:`say` within the block. Progress bars still show."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def shell_word(text: str, paths: Any = os.path) -> str:
    """Quote an argument for a command that a user can paste. Windows takes no single quotes.

    Args:
        text: the argument.
        paths: ``posixpath`` or ``ntpath``; by default this system's.

    Returns:
        The argument, quoted if it has to be.
    """
    quoted = shlex.quote(text.replace(paths.sep, "/"))
    if paths.sep == "/":
        return quoted
    return f'"{text}"' if quoted.startswith("'") else text


def shown_path(path: os.PathLike[str] | str, paths: Any = os.path) -> str:
    """Shorten a path for a message.

    Args:
        path: any path.
        paths: ``posixpath`` or ``ntpath``; by default this system's.

    Returns:
        The path relative to the working directory, or unchanged if it is on another drive.
    """
    here, there = (paths.splitdrive(paths.abspath(each))[0].lower() for each in (".", path))
    return paths.relpath(path) if here == there else os.fspath(path)


def progress_bar(**appearance: Any) -> tqdm:
    """Make a progress bar. When the output is a log file, it is redrawn only every 15 seconds.

    Args:
        appearance: arguments for ``tqdm``.

    Returns:
        The bar.
    """
    return tqdm(mininterval=0.3 if sys.stderr.isatty() else 15, disable=not ranks.is_main(), **appearance)


def with_progress(items: Iterable[T], doing: str) -> Iterator[T]:
    """Iterate over images with a progress bar.

    Args:
        items: one for each image.
        doing: the bar's caption, such as "Checking".

    Yields:
        Each item.
    """
    yield from progress_bar(iterable=items, desc=doing, unit="image", leave=False, delay=1)
