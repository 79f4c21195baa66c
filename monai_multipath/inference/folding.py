"""A copy of a network that only predicts, and does so faster."""

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..networks.registry import BATCH_NORMS, convolutions_with_norms, copy_network
from .devices import channels_last


class ChannelsLastInstanceNorm(nn.Module):
    """Instance norm as a group norm, whose kernel is fast in channels-last layout."""

    def __init__(self, norm: nn.InstanceNorm2d | nn.InstanceNorm3d) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.group_norm(x, x.shape[1], self.norm.weight, self.norm.bias, self.norm.eps)


def fold_norms(network: nn.Module, spatial_dims: int, device: torch.device) -> nn.Module:
    """Copy a network, with batch norm folded into its convolutions, in channels-last layout."""
    network = copy_network(network).eval().requires_grad_(False)
    for block, conv, norm in convolutions_with_norms(network):
        if isinstance(norm, BATCH_NORMS) and norm.track_running_stats:
            block.conv, block.adn[0] = fuse_conv_bn_eval(conv, norm, transpose=conv.transposed), nn.Identity()
        elif isinstance(norm, nn.InstanceNorm2d | nn.InstanceNorm3d) and not norm.track_running_stats:
            block.adn[0] = ChannelsLastInstanceNorm(norm)
    return network.to(device, memory_format=channels_last(spatial_dims))  # type: ignore[call-overload]
