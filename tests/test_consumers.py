"""What MONAI Label and MONAI Deploy ask of a bundle. benchmarks/consumers.py runs the real ones."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from ignite.engine import Engine
from monai import bundle
from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged, SaveImaged
from monai.utils import set_determinism
from support import CONFIGS, cells, same_weights, save, weights, write_cells

from monai_multipath import Predictor
from monai_multipath.configs import PackageGuard, holds_shipped_weights
from monai_multipath.core.installed import BUNDLES, SAMPLE, STOCK_BUNDLE
from monai_multipath.core.settings import Settings
from monai_multipath.inferers import TiledInferer
from monai_multipath.preprocessing.stacks import MOST_CHANNELS
from monai_multipath.training.folder import network_def_of
from monai_multipath.utils.errors import UserError, plain_cause

pytestmark = pytest.mark.filterwarnings("ignore")
RUN = Path(__file__).parent / "data/format-4/run"
FIELD = tifffile.imread(SAMPLE / "images/A09_s1.tif")[:100, :128]


def parser_of(root, **more):
    parser = bundle.ConfigParser()
    parser.read_config(root / "configs/inference.json")
    parser.config.update(more)
    return parser


def run_parts(parser, root, item, without, names=("preprocessing", "postprocessing")):
    """Both consumers load the weights themselves, and run the transforms one by one."""
    network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(weights(root / "models/model.pt"))
    for name in names:
        steps = parser.get_parsed_content(name)
        steps = steps if isinstance(steps, Compose) else Compose(steps)
        steps.transforms = [step for step in steps.transforms if not isinstance(step, without)]
        for step in steps.transforms:
            assert not isinstance(step, LoadImaged) or step.keys == ("image",)  # Label allows no key to be missing.
            item = step(item)
        if name == names[0]:
            with torch.no_grad():
                item["pred"] = parser.get_parsed_content("inferer")(inputs=item["image"][None], network=network)[0]
    return item


def label_infers(root, image, **params):
    parser = parser_of(root, bundle_root=str(root), use_click=False)
    item = parser.get("displayable_configs", {}) | params | {"image": str(image)}
    names = [
        f"{side}_transforms" if f"{side}_transforms" in parser else f"{side}processing" for side in ("pre", "post")
    ]
    return run_parts(parser, root, item, SaveImaged, names)


class MonaiBundleInferenceOperator:
    """Deploy's operator tells the config nothing of where it is."""

    def __init__(self, bundle_path):
        self.bundle_path = bundle_path

    def compute(self, array, root=None):
        root = root or self.bundle_path
        return run_parts(parser_of(root), root, {"image": MetaTensor(array)}, (LoadImaged, SaveImaged))["pred"].numpy()


class BundleTrainTask:
    """The overrides of Label's task."""

    def __call__(self, root, data, held_out=1, **more):
        cases = [{"image": str(path), "label": str(data / "labels" / path.name)} for path in data.glob("images/*")]
        config = root / "configs/train.json"
        loader = {
            "_target_": "CheckpointLoader",
            "load_path": f"{root}/models/model.pt",
            "load_dict": {"model": "$@network"},
        }
        overrides = {
            "train#trainer#max_epochs": 1,
            "train#dataset#data": cases[held_out:],
            "validate#dataset#data": cases[:held_out],
            "train#handlers": [loader, *json.loads(config.read_text())["train"]["handlers"]],
        }
        bundle.run("run", config_file=str(config), logging_file=False, bundle_root=str(root), **overrides, **more)


@pytest.fixture
def tiny(tmp_path):
    """A tiny model with today's configs."""
    root = shutil.copytree(RUN, tmp_path / "tiny")
    for name in ("train", "inference"):
        config = json.loads((CONFIGS / f"{name}.json").read_text())
        config |= {"network_def": network_def_of(Settings.load(RUN))}
        (root / f"configs/{name}.json").write_text(json.dumps(config))
    return root


@pytest.fixture
def stock(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())  # A run adds its bundle.
    yield shutil.copytree(STOCK_BUNDLE, tmp_path / "stock")
    set_determinism(None)


@pytest.mark.parametrize("root", sorted(BUNDLES.glob("*/configs")), ids=lambda path: path.parent.name)
def test_label_lists_only_classes_and_the_zoo_finds_weights(root):
    described = json.loads((root / "metadata.json").read_text())["network_data_format"]["outputs"]["pred"]
    assert described["channel_def"] == {"0": "background", "1": "foreground"}
    assert (root.parent / "models/model.pt").is_file()
    assert parser_of(root.parent).get_parsed_content("bundle_root") == str(root.parent)


def test_label_gets_the_predictors_classes_or_ids(tiny, tmp_path):
    image = save(tmp_path / "a.png", cells()[0])
    found, item = Predictor(tiny, precision="float32")(image), label_infers(tiny, image)
    assert item["result"]["count"] == found.count == 6 and item["model_filename"] == ["model.pt"]
    np.testing.assert_array_equal(item["pred"].numpy().T, found.classes)
    np.testing.assert_array_equal(label_infers(tiny, image, instance_ids=True)["pred"].numpy().T, found.labels)


