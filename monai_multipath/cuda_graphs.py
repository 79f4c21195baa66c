"""A training step as one CUDA graph. Python takes longer to launch a small network's kernels than a GPU to run them."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.engines import IterationEvents
from monai.losses import DiceLoss, TverskyLoss
from monai.networks import nets

from .inferers import AutocastInferer
from .losses import ObjectLoss, SegmentationLoss
from .networks.registry import unwrapped
from .utils import ranks

# A step must repeat unchanged this often before it is recorded.
REPEATS = 3
EVENTS_IN_A_STEP = (
    IterationEvents.FORWARD_COMPLETED,
    IterationEvents.LOSS_COMPLETED,
    IterationEvents.BACKWARD_COMPLETED,
)
MONAI_NETWORKS = (nets.UNet, nets.SegResNet)
Tensors = Mapping[str, torch.Tensor]


def has_graphs(device: torch.device) -> bool:
    """Tell whether steps on a device can be recorded. Those of several processes wait for each other, and cannot."""
    return device.type == "cuda" and ranks.world_size() == 1


def is_replayable(trainer: Any) -> bool:
    """Tell whether a trainer's step has only parts that launch the same kernels each time.

    A graph runs no Python, so any other part, such as a hook or a handler that clips gradients, would be left out.
    """
    network, loss = unwrapped(trainer.network), trainer.loss_function
    if type(loss) is not ObjectLoss or type(loss.heads.loss) is not SegmentationLoss:
        return False
    overlap = loss.heads.loss.overlap
    handlers = [handler for event in EVENTS_IN_A_STEP for handler, *_ in trainer._event_handlers.get(event, ())]
    modules, optimizer = [*network.modules(), *loss.modules()], trainer.optimizer
    hooks = [hook for each in (*modules, optimizer) for name, hook in vars(each).items() if name.endswith("_hooks")]
    return (
        (_is_ours(type(network)) or type(network) in MONAI_NETWORKS)
        and all(_is_ours(kind) or kind.__module__.startswith(("torch.nn.", "monai.")) for kind in map(type, modules))
        and type(overlap) in (DiceLoss, TverskyLoss)
        and getattr(overlap, "class_weight", None) is None  # MONAI reads these back in every call.
        and type(trainer.inferer) is AutocastInferer
        and all(map(_is_ours, [type(optimizer), trainer.prepare_batch, *handlers]))
        and not any(hook for hook in hooks if hook is not network._load_state_dict_pre_hooks)
        and not any(parameter._backward_hooks for parameter in network.parameters())
        and not (trainer.amp or trainer.compile or trainer.accumulation_steps > 1)
    )


def _is_ours(part: Any) -> bool:
    return (getattr(part, "__module__", None) or "").startswith(f"{__package__}.")


class StepWatcher:
    """Count how often a step has been the same: in its shapes, its handlers, and every number of its parts.

    The learning rate may change, since the graph reads it from a tensor.
    """

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.repeats, self._last = trainer, 0, list[Any]()
        modules = [*trainer.network.modules(), *trainer.loss_function.modules()]
        owners = [vars(module) for module in modules]
        self._numbers = [(own, key) for own in owners for key, value in own.items() if isinstance(value, int | float)]
        self._hooks = [own[key] for own in owners for key in ("_forward_hooks", "_forward_pre_hooks")]
        self._parameters = list(trainer.network.parameters())

    def note(self, batch: Tensors) -> None:
        """Compare the coming step with the last."""
        trainer = self.trainer
        now = [
            [planes.shape for planes in batch.values()],
            [len(trainer._event_handlers.get(event, ())) for event in EVENTS_IN_A_STEP],
            [own[key] for own, key in self._numbers],
            list(map(len, self._hooks)),
            [parameter.requires_grad for parameter in self._parameters],
            [group | {"lr": None, "params": len(group["params"])} for group in trainer.optimizer.param_groups],
        ]
        self.repeats, self._last = self.repeats + 1 if now == self._last else 0, now


class StepGraph:
    """Record a trainer's step, from the forward pass to the optimiser, and replay it while nothing changes."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.device = trainer, trainer.state.device
        self._watcher, self._stream = StepWatcher(trainer), torch.cuda.Stream(self.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._batch: dict[str, torch.Tensor] = {}

    def step(self, batch: Tensors) -> tuple[Any, torch.Tensor] | None:
        """Train on ``image`` and its targets, and return the outputs and the loss, or leave the step to the trainer."""
        self._watcher.note(batch)
        repeats = self._watcher.repeats
        with torch.cuda.device(self.device):
            if repeats < REPEATS:
                self._graph, self._batch = None, {}
            elif repeats == REPEATS and is_replayable(self.trainer):
                return self._warm_up(batch)
            elif self._batch:
                return self._replay(batch)
        return None

    def _warm_up(self, batch: Tensors) -> tuple[Any, torch.Tensor]:
        """Take a plain step on the graph's stream, so that CUDA's libraries set themselves up for it."""
        self._batch = {key: planes.clone() for key, planes in batch.items()}
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            outputs = self._train()
        torch.cuda.synchronize()
        return _copied(*outputs)

    def _record(self) -> torch.cuda.CUDAGraph:
        graph, groups = torch.cuda.CUDAGraph(), self.trainer.optimizer.param_groups
        rates, self._rates = [group["lr"] for group in groups], torch.zeros(len(groups), device=self.device).unbind()
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate
        try:
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._train()
        finally:
            for group, value in zip(groups, rates, strict=True):
                group["lr"] = value
        return graph

    def _replay(self, batch: Tensors) -> tuple[Any, torch.Tensor]:
        self._graph = self._graph or self._record()
        for key, planes in batch.items():
            self._batch[key].copy_(planes)
        for rate, group in zip(self._rates, self.trainer.optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        self._graph.replay()
        return _copied(*self._outputs)

    def _train(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        trainer, targets = self.trainer, dict(self._batch)
        trainer.state.output = None  # The last step's autograd nodes belong to another stream.
        trainer.network.train()
        trainer.optimizer.zero_grad(set_to_none=True)
        outputs = trainer.inferer(targets.pop("image"), trainer.network)
        loss = trainer.loss_function(outputs, targets).mean()
        loss.backward()
        trainer.optimizer.step()
        return [head.detach() for head in ([outputs] if torch.is_tensor(outputs) else outputs)], loss.detach()


def _copied(heads: list[torch.Tensor], loss: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """Handlers may keep what they are given, and the next replay overwrites the graph's own."""
    return [head.clone() for head in heads] if len(heads) > 1 else heads[0].clone(), loss.clone()
