"""An action in the review page touches only what is in view and never finished work, and is credited truly."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import REAL_PLATE, cells, do, drawn_dish, ring_of, rows, save

from monai_multipath import api
from monai_multipath.apps.review import Review
from monai_multipath.apps.review.views import folder_view, image_view
from monai_multipath.apps.review.wording import in_page_words
from monai_multipath.apps.review.work import page_settings
from monai_multipath.utils.errors import UserError

MODEL = Path(__file__).parent / "data/format-2/run"
LINE = {"sample": "milk", "dilution": "1", "volume": "1"}


@pytest.fixture
def review(tmp_path):
    for seed in range(3):
        save(tmp_path / f"in/{seed}.png", cells(seed)[0])
    api.predict(tmp_path / "in", MODEL, tmp_path / "out")
    return Review(tmp_path / "out")


@pytest.fixture(scope="module")
def counted_scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    (folder / "s.csv").write_text("image,region,sample,dilution,volume\nscan,1,a,1,1\nscan,2,b,1,1\n")
    scan = save(folder / "scan.png", np.hstack([drawn_dish(ring_of(5)), drawn_dish(ring_of(8))]))
    api.count(scan, folder / "out", plates=folder / "s.csv")
    return folder / "out"


@pytest.fixture
def scan(counted_scan, tmp_path):
    return Review(shutil.copytree(counted_scan, tmp_path / "out"))


def table(review, *columns, name="counts"):
    review.export()
    return [tuple(row[column] for column in columns) for row in rows(review.path / f"{name}.csv")]


def centre(review, index, image="0.png"):
    return tuple(float(review.result(image).table[axis][index] + 0.5) for axis in "xy")


def square(x, y, half):
    return [(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)]


def test_a_filter_is_stated_and_credited_to_nobody(review):
    do(review, "done", "2.png")
    do(review, "filter", "", least_diameter=50)
    note = "a least diameter of 50 px left out 6"
    assert table(review, "count", "counted_by", "notes") == [("0", "model", note)] * 2 + [("6", "review", "")]
    summary = "A least diameter of 50 px left out 12, and a person checked or counted 1 image, which makes the total 6."
    assert summary in (review.path / "report.html").read_text()
    first = json.loads((review.path / "run.json").read_text())["inputs"][0]
    assert first["filter"] == {"least_diameter": 50, "unit": "px", "filtered_out": 6}


def test_finished_work_stays_through_a_change_to_all_images_and_its_undo(review):
    do(review, "done", "2.png")
    do(review, "filter", "", least_diameter=50)
    do(review, "done", "1.png")
    do(review, "undo")
    do(review, "done", "2.png", on=False)
    assert table(review, "count") == [("6",), ("0",), ("6",)]
    do(review, "redo")
    assert table(review, "count") == [("0",), ("0",), ("6",)]


def test_undo_takes_back_what_was_done_on_its_own_tab(review, tmp_path):
    (tmp_path / "s.csv").write_text("image,sample,dilution,volume\n1,water,1,1\n")
    do(review, "remove", ids=[1])
    do(review, "sample", cells=LINE)
    review.add_sheet(tmp_path / "s.csv")
    do(review, "filter", "", least_diameter=1)
    assert folder_view(review)["undo"] == "the sheet s.csv"
    do(review, "undo", "")
    assert table(review, "sample", name="samples") == [("milk",)]
    do(review, "redo", "")
    assert [do(review, "undo") for _ in range(2)] == [5, 6]
    with pytest.raises(UserError, match="nothing to undo"):
        do(review, "undo")
    assert table(review, "sample", "colonies", name="samples") == [("milk", "6"), ("water", "6")]


def test_too_numerous_is_said_everywhere_by_the_latest_word(review):
    def said():
        (count,), *_ = table(review, "count")
        is_said = '<b>0.png</b> <span class="caption">TNTC' in (review.path / "report.html").read_text()
        assert is_said == folder_view(review)["images"][0]["tooNumerous"] == (count == "TNTC")
        assert table(review, "count", name="plates") == [(count,)]
        return count

    do(review, "sample", cells=LINE | {"count": "TNTC"})
    assert said() == "TNTC"
    do(review, "too numerous", on=False)
    assert said() == "6"
    do(review, "sample", cells=LINE | {"count": "80"})
    do(review, "too numerous")
    assert said() == "TNTC"
    do(review, "undo")
    assert said() == "80"


def test_a_sample_can_be_respelled_and_the_control_renamed(review):
    for image, sample in (("0.png", "ctl"), ("1.png", "ctl"), ("2.png", "treated")):
        do(review, "sample", image, cells=LINE | {"sample": sample, "dilution": "1e-2" if sample == "ctl" else "1"})
    do(review, "rule", "", control="ctl")
    for images, name in ((["0.png"], "CTL"), (["0.png", "1.png"], "untreated")):
        for image in images:
            do(review, "sample", image, cells=LINE | {"sample": name, "dilution": "1e-2"})
        found = table(review, "sample", "control", "log_reduction", name="samples")
        assert found == [(name, "", ""), ("treated", name, "2")]


def test_a_redrawn_cell_replaces_a_far_too_large_outline(review):
    point = centre(review, 0)
    assert do(review, "draw", points=square(*point, 11)) == do(review, "draw", points=square(*point, 4)) == 6


def test_an_object_that_is_drawn_on_the_edge_of_a_larger_one_leaves_it_standing(review):
    x, y = centre(review, 0)
    assert do(review, "draw", points=square(x, y, 11)) == 6
    large = review.result("0.png").objects["area"][-1]
    assert do(review, "draw", points=square(x + 6, y - 6, 3)) == 7
    assert review.result("0.png").objects["area"][-2:] == [36, large - 36]


@pytest.mark.slow
def test_nothing_is_added_outside_the_dishes(scan):
    for action, points in (("add", [(8, 8)]), ("draw", square(12, 12, 5))):
        with pytest.raises(UserError, match="outside the rim"):
            do(scan, action, "scan.png", points=points)


def test_a_given_colour_goes_on_to_the_outlines_that_replace_a_colony(scan):
    x, y = centre(scan, 0, "scan.png")
    do(scan, "name", "scan.png", points=[(x, y)], colour="lacz")
    for action, points, named in (("draw", square(x, y, 7), 1), ("split", [(x, y)], 2), ("merge", square(x, y, 4), 1)):
        do(scan, action, "scan.png", points=points)
        assert scan.result("scan.png").objects["colour_group"].count("lacz") == named
    do(scan, "done", "scan.png")
    do(scan, "sort", "", examples={"#ffffff": "other"})
    assert "other" not in scan.result("scan.png").objects["colour_group"]


def test_one_dish_of_a_scan_is_corrected_and_divided_alone(scan):
    do(scan, "remove", "scan.png", ids=[1])
    assert table(scan, "count", "counted_by") == [("4", "review"), ("8", "model")]
    do(scan, "too numerous", "scan.png", region="1")
    do(scan, "divide", "scan.png", regions="halves", region="2")
    assert table(scan, "region", "count", "counted_by") == [
        ("1", "TNTC", "review"), ("2-1", "4", "model"), ("2-2", "4", "model"),
    ]  # fmt: skip
    (first, _), (_, second) = table(scan, "qualifier", "flags", name="samples")
    assert first == "too numerous to count" and "divided into 2-1 to 2-2" in second
    do(scan, "too numerous", "scan.png", region="2-1")
    do(scan, "divide", "scan.png", regions="halves", region="1")
    assert table(scan, "count") == [("TNTC",)] * 3 + [("4",)]
    do(scan, "divide", "scan.png", regions="whole", region="2")
    assert table(scan, "count") == [("TNTC",)] * 2 + [("8",)]


@pytest.mark.slow
def test_a_smaller_rim_does_not_make_a_plate_overgrown(tmp_path):
    api.count(REAL_PLATE, tmp_path / "out")
    review = Review(tmp_path / "out")
    row, column, *axes = review.result("plate.jpg").layout.vessels[0].rim
    for share in (0.78, 0.4):
        count = do(review, "rim", "plate.jpg", rim=(row, column, *(share * np.array(axes))))
        assert table(review, "count") == [(str(count),)]


def test_the_pages_share_is_the_tables_within_a_region(tmp_path):
    image, labels = cells()
    pixels = np.stack([np.where(np.isin(labels, (1, 2)), 200, 20).astype(np.uint8), image])
    tifffile.imwrite(tmp_path / "0.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    api.predict(tmp_path / "0.tif", MODEL, tmp_path / "out", channel=2)
    do(
        review := Review(tmp_path / "out"),
        "divide",
        "0.tif",
        regions="drawn",
        points=[(0, 0), (80, 0), (80, 26), (0, 26)],
    )
    marker, nuclei = image_view(review, "0.tif")["channels"]
    assert (marker["share"], marker["of"], nuclei["threshold"]) == (pytest.approx(2 / 3), 3, None)
    do(review, "threshold", "0.tif", channel=2, threshold=10)
    ((first, second),) = table(review, "positive_share_1", "positive_share_2")
    assert (float(first), second) == (pytest.approx(2 / 3), "1")


@pytest.fixture
def stacks(tmp_path):
    for seed in range(2):
        (tmp_path / "in").mkdir(exist_ok=True)
        stack, metadata = np.stack([cells(seed)[0]] * 4), {"axes": "ZYX", "spacing": 2, "unit": "um"}
        tifffile.imwrite(tmp_path / f"in/{seed}.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata)
    api.predict(tmp_path / "in", MODEL, tmp_path / "out")
    return Review(tmp_path / "out")


def test_a_stack_is_corrected_from_its_slices(stacks):
    before, (first, second, third) = stacks.result("0.tif"), (centre(stacks, index, "0.tif") for index in range(3))
    assert do(stacks, "remove", "0.tif", ids=[1]) == 5 and do(stacks, "add", "0.tif", points=[first], slice=3) == 6
    restored = {name: values[-1] for name, values in stacks.result("0.tif").objects.items()}
    assert all(restored[n] == pytest.approx(before.objects[n][0]) for n in set(restored) - {"object", "confidence"})
    assert do(stacks, "split", "0.tif", points=[second], slice=1) == 7
    assert stacks.result("0.tif").objects["z"][-2:] == [0, 2]
    upper, lower = stacks.result("0.tif").ids[-2:].tolist()
    assert lower not in image_view(stacks, "0.tif", index=0)["added"]
    assert do(stacks, "merge", "0.tif", points=[second], ids=[upper], slice=3) == 6
    assert do(stacks, "split", "0.tif", points=[(third[0], third[1] - 4), (third[0], third[1] + 4)], slice=2) == 7
    assert do(stacks, "draw", "0.tif", points=square(*first, 8), slice=0) == 7
    assert do(stacks, "add", "0.tif", points=[(40, 58)], slice=1) == 8
    volumes = [float(volume) for image, volume in table(stacks, "image", "volume", name="objects") if image == "0.tif"]
    labels = tifffile.imread(stacks.path / "labels/0.tif.tif")
    assert volumes == pytest.approx(0.5 * np.bincount(labels.ravel())[1:])
    assert [np.count_nonzero(plane == labels[0, int(first[1]), int(first[0])]) for plane in labels[:2]] == [
        256, before.objects["pixels"][0] / 4,
    ]  # fmt: skip


def test_stacks_that_are_done_teach_their_slices(stacks):
    for name in ("0.tif", "1.tif"):
        do(stacks, "done", name)
    stacks.export()
    checked = api.check(stacks.path)
    assert not checked.problems and {checked.object_count(record) for record in checked.records} == {6}
    assert len({record.case.group for record in checked.records}) == 2


def test_messages_name_settings_as_the_page_does():
    with pytest.raises(UserError) as error:
        page_settings('{"dish_mm": -1}')
    assert "“A round dish is” is -1" in in_page_words(str(error.value)) and "dish_mm" not in in_page_words(
        str(error.value)
    )
    expected = "choose “the frames of a time series” in Settings if it is a time series"
    assert in_page_words("give --stack frames if it is a time series") == expected
