"""A folder of results: filled all at once, and never at the cost of a file that we did not write."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..core import ranks
from ..core.errors import UserError
from ..core.files import locked, write_json
from ..core.installed import refuse_inside_package
from ..data.folders import RESULTS_MARKER

MANIFEST = ".written.json"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staged_results(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a hidden folder to write ``names`` in. On success they replace the results of an earlier run.

    Files that a user added or edited are never removed, and if one of them is in the way nothing starts.
    """
    staging = folder / ".staging"
    with ExitStack() as cleanup:

        def begin() -> None:
            refuse_inside_package(folder)
            cleanup.enter_context(locked(folder))
            _refuse_overwriting(folder, list(names))
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            cleanup.callback(shutil.rmtree, staging, ignore_errors=True)

        ranks.on_main(begin)
        yield staging
        ranks.gather(None)
        ranks.on_main(lambda: _publish(staging, folder))


def _manifest(folder: Path) -> list[list[str]]:
    return json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).exists() else []


def _ours(folder: Path) -> set[str]:
    listed = [
        (name, digest)
        for name, digest in _manifest(folder)
        if (folder / name).resolve().is_relative_to(folder.resolve())
    ]
    return {name for name, digest in listed if (folder / name).is_file() and _digest(folder / name) == digest}


def _refuse_overwriting(folder: Path, names: list[str]) -> None:
    ours, labels = _ours(folder), folder / "labels"
    if others := ours & {"counts.csv", "metrics.json"} - set(names):
        raise UserError(f"{folder} holds another command's results, such as {others.pop()}; choose another folder.")
    for name in names:
        if (folder / name).exists() and name not in ours:
            raise UserError(
                f"{folder / name} was edited or is not from an earlier run; move it, or choose another folder."
            )
    writes_labels = any(name.startswith("labels/") for name in names)
    if writes_labels and labels.is_dir() and any(labels.iterdir()) and not (labels / RESULTS_MARKER).exists():
        raise UserError(f"{labels} holds other labels, which predictions must not mix with; choose another folder.")


def _publish(staging: Path, folder: Path) -> None:
    files = [path for path in sorted(staging.rglob("*")) if path.is_file() and not path.name.startswith(".")]
    new = {path.relative_to(staging).as_posix(): _digest(path) for path in files}
    stale = _ours(folder) - set(new)
    # Both versions are listed while files move, so that a crash leaves none that looks like the user's.
    write_json(folder / MANIFEST, [*_manifest(folder), *new.items()])
    if (staging / "labels").is_dir():
        (folder / "labels").mkdir(exist_ok=True)
        (folder / "labels" / RESULTS_MARKER).touch()
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(folder / name)
    for name in stale:
        (folder / name).unlink()
    write_json(folder / MANIFEST, list(new.items()))
