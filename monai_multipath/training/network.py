"""Build the network that a run trains, initialise it from another model, and compile or replicate it."""

import importlib.util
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
from ..networks.registry import BATCH_NORMS, depends_on_tile, with_memory_format
from ..networks.transfer import adapt_inputs, adapt_outputs, load_fitting, shared_foreground
from ..utils import ranks
from ..utils.errors import UserError


def build_network(
    definition: Component, device: torch.device, seed: int = 0, weights: Mapping[str, torch.Tensor] | None = None
) -> nn.Module:
    """Build the network to train.

    The layers from SAM 2.1 are frozen: a few images would only degrade them, and skipping their gradients is faster.

    Args:
        definition: the network's class and arguments.
        device: where to put it.
        seed: for its initial weights.
        weights: to start from. A layer that they do not fit keeps its initial weights.

    Returns:
        The network.
    """
    torch.manual_seed(seed)
    network = make_network(definition, trust=True)
    load_fitting(network, weights or {})
    for parameter in pretrained_parameters(network).values():
        parameter.requires_grad_(False)
    return network.to(device)


def pretrained_weights(definition: Component) -> dict[str, torch.Tensor]:
    """Fetch SAM 2.1's weights for a network's Hiera pathways.

    Args:
        definition: the network's class and arguments.

    Returns:
        A partial state dict, which is empty for a network without such a pathway.

    Raises:
        UserError: if they are neither cached nor downloadable.
    """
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
    """Adapt a model's weights to the channels and, if both separate objects, the classes of a new model.

    The background and the depth map are kept. Each class starts as the parent's class of the same name, or else as an
    equal share of the parent's foreground, so a single-class parent passes on exactly the objects that it detects.

    Args:
        parent: the model to fine-tune.
        settings: the new model's settings.

    Returns:
        The ``weights`` for :func:`build_network`.
    """
    old, source = parent.settings, parent.settings.network
    weights = adapt_inputs(dict(parent.network.state_dict()), source.name, source.args, settings.channels)
    if {old.counting, settings.counting} != {"separate"} or old.classes == settings.classes == 2:
        return weights
    mix, shift = shared_foreground(old.out_channels, old.classes, settings.classes)
    same = torch.eye(old.out_channels)
    known = values_by_name(old.class_values, old.class_names) if min(old.classes, settings.classes) > 2 else {}
    for index, value in enumerate(settings.class_values, start=1):
        if old_value := known.get(name_of(value, settings.class_names).casefold()):
            mix[index], shift[index] = same[1 + old.class_values.index(old_value)], 0
    depth, unshifted = same[-1:], torch.zeros(1)
    return adapt_outputs(weights, source.name, source.args, torch.cat([mix, depth]), torch.cat([shift, unshifted]))


def replicate(
    network: nn.Module, device: torch.device, spatial_dims: int, long_run: bool = False, distributed: bool = False
) -> Any:
    """Wrap a network for the trainer. The wrapped network still holds the weights that are validated and saved.

    Args:
        network: is moved to ``device``, in the memory format that is fastest there.
        device: where to train.
        spatial_dims: 2 or 3.
        long_run: whether the run is long enough to repay ``torch.compile`` on a GPU.
        distributed: use ``DistributedDataParallel`` if there are several processes.

    Returns:
        The module for the trainer to call.
    """
    on_gpu, wrapped = device.type == "cuda", network.to(device)
    if on_gpu or not depends_on_tile(network):  # On a CPU this layout slows the paper's network down.
        with_memory_format(network, memory_format(device, spatial_dims), spatial_dims)
        network.register_load_state_dict_pre_hook(_load_copies)
    if distributed and ranks.world_size() > 1:
        wrapped = DistributedDataParallel(network, device_ids=[device] if on_gpu else None)
    if on_gpu and long_run and importlib.util.find_spec("triton") and shutil.which("cc"):
        return CompiledWhenFrozen(wrapped)
    return wrapped


class CompiledWhenFrozen(nn.Module):
    """Run a network through ``torch.compile`` once all its batch norms are frozen.

    Until then their momentum changes from step to step, and each change would trigger a recompilation.

    Args:
        network: the network to wrap.
        backend: as in ``torch.compile``.
    """

    def __init__(self, network: nn.Module, backend: Any = "inductor") -> None:
        super().__init__()
        self._orig_mod = network  # The name that torch.compile's wrapper uses.
        self._norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS)]
        self._compiled = [torch.compile(network, backend=backend)]  # In a list, or it would be a second submodule.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the compiled network when training with frozen norms, and the plain one otherwise.

        Args:
            args: the network's positional arguments.
            kwargs: its keyword arguments.

        Returns:
            Its output.
        """
        if self.training and not any(norm.training for norm in self._norms):
            return self._compiled[0](*args, **kwargs)
        return self._orig_mod(*args, **kwargs)


def _load_copies(_: nn.Module, state: dict[str, Any], *__: Any) -> None:
    """In channels-last layout PyTorch refuses reshaped views of a network's own weights, which ``MonaiAlgo`` loads."""
    state.update({name: value.clone() for name, value in state.items() if torch.is_tensor(value)})
