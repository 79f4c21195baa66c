"""From a sheet of conditions to each one's mean, spread and n."""

import statistics

import openpyxl
import pytest
from assay_support import PLACES, TINY_MODEL, predict, write_stained, write_time_series
from support import cli, do, drawn_dish, ring_of, rows, save

from monai_multipath import api
from monai_multipath.apps.review import Review
from monai_multipath.results.condition_sheets import read_conditions
from monai_multipath.results.conditions import Experiment, condition_tables
from monai_multipath.results.record import Entry
from monai_multipath.utils.errors import UserError

MAP = ",1,2,3\nA,DMSO,DMSO,\nB,drug,drug,\n"
PLACED = {"A01": "DMSO", "A02": "DMSO", "B01": "drug", "B02": "drug"}


def entry(name, **place):
    return Entry(name=name, key=name, position=0, **place)


WELLS = [entry(f"x_{well}.tif", well=well) for well in PLACED]


def observed(tmp_path, text, entries=WELLS):
    (path := tmp_path / "sheet.csv").write_text(text)
    return Experiment([read_conditions(path, entries, {})]).observations(entries)


@pytest.mark.parametrize(
    "text",
    [
        MAP,
        "Plate 1;;;\n;;;\n;Row;01;02\n;a;DMSO;DMSO\n;b;drug;drug\n",
        "Well,Treatment (uM),Comment\na1,DMSO,new\nA02,ditto,\nB-1,drug,\nB2,drug,\nB3,,\n",
        "row\tcolumn\tcondition\nA\t1\tDMSO\nA\t2.0\tDMSO\nB\t1\tdrug\nB\t2\tdrug\n",
        "image,condition\nx_A01,DMSO\nX_a02.TIF,DMSO\nx_B01.tif,drug\nC:\\data\\x_B02.tif,drug\n",
    ],
)
def test_lists_and_plate_maps_place_the_wells_alike(tmp_path, text):
    assert {each.well: each.condition for each in observed(tmp_path, text)} == PLACED


def test_a_merged_cell_of_a_plate_map_is_for_all_its_wells(tmp_path):
    book = openpyxl.Workbook()
    for line in ([None, 1, 2], ["A", "DMSO"], ["B", "drug"]):
        book.active.append(line)
    for cells in ("B2:C2", "B3:C3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "map.xlsx")
    sheet = read_conditions(tmp_path / "map.xlsx", WELLS, {})
    assert {line.place.well: line.condition for line in sheet.lines} == PLACED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,value\na,b\n", "needs a header line"),
        ("well,condition\nA1,DMSO\nA01,drug\n", "line 3: A01 is listed twice"),
        ("well,condition\nA1,DMSO\nA2,dmso\n", "line 3: the condition 'dmso' is nearly 'DMSO'"),
        ("well,condition\nA1-A3,DMSO\n", "line 2: 'A1-A3' is not a well"),
        ("image,condition\nother.tif,DMSO\n", "line 2: 'other.tif' fits none of the images"),
        ("well,condition,replicate\nA1,DMSO,1\nA2,DMSO,\n", "line 3: only some"),
        (MAP + "\n,1,2,3\nA,10 uM,1 uM,\n", "line 6: A01 is listed twice"),
        (MAP + "Total,2,2,\n", "line 4: 'Total' is not the letter of a row"),
    ],
)
def test_an_unclear_sheet_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        observed(tmp_path, text)


def test_each_plate_can_have_its_own_conditions(tmp_path):
    entries = [entry(f"{plate}_A01.tif", well="A01", plate=plate) for plate in ("day/p1", "day/p2")]
    found = observed(tmp_path, "plate,well,condition\nP1,A1,DMSO\np2,A1,drug\n", entries)
    assert [(each.plate, each.condition) for each in found] == [("day/p1", "DMSO"), ("day/p2", "drug")]
    with pytest.raises(UserError, match="'p3' fits none of the plates"):
        observed(tmp_path, "plate,well,condition\np3,A1,DMSO\n", entries)


