"""The ``Predictor``, and the working grid that it sees images on."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from support import QUICK, REAL_PLATE, cells, finish, save, start
from torch.nn import functional as F

from monai_multipath import Predictor, api
from monai_multipath.core.installed import CELL_BUNDLE, SAMPLE
from monai_multipath.core.settings import Settings
from monai_multipath.inference import TiledInferer, load_model
from monai_multipath.inference import model as loading
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import Picture
from monai_multipath.objects.matching import match_objects
from monai_multipath.preprocessing.grid import Grid, resize
from monai_multipath.utils import slabs

pytestmark = pytest.mark.slow

IMAGE, LABELS = cells(50, (80, 110), pairs=True)


def test_it_loads_once_and_takes_arrays_and_files(model, tmp_path, monkeypatch):
    predictor = Predictor(model)
    monkeypatch.setattr(loading, "read_tensors", None)
    results = [predictor(image) for image in (IMAGE, save(tmp_path / "a.png", IMAGE), str(tmp_path / "a.png"))]
    assert all(result.count == LABELS.max() and (result.labels == results[0].labels).all() for result in results)
    assert (results[0].classes == (results[0].labels > 0)).all() and results[0].unit == "px"


def test_the_shipped_model_finds_real_nuclei():
    true = read_image(SAMPLE / "labels/K12_s6.png").pixels[0]
    matching = match_objects(Predictor("nuclei")(SAMPLE / "images/K12_s6.tif").labels, true)
    assert matching.true.mean() > 0.9 and matching.found.mean() > 0.95


def test_it_has_no_effects_on_the_process(tmp_path):
    script = f"""
import ctypes, gc, logging, os, random, sys, threading, warnings
import monai, numpy, PIL.Image, torch

def state():
    generators = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate()
    loggers = logging.root.level, list(logging.root.handlers)
    settings = torch.get_num_threads(), torch.is_grad_enabled(), PIL.Image.MAX_IMAGE_PIXELS, gc.isenabled()
    return generators, loggers, settings, dict(os.environ), list(sys.path), sys.excepthook, threading.active_count()

before, opened = state(), []
sys.addaudithook(lambda event, args: event == "ctypes.dlsym" and opened.append(args[1]))
from monai_multipath import Predictor
count = Predictor("nuclei")({str(SAMPLE / "images/A09_s1.tif")!r}).count
print(count > 100, state() == before, "mallopt" in opened, os.listdir())
"""
    assert finish(start("-c", script, cwd=tmp_path)).strip() == "True True False []"


def test_reading_objects_plates_and_results_import_neither_torch_nor_monai():
    script = """
import importlib, pkgutil, sys
for folder in ("io.images", "objects", "measure", "results", "apps.colonies.cfu", "apps.colonies.detection"):
    package = importlib.import_module(f"monai_multipath.{folder}")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
