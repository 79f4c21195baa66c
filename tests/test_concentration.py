"""Dilutions, sheets and CFU/mL."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_multipath.core.errors import UserError
from monai_multipath.plates.concentration import PlateCount, concentration
from monai_multipath.plates.dilutions import parse_dilution
from monai_multipath.plates.sheet import Plating, read_sheet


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
        ([(4, 1e-1), (0, 1e-2)], "3.6e1 (estimated)"),
        ([(330, 1e-1), (9, 1e-2)], "3.1e3 (estimated)"),
        ([(0, 1e-1), (0, 1e-2)], "less than 1.0e1"),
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
