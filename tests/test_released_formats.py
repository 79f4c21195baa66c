"""Runs that released versions stored. Never regenerate one; add a folder for each new format version."""

import shutil
from pathlib import Path

import pytest
from monai import bundle
from support import CONFIGS, weights

from monai_multipath import api
from monai_multipath.core.settings import READABLE_VERSIONS
from monai_multipath.data.images import read_image

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
FOLDER = Path(__file__).parent / "data"
DATA = FOLDER / "format-1/data"
# The run was stopped after two of these epochs.
OPTIONS = {"epochs": 3, "steps_per_epoch": 40, "crop": 32, "batch_size": 4, "val_interval": 1, "precision": "float32"}
OPTIONS["network_def#pathways"] = [[4, [8]], [2, [8, 8]]]


@pytest.fixture(params=READABLE_VERSIONS)
def stored(request):
    return FOLDER / f"format-{request.param}"


def test_it_predicts_what_it_did(stored):
    expected = read_image(stored / "predicted.png").pixels[0]
    found = api.segment(read_image(DATA / "images/0.png"), stored / "run", precision="float32").labels
    assert found.max() == expected.max() > 0 and (found == expected).mean() > 0.999


def test_its_own_configs_still_run(tmp_path, stored):
    for name, data, result in (("inference", "images", "counts.csv"), ("evaluate", ".", "metrics.json")):
        paths = {"dataset_dir": str(DATA / data), "output_dir": str(tmp_path / name)}
        bundle.run(config_file=str(stored / f"run/configs/{name}.json"), **paths)
        assert (tmp_path / name / result).is_file()
    loaded = bundle.load("run", bundle_dir=stored).state_dict()
    assert all(loaded[name].equal(value) for name, value in weights(stored / "run/models/model.pt").items())


def test_it_resumes(tmp_path, stored):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    paths = {"dataset_dir": str(DATA), "output_dir": str(run)}
    bundle.run(config_file=str(CONFIGS / "train.json"), resume=True, **paths, **OPTIONS)
    assert [weights(folder / "models/resume.pt")["state"]["epoch"] for folder in (stored / "run", run)] == [2, 3]
