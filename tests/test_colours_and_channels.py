"""Counting by colour, and measuring every channel."""

import json

import numpy as np
import pytest
import tifffile
from skimage import segmentation
from support import cells, cli, do, drawn_dish, ring_of, rows, save

from monai_multipath import Predictor, api
from monai_multipath.apps.review import Review
from monai_multipath.io.images.picture import Picture
from monai_multipath.measure import intensities
from monai_multipath.measure.colours import Colours, group_colours
from monai_multipath.preprocessing.channels import select_channels
from monai_multipath.utils import slabs
from monai_multipath.utils.errors import UserError

LB, BLOOD, DARK = (200, 185, 130), (140, 25, 30), (70, 80, 65)
WHITE, BLUE, RED = (235, 230, 215), (50, 90, 160), (160, 60, 55)


def colonies(agar, *kinds):
    """Colonies of each colour and number, some so thin that the agar shows through."""
    random = np.random.default_rng(0)
    own = np.concatenate([np.tile(colour, (count, 1)) for colour, count in kinds])
    around = agar + random.normal(0, 2, own.shape)
    own = around + (own - around) * random.uniform(0.55, 1, (len(own), 1)) + random.normal(0, 2, own.shape)
    return Colours(own.clip(0, 255) / 255, around.clip(0, 255) / 255)


@pytest.mark.parametrize(
    ("agar", "kinds"),
    [
        (LB, {"blue": (BLUE, 60), "white": (WHITE, 60)}),
        (LB, {"blue": (BLUE, 200), "white": (WHITE, 3)}),
        (LB, {"blue": (BLUE, 1), "white": (WHITE, 200)}),
        (DARK, {"red": (RED, 30), "white": (WHITE, 80)}),
        (LB, {"blue": (BLUE, 30), "red": (RED, 30), "white": (WHITE, 30)}),
        (BLOOD, {"white": (WHITE, 300)}),
        (DARK, {"red": (RED, 2)}),
    ],
)
def test_colonies_are_grouped_by_their_colour_and_not_by_their_thickness(agar, kinds):
    expected = [name for name, (_, count) in kinds.items() for _ in range(count)]
    assert group_colours(colonies(agar, *kinds.values()), list(kinds)).names.tolist() == expected
    named = group_colours(colonies(agar, *kinds.values())).names.tolist()
    assert len(set(zip(named, expected, strict=True))) == len(set(named)) == len(kinds)


@pytest.mark.slow
def test_colours_reach_the_tables_and_can_be_corrected(tmp_path):
    save(tmp_path / "in/a.png", drawn_dish(ring_of(6, WHITE) + ring_of(3, BLUE, 0.2), agar=(150, 135, 90)))
    save(tmp_path / "in/b.png", drawn_dish(ring_of(4, WHITE), agar=(150, 135, 90)))
    out = tmp_path / "out"

    def by_colour():
        return [{k[13:]: int(v) for k, v in row.items() if "colour" in k} for row in rows(out / "counts.csv")]

    assert not [column for column in api.count(tmp_path / "in/b.png", out)[0] if "colour" in column]
    api.count(tmp_path / "in/a.png", out)
    assert by_colour() == [{"blue": 0, "white": 4}, {"blue": 3, "white": 6}]
    review = Review(out)
    table = review.result("a.png").table
    blue, white = (np.flatnonzero(table["colour_group"] == name)[0] for name in ("blue", "white"))
    assert list(bytes.fromhex(table["colour"][blue][1:])) == pytest.approx(BLUE, abs=8)
    do(review, "name", "a.png", points=[(table["x"][blue], table["y"][blue])], colour=" E. coli ")
    review.export()
    assert by_colour()[1] == {"blue": 2, "e. coli": 1, "white": 6}
    do(review, "sort", "", examples={table["colour"][blue]: "e. coli", table["colour"][white]: "other"})
    do(review, "split", "a.png", points=[(table["x"][white], table["y"][white])])
    review.export()
    assert by_colour() == [{"e. coli": 0, "other": 4}, {"e. coli": 3, "other": 7}]


def stained(path):
    """Nuclei in channel 2. The first two are bright in channel 1, and the last has a bright ring in channel 3."""
    image, labels = cells()
    ring = (segmentation.expand_labels(labels, 5) == 6) & (labels == 0)
    marker = np.where(np.isin(labels, (1, 2)), 900, 100 + 20 * (labels > 0))
    noise = np.random.default_rng(0).normal(0, 3, (2, *image.shape))
    pixels = np.stack([marker + noise[0], image, 100 + 400 * ring + noise[1], np.full_like(image, 7)])
    metadata = {"axes": "CYX", "Channel": {"Name": ["Ki67", "DAPI", "Actin", "None"]}}
    tifffile.imwrite(path, pixels.astype(np.uint16), ome=True, photometric="minisblack", metadata=metadata)
    return path


