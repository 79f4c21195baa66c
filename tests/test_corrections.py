"""Correcting results: what each change does, that all files follow, and that nothing is lost."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from roifile import roiread
from support import QUICK, REAL_PLATE, cells, cli, do, flags, rows, save

from monai_multipath import api
from monai_multipath.apps.review import Change, Review
from monai_multipath.apps.review.originals import predictor_options
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.runs import labels_from, packed, runs_of, unpacked
from monai_multipath.utils.errors import UserError

pytestmark = pytest.mark.slow

DATA = Path(__file__).parent / "data"
EMPTY_PLACE = (40, 58)


@pytest.fixture
def review(tmp_path, model):
    for seed in range(3):
        save(tmp_path / f"in/{seed}.png", cells(seed)[0])
    api.predict(tmp_path / "in", model, tmp_path / "out", rois=True, geojson=True)
    return Review(tmp_path / "out")


def centre(review, index, image="0.png"):
    table = review.result(image).table
    return float(table["x"][index] + 0.5), float(table["y"][index] + 0.5)


def square(x, y, half):
    return [(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)]


def exported(review, image="0.png"):
    """The image's row and label image, after checking that all its files agree."""
    review.export()
    row = next(row for row in rows(review.path / "counts.csv") if row["image"] == image)
    labels = read_image(review.path / f"labels/{image}.tif").pixels[0]
    objects = [row for row in rows(review.path / "objects.csv") if row["image"] == image]
    assert [int(each["pixels"]) for each in objects] == np.bincount(labels.ravel())[1:].tolist()
    assert int(row["count"]) == len(objects)
    if (rois := review.path / f"rois/{image}.zip").exists():
        assert len(roiread(rois)) == len(objects)
    if (geojson := review.path / f"geojson/{image}.geojson").exists():
        assert len(json.loads(geojson.read_bytes())["features"]) == len(objects)
    return row, labels


@given(arrays(np.int32, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.integers(0, 3)))
def test_runs_hold_a_label_image_exactly(labels):
    runs = unpacked(packed(runs_of(labels)))
    assert np.array_equal(labels_from(runs, labels.shape), labels)
    assert np.array_equal(labels_from(runs, labels[1:, 2:].shape, 1, 2), labels[1:, 2:])


def test_every_tool_changes_all_files_and_can_be_undone(review):
    _, original = exported(review)
    first, second, third, fourth = (centre(review, index) for index in range(4))
    counts = [
        do(review, "remove", ids=[1]),
        do(review, "add", points=[EMPTY_PLACE]),
        do(review, "split", points=[(second[0], second[1] - 4), (second[0], second[1] + 4)]),
        do(review, "merge", points=[(second[0] - 4, second[1]), (second[0] + 4, second[1])]),
        do(review, "split", points=[third]),
        do(review, "draw", points=square(*third, 9)),
        do(review, "exclude", points=square(*fourth, 8)),
        do(review, "exclude", points=[fourth]),
        do(review, "add", points=[first]),
    ]
    assert counts == [5, 6, 7, 6, 7, 6, 5, 6, 7]
    row, labels = exported(review)
    assert (row["count"], row["model_count"], row["counted_by"]) == ("7", "6", "review")
    at = {point: labels == labels[int(point[1]), int(point[0])] for point in (first, second, third)}
    assert np.array_equal(at[first], original == 1) and np.array_equal(at[second], original == 2)
    assert at[third].sum() == 18 * 18 and labels[EMPTY_PLACE[::-1]]
    assert [do(review, "undo") for _ in counts] == [*counts[-2::-1], 6]
    assert np.array_equal(exported(review)[1], original) and exported(review)[0]["counted_by"] == "model"
    assert [do(review, "redo") for _ in counts] == counts and np.array_equal(exported(review)[1], labels)
    assert all(row["time"] for row in rows(review.path / "corrections.csv"))


def test_an_added_object_is_measured_like_the_models(review):
    before = review.result("0.png").objects
    point = centre(review, 2)
    do(review, "remove", ids=[3])
    do(review, "add", points=[point])
    after = review.result("0.png").objects
    assert all(after[name][-1] == pytest.approx(before[name][2]) for name in set(before) - {"object", "confidence"})


