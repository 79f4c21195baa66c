"""Matching the names in tables and label folders to images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from ..core.errors import UserError
from .images import IMAGE_SUFFIXES

_SUFFIX = re.compile("(" + "|".join(re.escape(s) for s in (*IMAGE_SUFFIXES, ".txt", ".zip", ".roi", ".csv")) + ")$")


def _folded(name: str) -> str:
    # macOS stores accents decomposed, and Windows ignores case.
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()


def stem_of(name: str) -> str:
    return _SUFFIX.sub("", _folded(name))


class NameIndex:
    """Finds images by a name with or without its suffix and folders. The most exact spelling wins."""

    def __init__(self, names: Iterable[str]) -> None:
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._bare: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for spelling in {name, _folded(name), stem_of(name)}:
                self._whole[spelling].append(name)
            for spelling in {PurePosixPath(s).name for s in (_folded(name), stem_of(name))}:
                self._bare[spelling].append(name)

    def find(self, name: str) -> list[str]:
        """No image, the one, or several if the name is ambiguous."""
        for spelling in (name, _folded(name), stem_of(name)):
            parts = spelling.split("/")
            for start in range(len(parts)):
                if found := self._whole.get("/".join(parts[start:])):
                    return found
            if found := self._bare.get(spelling):
                return found
        return []


def full_names(given: Iterable[str], names: Iterable[str]) -> set[str]:
    """The images that a user listed."""
    index = NameIndex(names)
    found = {name: index.find(name) for name in given}
    for name, matches in found.items():
        if len(matches) != 1:
            raise UserError(f"The name '{name}' fits {len(matches)} of the labelled images.")
    return {matches[0] for matches in found.values()}
