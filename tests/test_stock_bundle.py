"""The bundle of stock parts, through the commands and snippets of its own guide."""

import csv
import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import fire
import nibabel
import numpy as np
import pytest
import torch
from monai import bundle
from monai.utils import set_determinism
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

BUNDLE = Path(__file__).parents[1] / "bundles/multipath_unet"
GUIDE = (BUNDLE / "docs/README.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r'```json title="(.*?)"\n(.*?)```', GUIDE, re.DOTALL))
TRAIN, EVALUATE, PREDICT = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[0].splitlines()
BRIEFLY = {"roi_size": [32, 32], "epochs": 14, "val_interval": 9, "batch_size": 1, "learning_rate": 0.01}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:(parsing config_file|executing the bundle config)")]


def scene(index, classes=2, shape=(40, 56)):
    """Blocks that no flip or transposition maps onto themselves."""
    label = np.zeros(shape, np.uint8)
    label[4 + 2 * index : 20 + 2 * index, 6:18] = 1
    label[22:34, 26 + 2 * index : 42 + 2 * index] = classes - 1
    return label, np.random.default_rng(index).integers(0, 30, shape)


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    """A copy of the bundle as the working folder, with the guide's files, beside the data that the guide lists."""
    monkeypatch.chdir(shutil.copytree(BUNDLE, tmp_path / "bundle"))
    monkeypatch.setattr("sys.path", sys.path.copy())  # A run adds its bundle.
    Path("configs/logging.conf").unlink()  # It would replace pytest's log handlers.
    for folder in ("images", "labels"):
        Path("../data", folder).mkdir(parents=True)
    for name, text in FILES.items():
        Path(name).write_text(text)
    write_images()
    yield
    set_determinism(None)


def write_images(classes=2, foreground=1):
    for index, name in enumerate(["a.png", "b.tif", "c.png", "d.png", "e.tif"]):
        label, noise = scene(index, classes)
        image = 200 * (label > 0) + noise if classes == 2 else 200 * np.eye(3)[label] + noise[..., None]
        Image.fromarray(image.astype(np.uint8)).save(f"../data/images/{name}", dpi=(300, 300))
        Image.fromarray(label * foreground).save(f"../data/labels/{name[0]}.png")


def run(command, *overlays, **settings):
    """Run one of the guide's commands in this process, with overlays after its first config."""
    words = shlex.split(command)[3:]
    place = words.index("--config_file") + 1
    first, *others = re.findall(r"configs/\w+\.json", words[place])
    words[place] = repr([first, *(f"configs/{name}.json" for name in overlays), *others])
    fire.Fire({"run": bundle.run}, [*words, *(f"--{key}={value!r}" for key, value in (BRIEFLY | settings).items())])


def refusal(command, *overlays, **settings):
    """The message of the first cause, since those around it quote the config with all its messages."""
    with pytest.raises(RuntimeError) as caught:
        run(command, *overlays, **settings)
    error = caught.value
    while error.__cause__:
        error = error.__cause__
    return str(error)


def dice(found, true):
    return min(
        2 * ((found == c) & (true == c)).sum() / ((found == c).sum() + (true == c).sum()) for c in np.unique(true)
    )


def predicted_dice(classes=2):
    found = [np.asarray(Image.open(f"predictions/{name}_seg.png")) for name in "de"]
    return min(dice(prediction, scene(index, classes)[0]) for index, prediction in enumerate(found, start=3))


def table(name):
    return list(csv.reader(Path(f"eval/{name}.csv").read_text().splitlines()))


def events():
    return EventAccumulator("eval").Reload()


def loads_what_was_trained(name, folder, **options):
    loaded = bundle.load(name, bundle_dir=folder, **options)
    torch.testing.assert_close(dict(loaded.state_dict()), dict(torch.load("models/model.pt")), rtol=0, atol=0)


def data_files():
    return {path: path.read_bytes() for path in Path("../data").rglob("*") if path.is_file()}


def test_it_trains_scores_and_predicts_classes_in_colour_images():
    write_images(classes=3)
    before = data_files()
    run(TRAIN, "colour")
    logged = events()
    for tag in ("val_mean_dice", "val_loss", "val_dice_class_1", "val_dice_class_2"):
        assert [event.step for event in logged.Scalars(tag)] == [9, 14]
    assert logged.Scalars("train_loss")[-1].value < logged.Scalars("train_loss")[0].value / 2
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)])[scene(2, 3)[0]]
    _, label, prediction = (
        np.asarray(Image.open(io.BytesIO(logged.Images(tag)[-1].encoded_image_string)))
        for tag in logged.Tags()["images"]
    )
    assert (label == colours).all() and (prediction == colours).all(axis=-1).mean() > 0.95
    assert b"DiceCELoss" in logged.PluginTagToContent("hparams")["_hparams_/session_start_info"]

    run(EVALUATE, "colour")
    run(PREDICT, "colour", datalist=[f"../data/images/{name}" for name in ("c.png", "d.png", "e.tif")])
    assert predicted_dice(classes=3) > 0.9 and data_files() == before
    found, true = np.asarray(Image.open("predictions/c_seg.png")), scene(2, 3)[0]
    by_class = [2 * ((found == c) & (true == c)).sum() / ((found == c).sum() + (true == c).sum()) for c in (1, 2)]
    scores = {name: float(value) for name, value in table("metrics")}
    assert [scores["val_dice_class_1"], scores["val_dice_class_2"]] == pytest.approx(by_class, abs=1e-4)
    assert scores["val_mean_dice"] == pytest.approx(logged.Scalars("best_key_metric")[0].value, abs=1e-4)
    assert scores["val_hd95"] <= 2 and scores["val_surface_dice"] > 0.9
    for name in ("val_mean_dice", "val_hd95", "val_surface_dice"):
        header, row = table(f"{name}_raw")
        assert header == ["filename", "class0", "class1", "mean"] and row[0].endswith("c.png")

    assert "holds a trained model" in refusal(TRAIN, "colour")
    assert "differs from trained_with" in refusal(EVALUATE, "colour", "preprocessing")
    Path("models/trained_with.json").unlink()
    assert "size mismatch" in refusal(PREDICT)
    Path("models/model.pt").unlink()
    assert "model.pt" in refusal(PREDICT, "colour")


