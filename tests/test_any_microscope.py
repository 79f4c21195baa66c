"""The shipped models for cells and nuclei, their scale and their flag. Drawn fields prove no accuracy."""

import json

import numpy as np
import pytest
import skimage.data
from monai import bundle
from skimage import draw, transform
from support import QUICK, cli, rows, save

from monai_multipath import Predictor, api
from monai_multipath.core.installed import SAMPLE, WHOLE_CELL_BUNDLE
from monai_multipath.core.settings import Settings, Thresholds
from monai_multipath.inference import scale
from monai_multipath.inference.flags import FEW_AND_LARGE, LOST
from monai_multipath.inference.onnx_backend import OnnxBackend
from monai_multipath.io.annotations.masks import numbered
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.matching import match_objects
from monai_multipath.postprocessing.depth import depth_and_weight
from monai_multipath.postprocessing.separating import find_objects
from monai_multipath.utils.synthetic import Field
from recipes.cells.simulation.artefacts import counting_grid
from recipes.cells.simulation.layouts import draw_layout
from recipes.cells.simulation.specimen import Specimen

pytestmark = pytest.mark.slow

FIELD = read_image(SAMPLE / "images/K12_s6.tif").pixels[0]
CELLS, NUCLEI = Predictor("cells"), Predictor("nuclei")


def cells_with_nuclei():
    """A sheet of cells about 50 px wide in the first channel, their nuclei in the second, and where both lie."""
    field = Field(np.random.default_rng(1), 320)
    specimen = Specimen(field, draw_layout(field, "sheet", 50))
    stains = np.stack([specimen.membrane + 0.4 * specimen.cytoplasm * (1 - 0.6 * specimen.nucleus), specimen.chromatin])
    blurred = skimage.filters.gaussian(stains, 1, channel_axis=0)
    return (100 + 900 * blurred + field.random.normal(0, 10, stains.shape)).astype(np.uint16), specimen.layout


@pytest.mark.parametrize("zoom", [0.4, 3])
def test_the_scale_is_found_and_changes_no_count(zoom):
    usual = NUCLEI(FIELD)
    zoomed = NUCLEI(transform.rescale(FIELD, zoom, preserve_range=True, anti_aliasing=zoom < 1))
    assert zoomed.count == pytest.approx(usual.count, rel=0.03) and not zoomed.flags
    assert zoomed.scale_diameter == pytest.approx(zoom * usual.scale_diameter, rel=0.05)
    assert usual.scale_diameter == pytest.approx(np.median(usual.objects["diameter"]), rel=0.15)


def test_a_small_clear_image_takes_two_passes_at_most_and_is_segmented_as_with_its_diameter(monkeypatch):
    run, passes, image = OnnxBackend.run, [], FIELD[:256, :256]
    monkeypatch.setattr(OnnxBackend, "run", lambda backend, tile: passes.append(tile.shape) or run(backend, tile))
    predictor = Predictor("nuclei", device="cpu")
    result = predictor(image)
    assert len(passes) <= 2 and result.count > 5
    given = Predictor("nuclei", device="cpu", diameter=result.scale_diameter)
    assert np.array_equal(predictor.maps(predictor.prepare(image)), given.maps(given.prepare(image)))
    changed = predictor.prepare(image).image.copy()
    changed[:, 50:] = 0
    assert np.array_equal(predictor._backends[0].maps(changed), given._backends[0].maps(changed))


@pytest.mark.parametrize("factor", [0.35, 3])
def test_the_outlines_correct_a_wrong_proposal(monkeypatch, factor):
    image = FIELD[:256, :256]
    right = NUCLEI.prepare(image).diameter
    monkeypatch.setattr(scale, "likeliest_diameter", lambda *_: factor * right)
    assert NUCLEI.prepare(image).diameter == pytest.approx(right, rel=0.15)


@pytest.mark.parametrize("grain", [0.6, 1.2])
def test_a_camera_s_noise_gives_no_scale_and_no_objects(grain):
    noise = skimage.filters.gaussian(np.random.default_rng(0).normal(0, 12, (256, 256)), grain)
    result = NUCLEI((300 + noise).astype(np.uint16))
    assert result.scale_diameter is None and result.count == 0


@pytest.mark.parametrize("side", [300, 1000, 10_000])
def test_enlarging_keeps_to_the_limit_on_pixels_and_shrinking_has_none(side):
    enlarged = NUCLEI.scale_finder.scale_for(8, (side, side))
    assert enlarged >= 1 and (side * enlarged) ** 2 <= max(side**2, scale.MOST_PIXELS)
    assert 96 * NUCLEI.scale_finder.scale_for(96, (side, side)) == NUCLEI.settings.object_diameter


