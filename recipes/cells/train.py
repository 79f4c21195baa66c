"""Make the shipped models ``cells`` and ``nuclei``, the second from the first, and put them into their bundles."""

import argparse
from pathlib import Path

from monai.bundle import run

from monai_multipath.core.installed import CELL_BUNDLE, SHIPPED_MODELS
from monai_multipath.core.settings import Settings

from ..shipping import ship
from .crops import CellCrops
from .sources import SHARES, real_images, split

EPOCHS = {"cells": 235, "nuclei": 85}
MOST_PROMINENCE = 0.28  # No validation image shows crowded tissue, whose nuclei a higher one would join.
NUCLEAR_STAINS = [
    "DAPI",
    "Hoechst",
    "H33342",
    "H33258",
    "H3342",
    "DRAQ",
    "TO-PRO",
    "H2B",
    "nuclei",
    "nucleus",
    "nuclear",
]
ANY_MICROSCOPE = {"finds_scale": True, "object_diameter": 24.0, "any_stains": True, "colour": None}


def train_network(data: Path, out: Path, target: str) -> Path:
    """Train a network in ``out``, or go on with the run that is there."""
    parts = [split(cases) for kind, cases in real_images(data).items() if kind in SHARES[target]]
    training, validation = (
        [{"image": str(case.image[0]), "label": str(case.mask)} for part in parts for case in part[side]]
        for side in range(2)
    )
    crops = {
        "_target_": f"{CellCrops.__module__}.CellCrops",
        "data": str(data),
        "target": target,
        "settings": "$@plan.settings",
        "transform": "@train::preprocessing",
    }
    run(
        "training",
        config_file=str(CELL_BUNDLE / "configs/train.json"),
        output_dir=str(out / target),
        resume=True,
        labels="instances",
        channels=3,
        scale=1,
        crop=160,
        batch_size=6,
        steps_per_epoch=100,
        epochs=EPOCHS[target],
        val_interval=EPOCHS[target],
        augment=1.3,
        from_model=None if target == "cells" else str(out / "cells"),
        learning_rate=0.004 if target == "cells" else 0.003,
        **{"train::dataset::data": training, "validate::dataset::data": validation},
        **{"train::dataloader::simulated": crops, "train::preprocessing::transforms::1::prob": 0.03},
    )
    return out / target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds bbbc039, dsb2018 and cells.")
    parser.add_argument("--out", type=Path, required=True, help="A working folder. A stopped run in it is continued.")
    parser.add_argument("--models", nargs="+", choices=list(EPOCHS), default=list(EPOCHS))
    given = parser.parse_args()
    for target in given.models:
        trained = train_network(given.data.resolve(), given.out, target)
        tuned = Settings.load(trained).thresholds
        thresholds = tuned.model_copy(update={"prominence": min(tuned.prominence, MOST_PROMINENCE)})
        stains = NUCLEAR_STAINS if target == "nuclei" else []
        ship(trained, SHIPPED_MODELS[target], thresholds=thresholds, stain_names=stains, **ANY_MICROSCOPE)


if __name__ == "__main__":
    main()
