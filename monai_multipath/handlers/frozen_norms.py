"""Training with batch norm's statistics fixed."""

from types import MethodType
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn

from ..networks.registry import BATCH_NORMS, convolutions_with_norms
from .schedule import Clock

MIN_STEPS = 100


class BatchNormFreezer:
    """Freeze batch norm's statistics early, so that the rest of the run trains the network exactly as it predicts.

    With small batches, a network otherwise learns to rely on batch statistics, which prediction does not have.

    Args:
        network: the network being trained.
        clock: the run's clock.
        at: the share of the run after which to freeze them, or ``None`` for never.
        settled: freeze them from the first step, because they belong to a trained model that is being fine-tuned.
    """

    def __init__(self, network: nn.Module, clock: Clock, at: float | None = 0.15, settled: bool = False) -> None:
        self.network, self.clock, self.at, self.settled = network, clock, at, settled
        self.norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS)]

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        step = engine.state.iteration
        for norm in self.norms:
            norm.momentum = max(min(1, 4 / step), 0.04)  # The first batches must outweigh the initial values.
        if self.norms and self.at is not None and (self.settled or self._is_due(step)):
            freeze_norms(self.network)
            self.norms = []

    def _is_due(self, step: int) -> bool:
        return self.clock.progress > (self.at or 0) and step > MIN_STEPS


def freeze_norms(network: nn.Module) -> None:
    """Freeze batch norm's statistics permanently. The norms' weights and biases still learn.

    Args:
        network: is changed in place. On a CPU, its norms are also folded into their convolutions, which is faster.
    """
    for module in network.modules():
        if isinstance(module, BATCH_NORMS):
            norm: Any = module
            norm.training = False
            norm.train = lambda mode=True: None  # The trainer sets training mode before every step.
    for block, conv, norm in convolutions_with_norms(network):
        foldable = isinstance(norm, BATCH_NORMS) and norm.affine and norm.track_running_stats
        if foldable and not conv.transposed and conv.weight.is_cpu:
            block.forward = MethodType(_folded_forward, block)


def _folded_forward(block: Any, x: torch.Tensor) -> torch.Tensor:
    """Scale the kernel instead of the feature map, which gives the same gradients with fewer passes over the map."""
    if not block.training:
        return nn.Sequential.forward(block, x)
    conv, (norm, *others) = block.conv, block.adn
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    bias = norm.bias + gain * ((0 if conv.bias is None else conv.bias) - norm.running_mean)
    x = conv._conv_forward(x, conv.weight * gain.view(-1, *[1] * (x.ndim - 1)), bias)
    for layer in others:
        x = layer(x)
    return x
