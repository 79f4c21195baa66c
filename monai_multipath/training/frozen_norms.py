"""Training with batch norm's statistics fixed."""

from types import MethodType
from typing import Any

import torch
from torch import nn

from ..networks.registry import BATCH_NORMS, convolutions_with_norms


def freeze_norms(network: nn.Module) -> None:
    """Fix the statistics for good. The norms' gains and biases go on learning."""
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
    """Scale the kernel in place of the feature map: the same gradients, without the norm's passes over the map."""
    if not block.training:
        return nn.Sequential.forward(block, x)
    conv, (norm, *others) = block.conv, block.adn
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    bias = norm.bias + gain * ((0 if conv.bias is None else conv.bias) - norm.running_mean)
    x = conv._conv_forward(x, conv.weight * gain.view(-1, *[1] * (x.ndim - 1)), bias)
    for layer in others:
        x = layer(x)
    return x
