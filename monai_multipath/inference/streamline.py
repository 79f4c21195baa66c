"""A copy of a network that only predicts, and does so faster."""

import copy

import torch
from monai.networks.blocks import Convolution
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..networks.registry import BATCH_NORMS
from .precision import channels_last


class ChannelsLastInstanceNorm(nn.Module):
    """Instance norm as a group norm, whose kernel is fast in channels-last layout."""

    def __init__(self, norm: nn.InstanceNorm2d | nn.InstanceNorm3d) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.group_norm(x, x.shape[1], self.norm.weight, self.norm.bias, self.norm.eps)


def streamline(network: nn.Module, spatial_dims: int, device: torch.device) -> nn.Module:
    """Fold batch norm into the convolutions and switch to channels-last layout."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for block in list(network.modules()):
        if not isinstance(block, Convolution) or not hasattr(block, "adn"):
            continue
        conv, after = block.get_submodule("conv"), block.get_submodule("adn")
        name, first = next(after.named_children(), ("", None))
        if isinstance(first, BATCH_NORMS) and first.track_running_stats and isinstance(conv, nn.modules.conv._ConvNd):
            block.conv = fuse_conv_bn_eval(conv, first, transpose=conv.transposed)
            delattr(after, name)
        elif isinstance(first, nn.InstanceNorm2d | nn.InstanceNorm3d) and not first.track_running_stats:
            setattr(after, name, ChannelsLastInstanceNorm(first))
    return network.to(device, memory_format=channels_last(spatial_dims))  # type: ignore[call-overload]
