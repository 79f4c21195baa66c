"""``compare``."""

import json
from dataclasses import replace

import numpy as np
import pytest
from monai.transforms import SelectItemsd
from scipy import ndimage
from support import cells, cli, rows, save, write_cells

from monai_multipath import Predictor, api
from monai_multipath.apps import study
from monai_multipath.apps.reports.typeset import latex, markdown
from monai_multipath.apps.study.paper import paper_score
from monai_multipath.apps.study.scoring import score_cases
from monai_multipath.apps.study.statistics import paired_interval
from monai_multipath.training.checkpoint import StoredRun

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("without_export")
def test_a_study_is_fair_resumes_and_writes_the_papers_tables(tmp_path, data, capsys):
    other, out = write_cells(tmp_path / "PhC-C2DH-U373", 4, first_seed=40), tmp_path / "out"
    command = ["compare", data, other, "--out", out, "--folds", 2, "--network", "UNet", "--network", "MultiPathUNet"]
    assert cli(*command, "--minutes", 0.01) == 0
    assert capsys.readouterr().out.startswith("8 of 8 runs to do, which will take about")
    results = rows(out / "results.csv")
    assert [(row["data"], row["network"]) for row in results] == [
        (d, n) for d in (data.name, other.name) for n in ("UNet", "MultiPathUNet")
    ]
    assert len({row["steps"] for row in results}) == 1
    by_fold = [
        json.loads(path.read_text())["separate"]["dice"] for path in out.glob(f"scores/{data.name}/UNet/*/result.json")
    ]
    assert len(by_fold) == 2 and float(results[0]["dice"]) == pytest.approx(np.mean(by_fold))
    scored = []
    for fold in ("fold-1", "fold-2"):
        one, two = (
            json.loads((out / "runs" / data.name / n / fold / "training.json").read_text())
            for n in ("UNet", "MultiPathUNet")
        )
        assert all(one[key] == two[key] for key in ("training_images", "validation_images", "batch_size", "epochs"))
        metrics = json.loads((out / "scores" / data.name / "UNet" / fold / "result.json").read_text())["separate"]
        names = [row["image"] for row in metrics["per_image"]]
        assert not set(names) & {*one["training_images"], *one["validation_images"]}
        scored += names
    assert sorted(scored) == [f"{index}.png" for index in range(6)]
    assert list(rows(out / "tables/table3.csv")[0])[-3:] == [data.name, other.name, f"{other.name} (paper)"]
    for table, published in (("table2", "0.9553 ± 0.0048"), ("table3", "0.9159 ± 0.0094")):
        assert [row[f"{other.name} (paper)"] for row in rows(out / f"tables/{table}.csv")] == ["", published]
        assert published in (out / "report.html").read_text("utf-8")
    assert len(rows(out / "tables/table4.csv")) == 8 and len(rows(out / "tables/differences.csv")) == 6
    assert len(list(out.glob("tables/table[234].*"))) == 9 and len(list(out.glob("figures/*.png"))) == 4
    assert api.segment(cells()[0], out / "runs" / data.name / "UNet").labels.shape == (64, 80)
    (out / "scores" / other.name / "UNet/fold-2/result.json").unlink()
    assert cli(*command, "--minutes", 0.01) == 0
    assert capsys.readouterr().out.startswith("1 of 8 runs")
    assert [row["dice"] for row in rows(out / "results.csv")] == [row["dice"] for row in results]
    assert "other minutes" in cli(*command, "--minutes", 5)


