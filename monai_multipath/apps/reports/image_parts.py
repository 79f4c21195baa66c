"""Each image's part of ``objects.csv`` and ``report.html``, which is copied from the last ones while it holds."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...results.record import RECORD_FOLDER
from ...utils.files import sha256_of, write_bytes

INDEX_FILE = Path(RECORD_FOLDER, "parts.json")
FILES = ("objects.csv", "report.html")

Span = tuple[int, int]
"""The offset and the length of some bytes in a file."""


class ImagePart(NamedTuple):
    """What one image adds to the files of all images.

    Attributes:
        lines: its lines of ``objects.csv``.
        card: its HTML in ``report.html``.
        legend: the palette index and the meaning of each further kind of outline that it shows.
        sizes: each bin of the page's histogram, with the number of its objects there.
    """

    lines: bytes
    card: bytes
    legend: list[tuple[int, str]]
    sizes: list[tuple[int, int]]


class EarlierParts:
    """The parts that a folder's files hold, each under a key for all that it was made from.

    The index is only a cache. If it is missing or damaged, or a file has changed since, there are no parts.

    Args:
        results: the results folder.
    """

    def __init__(self, results: Path) -> None:
        self._results, self._index, self._files = results, dict[str, Any](), list[IO[bytes]]()
        self._next: dict[str, tuple[str, Span, Any]] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Open the files. Leave this context before replacing them, which Windows refuses for open ones.

        Yields:
            Once, while :meth:`get` works.
        """
        with ExitStack() as files:
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads((self._results / INDEX_FILE).read_bytes())
                if stored["sha256"] == self._digest():
                    self._files = [files.enter_context((self._results / name).open("rb")) for name in FILES]
                    self._index = dict(stored["parts"])
            yield

    def get(self, key: str) -> ImagePart | None:
        """Read a part back.

        Args:
            key: stands for all that the part is made from.

        Returns:
            The part, or ``None`` if the files hold none of this key.
        """
        if key not in self._index:
            return None
        *spans, legend, sizes = self._index[key]
        lines, card = (read_span(file, span) for file, span in zip(self._files, spans, strict=True))
        return ImagePart(lines, card, legend, sizes)

    def note(self, name: str, key: str, part: ImagePart, offset: int) -> None:
        """Note a part of the new files.

        Args:
            name: the image's name.
            key: stands for all that the part is made from.
            part: the part.
            offset: of its lines in the new ``objects.csv``.
        """
        self._next[name] = key, (offset, len(part.lines)), (part.legend, part.sizes)

    def save(self, cards: Mapping[str, Span]) -> None:
        """Store the index of the new files, once both are in place.

        Args:
            cards: where each image's card lies in ``report.html``, by its name.
        """
        parts = {key: (lines, cards[name], *rest) for name, (key, lines, rest) in self._next.items()}
        write_bytes(self._results / INDEX_FILE, json.dumps({"sha256": self._digest(), "parts": parts}).encode())

    def _digest(self) -> str:
        paths = [self._results / name for name in FILES]
        return sha256_of(*paths) if all(path.is_file() for path in paths) else ""


def read_span(file: IO[bytes], span: Span) -> bytes:
    """Read a part of a file.

    Args:
        file: the open file.
        span: the part's offset and length.

    Returns:
        Its bytes.
    """
    file.seek(span[0])
    return file.read(span[1])
