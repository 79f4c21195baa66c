"""The network that a run trains: built from its plan, then compiled and replicated where that pays."""

import importlib.util
import shutil
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..core import ranks
from ..core.settings import Component
from ..inference.devices import channels_last
from ..inference.model import make_network
from ..networks.registry import depends_on_tile


def build_network(
    definition: Component, device: torch.device, seed: int = 0, weights: Mapping[str, torch.Tensor] | None = None
) -> nn.Module:
    """Build a network on a device, with seeded weights or with those of a model to fine-tune.

    Layers change shape only when the channels or classes do; those start afresh.
    """
    torch.manual_seed(seed)
    network = make_network(definition, trust=True)
    own = network.state_dict()
    network.load_state_dict(own | {name: w for name, w in (weights or {}).items() if w.shape == own[name].shape})
    return network.to(device)


def replicate(
    network: nn.Module, device: torch.device, spatial_dims: int, long_run: bool = False, distributed: bool = False
) -> Any:
    """Wrap a network as the trainer calls it. The network itself keeps the weights that are validated and saved.

    Args:
        network: is moved to ``device``, in the layout that is fastest there.
        device: where it runs.
        spatial_dims: 2 or 3.
        long_run: whether compiling it for a GPU pays.
        distributed: give each process a replica.
    """
    on_gpu, wrapped = device.type == "cuda", network.to(device)
    if on_gpu or not depends_on_tile(network):  # On a CPU this layout slows the paper's network down.
        network.to(memory_format=channels_last(spatial_dims))  # type: ignore[call-overload]
        network.register_load_state_dict_pre_hook(_load_copies)
    if distributed and ranks.world_size() > 1:
        wrapped = DistributedDataParallel(network, device_ids=[device] if on_gpu else None)
    if on_gpu and long_run and importlib.util.find_spec("triton") and shutil.which("cc"):
        return torch.compile(wrapped)
    return wrapped


def _load_copies(_: nn.Module, state: dict[str, Any], *__: Any) -> None:
    """In channels-last layout PyTorch refuses reshaped views of a network's own weights, which ``MonaiAlgo`` loads."""
    state.update({name: value.clone() for name, value in state.items() if torch.is_tensor(value)})