@pytest.mark.parametrize(
    "array",
    [cells()[0], np.dstack([cells()[0]] * 3), np.stack([cells(n // 5, (30, 56))[0] for n in range(MOST_CHANNELS + 1)])],
    ids=["grey", "colour", "stack"],
)
def test_deploy_gets_the_predictors_objects_from_an_array(tiny, array):
    expected = Predictor(tiny, precision="float32")(array).labels
    np.testing.assert_array_equal(MonaiBundleInferenceOperator(tiny).compute(array), expected)
    assert expected.max() >= 2


def test_deploy_is_refused_a_file_that_lacks_the_settings(tiny):
    with pytest.raises(RuntimeError) as caught:
        MonaiBundleInferenceOperator(tiny / "models/model.pt").compute(cells()[0], tiny)
    assert "the bundle's folder" in str(plain_cause(caught.value))
    with pytest.raises(UserError, match=r"model\.ts"):
        TiledInferer(Settings.load(tiny))(torch.zeros(1, 1, 8, 8), torch.jit.script(torch.nn.Identity()))


@pytest.mark.slow
def test_label_fine_tunes_a_cell_bundle_and_serves_the_result(tiny, tmp_path):
    data = write_cells(tmp_path / "data", 2)
    with pytest.raises(RuntimeError) as caught:
        BundleTrainTask()(tiny, data, held_out=0)
    assert "held out no image" in str(plain_cause(caught.value))
    BundleTrainTask()(tiny, data, steps_per_epoch=2, batch_size=2, crop=32, tune=False)
    (run,) = (tiny / "runs").iterdir()
    assert same_weights(tiny / "models/model.pt", run / "models/model.pt") and Settings.load(tiny) == Settings.load(run)
    assert same_weights(run / "replaced/models/model.pt", RUN / "models/model.pt")
    assert not same_weights(tiny / "models/model.pt", RUN / "models/model.pt")
    metadata = json.loads((tiny / "configs/metadata.json").read_text())
    assert list(metadata["network_data_format"]["outputs"]["pred"]["channel_def"].values()) == [
        "background",
        "foreground",
    ]
    assert json.loads((run / "training.json").read_text())["epochs_done"] == 1
    assert label_infers(tiny, data / "images/0.png")["result"]["count"] == 6  # Two steps from scratch would find none.


@pytest.mark.slow
def test_the_stock_bundle_serves_its_weights_and_then_those_that_label_trains(stock, tmp_path):
    image = save(tmp_path / "data/images/a.png", FIELD)
    mask = label_infers(stock, image)["pred"].numpy()
    truth = np.asarray(LoadImaged("label")({"label": next(SAMPLE.glob("labels/A09_s1.*"))})["label"])[:128, :100] > 0
    assert mask.dtype == np.uint8 and 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.9
    for array in (FIELD.T, FIELD.T[..., None]):
        np.testing.assert_array_equal(MonaiBundleInferenceOperator(stock).compute(array)[0], mask)
    for name in "ab":
        save(tmp_path / f"data/images/{name}.png", FIELD)
        save(tmp_path / f"data/labels/{name}.png", truth.T.astype(np.uint8))
    BundleTrainTask()(stock, tmp_path / "data", crops_per_image=2, learning_rate=1e-5)
    (run,) = (stock / "runs").iterdir()
    assert same_weights(stock / "models/model.pt", run / "models/model.pt")
    assert holds_shipped_weights(run / "replaced/models") and not holds_shipped_weights(stock / "models")
    assert (label_infers(stock, image)["pred"].numpy() == mask).mean() > 0.95
    config = stock / "configs/train.json"
    config.write_text(config.read_text().replace('"channel_wise": true', '"nonzero": true'))
    with pytest.raises(RuntimeError) as caught:
        label_infers(stock, image)
    assert "differs from trained_with" in str(caught.value.__cause__)


def test_the_shipped_weights_are_used_only_on_request(stock, tmp_path):
    given = {"datalist": [str(save(tmp_path / "a.png", FIELD))], "logging_file": False}
    inference, train, evaluate = (str(stock / f"configs/{name}.json") for name in ("inference", "train", "evaluate"))
    for files, more, message in (
        (inference, {}, "shipped weights for nuclei"),
        ([train, evaluate], {}, "shipped weights for nuclei"),
        (inference, {"pretrained": True, "ckpt_dir": str(tmp_path)}, "does not hold the shipped weights"),
    ):
        with pytest.raises(RuntimeError) as caught:
            bundle.run(config_file=files, **given, **more)
        assert message in str(caught.value.__cause__)
    bundle.run(config_file=inference, pretrained=True, **given)
    assert (stock / "predictions/a_seg.png").is_file()


def test_a_failed_run_leaves_no_shipped_weights_in_a_copy_and_none_can_start_in_the_package(stock, tmp_path):
    cases = [{"image": "missing.png", "label": "missing.png"}]
    given = {"train::dataset::data": cases, "validate::dataset::data": cases, "logging_file": False}
    loads = {"+train::handlers": [{"_target_": "CheckpointLoader"}]}
    (tmp_path / "loads.json").write_text(json.dumps(loads))
    with pytest.raises(RuntimeError) as caught:
        bundle.run(config_file=[str(stock / "configs/train.json"), str(tmp_path / "loads.json")], **given)
    assert "choose another ckpt_dir" in str(plain_cause(caught.value)) and holds_shipped_weights(stock / "models")
    with pytest.raises(RuntimeError):
        bundle.run(config_file=[str(stock / f"configs/{name}.json") for name in ("train", "3d")], **given)
    assert (stock / "models/trained_with.json").is_file() and not (stock / "models/model.pt").exists()
    with pytest.raises(RuntimeError) as caught:
        bundle.run(config_file=str(STOCK_BUNDLE / "configs/train.json"), **given)
    assert "inside the installed package" in str(plain_cause(caught.value))
    engine = Engine(lambda *_: None)  # As MonaiAlgo runs a trainer, without the config's own checks.
    PackageGuard(STOCK_BUNDLE / "models").attach(engine)
    with pytest.raises(UserError, match="inside the installed package"):
        engine.run([0])
    assert [path.name for path in (STOCK_BUNDLE / "models").iterdir()] == ["model.pt"]
