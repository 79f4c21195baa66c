"""The configs that runs have stored keep working when the installed ones change."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from monai import bundle
from support import cli

from monai_multipath.core.installed import STOCK_BUNDLE
from monai_multipath.training.checkpoint import StoredRun
from monai_multipath.utils.errors import plain_cause

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
FOLDER = Path(__file__).parent / "data"
DATA = FOLDER / "format-1/data"


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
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


def test_a_run_that_edited_a_renamed_argument_resumes_with_its_own_config(tmp_path):
    run = shutil.copytree(FOLDER / "format-4/run", tmp_path / "run")
    path = run / "configs/train.json"
    path.write_text(path.read_text().replace('"$@plan.score_luck"', "0.01"))
    replace(StoredRun.find(run), edits={"best": {"luck": 0.01}}).save()
    paths = {"dataset_dir": str(DATA), "output_dir": str(run)}
    workflow = bundle.create_workflow(config_file=str(path), logging_file=False, resume=True, **paths)
    assert workflow.parser.get_parsed_content("best").min_delta == 0.01


def test_the_upgrade_brings_a_stock_bundles_record_up_to_date(tmp_path):
    copy = shutil.copytree(STOCK_BUNDLE, tmp_path / "copy")
    parser = bundle.ConfigParser(bundle.ConfigParser.load_config_file(copy / "configs/train.json"))
    today, record = parser.get_parsed_content("record::text"), copy / "models/trained_with.json"
    record.write_text(re.sub(r'\s*"ITKReader",', "", today))
    assert record.read_text() != today and parser.get_parsed_content("record::matches")(record, today)
    assert cli("upgrade", copy) == cli("upgrade", copy) == 0 and record.read_text() == today
