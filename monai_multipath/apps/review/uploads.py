"""Taking a file that was dropped on the page into the results folder."""

import os
import re
from pathlib import Path

from ...io.images.files import IMAGE_SUFFIXES, frames_in, read_image, sources_in, suffix_of
from ...results.folder import require_inside
from ...results.inputs import UPLOADS_FOLDER
from ...utils.errors import UserError
from ...utils.files import sha256_of, shortened

LARGEST_UPLOAD = 500_000_000
# What some file system refuses, or would take for a folder, a device or a hidden file.
UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|(?i:^(?=(con|prn|aux|nul|com\d|lpt\d)\.))')


def safe_name(name: str) -> str:
    """Make a plain file name of whatever the browser sent.

    Args:
        name: the name as it came.

    Returns:
        A name without folders or reserved characters.
    """
    return shortened(UNSAFE.sub("_", name.encode(errors="replace").decode())) or "_"


def keep_image(received: Path, results: Path) -> Path:
    """Move a received image among the folder's uploads, under a name that replaces nothing.

    Args:
        received: the temporary file.
        results: the results folder.

    Returns:
        Where it is now.

    Raises:
        UserError: if it is no readable image.
    """
    suffix = suffix_of(received)
    if suffix not in IMAGE_SUFFIXES:
        raise UserError(f"{received.name} is neither an image nor a sheet of samples.")
    read_image(frames_in(sources_in(received)[0])[0])
    folder, stem = require_inside(results / UPLOADS_FOLDER, results), received.name[: -len(suffix)]
    folder.mkdir(exist_ok=True)
    others = (folder / f"{stem} ({number}){received.name[len(stem) :]}" for number in range(2, 10**6))
    for path in (each for names in ([folder / received.name], others) for each in names):
        if not os.path.lexists(path):
            return received.rename(path)
        if path.is_file() and sha256_of(path) == sha256_of(received):
            return path
    raise UserError(f"There are too many images called {received.name}.")
