"""What a run chooses and what it optimises."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ignite.engine import Engine
from monai.losses import DiceCELoss, DiceLoss, TverskyLoss
from scipy import ndimage
from support import QUICK, cells, cli, flags, weights, write_cells

from monai_multipath import api
from monai_multipath.core.settings import Settings, Thresholds
from monai_multipath.datasets.truth import Truth
from monai_multipath.handlers import Clock, WarmupStableDecay
from monai_multipath.handlers.frozen_norms import freeze_norms
from monai_multipath.inference import AutocastInferer, Model, Predictor, load_model
from monai_multipath.inference.devices import mixed_type
from monai_multipath.losses import ObjectLoss, SegmentationLoss
from monai_multipath.networks import MultiPathUNet
from monai_multipath.postprocessing.depth import depth_and_weight
from monai_multipath.training import ConvMuon
from monai_multipath.training.tuning import ThresholdTuner
from monai_multipath.transforms import RandWarpedCropd


@pytest.mark.slow
@pytest.mark.parametrize(("radius", "side"), [(2.5, 40), (9, 80), (100, 410)])
@pytest.mark.usefixtures("without_export")
def test_objects_of_any_size_get_a_working_scale(tmp_path, capsys, radius, side):
    images, masks = zip(*(cells(seed, (side, side), radius) for seed in range(2)), strict=True)
    settings = Settings.load(api.train_on_arrays(images, masks, tmp_path / "run", **QUICK))
    assert 9 < 2 * radius * settings.scale < 24 and settings.channels == 1
    assert f"scale {settings.scale:g}" in capsys.readouterr().out


@pytest.mark.slow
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


def test_a_timed_run_ends_on_time_with_its_rate_run_down(monkeypatch):
    now, rates = [0.0], []
    monkeypatch.setattr("monai_multipath.handlers.schedule.time", SimpleNamespace(monotonic=lambda: now[0]))
    clock, optimizer = Clock(seconds=100, spent=10, validation_steps=2), torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = WarmupStableDecay(optimizer, clock)

    def step(*_):
        scheduler.step()
        rates.append(optimizer.param_groups[0]["lr"])
        now[0] += 0.5

    engine = Engine(step)
    clock.attach(engine)
    engine.run(max_epochs=10**9, epoch_length=25)
    # Three validations of two steps each are left for the end.
    assert clock.elapsed() == 97 and len(rates) == 174
    assert rates[0] < 0.05 and max(rates) == 1 and rates[-1] < 0.01


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
def test_minutes_cover_the_whole_run(tmp_path, data, monkeypatch):
    now, forward = [0.0], SegmentationLoss.forward

    def a_second_a_step(self, logits, *targets):
        now[0] += logits.requires_grad
        return forward(self, logits, *targets)

    monkeypatch.setattr(SegmentationLoss, "forward", a_second_a_step)
    monkeypatch.setattr("monai_multipath.handlers.schedule.time", SimpleNamespace(monotonic=lambda: now[0]))
    run = api.train(data, tmp_path / "run", minutes=0.5, crop=32, batch_size=2)
    assert 21 <= json.loads((run / "training.json").read_text())["seconds_taken"] <= 30 and now[0] > 15


@pytest.mark.slow
def test_tuning_finds_the_thresholds_that_the_maps_need(model):
    image, labels = cells(7, (110, 110), pairs=True)
    depth = depth_and_weight(labels, 100, (1, 1))[0]
    # Outlines lie at 0.6, touching cells are parted by a shallow dip, and there are faint specks.
    foreground = np.where(labels > 0, 0.95, np.where(ndimage.binary_dilation(labels > 0), 0.58, 0))
    depth = (0.7 + 0.25 * depth) * (foreground > 0)
    for corner in range(0, 104, 13):
        foreground[-3:, corner : corner + 3], depth[-3:, corner : corner + 3] = 0.65, 0.3
    maps = np.stack([1 - foreground, foreground, depth]).astype(np.float16)
    loaded = load_model(model)
    start = Thresholds(prominence=0.28, min_size=2, confidence=0.35)
    predictor = Predictor(Model(loaded.settings.model_copy(update={"thresholds": start, "scale": 1}), loaded.network))
    tuner, prepared = ThresholdTuner(predictor), predictor.prepare(image)
    tuner.add(maps, prepared, Truth(labels.max(), labels.astype(np.int32)))
    tuned = tuner.best()
    assert tuned.foreground == 0.7 and tuned.prominence <= 0.2 and tuned.confidence >= 0.45
    assert len(predictor.objects(maps, prepared, tuned)) == labels.max() != len(predictor.objects(maps, prepared))


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
def test_a_run_saves_the_thresholds_that_were_tuned(tmp_path, data, monkeypatch):
    tuned = Thresholds(foreground=0.6, prominence=0.123, min_size=7, confidence=0.5)
    monkeypatch.setattr(ThresholdTuner, "best", lambda _: tuned)
    assert Settings.load(api.train(data, tmp_path / "tuned", **QUICK)).thresholds == tuned
    assert Settings.load(api.train(data, tmp_path / "untuned", tune=False, **QUICK)).thresholds.prominence == 0.15


@pytest.mark.slow
@pytest.mark.usefixtures("without_export")
def test_fine_tuning_starts_from_the_model(tmp_path, model):
    data = write_cells(tmp_path / "data", 3, first_seed=30)
    assert cli("train", data, "--out", tmp_path / "run", "--from", model, *flags(QUICK)) == 0
    assert json.loads((tmp_path / "run/training.json").read_text())["val_dice"] > 0.9
    before, after = (weights(folder / "models/model.pt") for folder in (model, tmp_path / "run"))
    assert all(torch.equal(before[name], after[name]) == ("running" in name or "tracked" in name) for name in before)


@pytest.mark.slow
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
    loss = SegmentationLoss(TverskyLoss(softmax=True, smooth_nr=1e-6, smooth_dr=1e-6), overlap_weight=2)
    torch.testing.assert_close(loss(logits, mask), expected)


@pytest.mark.parametrize("loss", [SegmentationLoss(DiceLoss(softmax=True)), DiceCELoss(softmax=True, to_onehot_y=True)])
def test_unknown_pixels_get_no_gradient(loss):
    logits = torch.randn(1, 3, 8, 8, requires_grad=True)
    targets = {key: torch.rand(1, 1, 8, 8) for key in ("coverage", "depth", "weight")}
    targets["weight"][:, :, :4] = 0
    ObjectLoss(loss, 2)(logits, targets | {"label": targets["coverage"].round()}).backward()
    assert not logits.grad[:, :, :4].any() and logits.grad[:, :, 4:].all()


def test_muon_steps_equally_far_in_every_direction():
    kernel = torch.nn.Parameter(torch.zeros(8, 4, 3, 3))
    left, _, right = torch.linalg.svd(torch.randn(8, 36), full_matrices=False)
    kernel.grad = (left * torch.logspace(0, -1.5, 8) @ right).view_as(kernel)
    ConvMuon([kernel], lr=1).step()
    along = (left.T @ -kernel.detach().flatten(1) @ right.T).diagonal()
    assert along.min() > along.max() / 2 > 0


def test_muon_takes_a_closure_and_a_rate_in_a_tensor():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(4, 8, 3) for _ in range(2)]
    layers[1].load_state_dict(layers[0].state_dict())
    before, image = layers[0].weight.clone(), torch.randn(1, 4, 6, 6)
    for layer, rate in zip(layers, (0.1, torch.tensor(0.1)), strict=True):
        assert ConvMuon(layer.parameters(), rate).step(lambda layer=layer: layer(image).norm().backward() or 7) == 7
    torch.testing.assert_close(layers[1].state_dict(), layers[0].state_dict())
    assert (layers[0].weight - before).abs().mean() > 0.01


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (32, 1, 3, 3), (8, 8, 2, 2, 2)])
def test_muon_steps_kernels_together_as_plain_newton_schulz_steps_each(shape):
    torch.manual_seed(0)
    kernels = [torch.nn.Parameter(torch.randn(each)) for each in (shape, (8, 16, 3, 3), shape)]
    kernels[1].data = kernels[1].data.contiguous(memory_format=torch.channels_last)
    expected = []
    for kernel, size in zip(kernels, (1, 1e-6, 100), strict=True):
        kernel.grad = size * torch.randn_like(kernel)
        x = kernel.grad.flatten(1).double() / kernel.grad.norm()
        for _ in range(4):
            x = 3.4445 * x - 4.7750 * x @ x.T @ x + 2.0315 * x @ x.T @ x @ x.T @ x
        expected.append(0.95 * kernel.detach() - 0.2 * max(x.shape) ** 0.5 * x.float().view(kernel.shape))
    ConvMuon(kernels, lr=1).step()
    torch.testing.assert_close([kernel.detach() for kernel in kernels], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(20, 90), (40, 20, 50)])
def test_crops_keep_image_label_and_targets_aligned(shape):
    image = torch.from_numpy(ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3))[None].half()
    item = {"image": image, "depth": image, "label": (image > 0).half(), "spots": torch.zeros(1, len(shape), dtype=int)}
    transform = RandWarpedCropd([32] * len(shape)).set_random_state(0)
    for _ in range(10):
        crop = transform(item)
        assert crop["image"].shape[1:] == (32,) * len(shape) and torch.equal(crop["image"], crop["depth"])
        assert set(crop["label"].unique().tolist()) <= {0, 1}
        assert ((crop["image"] > 0) == crop["label"]).float().mean() > 0.93


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_is_chosen_only_where_the_cpu_has_it(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert mixed_type(torch.device("cpu")) == (torch.bfloat16 if native else None)


def test_volumes_get_true_gradients_on_a_cpu_that_has_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    conv, volume = torch.nn.Conv3d(32, 32, 3, padding=1), torch.randn(2, 32, 2, 2, 2)
    outputs = conv(volume), AutocastInferer("cpu")(volume, conv)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), conv.weight) for output in outputs))
    with pytest.raises(api.UserError, match="wrong gradients"):
        AutocastInferer("cpu", "bfloat16")(volume, conv)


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
