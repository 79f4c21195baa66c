"""The hashes by which a results folder knows its images, and a cache that saves reading unchanged files again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..io.images.files import files_of
from ..utils.files import file_state, sha256_of, write_bytes
from .record import RECORD_FOLDER, file_key

CACHE_FILE = Path(RECORD_FOLDER, "hashes.json")
COARSEST_TICK = 3  # Seconds. A memory card's file times move in steps of two.


def hash_of_input(*paths: Path) -> str:
    """Hash an image's files.

    Args:
        paths: files, or a DICOM folder.

    Returns:
        The SHA-256, or an empty text if a file cannot be opened.
    """
    return InputHashes().of(paths)


class InputHashes:
    """Hashes images, but not those whose files have kept their place, size and times since a folder's last job.

    Args:
        results: the results folder. Its cache may be missing or damaged.
    """

    def __init__(self, results: Path | None = None) -> None:
        self._earlier: dict[str, str] = {}
        self._known: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            self._earlier = dict(json.loads((results / CACHE_FILE).read_bytes())) if results else {}

    def of(self, paths: Sequence[Path]) -> str:
        """Hash one image.

        Args:
            paths: files, or a DICOM folder.

        Returns:
            The SHA-256, or an empty text if a file cannot be opened.
        """
        try:
            files = [file for path in paths for file in files_of(path)]
            if not all(file.is_file() for file in files):  # A pipe would never end.
                return ""
            state = file_state(files, COARSEST_TICK)
            key = file_key(repr((files, state)))
            digest = self._earlier.get(key) or sha256_of(*files)
        except OSError:
            return ""
        if state is not None:
            self._known[key] = digest
        return digest

    def save(self, results: Path) -> None:
        """Store the cache for the next job.

        Args:
            results: the results folder.
        """
        if self._known.items() - self._earlier.items():
            write_bytes(results / CACHE_FILE, json.dumps(self._earlier | self._known).encode())
