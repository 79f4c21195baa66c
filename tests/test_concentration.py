"""Dilutions, sheets and CFU/mL."""

import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_multipath.apps.colonies.cfu.concentration import PlateCount, concentration
from monai_multipath.apps.colonies.cfu.dilutions import parse_dilution
from monai_multipath.apps.colonies.cfu.sheet import Plating, read_sheet
from monai_multipath.utils.errors import UserError


@given(
    st.integers(1, 9),
    st.sampled_from(["1e-{n}", "1,00E-0{n}", "10^-{n}", "10^(-{n})", "10-{n}", "-{n}", "1 x 10^-{n}", "1:{whole}",
                     "1/{whole:,}", "1 in {whole}", "{whole}x", "0.{zeros}1", "0,{zeros}1", "10⁻{raised}"]),
)  # fmt: skip
def test_dilutions_as_people_write_them(n, form):
    written = form.format(n=n, whole=10**n, zeros="0" * (n - 1), raised="⁰¹²³⁴⁵⁶⁷⁸⁹"[n])
    assert parse_dilution(written) == pytest.approx(10**-n, rel=1e-9)


@pytest.mark.parametrize(
    "written", ["1000", "3", "0", "10e-3", "1,000", "1.000", "1:9", "10^3", "10-Mar", "0.736111111", "1:0"]
)
def test_ambiguous_dilutions_are_refused(written):
    with pytest.raises(UserError, match="ambiguous"):
        parse_dilution(written)


@pytest.mark.parametrize(
    ("plates", "expected"),
    [
        ([(135, 1e-2), (14, 1e-3)], "1.4e4"),
        ([(125, 1e-2), (900, 1e-1), (9, 1e-3)], "1.3e4"),
        ([(4, 1e-1), (0, 1e-2)], "36 (estimated)"),
        ([(330, 1e-1), (9, 1e-2)], "3.1e3 (estimated)"),
        ([(0, 1e-1), (0, 1e-2)], "less than 10"),
        ([(900, 1e-1), (301, 1e-2)], "too numerous to count (more than 3.0e4)"),
        ([(12, 1e-1, True)], "too numerous to count (more than 3.0e3)"),
        ([(12, 1e-1, True), (250, 1e-3)], "2.5e5"),
    ],
)
def test_results(plates, expected):
    assert str(concentration([PlateCount(*plate) for plate in plates])) == expected


def test_the_interval_is_exact_poisson_and_the_range_is_a_setting():
    result = concentration([PlateCount(10, 0.1)])
    assert (result.low, result.value, result.high) == (48, 100, 180)  # Tables give 4.80 to 18.39 for 10.
    assert concentration([PlateCount(10, 0.1)], (30, 300)).qualifier == "estimated"


