"""The pretrained bundles' inference among MONAI's own transforms."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from monai import bundle
from monai.transforms import Compose, Invertd, LoadImage, LoadImaged
from PIL import Image
from support import CONFIGS, cells, discs, drawn_dish, ring_of, rows, save

from monai_multipath import Predictor, api
from monai_multipath.core.installed import COLONY_BUNDLE, SAMPLE
from monai_multipath.core.settings import Settings
from monai_multipath.inference import load_model
from monai_multipath.transforms import PictureReader, ToInstancesd, ToWorkingGridd
from monai_multipath.utils.errors import plain_cause

pytestmark = pytest.mark.filterwarnings("ignore")
RUN = Path(__file__).parent / "data/format-4/run"
AFFINE = np.array([[0, 0.5, 0, 7], [-0.5, 0, 0, 3], [0, 0, -1, -5], [0, 0, 0, 1]])
ARGMAX = {"_target_": "AsDiscreted", "keys": "pred", "argmax": True}
INSTANCES = {"_target_": "monai_multipath.transforms.ToInstancesd", "predictor": "@predictor"}
INVERT = {"_target_": "Invertd", "keys": "pred", "transform": "@preprocessing", "orig_keys": "image"}
# Discs of two sizes, twice as wide as those that the stored run was trained on.
DISCS = discs((90, 140), [(25, 25), (60, 70), (25, 110)], 14) + 4 * discs((90, 140), [(70, 20)], 9)
IMAGE = (30 + 150 * (DISCS > 0) + np.random.default_rng(0).normal(0, 3, DISCS.shape)).astype(np.uint8)


@pytest.fixture
def infer(tmp_path):
    def run(images, *steps, configs=CONFIGS, out="results", **options):
        steps = [{"_target_": "Activationsd", "keys": "pred", "softmax": True}, *steps]
        options |= {"postprocessing::transforms": steps, "dataset_dir": str(images), "output_dir": str(tmp_path / out)}
        bundle.run(config_file=str(configs / "inference.json"), logging_file=False, precision="float32", **options)
        return rows(tmp_path / out / "counts.csv")

    return run


def saver(folder, key, suffix, **more):
    names = {"output_dir": str(folder), "output_postfix": key, "output_ext": suffix, "separate_folder": False}
    return {"_target_": "SaveImaged", "keys": key, **names, **more}


@pytest.mark.slow
def test_the_shipped_bundle_gives_the_predictors_tables_and_stock_parts_save_its_objects(tmp_path, infer):
    image = save(tmp_path / "a.tif", tifffile.imread(SAMPLE / "images/A09_s1.tif")[:150, :210])
    counts = infer(image, INSTANCES, saver(tmp_path, "instances", ".png"), saver(tmp_path, "instances", ".tif"))
    api.predict(image, "nuclei", tmp_path / "ours", precision="float32")
    assert counts == rows(tmp_path / "ours/counts.csv") and int(counts[0]["count"]) > 3
    expected = tifffile.imread(tmp_path / "ours/labels/a.tif.tif")
    for name in ("a_instances.png", "a_instances.tif", "results/labels/a.tif.tif"):
        assert (np.asarray(Image.open(tmp_path / name)) == expected).mean() > 0.9995


@pytest.mark.slow
def test_the_shipped_bundle_segments_the_channel_that_is_chosen(tmp_path, infer):
    field = tifffile.imread(SAMPLE / "images/A09_s1.tif")[:150, :210]
    tifffile.imwrite(image := tmp_path / "a.tif", np.stack([0 * field, field]), imagej=True, metadata={"axes": "CYX"})
    blank, nuclei = (int(infer(image, out=f"results{n}", channel=[n])[0]["count"]) for n in (1, 2))
    assert (blank, nuclei) == (0, Predictor("nuclei", precision="float32")(field).count)


@pytest.mark.parametrize("key", ["pred", "instances"])
def test_sizes_in_postprocessing_are_in_the_images_pixels(tmp_path, infer, key):
    steps = [ARGMAX if key == "pred" else INSTANCES, {"_target_": "RemoveSmallObjectsd", "keys": key, "min_size": 450}]
    image = save(tmp_path / "a.png", IMAGE)
    predictor = Predictor(RUN, diameter=28)
    assert predictor(image).count == 4 and predictor.prepare(image).grid.zoom.max() < 0.6
    assert infer(image, *steps, model=str(RUN), diameter=28)[0]["count"] == "3"


@pytest.mark.slow
def test_a_volume_is_saved_over_its_input_under_its_name(tmp_path, infer):
    for index in range(2):
        image, labels = cells(index, (46, 54, 28))
        for kind, array in (("images", image), ("labels", labels)):
            (tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, AFFINE), tmp_path / f"data/{kind}/scan{index}.nii.gz")
    quick = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 1, "scale": 0.7, "tune": False, "labels": "instances"}
    run = api.train(tmp_path / "data", tmp_path / "run", from_model=RUN, **quick)
    assert Settings.load(run).spatial_dims == 3
    path = tmp_path / "data/images/scan1.nii.gz"
    infer(path, INVERT, ARGMAX, saver(tmp_path, "pred", ".nii.gz"), configs=run / "configs")
    saved = nibabel.load(tmp_path / "scan1_pred.nii.gz")
    np.testing.assert_allclose(saved.affine, AFFINE)
    found = saved.get_fdata() > 0  # One step has not moved the network far from the 2D model.
    assert 2 * (found & (labels > 0)).sum() / (found.sum() + (labels > 0).sum()) > 0.8

    working = Compose([LoadImaged("image", PictureReader()), ToWorkingGridd(Settings.load(run))])({"image": path})
    centres = [np.argwhere(each).mean(0) for each in (working["image"].numpy()[0] > 0.5, labels > 0)]
    in_world = map(nibabel.affines.apply_affine, (working["image"].affine.numpy(), AFFINE), centres)
    np.testing.assert_allclose(*in_world, atol=0.1)


@pytest.mark.slow
def test_each_slice_and_frame_keeps_its_place(tmp_path, infer):
    planes = np.stack([cells(0)[0], cells(0)[0], np.roll(cells(1)[0], 9, 1)])
    for name, axes in (("stack", "ZYX"), ("series", "TYX")):
        (tmp_path / "in").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"in/{name}.tif", planes, imagej=True, metadata={"axes": axes})
    savers = [saver(tmp_path, key, ".tif", writer="ITKWriter") for key in ("image", "instances")]
    counts = infer(tmp_path / "in", INSTANCES, *savers, model=str(RUN))
    api.predict(tmp_path / "in", RUN, tmp_path / "ours", precision="float32")
    assert counts == rows(tmp_path / "ours/counts.csv")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "stack_image.tif"), planes)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "series_frame3_image.tif"), planes[2])
    assert ((tifffile.imread(tmp_path / "stack_instances.tif") > 0) == (planes > 100)).mean() > 0.97


@pytest.mark.slow
def test_two_dishes_give_one_prediction(tmp_path, infer):
    photo = save(tmp_path / "a.png", np.hstack([drawn_dish(ring_of(count), 300) for count in (5, 8)]))
    small = shutil.copytree(COLONY_BUNDLE, tmp_path / "small")
    Settings.load(small).model_copy(update={"dish_pixels": 384}).save(small)
    counts = infer(photo, INSTANCES, saver(tmp_path, "instances", ".png"), configs=small / "configs")
    api.predict(photo, small, tmp_path / "ours", precision="float32")
    assert [row["count"] for row in counts] == [row["count"] for row in rows(tmp_path / "ours/counts.csv")]
    saved = np.asarray(Image.open(tmp_path / "a_instances.png"))
    assert [len(np.unique(half)) - 1 for half in np.hsplit(saved, 2)] == [5, 8]


@pytest.mark.parametrize("reader", [PictureReader(), "PILReader"])
def test_the_transforms_work_in_a_pipeline_of_your_own(tmp_path, reader):
    path, predictor = save(tmp_path / "a.png", IMAGE), Predictor(RUN, diameter=28, precision="float32")
    before = Compose([LoadImaged("image", reader, ensure_channel_first=True), ToWorkingGridd(predictor=predictor)])
    item = before({"image": path})
    with torch.no_grad():
        item["pred"] = load_model(RUN).network(item["image"][None])[0]
    after = Compose([ToInstancesd(predictor), Invertd("pred", before, "image", nearest_interp=reader == "PILReader")])
    done, stock = after(item), LoadImage(ensure_channel_first=True)(path)
    assert done["segmentation"].count == predictor(path).count == 4
    for key, found in (("instances", done["instances"][0] > 0), ("pred", done["pred"][1] > done["pred"][0])):
        assert (found == (stock[0] > 100)).float().mean() > 0.98 and done[key].meta["filename_or_obj"] == str(path)
        torch.testing.assert_close(done[key].affine, stock.affine)
    with pytest.raises(RuntimeError) as caught:
        after(done)
    assert "must be the network's output" in str(plain_cause(caught.value))


def test_a_file_that_we_refuse_is_not_passed_to_another_reader(tmp_path, infer):
    save(tmp_path / "in/a.png", cells()[0])
    tifffile.imwrite(tmp_path / "in/b.tif", np.full((40, 40), np.nan, np.float32))
    with pytest.raises(RuntimeError):
        infer(tmp_path / "in", model=str(RUN))
    good, bad = rows(tmp_path / "results/counts.csv")
    assert good["count"] == "6" and "holds NaN" in bad["error"]


def test_a_stored_runs_inference_config_does_not_count_as_edited(tmp_path):
    first, second = (save(tmp_path / f"{seed}.png", cells(seed)[0]) for seed in range(2))
    paths = {"dataset_dir": str(first), "output_dir": str(tmp_path / "results")}
    bundle.run(config_file=str(RUN / "configs/inference.json"), logging_file=False, precision="float32", **paths)
    api.predict(second, RUN, tmp_path / "results", precision="float32")
    assert [row["count"] for row in rows(tmp_path / "results/counts.csv")] == ["6", "6"]
