"""What a run chooses and what it optimises."""

import copy
import json

import numpy as np
import pytest
import torch
from monai.losses import DiceLoss, TverskyLoss
from support import QUICK, cells, cli, flags, weights, write_cells

from monai_multipath import api
from monai_multipath.core.settings import Settings
from monai_multipath.inference.precision import mixed_type
from monai_multipath.networks import MultiPathUNet
from monai_multipath.training import ConvMuon, SegmentationLoss
from monai_multipath.training.frozen_norms import freeze_norms
from monai_multipath.transforms import RandWarpedCropd


@pytest.mark.parametrize(("radius", "side"), [(2.5, 40), (9, 80), (100, 410)])
def test_objects_of_any_size_get_a_working_scale(tmp_path, capsys, radius, side):
    images, masks = zip(*(cells(seed, (side, side), radius) for seed in range(2)), strict=True)
    settings = Settings.load(api.train_on_arrays(images, masks, tmp_path / "run", **QUICK))
    assert 9 < 2 * radius * settings.scale < 24 and settings.channels == 1
    assert f"scale {settings.scale:g}" in capsys.readouterr().out


def test_choices_can_be_overridden_and_grey_suits_a_colour_model(tmp_path, data):
    chosen = QUICK | {"scale": 0.5, "channels": 3, "normalisation": "zscore", "counting": "components"}
    assert cli("train", data, "--out", tmp_path / "run #1, $x", *flags(chosen), "--precision", "bfloat16") == 0
    settings = Settings.load(tmp_path / "run #1, $x")
    assert (settings.scale, settings.channels, settings.normalisation.method, settings.out_channels) == (
        0.5,
        3,
        "zscore",
        2,
    )
    assert api.segment(cells()[0], tmp_path / "run #1, $x").labels.shape == (64, 80)


def test_minutes_end_the_schedule(tmp_path, data):
    run = api.train(data, tmp_path / "run", minutes=0.02, crop=32, batch_size=2)
    assert weights(run / "models/resume.pt")["state"]["progress"] == 1
    assert json.loads((run / "training.json").read_text())["best_epoch"] >= 1


def test_fine_tuning_starts_from_the_model(tmp_path, model):
    data = write_cells(tmp_path / "data", 3, first_seed=30)
    assert cli("train", data, "--out", tmp_path / "run", "--from", model, *flags(QUICK)) == 0
    assert json.loads((tmp_path / "run/training.json").read_text())["val_dice"] > 0.9
    before, after = (weights(folder / "models/model.pt") for folder in (model, tmp_path / "run"))
    assert all(torch.equal(before[name], after[name]) == ("running" in name or "tracked" in name) for name in before)


def test_volumes_train_to_separate_objects(tmp_path):
    images, masks = zip(*(cells(seed, (28, 28, 54), pairs=True) for seed in range(2)), strict=True)
    run = api.train_on_arrays(images, masks, tmp_path / "run", labels="instances", **QUICK)
    assert Settings.load(run).counting == "separate" and "volume" in api.segment(images[0], run).objects


def test_the_papers_loss_is_summed_tversky_plus_cross_entropy():
    logits, mask = torch.randn(2, 2, 8, 8), (torch.rand(2, 1, 8, 8) > 0.7).float()
    truth, predicted = torch.cat([1 - mask, mask], 1), logits.softmax(1)
    hits, extra, missed = (
        (a * b).sum((2, 3)) for a, b in ((predicted, truth), (predicted, 1 - truth), (1 - predicted, truth))
    )
    expected = (2 - (hits / (hits + extra / 2 + missed / 2)).sum(1)).mean() - (truth * predicted.log()).sum(1).mean()
    loss = SegmentationLoss(2, TverskyLoss(softmax=True, smooth_nr=1e-6, smooth_dr=1e-6), overlap_weight=2)
    torch.testing.assert_close(loss(logits, torch.cat([mask, torch.ones_like(mask)], 1)), expected)


def test_unknown_pixels_get_no_gradient():
    logits, targets = torch.randn(1, 3, 8, 8, requires_grad=True), torch.rand(1, 3, 8, 8)
    targets[:, -1, :4] = 0
    SegmentationLoss(2, DiceLoss(softmax=True))(logits, targets).backward()
    assert not logits.grad[:, :, :4].any() and logits.grad[:, :, 4:].all()


def test_muon_steps_equally_far_in_every_direction():
    kernel = torch.nn.Parameter(torch.zeros(8, 4, 3, 3))
    left, _, right = torch.linalg.svd(torch.randn(8, 36), full_matrices=False)
    kernel.grad = (left * torch.logspace(0, -1.5, 8) @ right).view_as(kernel)
    ConvMuon([kernel], lr=1).step()
    along = (left.T @ -kernel.detach().flatten(1) @ right.T).diagonal()
    assert along.min() > along.max() / 2 > 0


@pytest.mark.parametrize("shape", [(20, 90), (40, 20, 50)])
def test_crops_keep_image_and_label_aligned(model, shape):
    settings = Settings.load(model).model_copy(update={"crop": [32] * len(shape), "spatial_dims": len(shape)})
    image = np.random.default_rng(0).random((1, *shape)).astype(np.float16)
    transform = RandWarpedCropd(settings).set_random_state(0)
    for _ in range(10):
        crop = transform({"image": image, "label": image, "spots": np.zeros((1, len(shape)), int)})
        assert crop["image"].shape[1:] == (32,) * len(shape) and torch.equal(crop["image"], crop["label"])


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_is_chosen_only_where_the_cpu_has_it(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert mixed_type(torch.device("cpu")) == (torch.bfloat16 if native else None)


def test_frozen_norms_give_the_outputs_and_gradients_of_prediction_mode():
    torch.manual_seed(0)
    plain = MultiPathUNet(2, 1, 2, "small", norm="batch", dropout=0.0).double()
    image = torch.randn(2, 1, 32, 32, dtype=torch.float64)
    plain(3 * image + 1)  # Moves the statistics off their initial values.
    frozen = copy.deepcopy(plain)
    freeze_norms(frozen)
    outputs = [network(image) for network in (plain.eval(), frozen.train())]
    for output in outputs:
        output.square().sum().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*([weight.grad for weight in network.parameters()] for network in (plain, frozen)))
    torch.testing.assert_close(plain.state_dict(), frozen.state_dict())
