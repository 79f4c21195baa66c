"""What keeps a GPU busy in training, tried without one."""

import contextlib
import itertools
import threading
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from ignite.engine import Engine, Events, State
from monai.data import DataLoader, Dataset
from monai.engines import IterationEvents
from monai.handlers import TensorBoardStatsHandler
from monai.transforms import Compose, RandLambdad
from scipy import ndimage
from support import QUICK, TINY_PATHWAYS, StoppedError, stop, trainer_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from monai_multipath import api, prefetching
from monai_multipath.handlers import Clock, LossMonitor, MemoryGuard, TensorBoardRun
from monai_multipath.handlers.frozen_norms import freeze_norms
from monai_multipath.inference.devices import memory_format, send
from monai_multipath.networks.registry import unwrapped
from monai_multipath.training import CropLoader, RunSaver
from monai_multipath.training.loader import _Draws
from monai_multipath.training.network import CompiledWhenFrozen
from monai_multipath.training.pool import CropPool
from monai_multipath.transforms import RandIntensityd, RandWarpedCropd, augment

pytestmark = pytest.mark.filterwarnings("ignore")


class Waits(TorchDispatchMode):
    """List what would make the host wait for a device. Reading one of its values fails by itself on ``meta``."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        given, made = ([t for t in tree_leaves(each) if torch.is_tensor(t)] for each in ((args, kwargs), result))
        uploads = any(t.is_cpu and t.ndim for t in given) and any(t.is_meta for t in made)
        if uploads and not (kwargs or {}).get("non_blocking"):
            self.found.append(operation)
        return result


@pytest.mark.parametrize(("kind", "waits", "is_channels_last"), [("cuda", 0, 1), ("cpu", 1, 1), ("mps", 1, 0)])
def test_apples_gpu_gets_plain_copies_in_the_plain_layout(kind, waits, is_channels_last):
    tensor, device = Mock(), torch.device(kind)
    send(tensor, device)
    tensor.to.assert_called_once_with(device, non_blocking=not waits)
    assert (memory_format(device, 2) == torch.channels_last) == is_channels_last


@pytest.mark.slow
def test_no_step_of_the_default_config_waits_for_the_device(tmp_path, data, monkeypatch):
    # These work between epochs, where waiting is right. The meta device has no values, and no autocast.
    for handler in (RunSaver, MemoryGuard):
        monkeypatch.setattr(handler, "around", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr("monai_multipath.inferers.autocast", lambda *_: contextlib.nullcontext())
    options = {"steps_per_epoch": 9, "batch_size": 8, "channels": 3, "augment": 3, "device": "meta"}
    options |= {"network_def#pathways": TINY_PATHWAYS, "train#dataloader#reuse": 2}
    trainer = trainer_of(data, tmp_path, **QUICK | options)
    trainer.add_event_handler(Events.ITERATION_STARTED(once=4), stop)
    with Waits() as waits, pytest.raises(StoppedError):
        trainer.run()
    assert not waits.found and trainer.state.batch["image"].is_meta
    assert all(
        value.is_meta
        for state in trainer.optimizer.state.values()
        for value in state.values()
        if torch.is_tensor(value)
    )
    with Waits() as waits, pytest.raises(RuntimeError, match="meta"):
        torch.ones(2).to("meta").sum().item()
    assert len(waits.found) == 1


@pytest.mark.slow
def test_a_long_run_compiles_its_network_once():
    compiled = []
    layers = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2))
    network = CompiledWhenFrozen(layers, backend=lambda graph, _: compiled.append(graph) or graph)
    for step in range(1, 9):
        if step < 5:
            layers[1].momentum = 1 / step
        elif step == 5:
            assert not compiled
            freeze_norms(layers)
        network.train()(torch.ones(2, 1, 8, 8))
    assert len(compiled) == 1 and unwrapped(network) is layers


def test_no_two_of_a_gpus_workers_draw_the_same_plates():
    class Plates:
        share, transform = 1, None

        def crop(self, random, draw):
            return [draw]

    draws = _Draws(0, Dataset([{}]), Plates(), batch_size=5, lanes=3)
    batches = [[draws[5 * batch + place][0] for place in range(5)] for batch in range(12)]
    lanes = [np.concatenate(batches[worker::3]) for worker in range(3)]  # As PyTorch's loader deals them.
    assert all((np.diff(lane) == 1).all() for lane in lanes) and np.diff([lane[0] for lane in lanes]).min() > 10**9


class Remote(torch.Tensor):
    is_cpu = False


class Recorder:
    def __init__(self):
        self.scalars = []

    def add_scalar(self, tag, value, step, *_):
        self.scalars.append((tag, float(value), step))

    def add_summary(self, _):
        pass

    def flush(self):
        pass


def engine_with_losses(losses, *handlers):
    def step(engine, _):
        engine.state.output = {"loss": torch.tensor(losses[engine.state.iteration - 1]).as_subclass(Remote)}
        engine.fire_event(IterationEvents.LOSS_COMPLETED)
        return engine.state.output

    engine = Engine(step)
    engine.register_events(*IterationEvents)
    engine.state = State(device=torch.device("cuda"))
    engine.handlers, engine.loss_function, engine.optimizer = handlers, None, torch.optim.SGD([torch.zeros(1)])
    for handler in handlers:
        handler.attach(engine)
    return engine


def test_a_devices_losses_are_logged_and_judged_at_the_epochs_end():
    writer, seen = Recorder(), []
    stats = TensorBoardStatsHandler(writer, output_transform=lambda output: output, epoch_log=False)
    engine = engine_with_losses([1.0, 2.0, 6.0, 4.0, torch.inf, 5.0], LossMonitor(), TensorBoardRun(writer, {}), stats)
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: seen.append(len(writer.scalars)))
    with pytest.raises(api.UserError, match="inf at step 5"):
        engine.run(max_epochs=2, epoch_length=3)
    assert seen == [0, 0, 0, 3, 3, 3] and engine.state.metrics["epoch_loss"] == 3
    assert writer.scalars == [("loss", 1, 1), ("loss", 2, 2), ("loss", 6, 3)]


def test_each_pooled_crop_serves_its_share_of_steps_some_way_apart():
    def fresh(first):
        return ({"image": 6 * number + torch.arange(6)} for number in itertools.count(first))

    steps = [batch["image"].tolist() for batch in itertools.islice(CropPool(fresh, 4).batches(0), 160)]
    uses = Counter(crop for step in steps for crop in step)
    assert {uses[crop] for crop in range(6 * 12, 6 * 40)} == {4}
    assert min(np.diff([number for number, step in enumerate(steps) if 100 in step])) > 8
    assert all(len({crop // 6 for crop in step}) == 4 for step in steps)


def loader(*more, step=0, upright=False, strength=1, **options):
    images = [
        torch.from_numpy(ndimage.gaussian_filter(np.random.default_rng(n).normal(size=(1, 40, 40)), 2))
        for n in range(3)
    ]
    items = [{"image": x, "depth": x, "label": x > 0, "coverage": torch.cat([x > 0, x > 9]).float()} for x in images]
    clock = Clock()
    clock.step = step
    steps = [RandWarpedCropd([16, 16], upright=upright), RandIntensityd(strength), *more]
    return CropLoader(Dataset(items, Compose(steps)), 4, clock, **options)


@pytest.mark.parametrize("reuse", [1, 4])
def test_a_batch_follows_from_its_step_alone(reuse):
    unbroken = list(itertools.islice(loader(reuse=reuse), 16))
    torch.testing.assert_close(list(itertools.islice(loader(step=7, reuse=reuse), 9)), unbroken[7:], rtol=0, atol=0)
    assert not any(torch.equal(batch["image"], batch["depth"]) for batch in unbroken)


def test_reused_crops_are_mirrored_anew_with_their_targets():
    batches = list(itertools.islice(loader(strength=0, reuse=4), 64))
    for batch in batches:
        assert torch.equal(batch["image"], batch["depth"]) and batch["coverage"].shape == (4, 2, 16, 16)
        assert ((batch["image"] > 0) == batch["label"]).float().mean() > 0.9
    crops = [crop.numpy() for batch in batches for crop in batch["image"]]
    cut, seen = {np.sort(crop, axis=None).tobytes() for crop in crops}, {crop.tobytes() for crop in crops}
    assert len(cut) < 0.5 * len(crops) and len(seen) > 0.8 * len(crops)


def test_a_users_transform_keeps_its_place_and_is_drawn_for_every_crop():
    own = RandLambdad("image", torch.sign)
    assert set(next(iter(loader(own)))["image"].abs().unique().tolist()) == {1}
    cuda = torch.device("cuda")
    assert [
        each.reuse
        for each in (loader(device=cuda), loader(own, device=cuda), loader(upright=True, device=cuda), loader())
    ] == [4, 1, 1, 1]
    with pytest.raises(api.UserError, match="our own transforms"):
        loader(own, reuse=2)


@pytest.mark.parametrize("sides", [(12, 14), (8, 9, 10)])
def test_each_image_of_a_batch_is_augmented_independently(sides):
    images = torch.rand(1, 3, *sides, generator=torch.Generator().manual_seed(0)).repeat_interleave(200, 0)
    before = images.clone()
    varied = RandIntensityd(swap_colours=True).on_batch({"image": images}, np.random.default_rng(0))["image"]
    gains = varied.flatten(1).std(1) / images.flatten(1).std(1)
    assert torch.equal(images, before) and len(gains.unique()) == 200 and 0.85 < gains.median() < 1.05
    assert 0.2 < (varied.flatten(1).mean(1) < 0).float().mean() * 3 < 0.45  # A third of the swapped ones are inverted.
    kernels = torch.from_numpy(augment._gaussians(np.array([0.5, 1.0]))).float()
    for blurred, image, sigma in zip(augment._blurred(images[:2], kernels), images, (0.5, 1.0), strict=False):
        expected = ndimage.gaussian_filter(image, sigma, mode="nearest", radius=3, axes=range(1, image.ndim))
        np.testing.assert_allclose(blurred, expected, atol=1e-5)


def test_validation_images_are_prepared_side_by_side_and_kept_while_there_is_room(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(prefetching, "CACHE_BYTES", 1000)
    prepared, together = [], threading.Barrier(2, timeout=60)

    def prepare(number):
        if number in (1, 2) and number not in prepared:
            together.wait()
        prepared.append(number)
        return {"image": torch.full((100,), float(number))}

    batches = prefetching.CachedBatches(DataLoader(Dataset(range(5), prepare)))
    assert [[int(batch["image"][0, 0]) for batch in batches] for _ in range(2)] == [[0, 1, 2, 3, 4]] * 2
    assert sorted(prepared) == [0, 1, 2, 2, 3, 3, 4, 4]
    assert prefetching.at_once(prefetching.BYTES_IN_THREADS + 1) == 0
