"""Colours, the units of results, and plates that have no count. Synthetic plates prove no accuracy."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from support import do, drawn_dish, ring_of, rows, save

from monai_multipath import Predictor, api
from monai_multipath.apps.colonies.cfu.sheet import read_sheet
from monai_multipath.apps.colonies.detection.spots import find_spots
from monai_multipath.apps.colonies.flags import ANTIBIOGRAM, ARRAY, OVERGROWN, UNCOUNTED, is_periodic
from monai_multipath.apps.colonies.layout import PlateLayout
from monai_multipath.apps.colonies.results import stated_count
from monai_multipath.apps.colonies.steps import against_agar
from monai_multipath.apps.review import Review
from monai_multipath.measure.colours import UNCLEAR_COLOURS, Colours, group_colours
from monai_multipath.measure.regions import Division
from monai_multipath.utils.errors import UserError

RED, BLUE, BETWEEN = np.array([(0.75, 0.2, 0.35), (0.1, 0.14, 0.38), (0.58, 0.2, 0.5)])
WHITE_PAD, WARM_PAD, BLUISH_PAD = np.array([(0.85, 0.85, 0.85), (0.85, 0.7, 0.45), (0.6, 0.68, 0.85)])


def dyed(pad, *kinds):
    """Spots of each dye and number, from pale to nearly black, each in a halo."""
    random = np.random.default_rng(0)
    dyes = np.concatenate([np.tile(dye, (count, 1)) for dye, count in kinds])
    strengths = random.uniform(0.5, 1.8, (len(dyes), 1))
    own, around = (0.02 + pad * dyes ** (share * strengths) for share in (1, 0.12))
    return Colours((own + random.normal(0, 0.004, own.shape)).clip(0), around)


@pytest.mark.parametrize("pad", [WHITE_PAD, WARM_PAD, BLUISH_PAD])
@pytest.mark.parametrize(("red", "blue"), [(81, 7), (200, 1), (1, 60), (0, 20), (20, 0)])
def test_a_dye_is_named_by_its_hue_against_the_pad(pad, red, blue):
    names, is_clear = group_colours(dyed(pad, (RED, red), (BLUE, blue)), ["red", "blue"])
    assert names.tolist() == ["red"] * red + ["blue"] * blue and is_clear


def test_dark_blue_is_not_black():
    names = group_colours(dyed(WARM_PAD, (BLUE, 20), (np.full(3, 0.1), 20))).names
    assert names.tolist() == ["blue"] * 20 + ["black"] * 20


@pytest.mark.parametrize("dye", [BETWEEN, np.array([0.2, 0.55, 0.2])])
def test_colours_that_are_none_of_those_asked_for_are_not_clear(dye):
    assert not group_colours(dyed(WHITE_PAD, (dye, 30)), ["red", "blue"]).is_clear


def sheet_of(tmp_path, text):
    (tmp_path / "sheet.csv").write_text(text)
    return read_sheet(tmp_path / "sheet.csv", ["a.png"])


@pytest.mark.parametrize(
    ("headings", "cells", "unit"),
    [
        ("count,Report as", "5,cfu/g", "CFU/g"),
        ("count,Result unit", "5,per 100 ml", "CFU/100 mL"),
        ("count,Unit", "5,CFU/100mL", "CFU/100 mL"),
        ("count,Units", "5,log10 CFU per gram", "CFU/g"),
        ("count,Unit", "5,PFU", "PFU/mL"),
        ("count,Unit", "5,mL", ""),
        ("Plaques", "5", "PFU/mL"),
        ("PFU,Report as", "5,per g", "PFU/g"),
    ],
)
def test_a_sheet_chooses_the_unit(tmp_path, headings, cells, unit):
    assert sheet_of(tmp_path, f"sample,dilution,volume,{headings}\ns,1,1,{cells}\n")[0].unit == unit


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("a,s,1,1,,,,CFU/cm2", "the unit 'CFU/cm2' is not known"),
        ("a,s,1,1,,,,CFU/g\n,s,1,1,5,,,CFU/mL", "reported as CFU/g above"),
        ("a,s,1,1,,,blue,\n,s,1,1,5,,,", "only some of the sample's lines name a colour"),
        ("a,s,1,1,5,,blue,", "leave the image out"),
        ("a,s,1,1,,,blue,\na,s,1,2,,,red,", "listed twice"),
        ("a,s,1,1,,x,blue,\na,s,1,1,,x,red,", "listed twice for x"),
        ("a,s,1,1,,x,dark blue,\na,s,1,1,,y,light blue,", "shades of a colour count as one"),
        (",s,1,1,5,x,,\n,s,1,1,5,y,,\n,s,1,1,5,,,", "several organisms"),
    ],
)
def test_an_unclear_request_is_refused(tmp_path, lines, cause):
    with pytest.raises(UserError, match=cause):
        sheet_of(tmp_path, f"image,sample,dilution,volume,count,organism,colour,report as\n{lines}\n")


@pytest.mark.slow
def test_each_colour_gets_its_result_in_the_unit_of_its_sample(tmp_path):
    colonies = ring_of(7, (170, 40, 50)) + ring_of(3, (30, 50, 140), 0.2)
    save(tmp_path / "a.png", drawn_dish(colonies, 600, agar=(150, 135, 90)))
    sheet, out = tmp_path / "sheet.csv", tmp_path / "out"
    sheet.write_text(
        "Image,Sample,Dilution,Volume filtered (mL),Organism,Colour,Report as,Count\n"
        "a,river,1,50,E. coli,Dark blue,CFU/100 mL,\n"
        "a,river,1,50,Coliforms,red and blue,,\n"
        "a,river,1,50,Other,bleu,,\n"
        ",cheese,1e-2,1,E. coli,,cfu/g,42\n"
    )
    api.count(tmp_path / "a.png", out, plates=sheet, colours=["red", "blue"])

    def results():
        return [(r["target"], r["value"], r["unit"], r["cfu_per_ml"]) for r in rows(out / "samples.csv")]

    assert results() == [
        ("E. coli", "6", "CFU/100 mL", "0.06"), ("Coliforms", "20", "CFU/100 mL", "0.2"),
        ("Other", "", "CFU/100 mL", ""), ("E. coli", "4200", "CFU/g", "4200"),
    ]  # fmt: skip
    coli, _, other, _ = rows(out / "samples.csv")
    assert (coli["low_95"], coli["high_95"], coli["log10"], coli["flags"]) == ("1.2", "18", "0.78", "")
    assert "the colour 'bleu' is none of" in other["flags"]
    assert all(text in (out / "report.html").read_text() for text in ("river, E. coli", "CFU/100 mL", "CFU/g"))

    review, line = Review(out), {"sample": "river", "dilution": "1", "volume": "100 mL"}
    do(review, "sample", "a.png", cells=line)
    review.export()
    assert [value for _, value, *_ in results()] == ["3", "10", "", "4200"]
    do(review, "sample", "a.png", cells=line | {"count": "12"})
    review.export()
    assert [value for _, value, *_ in results()] == ["", "", "", "4200"]


@pytest.mark.slow
def test_colours_that_cannot_be_told_apart_are_flagged(tmp_path):
    photo = drawn_dish(ring_of(8, (40, 150, 40)), agar=(150, 135, 90))
    assert UNCLEAR_COLOURS in Predictor("colonies", colours=["red", "blue"])(photo).flags


def test_spots_of_dye_are_conspicuous_and_print_pen_and_a_grid_are_not():
    photo = Image.new("RGB", (600, 600), (215, 210, 200))
    pen, spots = ImageDraw.Draw(photo), [(60 + 100 * n, 75, radius) for n, radius in enumerate((4, 6, 10, 15, 22))]
    for number, (x, y, radius) in enumerate(spots):
        pen.circle((x, y), radius, (170, 60, 90) if number % 2 else (40, 50, 120))
    for place in range(0, 600, 35):
        pen.line([(place, 420), (place, 600)], "black", 2)
        pen.line([(0, 420 + place), (600, 420 + place)], "black", 2)
    for row, size, bold in ((150, 22, 0), (200, 40, 0), (280, 80, 2)):
        pen.text((20, row), "LOT 80964 Ec 10-3 oB", "black", ImageFont.load_default(size), stroke_width=bold)
    pixels = ndimage.gaussian_filter(np.moveaxis(np.float32(photo) / 255, -1, 0), (0, 1, 1))
    found = find_spots(against_agar(pixels, np.array([215, 210, 200]) / 255))
    np.testing.assert_allclose(sorted(found.centres[:, ::-1].tolist()), np.array(spots)[:, :2], atol=3)


@pytest.mark.slow
def test_colonies_that_the_network_misses_raise_a_flag():
    predictor = Predictor("colonies")
    (part,) = predictor.predict_parts(predictor.read(drawn_dish(ring_of(6), 600)))
    assert predictor.gather([part])[0].flags == []
    blind = np.zeros_like(part.maps)
    blind[0] = 1
    assert predictor.segment(blind, part.prepared).flags == [UNCOUNTED]


def test_only_growth_on_a_lattice_is_an_array():
    agar, random = np.ones((120, 180), bool), np.random.default_rng(0)
    down, across = np.indices(agar.shape)
    drops = np.hypot(down % 15 - 7, across % 15 - 7) < 5
    assert is_periodic(drops, agar) and is_periodic(drops & (random.random(agar.shape) < 0.2), agar)
    scattered = [ndimage.maximum_filter(random.random(agar.shape) < share, 3) for share in (0.0003, 0.003, 0.03)]
    assert not any(is_periodic(growth, agar) for growth in (*scattered, agar, ~agar, across < 90, across % 15 < 5))


@pytest.mark.parametrize(
    ("count", "flag", "by", "stated"),
    [
        (1, OVERGROWN, "model", "TNTC"),
        (900, OVERGROWN, "model", 900),
        (15, ANTIBIOGRAM, "model", "not countable"),
        (1536, ARRAY, "model", "not countable"),
        (15, ANTIBIOGRAM, "review", 15),
    ],
)
def test_a_number_that_would_mislead_is_not_stated(count, flag, by, stated):
    assert stated_count({"count": count, "flags": flag, "counted_by": by}) == stated


@pytest.mark.parametrize(
    ("grid", "fill", "counted", "flags"),
    [("4x6", 0.4, 1, OVERGROWN), ("4x6", 0.4, 0, OVERGROWN), ("4x6", 0.05, 1, ""), ("32x48", 0.4, 1, "")],
)
def test_a_grid_tells_confluent_drops_from_pinned_colonies(grid, fill, counted, flags):
    layout = PlateLayout(shape=(640, 960), division=Division.parse(grid), is_plate=True)
    region = layout.divide(np.zeros((0, 2)))[0][0]
    sizes = np.full(counted, fill * np.ptp(region.outline, axis=0).prod())
    row = {"count": counted, "flags": ARRAY, "covered_share": fill}
    assert layout.annotated(row, region, sizes)["flags"] == flags
