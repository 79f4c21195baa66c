"""Errors that a user can act on, and helpers for wording messages."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# PyTorch raises a plain RuntimeError when a CPU's allocator fails.
OUT_OF_MEMORY_WORDS = ("can't allocate memory", "out of memory", "not enough memory", "bad_alloc")


class UserError(ValueError):
    """Bad input or settings. The message is one plain sentence that names the cause and, if there is one, the fix."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Walk an exception's chain.

    Args:
        error: the outermost exception.

    Yields:
        ``error``, and then each exception that it was raised from.
    """
    while error is not None:
        yield error
        error = error.__cause__


def plain_cause(error: BaseException) -> BaseException | None:
    """Find the error to show a user under the wrappers that MONAI puts around it.

    Args:
        error: the outermost exception.

    Returns:
        The first ``UserError``, ``OSError`` or ``MemoryError`` in the chain, or ``None``.
    """
    return next((cause for cause in causes(error) if isinstance(cause, UserError | OSError | MemoryError)), None)


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise a failed allocation by NumPy or PyTorch, on any device.

    Args:
        error: the outermost exception.

    Returns:
        Whether any exception in its chain is one.
    """
    return any(
        isinstance(cause, MemoryError)
        or (isinstance(cause, RuntimeError) and any(words in str(cause) for words in OUT_OF_MEMORY_WORDS))
        for cause in causes(error)
    )


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    """Within the block, raise :func:`plain_cause` in place of the ``RuntimeError`` that MONAI wraps it in."""
    try:
        yield
    except RuntimeError as error:
        cause = plain_cause(error)
        if cause is None:
            raise
        raise cause from None


def counted(number: int, thing: str) -> str:
    """Put a number before a noun.

    Args:
        number: how many.
        thing: the noun in the singular.

    Returns:
        A phrase such as "1 image" or "1,200 colonies".
    """
    return f"{number:,} {thing if number == 1 else re.sub('y$', 'ie', thing) + 's'}"


def suggest(name: str, known: Iterable[str]) -> str:
    """End a sentence about an unknown name.

    Args:
        name: what the user gave.
        known: the valid names.

    Returns:
        "; did you mean 'x'?" with the nearest valid name, or a full stop if none is near.
    """
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean '{nearest[0]}'?" if nearest else "."


def describe_invalid(error: "ValidationError", name: str = "") -> str:
    """Word a pydantic error for a user.

    Args:
        error: only its first complaint is used.
        name: what to call a value that was validated on its own.

    Returns:
        The end of a sentence, in lower case and without a full stop.
    """
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    name = name or ".".join(str(part) for part in first["loc"])
    if not name:
        return reason
    return f"'{name}' is missing" if first["type"] == "missing" else f"'{name}' is {first['input']!r}, but {reason}"