def test_the_wells_of_a_photo_are_its_regions(tmp_path):
    photo = entry("plate.jpg", regions=[{"region": name} for name in ("A1", "A2", "B1", "B2")])
    assert {each.region: each.condition for each in observed(tmp_path, MAP, [photo])} == {
        well.replace("0", ""): condition for well, condition in PLACED.items()
    }


def test_n_counts_wells_or_replicates_and_never_sites(tmp_path):
    sites = [("A01", 10, 0.1), ("A01", 30, 0.5), ("A01", 20, 0.1), ("A02", 40, 0.5), ("A03", 0, None)]
    entries = [entry(f"{n}.tif", well=well, site=n) for n, (well, *_) in enumerate(sites)]
    counted = [{"count": count, "positive_share_2": share, "unit": "px"} for _, count, share in sites]

    def averaged(text):
        pairs = list(zip(observed(tmp_path, text, entries), counted, strict=True))
        return condition_tables(pairs, ["c"]).conditions[0]

    row = averaged(",1,2,3\nA,c,c,c\n")
    assert (row["count"], row["count_sd"], row["n"], row["n_of"], row["images"]) == (20, 20, 3, "wells", 5)
    assert (row["positive_share_2"], row["positive_share_2_n"]) == (pytest.approx((18 / 60 + 0.5) / 2), 2)
    row = averaged("well,condition,replicate\nA1,c,1\nA2,c,1.0\nA3,c,2\n")
    assert (row["count"], row["n"], row["n_of"]) == (15, 2, "replicates")


LEVELS = {"A1": [40, 42, 44, 46], "A2": [40, 42, 44, 46, 48, 80], "B1": [60, 200, 200], "B2": [200] * 5, "C1": [40]}


@pytest.fixture
def plate(tmp_path):
    for seed, (well, levels) in enumerate(LEVELS.items()):
        write_stained(tmp_path / f"in/{well}.tif", levels, seed)
    (tmp_path / "map.csv").write_text(MAP.replace("drug", "=drug $x_$") + "D,more,,\n")
    return tmp_path / "in", tmp_path / "out", tmp_path / "map.csv"


@pytest.mark.slow
def test_an_experiment_has_one_threshold_from_its_control_which_follows_corrections(plate):
    images, out, sheet = plate
    options = "--model", TINY_MODEL, "--out", out, "--channel", 1, "--conditions", sheet
    assert "none of the conditions" in cli("predict", images, *options, "--control", "dmso")
    assert cli("predict", images, *options, "--control", "DMSO") == 0
    control, drug = rows(out / "conditions.csv")
    assert next(iter(control)) == "condition" and (control["count"], control["n"]) == ("5", "2")
    assert float(control["count_sd"]) == pytest.approx(statistics.stdev([4, 6]))
    assert drug["condition"] == "'=drug $x_$" and float(drug["positive_share_2"]) == pytest.approx(5 / 6)
    assert len({row["threshold_2"] for row in rows(out / "counts.csv")}) == 1
    assert [row["condition"] for row in rows(out / "objects.csv")].count("DMSO") == 10
    assert [row["count"] for row in rows(out / "replicates.csv")] == ["4", "6", "3", "5"]
    notes = " ".join(row["note"] for row in rows(out / "notes.csv"))
    assert all(words in notes for words in ("condition for C1.tif", "without an image: D01", "negative control DMSO"))
    assert all((out / name).read_bytes().startswith(b"\x89PNG") for name in ("conditions.png", "plate_map.png"))

    review = Review(out)
    do(review, "remove", "A2.tif", ids=[int(review.result("A2.tif").table["mean_intensity_2"].argmax()) + 1])
    review.export()
    control, drug = rows(out / "conditions.csv")
    assert (control["count"], drug["positive_share_2"], drug["flags"]) == ("4.5", "1", "")
    do(review, "threshold", "B1.tif", channel=2, threshold=100)
    review.export()
    assert "differ in threshold_2" in rows(out / "conditions.csv")[1]["flags"]


