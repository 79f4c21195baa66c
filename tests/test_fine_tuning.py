"""Fine-tuning a shipped model on images with other channels, and the groups of a data list."""

import json

import numpy as np
import pytest
import tifffile
import torch
from skimage.segmentation import expand_labels
from support import QUICK, cells, cli, flags, same_weights, save, weights, write_cells

from monai_multipath import api
from monai_multipath.core.settings import Component, Settings
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference.model import load_model
from monai_multipath.training.network import build_network, inherited_weights

pytestmark = pytest.mark.slow


def four_channels(folder, names):
    for index in range(3):
        image, labels = cells(index)
        noise = np.random.default_rng(index).integers(28, 32, image.shape, np.uint8)
        save(folder / f"labels/{index}.png", labels)
        (folder / "images").mkdir(exist_ok=True)
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        pixels = np.stack([noise, image, noise, noise])
        tifffile.imwrite(folder / f"images/{index}.tif", pixels, ome=True, photometric="minisblack", metadata=metadata)
    return folder


@pytest.mark.parametrize(("second", "channels"), [("DAPI", 3), ("mCherry", 4)])
def test_four_channels_teach_the_parents_stain_or_else_all_of_them(tmp_path, request, second, channels):
    if channels == 3:  # The shipped models are exports of this very network.
        request.getfixturevalue("without_export")
    data = four_channels(tmp_path / "data", ["GFP", second, "Cy3", "Cy5"])
    words = "train", data, "--from", "nuclei", "--out", tmp_path / "run", "--no-tune", *flags(QUICK)
    assert "has 4 channels and the model takes 2; leave --channels out" in cli(*words, "--channels", 2)
    assert cli(*words) == 0
    settings = Settings.load(tmp_path / "run")
    assert (settings.channels, second in settings.stain_names) == (channels, channels == 3)
    assert api.segment(data / "images/0.tif", tmp_path / "run").labels.shape == (64, 80)
    if channels == 3:
        assert json.loads((tmp_path / "run/training.json").read_text())["comparison"]["helped"] is None


def test_a_network_with_more_channels_starts_as_its_parent():
    parent = load_model("nuclei")
    network = Component(name=parent.settings.network.name, args=parent.settings.network.args | {"in_channels": 4})
    start = inherited_weights(parent, parent.settings.model_copy(update={"channels": 4, "network": network}))
    child, grey = build_network(network, torch.device("cpu"), weights=start).eval(), torch.rand(1, 1, 64, 64)
    expected = parent.network.eval()(grey.repeat(1, 3, 1, 1))
    torch.testing.assert_close(child(grey.repeat(1, 4, 1, 1)), expected, atol=1e-3, rtol=1e-3)


def is_averaged(run):
    return json.loads((run / "training.json").read_text())["averaged_with_parent"]


@pytest.mark.usefixtures("without_export")
def test_a_model_that_learned_nothing_new_is_averaged_with_its_parent_once(tmp_path, data, model):
    run = api.train(data, tmp_path / "run", from_model=model, **QUICK)
    parent, last = weights(model / "models/model.pt"), weights(run / "models/last.pt")
    mean = {name: ((parent[name] + value) / 2).to(value.dtype) for name, value in last.items()}
    torch.testing.assert_close(weights(run / "models/model.pt"), mean, atol=0, rtol=0)
    # As if it had been killed before its last file.
    record = json.loads((run / "training.json").read_text())
    del record["seconds_taken"]
    (run / "training.json").write_text(json.dumps(record))
    api.train(data, run, from_model=model, resume=True, **QUICK)
    torch.testing.assert_close(weights(run / "models/model.pt"), mean, atol=0, rtol=0)
    assert is_averaged(run)
    untuned = api.train(data, tmp_path / "untuned", from_model=model, tune=False, **QUICK)
    assert not is_averaged(untuned) and same_weights(untuned / "models/model.pt", run / "models/last.pt")


@pytest.mark.usefixtures("without_export")
def test_a_model_that_learned_something_new_keeps_its_weights(tmp_path, model):
    for index in range(3):
        image, labels = cells(index, pairs=True)
        save(tmp_path / f"data/images/{index}.png", image)
        save(tmp_path / f"data/labels/{index}.png", expand_labels(labels, 3))
    run = api.train(tmp_path / "data", tmp_path / "run", from_model=model, **QUICK | {"steps_per_epoch": 50})
    assert not is_averaged(run) and same_weights(run / "models/model.pt", run / "models/last.pt")


def test_a_data_lists_groups_hold(tmp_path):
    write_cells(tmp_path, 3)
    items = [{"image": f"images/{n}.png", "label": f"labels/{n}.png", "group": n // 2} for n in range(3)]
    (tmp_path / "list.json").write_text(json.dumps({"training": items}))
    first, second, third = (case.group for case in read_layouts([tmp_path / "list.json"], "silver").cases)
    assert first == second != third
