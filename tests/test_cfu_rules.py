"""The rules for CFU/mL, replicates, reductions, and a person's counts in the sheet."""

import math

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cells, cli, rows, save

from monai_multipath import api
from monai_multipath.apps.colonies.cfu.concentration import RULES, PlateCount, concentration, short_number
from monai_multipath.apps.colonies.cfu.replicates import combine
from monai_multipath.apps.colonies.cfu.sheet import Plating, read_sheet
from monai_multipath.utils.errors import UserError

TNTC = (0, True)


def result(plates, rule="pooled"):
    counts = [PlateCount(n[0], volume, True) if n == TNTC else PlateCount(n, volume) for n, volume in plates]
    return concentration(counts, rule=rule)


@pytest.mark.parametrize(
    ("plates", "expected"),
    [
        # The worked examples of BAM chapter 3, January 2001.
        ([(232, 1e-2), (244, 1e-2), (33, 1e-3), (28, 1e-3)], "2.4e4"),
        ([(18, 1e-2), (2, 1e-3)], "less than 2.5e3"),
        ([(0, 1e-2), (0, 1e-3)], "less than 2.5e3"),
        ([(TNTC, 1e-2), (640, 1e-3)], "6.4e5 (estimated)"),
        ([(TNTC, 1e-2), (7150, 1e-3)], "too numerous to count (more than 6.5e6)"),
        ([(TNTC, 1e-2), (6490, 1e-3)], "too numerous to count (more than 5.9e6)"),
        ([(127, 1e-2)], "1.3e4"),
        ([(124, 1e-2)], "1.2e4"),
        ([(155, 1e-2)], "1.6e4"),
        ([(145, 1e-2)], "1.4e4"),
        # Of duplicates, only the one within the range counts.
        ([(240, 1e-2), (275, 1e-2), (22, 1e-3)], "2.4e4"),
        # "Less than" is only for a series in which every plate is sparse.
        ([(TNTC, 1e-2), (20, 1e-3), (1, 1e-4)], "2.0e4 (estimated)"),
        ([(TNTC, 1e-1), (0, 1e-4)], "too numerous to count (more than 2.5e3)"),
        ([(TNTC, 1e-2)], "too numerous to count (more than 2.5e4)"),
    ],
)
def test_the_fdas_rule(plates, expected):
    assert str(result(plates, "bam")) == expected


@pytest.mark.parametrize(
    ("plates", "expected"),
    [
        ([(168, 1e-2), (14, 1e-3)], "1.7e4"),
        ([(145, 1e-2)], "1.5e4"),
        ([(60, 1e-2), (4, 1e-3), (1, 1e-4)], "5.8e3"),
        ([(TNTC, 1e-3), (120, 1e-4)], "1.2e6"),
        ([(310, 1e-2), (8, 1e-3)], "2.9e4"),
        ([(400, 1e-2), (9, 1e-3)], "9.0e3 (estimated)"),
        ([(400, 1e-2), (7, 1e-3)], "dilutions disagree"),
        ([(7, 1e-1)], "70 (estimated)"),
        ([(3, 1e-1), (0, 1e-2)], "present, less than 40"),
        ([(3, 1e-1), (1, 1e-2)], "present, less than 40"),
        ([(4, 1e-1), (1, 1e-2)], "45 (estimated)"),
        ([(0, 1e-1), (0, 1e-2)], "less than 10"),
        ([(900, 1e-1), (400, 1e-2)], "too numerous to count (more than 3.0e4)"),
    ],
)
def test_iso_7218s_rule(plates, expected):
    assert str(result(plates, "iso7218")) == expected


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "plates",
    [
        [(107, 1e-2), (99, 1e-4)],
        [(250, 1e-2), (0, 1e-3)],
        [(40, 1e-2), (TNTC, 1e-3)],
        [(650, 1e-2), (160, 1e-2)],
        [(2000, 1e-2), (12, 1e-3)],
    ],
)
def test_plates_that_contradict_each_other_give_no_number(plates, rule):
    found = result(plates, rule)
    assert (found.value, found.high, str(found)) == (None, None, "dilutions disagree")
    assert " is too few beside " in found.reason and combine([found, result([(50, 1)])]).result.reason == found.reason


def dishes(*lines):
    return [Plating(f"{n}.jpg", "s", dilution, ml).plate(count) for n, (count, dilution, ml) in enumerate(lines)]


def test_a_contradiction_names_its_plates():
    found = concentration(dishes((107, 1e-2, 1), (99, 1e-4, 1)))
    assert found.reason == "107 in 1 mL at 1:100 (0.jpg) is too few beside 99 in 1 mL at 1:10,000 (1.jpg)"


def test_each_plate_that_is_not_used_says_why():
    plates = dishes((900, 0.1, 1), (95, 0.01, 1), (15, 1e-3, 1), (10, 5e-4, 1), (1, 1e-4, 1))
    found = concentration(plates, rule="iso7218")
    assert list(map(found.remark_on, plates)) == [
        "above the countable range of 10 to 300",
        "",
        "",
        "the rule takes only the first dilution that is not crowded, and the next",
        "below the countable range of 10 to 300",
    ]


