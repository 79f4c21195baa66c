"""What MONAI users do to a bundle. Each edit is honoured from training to prediction, or refused before training."""

import json
import re
import shutil
import signal
import sys

import monai
import nibabel
import numpy as np
import pytest
import tifffile
import torch
import yaml
from monai import bundle
from monai.fl.client import MonaiAlgo
from monai.fl.utils.exchange_object import ExchangeObject
from scipy import ndimage
from support import (
    CONFIGS,
    QUICK,
    TINY,
    TINY_PATHWAYS,
    cells,
    cli,
    flags,
    rows,
    same_weights,
    save,
    weights,
    write_cells,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_multipath import Predictor, api
from monai_multipath.core.installed import CELL_BUNDLE
from monai_multipath.core.settings import Settings
from monai_multipath.inference import load_model
from monai_multipath.objects.matching import match_objects
from monai_multipath.utils.errors import plain_cause

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
IMAGE, LABELS = cells(50, (80, 110), pairs=True)
SMALL = TINY | {"network_def#pathways": TINY_PATHWAYS}
SHORT = SMALL | QUICK
PRED_AND_LABEL = "$monai.handlers.from_engine(['pred', 'label'])"
PREPROCESSING = "+validate#preprocessing#transforms"


def read(path):
    return json.loads(path.read_text())


def scalars(run, tag):
    return [event.value for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars(tag)]


@pytest.fixture
def workflow(tmp_path, data):
    def make(overlay=None, base=SMALL, **overrides):
        (tmp_path / "overlay.json").write_text(json.dumps(overlay or {}))
        files = [str(CONFIGS / "train.json"), str(tmp_path / "overlay.json")]
        paths = {"dataset_dir": str(data), "output_dir": str(tmp_path / "run")}
        made = bundle.ConfigWorkflow(files, logging_file=False, **paths | base | overrides)
        made.initialize()
        return made

    return make


@pytest.fixture
def train(tmp_path, workflow):
    def run(*overlay, **overrides):
        workflow(*overlay, **overrides).run()
        return tmp_path / "run"

    return run


@pytest.fixture
def infer(tmp_path):
    def by_monai(run, name="inferred", **overrides):
        save(tmp_path / "new/a.png", IMAGE)
        paths = {"dataset_dir": str(tmp_path / "new"), "output_dir": str(tmp_path / name), "precision": "float32"}
        bundle.run(logging_file=False, **paths | {"config_file": str(run / "configs/inference.json")} | overrides)
        return tifffile.imread(tmp_path / name / "labels/a.png.tif")

    return by_monai


@pytest.fixture
def works(tmp_path, data, infer):
    def check(run, learned=True, **options):
        """The saved model is the one that was validated, and MONAI's command and ours predict alike."""
        record, options = read(run / "training.json"), {"precision": "float32"} | options
        untuned = shutil.copytree(run, tmp_path / "untuned")
        settings = Settings.load(run)
        start = settings.thresholds.model_copy(update={"foreground": 0.5})
        settings.model_copy(update={"thresholds": start}).save(untuned)
        scores = api.evaluate(data, untuned, tmp_path / "scores", only=record["validation_images"], **options)
        assert scores["dice"] == pytest.approx(record["val_dice"], abs=0.02 if learned else 1e-3)
        ours = Predictor(run, **options)(IMAGE).labels
        assert ((infer(run) > 0) == (ours > 0)).mean() > 0.999
        if learned:
            matching = match_objects(ours, LABELS)
            assert matching.true.mean() > 0.9 and matching.found.mean() > 0.9
        return record

    return check


@pytest.mark.parametrize(
    "step",
    [
        {"_target_": "NormalizeIntensityd", "keys": "image"},
        {
            "_target_": "monai.transforms.ScaleIntensityRanged",
            "keys": ["image"],
            "a_min": 0,
            "a_max": 1,
            "b_min": 5,
            "b_max": -5,
        },
    ],
)
def test_stock_preprocessing_is_saved_with_the_model(train, works, data, tmp_path, step):
    run = train({PREPROCESSING: [step]})
    works(run)
    assert Predictor(run).prepare(IMAGE).image.min() < -0.5
    again = api.train(data, tmp_path / "again", from_model=run, **QUICK)
    assert Settings.load(again).transforms_after == Settings.load(run).transforms_after
    assert read(again / "training.json")["val_dice"] > 0.85


def test_stock_preprocessing_can_come_first_and_see_the_files_values(train, works):
    steps = read(CONFIGS / "train.json")["validate"]["preprocessing"]["transforms"]
    steps.insert(
        1, {"_target_": "ScaleIntensityRanged", "keys": "image", "a_min": 30, "a_max": 180, "b_min": 0, "b_max": 1}
    )
    run = train({"validate#preprocessing#transforms": steps}, normalisation="none")
    works(run)
    np.testing.assert_allclose(Predictor(run).prepare(IMAGE).image[0], (IMAGE - 30.0) / 150, atol=1e-5)


@pytest.mark.parametrize(
    ("overlay", "cause"),
    [
        ({PREPROCESSING: [{"_target_": "Flipd", "keys": ["image", "label"]}]}, "cannot keep the transform Flipd"),
        ({PREPROCESSING: [{"_target_": "Lambdad", "keys": "image", "func": "$lambda x: -x"}]}, "transform Lambdad"),
        (
            {"+train#preprocessing#transforms": [{"_target_": "NormalizeIntensityd", "keys": "image"}]},
            "put it in validate",
        ),
        (
            {"validate#dataset#transform": "$[@validate#preprocessing, lambda x: x | {'image': -x['image']}]"},
            "does more",
        ),
        ({"validate#inferer": {"_target_": "SliceInferer", "roi_size": [32]}}, "cannot keep the inferer"),
        ({"network": "$torch.nn.Sequential(@network_def, torch.nn.Tanh())"}, "could not be loaded again"),
        ({"network": "@network_def", "network_def#out_channels": 2}, "out_channels is 2 and must be 3"),
        ({"network_def#act": "$torch.nn.ReLU"}, "plain values"),
        ({"optimizer#params": "$@network_def.parameters()"}, "none of the trained network's parameters"),
        ({"from_model": "nuclei"}, "keeps its network"),
        (
            {
                "+train#preprocessing#transforms": [
                    {"_target_": "Lambdad", "keys": ["image", "label"], "func": "$lambda x: x.flip(1)"}
                ]
            },
            "add those to its keys",
        ),
    ],
)
def test_an_edit_that_the_model_could_not_keep_is_refused(tmp_path, train, overlay, cause):
    with pytest.raises(RuntimeError) as caught:
        train(overlay)
    assert cause in str(plain_cause(caught.value)) and not (tmp_path / "run/models/model.pt").exists()


@pytest.mark.parametrize("name", ["DiceCELoss", "DiceFocalLoss"])
def test_a_stock_loss_still_separates_objects(train, works, name):
    run = train(loss={"_target_": name, "softmax": True, "to_onehot_y": True})
    assert (
        works(run)["val_dice"] > 0.9
        and Predictor(run)(IMAGE).count > Predictor(run, counting="components")(IMAGE).count
    )


def test_only_the_configs_loss_trains_the_classes(train):
    run = train(loss="$lambda logits, label: torch.nn.functional.cross_entropy(logits, 1 - label[:, 0].long())")
    assert (Predictor(run, counting="components")(IMAGE).labels[LABELS > 0] > 0).mean() < 0.1


STEP_LR = {"_target_": "torch.optim.lr_scheduler.StepLR", "optimizer": "@optimizer", "step_size": 1, "gamma": 0.5}
ADAMW = {"_target_": "torch.optim.AdamW", "params": "$@network.parameters()", "lr": 0.02}


@pytest.mark.parametrize(
    ("overlay", "rates"),
    [
        ({"lr_scheduler": STEP_LR}, [0.02, 0.02, 0.01, 0.01, 0.005, 0.005]),
        (
            {
                "lr_scheduler": STEP_LR,
                "+train#handlers": [{"_target_": "LrScheduleHandler", "lr_scheduler": "@lr_scheduler"}],
            },
            [0.02, 0.02, 0.01, 0.01, 0.005, 0.005],
        ),
        (
            {"+train#handlers": [{"_target_": "LrScheduleHandler", "lr_scheduler": STEP_LR, "epoch_level": False}]},
            [0.02 / 2**n for n in range(6)],
        ),
    ],
)
@pytest.mark.usefixtures("without_export")
def test_a_stock_scheduler_and_the_optimisers_own_rate(train, capsys, overlay, rates):
    run = train(overlay | {"optimizer": ADAMW}, base=SHORT, epochs=3)
    assert scalars(run, "learning_rate") == pytest.approx(rates)
    assert read(run / "training.json")["learning_rate"] == 0.02 and "learning rate 0.02" in capsys.readouterr().out


@pytest.mark.usefixtures("without_export")
def test_minutes_end_a_run_with_a_stock_scheduler(train):
    handlers = [{"_target_": "LrScheduleHandler", "lr_scheduler": "@lr_scheduler"}]
    run = train({"lr_scheduler": STEP_LR, "train#handlers": handlers}, base=SHORT, epochs=None, minutes=0.03)
    checkpoint = weights(run / "models/resume.pt")
    assert checkpoint["finished"] and checkpoint["states"]["Clock"]["progress"] == 1
    assert checkpoint["states"]["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.007 / 2 ** checkpoint["epoch"])


@pytest.mark.usefixtures("without_export")
def test_a_run_with_stock_parts_resumes_bit_for_bit(tmp_path, workflow):
    def stop():
        signal.raise_signal(signal.SIGINT)

    overlay = {
        "optimizer": ADAMW,
        "lr_scheduler": STEP_LR,
        "+train#preprocessing#transforms": [{"_target_": "RandGaussianNoised", "keys": "image"}],
    }
    workflow(overlay, SHORT, epochs=3, output_dir=str(tmp_path / "unbroken")).run()
    trainer = workflow(overlay, SHORT, epochs=3).trainer
    trainer.add_event_handler(monai.engines.workflow.Events.ITERATION_STARTED(once=4), stop)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert "the config's 'lr_scheduler' was" in cli("train", "--out", tmp_path / "run", "--resume")
    bundle.run(config_file=str(tmp_path / "run/configs/train.json"), output_dir=str(tmp_path / "run"), resume=True)
    assert same_weights(tmp_path / "unbroken/models/last.pt", tmp_path / "run/models/last.pt")


@pytest.mark.parametrize(
    "network",
    [
        "$@network_def.to(@device)",
        {
            "_target_": "UNet",
            "spatial_dims": 2,
            "in_channels": 1,
            "out_channels": 3,
            "channels": [8, 16],
            "strides": [2],
            "num_res_units": 2,
            "norm": "batch",
        },
    ],
)
def test_the_network_that_is_trained_is_the_one_that_is_saved(train, works, network):
    works(train(network=network))


@pytest.mark.usefixtures("without_export")
def test_the_default_network_by_name_is_the_default(tmp_path, data):
    runs = [api.train(data, tmp_path / str(name), name, **QUICK) for name in (None, "MultiPathUNet-medium")]
    assert same_weights(*(run / "models/model.pt" for run in runs))


SIZES = {"spatial_dims": 2, "in_channels": 1, "out_channels": 3}
OTHER_NETWORKS = {
    "SwinUNETR": {"feature_size": 12, "depths": [1, 1, 1, 1]},
    "UNETR": {"img_size": 32, "feature_size": 4, "hidden_size": 16, "mlp_dim": 16, "num_heads": 2},
    "BasicUNetPlusPlus": {"features": [4, 4, 4, 4, 4, 4], "deep_supervision": True},
    "DynUNet": {
        "kernel_size": [3, 3, 3],
        "strides": [1, 2, 2],
        "upsample_kernel_size": [2, 2],
        "filters": [8, 8, 8],
        "deep_supervision": True,
    },
    "SegResNetDS": {"init_filters": 4, "blocks_down": [1, 1, 1], "dsdepth": 2},
    "monai_multipath.networks.MultiPathUNet": {"pathways": TINY_PATHWAYS, "norm": "batch", "deep_supervision": True},
}


@pytest.mark.parametrize("name", OTHER_NETWORKS)
def test_other_networks_train_every_head_and_load_again(workflow, works, tmp_path, name):
    options = QUICK | {"steps_per_epoch": 6, "precision": "float32", "tune": False}
    made = workflow(base=options, network_def={"_target_": name, **SIZES, **OTHER_NETWORKS[name]})
    network = made.parser.get_parsed_content("network")
    made.run()
    assert all(weight.grad is not None for key, weight in network.named_parameters() if "cross_attn" not in key)
    works(tmp_path / "run", learned=False)
    assert all(
        torch.equal(value, network.state_dict()[key])
        for key, value in load_model(tmp_path / "run").network.state_dict().items()
    )


def test_a_users_own_network_is_loaded_only_when_trusted(tmp_path, data, infer, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    copy, run = shutil.copytree(CELL_BUNDLE, tmp_path / "copy"), tmp_path / "run"
    (copy / "scripts").mkdir()
    (copy / "scripts/__init__.py").write_text(
        "from torch import nn\n"
        "class Own(nn.Sequential):\n"
        "    def __init__(self, width):\n"
        "        super().__init__(nn.Conv2d(1, width, 5, padding=2), nn.ReLU(), nn.Conv2d(width, 3, 5, padding=2))\n"
    )
    own = {"network_def": {"_target_": "scripts.Own", "width": 8}, "dataset_dir": str(data), "output_dir": str(run)}
    bundle.run(config_file=str(copy / "configs/train.json"), logging_file=False, **own, **TINY)
    shutil.rmtree(copy)
    sys.modules.pop("scripts")
    command = ["predict", data / "images/0.png", "--model", run, "--out", tmp_path / "out", "--precision", "float32"]
    assert "--trust" in cli(*command) and "scripts" not in sys.modules
    assert cli(*command, "--trust") == 0
    sys.modules.pop("scripts")
    found = infer(run)
    sys.modules.pop("scripts")
    assert ((found > 0) == (LABELS > 0)).mean() > 0.97


def test_stock_data_parts_inferer_and_validation(train, works):
    crop = {
        "_target_": "RandCropByPosNegLabeld",
        "keys": ["image", "label"],
        "label_key": "label",
        "spatial_size": [32, 32],
        "num_samples": 2,
    }
    turn = {
        "_target_": "RandAffined",
        "keys": ["image", "label"],
        "mode": ["bilinear", "nearest"],
        "rotate_range": 3,
        "prob": 0.3,
    }
    flip = {"_target_": "RandFlipd", "keys": ["image", "label"], "prob": 0.5}
    overlay = {
        "train#preprocessing#transforms": [crop, turn, flip],
        "train#dataset#_target_": "CacheDataset",
        "validate#dataset#_target_": "CacheDataset",
        "validate#inferer": {"_target_": "SlidingWindowInferer", "roi_size": [32, 32], "overlap": 0.25},
        "+train#handlers": [{"_target_": "ValidationHandler", "validator": "@validate#evaluator", "interval": 3}],
    }
    run = train(overlay, epochs=4, steps_per_epoch=40, batch_size=2)
    works(run)
    assert [event.step for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("val_dice")] == [3, 4]
    predictor = Predictor(run, precision="float32")
    prepared = predictor.prepare(IMAGE)
    image = torch.from_numpy(prepared.image.astype(np.float32))[None]
    expected = monai.inferers.sliding_window_inference(image, (32, 32), 1, predictor.models[0].network)
    np.testing.assert_allclose(predictor.maps(prepared)[2], expected[0, 2].sigmoid().detach(), atol=2e-3)


def write_classes(folder):
    """Bright cells are class 1 and dark ones class 2."""
    for index in range(4):
        image, labels = cells(index)
        classes = np.where(labels > 0, labels % 2 + 1, 0).astype(np.uint8)
        save(
            folder / f"images/{index}.png",
            (image - 150 * (labels > 0) + np.choose(classes, [70, 170, 0])).astype(np.uint8),
        )
        save(folder / f"labels/{index}.png", classes)
    return folder


@pytest.mark.usefixtures("without_export")
def test_the_zoos_own_handlers_and_metrics(tmp_path, train, capsys):
    def metric(name, **more):
        return {"_target_": name, "include_background": False, "output_transform": PRED_AND_LABEL, **more}

    overlay = {
        "train#handlers": [
            {
                "_target_": "StatsHandler",
                "name": "steps",
                "tag_name": "train_loss",
                "output_transform": "$monai.handlers.from_engine(['loss'], first=True)",
            }
        ],
        "validate#key_metric": {"val_mean_dice": metric("MeanDice")},
        "validate#additional_metrics": {
            "by_class": metric("MeanDice", reduction="mean_batch"),
            "hausdorff": metric("HausdorffDistance"),
        },
        "validate#handlers": [
            {"_target_": "StatsHandler", "iteration_log": False},
            {
                "_target_": "MetricsSaver",
                "save_dir": "@output_dir",
                "metrics": ["val_mean_dice"],
                "metric_details": ["val_mean_dice", "hausdorff"],
                "batch_transform": "$lambda x: [xx['image'].meta for xx in x]",
                "summary_ops": "*",
            },
            {
                "_target_": "CheckpointSaver",
                "save_dir": "$@output_dir + '/saved'",
                "save_dict": {"model": "@network"},
                "save_key_metric": True,
                "key_metric_filename": "model.pt",
                "key_metric_greater_or_equal": True,
            },
        ],
    }
    run = train(overlay, dataset_dir=str(write_classes(tmp_path / "classes")), validation_images=["3"], val_interval=1)
    record = read(run / "training.json")
    assert "train_loss: " in capsys.readouterr().out and record["val_mean_dice"] == pytest.approx(
        record["val_dice"], abs=0.01
    )
    (dice,), (distance,) = rows(run / "val_mean_dice_raw.csv"), rows(run / "hausdorff_raw.csv")
    assert dice["filename"].endswith("3.png") and min(float(dice["class0"]), float(dice["class1"])) > 0.9
    assert max(float(distance["class0"]), float(distance["class1"])) < 3
    assert same_weights(run / "saved/model.pt", run / "models/model.pt")


@pytest.mark.usefixtures("without_export")
def test_another_key_metric_chooses_the_epoch_and_early_stopping_ends_the_run(train):
    error = {
        "_target_": "ignite.metrics.Average",
        "output_transform": "$lambda x: float((x[0]['pred'] != x[0]['label']).sum())",
    }
    stop = {"_target_": "EarlyStopHandler", "trainer": "$None", "patience": 2, "score_function": "$lambda engine: 0"}
    overlay = {
        "validate#key_metric": {"wrong_pixels": error},
        "stopper": stop,
        "+validate#handlers": ["@stopper"],
        "training": ["$@stopper.set_trainer(@train#trainer)", "$@train#trainer.run()"],
    }
    run = train(overlay, epochs=9, steps_per_epoch=10, val_interval=1)
    record, wrong = read(run / "training.json"), scalars(run, "wrong_pixels")
    assert record["epochs_done"] == 3 and wrong[record["best_epoch"] - 1] == max(wrong) > wrong[-1]


@pytest.mark.usefixtures("without_export")
def test_workflow_setters_and_the_trainer_on_its_own(tmp_path, workflow):
    other = write_cells(tmp_path / "other", 2, first_seed=70)
    made = workflow(base=SHORT)
    made.train_dataset_data = [
        {"image": str(other / f"images/{n}.png"), "label": str(other / f"labels/{n}.png")} for n in range(2)
    ]
    made.max_epochs, made.device = 3, torch.device("cpu")
    made.initialize()
    seen = []
    made.trainer.add_event_handler(
        monai.engines.workflow.Events.ITERATION_COMPLETED, lambda engine: seen.append(engine.state.output[0])
    )
    made.trainer.run()
    record = read(tmp_path / "run/training.json")
    assert (record["epochs"], record["epochs_done"], len(seen)) == (3, 3, 6)
    assert record["training_images"] == [item["image"] for item in made.train_dataset.data]
    assert seen[0]["pred"].shape == (2, 32, 32) and set(
        torch.cat([each["label"] for each in seen]).unique().tolist()
    ) == {0, 1}
    assert str(tmp_path) not in (tmp_path / "run/configs/train.json").read_text()


def test_federated_learning_trains_and_evaluates(tmp_path, data):
    options = SMALL | {"epochs": None, "steps_per_epoch": 30, "dataset_dir": str(data)}
    client = MonaiAlgo(
        str(CELL_BUNDLE),
        send_weight_diff=False,
        train_kwargs=options | {"output_dir": str(tmp_path / "run")},
        eval_kwargs=options | {"output_dir": str(tmp_path / "evaluated")},
    )
    client.initialize()
    shared, dice = client.get_weights().weights, []
    for _ in range(2):
        dice.append(client.evaluate(ExchangeObject(weights=shared)).metrics["val_dice"])
        client.train(ExchangeObject(weights=shared))
        shared = client.get_weights().weights
    assert client.trainer.state.epoch == 2 and dice[0] < 0.6
    assert client.evaluate(ExchangeObject(weights=shared)).metrics["val_dice"] > 0.9


@pytest.mark.usefixtures("without_export")
def test_mlflow_tracks_the_run(tmp_path, train):
    import mlflow

    uri = f"sqlite:///{tmp_path}/tracked.db"
    run = train(base=SHORT, tracking="mlflow", tracking_uri=uri)
    client = mlflow.MlflowClient(uri)
    (tracked,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert tracked.data.metrics["val_dice"] == pytest.approx(read(run / "training.json")["val_dice"])
    assert "MLFlow" not in (run / "configs/train.json").read_text()


def test_a_datalist_several_folders_and_yaml(tmp_path, data):
    other = write_cells(tmp_path / "other", 3, first_seed=70)
    pairs = [{"image": f"images/{n}.png", "label": f"labels/{n}.png"} for n in range(3)]
    (other / "list.json").write_text(json.dumps({"training": pairs[:1], "validation": pairs[1:2], "test": pairs[2:]}))
    (tmp_path / "train.yaml").write_text(yaml.safe_dump(read(CONFIGS / "train.json")))
    paths = {"dataset_dir": [str(data), str(other / "list.json")], "output_dir": str(tmp_path / "run")}
    bundle.run(config_file=str(tmp_path / "train.yaml"), **paths, **SHORT)
    record = read(tmp_path / "run/training.json")
    assert len(record["training_images"]) == 7 and record["validation_images"][0].endswith("1.png")
    assert not any(name.startswith("2/") and name.endswith("2.png") for name in record["training_images"])


def test_inference_applies_a_transform_on_pred_and_runs_handlers(model, infer, tmp_path):
    left = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda p: torch.cat([p[:, :52], 0 * p[:, 52:]], 1)"}
    steps = [*read(model / "configs/inference.json")["postprocessing"]["transforms"], left]
    saver = {"_target_": "MetricsSaver", "save_dir": str(tmp_path / "handled")}
    found = infer(model, **{"postprocessing#transforms": steps, "handlers": [saver]})
    assert len(np.unique(found)) == len(np.unique(LABELS[:, :52])) and not found[:, 56:].any()
    assert (tmp_path / "handled").is_dir()
    indices = [{"_target_": "AsDiscreted", "keys": "pred", "argmax": True}]
    assert infer(model, "discrete", **{"postprocessing#transforms": indices}).max() == LABELS.max()
    save(tmp_path / "b.png", IMAGE[::-1])
    assert "config's postprocessing" in cli(
        "predict", tmp_path / "b.png", "--model", model, "--out", tmp_path / "inferred", "--precision", "float32"
    )


def test_inference_applies_another_network_def_or_refuses_it(model, infer):
    assert not np.array_equal(infer(model, "tanh", **{"network_def#act": "tanh"}) > 0, infer(model) > 0)
    with pytest.raises(RuntimeError) as caught:
        infer(model, "other", **{"network_def#pathways": TINY_PATHWAYS})
    assert "do not fit network_def" in str(plain_cause(caught.value))


def test_a_copied_bundles_inference_config_is_kept(tmp_path, data, infer):
    copy = shutil.copytree(CELL_BUNDLE, tmp_path / "copy")
    config = read(copy / "configs/inference.json")
    (copy / "configs/inference.json").unlink()
    (copy / "configs/inference.yaml").write_text(yaml.safe_dump(config | {"rois": True}))
    bundle.run(
        config_file=str(copy / "configs/train.json"), dataset_dir=str(data), output_dir=str(tmp_path / "run"), **SHORT
    )
    infer(tmp_path / "run")
    assert (tmp_path / "inferred/rois/a.png.zip").is_file()


def test_evaluate_works_alone_and_as_an_overlay(tmp_path, model, data):
    expected = api.evaluate(data, model, tmp_path / "ours")
    for names in (["evaluate"], ["train", "evaluate"]):
        files, out = [str(model / f"configs/{name}.json") for name in names], tmp_path / names[0]
        bundle.run(config_file=files, dataset_dir=str(data), output_dir=str(out))
        assert (read(out / "metrics.json")["f1"], read(out / "metrics.json")["dice"]) == pytest.approx(
            (expected["f1"], expected["dice"]), abs=1e-3
        )


@pytest.mark.parametrize(
    ("options", "modality", "values"),
    [
        ({"window": "-100 300"}, "MRI", [0, 0.25, 0.75]),
        ({"normalisation": "none"}, "MRI", [-1000, 0, 200]),
        ({}, "CT", [-1, -1, 1]),
    ],
)
def test_ct_keeps_its_hounsfield_units(tmp_path, options, modality, values):
    for index in range(2):
        volume, labels = np.full((32, 32, 32), -1000 + index, np.int16), np.zeros((32, 32, 32), np.uint8)
        volume[8:16, 8:24, 8:24], volume[16:24, 8:24, 8:24], labels[8:24, 8:24, 8:24] = 0, 200, 1
        for kind, array in (("imagesTr", np.roll(volume, 5 * index, 1)), ("labelsTr", np.roll(labels, 5 * index, 1))):
            (tmp_path / kind).mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), tmp_path / f"{kind}/{index}.nii.gz")
    (tmp_path / "dataset.json").write_text(
        json.dumps({"modality": {"0": modality}, "labels": {"0": "air", "1": "organ"}})
    )
    words = " ".join(flags(options)).split()
    assert (
        cli(
            "train",
            tmp_path,
            "--out",
            tmp_path / "run",
            *flags(QUICK | {"steps_per_epoch": 1}),
            "--no-tune",
            "--scale",
            1,
            *words,
        )
        == 0
    )
    scan = np.broadcast_to(np.int16([-1000, 0, 200]), (4, 4, 3))
    for brighter in (0, 3000):  # Metal elsewhere in the scan changes nothing.
        image = Predictor(tmp_path / "run").prepare(np.concatenate([scan, scan + brighter])).image
        np.testing.assert_allclose(image[0, 0, 0], values, atol=0.03)


def snippets():
    guide = (CELL_BUNDLE.parents[1] / "docs/editing-bundles.md").read_text()
    return {title: json.loads(text) for title, text in re.findall(r'```json title="(\w+)"\n(.*?)```', guide, re.DOTALL)}


def test_the_guides_training_snippets_work_together(workflow, works, tmp_path):
    edits = snippets()
    titles = ("loss", "optimiser", "preprocessing", "augmentation", "network", "validation")
    assert set(edits) == {*titles, "inference", "instances"}
    overlay = {key: value for title in titles for key, value in edits[title].items()}
    made = workflow(overlay, TINY, batch_size=2)
    made.run()
    record, settings = works(tmp_path / "run"), Settings.load(tmp_path / "run")
    kept = [settings.network.name, settings.transforms_after[0].name, settings.inferer.name]
    assert kept == ["DynUNet", "NormalizeIntensityd", "SlidingWindowInferer"]
    assert type(made.trainer.loss_function.heads.loss).__name__ == "DiceFocalLoss"
    assert len(made.trainer.state.batch) == 4
    assert sorted(set(scalars(tmp_path / "run", "learning_rate"))) == pytest.approx([0.005, 0.01])
    assert float(rows(tmp_path / "run/val_mean_dice_raw.csv")[0]["class0"]) > 0.9 < record["val_mean_dice"]


def test_the_guides_inference_snippet(model, infer, tmp_path):
    (tmp_path / "edit.json").write_text(json.dumps(snippets()["inference"]))
    found = infer(model, config_file=[str(model / "configs/inference.json"), str(tmp_path / "edit.json")])
    assert found.any() and ndimage.label(found > 0)[1] == 1
    (tmp_path / "edit.json").write_text(json.dumps(snippets()["instances"]))
    found = infer(model, "ids", config_file=[str(model / "configs/inference.json"), str(tmp_path / "edit.json")])
    assert found.any() and (tifffile.imread(tmp_path / "ids-instances/a/a_trans.tif") == found).all()
