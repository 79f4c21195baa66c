"""``predict`` and ``evaluate``, through the command line, the bundle and Python."""

import json
import shutil

import imagecodecs
import nibabel
import numpy as np
import pytest
import roifile
import tifffile
from monai.bundle import run
from PIL import Image
from support import QUICK, REAL_PLATE, cells, cli, do, rows, save, write_cells

from monai_multipath import api
from monai_multipath.apps.review import Review
from monai_multipath.apps.review.views import image_view
from monai_multipath.objects.matching import match_objects

pytestmark = pytest.mark.slow

IMAGE, LABELS = cells(50, (80, 110), pairs=True)


def counts(folder):
    return {row["image"]: row["count"] for row in rows(folder / "counts.csv")}


def messy_folder(folder):
    """The same image in many forms, then others. Returns the names of the former."""
    colour, turned = Image.fromarray(IMAGE).convert("RGB"), Image.Exif()
    turned[274] = 6
    narrow = 33_000 + IMAGE.astype(np.uint16) * 15
    for name in ("01/t000.tif", "02/t000.tif", "a.png", "é #1, $x @y.TIF"):
        save(folder / name, IMAGE)
    save(folder / "a.jpg", colour, quality=98)
    save(folder / "turned.JPEG", np.rot90(IMAGE), exif=turned, quality=98)
    (folder / "phone.jpg").write_bytes((REAL_PLATE.parents[1] / "heic/cells.heic").read_bytes())
    save(folder / "cmyk.jpg", colour.convert("CMYK"), quality=98)
    for mode in ("RGBA", "LA", "P"):
        save(folder / f"{mode}.png", Image.fromarray(IMAGE).convert(mode))
    (folder / "deep.png").write_bytes(imagecodecs.png_encode(np.dstack([narrow] * 3)))
    tifffile.imwrite(folder / "narrow.tif", narrow, compression="zstd", byteorder=">")
    tifffile.imwrite(folder / "float.tif", IMAGE / 1e6, ome=True)
    same = [path.relative_to(folder).as_posix() for path in folder.rglob("*.*")]
    nibabel.save(nibabel.Nifti1Image(IMAGE.T[..., None], np.diag([2, 2, 5, 1])), folder / "slice.nii.gz")
    save(folder / "tiny.png", IMAGE[:17, :33])
    save(folder / "constant.png", np.full((40, 50), 200, np.uint8))
    save(folder / "noise.png", np.random.default_rng(0).normal(30, 3, (275, 800)).astype(np.uint8))
    for junk in ("._a.png", ".DS_Store", "Thumbs.db"):
        (folder / junk).write_text("junk")
    (folder / "broken.png").write_bytes((folder / "a.png").read_bytes()[:900])
    (folder / "vendor.nd2").write_bytes(b"x")
    return same


@pytest.mark.filterwarnings("ignore:parsing config_file")
@pytest.mark.parametrize("route", ["command line", "bundle"])
def test_whatever_is_in_the_folder(tmp_path, model, route):
    folder, out = tmp_path / ("in #1, $a @b" if route == "command line" else "in"), tmp_path / "out"
    same = messy_folder(folder)
    if route == "bundle":
        with pytest.raises(RuntimeError):
            run(config_file=str(model / "configs/inference.json"), dataset_dir=str(folder), output_dir=str(out))
    else:
        message = cli("predict", folder, "--model", model, "--out", out)
        assert "broken.png: it is damaged" in message and "OME-TIFF" in message
    found = counts(out)
    assert set(found) == {*same, "slice.nii.gz", "tiny.png", "constant.png", "noise.png", "broken.png", "vendor.nd2"}
    for name in same:
        matching = match_objects(tifffile.imread(out / f"labels/{name}.tif"), LABELS)
        assert found[name] == str(LABELS.max()) and matching.true.all(), name
    assert [found[name] for name in ("constant.png", "noise.png", "broken.png", "vendor.nd2")] == ["0", "0", "", ""]
    assert tifffile.imread(out / "labels/tiny.png.tif").shape == (17, 33)
    assert nibabel.load(out / "labels/slice.nii.gz").shape == (110, 80, 1)
    objects = rows(out / "objects.csv")
    sizes = {name: sum(float(row["area"]) for row in objects if row["image"] == name) for name in found}
    assert sizes["slice.nii.gz"] == sizes["a.png"] and {row["unit"] for row in objects} == {"px"}  # It states no unit.
    assert len(objects) == sum(int(count or 0) for count in found.values())


def test_a_folder_of_nothing_but_a_bad_file(tmp_path, model):
    (tmp_path / "a.png").write_text("no")
    assert "a.png" in cli("predict", tmp_path / "a.png", "--model", model, "--out", tmp_path / "out")
    assert counts(tmp_path / "out") == {"a.png": ""}


def test_units_and_shape_files(tmp_path, model):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    out = tmp_path / "out"
    assert cli("predict", tmp_path / "a.tif", "--model", model, "--out", out, "--rois", "--geojson") == 0
    objects, (total,) = rows(out / "objects.csv"), rows(out / "counts.csv")
    assert {row["unit"] for row in objects} == {"um"}
    assert np.median([float(row["diameter"]) for row in objects]) == pytest.approx(6, rel=0.1)
    assert float(total["total_area"]) == sum(float(row["area"]) for row in objects)
    features = json.loads((out / "geojson/a.tif.geojson").read_text())["features"]
    assert len(roifile.roiread(out / "rois/a.tif.zip")) == len(features) == len(objects)
    ring = np.array(features[0]["geometry"]["coordinates"][0])
    assert (ring.min(0) + ring.max(0)) / 2 == pytest.approx([float(objects[0][axis]) + 0.5 for axis in "xy"], abs=1.5)


