"""Separating, measuring and scoring objects."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ignite.engine import Engine
from scipy import ndimage
from skimage import measure, segmentation
from support import cells, discs

from monai_multipath.core.settings import Thresholds
from monai_multipath.io.images.picture import Picture
from monai_multipath.measure.intensities import channel_intensities
from monai_multipath.measure.shapes import measure_objects
from monai_multipath.metrics import ForegroundDice, ObjectMetric, ObjectScore
from monai_multipath.objects.geometry import moments
from monai_multipath.objects.matching import match_annotations, match_objects
from monai_multipath.objects.outlines import fill_polygons, outlines
from monai_multipath.postprocessing.basins import flood
from monai_multipath.postprocessing.depth import depth_and_weight
from monai_multipath.postprocessing.separating import Objects, find_objects
from monai_multipath.utils import slabs


def perfect_maps(labels):
    depth, _ = depth_and_weight(labels, 100, (1,) * labels.ndim)
    return np.stack([labels == 0, labels > 0, depth]).astype(np.float16)


def batch(*arrays):
    return torch.from_numpy(np.stack(arrays).astype(np.int64))[:, None]


@pytest.mark.parametrize("shape", [(110, 110), (56, 56, 30)])
@pytest.mark.parametrize("slab_pixels", [4_000_000, 900])
def test_touching_objects_come_apart_whatever_the_slabs(monkeypatch, shape, slab_pixels):
    monkeypatch.setattr(slabs, "SLAB_PIXELS", slab_pixels)
    labels = cells(1, shape, pairs=True)[1]
    maps = perfect_maps(labels)
    objects = find_objects(maps, "separate", Thresholds(prominence=0.2))
    assert len(objects) == labels.max() > len(find_objects(maps[:2], "components", Thresholds()))
    assert match_objects(objects.labels, labels).jaccard.min() > 0.75


def test_a_shallow_dip_divides_small_objects_but_not_large_ones():
    def two_humps(radius):
        rows, columns = np.indices((4 * radius, 6 * radius)) / radius - np.array([2, 3])[:, None, None]
        inside = np.hypot(rows, columns / 2) < 1
        depth = 0.9 - 0.15 * np.abs(np.abs(columns) - 1) - 0.3 * np.abs(rows)
        return np.stack([~inside, inside, depth]).astype(np.float16)

    def counts(**more):
        return [len(find_objects(two_humps(r), "separate", Thresholds(prominence=0.1, **more))) for r in (6, 30)]

    assert (counts(), counts(usual_size=300)) == ([2, 2], [2, 1])


def test_a_large_object_takes_in_a_glint_but_not_its_neighbour():
    labels = discs((90, 140), [(45, 40), (45, 90)], 32)
    labels[40:46, 14:20] = 3
    maps = perfect_maps(labels)
    assert [len(find_objects(maps, "separate", Thresholds(usual_size=size))) for size in (None, 300)] == [3, 2]
    assert len(find_objects(perfect_maps(0 * labels), "separate", Thresholds(usual_size=300))) == 0


def test_measurements_of_a_known_ellipse():
    rows, columns = np.indices((60, 90))
    labels = ((((rows - 25) / 10) ** 2 + ((columns - 40) / 30) ** 2) <= 1).astype(np.int32)
    table = measure_objects(Objects(labels, np.ones(1), np.ones(1)), Picture(labels[None] * 700), (0.5, 0.25))
    expected = {"x": 40, "y": 25, "area": np.pi * 5 * 7.5, "major_axis": 15, "minor_axis": 10, "mean_intensity": 700}
    assert {name: table[name][0] for name in expected} == pytest.approx(expected, rel=0.02)


@given(st.integers(0, 1000))
def test_outlines_fill_back_to_the_same_pixels(seed):
    labels = cells(seed, (30, 56), pairs=True)[1][5:, 9:]
    filled = np.zeros_like(labels)
    fill_polygons(filled, [[points] for points in outlines(labels)])
    np.testing.assert_array_equal(filled, labels)


def test_scores_of_a_worked_example():
    true = np.zeros((20, 40), int)
    true[:4, :10], true[10:14, :10], true[:4, 20:30] = 1, 2, 900
    found = np.zeros_like(true)
    found[:4, :8], found[10:14, 6:16], found[16:, 30:], found[16:, :3] = 5, 6, 7, 8
    expected = {"precision": 1 / 4, "recall": 1 / 3, "f1": 2 / 7, "seg": 0.8 / 3, "count_error": 1 / 3, "mae": 0.5}
    for statistic, value in expected.items():
        metric = ObjectMetric(statistic)
        metric(batch(found, 0 * found), batch(true, 0 * true))
        assert metric.aggregate().item() == pytest.approx(value), statistic


def test_count_bins_and_the_ignite_handler():
    def scattered(count):
        return np.where(np.arange(400) < count, np.arange(400) + 1, 0).reshape(20, 20)

    engine = Engine(lambda _, pair: tuple(batch(scattered(count)) for count in pair))
    for name in ("accuracy_at_3", "accuracy_at_20"):
        ObjectScore(name).attach(engine, name)
    metrics = engine.run([(39, 40), (299, 41), (385, 400), (0, 19)]).metrics
    assert metrics == {"accuracy_at_3": 0.75, "accuracy_at_20": 0.5}


def test_boxes_match_one_centre_each():
    found = discs((40, 40), [(10, 8), (10, 14), (30, 30)], 2)
    matching = match_annotations(found, np.array([[4.0, 4, 18, 16], [0, 25, 10, 35]]), centres_only=True)
    assert matching.true.tolist() == [True, False] and matching.found.sum() == 1


def test_a_false_find_on_an_empty_image_counts_against_dice():
    blob, empty = discs((16, 16), [(8, 8)], 3), np.zeros((16, 16))
    engine = Engine(lambda _, pair: tuple(batch(mask) for mask in pair))
    ForegroundDice(2).attach(engine, "dice")
    assert engine.run([(blob, blob), (blob, empty), (empty, empty)]).metrics["dice"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("shape", [(40, 50), (12, 20, 16)])
def test_basins_and_measurements_are_those_of_scikit_image(shape):
    random = np.random.default_rng(0)
    depth, pixels = ndimage.gaussian_filter(random.random(shape, np.float32), 1.5), random.normal(size=(2, *shape))
    inside = depth > np.percentile(depth, 30)
    labels = flood(inside, depth).labels
    assert np.array_equal(labels, segmentation.watershed(-depth, mask=inside))
    regions = measure.regionprops(labels, np.moveaxis(pixels, 0, -1))
    sizes, centres, spread = moments(labels)
    assert sizes.tolist() == [region.area for region in regions]
    np.testing.assert_allclose(centres, [region.centroid for region in regions])
    covariances = [np.cov(region.coords.T, bias=True) + np.eye(len(shape)) / 12 for region in regions]
    np.testing.assert_allclose(spread, covariances, atol=1e-9)
    found = channel_intensities(labels, pixels)
    for name in ("mean", "min", "max"):
        np.testing.assert_allclose(found[f"{name}_intensity_2"], [each[f"intensity_{name}"][1] for each in regions])
