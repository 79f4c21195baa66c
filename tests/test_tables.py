"""Decoding, headings, quotes and workbooks, for every kind of table."""

import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_multipath.io.tables import workbook_reader as workbooks
from monai_multipath.io.tables.reading import IMAGE_COLUMN, read_table, read_text
from monai_multipath.utils.errors import UserError

COLUMNS = {"image": IMAGE_COLUMN, "x": ("x",), "width": ("width",), "count": ("count", "cfu")}


def cells(path):
    table = read_table(path, COLUMNS, lambda found: "image" in found and len(found) > 1, "an image and more")
    return [row.cells for row in table.rows]


def csv_cells(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return cells(tmp_path / "t.csv")


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def edit_workbook(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


@given(st.text("aμΔµé漢,\n", max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_something_else(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    path.write_bytes(f"a{text}".encode(encoding))
    assert read_text(path) == f"a{text}"


@pytest.mark.parametrize(("text", "encoding"), [("Käse – 5 µL", "cp1252"), ("", "utf-8"), ("", "utf-8-sig")])
def test_windows_text_and_empty_files_are_read_quietly(tmp_path, caplog, text, encoding):
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.txt") == text and not caplog.records


@pytest.mark.parametrize("heading", ["X (px)", "x [pixels]", "x_px", "X in pixels", "X:", '"X\n(px)"'])
def test_a_note_that_changes_nothing_is_accepted(tmp_path, heading):
    assert csv_cells(tmp_path, f"Image (file name),{heading},X (µm),x_error\na,4,2,1\n") == [{"image": "a", "x": "4"}]


@pytest.mark.parametrize(
    "headings",
    ["X (µm)", "x_um", "X %", "X (px) / 2", "x,Width (mm)", "x,width_mm", "Count (x1000)", "CFU/mL", "Count (log10)"],
)
def test_any_other_note_is_refused_also_in_an_optional_column(tmp_path, headings):
    with pytest.raises(UserError, match=r"line 2: the heading .* is not understood"):
        csv_cells(tmp_path, f"Title\nimage,{headings}\na,4\n")


@pytest.mark.parametrize(
    "rest",
    [
        'b,2,"odd\nc,3,\n',
        'b,2,"odd',
        '"b,2,\nc,3,\n',
        'b,2,"odd\nc,3,"also odd"\nd,4,\n',
        'b,2,"\nc,3,"\n',
        pytest.param('b,2,"odd\n' + "c,3,\n" * 30_000, id="long"),
    ],
)
def test_an_unclosed_quote_is_named_where_it_opens(tmp_path, rest):
    with pytest.raises(UserError, match=r"line 3: a quote .* is not closed"):
        csv_cells(tmp_path, f"image,x,note\na,1,\n{rest}")


def test_an_unclosed_quote_that_hides_the_header_is_named(tmp_path):
    with pytest.raises(UserError, match="line 1: a quote"):
        csv_cells(tmp_path, '"Run 7\nimage,x\na,1\n')


def test_closed_quotes_may_hold_line_breaks_and_delimiters(tmp_path):
    text = '"image";"x";"note"\r\n"a;b";"1";"two\r\nlines; ""really"""\r\n"c" ;2;5" dish'
    assert csv_cells(tmp_path, text) == [{"image": "a;b", "x": "1"}, {"image": "c", "x": "2"}]


def test_a_workbooks_table_is_found_on_the_one_visible_sheet_that_has_it(tmp_path):
    table = [["Run 7"], [], [None, "Image", "X"], [None, "a", 1.234, "a remark"]]
    path = write_workbook(tmp_path / "t.xlsx", notes=[["Read me"]], template=table[:3], hidden=table, data=table)
    edit_workbook(path, b'<dimension ref="A1:D4"', b'<dimension ref="A1:A1"')
    assert cells(path) == [{"image": "a", "x": "1.234"}]
    with pytest.raises(UserError, match="sheets monday and tuesday"):
        cells(write_workbook(path, monday=table, tuesday=table))


def test_a_formula_gives_its_saved_result(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", data=[["image", "x", "width"], ["a", "=6*7", "=T(1)"]])
    edit_workbook(path, b"<f>6*7</f><v />", b"<f>6*7</f><v>42</v>")
    edit_workbook(path, b"><f>T(1)", b' t="str"><f>T(1)')
    assert cells(path) == [{"image": "a", "x": "42", "width": ""}]


def test_a_workbook_that_is_too_large_or_damaged_is_refused(tmp_path, monkeypatch):
    path = write_workbook(tmp_path / "t.xlsx", data=[["image", "x"], *[["a", 1]] * 50])
    monkeypatch.setattr(workbooks, "CELL_LIMIT", 100)
    with pytest.raises(UserError, match="over 100 cells"):
        cells(path)
    edit_workbook(path, b"<sheetData>", b"<sheetData><")
    with pytest.raises(UserError, match="damaged"):
        cells(path)
    edit_workbook(path, b'<row r="1">', b" " * workbooks.UNPACKED_LIMIT)
    with pytest.raises(UserError, match="unpacks to over"):
        cells(path)
    path.write_text("image,x\na,1\n")
    with pytest.raises(UserError, match="no workbook"):
        cells(path)
