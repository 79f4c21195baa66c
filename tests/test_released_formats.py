"""What released versions stored. Never regenerate any of it; add a folder for each new format version."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from monai import bundle
from support import CONFIGS, cells, cli, rows, save, weights

from monai_multipath import api
from monai_multipath.apps.review import Review
from monai_multipath.core.settings import READABLE_VERSIONS
from monai_multipath.io.images.files import read_image
from monai_multipath.results import record
from monai_multipath.training.checkpoint import StoredRun

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file")]
FOLDER = Path(__file__).parent / "data"
DATA = FOLDER / "format-1/data"
# The run was stopped after two of these epochs.
OPTIONS = {"epochs": 3, "steps_per_epoch": 40, "crop": 32, "batch_size": 4, "val_interval": 1, "precision": "float32"}
OPTIONS["network_def#pathways"] = [[4, [8]], [2, [8, 8]]]


@pytest.fixture(params=READABLE_VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def run(version, tmp_path):
    return shutil.copytree(FOLDER / f"format-{version}/run", tmp_path / "run")


def predicts_as_before(version, labels):
    expected = read_image(FOLDER / f"format-{version}/predicted.png").pixels[0]
    return labels.max() == expected.max() > 0 and (labels == expected).mean() > 0.999


def test_a_run_predicts_what_it_did_and_loads_in_monai(version, run):
    assert predicts_as_before(version, api.segment(read_image(DATA / "images/0.png"), run, precision="float32").labels)
    loaded = bundle.load("run", bundle_dir=run.parent).state_dict()
    assert all(loaded[name].equal(value) for name, value in weights(run / "models/model.pt").items())


def test_its_own_configs_run_after_the_upgrade(tmp_path, version, run, capsys):
    before = (run / "configs/train.json").read_bytes()
    assert cli("upgrade", run) == cli("upgrade", run) == 0 and capsys.readouterr().out.endswith("need no upgrade.\n")
    assert version >= 3 or (run / "configs/before-upgrade/train.json").read_bytes() == before
    for name, data in (("inference", "images"), ("evaluate", ".")):
        paths = {"dataset_dir": str(DATA / data), "output_dir": str(tmp_path / name)}
        bundle.run(config_file=str(run / f"configs/{name}.json"), precision="float32", **paths)
    assert predicts_as_before(version, read_image(tmp_path / "inference/labels/0.png.tif").pixels[0])
    f1 = api.evaluate(DATA, run, tmp_path / "by python", precision="float32")["f1"]
    assert json.loads((tmp_path / "evaluate/metrics.json").read_text())["f1"] == f1 > 0.95
    bundle.run(config_file=str(run / "configs/train.json"), dataset_dir=str(DATA), output_dir=str(run), resume=True)
    assert StoredRun.find(run).epoch == 3


def test_the_upgrade_keeps_a_users_edits(tmp_path):
    run = shutil.copytree(FOLDER / "format-2/run", tmp_path / "run")
    config = json.loads((run / "configs/train.json").read_text())
    config["optimizer"] = {"_target_": "torch.optim.AdamW", "params": "$@job.network.parameters()", "lr": "@rate"}
    config["train"]["preprocessing"]["transforms"].append({"_target_": "RandGaussianNoised", "keys": "image"})
    config["train"]["handlers"][0]["time_decay"], config["train"]["handlers"][1]["patience"] = 0.5, 4
    config["loss"]["overlap"]["smooth_nr"], config["rate"] = 3, 0.002
    (run / "configs/train.json").write_text(json.dumps(config))
    assert cli("upgrade", run) == 0
    paths = {"dataset_dir": str(DATA), "output_dir": str(tmp_path / "new")}
    workflow = bundle.ConfigWorkflow(str(run / "configs/train.json"), epochs=1, steps_per_epoch=3, **paths)
    workflow.initialize()
    workflow.run()
    optimizer = workflow.trainer.optimizer
    assert isinstance(optimizer, torch.optim.AdamW) and optimizer.param_groups[0]["lr"] == pytest.approx(0.002 / 2)
    assert type(workflow.train_preprocessing.transforms[-1]).__name__ == "RandGaussianNoised"
    assert (workflow.parser["patience"], workflow.parser["loss#overlap#smooth_nr"]) == (4, 3)


@pytest.mark.parametrize("options", ["repeated", "left out"])
@pytest.mark.usefixtures("without_export")
def test_it_resumes_where_it_stood(run, options):
    before = StoredRun.find(run)
    assert "batch_size was 4 and is now 2" in cli("train", DATA, "--out", run, "--resume", "--batch-size", 2)
    if options == "repeated":
        bundle.run(
            config_file=str(CONFIGS / "train.json"), dataset_dir=str(DATA), output_dir=str(run), resume=True, **OPTIONS
        )
    else:
        assert cli("train", DATA, "--out", run, "--resume") == 0
    after = StoredRun.find(run)
    assert (before.epoch, after.epoch, after.iteration, after.finished) == (2, 3, 120, True)
    assert max(state.get("step", 0) for state in after.states["optimizer"]["state"].values()) == 120
    assert after.states["LossMonitor"]["lowest"] < before.states["LossMonitor"]["lowest"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("has_begun", [True, False])
@pytest.mark.usefixtures("without_export")
def test_a_run_that_did_not_store_its_data_asks_for_them(run, has_begun):
    if not has_begun:
        content = weights(run / "models/resume.pt")
        content["state"]["epoch"] = 0
        torch.save(content, run / "models/resume.pt")
        (run / "models/model.pt").unlink()
    before = (run / "models/resume.pt").read_bytes()
    assert "does not say where its data is" in cli("train", "--out", run, "--resume")
    assert (run / "models/resume.pt").read_bytes() == before


@pytest.fixture(params=range(1, record.FORMAT_VERSION + 1))
def results(request, tmp_path):
    """Of the made-up images, a blank one and a damaged one, by the run of model format 2, with a sheet and ROIs."""
    return shutil.copytree(FOLDER / f"results-{request.param}", tmp_path / "results")


def add(images, results, *options):
    return cli(
        "count", images, "--model", FOLDER / "format-2/run", "--out", results, "--precision", "float32", *options
    )


@pytest.mark.parametrize("edited", [False, True])
def test_a_results_folder_stays_whole_and_can_be_added_to(results, tmp_path, edited):
    tables = {name: rows(results / f"{name}.csv") for name in ("counts", "objects", "samples")}
    files = {path: path.read_bytes() for kind in ("labels", "rois") for path in results.glob(f"{kind}/*")}
    picture = (results / "report.html").read_text().partition('src="')[2].partition('"')[0]
    if edited:
        (results / "counts.csv").write_text("saved by Excel")
    new = save(tmp_path / "later/0.png", cells(9, (26, 52))[0])
    assert "the model was run and is now nuclei" in cli("predict", new, "--model", "nuclei", "--out", results)
    assert add(new, results) == 0
    *earlier, added = rows(results / ("counts.new.csv" if edited else "counts.csv"))
    assert (added["image"], added["count"]) == ("later/0.png", "2")

    def summary(table):
        return sorted((row["image"], row["count"], row["total_area"], row["error"]) for row in table if row["count"])

    assert summary(earlier) == summary(tables["counts"]) and len(summary(earlier)) == 4
    for row in tables["samples"]:  # Numbers below 1,000 are now written plainly.
        row["result"] = re.sub(r"\d\.\de[012]\b", lambda number: f"{float(number[0]):g}", row["result"])
    for name, now in (("objects", rows(results / "objects.csv")[:-2]), ("samples", rows(results / "samples.csv"))):
        assert all(old.items() <= new.items() for old, new in zip(tables[name], now, strict=True))
    assert all(path.read_bytes() == content for path, content in files.items())
    assert len(picture) > 500 and picture in (results / "report.html").read_text()


def test_the_same_images_again_take_their_own_places(results):
    before = [(row["image"], row["count"]) for row in rows(results / "counts.csv") if row["count"]]
    assert add(DATA / "images", results) == 0
    assert [(row["image"], row["count"]) for row in rows(results / "counts.csv") if row["count"]] == before


def test_stored_conditions_filters_and_tracks_give_the_same_tables_without_the_images(tmp_path):
    results = shutil.copytree(FOLDER / "results-5-assays", tmp_path / "results")
    names = ("conditions.csv", "counts.csv", "objects.csv", "tracks/B1.tif_RES/res_track.txt")
    before = {name: rows(results / name) for name in names}
    for name in (*names, "record/exported.json"):
        (results / name).unlink()
    Review(results).export()
    for name, table in before.items():
        assert all(old.items() <= new.items() for old, new in zip(table, rows(results / name), strict=True))
    assert {"covered_share", "positive_share_2", "mean_foci_2", "filtered_out"} <= before["counts.csv"][0].keys()
