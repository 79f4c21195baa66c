"""A run is never lost or spoiled."""

import errno
import json
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from monai import bundle
from support import CONFIGS, QUICK, cells, cli, flags, same_weights, save, start, weights

from monai_multipath import api
from monai_multipath.core.settings import Settings, Thresholds
from monai_multipath.handlers import ValidationScore, memory
from monai_multipath.losses import ObjectLoss, SegmentationLoss
from monai_multipath.training import CropDataset
from monai_multipath.utils.files import locked

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_export")]

# This network has dropout, so torch's random numbers matter too; the norms freeze after step 100.
LONGER = QUICK | {"epochs": 6, "steps_per_epoch": 20, "network": "MultiPathUNet-dropout"}
THREE = QUICK | {"epochs": 3, "val_interval": 1}


def start_training(data, folder, **options):
    return start("-m", "monai_multipath.cli", "train", data, "--out", folder, "--resume", *flags(options))


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)


def test_kill_and_ctrl_c_then_resume_give_the_same_weights_bit_for_bit(tmp_path, data):
    unbroken, broken = api.train(data, tmp_path / "unbroken", **LONGER), tmp_path / "broken"
    process = start_training(data, broken, **LONGER)
    wait_for(broken / "models/model.pt", process)
    process.kill()
    assert process.wait() == -signal.SIGKILL and 1 <= weights(broken / "models/resume.pt")["epoch"] < 6
    (broken / "models/last.pt").unlink()
    process = start_training(data, broken, workers=1)  # Workers are spawned, and change nothing.
    wait_for(broken / "models/last.pt", process)
    done = (broken / "models/last.pt").stat().st_mtime_ns
    while (broken / "models/last.pt").stat().st_mtime_ns == done:
        time.sleep(0.005)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode in (130, -signal.SIGINT)  # A shell shows both as 130.
    assert "--resume" in output and "Traceback" not in output
    assert api.segment(cells()[0], broken).labels.shape == (64, 80)
    assert cli("train", "--out", broken, "--resume") == 0
    assert all(same_weights(unbroken / "models" / name, broken / "models" / name) for name in ("last.pt", "model.pt"))
    assert (unbroken / "configs/settings.json").read_text() == (broken / "configs/settings.json").read_text()


def fail_at_step(monkeypatch, step, outcome):
    forward, calls = SegmentationLoss.forward, []

    def failing(self, *inputs):
        if not inputs[0].requires_grad:  # Validation.
            return forward(self, *inputs)
        calls.append(1)
        return outcome(forward(self, *inputs)) if len(calls) == step else forward(self, *inputs)

    monkeypatch.setattr(SegmentationLoss, "forward", failing)


