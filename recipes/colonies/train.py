"""Make the shipped colony model: train its network, put it into the bundle, and fit its false-positive classifier."""

import argparse
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.bundle import ConfigWorkflow
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from monai_multipath.apps.colonies.training import SimulatedPlates
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.settings import Settings, Thresholds
from monai_multipath.handlers.validation import weights_of
from monai_multipath.transforms.files import Item

from ..shipping import ship_weights
from .classifier import add_classifier
from .plates import KEPT_FOR_MEASURING, VALIDATION, write_model_labelled

NETWORKS: dict[str, dict[str, Any]] = {
    "medium": {"network_def::pathways": "medium", "crop": 192},
    "wide": {
        "network_def::pathways": [[4, [24, 64]], [2, [48, 80, 112, 144]]],
        "network_def::stem_stride": 4,
        "crop": 256,
    },
}
AVERAGED_FILE = "models/averaged.pt"
# The validation plates have few small colonies that touch, so the prominence that tuning gives would join such.
THRESHOLDS = Thresholds(prominence=0.1, usual_size=300)


class WeightAverager:
    """Keep an exponential moving average of about the last thousand steps' weights, and save it after each epoch."""

    def __init__(self, network: torch.nn.Module, path: Path) -> None:
        self.network, self.path = network, path
        self.average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.98), use_buffers=True)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED(every=20), self._update)
        engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: torch.save(weights_of(self.average.module), self.path))

    def _update(self) -> None:
        self.average.update_parameters(self.network)


class ForgivingPlates(SimulatedPlates):
    """Print a window's error and draw another, so that one fault in a million does not end a long run."""

    def _window(self, random: np.random.Generator) -> Item:
        try:
            return super()._window(random)
        except (ValueError, IndexError, ArithmeticError):
            traceback.print_exc()
            return super()._window(random)


def train_network(data: Path, out: Path, network: str, **options: Any) -> Path:
    """Run the bundle's training config in ``out``, or go on with the run that is there."""
    folders = [write_model_labelled(data, out / "model-labelled"), data / "makrai", data / "autocellseg"]
    averager = {"_target_": f"{__spec__.name}.WeightAverager", "network": "@network"}
    overrides = {
        "dataset_dir": [str(folder) for folder in folders],
        "output_dir": str(out / "run"),
        "labels": "instances",
        "resume": True,
        "exclude": [*KEPT_FOR_MEASURING, *VALIDATION[2:]],  # Two plates show whether the run works, in little time.
        "validation_images": list(VALIDATION[:2]),
        "steps_per_epoch": 500,
        "val_interval": 10**6,  # Only the first and the last epoch.
        "learning_rate": 0.003,
        "simulated_share": 0.9,
        "tune": False,
        "freeze_norms_at": 0.9,  # Large batches' statistics are close to the stored ones, and steady the run.
        "train::trainer::network::long_run": False,  # Simulating sets the pace, so compiling would gain nothing.
        "train::dataloader::simulated::_target_": f"{__spec__.name}.ForgivingPlates",
        "train::handlers": [averager | {"path": f"$@plan.output_dir / '{AVERAGED_FILE}'"}],
    }
    config = str(COLONY_BUNDLE / "configs/train.json")
    workflow = ConfigWorkflow(config, logging_file=False, workflow_type=None, **overrides | NETWORKS[network] | options)
    workflow.initialize()
    workflow.run()
    return out / "run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds makrai, autocellseg and plates_unlabelled.")
    parser.add_argument("--out", type=Path, required=True, help="A working folder. A stopped run in it is continued.")
    parser.add_argument("--minutes", type=float, required=True, help="The length of the run.")
    parser.add_argument("--workers", type=int, help="Processes that simulate plates.")
    parser.add_argument("--batch-size", type=int, default=48)
    parser.add_argument("--network", choices=NETWORKS, default="wide")
    parser.add_argument("--only-train", action="store_true", help="Leave the bundle as it is.")
    given = parser.parse_args()
    options = {"minutes": given.minutes, "workers": given.workers, "batch_size": given.batch_size}
    run = train_network(given.data.resolve(), given.out.resolve(), given.network, **options)
    if not given.only_train:
        settings = Settings.load(run).model_copy(update={"thresholds": THRESHOLDS})
        ship_weights(torch.load(run / AVERAGED_FILE, weights_only=True), settings, COLONY_BUNDLE)
        add_classifier(given.data, given.out / "finds.pickle")


if __name__ == "__main__":
    main()