from monai_multipath import Predictor, api
print({"torch", "monai", "ignite"} & set(sys.modules))
"""
    assert finish(start("-c", script)).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": 8}, "'tile' is 8"),
        ({"diameter": float("nan")}, "'diameter' is nan"),
        ({"dish_mm": 60}, "not for plates"),
        ({"rois": True}, "no setting 'rois'"),
        ({"device": "abacus"}, "not available"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(model, options, cause):
    with pytest.raises(api.UserError, match=cause):
        api.segment(IMAGE, model, **options)


def test_flags_ask_for_a_look_at_odd_sizes_and_doubtful_objects(model):
    predictor = Predictor(model)

    def flags(radius, peak):
        labels = cells(0, (20 * radius,) * 2, radius)[1]
        prepared = predictor.prepare(np.uint8(100) * (labels > 0))
        inside = prepared.grid.to_working(labels > 0)
        return predictor.segment(np.stack([1 - inside, inside, peak * inside]), prepared).flags

    doubtful = (predictor.settings.thresholds.confidence**2 + 0.6**2) / 2
    assert predictor.settings.thresholds.confidence < 0.6
    assert [flags(6, 1), flags(20, 1), flags(6, doubtful)] == [
        [], ["unusual object size, try --diameter"], ["many doubtful objects"],
    ]  # fmt: skip


@pytest.mark.parametrize("new", [(20, 31), (101, 64), (37, 200), (1, 1)])
def test_resizing_equals_pytorchs_whatever_the_slabs(monkeypatch, new):
    monkeypatch.setattr(slabs, "SLAB_PIXELS", 700)
    plane = np.random.default_rng(0).random((50, 90), np.float32)
    expected = F.interpolate(torch.from_numpy(plane)[None, None], new, mode="bilinear", antialias=True)[0, 0]
    np.testing.assert_allclose(resize(plane, new), expected, atol=1e-5)


def test_a_volume_is_resized_by_block_averages():
    volume = torch.rand(1, 1, 23, 10, 7)
    expected = F.interpolate(F.interpolate(volume, (7, 10, 7), mode="area"), (6, 9, 15), mode="trilinear")
    np.testing.assert_allclose(resize(volume[0, 0].numpy(), (6, 9, 15)), expected[0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("step", "unit", "side"), [(2, "mm", 20), (2, "", 20), (2000, "um", 20), (1, "mm", 10), (0.5, "", 5)]
)
def test_volumes_are_resampled_by_their_spacing_in_the_models_unit(step, unit, side):
    settings = Settings.load(CELL_BUNDLE).model_copy(update={"spacing": [1] * 3, "spacing_unit": "mm", "scale": 1})
    picture = Picture(np.zeros((1, 10, 10, 10)), np.diag([step, step, step, 1]), unit)
    assert Grid.plan(picture, settings).shape == (side,) * 3


def test_a_size_agrees_with_its_unit(model, tmp_path):
    areas = {}
    for unit in ("unknown", "mm"):
        image = nibabel.Nifti1Image(IMAGE.T[..., None], np.diag([2, 2, 5, 1]))
        image.header.set_xyzt_units(unit)
        nibabel.save(image, tmp_path / "a.nii")
        result = Predictor(model)(tmp_path / "a.nii")
        areas[result.unit] = result.objects["area"].sum() / np.count_nonzero(result.labels)
    assert areas == {"px": 1, "mm": 4}


def test_the_inferer_follows_weights_that_training_changes(model):
    loaded, image = load_model(model), torch.rand(1, 1, 40, 50)
    inferer = TiledInferer(loaded.settings, "float32")
    before = inferer(image, loaded.network)
    torch.testing.assert_close(before, loaded.network(image).detach(), atol=1e-3, rtol=1e-3)
    loaded.network.head.bias.data += 1
    torch.testing.assert_close(inferer(image, loaded.network), before + 1, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "path", "fill"),
    [("nuclei", SAMPLE / "images/K12_s6.tif", 0), ("colonies", REAL_PLATE, 0), ("colonies", REAL_PLATE, 255)],
)
def test_padding_changes_nothing(name, path, fill):
    picture, predictor = read_image(path), Predictor(name)
    padded = np.pad(picture.pixels, [(0, 0), (90, 7), (0, 300)], constant_values=fill)
    plain, result = predictor(picture), predictor(replace(picture, pixels=padded))
    assert np.array_equal(np.pad(plain.labels, [(90, 7), (0, 300)]), result.labels) and result.flags == plain.flags
    np.testing.assert_allclose(result.objects["diameter"], plain.objects["diameter"])


def test_an_even_background_is_no_padding():
    masked = np.pad(IMAGE * (LABELS > 0), 20)
    assert Predictor("nuclei").prepare(masked).grid.window_shape == masked.shape


@pytest.mark.parametrize("rgb", [True, False])
def test_channels_are_scaled_as_in_training_however_they_are_stored(tmp_path, rgb):
    photo = np.dstack([IMAGE, IMAGE // 2, IMAGE // 4]).astype(np.uint8)
    images = [np.roll(photo, shift, 0) if rgb else np.roll(photo, shift, 0).transpose(2, 0, 1) for shift in (0, 40)]
    predictor = Predictor(api.train_on_arrays(images, [LABELS, np.roll(LABELS, 40, 0)], tmp_path / "run", **QUICK))
    for form in (photo, photo.transpose(2, 0, 1), photo / 255, save(tmp_path / "a.png", photo)):
        red, _, blue = np.ptp(predictor.prepare(form).image, axis=(1, 2))
        assert blue / red == pytest.approx(0.25 if rgb else 1, rel=0.15)
