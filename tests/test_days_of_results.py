"""A results folder over several days: images are known by their content, sheets add up, and folders travel."""

import json
import ntpath
import os
import posixpath
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tifffile
from support import cells, cli, do, drawn_dish, ring_of, rows, save

from monai_multipath import api
from monai_multipath.apps.review import Change, Review
from monai_multipath.apps.review.uploads import keep_image
from monai_multipath.apps.review.workspace import Workspace
from monai_multipath.results.inputs import original_of
from monai_multipath.results.record import Entry
from monai_multipath.results.tables import without_folders
from monai_multipath.utils.errors import UserError
from monai_multipath.utils.files import write_bytes
from monai_multipath.utils.terminal import shell_word, shown_path

DATA = Path(__file__).parent / "data"
MODEL = DATA / "format-2/run"


def photo(path, count):
    return save(path, cells(count, (26, 26 * count))[0])


def sheet(path, *lines):
    path.write_text("\n".join(["image,sample,dilution,volume,count", *lines]))
    return path


def table(out, name, *columns):
    return {row[columns[0]]: row[columns[1]] for row in rows(out / f"{name}.csv")}


def counts(out):
    return table(out, "counts", "image", "count")


def cfu(out):
    return table(out, "samples", "sample", "cfu_per_ml")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def count(out):
    return lambda images, **options: api.count(images, out, MODEL, **options)


class Page:
    """What the server does with dropped files, without the browser."""

    def __init__(self, out):
        self.workspace = Workspace(out, (MODEL,))
        self.work, self.drops = self.workspace.work(next(iter(self.workspace.folders))), 0

    def drop(self, *files):
        self.drops, results, said = self.drops + 1, self.work.review.path, []
        results.mkdir(exist_ok=True)
        self.work.begin(str(MODEL), {})
        for file in files:
            if file.suffix == ".csv":
                said += self.work.add_sheet(file, f"{self.drops}/")
            else:
                kept = keep_image(Path(shutil.copy(file, results / file.name)), results)
                said += self.work.add_image(kept, file.name, f"{self.drops}/")
        return said

    def finish(self):
        self.work._jobs.submit(int).result()
        assert not self.work.status()["problems"]
        self.workspace.close()


def test_a_second_days_sheet_keeps_the_first_days_sample(tmp_path, out, count):
    count(photo(tmp_path / "ph/a.png", 2).parent, plates=sheet(tmp_path / "1.csv", "a,milk,1e-1,1,"))
    count(photo(tmp_path / "ph/b.png", 3).parent, plates=sheet(tmp_path / "2.csv", "b,water,1e-1,1,"))
    assert cfu(out) == {"milk": "20", "water": "30"} and not (out / "corrections.csv").exists()


@pytest.mark.parametrize("tuesday", [None, "IMG_0001,milk,1e-1,1,", "IMG_0001,water,1e-1,1,"])
def test_a_new_photo_under_an_old_name_is_added(tmp_path, out, count, tuesday):
    path = photo(tmp_path / "DCIM/IMG_0001.png", 2)
    count(path.parent, plates=sheet(tmp_path / "s.csv", "IMG_0001,milk,1e-1,1,"))
    for _ in range(2):
        count(photo(path, 3).parent, plates=tuesday and sheet(tmp_path / "s.csv", tuesday))
        assert counts(out) == {"IMG_0001.png": "2", "IMG_0001 (2).png": "3"}
        assert cfu(out) == {"milk": "20"} | ({"water": "30"} if "water" in str(tuesday) else {})
    assert ("was given before" in (out / "report.html").read_text()) == ("milk" in str(tuesday))


