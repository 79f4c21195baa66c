"""Telling the files that a model wrote from the labels that a person made."""

import hashlib
import json
import zipfile
from enum import IntEnum
from pathlib import Path
from typing import Any

from ...utils.errors import UserError
from ..images.folders import RESULTS_MARKER

MANIFEST = ".written.json"
"""In a results folder: the path and SHA-256 of each file that we wrote."""
MANIFEST_COPY = "record/written.json"  # Copying a folder often leaves its hidden files behind.
MARK_KEY = "predicted_by_monai_multipath"


class Origin(IntEnum):
    """Where a label file comes from, the most trusted first."""

    PERSON = 0
    COPIED_PREDICTION = 1
    PREDICTION = 2


def only_predicted(image: Path, label: Path) -> UserError:
    """Make the error for an image whose only label is a prediction.

    Args:
        image: its file.
        label: the prediction's file.

    Returns:
        The error.
    """
    return UserError(
        f"{image} has no label but {label}, which is a model's unchanged prediction; "
        "correct it, or add a label that a person made."
    )


def archive_mark(archive: zipfile.ZipFile) -> bytes:
    """Sign a predicted ROI set. ImageJ drops the signature on saving, and it fits no changed set.

    Args:
        archive: with all its ROIs.

    Returns:
        The signature, for the archive's comment.
    """
    return f"{MARK_KEY} {_digest([(entry.filename, entry.CRC) for entry in archive.infolist()])}".encode()


def features_mark(features: list[Any]) -> dict[str, str]:
    """Sign a predicted GeoJSON file. QuPath drops the signature on saving, and it fits no edited file.

    Args:
        features: all its features.

    Returns:
        The signature, as a member for the feature collection.
    """
    return {MARK_KEY: _digest(features)}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def written_files(folder: Path) -> list[tuple[str, str]]:
    """Read a results folder's list of the files that its jobs wrote, and that list's copy.

    Args:
        folder: a results folder. Any other gives an empty list.

    Returns:
        Each file's relative path and SHA-256.

    Raises:
        TypeError, ValueError: if a list is damaged.
    """
    lists = [path for name in (MANIFEST_COPY, MANIFEST) if (path := folder / name).is_file()]
    return [(name, digest) for path in lists for name, digest in json.loads(path.read_bytes())]


class Provenance:
    """Tells predictions from labels in a data folder, which may also be a results folder.

    Args:
        folder: the data folder.

    Raises:
        UserError: if its list of written files is damaged.
    """

    def __init__(self, folder: Path) -> None:
        lists = [path for name in (MANIFEST, MANIFEST_COPY) if (path := folder / name).is_file()]
        self.folder, self.is_results = folder, bool(lists)
        self._digests: dict[Path, set[str]] = {}
        try:
            for name, digest in written_files(folder):
                self._digests.setdefault(folder / name, set()).add(digest)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{' or '.join(map(str, lists))} is damaged, so predictions cannot be told from labels; "
                "move the images and their labels to another folder."
            ) from error

    def origin(self, path: Path, named_as_ours: bool = False) -> Origin:
        """Find out who made a label file.

        Args:
            path: the file.
            named_as_ours: whether it has the name of a predicted label image. Those hold no signature, so one that is
                not listed is judged by its name and folder.

        Returns:
            Its origin.
        """
        if path in self._digests and path.is_file():
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() in self._digests[path]:
                    return Origin.PREDICTION
        unlisted = named_as_ours and path not in self._digests and self._in_marked_folder(path)
        if unlisted or _holds_mark(path):
            return Origin.PREDICTION if self.is_results else Origin.COPIED_PREDICTION
        return Origin.PERSON

    def lists(self, path: Path) -> bool:
        """Look a file up in the list of written files.

        Args:
            path: the file.

        Returns:
            Whether a job wrote it, even if it has been changed since.
        """
        return path in self._digests

    def _in_marked_folder(self, path: Path) -> bool:
        below = (parent for parent in path.parents if parent.is_relative_to(self.folder))
        return any((parent / RESULTS_MARKER).exists() for parent in below)


def _holds_mark(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                return archive.comment == archive_mark(archive)
        if path.suffix.lower() in (".geojson", ".json"):
            content = json.loads(path.read_bytes())
            return MARK_KEY in content and features_mark(content["features"]).items() <= content.items()
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile):
        pass  # The file's reader says what is wrong with it.
    return False
