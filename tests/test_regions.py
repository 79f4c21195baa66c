"""Several dishes, wells, rectangular plates and divided images. Drawn plates prove no accuracy."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monai import bundle
from PIL import Image, ImageDraw
from roifile import ImagejRoi, roiwrite
from skimage import measure
from support import cells, cli, do, drawn_dish, ring_of, rows, save

from monai_multipath import Predictor, api
from monai_multipath.apps.colonies.detection.dish import Dish
from monai_multipath.apps.colonies.detection.vessels import find_vessels
from monai_multipath.apps.colonies.layout import PlateLayout, Vessel
from monai_multipath.apps.review import Review
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.io.images.files import read_image
from monai_multipath.measure.regions import Division, reading_order
from monai_multipath.results.tables import total_rows
from monai_multipath.utils.errors import UserError

SCAN = np.hstack([drawn_dish(ring_of(5)), np.pad(drawn_dish(ring_of(8), 300), ((90, 10), (0, 0), (0, 0)), "edge")])
DISH = Vessel.of(Dish(np.array([100.0, 100.0]), 100 * np.eye(2)))


def found_in(photo, wells=None):
    return find_vessels(np.moveaxis(np.asarray(photo), -1, 0), wells).dishes


def well_plate(rows, columns, pitch_mm, framed=True):
    photo = Image.new("RGB", (7 * 150, 7 * 110), (30, 30, 30))
    pen = ImageDraw.Draw(photo)
    if framed:
        pen.rectangle((78, 86, 972, 684), (90, 90, 100))
    for row, column in np.ndindex(rows, columns):
        middle = 7 * (np.array([75, 55]) + pitch_mm * np.array([column - (columns - 1) / 2, row - (rows - 1) / 2]))
        pen.ellipse([*(middle - 3.1 * pitch_mm), *(middle + 3.1 * pitch_mm)], (200, 190, 210), (140, 140, 140), 3)
    return photo


def table(results, *columns):
    return [tuple(row[column] for column in columns) for row in rows(results / "counts.csv")]


@pytest.fixture(scope="module")
def counted_scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    (folder / "s.csv").write_text("image,region,sample,dilution,volume\nscan,2.0,milk,1e-2,1\nscan,,water,1,1\n")
    api.count(save(folder / "scan.png", SCAN), folder / "out", plates=folder / "s.csv", countable=(1, 300))
    return folder / "out"


@pytest.fixture
def scan(counted_scan, tmp_path):
    return shutil.copytree(counted_scan, tmp_path / "out")


@pytest.mark.slow
def test_each_dish_has_its_own_row_scale_and_line_in_the_sheet(scan):
    assert table(scan, "image", "count", "region") == [("scan.png", "5", "1"), ("scan.png", "8", "2")]
    assert list(rows(scan / "counts.csv")[0])[:3] == ["image", "count", "region"]
    assert [float(size) for (size,) in table(scan, "mean_diameter")] == pytest.approx([0.035 * 90] * 2, rel=0.12)
    labels = read_image(scan / "labels/scan.png.tif").pixels[0]
    for each in rows(scan / "objects.csv"):
        assert labels[round(float(each["y"])), round(float(each["x"]))] == int(each["object"])
        assert each["region"] == ("1" if float(each["x"]) < 400 else "2")
    milk, water = rows(scan / "samples.csv")
    assert (milk["cfu_per_ml"], water["cfu_per_ml"]) == ("800", "") and "name one in a column region" in water["flags"]


@pytest.mark.slow
def test_the_bundle_counts_each_dish_too(counted_scan, tmp_path):
    paths = {"dataset_dir": str(counted_scan.parent / "scan.png"), "output_dir": str(tmp_path)}
    bundle.run(config_file=str(COLONY_BUNDLE / "configs/inference.json"), **paths)
    assert table(tmp_path, "region", "count") == table(counted_scan, "region", "count")


@pytest.mark.slow
def test_a_scans_dishes_are_corrected_one_by_one(scan):
    review = Review(scan)
    second = review.result("scan.png").layout.vessels[1].rim
    do(review, "too numerous", "scan.png", region="1")
    do(review, "sample", "scan.png", region="2", cells={"sample": "milk", "dilution": "1", "volume": "1", "count": "9"})
    review.export()
    assert table(scan, "count", "model_count", "class") == [("TNTC", "5", "300 and over"), ("9", "8", "under 40")]
    assert do(review, "rim", "scan.png", vessel=1) == 5
    assert do(review, "rim", "scan.png", vessel=1, rim=(*second[:2], *np.multiply(second[2:], 1.04))) == 13
    do(review, "too numerous", "scan.png", region="1", on=False)
    do(review, "done", "scan.png")
    review.export()
    taught = api.check(scan).records
    assert [len(np.unique(read_image(record.case.mask).pixels)) - 1 for record in taught] == [5, 8]


def test_what_was_said_of_a_dish_stays_with_it_when_they_are_numbered_anew(scan):
    review = Review(scan)
    first = review.result("scan.png").layout.vessels[0].rim
    do(review, "too numerous", "scan.png", region="2")
    do(review, "sample", "scan.png", region="1", cells={"count": "77"})
    do(review, "rim", "scan.png", vessel=0)
    review.export()
    assert table(scan, "count", "flags") == [("TNTC", "low resolution | overgrown")]
    assert "the sheet names a region 2" in rows(scan / "samples.csv")[0]["flags"]
    do(review, "rim", "scan.png", vessel=1, rim=first)
    review.export()
    assert table(scan, "class") == [("under 40",), ("300 and over",)]


def test_a_dish_that_was_missed_gives_no_sample_its_neighbours_count(scan, counted_scan, tmp_path):
    (tmp_path / "s.csv").write_text("image,region,sample,dilution,volume\nscan,1,a,1,1\nscan,2,b,1,1\nscan,3,c,1,1\n")
    api.count(counted_scan.parent / "scan.png", scan, plates=tmp_path / "s.csv")
    assert {row["sample"]: row["cfu_per_ml"] for row in rows(scan / "samples.csv")} == dict.fromkeys(
        ["water", *"abc"], ""
    )


@pytest.mark.slow
def test_a_drawn_region_keeps_its_hole(tmp_path, model):
    rings = [[(0, 0), (80, 0), (80, 64), (0, 64)], [(26, 1), (52, 1), (52, 60), (26, 60)]]
    (tmp_path / "r.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": rings}))
    assert Predictor(model, regions=str(tmp_path / "r.geojson"))(cells()[0]).counts == {"1": 4}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "pitch"), [((2, 3), 39.12), ((3, 4), 26.01), ((4, 6), 19.3), ((6, 8), 13), ((8, 12), 9)]
)
@pytest.mark.parametrize("turn", [0, 6])
def test_wells_are_named_and_scaled_by_their_pitch(shape, pitch, turn):
    wells = found_in(well_plate(*shape, pitch).rotate(turn, Image.Resampling.BILINEAR, fillcolor=(30, 30, 30)))
    assert [well.name for well in wells] == [f"{'ABCDEFGH'[row]}{column + 1}" for row, column in np.ndindex(shape)]
    assert wells[0].centre[1] < wells[1].centre[1] and wells[0].centre[0] < wells[shape[1]].centre[0]
    assert [well.width / well.millimetres for well in wells] == pytest.approx([7] * len(wells), rel=0.01)


@pytest.mark.slow
def test_six_circles_without_a_plate_round_them_are_dishes_unless_the_user_knows_better():
    assert [dish.name for dish in found_in(well_plate(2, 3, 39.12, framed=False))] == list("123456")
    assert found_in(well_plate(2, 3, 39.12, framed=False), wells=True)[-1].name == "B3"
    assert found_in(well_plate(2, 3, 39.12), wells=False)[-1].name == "6"
    with pytest.raises(UserError, match="no plate of 6 to 96 wells"):
        found_in(SCAN, wells=True)


@pytest.mark.slow
def test_a_square_plate_is_counted_into_its_corners():
    photo = drawn_dish([(down, across, (235, 230, 215)) for down in (-0.8, 0.8) for across in (-0.8, 0.8)], is_box=True)
    result = Predictor("colonies", plate_mm=100)(photo)
    assert result.count == 4 and result.spacing[0] == pytest.approx(100 / 360, rel=0.02)


@pytest.mark.parametrize(("walls", "expected"), [((), None), ((30,), None), ((30, 210), 2), ((10, 130, 250), 3)])
def test_only_walls_at_even_angles_divide_a_dish(walls, expected):
    (dish,) = found_in(drawn_dish(ring_of(7), walls=walls))
    assert dish.walls == (expected and (expected, pytest.approx(walls[0], abs=2)))


@pytest.mark.parametrize(
    ("regions", "names"),
    [("halves", "1212"), ("quarters", "1234"), ("2x2", ["A1", "A2", "B1", "B2"]), ("whole", [""] * 4)],
)
def test_regions_are_named_in_reading_order(regions, names):
    layout = PlateLayout(shape=(200, 200), vessels=[DISH], division=Division.parse(regions))
    found, places = layout.divide(np.array([(60, 60), (60, 140), (140, 60), (140, 140)]))
    assert [found[index].name for index in places] == list(names)


@given(st.integers(2, 12), st.floats(-360, 360), st.integers(0, 99))
def test_each_object_lies_within_the_outline_of_its_sector(sectors, turn, seed):
    places = np.random.default_rng(seed).uniform(35, 165, (30, 2))
    layout = PlateLayout(
        shape=(200, 200), vessels=[DISH], division=Division(kind="sectors", sectors=sectors, turn=turn)
    )
    regions, found = layout.divide(places)
    assert all(
        measure.points_in_poly([place], regions[index].outline) for place, index in zip(places, found, strict=True)
    )


def test_uneven_rows_are_still_read_as_rows():
    corners = [(30, 110), (0, 0), (125, 5), (-8, 220), (110, 120)]
    assert reading_order([np.array([corner, np.add(corner, 100)]) for corner in corners]) == [1, 0, 3, 2, 4]


def test_a_plates_grid_fits_drops_that_lie_off_centre():
    middles = np.array([(70 + 34 * row, 62 + 34 * column) for row, column in np.ndindex(3, 4)])
    places = np.repeat(middles, 9, axis=0) + np.random.default_rng(0).uniform(-9, 9, (108, 2))
    found = PlateLayout(shape=(200, 200), vessels=[DISH], division=Division.parse("3x4"), is_plate=True).divide(places)[
        1
    ]
    assert found.tolist() == np.repeat(range(12), 9).tolist()


def test_a_confluent_drop_is_too_numerous_and_not_one_colony():
    objects = {
        "object": [1, 2],
        "x": [60, 140],
        "y": [60, 60],
        "pixels": [1500, 60],
        "area": [1, 1],
        "diameter": [1, 1],
    }
    layout = PlateLayout(shape=(200, 200), vessels=[DISH], division=Division.parse("2x2"), is_plate=True)
    regions = total_rows({"image": "a", "unit": "mm"}, objects, [], layout)[1]
    assert [row["flags"] for row in regions] == ["overgrown", "", "", ""]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["zip", "geojson"])
def test_regions_from_a_file_serve_a_series(tmp_path, model, form):
    rings = [[(52, 0), (80, 0), (80, 26), (52, 26)], [(0, 0), (50, 0), (50, 64), (0, 64)]]
    if form == "zip":
        roiwrite(tmp_path / "r.zip", [ImagejRoi.frompoints(ring, name=f"r{n}") for n, ring in enumerate(rings)])
    else:
        (tmp_path / "r.geojson").write_text(json.dumps([{"type": "Polygon", "coordinates": [ring]} for ring in rings]))
    for seed in range(2):
        save(tmp_path / f"in/{seed}.png", cells(seed)[0])
    api.predict(tmp_path / "in", model, tmp_path / "out", regions=str(tmp_path / f"r.{form}"))
    assert sorted(table(tmp_path / "out", "image", "count")) == [(f"{n}.png", c) for n in range(2) for c in "14"]
    assert sum(not row["region"] for row in rows(tmp_path / "out/objects.csv")) == 2


@pytest.mark.slow
def test_regions_drawn_once_hold_for_all_images_until_a_job_gives_others(tmp_path, model):
    for seed in range(2):
        save(tmp_path / f"in/{seed}.png", cells(seed)[0])
    api.predict(tmp_path / "in", model, tmp_path / "out")
    review = Review(tmp_path / "out")
    do(review, "divide", regions="drawn", points=[(0, 0), (50, 0), (50, 26), (0, 26)])
    do(review, "divide", "", division=review.result("0.png").layout.division)
    review.export()
    assert table(review.path, "region", "count", "counted_by") == [("1", "2", "model")] * 2
    assert [row["count"] for row in api.predict(tmp_path / "in", model, review.path)] == [2, 2]
    assert [row["count"] for row in api.predict(tmp_path / "in", model, review.path, regions="2x1")] == [3] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--regions", "thirdz"), "neither whole, halves"),
        (("--regions", "sectors:1"), "from 2 to 48"),
        (("--regions", "0x4"), "from 2 to 48"),
        (("--wells",), "not for plates"),
        (("--plate-mm", 100), "not for plates"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(tmp_path, model, words, cause):
    assert cause in cli(
        "predict", save(tmp_path / "0.png", cells()[0]), "--model", model, "--out", tmp_path / "o", *words
    )