def test_dropped_sheets_bind_to_their_own_photos_or_ask(tmp_path, out):
    page = Page(out)
    for day, colonies in (("monday", 2), ("tuesday", 3)):
        page.drop(photo(tmp_path / day / "IMG.png", colonies), sheet(tmp_path / "s.csv", f"IMG.png,{day},1e-1,1,"))
    page.drop(photo(tmp_path / "friday/IMG.png", 4))
    with pytest.raises(UserError, match=r"Which photo .* IMG.png or IMG \(2\).png or IMG \(3\).png"):
        page.drop(sheet(tmp_path / "s.csv", "IMG.png,monday,1e-2,1,"))
    page.drop(sheet(tmp_path / "s.csv", "IMG.png,friday,1e-1,1,"))
    page.drop(sheet(tmp_path / "s.csv", "IMG.png,tuesday,1e-2,1,"))
    page.finish()
    assert cfu(out) == {"monday": "20", "tuesday": "300", "friday": "40"}


@pytest.mark.parametrize("route", ["page", "command"])
def test_a_sheet_replaces_the_lines_of_its_own_samples_only(tmp_path, out, count, route):
    folder = photo(tmp_path / "in/a.png", 2).parent
    count(photo(folder / "b.png", 4).parent)

    def give(*lines):
        if route == "command":
            count(folder, plates=sheet(tmp_path / "s.csv", *lines))
        else:
            (review := Review(out)).add_sheet(sheet(tmp_path / "s.csv", *lines))
            review.export()
        return cfu(out)

    assert give(",soil,1,1,120") == {"soil": "120"}
    assert give(",juice,1,1,50", "a,milk,1e-1,1,", "b,milk,1e-1,1,") == {"soil": "120", "juice": "50", "milk": "30"}
    assert give(",soil,1,1,210", "b,Milk,1e-1,1,") == {"soil": "210", "juice": "50", "Milk": "40"}
    assert give(",soil,1,1,120") == {"soil": "120", "juice": "50", "Milk": "40"}


def test_a_typed_count_outlasts_a_sheet_that_has_none(tmp_path, out, count):
    count(photo(tmp_path / "0.png", 2))
    do(Review(out), "sample", cells={"count": "77"})
    count(tmp_path / "0.png", plates=sheet(tmp_path / "s.csv", "0,milk,1,1,"))
    assert cfu(out) == {"milk": "77"}


def test_renamed_and_moved_photos_keep_their_corrections_lines_and_files(tmp_path, out, count):
    first, second = photo(tmp_path / "in/a.png", 2), photo(tmp_path / "in/b.png", 4)
    count(first.parent, plates=sheet(tmp_path / "s.csv", "b,milk,1e-1,1,"), rois=True)
    do(Review(out), "remove", "b.png", ids=[1])
    for old, new in ((first, tmp_path / "x"), (second, first), (tmp_path / "x", second)):
        old.rename(new)
    count(first.parent)
    assert counts(out) == {"a.png": "3", "b.png": "2"} and cfu(out) == {"milk": "30"}
    (tmp_path / "all").mkdir()
    count(first.parent.rename(tmp_path / "all/day").parent)
    assert counts(out) == {"day/a.png": "3", "day/b.png": "2"} and table(out, "plates", "image", "count") == {
        "day/a.png": "3"
    }
    files = [path.relative_to(out).as_posix() for kind in ("labels", "rois") for path in out.glob(f"{kind}/**/*.png.*")]
    assert sorted(files) == [f"{k}/day/{n}.png.{s}" for k, s in (("labels", "tif"), ("rois", "zip")) for n in "ab"]
    assert tifffile.imread(out / "labels/day/a.png.tif").max() == 3


def test_a_sheet_may_still_call_a_renamed_photo_by_its_old_name(tmp_path, out, count):
    path = photo(tmp_path / "in/a.png", 2)
    count(path.parent, plates=sheet(tmp_path / "s.csv", "a,milk,1e-1,1,"))
    path.rename(path.with_name("milk.png"))
    for dilution, expected in (("1e-1", "20"), ("1e-2", "200")):
        count(path.parent, plates=sheet(tmp_path / "s.csv", f"a,milk,{dilution},1,"))
        assert counts(out) == {"milk.png": "2"} and cfu(out) == {"milk": expected}


