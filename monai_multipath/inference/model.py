"""Loading a trained model. Only its settings and its weights are read, and neither can run code."""

import hashlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.installed import find_model
from ..core.settings import WEIGHTS_FILE, Component, Settings
from ..utils.errors import UserError
from ..utils.files import sha256_of
from .unet_graph import DEFAULTS, NetworkGraph, build_graph
from .weights import read_weights

if TYPE_CHECKING:  # PyTorch takes seconds to import, so each function that needs it does so itself.
    from torch import nn

SPARE_PARAMETERS = 10**6


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its weights, in evaluation mode, and the settings that go with it."""

    settings: Settings
    network: "nn.Module" = field(repr=False)
    name: str = ""
    weights_sha256: str = ""
    source: str = ""
    """Its folder, or its name if it is a shipped model."""


class StoredModel(Model):
    """A model whose network has a graph for ONNX Runtime. PyTorch's ``network`` is built when it is first asked for."""

    weights: Mapping[str, np.ndarray]
    graph: NetworkGraph

    def __init__(self, settings: Settings, content: bytes, name: str, source: str) -> None:
        weights = read_weights(content)
        graph, sha256 = build_graph(settings, weights), hashlib.sha256(content).hexdigest()
        vars(self).update(
            settings=settings, name=name, weights_sha256=sha256, source=source, weights=weights, graph=graph
        )

    @cached_property
    def network(self) -> "nn.Module":
        """The network in PyTorch, with the weights that were read."""
        import torch

        with torch.random.fork_rng([]):
            network = make_network(self.settings.network)
        weights = {name: torch.from_numpy(values.copy()) for name, values in self.weights.items()}
        return _filled(network, weights, f"The weights of {self.name} do not fit the network in its settings")

    @property
    def is_as_stored(self) -> bool:
        """Whether ``network`` has never been asked for, and so cannot have been changed."""
        return "network" not in vars(self)


def open_model(model: str | Path, trust: bool = False) -> Model:
    """Load a model without PyTorch if its network has a graph. :func:`load_model` takes or refuses any other."""
    folder = find_model(model)
    settings = Settings.load(folder)
    if settings.network.name in DEFAULTS and (folder / WEIGHTS_FILE).is_file():
        with suppress(OSError, ValueError):
            return StoredModel(settings, (folder / WEIGHTS_FILE).read_bytes(), *_name_and_source(model, folder))
    return load_model(model, trust)


def make_network(spec: Component, trust: bool = False) -> "nn.Module":
    """Build a network with fresh weights, or raise ``UserError``."""
    from ..networks.registry import build_network

    try:
        return build_network(spec.name, spec.args, trust)
    except UserError:
        raise
    except Exception as error:  # Networks reject arguments in many ways.
        raise UserError(f"The network {spec.name} cannot be built: {str(error).rstrip('.')}.") from error


def read_tensors(path: Path) -> Any:
    """Read a file of ``torch.save`` that holds only tensors and plain values."""
    import torch

    if not path.is_file():
        raise UserError(f"{path} does not exist; the run may not have finished an epoch.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(f"{path} is damaged, or holds more than plain tensors, so it was not loaded.") from error


def load_model(model: str | Path, trust: bool = False, network: "nn.Module | None" = None) -> Model:
    """Load a run's folder or a shipped model, strictly, ready to predict.

    Args:
        model: the folder, or the name.
        trust: let the settings name any network class. It is imported, from the model's folder if it lies there.
        network: takes the weights in place of the network that the settings describe.
    """
    import torch

    folder = find_model(model)
    settings, path = Settings.load(folder), folder / WEIGHTS_FILE
    weights = read_tensors(path)
    if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise UserError(f"{path} is not a flat state dict of weights.")
    if not all(value.isfinite().all() for value in weights.values()):
        raise UserError(f"The weights in {path} hold NaN or infinite values.")
    misfit = f"The weights in {path} do not fit {'network_def' if network else 'the network in its settings'}"
    if network is None:
        room = 2 * sum(value.numel() for value in weights.values()) + SPARE_PARAMETERS
        with torch.random.fork_rng([]), _at_most(room, f"{misfit}, which is larger."), _importable(folder, trust):
            network = make_network(settings.network, trust)
    name, source = _name_and_source(model, folder)
    return Model(settings, _filled(network, weights, misfit), name, sha256_of(path), source)


def _filled(network: "nn.Module", weights: Mapping[str, Any], misfit: str) -> "nn.Module":
    expected = {(name, value.shape) for name, value in network.state_dict().items()}
    if misfits := sorted(expected ^ {(name, value.shape) for name, value in weights.items()}):
        raise UserError(f"{misfit}, starting at '{misfits[0][0]}'.")
    network.load_state_dict(weights)
    return network.eval()


def _name_and_source(model: str | Path, folder: Path) -> tuple[str, str]:
    return (folder.resolve().name, str(folder.resolve())) if folder == Path(model) else (str(model), str(model))


@contextmanager
def _at_most(parameters: int, message: str) -> Iterator[None]:
    """Stop a network from being built past a size. Each parameter is counted before its memory is written to."""
    from torch import nn

    def count(_: nn.Module, __: str, parameter: nn.Parameter) -> None:
        nonlocal parameters
        parameters -= parameter.numel()
        if parameters < 0:
            raise UserError(message)

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


@contextmanager
def _importable(folder: Path, trust: bool) -> Iterator[None]:
    """Let a trusted bundle's ``scripts`` be found, as MONAI does."""
    added = [str(folder.resolve())] if trust else []
    sys.path[:0] = added
    try:
        yield
    finally:
        for entry in added:
            sys.path.remove(entry)
