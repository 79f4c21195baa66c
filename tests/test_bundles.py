"""The bundles as MONAI's own tools see them."""

import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from monai import bundle
from support import CONFIGS, QUICK, cells, cli, finish, rows, start, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from monai_multipath import api
from monai_multipath.core.installed import CELL_BUNDLE, SAMPLE, SHIPPED_MODELS
from monai_multipath.core.options import EvaluateOptions, PredictOptions, TrainOptions
from monai_multipath.core.settings import Settings
from monai_multipath.training.folder import network_def_of
from monai_multipath.utils.errors import plain_cause

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")
SCHEMA = Path(__file__).parent / "data/bundle-metadata-schema.json"


def config(folder, name):
    return json.loads((folder / f"configs/{name}.json").read_text())


@pytest.mark.slow
def test_the_default_command_trains_on_the_sample_and_takes_paths_as_typed(tmp_path):
    quick = [word for name, value in QUICK.items() for word in (f"--{name}", value)]
    command = ["-m", "monai.bundle", "run", "training", "--config_file", CONFIGS / "train.json", *quick]
    output = finish(start(*command, "--output_dir", "2024_01#a,b", "--tune", "false", cwd=tmp_path))
    assert "Validation Dice" in output and "left" in output and "Thresholds" not in output
    assert (tmp_path / "2024_01#a,b/models/model.pt").is_file()
    assert sum(path.stat().st_size for path in SAMPLE.rglob("*")) < 3_000_000


@pytest.mark.slow
def test_monais_command_line_shows_one_plain_sentence(tmp_path):
    process = start(
        "-m", "monai.bundle", "run", "training", "--config_file", CONFIGS / "train.json", "--epohcs", 3, cwd=tmp_path
    )
    output = process.communicate()[0]
    assert (
        output.endswith("Error: There is no setting 'epohcs'; did you mean 'epochs'?\n") and "Traceback" not in output
    )
    assert process.returncode == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epohcs": 3}, "did you mean 'epochs'"),
        ({"optimizer#lrr": 3}, "did you mean 'lr'"),
        ({"optimizer.lr": 3}, "no setting 'optimizer.lr'"),
        ({"train#datasat": 3}, "did you mean 'train::dataset'"),
        ({"network_def#dropuot": 0.1}, "did you mean 'dropout'"),
        ({"network_def#layer_norm": "false"}, "write True, False"),
        ({"epochs": "three"}, "'epochs' is 'three'"),
        ({"epochs": True}, "needs a value"),
        ({"epochs": 2, "minutes": 1}, "not both"),
        ({"learning_rate": 0.1, "optimizer#lr": 0.2}, "'learning_rate' is set, but the part that used it"),
        ({"loss#overlap_weight": 2, "object_loss#loss": "$max"}, "nothing in the config refers to '@loss'"),
        ({"init_id": "data"}, "stray word 'data'"),
        ({"output_dir": str(CELL_BUNDLE / "run")}, "inside the installed package"),
    ],
)
def test_mistyped_settings_are_refused_before_any_work(tmp_path, overrides, message):
    with pytest.raises(RuntimeError) as caught:
        bundle.run(
            "training", config_file=str(CONFIGS / "train.json"), **{"output_dir": str(tmp_path / "run")} | overrides
        )
    assert message in str(plain_cause(caught.value)) and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("which", [*SHIPPED_MODELS, "trained"])
