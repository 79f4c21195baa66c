"""One atomic checkpoint at the end of each epoch, from which the weight files follow."""

import io
import json
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn
from torch.optim import Optimizer

from ..core import ranks
from ..core.errors import UserError
from ..core.files import write_bytes
from ..core.settings import FORMAT_VERSION, READABLE_VERSIONS, WEIGHTS_FILE
from ..inference.model import read_tensors
from .folder import LAST_FILE, RESUME_FILE
from .job import PLANNED, Job, planned
from .state import RunState


def weights_of(network: nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.detach().cpu().contiguous().clone() for name, value in network.state_dict().items()}


def _save(path: Path, content: Any) -> None:
    # Through memory, since torch reports a full disk as a cryptic stream error.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


class Checkpoint:
    """Must be the trainer's last handler, so that it saves the epoch's outcome."""

    def __init__(self, job: Job, optimizer: Optimizer) -> None:
        self.job, self.optimizer = job, optimizer
        self._saved_best: Any = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _end_epoch(self, engine: Engine) -> None:
        self.job.state.epoch, self.job.state.seconds = engine.state.epoch, self.job.elapsed()
        ranks.on_main(self.save)
        if self.job.state.finished:
            engine.terminate()

    def save(self) -> None:
        job, weights = self.job, weights_of(self.job.network)
        if not all(value.isfinite().all() for value in weights.values()):
            raise UserError(
                "The weights became NaN or infinite; the last good model is intact. Lower the learning rate."
            )
        content = {"format_version": FORMAT_VERSION, "fingerprint": job.fingerprint, "state": vars(job.state)}
        _save(job.folder / RESUME_FILE, content | {"network": weights, "optimizer": self.optimizer.state_dict()})
        if job.state.epoch:
            _save(job.folder / LAST_FILE, weights)
        if job.state.best_weights and job.state.best_weights is not self._saved_best:
            _save(job.folder / WEIGHTS_FILE, job.state.best_weights)
            self._saved_best = job.state.best_weights

    def save_unvalidated(self) -> None:
        """After Ctrl-C in the first epoch, the weights so far are the best there are."""
        if not (self.job.folder / WEIGHTS_FILE).exists():
            _save(self.job.folder / WEIGHTS_FILE, weights_of(self.job.network))

    def restore(self) -> None:
        job, path = self.job, self.job.folder / RESUME_FILE
        saved = ranks.on_main(lambda: read_tensors(path) if path.exists() else None)
        if saved is None:
            return
        if not isinstance(saved, dict) or saved.get("format_version") not in READABLE_VERSIONS:
            raise UserError(f"{path} is not a checkpoint of a format version up to {FORMAT_VERSION}.")
        if saved["format_version"] == 1:
            saved["fingerprint"][PLANNED] = planned(json.loads(saved["fingerprint"][PLANNED]))
        # A setting that only one of two releases knows is not the user's change.
        changed = [key for key, value in job.fingerprint.items() if saved["fingerprint"].get(key, value) != value]
        if changed:
            raise UserError(f"Cannot resume {job.folder}: {changed[0]} changed since it began; start a new run.")
        job.network.load_state_dict(saved["network"])
        self.optimizer.load_state_dict(saved["optimizer"])
        saved["state"].pop("best_score", None)  # Stored checkpoints may hold it; it follows from `best_metrics`.
        job.state = RunState(**saved["state"])
        job.started -= job.state.seconds
