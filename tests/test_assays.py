"""Covered area, filters, probabilities, stains, nuclei and foci, each against an answer that is known."""

import json

import numpy as np
import pytest
import tifffile
from assay_support import PLACES, SHAPE, TINY_MODEL, image_of, predict, write_channels
from scipy import ndimage
from skimage import color, draw
from support import cli, discs, do, drawn_dish, ring_of, rows, save

from monai_multipath import Predictor, api
from monai_multipath.apps.review import Review
from monai_multipath.measure.coverage import Coverage, covered_mask
from monai_multipath.measure.nested import count_foci, find_foci, measure_nuclei
from monai_multipath.measure.regions import Division, Layout
from monai_multipath.objects.runs import runs_of
from monai_multipath.results import geometry
from monai_multipath.utils.errors import UserError


def square(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def test_an_undecided_sheet_is_covered_and_a_cells_fringe_is_not():
    cell = discs((200, 300), [(100, 220)], 12) > 0
    foreground = ndimage.gaussian_filter(cell * 1.0, 2)
    foreground[:, :120] = 0.15
    covered = covered_mask(foreground, 0.5, 24)
    assert covered[:, :120].all() and (covered[:, 120:] == (foreground > 0.5)[:, 120:]).all()
    assert not covered_mask(foreground, 0.5)[:, :120].any()


def test_a_large_images_coverage_is_sampled_and_follows_regions_and_corrections():
    labels = np.zeros((1500, 2000), np.int32)
    labels[:, :500], labels[:300, 1500:] = 1, 2
    coverage, layout = Coverage.blank(labels.shape), Layout(shape=labels.shape, division=Division.parse("1x2"))
    coverage.fill(labels[::5, ::5] > 0, [slice(0, 1500), slice(0, 2000)])
    coverage, regions = Coverage.load(json.loads(json.dumps(coverage.stored()))), layout.divide(np.zeros((0, 2)))[0]
    assert coverage.step > 1 and coverage.shares(layout, regions) == pytest.approx([0.3, 0.5, 0.1], abs=0.003)
    added = runs_of(np.ones((750, 1000), int), 750, 1000)
    moved = coverage.corrected(runs_of(labels == 2), runs_of(labels == 1), added)
    assert moved.shares(layout, regions) == pytest.approx([0.5, 0.5, 0.5], abs=0.003)


@pytest.mark.slow
def test_the_covered_share_follows_a_persons_corrections_but_no_filter(tmp_path):
    labels = discs(SHAPE, PLACES[:2], 6)
    image, out, one = save(tmp_path / "0.png", image_of(labels)), tmp_path / "out", (labels == 1).mean()
    left, right = predict(image, out, regions="1x2", least_diameter=50)
    assert (left["count"], right["covered_share"]) == (0, 0) and left["covered_share"] == pytest.approx(
        4 * one, rel=0.1
    )
    assert api.segment(image_of(labels), TINY_MODEL).covered_share == pytest.approx(2 * one, rel=0.1)
    review = Review(out)
    do(review, "remove", ids=[1, 2])
    do(review, "draw", points=square(52, 0, 104, 39))
    do(review, "exclude", points=square(52, 52, 104, 78))
    review.export()
    assert [float(row["covered_share"]) for row in rows(out / "counts.csv")] == pytest.approx([0, 0.75], abs=0.001)


@pytest.mark.slow
def test_a_plates_covered_share_is_of_its_dish():
    share = api.segment(drawn_dish(ring_of(10)), "colonies").covered_share
    assert share == pytest.approx(10 * 0.035**2, rel=0.3)


@pytest.fixture
def mixed(tmp_path):
    """Two usual discs, a small one, a long one and one on the edge."""
    labels = discs(SHAPE, [(13, 13), (39, 13), (65, 101)], 6) + discs(SHAPE, [(13, 65)], 4)
    labels[draw.ellipse(45, 65, 5, 10)] = 1
    return save(tmp_path / "0.png", image_of(labels))


@pytest.mark.parametrize(
    ("options", "words", "count"),
    [
        (["--least-diameter", 9], "a least diameter of 9 px", 4),
        (["--largest-diameter", 9], "a largest diameter of 9 px", 1),
        (["--exclude-edge"], "the image's edge", 4),
        (["--exclude-edge", "--least-roundness", 0.75], "a least roundness of 0.75 and the image's edge", 3),
    ],
)
def test_a_filter_reaches_the_tables_and_the_labels_and_is_named(mixed, tmp_path, options, words, count):
    out = tmp_path / "out"
    assert cli("predict", mixed, "--model", TINY_MODEL, "--out", out, *options) == 0
    (row,) = rows(out / "counts.csv")
    assert (row["count"], row["model_count"], row["counted_by"]) == (str(count), "5", "model")
    assert len(rows(out / "objects.csv")) == tifffile.imread(out / "labels/0.png.tif").max() == count
    assert f"{words} left out {5 - count}" in row["notes"]
    assert words.replace("'", "&#39;") in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_filter_stays_until_it_is_lifted_and_needs_no_new_prediction(mixed, tmp_path, monkeypatch):
    out = tmp_path / "out"
    assert predict(mixed, out, least_diameter=9)[0]["count"] == 4
    monkeypatch.delattr(Predictor, "maps")
    assert predict(mixed, out, exclude_edge=True)[0]["count"] == 3
    assert predict(mixed, out, least_diameter=0, exclude_edge=False)[0]["count"] == 5
    assert do(Review(out), "filter", "", largest_diameter=9) == 1
    with pytest.raises(UserError, match="above the largest"):
        predict(mixed, out, least_diameter=9, largest_diameter=8)


def test_a_filter_applies_to_more_objects_than_can_be_corrected(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(geometry, "MOST_OBJECTS", 2)
    (row,) = predict(mixed, tmp_path / "out", least_diameter=9)
    labels = tifffile.imread(tmp_path / "out/labels/0.png.tif")
    assert row["count"] == 4 and "still show" in row["notes"]
    assert all((labels == int(o["object"])).sum() == int(o["pixels"]) for o in rows(tmp_path / "out/objects.csv"))


@pytest.mark.parametrize("slices", [(), (3,)])
def test_probabilities_lie_on_the_inputs_grid_and_outlast_corrections(tmp_path, slices):
    truth = np.broadcast_to(discs((156, 208), [(30, 40), (100, 150)], 12) > 0, (*slices, 156, 208))
    tifffile.imwrite(tmp_path / "0.tif", image_of(truth), imagej=True, metadata={"axes": "ZYX"[-truth.ndim :]})
    predict(tmp_path / "0.tif", out := tmp_path / "out", probabilities=True, diameter=24)
    found = tifffile.imread(out / "probabilities/0.tif.tif")
    assert found.shape == truth.shape and found.dtype == np.float32 and 0 <= found.min() < found.max() <= 1
    assert ((found > 0.5) != truth).sum() < 0.15 * truth.sum()
    do(review := Review(out), "remove", "0.tif", ids=[1])
    review.export()
    assert (tifffile.imread(out / "probabilities/0.tif.tif") == found).all()


def section(dab):
    """Nuclei with these optical densities of DAB, and one of 0.6 of haematoxylin."""
    labels = discs((156, 208), 2 * np.array(PLACES[: len(dab)]), 11)
    stains = np.stack([0.6 * (labels > 0) + 0.03, np.array([0, *dab])[labels]], -1)
    light = 255 * 10 ** -(stains @ color.rgb_from_hdx[:2])
    return (light + np.random.default_rng(0).normal(0, 1, light.shape)).clip(0, 255).round().astype(np.uint8)


@pytest.mark.slow
def test_a_section_gives_the_positive_share_and_the_h_score(tmp_path):
    dab, out = [0, 0, 0, 0.1, 0.3, 0.3, 0.5, 1.1], tmp_path / "out"
    (row,) = api.predict(save(tmp_path / "0.png", section(dab)), "nuclei", out, dab=True, diameter=22)
    assert sorted(float(o["mean_intensity_dab"]) for o in rows(out / "objects.csv")) == pytest.approx(dab, abs=0.05)
    assert (row["positive_share_dab"], row["h_score"], row["threshold_dab"]) == (0.5, 100 * 7 / 8, 0.2)
    review = Review(out)
    do(review, "threshold", channel="dab", threshold=0.4)
    do(review, "draw", points=square(174, 70, 190, 86))  # Within the darkest nucleus, which it replaces.
    review.export()
    (row,) = rows(out / "counts.csv")
    assert (row["count"], float(row["positive_share_dab"]), float(row["h_score"])) == ("8", 0.25, 100 * 3 / 8)


def test_dark_brown_nuclei_are_brown():
    result = api.segment(section([0, 0, 0, 0.9, 1.2, 1.5]), colours=["brown", "blue"], diameter=22)
    by_place = np.lexsort([result.objects["x"], result.objects["y"].round(-1)])
    assert result.objects["colour_group"][by_place].tolist() == ["blue"] * 3 + ["brown"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dab": True}, "Only a colour image"),
        ({"positive": "dab=0.3"}, "give --dab too"),
        ({"nuclei": 2}, "no channel 2 with nuclei"),
        ({"foci": 3}, "no channel 3 with foci"),
        ({"focus_height": 3}, "No foci are counted"),
    ],
)
def test_an_assay_that_cannot_apply_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        api.segment(image_of(discs(SHAPE, PLACES, 6)), TINY_MODEL, **options)


def test_a_nucleus_belongs_to_the_cell_that_holds_most_of_it():
    cells = np.repeat([1, 2, 3, 0], 10)[None]
    nuclei = np.zeros_like(cells)
    nuclei[0, 1:3], nuclei[0, 7:11], nuclei[0, 22:24], nuclei[0, 29:33] = 4, 1, 2, 7
    pixels = np.where(nuclei > 0, 60, 20)[None]
    table = measure_nuclei(cells, nuclei, pixels)
    assert (table["nuclei"].tolist(), table["nucleus_pixels"].tolist()) == ([2, 0, 1], [5, 0, 2])
    np.testing.assert_array_equal(table["nucleus_ratio_1"], [3, np.nan, 3])


@pytest.mark.slow
def test_cells_are_paired_with_their_nuclei_also_where_a_person_draws_one(tmp_path):
    centres, out = 3 * np.array(PLACES[:6]), tmp_path / "out"
    cells, nuclei = (discs((234, 312), centres, radius) > 0 for radius in (18, 9))
    write_channels(tmp_path / "0.tif", image_of(cells), image_of(nuclei), (40 * cells + 80 * nuclei).astype(np.uint8))
    (row,) = predict(tmp_path / "0.tif", out, channel=1, nuclei=2, diameter=36)
    assert row["count"] == 6 and row["mean_nucleus_ratio_3"] == pytest.approx(3, rel=0.1)
    review = Review(out)
    assert do(review, "draw", "0.tif", points=square(27, 27, 52, 52)) == 6
    review.export()
    drawn = rows(out / "objects.csv")[-1]
    assert (drawn["pixels"], drawn["nuclei"]) == ("625", "1")
    assert float(drawn["nucleus_ratio_3"]) == pytest.approx(3, rel=0.1)


def spotted(labels, places, height=300):
    spots = np.zeros(labels.shape)
    spots[*np.transpose(places)] = 1
    spots = ndimage.gaussian_filter(spots, 1.3)
    light = 100 + 200 * ndimage.gaussian_filter(1.0 * (labels > 0), 1) + height * spots / spots.max()
    return np.random.default_rng(0).poisson(light).astype(np.uint16)


def test_foci_are_found_and_neither_noise_nor_a_rim_is_one():
    labels, places = discs((100, 200), [(50, 50), (50, 150)], 35), [(30, 50), (50, 18), (50, 50), (50, 57), (70, 60)]
    plane = spotted(labels, places)
    assert find_foci(plane, labels) == pytest.approx(np.array(places), abs=1)
    assert count_foci(labels, find_foci(plane.clip(0, 420), labels, least_height=60)).tolist() == [5, 0]
    assert not len(find_foci(plane, labels, least_height=400))


def test_foci_are_counted_in_each_object_and_follow_a_cut_without_the_image(tmp_path):
    labels, out = discs((156, 208), [(40, 40), (100, 150)], 18), tmp_path / "out"
    write_channels(
        tmp_path / "0.tif", image_of(labels).astype(np.uint16), spotted(labels, [(32, 32), (46, 32), (40, 50)])
    )
    assert predict(tmp_path / "0.tif", out, channel=1, foci=2, diameter=36)[0]["mean_foci_2"] == 1.5
    (tmp_path / "0.tif").unlink()
    do(review := Review(out), "split", "0.tif", points=[(41, 15), (41, 65)])
    review.export()
    assert sorted(o["foci_2"] for o in rows(out / "objects.csv")) == ["0", "1", "2"]
