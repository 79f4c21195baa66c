"""The network that a run trains: built from its plan, then compiled and replicated where that pays."""

import importlib.util
import math
import shutil
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..core.settings import Component, Settings
from ..inference.devices import memory_format
from ..inference.model import Model, make_network
from ..io.annotations.classes import name_of, values_by_name
from ..networks import MultiPathUNet
from ..networks.hiera import SAM2_REPOSITORY, pretrained_parameters
from ..networks.registry import BATCH_NORMS, depends_on_tile
from ..utils import ranks
from ..utils.errors import UserError


def build_network(
    definition: Component, device: torch.device, seed: int = 0, weights: Mapping[str, torch.Tensor] | None = None
) -> nn.Module:
    """Build a network on a device, with seeded weights or with those of a model to fine-tune.

    A layer whose weights have another shape starts afresh. The layers that come from SAM 2.1 are frozen: a few images
    would only spoil them, and a step then needs no gradients for them.
    """
    torch.manual_seed(seed)
    network = make_network(definition, trust=True)
    own = network.state_dict()
    network.load_state_dict(own | {name: w for name, w in (weights or {}).items() if w.shape == own[name].shape})
    for parameter in pretrained_parameters(network).values():
        parameter.requires_grad_(False)
    return network.to(device)


def pretrained_weights(definition: Component) -> dict[str, torch.Tensor]:
    """Return SAM 2.1's weights for a network's Hiera pathways, if it has any."""
    with torch.random.fork_rng([]):
        network = make_network(definition, trust=True)
    if not (isinstance(network, MultiPathUNet) and (parameters := pretrained_parameters(network))):
        return {}
    try:
        network.load_sam2()
    except OSError as error:
        raise UserError(
            f"The weights of {SAM2_REPOSITORY} could not be fetched from huggingface.co; connect to the internet once, "
            "or start from a shipped model with --from cells."
        ) from error
    return {name: parameter.detach() for name, parameter in parameters.items()}


def inherited_weights(parent: Model, settings: Settings) -> dict[str, torch.Tensor]:
    """Return a parent's weights, fitted to the channels in ``settings`` and, if both separate objects, to its classes.

    With other channels, the network starts by seeing their mean as the parent sees a grey image.
    The background and the depth map stay. A class starts as the parent's class of the same name, or else as its share
    of the parent's foreground, so that a parent of one class passes on exactly the objects that it finds.
    """
    weights, old = dict(parent.network.state_dict()), parent.settings
    if old.channels != settings.channels:
        for name, axis in _axes_of("in_channels", old, weights).items():
            if weights[name].ndim > 1:  # A norm of the input starts afresh.
                shared = weights[name].sum(axis, keepdim=True) / settings.channels
                weights[name] = shared.repeat_interleave(settings.channels, axis)
    if {old.counting, settings.counting} != {"separate"} or old.classes == settings.classes == 2:
        return weights
    mix, shift = torch.zeros(settings.out_channels, old.out_channels), torch.zeros(settings.out_channels)
    mix[0, 0] = mix[-1, -1] = 1
    known = values_by_name(old.class_values, old.class_names) if min(old.classes, settings.classes) > 2 else {}
    for index, value in enumerate(settings.class_values, start=1):
        if same := known.get(name_of(value, settings.class_names).casefold()):
            mix[index, 1 + old.class_values.index(same)] = 1
        else:
            mix[index, 1:-1] = 1 / len(old.class_values)
            shift[index] = math.log(len(old.class_values) / len(settings.class_values))
    for name, axis in _axes_of("out_channels", old, parent.network.state_dict()).items():
        mixed = (weights[name].movedim(axis, -1) @ mix.T).movedim(-1, axis)
        weights[name] = mixed + shift if name.endswith("bias") else mixed
    return weights


def _axes_of(argument: str, settings: Settings, weights: Mapping[str, torch.Tensor]) -> dict[str, int]:
    """Find, in any network, the weights with an axis for its inputs or outputs: they grow if it has one more."""
    size = settings.network.args.get(argument)
    if not isinstance(size, int):
        return {}
    args = settings.network.args | {argument: size + 1}
    with torch.random.fork_rng([]):
        wider = make_network(Component(name=settings.network.name, args=args), trust=True).state_dict()
    axes = {}
    for name, weight in weights.items():
        growth = [new - old for new, old in zip(wider[name].shape, weight.shape, strict=True)]
        if sum(growth) == 1 and weight.shape[growth.index(1)] == size:
            axes[name] = growth.index(1)
    return axes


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
        network.to(memory_format=memory_format(device, spatial_dims))  # type: ignore[call-overload]
        network.register_load_state_dict_pre_hook(_load_copies)
    if distributed and ranks.world_size() > 1:
        wrapped = DistributedDataParallel(network, device_ids=[device] if on_gpu else None)
    if on_gpu and long_run and importlib.util.find_spec("triton") and shutil.which("cc"):
        return CompiledWhenFrozen(wrapped)
    return wrapped


class CompiledWhenFrozen(nn.Module):
    """Run a network through ``torch.compile`` once none of its batch norms gathers statistics.

    Until then their momentum changes from step to step, and each change would compile the network anew.
    """

    def __init__(self, network: nn.Module, backend: Any = "inductor") -> None:
        super().__init__()
        self._orig_mod = network  # As PyTorch's own wrapper names it.
        self._norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS)]
        self._compiled = [torch.compile(network, backend=backend)]  # In a list, or it would be a second submodule.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.training and not any(norm.training for norm in self._norms):
            return self._compiled[0](*args, **kwargs)
        return self._orig_mod(*args, **kwargs)


def _load_copies(_: nn.Module, state: dict[str, Any], *__: Any) -> None:
    """In channels-last layout PyTorch refuses reshaped views of a network's own weights, which ``MonaiAlgo`` loads."""
    state.update({name: value.clone() for name, value in state.items() if torch.is_tensor(value)})