@pytest.mark.usefixtures("without_export")
def test_a_study_has_exact_steps_and_prepares_and_predicts_each_image_once(tmp_path, data, monkeypatch):
    def count_calls(kind, name):
        original, calls = getattr(kind, name), []
        monkeypatch.setattr(kind, name, lambda *words: calls.append(words) or original(*words))
        return calls

    drawn, predicted = count_calls(SelectItemsd, "__call__"), count_calls(Predictor, "maps")
    (tmp_path / "groups.csv").write_text("image,group\n" + "".join(f"{n}.png,{min(n, 4)}\n" for n in range(6)))
    options = {"networks": ["UNet", "PlainUNet"], "folds": 2, "steps": 3, "groups": str(tmp_path / "groups.csv")}
    study.compare(data, tmp_path / "out", **options)
    runs = sorted(tmp_path.glob("out/runs/*/*/*"))
    stored = [StoredRun.find(run) for run in runs]
    assert [(each.iteration, each.options["seed"]) for each in stored] == [(3, 0), (3, 1)] * 2
    trained_on = {name for run in runs for name in json.loads((run / "training.json").read_text())["training_images"]}
    assert sorted(item["name"] for _, item in drawn) == sorted(trained_on)
    assert len(predicted) == 2 * (6 + 3)  # The report shows three of the images.
    assert not (tmp_path / "out/.cache").exists()
    # An unfinished run keeps its own options, as one from before the folds had their own seeds needs to.
    replace(stored[1], options=stored[1].options | {"seed": 0}).save()
    (tmp_path / "out/scores" / runs[1].relative_to(tmp_path / "out/runs") / "result.json").unlink()
    assert len(study.compare(data, tmp_path / "out", **options)) == 2
    assert "only one of" in cli("compare", data, "--out", tmp_path / "other", "--steps", 3, "--epochs", 1)


@pytest.mark.parametrize("counting", ["separate", "components"])
def test_a_study_scores_as_evaluate_does(tmp_path, data, model, counting):
    scores = score_cases(Predictor(model), [record.case for record in api.check(data).records])[counting]
    expected = api.evaluate(data, model, tmp_path, counting=counting)
    assert all(
        row.items() <= full.items() for row, full in zip(scores["per_image"], expected["per_image"], strict=True)
    )
    assert (scores["f1"], scores["dice"]) == (expected["f1"], expected["dice"])


@pytest.mark.usefixtures("without_export")
def test_the_papers_protocol_is_named_as_flattering(tmp_path):
    data = write_cells(tmp_path / "data", 2)
    (row,) = study.compare(data, tmp_path / "out", networks="UNet", folds=2, epochs=1, protocol="paper")
    best = [json.loads(path.read_text())["val_dice"] for path in tmp_path.glob("out/runs/*/*/*/training.json")]
    assert "flattering" in row["score"] and row["dice"] == pytest.approx(np.mean(best))
    assert "flatters" in (tmp_path / "out/tables/table3.md").read_text()


def test_the_papers_figures_follow_the_data_set_and_the_recipes_dropout():
    assert paper_score("dice", "PhC-C2DL-U373", "MultiPathUNet", "paper") == (0.9267, 0.0113)
    assert paper_score("dice_all_classes", "fluo-n2dl-hela-train", "UNetPlusPlus", "default") == (0.9763, 0.0001)
    assert paper_score("f1", "BF-C2DL-HSC", "PlainUNet", "paper") is None
    assert paper_score("dice", "PhC-C2DL-PSC", "PlainUNet", "paper") is None


def test_the_interval_of_a_worked_example():
    # The variance is 2.5 and t(4) is 2.776, so the reach is 2.776 * sqrt((1/5 + 1/4) * 2.5).
    assert paired_interval(np.arange(5.0)) == pytest.approx((2, 2 - 2.945, 2 + 2.945), abs=1e-3)


def test_names_stay_text_in_tables():
    table = [{"a_b|c": r"\input{x} 5%"}]
    assert r"\textbackslash{}input\{x\} 5\%" in latex(table, "") and r"| a\_b\|c |" in markdown(table)


@pytest.mark.usefixtures("without_export")
def test_boxes_give_counts_and_no_dice(tmp_path):
    lines = ["image,x,y,width,height"]
    for index in range(4):
        image, labels = cells(index)
        save(tmp_path / f"data/images/{index}.png", image)
        lines += [f"{index}.png,{x.start},{y.start},13,13" for y, x in ndimage.find_objects(labels)]
    (tmp_path / "data/boxes.csv").write_text("\n".join(lines))
    study.compare(tmp_path / "data", tmp_path / "out", networks="UNet", folds=2, minutes=0.01)
    (row,) = rows(tmp_path / "out/results.csv")
    assert row["dice"] == "" and len(rows(tmp_path / "out/tables/table4.csv")) == 2
    results = (json.loads(path.read_text()) for path in tmp_path.glob("out/scores/*/UNet/*/result.json"))
    scored = [result["separate"]["per_image"] for result in results]
    totals = [[sum(int(case[key]) for case in fold) for key in ("matched", "found", "true")] for fold in scored]
    assert [true for *_, true in totals] == [12, 12]
    assert float(row["f1"]) == pytest.approx(np.mean([2 * matched / (found + true) for matched, found, true in totals]))
