"""Two real processes on gloo."""

import json

import pytest
from support import CONFIGS, finish, rows, same_weights, start, write_cells

from monai_multipath import api
from monai_multipath.inference import backends, load_model

pytestmark = pytest.mark.slow

TRAIN_AND_KEEP_EACH_RANKS_WEIGHTS = """
import os, sys, torch
from monai.bundle import ConfigWorkflow
from monai_multipath import api
from monai_multipath.losses import SegmentationLoss

configs, data, out = sys.argv[1:]
rank, forward, steps = int(os.environ["RANK"]), SegmentationLoss.forward, []

def diverging(self, *inputs):
    # Alone, the first rank would never stop, and the second would stop at once.
    steps.append(1)
    return forward(self, *inputs) + (30 if rank else -10) * len(steps)

SegmentationLoss.forward = diverging
workflow = ConfigWorkflow(
    [f"{configs}/train.json", f"{configs}/multi_gpu.json"], dataset_dir=data, output_dir=f"{out}/run",
    epochs=9, steps_per_epoch=15, crop=32, batch_size=2, validation_images=["0", "1", "2"], tune=False,
    patience=1,
)
workflow.initialize()
workflow.run()
torch.save(workflow.parser.get_parsed_content("network").state_dict(), f"{out}/rank{rank}.pt")
api.predict(f"{data}/images", f"{out}/run", f"{out}/predicted")
"""


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    return finish(start(*launcher, *arguments))


def test_training_and_prediction(tmp_path, monkeypatch):
    data = write_cells(tmp_path / "data", 7, pairs=True)
    (tmp_path / "script.py").write_text(TRAIN_AND_KEEP_EACH_RANKS_WEIGHTS)
    output = torchrun(tmp_path / "script.py", CONFIGS, data, tmp_path)
    run = tmp_path / "run"
    record = json.loads((run / "training.json").read_text())
    assert record["epochs_done"] == 2
    assert all(same_weights(tmp_path / f"rank{rank}.pt", run / "models/last.pt") for rank in range(2))
    assert output.count("Validation Dice") == len(list((run / "tensorboard").iterdir())) == 1
    with monkeypatch.context() as patch:
        patch.setattr(backends, "open_model", load_model)  # With validation's engine and number format.
        alone = api.evaluate(data, run, tmp_path / "alone", only=["0", "1", "2"])
    assert alone["dice"] > 0.5
    for name in ("dice", "f1", "count_error"):
        assert record[f"val_{name}"] == pytest.approx(alone[name], abs=1e-6)
    api.predict(data / "images", run, tmp_path / "one")
    assert all(
        rows(tmp_path / "predicted" / name) == rows(tmp_path / "one" / name) for name in ("counts.csv", "objects.csv")
    )


def test_a_comparison_is_spread_over_the_processes(tmp_path, data):
    options = ["--network", "UNet", "--folds", 2, "--minutes", 0.01]
    output = torchrun("-m", "monai_multipath.cli", "compare", data, "--out", tmp_path, *options)
    assert output.count("Run 1 of 2") == output.count("Run 2 of 2") == 1
    assert [row["network"] for row in rows(tmp_path / "results.csv")] == ["UNet"]
