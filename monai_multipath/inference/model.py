"""Loading a trained model. Only its settings and its weights are read, and neither can run code."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.errors import UserError
from ..core.installed import find_model
from ..core.settings import WEIGHTS_FILE, NetworkSpec, Settings
from ..networks.registry import build_network


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    network: nn.Module
    name: str = ""


def make_network(spec: NetworkSpec) -> nn.Module:
    try:
        return build_network(spec.name, spec.args)
    except Exception as error:  # Networks reject arguments in many ways.
        raise UserError(f"The network {spec.name} cannot be built: {str(error).rstrip('.')}.") from error


def read_tensors(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path} does not exist; the run may not have finished an epoch.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(f"{path} is damaged, or holds more than plain tensors, so it was not loaded.") from error


def load_model(model: str | Path) -> Model:
    """Load a run's folder or a shipped model, strictly, ready to predict."""
    folder = find_model(model)
    settings, path = Settings.load(folder), folder / WEIGHTS_FILE
    weights = read_tensors(path)
    if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise UserError(f"{path} is not a flat state dict of weights.")
    # Shapes are compared before any memory is taken, so settings cannot ask for more than the file holds.
    with torch.device("meta"):
        expected = {name: value.shape for name, value in make_network(settings.network).state_dict().items()}
    misfits = sorted(set(expected.items()) ^ {(name, value.shape) for name, value in weights.items()})
    if misfits:
        raise UserError(f"The weights in {path} do not fit the network in its settings, starting at '{misfits[0][0]}'.")
    if not all(value.isfinite().all() for value in weights.values()):
        raise UserError(f"The weights in {path} hold NaN or infinite values.")
    network = make_network(settings.network)
    network.load_state_dict(weights)
    return Model(settings, network.eval(), folder.resolve().name if folder == Path(model) else str(model))