def test_tiles_flips_and_ensembles_agree(model, data, tmp_path):
    image, labels = cells(3, (330, 290), pairs=True)
    whole = api.segment(image, model)
    assert whole.count == labels.max() > api.segment(image, model, counting="components").count
    tiled = api.segment(image, model, tile=128)
    assert tiled.count == whole.count and ((tiled.labels > 0) == (whole.labels > 0)).mean() > 0.999
    other = api.train(data, tmp_path / "other", from_model=model, scale=1.2, **QUICK)
    for result in (api.segment(image, model, flips=True), api.segment(image, [model, other])):
        assert match_objects(result.labels, labels).true.all()
        assert not np.array_equal(result.objects["confidence"], whole.objects["confidence"])


def test_diameter_adapts_the_scale(model):
    image, labels = cells(4, (250, 250), radius=30)
    result = api.segment(image, model, diameter=60)
    assert result.count == labels.max() and match_objects(result.labels, labels).jaccard.min() > 0.85


def test_wrong_axes_or_channels_are_explained(model):
    stack = np.stack([IMAGE * 0, IMAGE])
    with pytest.raises(api.UserError, match="--channel"):
        api.segment(stack, model)
    assert api.segment(stack, model, channel=2).count == LABELS.max()


def test_evaluate_scores_and_shows_the_worst_first(tmp_path, model):
    folder = write_cells(tmp_path / "data", 3, first_seed=20)
    labels = cells(21)[1]
    save(folder / "labels/1.png", labels * (labels > 2))
    assert cli("evaluate", folder, "--model", model, "--out", tmp_path / "out") == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["precision"], metrics["recall"], metrics["count_error"]) == pytest.approx((16 / 18, 1, 2 / 16))
    assert 0.85 < metrics["dice"] < 0.95 and metrics["seg"] > 0.85
    assert metrics["recall_by_size"] == [{"diameter_px": "10 to 20", "objects": 16, "recall": 1}]
    assert (tmp_path / "out/report.html").read_text().split('data-name="')[1].startswith("1.png")
    shutil.rmtree(folder / "labels")
    (folder / "counts.csv").write_text("image,count\n0.png,6\n1.png,9\n2.png,45\n")
    metrics = api.evaluate(folder, model, tmp_path / "out")
    assert (metrics["mae"], metrics["accuracy_at_3"], metrics["f1"], metrics["dice"]) == (14, 2 / 3, None, None)


def test_volumes_with_classes_and_thick_slices_keep_their_geometry(tmp_path):
    affine = np.array([[0, 0, 4, 1], [-1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 0, 1.0]])
    for index in range(3):
        classes = np.zeros((30, 34, 8), np.uint8)
        classes[3 + index : 13, 4:14, 1:5], classes[16:27, 15 + index : 30, 3:7] = 1, 5
        noise = np.random.default_rng(index).normal(0, 2, classes.shape)
        for kind, array in (("images", np.choose(classes.clip(0, 2), [100, 200, 0]) + noise), ("labels", classes)):
            (tmp_path / kind).mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / f"{kind}/{index}.nii.gz")
    # PyTorch convolves a batch of one volume several times as slowly as one of two.
    model = api.train(tmp_path, tmp_path / "run", labels="classes", epochs=1, steps_per_epoch=30, batch_size=2, crop=32)
    assert json.loads((model / "configs/settings.json").read_text())["network"]["args"]["pathways"][0][0] == [1, 4, 4]
    api.predict(tmp_path / "images/2.nii.gz", model, tmp_path / "out")
    written = nibabel.load(tmp_path / "out/labels/2.nii.gz")
    labels = np.array(written.dataobj)
    np.testing.assert_array_equal(written.affine, affine)
    assert (np.asarray(written.dataobj) == classes)[classes > 0].mean() > 0.9
    assert api.evaluate(tmp_path, model, tmp_path / "scores")["dice"] > 0.8
    (row,) = rows(tmp_path / "out/counts.csv")
    assert (row["count_class_1"], row["count_class_5"], row["unit"]) == ("1", "1", "px")
    assert float(row["total_volume"]) == np.count_nonzero(written.dataobj)
    record = json.loads((model / "training.json").read_text())
    assert min(record["val_dice/class 1"], record["val_dice/class 5"], record["val_surface_dice"]) > 0.8
    assert record["val_hd95"] < 3
    review = Review(tmp_path / "out")
    before = review.result("2.nii.gz").objects
    objects = image_view(review, "2.nii.gz")["objects"]
    assert do(review, "remove", "2.nii.gz", ids=[1]) == len(before["object"]) - 1
    do(review, "add", "2.nii.gz", points=[(objects["x"][0], objects["y"][0])], slice=objects["slice"][0])
    do(review, "done", "2.nii.gz")
    after = review.result("2.nii.gz").objects
    assert all(after[name][-1] == pytest.approx(before[name][0]) for name in ("x", "y", "z", "volume", "class"))
    review.export()
    corrected = nibabel.load(tmp_path / "out/labels/2.nii.gz")
    np.testing.assert_array_equal(corrected.affine, affine)
    assert np.array_equal(corrected.dataobj, labels) and not api.check(tmp_path / "out").problems
