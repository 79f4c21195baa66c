"""Build a network from a name and plain arguments, and inspect any network. Untrusted names come from a fixed list."""

import copy
import inspect
import pydoc
from collections.abc import Mapping
from typing import Any

import torch
from monai.networks import eval_mode, nets
from monai.networks.blocks import Convolution
from torch import nn

from .. import networks
from .padding import AnySizeNetwork

SIZE_ARGUMENTS = ("spatial_dims", "in_channels", "out_channels")
NETWORKS: dict[str, type[nn.Module]] = {
    candidate.__name__: candidate
    for candidate in (*vars(nets).values(), *(getattr(networks, name) for name in networks.__all__))
    if inspect.isclass(candidate)
    and issubclass(candidate, nn.Module)
    and set(SIZE_ARGUMENTS) <= set(inspect.signature(candidate).parameters)
}
BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
_TILE_WIDE_NORMS = (nn.InstanceNorm2d, nn.InstanceNorm3d, nn.GroupNorm)


def network_class(name: str, trust: bool = False) -> type[nn.Module]:
    """Look up a network class.

    Args:
        name: a key of ``NETWORKS`` or, with ``trust``, a dotted path.
        trust: allow importing any class.

    Returns:
        The class.

    Raises:
        ValueError: if the name is not listed and cannot be imported.
    """
    if name in NETWORKS:
        return NETWORKS[name]
    if not trust or "." not in name:
        advice = "; if you trust the model's code, say so with --trust" if "." in name else ""
        raise ValueError(
            f"'{name}' is not a segmentation network of monai_multipath.networks or monai.networks.nets{advice}"
        )
    found = pydoc.locate(name)
    if not (inspect.isclass(found) and issubclass(found, nn.Module)):
        raise ValueError(f"'{name}' is not a network class that can be imported")
    return found


def public_path(name: str) -> str:
    """Give a network's ``_target_`` for a config.

    Args:
        name: a key of ``NETWORKS``, or a dotted path.

    Returns:
        The dotted path under which it is exported.
    """
    if name not in NETWORKS:
        return name
    return f"{networks.__name__ if hasattr(networks, name) else nets.__name__}.{name}"


def build_network(name: str, args: Mapping[str, Any], trust: bool = False) -> nn.Module:
    """Build a network with freshly initialised weights.

    Args:
        name: as for :func:`network_class`.
        args: the constructor's arguments.
        trust: allow importing any class.

    Returns:
        The network.

    Raises:
        ValueError: if an argument would make it download or open a file of pretrained weights.
    """
    kind = network_class(name, trust)
    for argument, parameter in inspect.signature(kind).parameters.items():
        # These would download or open files.
        if argument.startswith("pretrained") and args.get(argument, parameter.default):
            raise ValueError(f"'{argument}' must be off")
    return kind(**args)


def unwrapped(network: nn.Module) -> nn.Module:
    """Remove the wrappers of ``DistributedDataParallel`` and ``torch.compile``.

    Args:
        network: wrapped or not.

    Returns:
        The innermost network.
    """
    network = getattr(network, "_orig_mod", network)
    return unwrapped(network.module) if isinstance(network, nn.parallel.DistributedDataParallel) else network


def copy_network(network: nn.Module) -> nn.Module:
    """Deep-copy a network, even one that holds its last outputs, as ``DynUNet`` does under deep supervision.

    Args:
        network: the network to copy.

    Returns:
        The copy.
    """
    held = [value for module in network.modules() for value in vars(module).values()]
    tensors = [each for value in held for each in (value if isinstance(value, list) else [value])]
    return copy.deepcopy(network, {id(t): t.detach() for t in tensors if torch.is_tensor(t) and not t.is_leaf})


def with_memory_format(network: nn.Module, layout: torch.memory_format, spatial_dims: int) -> nn.Module:
    """Convert a network's kernels to a memory format. ``Module.to`` fails on a 3D network that also has 2D kernels.

    Args:
        network: is changed in place.
        layout: the memory format.
        spatial_dims: the number of spatial axes that it is for. Other kernels are left alone.

    Returns:
        The same network.
    """
    for parameter in network.parameters():
        if parameter.ndim == spatial_dims + 2:
            parameter.data = parameter.data.to(memory_format=layout)
    return network


def heads_of(outputs: Any, image: torch.Tensor, network: Any) -> list[torch.Tensor]:
    """Normalise the ways in which networks return deep-supervision outputs.

    Args:
        outputs: a tensor, a tensor stacked along axis 1, or a list.
        image: the input batch.
        network: the network that gave them, or ``None`` if a list has the final logits first.

    Returns:
        A list of logits, the final ones first.
    """
    if isinstance(outputs, torch.Tensor):
        return list(outputs.unbind(1)) if outputs.ndim > image.ndim else [outputs]
    final_last = network is not None and isinstance(unwrapped(network), nets.BasicUNetPlusPlus)
    return list(outputs)[:: -1 if final_last else 1]


def size_multiple(network: nn.Module, in_channels: int, spatial_dims: int) -> int:
    """Find the number that a network's input sides must be a multiple of, by trial if it does not state one.

    Args:
        network: the network.
        in_channels: its input channels.
        spatial_dims: its number of spatial axes.

    Returns:
        The multiple.

    Raises:
        ValueError: if no trial gives logits of the input's size.
    """
    if isinstance(network, AnySizeNetwork):
        return max(network.stride)
    failure: Exception | None = None
    for multiple in (8, 16, 32, 64):
        image = torch.zeros(1, in_channels, 3 * multiple, *[2 * multiple] * (spatial_dims - 1))
        try:
            with eval_mode(network):
                logits = heads_of(network(image), image, network)[0]
        except (RuntimeError, ValueError) as error:
            failure = error
            continue
        if isinstance(logits, torch.Tensor) and logits.shape[2:] == image.shape[2:]:
            return multiple
    raise ValueError(f"it does not return logits of the input's size ({failure})")


def depends_on_tile(network: nn.Module) -> bool:
    """Check for norms that pool over the whole input. Such a network must predict on tiles like its training crops.

    Args:
        network: the network.

    Returns:
        Whether it has an instance norm or a group norm.
    """
    return any(isinstance(module, _TILE_WIDE_NORMS) for module in network.modules())


def convolutions_with_norms(network: nn.Module) -> list[tuple[Any, Any, Any]]:
    """Find MONAI's ``Convolution`` blocks in which another layer follows the convolution.

    Args:
        network: the network to search.

    Returns:
        Each block, its convolution, and the following layer, which is usually a norm.
    """
    blocks: list[Any] = [block for block in network.modules() if isinstance(block, Convolution)]
    return [
        (block, block.conv, block.adn[0])
        for block in blocks
        if len(getattr(block, "adn", ())) and isinstance(block.conv, nn.modules.conv._ConvNd)
    ]
