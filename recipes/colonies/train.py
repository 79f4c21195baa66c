"""Make the shipped colony model: train its network, put it into the bundle, and fit its false-positive classifier."""

import argparse
from pathlib import Path

from monai_multipath import api
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.settings import Thresholds

from ..shipping import ship
from .classifier import add_classifier
from .plates import KEPT_FOR_MEASURING, VALIDATION, write_model_labelled

# The validation plates have few small colonies that touch, so the prominence that tuning gives would join such.
THRESHOLDS = Thresholds(prominence=0.1, usual_size=300)


def train_network(data: Path, out: Path) -> Path:
    """Train the network in ``out``, or go on with the run that is there."""
    folders = [write_model_labelled(data, out / "model-labelled"), data / "makrai", data / "autocellseg"]
    return api.train(
        folders,
        out / "run",
        plates=True,
        labels="instances",
        resume=True,
        exclude=list(KEPT_FOR_MEASURING),
        validation_images=list(VALIDATION),
        epochs=245,
        steps_per_epoch=100,
        val_interval=49,
        crop=192,
        batch_size=5,
        learning_rate=0.004,
        simulated_share=0.85,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds makrai, autocellseg and plates_unlabelled.")
    parser.add_argument("--out", type=Path, required=True, help="A working folder. A stopped run in it is continued.")
    given = parser.parse_args()
    ship(train_network(given.data, given.out), COLONY_BUNDLE, thresholds=THRESHOLDS)
    add_classifier(given.data, given.out / "finds.pickle")


if __name__ == "__main__":
    main()
