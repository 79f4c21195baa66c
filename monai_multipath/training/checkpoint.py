"""``models/resume.pt``: what a run needs to go on."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..core.installed import SHIPPED_MODELS
from ..core.options import TrainOptions, differences
from ..core.settings import FORMAT_VERSION, READABLE_VERSIONS, WEIGHTS_FILE
from ..inference.model import read_tensors
from ..migrations.models import comparable_edits, upgraded_checkpoint
from ..utils.errors import UserError
from ..utils.files import write_bytes

RESUME_FILE = Path("models", "resume.pt")
LAST_FILE = Path("models", "last.pt")
# These may differ between a run and its resumption.
INCIDENTAL = ("output_dir", "resume", "workers", "device", "trust")


def save_tensors(path: Path, content: Any) -> None:
    """Write tensors and plain values atomically.

    Args:
        path: the file.
        content: what ``torch.load`` can read with ``weights_only``.
    """
    buffer = io.BytesIO()  # Through memory, since torch reports a full disk as a cryptic stream error.
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def options_to_store(options: TrainOptions, folder: Path) -> dict[str, Any]:
    """Prepare a run's options for its checkpoint.

    Args:
        options: the user's options.
        folder: the run's folder.

    Returns:
        Their values, with paths relative to the folder so that both can move.
    """
    values = {name: value for name, value in options.as_json().items() if name not in INCIDENTAL}

    def relative(path: str) -> str:
        whole = Path(path).resolve()
        return os.path.relpath(whole, folder.resolve()) if whole.drive == folder.resolve().drive else str(whole)

    data, parent = values["dataset_dir"], values["from_model"]
    return values | {
        "dataset_dir": data and [relative(path) for path in data],
        "from_model": relative(parent) if parent and parent not in SHIPPED_MODELS else parent,
    }


@dataclass(frozen=True)
class StoredRun:
    """A run's checkpoint.

    Attributes:
        folder: the run's.
        options: as :func:`options_to_store` gave them. One that is missing is not known.
        edits: how its config differed from the installed one, by top-level key; ``None`` if only that it did is known.
        data_digest: of its images and labels.
        processes: how many trained it.
        epoch: the number of completed epochs.
        iteration: the number of completed steps.
        finished: whether it has trained to its end.
        states: the state dict of the network, the optimiser and each handler that has one.
        format_version: in which it was stored.
    """

    folder: Path
    options: dict[str, Any]
    edits: dict[str, Any]
    data_digest: str
    processes: int
    epoch: int
    iteration: int | None
    finished: bool
    states: dict[str, Any]
    format_version: int = FORMAT_VERSION

    @classmethod
    def find(cls, folder: Path) -> "StoredRun | None":
        """Read a run's checkpoint, of any released format.

        Args:
            folder: the run's folder.

        Returns:
            The checkpoint, or ``None`` if there is none.

        Raises:
            UserError: if it is damaged, or from a later release.
        """
        path = folder / RESUME_FILE
        if not path.exists():
            return None
        content = read_tensors(path)
        if not isinstance(content, dict) or content.get("format_version") not in READABLE_VERSIONS:
            raise UserError(f"{path} is not a checkpoint of a format version up to {FORMAT_VERSION}.")
        try:
            return cls(folder, **upgraded_checkpoint(content, TrainOptions().as_json()))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged, so the run cannot be resumed.") from error

    def save(self) -> None:
        """Write the checkpoint."""
        save_tensors(self.folder / RESUME_FILE, {key: value for key, value in vars(self).items() if key != "folder"})

    @property
    def has_begun(self) -> bool:
        """Whether there is anything to lose. A run that failed before its first weights may be started afresh."""
        return self.epoch > 0 or (self.folder / WEIGHTS_FILE).exists()

    def changed(self, change: str) -> UserError:
        """Make the error for a change that stops the run from being resumed.

        Args:
            change: a phrase that says what changed.

        Returns:
            The error to raise.
        """
        return UserError(f"Cannot resume {self.folder}: {change}. Leave that as it was, or start a new run.")

    def continued(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Work out the options to resume with.

        Args:
            given: the options that the user gave this time.

        Returns:
            Those, with the run's own for the rest.

        Raises:
            UserError: if a run that has begun had other values.
        """
        stored, asked = dict(self.options), TrainOptions.checked(**given).as_json()
        if stored.get("dataset_dir"):
            stored["dataset_dir"] = [os.path.normpath(self.folder.resolve() / path) for path in stored["dataset_dir"]]
        if stored.get("from_model") not in (None, *SHIPPED_MODELS):
            stored["from_model"] = os.path.normpath(self.folder.resolve() / stored["from_model"])
        if not self.has_begun:
            lengths = ("epochs", "minutes") if asked["epochs"] or asked["minutes"] else ()
            return stored | dict.fromkeys(lengths) | dict(given)
        # The model that a run started from may have moved, and is not read again.
        moved = ("dataset_dir", *["from_model"] * bool(stored.get("from_model")))
        if changes := differences(stored, {name: asked[name] for name in given if name not in moved}):
            raise self.changed("; ".join(changes))
        return stored | dict(given)

    def require_config(self, edits: Mapping[str, Any]) -> None:
        """Check that a run is resumed with its own config.

        Args:
            edits: how the config differs from the installed one, by top-level key.

        Raises:
            UserError: if the run's had other edits.
        """
        now = comparable_edits(edits, self.format_version)
        if changed := [key for key in sorted({*self.edits, *now}) if self.edits.get(key, ...) != now.get(key, ...)]:
            was = json.dumps(self.edits[changed[0]]) if self.edits.get(changed[0]) else "otherwise"
            raise self.changed(
                f"the config's '{changed[0]}' was {was if changed[0] in self.edits else 'the default'}; the run's own "
                "config is configs/train.json in its folder, for MONAI's command"
            )
