"""The recipe of the shipped cell models: its simulator, its crops, and its way into the bundles and back."""

import json
from functools import partial

import numpy as np
import pytest
import skimage.segmentation
import torch

from monai_multipath.core.installed import SAMPLE
from monai_multipath.core.settings import Settings
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference import load_model
from monai_multipath.inference.sizing import TARGETS
from monai_multipath.networks import MultiPathUNet
from monai_multipath.utils.synthetic import Field
from recipes.batches import Batches
from recipes.cells import train
from recipes.cells.crops import Crops
from recipes.cells.outlines import ARGUMENTS, outline_item
from recipes.cells.simulation.fields import simulate_field
from recipes.cells.sizes import SizeNetwork, size_item, size_loss
from recipes.cells.sources import RealImage
from recipes.fitting import fit

pytestmark = pytest.mark.slow

REAL = list(map(RealImage, read_layouts([SAMPLE]).cases[:2]))
IMAGES = {"bbbc039": REAL, "usiigaci": REAL}


def shipped_network(body=TARGETS[0]):
    """Give one shipped model the heads of both. The two come from different stages of one training."""
    weights = [load_model(target).network.state_dict() for target in TARGETS]
    network = MultiPathUNet(**ARGUMENTS, out_channels=2 * len(TARGETS))
    head = {}
    for name, axis in (("head.weight", 1), ("head.bias", 0)):
        backgrounds, foregrounds, depths = torch.stack([each[name] for each in weights], axis + 1).unbind(axis)
        head[name] = torch.cat([foregrounds - backgrounds, depths], axis)
    network.load_state_dict(weights[TARGETS.index(body)] | head)
    return network


@pytest.mark.parametrize("target", TARGETS)
def test_the_simulator_is_seeded_and_its_labels_fit_what_it_draws(target):
    def draw(seed):
        return simulate_field(Field(np.random.default_rng(seed), 128), target, 20)

    fields = list(map(draw, range(40)))
    assert np.array_equal(fields[7].pixels, draw(7).pixels) and all(np.isfinite(each.pixels).all() for each in fields)
    both = [each.labels for each in fields if len(each.labels) == 2]
    assert both and all(labels["cells"][labels["nuclei"] > 0].all() for labels in both)
    assert {len(each.pixels) for each in fields} == {1, 3}
    labelled = [(each.pixels.sum(axis=0), each.labels[target]) for each in fields if each.labels[target].any()]
    sizes = np.concatenate([np.bincount(labels.ravel())[1:] for _, labels in labelled])
    assert 2 * np.sqrt(np.median(sizes) / np.pi) == pytest.approx(20, rel=0.2)

    def edges_on_outlines(image, labels):
        slope = np.hypot(*np.gradient(image))
        return slope[skimage.segmentation.find_boundaries(labels)].mean() / slope.mean()

    assert np.median([edges_on_outlines(*each) for each in labelled]) > 1.5


def test_a_batch_follows_from_its_number_and_the_shipped_network_finds_its_targets():
    drawn = Batches(partial(outline_item, Crops(IMAGES)), size=8, fresh=3, lifetime=3)
    first, again = drawn.starting_at(0), next(drawn.starting_at(1))
    next(first)
    torch.testing.assert_close(next(first), again)
    with torch.no_grad():
        found = shipped_network().eval()(again["image"])[:, : len(TARGETS)] > 0
    known, true = again["weight"] > 0, again["foreground"] > 0
    assert 2 * (found & true)[known].sum() / (found[known].sum() + true[known].sum()) > 0.8


@pytest.mark.parametrize("target", TARGETS)
def test_the_shipped_models_are_what_the_recipe_makes_of_their_joint_network(target):
    model = load_model(target)
    torch.testing.assert_close(train.weights_of(shipped_network(target), target), dict(model.network.state_dict()))
    assert Settings.model_validate(train.settings_of(target).model_dump()) == model.settings


def test_a_stopped_run_goes_on_to_the_same_weights(tmp_path):
    def run(steps, folder):
        torch.manual_seed(0)
        batches = Batches(partial(size_item, Crops(IMAGES)), size=4, fresh=2, lifetime=3)
        fit(network := SizeNetwork(), size_loss, batches, lambda step: 0.01, steps, folder)
        return network

    run(2, tmp_path / "stopped")
    resumed, whole = run(4, tmp_path / "stopped"), run(4, tmp_path / "whole")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    assert [json.loads(line)["step"] for line in (tmp_path / "stopped/curve.jsonl").read_text().splitlines()] == [2, 4]
