"""Parts of a large output file that wait on disk, so that memory does not grow with the number of images."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..core import ranks


class Part(NamedTuple):
    path: Path
    offset: int
    length: int


def spool(folder: Path, content: bytes) -> Part:
    path = folder / f".spool-{ranks.rank()}"
    with path.open("ab") as file:
        offset = file.tell()
        file.write(content)
    return Part(path, offset, len(content))


def copy_parts(parts: Iterable[Part], target: BinaryIO) -> None:
    for part in parts:
        with part.path.open("rb") as file:
            file.seek(part.offset)
            target.write(file.read(part.length))