def test_monais_own_checks_pass(which, model, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = SHIPPED_MODELS.get(which, model)
    train, inference, metadata = (str(folder / f"configs/{name}.json") for name in ("train", "inference", "metadata"))
    with pytest.warns(UserWarning):
        bundle.verify_metadata(metadata, str(SCHEMA))
    for file, kind in ((train, "train"), (inference, "infer")):
        bundle.verify_net_in_out("network_def", metadata, file)
        workflow = bundle.ConfigWorkflow(file, workflow_type=kind, dataset_dir=str(data))
        workflow.initialize()
        assert workflow.check_properties() == []
    assert not list(tmp_path.iterdir())
    expected = weights(folder / "models/model.pt")
    for kind in ("train", "inference"):
        loaded = bundle.load(folder.name, bundle_dir=folder.parent, workflow_type=kind).state_dict()
        assert all(torch.equal(loaded[name].float(), expected[name].float()) for name in expected)


def test_a_bare_config_parser_builds_the_trainer(data, tmp_path):
    parser = bundle.ConfigParser()
    parser.read_config(CONFIGS / "train.json")
    parser.update({"dataset_dir": str(data), "output_dir": str(tmp_path), "epochs": 7})
    assert parser.get_parsed_content("train::trainer").state.max_epochs == 7


@pytest.mark.slow
def test_a_run_works_moved_read_only_and_without_its_data(tmp_path):
    images, masks = zip(*(cells(seed) for seed in range(3)), strict=True)
    run = api.train_on_arrays(images, masks, tmp_path / "run", **QUICK)
    assert not any(str(tmp_path) in path.read_text() for path in run.rglob("*.json"))
    moved = shutil.move(run, tmp_path / "moved")
    before = sorted(moved.rglob("*"))
    for path in [*before, moved]:
        path.chmod(0o555)
    for name in ("inference", "evaluate"):
        bundle.run(config_file=str(moved / f"configs/{name}.json"), output_dir=str(tmp_path / name))
    assert len(rows(tmp_path / "inference/counts.csv")) == 7 and (tmp_path / "evaluate/metrics.json").is_file()
    assert sorted(moved.rglob("*")) == before


@pytest.mark.slow
def test_tensorboard_shows_curves_and_upright_pictures(model):
    events = EventAccumulator(str(model / "tensorboard")).Reload()
    assert {"loss", "learning_rate", "val_dice", "val_f1", "val_loss"} <= set(events.Tags()["scalars"])
    assert events.Scalars("val_loss")[-1].value < events.Scalars("val_loss")[0].value
    started = parse_session_start_info_plugin_data(events.PluginTagToContent("hparams")["_hparams_/session_start_info"])
    assert (started.hparams["learning_rate"].number_value, started.hparams["batch_size"].number_value) == (0.007, 4)
    assert started.hparams["optimizer"].string_value == "ConvMuon"
    rates, losses = ([event.value for event in events.Scalars(tag)] for tag in ("learning_rate", "loss"))
    assert rates[0] < max(rates) > 10 * rates[-1] and np.mean(losses[-3:]) < losses[0] / 2
    picture = events.Images("image_truth_prediction/1")[-1]
    assert picture.width / picture.height == 3 * 80 / 64


@pytest.mark.slow
@pytest.mark.parametrize("overlay", ["unet", "dynunet", "segresnet", "paper"])
def test_overlays_train_and_predict_at_any_size(tmp_path, data, overlay):
    files = [str(CONFIGS / "train.json"), str(CONFIGS / f"{overlay}.json")]
    options = {"epochs": 1, "steps_per_epoch": 1, "resize": 32} if overlay == "paper" else QUICK
    bundle.run("training", config_file=files, dataset_dir=str(data), output_dir=str(tmp_path / "run"), **options)
    settings = config(tmp_path / "run", "settings")
    assert settings["network"]["name"].lower() == overlay.replace("paper", "multipathunet")
    assert (settings["counting"] == "components") == (overlay == "paper")
    assert api.segment(cells()[0][:17, :33], tmp_path / "run").labels.shape == (17, 33)


def test_configs_list_every_option_with_its_default():
    for name, kind in (("train", TrainOptions), ("inference", PredictOptions), ("evaluate", EvaluateOptions)):
        listed = config(CELL_BUNDLE, name)
        defaults = {key: value for key, value in kind().as_json().items() if key not in ("output_dir", "device")}
        assert {key: listed[key] for key in defaults} == defaults
        passed = listed["evaluation_options" if name == "evaluate" else "options"]
        assert all(passed[key] == f"@{key}" for key in kind().values())


def test_the_reference_lists_every_option():
    reference = (Path(__file__).parents[1] / "docs/reference.md").read_text()
    options = {name for kind in (TrainOptions, PredictOptions, EvaluateOptions) for name in kind().values()}
    assert {name for name in options if f"`{name}`" not in reference} == set()


def test_configs_name_our_parts_by_their_public_paths():
    for path in CELL_BUNDLE.parent.glob("*/configs/*.json"):
        for module, name in re.findall(r'"(monai_multipath[\w.]*)\.(\w+)"', path.read_text()):
            assert module.count(".") == 1 and hasattr(importlib.import_module(module), name), (path, module, name)


@pytest.mark.parametrize("folder", SHIPPED_MODELS.values())
def test_the_shipped_bundles_are_the_same_pipeline(folder):
    for name in ("train", "inference", "evaluate"):
        cell, other = config(CELL_BUNDLE, name), config(folder, name)
        assert {key for key in cell | other if cell[key] != other[key]} <= {"bundle_root", "dish_pixels", "network_def"}
        own = config(CELL_BUNDLE, name)["network_def"] if name == "train" else network_def_of(Settings.load(folder))
        assert other["network_def"] == own


def test_bundle_finds_and_copies(tmp_path, capsys):
    assert cli("bundle", "cell_segmentation") == 0 and Path(capsys.readouterr().out.strip()) == CELL_BUNDLE
    assert cli("bundle", "colony_counting", "--copy", tmp_path) == 0 and (tmp_path / "models/model.pt").is_file()
    assert "not empty" in cli("bundle", "colony_counting", "--copy", tmp_path)
    assert cli("bundle", "multipath_unet", "--copy", tmp_path / "stock") == 0
    assert (tmp_path / "stock/configs/train.json").is_file()
    assert "did you mean 'colony_counting'" in cli("bundle", "colony_count")


def test_help_imports_nothing_heavy():
    script = "import sys, monai_multipath.cli; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert finish(start("-c", script)).strip() == "set()"
