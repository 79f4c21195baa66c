"""Loading a trained model. Only its settings, weights and graph are read, and none of them can run code."""

import hashlib
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.installed import find_model
from ..core.settings import WEIGHTS_FILE, Component, Settings
from ..utils.errors import UserError
from .graph import NetworkGraph

if TYPE_CHECKING:  # PyTorch takes seconds to import, so each function that needs it does so itself.
    from torch import nn

SPARE_PARAMETERS = 10**6


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network and the settings that go with it.

    Attributes:
        settings: its ``settings.json``.
        network: has its weights, and is in evaluation mode.
        name: what results call it.
        weights_sha256: the hash of its ``model.pt``.
        source: its folder, or its name if it is a shipped model.
    """

    settings: Settings
    network: "nn.Module" = field(repr=False)
    name: str = ""
    weights_sha256: str = ""
    source: str = ""


class StoredModel(Model):
    """A model that has a graph for ONNX Runtime. PyTorch's ``network`` is built when it is first asked for.

    Args:
        model: a run's folder, or the name of a shipped model.

    Attributes:
        weights: the content of its ``model.pt``.
        graph: its network as ONNX, or ``None`` if it has none for these weights and settings.
    """

    weights: bytes
    graph: NetworkGraph | None
    _folder: Path

    def __init__(self, model: str | Path) -> None:
        folder = find_model(model)
        settings, weights = Settings.load(folder), _content_of(folder / WEIGHTS_FILE)
        (name, source), sha256 = _name_and_source(model, folder), hashlib.sha256(weights).hexdigest()
        vars(self).update(settings=settings, name=name, weights_sha256=sha256, source=source)  # The fields are frozen.
        vars(self).update(weights=weights, graph=NetworkGraph.load(folder, settings, sha256), _folder=folder)

    @cached_property
    def network(self) -> "nn.Module":
        """The network in PyTorch, with the weights that were read."""
        return self._loaded(trust=False).network

    @property
    def is_as_stored(self) -> bool:
        """Whether ``network`` has never been asked for, and so cannot have been changed."""
        return "network" not in vars(self)

    def _loaded(self, trust: bool, network: "nn.Module | None" = None) -> Model:
        import torch

        path = self._folder / WEIGHTS_FILE
        weights = _tensors_in(self.weights, path)
        if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
            raise UserError(f"{path} is not a flat state dict of weights.")
        if not all(value.isfinite().all() for value in weights.values()):
            raise UserError(f"The weights in {path} hold NaN or infinite values.")
        misfit = f"The weights in {path} do not fit {'network_def' if network else 'the network in its settings'}"
        if network is None:
            room = 2 * sum(value.numel() for value in weights.values()) + SPARE_PARAMETERS
            limit = _at_most(room, f"{misfit}, which is larger.")
            with torch.random.fork_rng([]), limit, _importable(self._folder, trust):
                network = make_network(self.settings.network, trust)
        expected = {(name, value.shape) for name, value in network.state_dict().items()}
        if misfits := sorted(expected ^ {(name, value.shape) for name, value in weights.items()}):
            raise UserError(f"{misfit}, starting at '{misfits[0][0]}'.")
        network.load_state_dict(weights)
        return Model(self.settings, network.eval(), self.name, self.weights_sha256, self.source)


def open_model(model: str | Path, trust: bool = False) -> Model:
    """Load a model for prediction, without importing PyTorch if it has a graph.

    Args:
        model: a run's folder, or the name of a shipped model.
        trust: as for :func:`load_model`.

    Returns:
        A :class:`StoredModel` if the folder has a graph for its weights and settings, or else a model in PyTorch.

    Raises:
        UserError: as :func:`load_model` does.
    """
    stored = StoredModel(model)
    is_listed = "." not in stored.settings.network.name  # The code of any other class may have changed.
    return stored if stored.graph and is_listed else stored._loaded(trust)


def load_model(model: str | Path, trust: bool = False, network: "nn.Module | None" = None) -> Model:
    """Load a model into PyTorch, ready to predict.

    Args:
        model: a run's folder, or the name of a shipped model.
        trust: let the settings name any network class. It is imported, from the model's folder if it lies there.
        network: takes the weights in place of the network that the settings describe.

    Returns:
        The model, with its network on the CPU unless one was given.

    Raises:
        UserError: if a file is missing or invalid, or if the weights are not finite or do not fit the network exactly.
    """
    return StoredModel(model)._loaded(trust, network)


def make_network(spec: Component, trust: bool = False) -> "nn.Module":
    """Build a network with fresh weights.

    Args:
        spec: the name of its class, and its arguments.
        trust: allow a dotted path to any class, which is then imported.

    Returns:
        The network, in training mode.

    Raises:
        UserError: if the class is unknown or rejects the arguments.
    """
    from ..networks.registry import build_network

    try:
        return build_network(spec.name, spec.args, trust)
    except UserError:
        raise
    except Exception as error:  # Networks reject arguments in many ways.
        raise UserError(f"The network {spec.name} cannot be built: {str(error).rstrip('.')}.") from error


def read_tensors(path: Path) -> Any:
    """Read a file of ``torch.save`` without running code from it.

    Args:
        path: the file.

    Returns:
        What was saved, on the CPU.

    Raises:
        UserError: if the file is missing or damaged, or holds more than tensors and plain values.
    """
    return _tensors_in(_content_of(path), path)


def _content_of(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} does not exist; the run may not have finished an epoch.")
    return path.read_bytes()


def _tensors_in(content: bytes, path: Path) -> Any:
    import torch

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(f"{path} is damaged, or holds more than plain tensors, so it was not loaded.") from error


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