@pytest.mark.parametrize("volumes", [(0.3333,) * 3, (0.33,) * 3, (0.4, 0.3, 0.3), (0.25,) * 4])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("each", [0, 1, 9, 70])
def test_a_millilitre_spread_over_dishes_is_one_plates_worth(volumes, rule, each):
    plates = dishes(*((each, 0.1, volume) for volume in volumes), (each // 3, 0.01, 1))
    found = concentration(plates, rule=rule)
    whole = concentration(
        dishes((each * len(volumes), 0.1, 1), (each // 3, 0.01, 1)), (RULES[rule].countable[0], 300), rule
    )
    assert (found.qualifier, found.value) == (whole.qualifier, pytest.approx(whole.value, rel=0.05))
    assert "shared 1 mL" in found.remark_on(plates[0]) and plates[0] in found.used


def test_dishes_that_share_a_millilitre_are_crowded_one_by_one_and_triplicates_stay_three():
    assert str(concentration(dishes(*[(200, 0.1, 1 / 3)] * 3))) == "6.0e3"
    assert str(concentration(dishes(*[(400, 0.1, 1 / 3)] * 3))) == "too numerous to count (more than 9.0e3)"
    assert str(concentration(dishes(*[(0, 0.1, 0.1)] * 3))) == "less than 100"


@pytest.mark.parametrize(("value", "text"), [(74, "74"), (5.5, "5.5"), (0.01, "0.01"), (996, "1.0e3"), (14e3, "1.4e4")])
def test_small_numbers_are_written_plainly(value, text):
    assert short_number(value) == text


@given(st.integers(0, 4000), st.sampled_from(list(RULES)))
def test_an_ordinary_series_never_disagrees(colonies, rule):
    found = result([(round(colonies * share), share) for share in (1, 0.1, 0.01)], rule)
    assert found.bound or found.value == pytest.approx(colonies, rel=0.12)


def test_replicates_and_reductions():
    sample = combine([result([(count, 1e-3)]) for count in (20, 200)])
    assert (sample.result.value, sample.mean, sample.sd) == (6.3e4, 1.1e5, 1.3e5)
    assert (sample.log10, sample.log10_sd) == pytest.approx((math.log10(2e4) + 0.5, math.sqrt(0.5)))
    sterile, crowded = combine([result([(0, 0.1)])] * 2), combine([result([(TNTC, 1e-3)])])
    assert sterile.reduction_from(sample) == (pytest.approx(3.8, abs=0.01), "more than")
    assert crowded.reduction_from(sample)[1] == "less than" and sterile.reduction_from(sterile) == (None, "")
    assert combine([sterile.result, crowded.result]).result.value is None


@pytest.mark.parametrize(("cell", "count"), [("87", 87), ("0", 0), ("1 200", 1200), ("87.0", 87), ("", None)])
def test_a_persons_count_is_read(tmp_path, cell, count):
    (tmp_path / "s.csv").write_text(f"image;sample;dilution;volume;Colonies\na;s;1;1;{cell}\n")
    assert read_sheet(tmp_path / "s.csv", ["a.jpg"])[0].count == count


@pytest.mark.parametrize("cell", ["1,200", "1.200", "8.5", "-1", "many"])
def test_an_unclear_count_is_refused(tmp_path, cell):
    (tmp_path / "s.csv").write_text(f"image;sample;dilution;volume;count\na;s;1;1;{cell}\n")
    with pytest.raises(UserError, match="line 2: the count"):
        read_sheet(tmp_path / "s.csv", ["a.jpg"])


@pytest.mark.slow
def test_a_whole_sheet_from_the_command_line(tmp_path, model):
    for name in "ab":
        save(tmp_path / f"in/{name}.png", cells()[0])
    lines = ["a,control,1e-4,1,1,100", ",control,1e-4,1,2,160", ",control,1e-3,1,2.0,TNTC", "b,=treated,1e-1,1,,"]
    (tmp_path / "s.csv").write_text("\n".join(["image,sample,dilution,volume,replicate,count", *lines]))
    words = "count", tmp_path / "in", "--model", model, "--out", tmp_path / "out", "--plates", tmp_path / "s.csv"
    assert "did you mean 'control'" in cli(*words, "--control", "Control")
    assert cli(*words, "--rule", "iso7218", "--control", "control") == 0
    control, treated = rows(tmp_path / "out/samples.csv")
    assert [control[key] for key in ("result", "log10", "replicates", "log10_sd")] == ["1.3e6", "6.1", "2", "0.14"]
    assert (treated["result"], treated["log_reduction"]) == ("60 (estimated)", "4.32")
    assert treated["rule"] == "ISO 7218:2007, 10 to 300 colonies"
    assert [row["used"] for row in rows(tmp_path / "out/plates.csv")] == ["yes", "yes", "no", "yes"]
    counts = [(row["count"], row["model_count"], row["counted_by"]) for row in rows(tmp_path / "out/counts.csv")]
    assert counts == [("100", "6", "sheet"), ("6", "6", "model")]
    sheet = openpyxl.load_workbook(tmp_path / "out/results.xlsx")["Samples"]
    assert (sheet["A3"].value, sheet["A3"].data_type, sheet["B2"].value) == ("=treated", "s", 1.3e6)
    before = (tmp_path / "out/samples.csv").read_bytes()
    api.count(tmp_path / "in", tmp_path / "out", model, plates=tmp_path / "s.csv")
    assert (tmp_path / "out/samples.csv").read_bytes() == before
