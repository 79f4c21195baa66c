"""``compare``."""

import json

import numpy as np
import pytest
from scipy import ndimage
from support import cells, cli, rows, save, write_cells

from monai_multipath import api, study
from monai_multipath.reports.typeset import latex, markdown
from monai_multipath.study.statistics import paired_interval


def test_a_study_is_fair_resumes_and_writes_the_papers_tables(tmp_path, data, capsys):
    other, out = write_cells(tmp_path / "other_set", 4, first_seed=40), tmp_path / "out"
    command = ["compare", data, other, "--out", out, "--folds", 2, "--network", "UNet", "--network", "MultiPathUNet"]
    assert cli(*command, "--minutes", 0.01) == 0
    assert capsys.readouterr().out.startswith("8 of 8 runs to do, which will take about")
    results = rows(out / "results.csv")
    assert [(row["data"], row["network"]) for row in results] == [
        (d, n) for d in (data.name, other.name) for n in ("UNet", "MultiPathUNet")
    ]
    assert len({row["steps"] for row in results}) == 1
    by_fold = [
        json.loads(path.read_text())["dice"] for path in out.glob(f"scores/{data.name}/UNet/*/separate/metrics.json")
    ]
    assert len(by_fold) == 2 and float(results[0]["dice"]) == pytest.approx(np.mean(by_fold))
    scored = []
    for fold in ("fold-1", "fold-2"):
        one, two = (
            json.loads((out / "runs" / data.name / n / fold / "training.json").read_text())
            for n in ("UNet", "MultiPathUNet")
        )
        assert all(one[key] == two[key] for key in ("training_images", "validation_images", "batch_size", "epochs"))
        metrics = json.loads((out / "scores" / data.name / "UNet" / fold / "separate/metrics.json").read_text())
        names = [row["image"] for row in metrics["per_image"]]
        assert not set(names) & {*one["training_images"], *one["validation_images"]}
        scored += names
    assert sorted(scored) == [f"{index}.png" for index in range(6)]
    assert list(rows(out / "tables/table3.csv")[0])[-2:] == [data.name, other.name]
    assert len(rows(out / "tables/table4.csv")) == 8 and len(rows(out / "tables/differences.csv")) == 6
    assert len(list(out.glob("tables/table[234].*"))) == 9 and len(list(out.glob("figures/*.png"))) == 4
    assert api.segment(cells()[0], out / "runs" / data.name / "UNet").labels.shape == (64, 80)
    (out / "scores" / other.name / "UNet/fold-2/result.json").unlink()
    assert cli(*command, "--minutes", 0.01) == 0
    assert capsys.readouterr().out.startswith("1 of 8 runs")
    assert [row["dice"] for row in rows(out / "results.csv")] == [row["dice"] for row in results]
    assert "other minutes" in cli(*command, "--minutes", 5)


def test_the_papers_protocol_is_named_as_flattering(tmp_path):
    data = write_cells(tmp_path / "data", 2)
    (row,) = study.compare(data, tmp_path / "out", networks="UNet", folds=2, epochs=1, protocol="paper")
    best = [json.loads(path.read_text())["val_dice"] for path in tmp_path.glob("out/runs/*/*/*/training.json")]
    assert "flattering" in row["score"] and row["dice"] == pytest.approx(np.mean(best))
    assert "flatters" in (tmp_path / "out/tables/table3.md").read_text()


def test_the_interval_of_a_worked_example():
    # The variance is 2.5 and t(4) is 2.776, so the reach is 2.776 * sqrt((1/5 + 1/4) * 2.5).
    assert paired_interval(np.arange(5.0)) == pytest.approx((2, 2 - 2.945, 2 + 2.945), abs=1e-3)


def test_names_stay_text_in_tables():
    table = [{"a_b|c": r"\input{x} 5%"}]
    assert r"\textbackslash{}input\{x\} 5\%" in latex(table, "") and r"| a\_b\|c |" in markdown(table)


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
    scored = [rows(path) for path in tmp_path.glob("out/scores/*/UNet/*/separate/cases.csv")]
    totals = [[sum(int(case[key]) for case in fold) for key in ("matched", "found", "true")] for fold in scored]
    assert [true for *_, true in totals] == [12, 12]
    assert float(row["f1"]) == pytest.approx(np.mean([2 * matched / (found + true) for matched, found, true in totals]))