def test_ctrl_c_in_the_first_epoch_leaves_a_model(tmp_path, data, monkeypatch):
    fail_at_step(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        api.train(data, tmp_path, **THREE)
    assert api.segment(cells()[0], tmp_path).labels.shape == (64, 80)


def test_a_non_finite_loss_stops_and_keeps_the_last_good_model(tmp_path, data, monkeypatch):
    fail_at_step(monkeypatch, 3, lambda loss: loss * torch.nan)
    with pytest.raises(api.UserError, match="nan at step 3"):
        api.train(data, tmp_path, **THREE)
    assert all(value.isfinite().all() for value in weights(tmp_path / "models/model.pt").values())


def test_a_full_disk_stops_with_the_cause_and_the_run_resumes(tmp_path, data, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, content):
        if (tmp_path / "models/model.pt").exists():
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert "No space left" in cli("train", data, "--out", tmp_path, *flags(QUICK | {"epochs": 2}))
    assert same_weights(tmp_path / "models/model.pt", tmp_path / "models/last.pt")
    assert cli("train", data, "--out", tmp_path, "--resume", *flags(QUICK | {"epochs": 2})) == 0


def test_a_worse_model_never_replaces_a_better_one_even_after_resuming(tmp_path, data, monkeypatch):
    scores = iter([0.9, float("nan"), 0.1])
    monkeypatch.setattr(ValidationScore, "compute", lambda _: next(scores))
    fail_at_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        api.train(data, tmp_path / "run", counting="components", **THREE)
    best = shutil.copy(tmp_path / "run/models/model.pt", tmp_path)
    api.train(data, tmp_path / "run", counting="components", resume=True, **THREE)
    assert same_weights(best, tmp_path / "run/models/model.pt")
    assert not same_weights(best, tmp_path / "run/models/last.pt")


@pytest.mark.parametrize(("counting", "best_epoch"), [("separate", 2), ("components", 1)])
def test_an_early_lead_within_luck_does_not_count(tmp_path, data, monkeypatch, counting, best_epoch):
    scores = iter([0.9, 0.898, 0.896])
    monkeypatch.setattr(ValidationScore, "compute", lambda _: next(scores))
    run = api.train(data, tmp_path, counting=counting, tune=False, **THREE)
    assert json.loads((run / "training.json").read_text())["best_epoch"] == best_epoch


@pytest.mark.filterwarnings("ignore:parsing config_file")
def test_patience_stops_a_run_whose_loss_does_not_fall(tmp_path, data, monkeypatch):
    monkeypatch.setattr(ObjectLoss, "forward", lambda _, logits, targets: logits.sum() * 0 + 1)
    options = QUICK | {"epochs": 9, "patience": 2}
    bundle.run(config_file=str(CONFIGS / "train.json"), dataset_dir=str(data), output_dir=str(tmp_path), **options)
    assert json.loads((tmp_path / "training.json").read_text())["epochs_done"] == 3


def test_other_runs_and_changes_are_noticed(tmp_path, data):
    data, run = shutil.copytree(data, tmp_path / "data"), tmp_path / "run"
    command = ["train", data, "--out", run, *flags(QUICK)]
    with locked(run):
        assert "Another run" in cli(*command)
    assert cli(*command, "--resume") == 0
    before = (run / "models/model.pt").read_bytes()
    assert "already holds a run" in cli(*command)
    assert "seed was 0 and is now 1" in cli(*command, "--resume", "--seed", 1)
    assert cli(*command, "--resume") == 0
    save(data / "images/0.png", cells(99)[0])
    assert "the data changed" in cli(*command, "--resume")
    (run / "models/resume.pt").unlink()
    assert "not empty" in cli(*command, "--resume")
    assert (run / "models/model.pt").read_bytes() == before and not list(run.glob(".cache*"))


def test_a_fine_tuning_resumes_after_its_parent_got_new_thresholds(tmp_path, data, model):
    parent = shutil.copytree(model, tmp_path / "parent")
    run = api.train(data, tmp_path / "run", from_model=parent, **QUICK)
    before, settings = weights(run / "models/model.pt"), Settings.load(parent)
    settings.model_copy(update={"thresholds": Thresholds(prominence=0.33)}).save(parent)
    api.train(data, run, from_model=parent, resume=True, **QUICK)
    torch.testing.assert_close(weights(run / "models/model.pt"), before)


def test_an_error_in_a_crop_reaches_the_caller(tmp_path, data, monkeypatch):
    def fail(*_):
        raise OSError("the disk went away")

    monkeypatch.setattr(CropDataset, "__getitem__", fail)
    with pytest.raises(OSError, match="went away"):
        api.train(data, tmp_path / "run", **QUICK)


@pytest.mark.filterwarnings("ignore:parsing config_file")
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_resume_alone_goes_on_with_the_runs_own_options(tmp_path, data, monkeypatch, recipe):
    options = THREE | {
        "recipe": recipe,
        "size": "small",
        "seed": 5,
        "exclude": "2",
        "learning_rate": 0.002,
        "resize": 32,
    }
    unbroken, broken = api.train(data, tmp_path / "unbroken", **options), tmp_path / "broken"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at_step(patch, 3, lambda _: signal.raise_signal(signal.SIGINT))
        api.train(data, broken, **options)
    assert "epochs was 3 and is now 4" in cli("train", data, "--out", broken, "--resume", "--epochs", 4)
    assert "minutes was not set and is now 2" in cli("train", data, "--out", broken, "--resume", "--minutes", 2)
    assert "network was MultiPathUNet" in cli("train", data, "--out", broken, "--resume", "--network", "UNet")
    by_monai = shutil.copytree(broken, tmp_path / "by monai")
    assert cli("train", data, "--out", broken, "--resume") == 0
    bundle.run(config_file=str(by_monai / "configs/train.json"), output_dir=str(by_monai), resume="true")
    assert all(same_weights(unbroken / "models/last.pt", run / "models/last.pt") for run in (broken, by_monai))


def advice_in(message):
    assert ". " not in message and "does not fit in memory" in message
    return re.findall(r"--[\w-]+|\d+", message.partition("train with")[2])


@pytest.mark.parametrize("too_much", [{"batch_size": 4000}, {"crop": 4096}])
def test_a_step_that_cannot_fit_is_refused_with_one_that_does(tmp_path, data, monkeypatch, too_much):
    monkeypatch.setattr(memory, "free_memory", lambda device: 100e6)
    command = ["train", data, "--out", tmp_path / "run"]
    advice = advice_in(cli(*command, *flags(QUICK | too_much)))
    crop = [] if "--crop" in advice else ["--crop", 32]
    assert cli(*command, "--epochs", 1, "--steps-per-epoch", 1, *crop, *advice) == 0


@pytest.mark.parametrize("again", [[], ["--resume"]])
def test_running_out_of_memory_in_a_step_leaves_a_folder_to_retry_in(tmp_path, data, monkeypatch, again):
    command = ["train", data, "--out", tmp_path, *flags(QUICK | {"batch_size": 8}), *again]
    with monkeypatch.context() as patch:
        fail_at_step(patch, 1, lambda _: torch.empty(2**60, dtype=torch.uint8))
        advice = advice_in(cli(*command))
    assert advice == ["--batch-size", "4"] and cli(*command, *advice) == 0
    assert json.loads((tmp_path / "training.json").read_text())["batch_size"] == 4