@pytest.mark.slow
def test_one_channel_is_segmented_and_all_are_measured(tmp_path, model):
    path, out = stained(tmp_path / "0.tif"), tmp_path / "out"
    assert "(1 is Ki67, 2 DAPI, 3 Actin, 4 None)" in cli("predict", path, "--model", model, "--out", tmp_path / "bad")
    (row,) = api.predict(path, model, out, channel=2, geojson=True)
    assert (row["count"], row["positive_share_1"]) == (6, pytest.approx(1 / 3)) and "positive_share_4" not in row
    assert 130 < row["threshold_1"] < 800
    objects = sorted(rows(out / "objects.csv"), key=lambda each: (float(each["y"]) > 26, float(each["x"])))
    assert all(
        each["mean_intensity"] == each["mean_intensity_2"] and each["max_intensity_4"] == "7" for each in objects
    )
    assert [each["positive_1"] for each in objects] == list("110000")
    assert [float(each["ring_intensity_3"]) for each in objects] == pytest.approx([100] * 5 + [500], rel=0.1)
    measured = json.loads((out / "geojson/0.tif.geojson").read_bytes())["features"][0]["properties"]["measurements"]
    assert measured["mean_intensity_4"] == 7 and measured["area (px^2)"] == measured["pixels"]


@pytest.mark.slow
def test_the_model_of_nuclei_finds_its_channel_by_name(tmp_path):
    path = stained(tmp_path / "0.tif")
    result = Predictor("nuclei")(path)
    assert (result.channels, result.count) == ([2], 6) and Predictor("nuclei", channel=1)(path).channels == [1]


@pytest.mark.slow
def test_thresholds_can_be_given_and_changed(tmp_path, model):
    path, out = stained(tmp_path / "0.tif"), tmp_path / "out"
    in_ring = Predictor(model, channel=2, positive=["3=300"], positive_in="ring", ring=2)(path)
    assert (in_ring.objects["positive_3"].sum(), in_ring.thresholds[3], in_ring.ring) == (1, 300, 2)
    api.predict(path, model, out, channel=2)
    review = Review(out)
    do(review, "threshold", "0.tif", channel=1, threshold=110)
    assert do(review, "draw", "0.tif", points=[(2, 54), (12, 54), (12, 62), (2, 62)]) == 7
    review.export()
    assert float(rows(out / "counts.csv")[0]["positive_share_1"]) == pytest.approx(6 / 7)
    drawn = rows(out / "objects.csv")[-1]
    assert [float(drawn[name]) for name in ("ring_intensity_1", "mean_intensity")] == pytest.approx([100, 30], abs=3)
    (row,) = api.predict(path, model, out, channel=2, positive=["1=5000"])
    assert (row["threshold_1"], row["positive_share_1"]) == (5000, 0)
    (row,) = api.predict(path, model, out, channel=2, positive=["1=7"], positive_in="ring")
    assert (row["count"], row["threshold_1"], row["positive_share_1"], row["flags"]) == (7, 7, 1, "")


@pytest.mark.parametrize("brightness", [100, 115, 600])
def test_cells_of_one_kind_get_no_threshold(brightness):
    labels, random = cells(shape=(200, 200))[1], np.random.default_rng(0)
    plane = np.where(labels > 0, 100 + (brightness - 100) * random.lognormal(0, 0.3, 99)[labels], 100)
    plane += random.normal(0, 4, plane.shape)
    values = intensities.channel_intensities(labels, plane[None])["mean_intensity_1"]
    assert intensities.automatic_threshold(values, plane[labels == 0]) is None


def test_a_rare_kind_gets_a_threshold():
    random = np.random.default_rng(0)
    values = np.concatenate([100 + 30 * random.lognormal(0, 0.3, 500), [500, 700, 900]])
    assert (values > intensities.automatic_threshold(values, random.normal(100, 4, 9999))).sum() == 3


def test_rings_are_the_same_in_slabs(monkeypatch):
    image, labels = cells(pairs=True)
    whole = intensities.ring_intensities(labels, image[None], 4, (1, 1))
    monkeypatch.setattr(slabs, "SLAB_PIXELS", 500)
    assert intensities.ring_intensities(labels, image[None], 4, (1, 1)) == {
        "ring_intensity_1": pytest.approx(*whole.values())
    }


def test_of_two_channels_the_first_is_the_cells_and_the_second_the_nuclei():
    picture = Picture(np.arange(1, 6).reshape(5, 1, 1))
    assert select_channels(picture, 3, [4, 2], any_stains=True).ravel().tolist() == [0, 4, 2]
    assert select_channels(picture, 2, [4, 2]).ravel().tolist() == [4, 2]
    with pytest.raises(UserError, match="two channels were chosen"):
        select_channels(picture, 1, [4, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--colour", "bleu"), "did you mean 'blue'"),
        (("--colour", "blue"), "colour image"),
        (("--positive", "500"), "as in --positive 2=500"),
        (("--positive", "3=500"), "no channel 3"),
        (("--channel", 1, "--channel", 1, "--channel", 1), "at most 2"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(tmp_path, model, words, cause):
    assert cause in cli(
        "predict", save(tmp_path / "0.png", cells()[0]), "--model", model, "--out", tmp_path / "o", *words
    )
