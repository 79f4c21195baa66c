"""Someone else's model folder runs no code, and never loads as a random network."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support import QUICK, cli, flags, weights

pytestmark = pytest.mark.slow


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.fixture
def theirs(tmp_path, model):
    return shutil.copytree(model, tmp_path / "theirs")


def edit_settings(folder, change):
    path = folder / "configs/settings.json"
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


def use(folder, data):
    """The outcome of each command that takes a model."""
    out = folder.parent
    return [
        cli("predict", data / "images/0.png", "--model", folder, "--out", out / "predicted"),
        cli("count", data / "images/0.png", "--model", folder, "--out", out / "counted"),
        cli("evaluate", data, "--model", folder, "--out", out / "scored"),
        cli("train", data, "--from", folder, "--out", out / "tuned", *flags(QUICK)),
        cli("export", folder, "--out", out / "net.pt2"),
    ]


def test_configs_and_scripts_are_never_run(theirs, data, tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    for name in ("train", "inference", "evaluate", "metadata"):
        (theirs / f"configs/{name}.json").write_text(
            json.dumps(dict.fromkeys(("initialize", "run", "network_def"), f"${code}"))
        )
    (theirs / "configs/logging.conf").write_text(f"[handler_x]\nargs=({code},)")
    (theirs / "scripts.py").write_text(code)
    assert use(theirs, data) == [0] * 5
    assert (
        cli(
            "train",
            data,
            "--out",
            theirs,
            "--resume",
            *flags({"epochs": 3, "steps_per_epoch": 50, "crop": 48, "batch_size": 4}),
        )
        == 0
    )
    assert not (tmp_path / "ran").exists()
    assert not any("touch" in path.read_text() for path in (tmp_path / "tuned/configs").iterdir())


@pytest.mark.parametrize("attack", ["name", "expression", "component", "download"])
def test_settings_cannot_choose_code(theirs, data, tmp_path, attack):
    marker = str(tmp_path / "ran")
    changes = {
        "name": lambda network: network.update(name="os.mkdir"),
        "expression": lambda network: network["args"].update(act=f"$open({marker!r}, 'w')"),
        "component": lambda network: network["args"].update(act={"_target_": "os.mkdir", "path": marker}),
        "download": lambda network: network.update(name="FlexibleUNet", args=network["args"] | {"pretrained": True}),
    }
    edit_settings(theirs, lambda settings: changes[attack](settings["network"]))
    cause = {"name": "not a segmentation network", "download": "'pretrained' must be off"}.get(attack, "plain words")
    assert all(cause in outcome for outcome in use(theirs, data)) and not Path(marker).exists()


@pytest.mark.parametrize(
    ("key", "part", "cause"),
    [
        ("transforms_after", [{"name": "SaveImaged", "args": {"output_dir": "ran"}}], "none of the transforms"),
        ("transforms_before", [{"name": "Lambdad", "args": {"func": "print"}}], "none of the transforms"),
        ("inferer", {"name": "PatchInferer", "args": {"merger_cls": "os.system"}}, "none of the inferers"),
    ],
)
def test_saved_preprocessing_cannot_choose_code(theirs, data, key, part, cause):
    edit_settings(theirs, lambda settings: settings.update({key: part}))
    assert all(cause in outcome for outcome in use(theirs, data))


def test_settings_cannot_ask_for_a_network_far_larger_than_the_weights(theirs, data):
    edit_settings(theirs, lambda settings: settings["network"]["args"].update(pathways=[[2, [4000, 4000]]]))
    assert all("which is larger" in outcome for outcome in use(theirs, data))


def test_weights_and_checkpoints_are_never_unpickled(theirs, data, tmp_path):
    for name in ("model.pt", "resume.pt"):
        torch.save({"weight": Payload(tmp_path / "ran")}, theirs / "models" / name)
    outcomes = [*use(theirs, data), cli("train", data, "--out", theirs, "--resume")]
    assert all("plain tensors" in outcome for outcome in outcomes) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda state: {"model": state}, "flat state dict"),
        (lambda state: {f"module.{name}": value for name, value in state.items()}, "do not fit"),
        (lambda state: state | {"head.bias": torch.zeros(7)}, "head.bias"),
        (lambda state: state | {"head.bias": torch.full((3,), torch.nan)}, "NaN"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(theirs, data, spoil, cause):
    torch.save(spoil(weights(theirs / "models/model.pt")), theirs / "models/model.pt")
    assert all(cause in outcome for outcome in use(theirs, data))


def test_a_later_format_asks_for_an_upgrade(theirs, data):
    edit_settings(theirs, lambda settings: settings.update(format_version=settings["format_version"] + 1))
    assert all("upgrade" in outcome for outcome in use(theirs, data))
