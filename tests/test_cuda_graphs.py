"""Replayed training steps, on a CPU, with a stand-in that repeats recorded operations on the same memory."""

import contextlib

import pytest
import torch
from ignite.engine import Events
from monai.engines import IterationEvents
from support import QUICK, TINY_PATHWAYS, trainer_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from monai_multipath import api, engines
from monai_multipath.api.catalogue import network_definition
from monai_multipath.cuda_graphs import StepWatcher, is_replayable
from monai_multipath.handlers.frozen_norms import freeze_norms

pytestmark = pytest.mark.filterwarnings("ignore")
# These read a value or upload one, which CUDA forbids while it records.
FORBIDDEN = ("_local_scalar_dense", "nonzero", "lift_fresh")


class Tape(TorchDispatchMode):
    """As in a CUDA graph, Python's numbers are fixed, results keep their places, and recording changes nothing."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, operation, kinds, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in FORBIDDEN
        for tensor in filter(torch.is_tensor, tree_leaves((args, kwargs))):
            storage = tensor.untyped_storage()
            self.before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    @contextlib.contextmanager
    def recording(self, **_):
        with self:
            yield
        for storage, values in self.before.values():
            storage.copy_(values)

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def taped(monkeypatch):
    stand_ins = {
        "CUDAGraph": Tape,
        "graph": Tape.recording,
        "Stream": lambda _: None,
        "stream": contextlib.nullcontext,
        "device": contextlib.nullcontext,
        "synchronize": lambda: None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(engines, "has_graphs", lambda _: True)
    monkeypatch.setattr("monai_multipath.handlers.frozen_norms.SETTLING_STEPS", 2)


def trained(data, out, cuda_graph, **options):
    options = QUICK | {"epochs": 2, "steps_per_epoch": 7, "precision": "float32", "tune": False} | options
    trainer, losses = trainer_of(data, out, **options, **{"train#trainer#cuda_graph": cuda_graph}), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output[0]["loss"]))
    trainer.run()
    return trainer, losses


@pytest.mark.parametrize(
    "network",
    [
        {"network_def#pathways": TINY_PATHWAYS, "network_def#attention": True, "network_def#deep_supervision": True},
        *({"network_def": network_definition(name)} for name in ("DenseUNet", "MultiResUNet", "UNet", "SegResNet")),
    ],
)
def test_replayed_steps_train_as_plain_ones_do(tmp_path, data, taped, network):
    (graphed, losses), (plain, expected) = (trained(data, tmp_path / str(on), on, **network) for on in (True, False))
    assert graphed.replayed_steps > 5 and plain.replayed_steps == 0
    assert losses == pytest.approx(expected, rel=1e-3)
    torch.testing.assert_close(graphed.network.state_dict(), plain.network.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({}, True),
        ({"network_def#attention": True}, True),
        ({"loss": {"_target_": "monai.losses.DiceCELoss", "softmax": True, "to_onehot_y": True}}, False),
        ({"loss#overlap#weight": 2.0}, False),
        ({"optimizer": {"_target_": "torch.optim.Adam", "params": "$@network.parameters()"}}, False),
        ({"train#trainer#accumulation_steps": 2}, False),
    ],
)
def test_only_a_step_of_known_parts_is_replayed(tmp_path, data, edit, expected):
    assert is_replayable(trainer_of(data, tmp_path, **QUICK | edit)) is expected


def test_a_graph_that_cannot_be_recorded_is_refused_before_any_work(tmp_path, data, monkeypatch):
    with pytest.raises(api.UserError, match="needs a GPU"):
        trained(data, tmp_path, True)
    monkeypatch.setattr(engines, "has_graphs", lambda _: True)
    with pytest.raises(api.UserError, match="leave out the Python"):
        trained(data, tmp_path, True, **{"loss#overlap#weight": 2.0})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "is_still_replayable"),
    [
        (lambda trainer: trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, lambda: None), False),
        (lambda trainer: trainer.network.head.register_forward_hook(lambda *_: None), False),
        (lambda trainer: trainer.network.head.requires_grad_(False), True),
        (lambda trainer: setattr(trainer.loss_function, "depth_weight", 1.0), True),
        (lambda trainer: trainer.optimizer.param_groups[0].update(momentum=0.8), True),
        (lambda trainer: freeze_norms(trainer.network), True),
    ],
)
def test_a_change_in_the_middle_of_a_run_ends_a_graph(tmp_path, data, change, is_still_replayable):
    trainer, batch = trainer_of(data, tmp_path, **QUICK), {"image": torch.zeros(2, 1, 32, 32)}
    watcher = StepWatcher(trainer)
    for rate in (1e-3, 2e-3, 3e-3):
        trainer.optimizer.param_groups[0]["lr"] = rate
        watcher.note(batch)
    assert watcher.repeats == 2
    change(trainer)
    watcher.note(batch)
    assert watcher.repeats == 0 and is_replayable(trainer) is is_still_replayable
