"""Building a network from a name and plain arguments. Nothing else in a model's folder can choose code."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from monai.networks import eval_mode, nets
from monai.networks.blocks import Convolution
from torch import nn

from .dense_unet import DenseUNet
from .multipath_unet import MultiPathUNet
from .multires_unet import MultiResUNet
from .padding import AnySizeNetwork
from .plain_unet import PlainUNet
from .unet_plus_plus import UNetPlusPlus

_CLASSES = [*vars(nets).values(), MultiPathUNet, PlainUNet, UNetPlusPlus, DenseUNet, MultiResUNet]
NETWORKS: dict[str, type[nn.Module]] = {
    candidate.__name__: candidate
    for candidate in _CLASSES
    if inspect.isclass(candidate)
    and issubclass(candidate, nn.Module)
    and {"spatial_dims", "in_channels", "out_channels"} <= set(inspect.signature(candidate).parameters)
}
BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
_TILE_WIDE_NORMS = (nn.InstanceNorm2d, nn.InstanceNorm3d, nn.GroupNorm)


def build_network(name: str, args: Mapping[str, Any]) -> nn.Module:
    if name not in NETWORKS:
        raise ValueError(f"'{name}' is not a segmentation network of monai_multipath.networks or monai.networks.nets")
    parameters = inspect.signature(NETWORKS[name]).parameters
    for argument, parameter in parameters.items():
        # These would download or open files.
        if argument.startswith("pretrained") and args.get(argument, parameter.default):
            raise ValueError(f"'{argument}' must be off")
    return NETWORKS[name](**args)


def size_multiple(network: nn.Module, in_channels: int, spatial_dims: int) -> int:
    """The number that input sides must be a multiple of, found by trying for networks that do not say."""
    if isinstance(network, AnySizeNetwork):
        return max(network.stride)
    failure: Exception | None = None
    for multiple in (8, 16, 32, 64):
        image = torch.zeros(1, in_channels, 3 * multiple, *[2 * multiple] * (spatial_dims - 1))
        try:
            with eval_mode(network):
                logits = network(image)
        except (RuntimeError, ValueError) as error:
            failure = error
            continue
        if isinstance(logits, torch.Tensor) and logits.shape[2:] == image.shape[2:]:
            return multiple
    raise ValueError(f"it does not return one tensor of the input's size ({failure})")


def depends_on_tile(network: nn.Module) -> bool:
    """Instance and group norm see the whole tile, so such a network must predict on tiles like its crops."""
    return any(isinstance(module, _TILE_WIDE_NORMS) for module in network.modules())


def convolutions_with_norms(network: nn.Module) -> list[tuple[Any, Any, Any]]:
    """Each of MONAI's convolution blocks that goes on after its convolution: the block and its first two layers."""
    blocks: list[Any] = [block for block in network.modules() if isinstance(block, Convolution)]
    return [
        (block, block.conv, block.adn[0])
        for block in blocks
        if len(getattr(block, "adn", ())) and isinstance(block.conv, nn.modules.conv._ConvNd)
    ]
