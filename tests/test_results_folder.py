"""A results folder is a record: jobs add to it, and nothing that is done or that a person changed is lost."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest
import tifffile
from support import cells, cli, rows, save, start, write_cells

from monai_multipath import Predictor, __version__, api
from monai_multipath.core.settings import Settings, Thresholds
from monai_multipath.utils.files import sha256_of

pytestmark = pytest.mark.slow


def image(count):
    return cells(count, (26, 26 * count))[0]


def write(folder, **counts):
    for name, count in counts.items():
        save(folder / f"{name}.png", image(count))
    return folder


def counts(out, name="counts.csv"):
    return {row["image"]: row["count"] and int(row["count"]) for row in rows(out / name)}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def watch(monkeypatch):
    """Lists the widths of the images that get to the network, and runs ``actions[n]`` at the n-th."""
    maps, seen, actions = Predictor.maps, [], {}
    monkeypatch.setattr(Predictor, "concurrency", 1)

    def watched(self, prepared, *more):
        seen.append(prepared.picture.shape[1] // 26)
        actions.get(len(seen), lambda: None)()
        return maps(self, prepared, *more)

    monkeypatch.setattr(Predictor, "maps", watched)
    return seen, actions


def test_a_second_job_adds_to_the_first(tmp_path, out, model):
    api.predict(write(tmp_path / "monday", a=1, b=2), model, out, rois=True)
    assert [row["count"] for row in api.predict(write(tmp_path / "tuesday", c=3), model, out)] == [1, 2, 3]
    assert counts(out) == {"a.png": 1, "b.png": 2, "c.png": 3} and len(rows(out / "objects.csv")) == 6
    assert (out / "rois/a.png.zip").is_file() and (out / "report.html").read_text().count("<figure") == 3


def test_another_image_of_the_same_name_is_kept_beside_the_first(tmp_path, out, model, watch):
    for day, count in (("monday", 1), ("tuesday", 2), ("monday", 1), ("tuesday", 2)):
        api.predict(write(tmp_path / day, a=count), model, out)
    assert counts(out) == {"a.png": 1, "tuesday/a.png": 2} and watch[0] == [1, 2]
    assert tifffile.imread(out / "labels/tuesday/a.png.tif").max() == 2


def test_an_image_is_known_again_when_it_is_moved_and_stays_when_its_file_is_replaced(tmp_path, out, model, watch):
    api.predict(write(tmp_path / "in/day", a=1, b=2).parent, model, out)
    api.predict(tmp_path / "in/day/a.png", model, out)
    moved = shutil.move(tmp_path / "in", tmp_path / "moved")
    api.predict(moved, model, out)
    api.predict(write(moved / "day", b=3).parent, model, out)
    assert counts(out) == {"day/a.png": 1, "day/b.png": 2, "day/b (2).png": 3} and watch[0] == [1, 2, 3]


def test_a_job_that_fails_loses_nothing(tmp_path, out, model):
    folder = write(tmp_path / "in", a=1, b=2)
    api.predict(folder, model, out)
    columns = list(rows(out / "counts.csv")[0])
    for name in ("b.png", "c.png"):
        (folder / name).write_text("damaged")
    assert "c.png" in cli("predict", folder, "--model", model, "--out", out)
    assert counts(out) == {"a.png": 1, "b.png": 2, "c.png": ""} and (out / "labels/b.png.tif").is_file()
    assert [bool(row["error"]) for row in rows(out / "counts.csv")] == [False, True, True]
    assert "c.png" in cli("predict", folder / "c.png", "--model", model, "--out", tmp_path / "only bad")
    assert list(rows(tmp_path / "only bad/counts.csv")[0]) == columns
    headers = [(each / "objects.csv").read_text().splitlines()[0] for each in (out, tmp_path / "only bad")]
    assert headers[0] == f"{headers[1]},mean_intensity_1,min_intensity_1,max_intensity_1"
    (folder / "c.png").unlink()
    assert cli("predict", write(folder, b=2), "--model", model, "--out", out) == 0
    assert [(row["image"], row["error"]) for row in rows(out / "counts.csv")] == [("a.png", ""), ("b.png", "")]


def test_other_settings_must_cover_the_folder(tmp_path, out, model):
    folder = write(tmp_path / "in", a=1, b=2)
    api.predict(folder, model, out, rois=True)
    before, other = files(out), shutil.copytree(model, tmp_path / "other")
    Settings.load(other).model_copy(update={"thresholds": Thresholds(min_size=10**4)}).save(other)
    changes = {
        "flips was False and is now True": ("--model", model, "--flips"),
        "the model was run and is now nuclei": ("--model", "nuclei"),
        "the model's thresholds was": ("--model", other),
    }
    for cause, words in changes.items():
        message = cli("predict", folder / "a.png", "--out", out, *words)
        assert cause in message and "b.png" in message and files(out) == before
    api.predict(folder, other, out)
    assert counts(out) == {"a.png": 0, "b.png": 0} and not list(out.glob("rois/*.zip"))


def test_ctrl_c_keeps_what_is_done_and_the_same_command_goes_on(tmp_path, out, model, watch):
    seen, actions = watch
    folder, actions[3] = write(tmp_path / "in", a=1, b=2, c=3, d=4), interrupt
    with pytest.raises(KeyboardInterrupt):
        api.predict(folder, model, out)
    assert counts(out) == {"a.png": 1, "b.png": 2, "c.png": "", "d.png": ""}
    api.predict(folder, model, out)
    api.predict(folder, model, tmp_path / "unbroken")
    assert seen[:5] == [1, 2, 3, 3, 4]
    assert all(rows(out / name) == rows(tmp_path / "unbroken" / name) for name in ("counts.csv", "objects.csv"))


def test_results_of_an_earlier_model_are_flagged_until_all_are_made_again(tmp_path, out, model, watch):
    folder, watch[1][4] = write(tmp_path / "in", a=1, b=2), interrupt
    api.predict(folder, model, out)
    with pytest.raises(KeyboardInterrupt):
        api.predict(folder, model, out, flips=True)
    assert ["other settings" in row["flags"] for row in rows(out / "counts.csv")] == [False, True]
    assert [row["flags"] for row in api.predict(folder, model, out, flips=True)] == ["", ""]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_keeps_what_is_done(tmp_path, out, model, watch, stop):
    folder = write(tmp_path / "in", **{f"{number:03}": 2 for number in range(150)})
    process = start("-m", "monai_multipath.cli", "predict", folder, "--model", model, "--out", out)
    while len(list(out.glob("record/[0-9a-f]*.jsonl"))) < 5:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=120)[0]
    done = len(list(out.glob("record/[0-9a-f]*.jsonl")))
    assert {row["count"] for row in api.predict(folder, model, out)} == {2}
    assert 5 <= done < 150 and len(watch[0]) == 150 - done and len(list(out.glob("labels/*.tif"))) == 150


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_an_image_that_outgrows_memory_fails_alone(tmp_path, out, model, watch, error):
    def fail():
        raise error

    watch[1][2] = fail
    assert "b.png: it needs more memory" in cli(
        "predict", write(tmp_path / "in", a=1, b=2, c=3), "--model", model, "--out", out
    )
    assert counts(out) == {"a.png": 1, "b.png": "", "c.png": 3}


def test_the_longest_file_names_get_their_results(tmp_path, out, model):
    names = {"é" * 124 + "a": 1, "é" * 124 + "b": 2}
    api.predict(write(tmp_path / "in", **names), model, out, rois=True, geojson=True)
    assert counts(out) == {f"{name}.png": count for name, count in names.items()}
    assert sorted(tifffile.imread(path).max() for path in out.glob("labels/*.tif")) == [1, 2]


@pytest.mark.parametrize("during", [False, True])
def test_what_a_person_changed_stays_as_it_is(tmp_path, out, model, watch, capsys, during):
    folder = write(tmp_path / "in", a=1, b=2)
    api.predict(folder, model, out, rois=True)
    theirs = [out / name for name in ("counts.csv", "rois/b.png.zip", "labels/b.png.tif", "notes.txt")]

    def edit():
        for path in theirs:
            path.write_text("mine")

    if during:
        watch[1][3] = edit
    else:
        edit()
    api.predict(write(folder, c=3), model, out, flips=True)
    assert all(path.read_text() == "mine" for path in theirs) and not (out / "rois/a.png.zip").exists()
    assert counts(out, "counts.new.csv") == {"a.png": 1, "b.png": 2, "c.png": 3}
    assert "the new one is counts.new.csv" in capsys.readouterr().out


def test_a_table_that_is_open_in_excel_loses_no_work(tmp_path, out, model, watch, monkeypatch):
    api.predict(write(tmp_path / "in", a=1), model, out)
    replace = Path.replace

    def locked(path, target):
        if target.name == "counts.csv":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        api.predict(write(tmp_path / "in", b=2), model, out)
    assert counts(out) == {"a.png": 1} and counts(out, "counts.new.csv") == {"a.png": 1, "b.png": 2}
    api.predict(tmp_path / "in", model, out)
    assert counts(out) == {"a.png": 1, "b.png": 2} and not (out / "counts.new.csv").exists() and watch[0] == [1, 2]


@pytest.mark.parametrize("gone", [".", "record"])
def test_a_folder_that_vanishes_is_an_error(tmp_path, out, model, watch, gone):
    watch[1][2] = lambda: shutil.rmtree(out / gone)
    assert "removed while the job ran" in cli(
        "predict", write(tmp_path / "in", a=1, b=2, c=3), "--model", model, "--out", out
    )
    assert not (out / "objects.csv").exists() and out.exists() == (gone != ".")


def test_tables_that_were_deleted_are_rebuilt_from_the_record(tmp_path, out, model, watch):
    api.predict(write(tmp_path / "in", a=1, b=2), model, out)
    before = {name: (out / name).read_bytes() for name in ("counts.csv", "objects.csv")}
    for name in before:
        (out / name).unlink()
    api.predict(tmp_path / "in/a.png", model, out)
    assert {name: (out / name).read_bytes() for name in before} == before and watch[0] == [1, 2]


def test_run_json_says_what_made_the_numbers(tmp_path, out, model):
    api.predict(write(tmp_path / "in", a=1), model, out, diameter=12)
    run = json.loads((out / "run.json").read_text())
    assert (run["version"], run["model"], run["options"]["diameter"]) == (__version__, "run", 12)
    assert run["weights_sha256"] == [sha256_of(model / "models/model.pt")] and run["date"].startswith(
        time.strftime("%Y")
    )
    assert run["model_settings"][0]["thresholds"] == Settings.load(model).thresholds.model_dump()
    (entry,) = run["inputs"]
    assert (entry["path"], entry["sha256"]) == ("a.png", sha256_of(tmp_path / "in/a.png"))


def test_sheets_of_several_jobs_add_up_and_never_pool_by_accident(tmp_path, out, model):
    def count(day, sheet, **images):
        (tmp_path / "sheet.csv").write_text(f"image,sample,dilution,volume\n{sheet}\n")
        return cli(
            "count", write(tmp_path / day, **images), "--model", model, "--out", out, "--plates", tmp_path / "sheet.csv"
        )

    assert count("monday", "a.png,milk,1e-1,1", a=2) == count("tuesday", "a.png,water,1e-2,1", a=3) == 0
    assert "hold the sample 'milk' already" in count("friday", "b.png,milk,1e-1,1", b=4)
    assert count("friday", "b.png,milk,1e-1,1\na.png,milk,1e-1,1", b=4) == 0
    api.predict(write(tmp_path / "sunday", c=1), model, out)
    assert {row["sample"]: row["cfu_per_ml"] for row in rows(out / "samples.csv")} == {"water": "300", "milk": "30"}


def test_results_go_neither_among_a_persons_labels_nor_among_other_results(tmp_path, out, model):
    labelled = write_cells(tmp_path / "labelled", 2)
    before = files(labelled)
    assert "other labels" in cli("predict", labelled / "images", "--model", model, "--out", labelled)
    assert {path: content for path, content in files(labelled).items() if path.name != ".lock"} == before
    api.predict(labelled / "images", model, out)
    assert "another command" in cli("evaluate", labelled, "--model", model, "--out", out)
    api.evaluate(labelled, model, tmp_path / "scores")
    assert "other images, such as 1.png" in cli(
        "evaluate", labelled, "--model", model, "--out", tmp_path / "scores", "--only", 0
    )


def test_predictions_are_never_ground_truth(tmp_path, model):
    data = write(tmp_path / "data/images", a=2, b=3).parent
    api.predict(data / "images", model, data, rois=True, geojson=True)
    for command in (["evaluate", data, "--model", model], ["train", data]):
        assert "unchanged prediction" in cli(*command, "--out", tmp_path / "next")
    copied = shutil.copytree(data / "images", tmp_path / "copy/images").parent
    for kind in ("rois", "labels"):
        shutil.copytree(data / kind, copied / kind)
        assert "unchanged" in cli("evaluate", copied, "--model", model, "--out", tmp_path / "next")
        shutil.rmtree(copied / kind)
