"""Errors that a user can act on."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class UserError(ValueError):
    """Bad input or settings. The message is one plain sentence that names the cause."""


def plain_cause(error: BaseException) -> BaseException | None:
    """Find the error worth showing under the wrappers that MONAI puts around it."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, UserError | OSError | MemoryError):
            return link
        link = link.__cause__
    return None


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = plain_cause(error)
        if cause is None:
            raise
        raise cause from None


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean '{nearest[0]}'?" if nearest else "."


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's first complaint, as the end of a sentence."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    if not first["loc"]:
        return reason
    name = ".".join(str(part) for part in first["loc"])
    return f"'{name}' is missing" if first["type"] == "missing" else f"'{name}' is {first['input']!r}, but {reason}"
