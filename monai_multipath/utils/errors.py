"""Errors that a user can act on, and the wording of messages."""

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
    """Bad input or settings. The message is one plain sentence that names the cause."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield ``error`` and each error that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def plain_cause(error: BaseException) -> BaseException | None:
    """Find the error worth showing under the wrappers that MONAI puts around it."""
    return next((cause for cause in causes(error) if isinstance(cause, UserError | OSError | MemoryError)), None)


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether NumPy or PyTorch failed for lack of memory, on any device."""
    return any(
        isinstance(cause, MemoryError)
        or (isinstance(cause, RuntimeError) and any(words in str(cause) for words in OUT_OF_MEMORY_WORDS))
        for cause in causes(error)
    )


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    """Raise the plain cause in place of the ``RuntimeError`` that MONAI wraps it in."""
    try:
        yield
    except RuntimeError as error:
        cause = plain_cause(error)
        if cause is None:
            raise
        raise cause from None


def counted(number: int, thing: str) -> str:
    """Put a number before a noun, as in "1 image" and "1,200 colonies"."""
    return f"{number:,} {thing if number == 1 else re.sub('y$', 'ie', thing) + 's'}"


def suggest(name: str, known: Iterable[str]) -> str:
    """End a sentence about an unknown name, with the nearest known one if there is one."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean '{nearest[0]}'?" if nearest else "."


def describe_invalid(error: "ValidationError", name: str = "") -> str:
    """Put pydantic's first complaint as the end of a sentence. ``name`` is that of a value checked on its own."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    name = name or ".".join(str(part) for part in first["loc"])
    if not name:
        return reason
    return f"'{name}' is missing" if first["type"] == "missing" else f"'{name}' is {first['input']!r}, but {reason}"
