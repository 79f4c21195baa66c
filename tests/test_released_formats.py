"""Runs that released versions stored. Never regenerate one; add a folder for each new format version."""

import shutil
from pathlib import Path

import pytest
from monai import bundle
from support import CONFIGS, weights

from monai_multipath import api
from monai_multipath.data.images import read_image

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
STORED = Path(__file__).parent / "data/format-1"
# The run was stopped after two of these epochs.
OPTIONS = {"epochs": 3, "steps_per_epoch": 40, "crop": 32, "batch_size": 4, "val_interval": 1, "precision": "float32"}
OPTIONS["network_def#pathways"] = [[4, [8]], [2, [8, 8]]]


def test_it_predicts_what_it_did(tmp_path):
    expected = read_image(STORED / "predicted.png").pixels[0]
    found = api.segment(read_image(STORED / "data/images/0.png"), STORED / "run", precision="float32").labels
    assert found.max() == expected.max() > 0 and (found == expected).mean() > 0.999


def test_its_own_configs_still_run(tmp_path):
    for name, data, result in (("inference", "data/images", "counts.csv"), ("evaluate", "data", "metrics.json")):
        paths = {"dataset_dir": str(STORED / data), "output_dir": str(tmp_path / name)}
        bundle.run(config_file=str(STORED / f"run/configs/{name}.json"), **paths)
        assert (tmp_path / name / result).is_file()
    loaded = bundle.load("run", bundle_dir=STORED).state_dict()
    assert all(loaded[name].equal(value) for name, value in weights(STORED / "run/models/model.pt").items())


def test_it_resumes(tmp_path, capsys):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    paths = {"dataset_dir": str(STORED / "data"), "output_dir": str(run)}
    bundle.run(config_file=str(CONFIGS / "train.json"), resume=True, **paths, **OPTIONS)
    assert [weights(folder / "models/resume.pt")["state"]["epoch"] for folder in (STORED / "run", run)] == [2, 3]
