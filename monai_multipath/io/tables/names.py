"""Matching the names in tables and label folders to images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from ...utils.errors import UserError
from ..images.files import IMAGE_SUFFIXES

_LABEL_SUFFIXES = (".txt", ".zip", ".roi", ".csv", ".tsv", ".geojson", ".json", ".npy")
_SUFFIX = re.compile(r"(\.ome)?(" + "|".join(map(re.escape, (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES))) + ")$")
LABEL_ENDING = re.compile(r"[_\-. ](masks?|labels?|seg|gt|rois?|roiset|points)$")
CELLPOSE_EXTRA = re.compile(r"_(cp_)?(flows|dp|cellprob|outlines|output)(_cp_masks)?$")
"""Ends the stems of the pictures that Cellpose saves along with its masks."""


def _folded(name: str) -> str:
    # macOS stores accents decomposed, and Windows ignores case.
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()


def stem_of(name: str) -> str:
    """Reduce a file name to the form in which names are compared.

    Args:
        name: with or without folders.

    Returns:
        The name in lower case, with forward slashes, and without the suffix of an image or a label.
    """
    return _SUFFIX.sub("", _folded(name))


class NameIndex:
    """Looks up images by a name with or without its suffix and folders. The most exact spelling wins.

    Args:
        names: the images' full names.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._bare: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for spelling in {name, _folded(name), stem_of(name)}:
                self._whole[spelling].append(name)
            for spelling in {PurePosixPath(s).name for s in (_folded(name), stem_of(name))}:
                self._bare[spelling].append(name)

    def find(self, name: str) -> list[str]:
        """Look up an image.

        Args:
            name: as a user typed it.

        Returns:
            The full names that fit: none, one, or several if it is ambiguous.
        """
        for spelling in (name, _folded(name), stem_of(name)):
            parts = spelling.split("/")
            for start in range(len(parts)):
                if found := self._whole.get("/".join(parts[start:])):
                    return found
            if found := self._bare.get(spelling):
                return found
        return []

    def find_for_label(self, name: str) -> list[str]:
        """Look up the image of a label file.

        Args:
            name: the label's, which may have an ending such as ``_mask``.

        Returns:
            The full names that fit.
        """
        return next(filter(None, map(self.find, (name, *_image_stems(stem_of(name))))), [])


def _image_stems(label_stem: str) -> list[str]:
    """What the image may be called whose label has an ending. Cellpose's own data sets end images in ``_img``."""
    bare = LABEL_ENDING.sub("", label_stem)
    return [bare, bare.removesuffix("_cp"), f"{bare}_img"] if bare != label_stem else []


def companions(names: Iterable[str], images: Iterable[str]) -> list[str]:
    """Find the files that belong to an image in their own folder, as ``a_masks.tif`` and ``a.txt`` to ``a.tif``.

    Args:
        names: the candidates.
        images: the images' names.

    Returns:
        The candidates that belong to one.
    """
    image_names = set(images)
    known = {spelling for name in image_names for spelling in (_folded(name), stem_of(name))}
    found = []
    for name in names:
        stem = stem_of(name)
        owner = CELLPOSE_EXTRA.sub("", stem)
        stems = [owner, f"{owner}_img"] if owner != stem else _image_stems(stem)
        if known.intersection(stems) or (name not in image_names and stem in known):
            found.append(name)
    return found


def full_names(given: Iterable[str], names: Iterable[str]) -> set[str]:
    """Look up the images that a user listed.

    Args:
        given: the names as typed.
        names: the images' full names.

    Returns:
        The full names of the listed images.

    Raises:
        UserError: if a name fits no image, or several.
    """
    index = NameIndex(names)
    found = {name: index.find(name) for name in given}
    for name, matches in found.items():
        if len(matches) != 1:
            raise UserError(f"The name '{name}' fits {len(matches)} of the labelled images.")
    return {matches[0] for matches in found.values()}