def test_a_copy_is_said_to_be_one(tmp_path, out, count):
    count(photo(tmp_path / "in/a.png", 2))
    count(photo(tmp_path / "in/b.png", 2))
    assert counts(out) == {"a.png": "2"} and "b.png: the same image as a.png" in (out / "notes.csv").read_text()
    count(tmp_path / "in")
    assert table(out, "counts", "image", "notes") == {"a.png": "", "b.png": "the same image as a.png"}
    assert "counted once" not in (out / "notes.csv").read_text()


def test_cfu_follows_a_correction_in_a_folder_of_the_first_format(tmp_path):
    review = Review(out := shutil.copytree(DATA / "results-1", tmp_path / "old"))
    do(review, "remove", "2.png", ids=[1])
    do(review, "add", "1.png", points=[(40, 58)])
    review.export()
    assert cfu(out) == {"milk": "1100"}
    for x in (10, 25, 40):  # The plate that was below the range is now within it, at a dilution that nothing tells.
        do(review, "draw", "0.png", points=[(x, 58), (x + 4, 58), (x + 4, 62), (x, 62)])
    review.export()
    assert cfu(out) == {"milk": ""} and "give the sheet again" in rows(out / "samples.csv")[0]["flags"]


def test_a_reviewed_folder_of_format_3_opens_whole_and_goes_on(tmp_path):
    out = shutil.copytree(DATA / "results-3-reviewed", tmp_path / "old")
    before, plates = cfu(out), [list(row.values())[:6] for row in rows(out / "plates.csv")]
    (review := Review(out)).export()
    assert cfu(out) == before and [list(row.values())[:6] for row in rows(out / "plates.csv")] == plates
    assert [row["count"] for row in rows(out / "counts.csv")] == ["1", "4", "5", "77", "TNTC", "3"]
    assert json.loads((out / "record/shared.json").read_text())["format_version"] == 3
    do(review, "undo", "1.png")
    assert do(review, "remove", "z.tif", ids=[1]) == 2 and review.result("0.png").counted.sum() == 1
    review.add_sheet(sheet(tmp_path / "s.csv", ",juice,1e-1,1,210"))
    api.count(out / "images", out, MODEL, precision="float32")
    assert cfu(out) == before | {"juice": "2100"} and tifffile.imread(out / "labels/z.tif.tif").max() == 2
    assert json.loads((out / "record/shared.json").read_text())["format_version"] == 5


def test_photos_that_wait_are_listed_and_then_counted(tmp_path, out, monkeypatch):
    page = Page(out)
    monkeypatch.setattr(page.work, "count_waiting", bool)
    page.drop(photo(tmp_path / "a.png", 2), photo(tmp_path / "b.png", 3), sheet(tmp_path / "s.csv", "b,milk,1,1,"))
    page.finish()
    assert counts(out) == {"a.png": "", "b.png": ""} and "Not counted yet" in rows(out / "counts.csv")[0]["error"]
    Page(out).finish()
    assert counts(out) == {"a.png": "2", "b.png": "3"} and cfu(out) == {"milk": "3"}