def test_a_given_diameter_takes_the_place_of_the_search():
    predictor = Predictor("nuclei", diameter=48)
    assert predictor.prepare(FIELD).grid.zoom.tolist() == [0.5, 0.5] and predictor(FIELD).scale_diameter is None


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_each_model_finds_what_its_name_says(order):
    stains, layout = cells_with_nuclei()
    for predictor, true in ((CELLS, layout.cells), (NUCLEI, layout.nuclei)):
        matching = match_objects(predictor(stains[order]).labels, numbered(true))
        assert matching.found.mean() > 0.8 and matching.true.mean() > 0.8


@pytest.mark.parametrize("predictor", [CELLS, NUCLEI])
def test_empty_fields_count_nothing_and_a_photo_is_flagged(predictor):
    noise = np.random.default_rng(0).normal(500, 8, (300, 400)) + np.linspace(0, 30, 400)
    for empty in (noise, np.zeros((64, 64)), noise[:5, :7]):
        result = predictor(empty)
        assert (result.count, result.flags, result.scale_diameter) == (0, [], None)
    assert {LOST, FEW_AND_LARGE} & set(predictor(skimage.data.coffee()).flags)


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_the_bundle_finds_the_scale_as_the_command_does(tmp_path):
    image = save(tmp_path / "in/a.png", cells_with_nuclei()[0][0])
    assert cli("predict", image, "--model", "cells", "--out", tmp_path / "ours", "--precision", "float32") == 0
    config = str(WHOLE_CELL_BUNDLE / "configs/inference.json")
    bundle.run(config_file=config, dataset_dir=str(image), output_dir=str(tmp_path / "monai"), precision="float32")
    ours, monais = (rows(tmp_path / name / "counts.csv")[0] for name in ("ours", "monai"))
    assert ours["count"] == monais["count"] != "0" and 35 < float(ours["scale_diameter"]) < 70
    assert ours["scale_diameter"] == monais["scale_diameter"]
    assert "network_def" not in str(json.loads((tmp_path / "monai/run.json").read_text())["options"])


def test_a_fine_tuned_model_keeps_the_scale_of_its_images(data, tmp_path):
    settings = Settings.load(api.train(data, tmp_path / "run", from_model="cells", tune=False, **QUICK))
    assert (settings.finds_scale, settings.scale, settings.channels, settings.any_stains) == (False, 2, 3, True)


def test_a_branched_cell_has_one_peak_and_its_neighbour_another():
    labels = np.zeros((40, 110), np.int32)
    labels[18:22, 20:70] = 1
    for label, column, radius in ((1, 20, 14), (1, 62, 11), (2, 86, 14)):
        labels[draw.disk((20, column), radius)] = label
    depth, _ = depth_and_weight(labels, 500, (1, 1))
    maps = np.stack([labels == 0, labels > 0, depth]).astype(np.float32)
    found = find_objects(maps, "separate", Thresholds(prominence=0.12)).labels
    assert found.max() == 2 and found[20, 20] == found[20, 62] != found[20, 86]


@pytest.mark.parametrize("pitch", [24, 90])
def test_a_counting_grid_and_dark_corners_count_for_nothing(pitch):
    field = Field(np.random.default_rng(3), 400)
    lit = np.hypot(field.rows - 200, field.columns - 200) < 230
    image = (120 + 60 * np.abs(counting_grid(field, pitch, 1)).clip(0, 1)) * lit + field.random.normal(10, 2, lit.shape)
    assert CELLS(image).count == 0


def test_a_nucleus_that_outshines_the_rest_is_counted_with_them():
    usual = NUCLEI(FIELD)
    one = skimage.filters.gaussian((usual.labels == np.argsort(usual.objects["pixels"])[usual.count // 2] + 1) * 1.0)
    found = NUCLEI(FIELD + 29 * one * (FIELD - np.percentile(FIELD, 10)))
    assert found.count == pytest.approx(usual.count, rel=0.03) and np.median(found.labels[one > 0.5])


def test_cells_of_two_sizes_in_one_image_are_both_found():
    small, large = FIELD[:256, :256], transform.rescale(FIELD[-128:, -128:], 2, preserve_range=True)
    apart = NUCLEI(small).count + NUCLEI(large).count
    assert NUCLEI(np.hstack([small, large])).count == pytest.approx(apart, abs=2)
