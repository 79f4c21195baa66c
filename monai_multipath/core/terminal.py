"""Messages and progress bars. Only the first rank speaks."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from . import ranks

T = TypeVar("T")


def say(message: str) -> None:
    if ranks.is_main():
        tqdm.write(message)


def with_progress(items: Iterable[T], doing: str) -> Iterator[T]:
    yield from tqdm(items, desc=doing, unit="image", leave=False, delay=1, disable=not ranks.is_main())
