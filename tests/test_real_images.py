"""Each shipped model on one real image, against its authors' labels, from the file to the scores.

These images trained the models, so the scores prove no accuracy. The bounds leave room for retraining, and fail when a
step of the pipeline breaks: a wrong scale, swapped axes, lost normalisation or objects that are no longer separated.
"""

import shutil
from pathlib import Path

import pytest

from monai_multipath import api
from monai_multipath.core.installed import SAMPLE

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LABELLED = ROOT / "tests/data/labelled"
DATA_SETS = {
    "colonies": {"images/plate.jpg": ROOT / "docs/plate.jpg", "boxes.csv": LABELLED / "plate-boxes.csv"},
    "nuclei": {"images/a.tif": SAMPLE / "images/A15_s5.tif", "labels/a.png": SAMPLE / "labels/A15_s5.png"},
    "cells": {"images/a.png": LABELLED / "cho.png", "labels/a.png": LABELLED / "cho-labels.png"},
}


@pytest.mark.parametrize("name", DATA_SETS)
def test_a_shipped_model_agrees_with_real_labels(tmp_path, name):
    for place, file in DATA_SETS[name].items():
        (tmp_path / "data" / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, tmp_path / "data" / place)
    scores = api.evaluate(tmp_path / "data", name, tmp_path / "scores")
    assert scores["true_objects"] > 20
    assert scores["f1"] >= 0.88
    assert scores["count_error"] <= 0.1
