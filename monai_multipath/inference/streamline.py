"""A copy of a network that only predicts, and does so faster."""

import copy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..networks.registry import BATCH_NORMS, convolutions_with_norms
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
    for block, conv, norm in convolutions_with_norms(network):
        if isinstance(norm, BATCH_NORMS) and norm.track_running_stats:
            block.conv, block.adn[0] = fuse_conv_bn_eval(conv, norm, transpose=conv.transposed), nn.Identity()
        elif isinstance(norm, nn.InstanceNorm2d | nn.InstanceNorm3d) and not norm.track_running_stats:
            block.adn[0] = ChannelsLastInstanceNorm(norm)
    return network.to(device, memory_format=channels_last(spatial_dims))  # type: ignore[call-overload]


class StreamlinedCopies:
    """Streamlines a network again only when its weights have changed."""

    def __init__(self, device: torch.device, fixed_weights: bool) -> None:
        self.device, self.fixed_weights = device, fixed_weights
        self._made: dict[nn.Module, tuple[torch.Tensor, nn.Module]] = {}

    def __call__(self, network: nn.Module, spatial_dims: int) -> nn.Module:
        tensors = () if self.fixed_weights else (*network.parameters(), *network.buffers())
        weights = torch.cat([torch.zeros(0), *(tensor.detach().flatten().cpu() for tensor in tensors)])
        if network not in self._made or not torch.equal(weights, self._made[network][0]):
            self._made[network] = weights, streamline(network, spatial_dims, self.device)
        return self._made[network][1]