def test_the_model_outlines_what_it_left_out(tmp_path, model):
    strict = shutil.copytree(model, tmp_path / "strict")
    settings = json.loads((strict / "configs/settings.json").read_text())
    settings["thresholds"]["min_size"] = 5000
    (strict / "configs/settings.json").write_text(json.dumps(settings))
    image, truth = cells(3, pairs=True)
    api.predict(save(tmp_path / "0.png", image), strict, tmp_path / "out")
    review = Review(tmp_path / "out")
    review.originals.prepare_outlines(review.current.stored["0.png"], review.shared(), None).result()
    for label in range(1, truth.max() + 1):
        do(review, "add", points=[tuple(np.argwhere(truth == label).mean(axis=0)[::-1])])
    labels = exported(review)[1]
    assert labels.max() == truth.max() and (labels == truth)[truth > 0].mean() > 0.9


def test_filters_apply_to_one_image_or_all_and_spare_a_persons_objects(review):
    do(review, "confirm", ids=[2])
    assert do(review, "filter", least_diameter=50) == 1 and review.result("1.png").counted.all()
    assert do(review, "filter", "", least_diameter=50, unit="mm") == 6
    assert do(review, "filter", "", least_confidence=1) == 1 and exported(review, "2.png")[0]["count"] == "0"
    assert do(review, "add", "1.png", points=[centre(review, 0, "1.png")]) == 1
    do(review, "undo", "2.png")
    assert exported(review, "2.png")[0]["count"] == "6"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"action": "remove", "ids": [99]}, "another tab"),
        ({"action": "remove", "ids": [1], "version": "earlier"}, "another tab"),
        ({"action": "add", "points": [(500, 5)]}, "outside the image"),
        ({"action": "add", "points": [EMPTY_PLACE], "kind": 7}, "classes"),
        ({"action": "merge", "points": [EMPTY_PLACE]}, "Drag from one"),
        ({"action": "split", "points": [EMPTY_PLACE]}, "Drag a line"),
        ({"action": "draw", "points": [EMPTY_PLACE]}, "all the way round"),
        ({"action": "rim", "rim": (1, 1, 0, 0, 0, 0)}, "Only a plate"),
        ({"action": "undo"}, "nothing to undo"),
        ({"action": "done", "image": "none.png"}, "no image"),
        ({"action": "sample", "cells": {"sample": "a", "dilution": "1000", "volume": "1"}}, "ambiguous"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(review, content, cause):
    with pytest.raises(UserError, match=cause):
        review.apply(Change(**{"image": "0.png"} | content))
    assert not review.current.journal.edits


def test_corrections_survive_a_crash_a_second_process_and_other_models(review, tmp_path, model):
    do(review, "remove", ids=[1])
    assert do(Review(review.path), "remove", ids=[2]) == 4 and do(review, "remove", ids=[3]) == 3
    with review.current.journal.path.open("ab") as file:
        file.write(b'{"number": 4, "acti')
    after_the_crash = Review(review.path)
    assert do(after_the_crash, "remove", ids=[4]) == 2 and rows(review.path / "counts.csv")[0]["count"] == "6"
    assert api.predict(tmp_path / "in", model, review.path, rois=True)[0]["count"] == 2
    _, labels = exported(after_the_crash)
    api.predict(tmp_path / "in", model, review.path, rois=True, diameter=200)
    row, again = exported(Review(review.path))
    assert np.array_equal(again, labels) and row["count"] == "2" != row["model_count"] != "6"


def test_corrections_stay_with_the_file_that_they_were_made_on(review, tmp_path, model):
    do(review, "remove", ids=[1])
    for seed in (9, 0):
        save(tmp_path / "in/0.png", cells(seed)[0])
        counts = {row["image"]: row["count"] for row in api.predict(tmp_path / "in", model, review.path)}
        assert counts == {"0.png": 5, "1.png": 6, "2.png": 6, "0 (2).png": 6}


def test_a_persons_own_files_are_kept(review):
    (review.path / "labels/0.png.tif").write_text("mine")
    do(review, "remove", ids=[1])
    assert "labels/0.png.new.tif" in review.export()[0] and (review.path / "labels/0.png.tif").read_text() == "mine"
    assert read_image(review.path / "labels/0.png.new.tif").pixels.max() == 5


def test_typed_samples_follow_corrections_and_outlast_the_same_sheet(review, tmp_path, model):
    def samples(*options):
        if options:
            assert cli("count", tmp_path / "in", "--model", model, "--out", review.path, *options) == 0
        review.export()
        return [row["result"] for row in rows(review.path / "samples.csv")]

    (sheet := tmp_path / "s.csv").write_text("image,sample,dilution,volume\n0,milk,1e-1,1\n")
    assert samples("--plates", sheet) == ["60 (estimated)"]
    do(review, "remove", ids=[1])
    do(review, "sample", cells={"sample": "milk", "dilution": "1:100", "volume": "100 µL"})
    assert samples() == samples("--plates", sheet) == ["5.0e3 (estimated)"]
    with pytest.raises(UserError, match="nearly 'milk'"):
        do(review, "sample", "1.png", cells={"sample": "Milk", "dilution": "1", "volume": "1"})
    do(review, "rule", "", rule="bam")
    assert samples() == ["less than 2.5e4"] and samples("--rule", "pooled") == ["5.0e3 (estimated)"]
    sheet.write_text("image,sample,dilution,volume\n0,milk,1,1\n")
    assert samples("--plates", sheet) == ["5 (estimated)"]
    do(review, "too numerous")
    assert samples() == ["too numerous to count (more than 300)"]


def test_the_rim_chooses_the_colonies_and_gives_the_scale(tmp_path):
    api.count(REAL_PLATE, tmp_path / "out")
    review = Review(tmp_path / "out")
    before = review.result("plate.jpg")
    row, column, *axes = before.layout.vessels[0].rim
    with pytest.raises(UserError, match="round the dish"):
        do(review, "rim", "plate.jpg", rim=(1, 1, 0, 0, 0, 0))
    do(review, "remove", "plate.jpg", ids=[1])
    assert 0 < do(review, "rim", "plate.jpg", rim=(row, column, *(0.5 * np.array(axes)))) < len(before.ids) / 2
    assert abs(do(review, "rim", "plate.jpg", rim=(row, column, *(1.05 * np.array(axes)))) - len(before.ids) + 1) <= 2
    after, labels = exported(review, "plate.jpg")
    assert not labels[round(before.table["y"][0]), round(before.table["x"][0])]
    pixel_area = before.table["area"][0] / before.table["pixels"][0]
    assert float(after["total_area"]) / np.count_nonzero(labels) == pytest.approx(pixel_area / 1.05**2, rel=1e-3)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_released_folder_can_be_corrected(tmp_path, version):
    review = Review(shutil.copytree(DATA / f"results-{version}", tmp_path / "old"))
    others = [row | {"flags": "nothing found" * (row["count"] == "0")} for row in rows(review.path / "counts.csv")[1:]]
    before = int(review.result("0.png").counted.sum())
    assert do(review, "split", points=[centre(review, 0)]) == before + 1 == int(exported(review)[0]["count"])
    assert all(
        old.items() <= new.items() for old, new in zip(others, rows(review.path / "counts.csv")[1:], strict=True)
    )


def test_a_strangers_folder_can_neither_trust_its_model_nor_name_other_files(review):
    method = review.shared().method
    assert "trust" not in predictor_options(method.model_copy(update={"options": {"trust": True}}))
    file = next(review.current.record.path.glob("[0-9a-f]*.jsonl"))
    file.write_text(file.read_text().replace('"labels/', '"../labels/'))
    with pytest.raises(UserError, match="damaged"):
        Review(review.path)


@pytest.mark.usefixtures("without_export")
def test_training_takes_the_images_that_are_done_and_starts_from_their_model(review, tmp_path, capsys):
    do(review, "remove", ids=[1])
    assert "is marked as done" in cli("train", review.path, "--out", tmp_path / "run")
    do(review, "exclude", points=square(*centre(review, 0), 8))
    for name in ("0.png", "1.png", "2.png"):
        do(review, "done", name)
    do(review, "too numerous", "2.png")
    assert cli("train", review.path, "--out", tmp_path / "run", *flags(QUICK)) == 0
    assert "too few to tell whether the new model beats" in capsys.readouterr().out
    checked = api.check(review.path)
    assert [checked.object_count(record) for record in checked.records] == [4, 6] and checked.labels == "instances"
    assert read_layouts([review.path]).cases[0].ignore_value in read_image(checked.records[0].case.mask).pixels