def test_preprocessing_reaches_inference_and_is_undone():
    write_images(foreground=255)
    run(TRAIN, "masks", "preprocessing")
    assert "differs from trained_with" in refusal(PREDICT, "masks")
    # The same edit, made in train.json alone, reaches inference too.
    config = Path("configs/train.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | json.loads(FILES["configs/preprocessing.json"])))
    photo, exif = Image.open("../data/images/d.png"), Image.Exif()
    exif[0x0112] = 6  # Stored on its side.
    photo.rotate(90, expand=True).save("../data/images/d.jpg", exif=exif, quality=95)
    run(PREDICT, datalist=["../data/images/d.jpg", "../data/images/e.tif"])
    assert predicted_dice() > 0.9


def test_another_loss_scheduler_and_network_are_used_and_tracked_by_mlflow(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    import mlflow

    edits = ("loss", "scheduler", "network")
    run(TRAIN, *edits, tracking="mlflow", val_interval=7)
    run(PREDICT, *edits)
    loads_what_was_trained("bundle", "..")
    assert predicted_dice() > 0.9 and "convInit.conv.weight" in torch.load("models/model.pt")
    assert b"DiceFocalLoss" in events().PluginTagToContent("hparams")["_hparams_/session_start_info"]
    client = mlflow.MlflowClient(f"sqlite:///{Path('eval/mlruns.db').resolve()}")
    (tracked,) = client.search_runs([client.get_experiment_by_name("monai_experiment").experiment_id])
    assert tracked.data.metrics["lr_group_0"] == pytest.approx(0.05 * 0.95**13)
    assert tracked.data.metrics["val_mean_dice"] == pytest.approx(events().Scalars("val_mean_dice")[-1].value)


def test_attention_and_deep_supervision_train_and_predict():
    run(TRAIN, "supervision")
    run(PREDICT, "supervision")
    weights = torch.load("models/model.pt")
    assert predicted_dice() > 0.9 and "coarse_heads.2.head.weight" in weights
    assert (weights["interconnection.attention.gain"] - 0.01).abs().max() > 0.01


def test_volumes_are_predicted_on_their_own_grid():
    affine = np.array([[0, 0.5, 0, 7], [-0.5, 0, 0, 3], [0, 0, 2, -5], [0, 0, 0, 1]])
    labels = []
    for index in range(3):
        label, noise = scene(index, shape=(40, 56, 8))
        label[..., :3] = 0
        labels.append(label)
        for folder, volume in (("images", 300.0 * label + noise - 100), ("labels", label)):
            nibabel.save(nibabel.Nifti1Image(volume, affine), f"../data/{folder}/{index}.nii.gz")
    cases = [{"image": f"images/{index}.nii.gz", "label": f"labels/{index}.nii.gz"} for index in range(2)]
    Path("../data/dataset.json").write_text(json.dumps({"training": cases, "test": ["images/2.nii.gz"]}))
    small = {"roi_size": [28, 20, 16], "epochs": 24, "val_interval": 24, "network_def::pathways": [[2, [8, 8]]]}
    for command in (TRAIN, EVALUATE, PREDICT):
        run(command, "3d", "ct", **small)
    assert [Path(row[0]).name for row in table("val_hd95_raw")[1:]] == ["0.nii.gz"]
    prediction = nibabel.load("predictions/2_seg.nii.gz")
    np.testing.assert_allclose(prediction.affine, affine)
    loads_what_was_trained("bundle", "..")
    loads_what_was_trained("bundle", "..", workflow_type="inference")
    assert dice(prediction.get_fdata(), labels[2]) > 0.85
    moved = shutil.copytree("models", "../moved")
    loads_what_was_trained("moved", "..", model_file="model.pt")
    bundle.verify_net_in_out("network_def", f"{moved}/configs/metadata.json", f"{moved}/configs/inference.json", "cpu")
    bundle.run(config_file=f"{moved}/configs/inference.json", dataset_dir="../data")
    assert (nibabel.load(f"{moved}/predictions/2_seg.nii.gz").get_fdata() == prediction.get_fdata()).all()
    nibabel.save(nibabel.Nifti1Image(labels[0], np.eye(4)), "../data/labels/0.nii.gz")
    assert "0.nii.gz does not have the affine" in refusal(EVALUATE, "3d", "ct", **small)


def test_it_learns_as_a_federated_client():
    names = {}
    exec(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[0], names)
    assert names["client"].trainer.state.epoch == 12 and names["scores"]["val_mean_dice"] > 0.8
    zeros = {key: torch.zeros_like(value) for key, value in names["weights"].weights.items()}
    assert names["client"].evaluate(names["ExchangeObject"](weights=zeros)).metrics["val_mean_dice"] == 0


def test_what_would_give_a_wrong_result_or_harm_the_data_is_refused():
    before = data_files()
    assert "outside dataset_dir" in refusal(TRAIN, ckpt_dir="../data/models")
    for command in (TRAIN, EVALUATE, PREDICT):
        assert "outside dataset_dir" in refusal(command, output_dir="../data/labels")
    assert "share a prediction" in refusal(PREDICT, datalist=["../data/images/a.png", "../data/images/a.tif"])
    assert data_files() == before

    write_images(foreground=255)
    assert "must have one channel of class numbers" in refusal(TRAIN)
    write_images()
    Image.new("L", (56, 41)).save("../data/labels/a.png")
    assert "a.png does not have the size of its image" in refusal(TRAIN)
    write_images()
    page = Image.new("L", (56, 40))
    page.save("../data/images/b.tif", save_all=True, append_images=[page])
    assert "AssertionError: This TIFF has several pages" in refusal(TRAIN)


def test_a_distance_as_key_metric_keeps_the_best_epoch_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = BRIEFLY | {"epochs": 8, "val_interval": 1} | json.loads(FILES["configs/distance.json"])
    bundle.run(config_file="bundle/configs/train.json", dataset_dir="data", **given)
    bundle.run(config_file="bundle/configs/inference.json", dataset_dir="data")
    configs = ["bundle/configs/train.json", "bundle/configs/evaluate.json"]
    bundle.run(config_file=configs, dataset_dir="data", **given)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "data"]
    monkeypatch.chdir("bundle")
    logged = events()
    distances = [event.value for event in logged.Scalars("val_distance")]
    assert (
        float(dict(table("metrics"))["val_distance"]) == pytest.approx(min(distances)) and min(distances) < distances[0]
    )
    assert logged.Scalars("best_key_metric")[0].value == pytest.approx(min(distances))


def test_a_file_that_is_truncated_while_it_is_read_cannot_crash_the_process():
    """After one case has failed, ``CacheDataset``'s thread goes on reading the next, whatever happens to its file."""
    parser = bundle.ConfigParser(bundle.ConfigParser.load_config_file("configs/train.json"))
    picture = parser.get_parsed_content("load_transforms::0::converter")(Image.open("../data/images/b.tif"))
    expected = np.asarray(Image.open("../data/images/b.tif"))
    assert picture.map is None
    Path("../data/images/b.tif").write_bytes(b"")
    assert (np.asarray(picture) == expected).all()


def test_monais_checks_pass():
    schema = Path(__file__).parent / "data/bundle-metadata-schema.json"
    with pytest.warns(UserWarning):  # That no hash of the schema is given.
        bundle.verify_metadata("configs/metadata.json", str(schema))
    for name, kind in (("train", "train"), ("inference", "infer")):
        bundle.verify_net_in_out("network_def", "configs/metadata.json", f"configs/{name}.json", device="cpu")
        workflow = bundle.create_workflow(config_file=f"configs/{name}.json", workflow_type=kind, dataset_dir="../data")
        assert workflow.check_properties() == []
    train, inference = (json.loads(Path(f"configs/{name}.json").read_text()) for name in ("train", "inference"))
    for key in ("spatial_dims", "in_channels", "out_channels", "roi_size", "network_def"):
        assert train[key] == inference[key]
    assert train["validate"]["inferer"] == inference["inferer"]