@pytest.mark.parametrize(
    "content",
    [
        b"image,sample,dilution,volume\na.jpg,Milk 1,1e-3,0.1\n",
        "\ufeffsep=;\r\nRun 7\r\n\r\nImage;Sample;Dilution;Volume (mL)\r\nA.JPG ;Milk 1;0,001;0,1\r\n;;;\r\n".encode(),
        "Sample\tFile name\tVolume (µL)\tDilution\r\nMilk 1\ta\t100\t1:1000\r\n".encode("utf-16"),
        'photo,sample,dilution,volume\n"a.jpg","Milk 1","0,001",100 µl\n'.encode("cp1252"),
    ],
)
def test_sheets_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "s.csv").write_bytes(content)
    assert read_sheet(tmp_path / "s.csv", ["a.jpg", "b.jpg"]) == [Plating("a.jpg", "Milk 1", 1e-3, 0.1)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.jpg,s,1000,1", "ambiguous"),
        ("b.jpg,s,1e-2,100", "ambiguous"),
        ("b.jpg,s,0,001,1", "more cells"),
        ("b.jpg,s,,1", "dilution is missing"),
        ("c.jpg,s,1,1", "none of the photos"),
        ("a,s,1,1", "twice"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, cause):
    (tmp_path / "s.csv").write_text(f"image,sample,dilution,volume\na.jpg,s,1,1\n{line}\n")
    with pytest.raises(UserError, match=f"line 3: .*{cause}"):
        read_sheet(tmp_path / "s.csv", ["a.jpg", "b.jpg"])


def plating(tmp_path, headings, cells):
    (tmp_path / "s.csv").write_text(f"image;sample;{headings}\na.jpg;s;{cells}\n", encoding="utf-8")
    (found,) = read_sheet(tmp_path / "s.csv", ["a.jpg"])
    return found


@pytest.mark.parametrize(
    ("heading", "cell", "millilitres"),
    [
        *(
            (f"Volume {unit}", "2", 0.002)
            for unit in ("(μL)", "(µL/plate)", "(microliters)", "(mcl)", "[uL per plate]")
        ),
        *((heading, "2", 0.002) for heading in ("volume_ul", "VolumeµL", "Vol. in µl", "VOLUME (ΜL)", "Volume/µL")),
        ("Volume plated (millilitres)", "100", 100),
        ("Volume (mL)", "100 microlitres", 0.1),
        ("Volume;Unit", "2;µL", 0.002),
        ("Volume (µL);Unit", "2;CFU/mL", 0.002),
        ("Volume (L);Volume (mL)", "0,002;2", 2),
    ],
)
def test_a_volumes_unit_is_read_wherever_it_stands(tmp_path, heading, cell, millilitres):
    assert plating(tmp_path, f"dilution;{heading}", f"1;{cell}").millilitres == pytest.approx(millilitres)


@pytest.mark.parametrize(
    ("note", "cell", "dilution"),
    [
        *((note, "1", 0.1) for note in ("(10^-x)", "(10⁻ˣ)", "(log10)", "(-log)", "log10")),
        ("(10^-x)", "0", 1),
        ("(10^x)", "-3", 1e-3),
        ("(10^-x)", "10^-3", 1e-3),
        ("(%)", "1", 0.01),
        ("%", "0,1", 1e-3),
        ("(%)", "10%", 0.1),
        ("(1:x)", "1000", 1e-3),
        ("factor (fold)", "20", 0.05),
    ],
)
def test_a_dilutions_heading_says_what_its_numbers_are(tmp_path, note, cell, dilution):
    assert plating(tmp_path, f"Dilution {note};volume", f"{cell};1").dilution == pytest.approx(dilution)


@pytest.mark.parametrize(
    ("headings", "cells", "cause"),
    [
        ("dilution;Volume (nL)", "1;1", "line 1: the heading 'Volume .nL.' is not understood"),
        ("dilution;Volume (100 µL)", "1;1", "line 1: .*not understood"),
        ("dilution;Volume (mL) x 10", "1;1", "line 1: .*not understood"),
        ("dilution;Volume (?L)", "1;1", "line 1: .*not understood"),
        ("Dilution (log2);volume", "1;1", "line 1: .*not understood"),
        ("Dilution (x 10^-3);volume", "1;1", "line 1: .*not understood"),
        ("Dilution (log10);volume", "0,001;1", "line 2: .*ambiguous"),
        ("Dilution (log10);volume", "100;1", "line 2: .*ambiguous"),
        ("Dilution (1:x);volume", "0,1;1", "line 2: .*ambiguous"),
    ],
)
def test_a_heading_is_never_half_read(tmp_path, headings, cells, cause):
    with pytest.raises(UserError, match=cause):
        plating(tmp_path, headings, cells)


@pytest.mark.parametrize("ratio", [2, 4, 5, 10, 20, 25, 40, 50, 100, 200, 500, 1000])
@pytest.mark.parametrize("form", [".9f", ".17f", ".4f", ".2E"])
def test_a_ratio_that_was_saved_as_a_time_is_refused(ratio, form):
    with pytest.raises(UserError, match="time or date"):
        parse_dilution(format((60 + ratio) / 1440, form))


@pytest.mark.parametrize("written", ["0.5", "0.25", "0.2", "0.125", "0.100", "0.0625", "0.05", "0.04", "0.333333"])
def test_ordinary_decimals_are_not_taken_for_times(written):
    assert parse_dilution(written) == float(written)


@pytest.mark.parametrize("other", ["milk 1", "Milk1", "MILK_1"])
def test_one_sample_in_two_spellings_is_named(tmp_path, other):
    (tmp_path / "s.csv").write_text(f"image,sample,dilution,volume\na,Milk 1,1,1\nb,Milk 11,1,1\nc,{other},1,1\n")
    with pytest.raises(UserError, match=f"line 4: the sample '{other}' is nearly 'Milk 1'"):
        read_sheet(tmp_path / "s.csv", ["a.jpg", "b.jpg", "c.jpg"])


def workbook_plating(tmp_path, dilution, number_format, heading="Dilution"):
    book = openpyxl.Workbook()
    book.active.append(["Image", "Sample", heading, "Volume (µL)"])
    book.active.append([7, "ΔrecA", dilution, 100])
    book.active["C2"].number_format = number_format
    book.save(tmp_path / "s.xlsx")
    return read_sheet(tmp_path / "s.xlsx", ["7.jpg"])


@pytest.mark.parametrize(
    ("cell", "number_format", "heading", "dilution"),
    [
        (1e-5, "0.00", "Dilution", 1e-5),
        (1e-3, "0.00E+00", "Dilution", 1e-3),
        ("1:1000", "@", "Dilution", 1e-3),
        (datetime.time(1, 2), "h:mm", "Dilution", 0.5),
        (datetime.timedelta(minutes=80), "[h]:mm:ss", "Dilution", 0.05),
        (0.1, "0%", "Dilution", 0.1),
        (0.1, "0%", "Dilution (%)", 0.1),
        (0.1, "# ?/??", "Dilution", 0.1),
        (1, '"10^-"0', "Dilution", 0.1),
    ],
)
def test_a_workbooks_cell_means_what_it_shows(tmp_path, cell, number_format, heading, dilution):
    expected = Plating("7.jpg", "ΔrecA", pytest.approx(dilution), 0.1)
    assert workbook_plating(tmp_path, cell, number_format, heading) == [expected]


@pytest.mark.parametrize(
    ("cell", "number_format", "cause"),
    [
        (datetime.datetime(2024, 10, 3), "d-mmm", "time or date"),
        (160 / 1440, "General", "time or date"),
        (datetime.time(2, 40), "h:mm", "ambiguous"),
        ("=1/10", "General", "formula without a result"),
        ("#DIV/0!", "General", "spreadsheet's error"),
    ],
)
def test_a_workbooks_unclear_cell_is_named(tmp_path, cell, number_format, cause):
    with pytest.raises(UserError, match=f"sheet 'Sheet', line 2: .*{cause}"):
        workbook_plating(tmp_path, cell, number_format)
