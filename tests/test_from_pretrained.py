"""``MultiPathUNet.from_pretrained``: adapted networks start from the shipped model's predictions, and fine-tune."""

import copy

import numpy as np
import pytest
import tifffile
import torch
from support import cells

from monai_multipath import Predictor, api
from monai_multipath.inference import load_model
from monai_multipath.networks import MultiPathUNet
from monai_multipath.networks.hiera import pretrained_parameters

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*torch.jit")]
IMAGES = torch.stack([torch.from_numpy(cells(seed, (64, 72), 9)[0])[None] / 200 for seed in range(3)])


@torch.no_grad()
def shipped_logits(name):
    return load_model(name).network(IMAGES.repeat(1, 3, 1, 1))


@torch.no_grad()
@pytest.mark.parametrize(("channels", "classes"), [(None, None), (1, 2), (4, 1), (2, 4)])
def test_other_channels_and_classes_start_from_the_same_foreground(channels, classes):
    expected = shipped_logits("nuclei")
    logits = MultiPathUNet.from_pretrained("nuclei", channels, classes)(IMAGES.repeat(1, channels or 3, 1, 1))
    assert logits.shape[1] == (classes or 3)
    if classes is None:
        torch.testing.assert_close(logits, expected)
    else:
        background = 1 - logits[:, 0].sigmoid() if classes == 1 else logits.softmax(1)[:, 0]
        torch.testing.assert_close(background, expected[:, :2].softmax(1)[:, 0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["nuclei", "colonies"])
def test_a_3d_network_starts_as_the_2d_one_on_each_slice_and_learns_context(name):
    network, volume = MultiPathUNet.from_pretrained(name, 1, spatial_dims=3), IMAGES.movedim(0, -1)[None].clone()
    logits = network(volume)
    torch.testing.assert_close(logits[0].movedim(-1, 0), shipped_logits(name), atol=2e-3, rtol=0)
    torch.testing.assert_close(torch.jit.script(network)(volume), logits)
    logits[..., 1].square().mean().backward()
    assert network.head.weight.grad[..., 0].any()


def test_training_on_volumes_starts_from_a_shipped_2d_model(tmp_path):
    for index in range(2):
        for kind, plane in zip(("images", "labels"), cells(index, (64, 72), 7), strict=True):
            (tmp_path / kind).mkdir(exist_ok=True)
            tifffile.imwrite(
                tmp_path / f"{kind}/{index}.tif", np.stack([plane] * 6), imagej=True, metadata={"axes": "ZYX"}
            )
    quick = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 1, "scale": 1, "tune": False}
    predictor = Predictor(
        api.train(tmp_path, tmp_path.with_suffix(".run"), from_model="nuclei", labels="instances", **quick)
    )
    assert (predictor.settings.spatial_dims, predictor.settings.crop) == (3, [64, 64, 6])
    assert ((predictor(tmp_path / "images/1.tif").labels > 0) == (plane > 0)).mean() > 0.95


def test_a_plain_loop_learns_a_new_task_and_leaves_the_pretraining_intact():
    torch.manual_seed(0)
    network = copy.deepcopy(MultiPathUNet.from_pretrained("nuclei", in_channels=1, out_channels=2))
    kept = pretrained_parameters(network) | dict(network.named_buffers())
    before, optimizer = copy.deepcopy(kept), torch.optim.Adam(network.parameters(), 1e-3)
    label = (torch.nn.functional.max_pool2d(IMAGES, 5, 1, 2) > 0.5)[:, 0].long()  # Wider than the cells.

    def dice():
        found = network.eval()(IMAGES[2:]).argmax(1)
        return 2 * (found * label[2:]).sum() / (found.sum() + label[2:].sum())

    first = dice()
    for _ in range(12):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network.train()(IMAGES[:2]), label[:2]).backward()
        optimizer.step()
    assert first < 0.85 and dice() > 0.92
    torch.testing.assert_close(kept, before, atol=0, rtol=0)
    network.frozen_norms = False
    assert all(module.training for module in network.train().modules())


@pytest.mark.parametrize(("given", "cause"), [({"spatial_dims": 1}, "a 1D one"), ({"out_channels": 0}, "at least 1")])
def test_what_cannot_be_adapted_is_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        MultiPathUNet.from_pretrained("colonies", **given)