def test_the_page_goes_on_with_a_job_that_was_killed(tmp_path, out, count, monkeypatch):
    photo(tmp_path / "in/a.png", 2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(api.PredictionJob, "add", lambda *_: sys.exit())
        count(tmp_path / "in")
    Page(out).finish()
    assert counts(out) == {"a.png": "2"}


def test_an_image_that_is_removed_can_be_put_back(tmp_path, out, count):
    photo(tmp_path / "in/a.png", 2)
    count(photo(tmp_path / "in/b.png", 3).parent, plates=sheet(tmp_path / "s.csv", "b,milk,1,1,"))
    (review := Review(out)).apply(Change(action="discard", image="b.png"))
    count(tmp_path / "in")
    assert (
        counts(out) == {"a.png": "2"} and not (out / "samples.csv").exists() and not (out / "labels/b.png.tif").exists()
    )
    assert "b.png: removed by a person" in (out / "report.html").read_text()
    review.apply(Change(action="discard", image="b.png", on=False))
    review.export()
    assert cfu(out) == {"milk": "3"} and tifffile.imread(out / "labels/b.png.tif").max() == 3


@pytest.mark.slow
def test_a_finished_plate_is_measured_anew_for_another_dish(tmp_path, out):
    for name, colonies in (("a", 5), ("b", 6)):
        save(tmp_path / f"in/{name}.png", drawn_dish(ring_of(colonies)))
    api.count(tmp_path / "in", out)
    review = Review(out)
    row, column, *axes = review.result("a.png").layout.vessels[0].rim
    do(review, "rim", "a.png", rim=(row, column, *(0.99 * np.array(axes))))
    do(review, "draw", "a.png", points=[(195, 195), (205, 195), (205, 205), (195, 205)])
    do(review, "done", "a.png")
    review.export()
    before = [float(each["diameter"]) for each in rows(out / "objects.csv")]
    done, _ = api.count(tmp_path / "in", out, dish_mm=60)
    assert [float(each["diameter"]) * 1.5 for each in rows(out / "objects.csv")] == pytest.approx(before, rel=1e-4)
    assert (done["count"], bool(done["reviewed"])) == (6, True) and "other settings" not in done["flags"]


@pytest.mark.slow
def test_a_stacks_labels_and_tables_agree_under_any_setting(tmp_path, out, count):
    image = cells()[0]
    tifffile.imwrite(
        tmp_path / "z.tif", np.stack([image, image, image // 2 + 15]), imagej=True, metadata={"axes": "ZYX"}
    )

    def again(stack):
        (row,) = count(tmp_path / "z.tif", stack=stack)
        labels, objects = tifffile.imread(out / "labels/z.tif.tif"), rows(out / "objects.csv")
        assert [int(each["pixels"]) for each in objects] == np.bincount(labels.ravel())[1:].tolist()
        return row["count"], labels.ndim, bool(row["reviewed"]), round(float(objects[0]["mean_intensity"]), -1)

    for stack, ids in (("join", [1]), ("max", [1, 2])):
        assert again(stack)[:3] == (6, 3 if stack == "join" else 2, False)
        do(review := Review(out), "remove", "z.tif", ids=ids)
        do(review, "done", "z.tif")
    assert (
        again("max") == (4, 2, True, 180) and again("mean") == (4, 2, True, 150) and again("join")[:3] == (5, 3, True)
    )


def test_taking_done_back_lets_a_new_count_in(tmp_path, out, count):
    count(save(tmp_path / "0.png", cells()[0]))
    do(review := Review(out), "done")
    assert count(tmp_path / "0.png", diameter=200)[0]["count"] == 6
    do(review, "done", on=False)
    (row,) = count(tmp_path / "0.png", diameter=200)
    assert row["count"] == row["model_count"] != 6 and row["counted_by"] == "model"


@pytest.mark.parametrize("version", [1, 3, None])
def test_a_folder_works_without_its_hidden_files(tmp_path, out, count, version):
    if not version:
        count(DATA / "format-1/data/images")
    copy = shutil.copytree(
        DATA / f"results-{version}" if version else out, tmp_path / "copy", ignore=shutil.ignore_patterns(".*")
    )
    assert do(Review(copy), "remove", ids=[1]) == 6
    found = api.count(photo(tmp_path / "new.png", 3), copy, MODEL, **({"precision": "float32"} if version else {}))
    assert (found[0]["count"], found[-1]["count"]) == (6, 3)
    # Only today's format can tell, without that list, that nobody has changed its tables.
    assert rows(copy / ("counts.new.csv" if version else "counts.csv"))[0]["count"] == "6"


def test_a_folder_that_is_renamed_under_the_server_gives_a_sentence(tmp_path, out, count):
    count(photo(tmp_path / "0.png", 2))
    do(review := Review(out), "remove", ids=[1])
    out.rename(tmp_path / "other")
    for act in (review.export, lambda: do(review, "done")):
        with pytest.raises(UserError, match="moved, renamed or removed"):
            act()
    Review(tmp_path / "other").export()
    assert counts(tmp_path / "other") == {"0.png": "1"} and not out.exists()


@pytest.mark.parametrize("link", ["record/.partial-exported.json", "record/kept", "labels", ".written-0.log"])
def test_no_link_in_a_received_folder_leads_a_write_out_of_it(tmp_path, out, count, link):
    count(photo(tmp_path / "0.png", 2))
    (outside := tmp_path / "outside").mkdir()
    (outside / "mine").write_text("mine")
    shutil.rmtree(out / link, ignore_errors=True)
    (out / link).symlink_to(outside / "mine" if "." in link else outside)
    try:
        do(review := Review(out), "remove", ids=[1])
        review.export()
    except UserError as error:
        assert link in str(error) and "partial" not in link
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"mine": "mine"}


def test_a_pipe_in_an_images_place_is_not_waited_for(tmp_path, out, count):
    count(path := photo(tmp_path / "0.png", 2))
    path.unlink()
    os.mkfifo(path)
    assert do(Review(out), "add", points=[(26, 3)]) == 3


def test_files_that_are_sent_on_name_no_folder_above_the_inputs(tmp_path, out):
    photo(tmp_path / "in/day/a.png", 2)
    (tmp_path / "in/torn.png").write_text("no image")
    (tmp_path / "r.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [[(0, 0), (50, 0), (50, 25)]]}))
    assert "torn.png" in cli(
        "count", tmp_path / "in", "--model", MODEL, "--out", out, "--regions", tmp_path / "r.geojson"
    )
    assert [each["path"] for each in json.loads((out / "run.json").read_text())["inputs"]] == ["day/a.png", "torn.png"]
    for name in ("run.json", "report.html", "counts.csv"):
        assert tmp_path.name not in (out / name).read_text() and str(DATA) not in (out / name).read_text()


def test_notes_and_an_unconfirmed_zero_reach_every_table_and_the_terminal(tmp_path, out, count, capsys):
    save(tmp_path / "in/0.png", np.full((26, 52), 30, np.uint8))
    photo(tmp_path / "in/0_masks.png", 2)
    (tmp_path / "s.csv").write_text("image,sample,dilution,volume,operator\n0,milk,1,1,Ann\n")

    def told():
        book = openpyxl.load_workbook(out / "results.xlsx")
        texts = {name: (out / name).read_text() for name in ("report.html", "run.json", "notes.csv")}
        texts |= {"terminal": capsys.readouterr().out, "workbook": str([list(each.values) for each in book])}
        return texts, [rows(out / f"{name}.csv")[0]["flags"] for name in ("counts", "samples", "plates")]

    count(tmp_path / "in", plates=tmp_path / "s.csv")
    texts, flags = told()
    assert all(word in text for text in texts.values() for word in ("0_masks.png", "operator", "nothing found"))
    assert all("nothing found" in flag for flag in flags)
    do(Review(out), "done")
    count(tmp_path / "in")
    texts, flags = told()
    assert all("nothing found" not in text for text in [*texts.values(), *flags])


def test_an_error_names_no_folder_on_either_system():
    entry = Entry(name="a.png", position=0, path=r"C:\Ann\a.png")
    assert without_folders(r"Cannot read C:\Ann\a.png: it is torn.", entry) == "Cannot read a.png: it is torn."
    assert without_folders("A region in /home/Ann B/r.zip lies outside.", entry) == "A region in r.zip lies outside."


def test_windows_paths(tmp_path, out, count, monkeypatch):
    assert shell_word(r"C:\My results", ntpath) == r'"C:\My results"' and shell_word(r"D:\out", ntpath) == r"D:\out"
    assert shell_word("my results", posixpath) == "'my results'"
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: r"C:\Users\Ann")
        assert [shown_path(path, ntpath) for path in (r"D:\out", r"c:\Users\Ann\out")] == [r"D:\out", "out"]
    count(photo(out / "images/0.png", 2))
    entry = Review(out).current.stored["0.png"].model_copy(update={"path": ntpath.join("D:\\out", "images", "0.png")})
    assert original_of(entry, out).path == out / "images/0.png"


def test_a_file_that_is_being_read_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "Access is denied")] * 3

    def as_on_windows(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_bytes(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
