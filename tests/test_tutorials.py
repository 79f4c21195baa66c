"""The tutorials, run from their Markdown, and what their prose promises."""

import json

import pytest
from support import rows

from docs.tutorials.run import HERE, run_tutorial

pytestmark = pytest.mark.slow


def test_count_plates(tmp_path):
    result = run_tutorial(HERE / "count-plates.md", tmp_path)["result"]
    (plate,), (sample,) = (rows(tmp_path / "plate-results" / name) for name in ("counts.csv", "samples.csv"))
    assert int(plate["count"]) == result.count == pytest.approx(283, rel=0.1)
    assert float(sample["cfu_per_ml"]) == pytest.approx(10_000 * result.count, abs=50_000)
    assert result.unit == "mm" and (tmp_path / "colonies.jpg").is_file()


def test_measure_cells(tmp_path):
    variables = run_tutorial(HERE / "measure-cells.md", tmp_path)
    whole = [row for row in rows(tmp_path / "cell-results/objects.csv") if row["touches_edge"] == "0"]
    assert [float(row["area"]) for row in whole] == pytest.approx(variables["area"])
    assert json.loads((tmp_path / "cell-scores/metrics.json").read_text())["f1"] > 0.9
    assert variables["result"].unit == "px" and (tmp_path / "nuclei.jpg").is_file()


def test_use_in_monai(tmp_path):
    assert run_tutorial(HERE / "use-in-monai.md", tmp_path)["dice"] > 0.85
    assert (tmp_path / "prediction.jpg").is_file()
