"""What needs a GPU: ``pytest --cuda tests/test_cuda.py``."""

import numpy as np
import pytest
import torch
from ignite.engine import Events
from support import REAL_PLATE, StoppedError, cells, stop, trainer_of

from monai_multipath import Predictor, api
from monai_multipath.api.catalogue import network_definition
from monai_multipath.core.installed import SAMPLE
from monai_multipath.training.hyperparameters import LONG_RUN
from monai_multipath.training.network import CompiledWhenFrozen

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU, and --cuda")
SHORT = {"epochs": 2, "steps_per_epoch": 70, "batch_size": 8, "crop": 48, "workers": 0, "tune": False}


def assert_learns(trainer, run):
    losses = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output[0]["loss"]))
    trainer.run()
    assert sum(losses[-10:]) < 0.5 * sum(losses[:10])
    image, labels = cells(50)
    assert Predictor(run, device="cpu")(image).count == labels.max()


@pytest.mark.parametrize(
    "name",
    [
        "MultiPathUNet-dropout",
        "MultiPathUNet-attention",
        "PlainUNet",
        "UNetPlusPlus",
        "DenseUNet",
        "MultiResUNet",
        "UNet",
        "SegResNet",
    ],
)
def test_every_known_network_learns(tmp_path, data, name):
    assert_learns(trainer_of(data, tmp_path, **SHORT, network_def=network_definition(name)), tmp_path)


def test_a_gpu_without_bfloat16_learns_in_float16(tmp_path, data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    trainer = trainer_of(data, tmp_path, **SHORT)
    assert_learns(trainer, tmp_path)
    assert trainer.scaler.get_scale() > 1


@pytest.mark.slow
@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_long_run_learns_compiled(tmp_path, data, monkeypatch, accumulation):
    monkeypatch.setitem(LONG_RUN, "steps", 1)
    trainer = trainer_of(data, tmp_path, **SHORT | {"epochs": 4, "train#trainer#accumulation_steps": accumulation})
    assert isinstance(trainer.network, CompiledWhenFrozen)
    assert_learns(trainer, tmp_path)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device(tmp_path, data, first, then):
    options = SHORT | {"epochs": 3, "steps_per_epoch": 60, "batch_size": 4, "crop": 32}
    trainer = trainer_of(data, tmp_path, **options, device=first)
    trainer.add_event_handler(Events.ITERATION_STARTED(once=125), stop)
    with pytest.raises(StoppedError):
        trainer.run()
    api.train(None, tmp_path, resume=True, device=then)
    image, labels = cells(50)
    assert Predictor(tmp_path)(image).count == labels.max()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "image"), [("nuclei", SAMPLE / "images/A09_s1.tif"), ("colonies", REAL_PLATE)])
def test_a_gpu_finds_what_a_cpu_finds(model, image):
    expected, found = (Predictor(model, device=device, precision="float32")(image) for device in ("cpu", "cuda"))
    assert abs(found.count - expected.count) <= max(1, 0.01 * expected.count)
    assert np.mean((found.labels > 0) != (expected.labels > 0)) < 0.001
