"""Sheets of plates as people lay them out: merged cells, ditto marks, struck-out lines, units and headings."""

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font

from monai_multipath.apps.colonies.cfu.sheet import read_sheet
from monai_multipath.utils.errors import UserError

LINES = [
    ["Sample", "Dilution", "Volume", "Unit", "Count"],
    ["milk", 0.1, 2, "µL", 120],
    ["milk", 0.01, 2, "µL", 12],
    ["water", 0.1, 2, "µL", 30],
]


@pytest.fixture
def page():
    page = openpyxl.Workbook().active
    for line in LINES:
        page.append(line)
    return page


@pytest.fixture
def read(tmp_path):
    def read(content):
        if isinstance(content, str):
            (tmp_path / "s.csv").write_text(content, encoding="utf-8")
            return read_sheet(tmp_path / "s.csv", ["a.jpg", "b.jpg"])
        content.parent.save(tmp_path / "s.xlsx")
        return read_sheet(tmp_path / "s.xlsx", [])

    return read


def test_merged_cells_apply_to_all_their_rows(page, read):
    clean = read(page)
    for span in ("A2:A3", "C2:C4", "D2:D9"):
        page.merge_cells(span)
    assert read(page) == clean and [line.millilitres for line in clean] == [0.002] * 3


def test_a_merged_count_may_be_a_sum(page, read):
    page.merge_cells("E2:E3")
    with pytest.raises(UserError, match="line 3: the count is merged"):
        read(page)


def test_units_under_a_heading_that_spans_two_columns_are_not_passed_over(page, read):
    page.merge_cells("C1:D1")
    with pytest.raises(UserError, match=r"column number 4 .* holds units"):
        read(page)


def test_what_is_struck_out_is_left_out(page, read):
    for cell in page[3]:
        cell.font = Font(strike=True)
    page["E2"] = CellRichText(TextBlock(InlineFont(strike=True), "120"), " 210")
    page["B2"] = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "-2"))
    sheet = read(page)
    assert [(line.count, line.dilution) for line in sheet] == [(210, 0.01), (30, 0.1)]
    assert list(map(str, sheet.notes)) == ["left out the struck-out line 3 of s.xlsx"]
    page["E4"].font = Font(strike=True)
    with pytest.raises(UserError, match="line 4: the count is struck out"):
        read(page)


def test_what_is_hidden_is_refused(page, read):
    page.row_dimensions[3].hidden = True
    with pytest.raises(UserError, match="line 3: it is hidden"):
        read(page)
    page.column_dimensions["E"].hidden = True
    with pytest.raises(UserError, match="the column 'Count' is hidden"):
        read(page)


@pytest.mark.parametrize("mark", ['""""', "''", "〃", "”", "-//-", "ditto", "Same as above"])
def test_a_ditto_mark_repeats_the_cell_above(read, mark):
    header = "image,sample,dilution,volume\n"
    assert read(f"{header}a,milk,1,2 uL\nb,{mark},{mark},{mark}") == read(f"{header}a,milk,1,2 uL\nb,milk,1,2 uL")
    with pytest.raises(UserError, match="line 2: the sample is the ditto mark"):
        read(f"{header}a,{mark},1,1")


def test_two_bare_ditto_marks_do_not_make_one_line_of_two(read):
    with pytest.raises(UserError, match="line 3: a quote"):
        read('count,sample,dilution,volume\n200,milk,1,1\n20,",0.1,1\n2,",0.01,1\n')


def test_full_width_numbers_and_units(read):
    wide = "".join(letter if letter == "," else chr(0xFEE0 + ord(letter)) for letter in "0.01,2.5,uL,12")
    header = "sample,dilution,volume,unit,count\ns,"
    assert read(header + wide) == read(header + "0.01,2.5,uL,12")


@pytest.mark.parametrize("unit", ["microL", "micro-litre", "Mikroliter", "µl.", "(uL)"])
def test_microlitres_in_any_spelling(read, unit):
    assert read(f"image,sample,dilution,volume,unit\na,s,1,2,{unit}")[0].millilitres == 0.002


@pytest.mark.parametrize(
    ("heading", "first", "second", "cause"),
    [
        ("volume,unit", "2,µL", "2,", "has no unit, while other lines give one"),
        ("volume (mL),unit", "2,µL", "2,", "has no unit, while other lines give one"),
        ("volume", "2 µL", "2", "has no unit, while other lines give one"),
        ("volume,unit", "2,mL", "2,nL", "the unit 'nL' is not known"),
        ("volume,unit", "2,mL", "2,drops", "the unit 'drops' is not known"),
        ("volume,unit", "2,mL", "2 uL,mL", "contradicts the unit"),
    ],
)
def test_an_unclear_unit_is_refused(read, heading, first, second, cause):
    with pytest.raises(UserError, match=f"line 3: .*{cause}"):
        read(f"image,sample,dilution,{heading}\na,s,1,{first}\nb,s,1,{second}\n")


@pytest.mark.parametrize("heading", ["Counts", "CFU", "Colonies counted", "No. of colonies", "CFU/plate"])
def test_each_column_is_applied_or_named(read, heading):
    sheet = read(
        f"Sample,Biological replicate,Technical replicate,Dilution,Volume,{heading},CFU/mL,Empty\ns,2,1,1,1/3,87,261,"
    )
    assert (sheet[0].count, sheet[0].replicate, sheet[0].millilitres) == (87, "2", 1 / 3)
    assert list(map(str, sheet.notes)) == ["did not use the columns 'Technical replicate', 'CFU/mL' of s.csv"]


@pytest.mark.parametrize("factor", ["1000", "10^3", "10³", "1.00E+03", "1e-3", "1:1000"])
def test_a_dilution_factor_stands_for_the_dilution_or_must_agree_with_it(read, factor):
    assert read(f"image,sample,volume,Dilution factor\na,s,1,{factor}")[0].dilution == 1e-3
    assert read(f"image,sample,volume,Dilution,Dilution factor\na,s,1,10^-3,{factor}")[0].dilution == 1e-3
    with pytest.raises(UserError, match=r"line 2: the dilution '1' and the dilution factor .* differ"):
        read(f"image,sample,volume,Dilution,Dilution factor\na,s,1,1,{factor}")
