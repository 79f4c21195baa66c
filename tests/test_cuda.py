"""What needs a GPU: ``pytest --cuda tests/test_cuda.py``."""

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.engines import IterationEvents
from support import REAL_PLATE, StoppedError, cells, stop, trainer_of

from monai_multipath import Predictor, api
from monai_multipath.api.catalogue import network_definition
from monai_multipath.core.installed import SAMPLE

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU, and --cuda")
SHORT = {"epochs": 2, "steps_per_epoch": 70, "batch_size": 8, "crop": 48, "workers": 0, "tune": False}
GRAPHED = {"train#trainer#cuda_graph": True}


def trained(trainer):
    losses = []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output[0]["loss"]))
    trainer.run()
    return torch.stack(losses), torch.nn.utils.parameters_to_vector(
        p.contiguous() for p in trainer.network.parameters()
    )


def test_a_replayed_step_is_the_step_that_python_would_take(tmp_path, data, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    # The rate changes at every step, and the norms freeze after a first graph has been recorded.
    options = SHORT | {"freeze_norms_at": 0.85, "precision": "float32"}
    graphed = trainer_of(data, tmp_path / "graphed", **options, **GRAPHED)
    plain = trainer_of(data, tmp_path / "plain", **options)
    (losses, weights), (expected_losses, expected_weights) = trained(graphed), trained(plain)
    assert graphed.replayed_steps > 25 and plain.replayed_steps == 0
    torch.testing.assert_close(losses, expected_losses, rtol=0.01, atol=0)
    assert (weights - expected_weights).norm() < 0.005 * expected_weights.norm()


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
def test_every_known_network_learns_in_a_graph(tmp_path, data, name):
    trainer = trainer_of(data, tmp_path, **SHORT, **GRAPHED, network_def=network_definition(name))
    losses, _ = trained(trainer)
    assert trainer.replayed_steps > 25 and losses[-10:].mean() < 0.5 * losses[:10].mean()
    image, labels = cells(50)
    assert Predictor(tmp_path, device="cpu")(image).count == labels.max()


def test_a_handler_inside_the_step_still_acts(tmp_path, data):
    trainer, kept = trainer_of(data, tmp_path, **SHORT, **GRAPHED), []

    @trainer.on(Events.ITERATION_STARTED(once=120))
    def stop_learning():
        kept.extend([trainer.replayed_steps, trainer.network.head.weight.clone()])
        trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, lambda: trainer.optimizer.zero_grad())

    trainer.run()
    assert trainer.replayed_steps == kept[0] > 0 and torch.equal(trainer.network.head.weight, kept[1])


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


@pytest.mark.parametrize(("model", "image"), [("nuclei", SAMPLE / "images/A09_s1.tif"), ("colonies", REAL_PLATE)])
def test_a_gpu_finds_what_a_cpu_finds(model, image):
    expected, found = (Predictor(model, device=device)(image) for device in ("cpu", "cuda"))
    assert abs(found.count - expected.count) <= max(1, 0.01 * expected.count)
    assert np.mean((found.labels > 0) != (expected.labels > 0)) < 0.001