@pytest.mark.slow
def test_without_a_control_the_threshold_is_that_of_all_wells_together(plate):
    images, out, sheet = plate
    assert predict(images, out, channel=1)[3].get("positive_share_2", "") == ""  # One well alone is of one kind.
    (review := Review(out)).add_sheet(sheet)
    review.export()
    assert [row["positive_share_2"] for row in rows(out / "counts.csv")] == ["0", "0", "0.6666667", "1", "0"]
    do(review, "undo", "")
    review.export()
    assert rows(out / "counts.csv")[3].get("positive_share_2", "") == "" and not (out / "conditions.csv").exists()


@pytest.mark.slow
def test_a_second_days_plate_adds_wells_and_a_corrected_sheet_replaces_its_own(plate, tmp_path):
    images, out, sheet = plate
    predict(images, out, channel=1, conditions=sheet)
    write_stained(tmp_path / "later/A1.tif", [40] * 8, seed=9)
    predict(tmp_path / "later", out, channel=1, conditions=sheet)
    assert [(row["count"], row["n"]) for row in rows(out / "conditions.csv")] == [("6", "3"), ("4", "2")]
    sheet.write_text("well,condition\nA2,DMSO\n")
    predict(images, out, channel=1, conditions=sheet)
    assert [(row["count"], row["n"]) for row in rows(out / "conditions.csv")] == [("7", "2")]


@pytest.mark.slow
def test_a_time_series_has_a_row_for_each_frame_and_wells_must_be_known(tmp_path):
    for name, counts in (("one", (1, 2)), ("two", (3, 6))):
        write_time_series(tmp_path / f"{name}.tif", [[(*place, 6) for place in PLACES[:count]] for count in counts])
    (sheet := tmp_path / "sheet.csv").write_text(MAP)
    images, out = [tmp_path / "one.tif", tmp_path / "two.tif"], tmp_path / "out"
    with pytest.raises(UserError, match="None of the images is of a well"):
        predict(images, out, conditions=sheet)
    sheet.write_text("image,condition\none,c\ntwo,c\n")
    predict(images, out, conditions=sheet)
    assert [(r["frame"], r["count"], r["n"]) for r in rows(out / "conditions.csv")] == [
        ("1", "2", "2"),
        ("2", "4", "2"),
    ]


def test_a_name_that_could_be_a_wells_does_not_overrule_the_sheet_or_the_regions(tmp_path):
    photos = [entry(name, regions=[{"region": "A1"}, {"region": "A2"}]) for name in ("P1.jpg", "P2.jpg")]
    found = observed(tmp_path, "plate,well,condition\nP1,A2,DMSO\nP2,A2,drug\n", photos)
    assert [(each.source, each.condition) for each in found] == [("P1.jpg A02", "DMSO"), ("P2.jpg A02", "drug")]
    assert [each.well for each in observed(tmp_path, "image,condition\nt1,drug\n", [entry("t1.png")])] == [""]


@pytest.mark.slow
def test_a_plate_without_one_of_the_colours_counts_as_zero_of_it(tmp_path):
    white, agar = ring_of(4), (150, 135, 90)
    save(tmp_path / "in/one.png", drawn_dish(white + ring_of(3, (50, 90, 160), 0.2), agar=agar))
    save(tmp_path / "in/two.png", drawn_dish(white, agar=agar))
    (tmp_path / "sheet.csv").write_text("plate,condition\none,c\ntwo,c\n")
    api.count(tmp_path / "in", tmp_path / "out", conditions=tmp_path / "sheet.csv")
    (row,) = rows(tmp_path / "out/conditions.csv")
    assert (row["count"], row["count_colour_blue"], row["count_colour_white"]) == ("5.5", "1.5", "4")
