"""The configs that runs have stored keep working when the installed ones change."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from monai import bundle

from monai_multipath.training.checkpoint import StoredRun
from monai_multipath.utils.errors import plain_cause

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
FOLDER = Path(__file__).parent / "data"
DATA = FOLDER / "format-1/data"


def test_a_run_that_used_cuda_graphs_resumes_but_a_new_one_is_refused(tmp_path):
    run = shutil.copytree(FOLDER / "format-4/run", tmp_path / "run")
    path = run / "configs/train.json"
    config = json.loads(path.read_text())
    config["train"]["trainer"]["cuda_graph"] = True
    path.write_text(json.dumps(config))
    replace(StoredRun.find(run), edits={"train": {"trainer": {"cuda_graph": True}}}).save()
    given = {"config_file": str(path), "dataset_dir": str(DATA), "logging_file": False}
    with pytest.raises(RuntimeError) as caught:
        bundle.run(output_dir=str(tmp_path / "new"), **given)
    assert "cuda_graph has been removed" in str(plain_cause(caught.value))
    bundle.run(output_dir=str(run), resume=True, **given)
    assert StoredRun.find(run).finished
