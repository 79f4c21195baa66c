"""Loading a predictor's models, and choosing what runs them."""

import os
from collections.abc import Sequence

from ..core.installed import members
from ..core.options import PathLike, PredictorOptions
from ..core.settings import Settings
from ..utils.errors import UserError
from ..utils.machine import has_gpu
from .model import Model, StoredModel, open_model
from .onnx_backend import OnnxBackend
from .tiling import Backend

__all__ = ["Backend", "load_models", "make_backend"]


def load_models(model: PathLike | Model | Sequence[PathLike | Model], trust: bool) -> list[Model]:
    """Load each run's folder or shipped model that is named, and each fold of a comparison's network."""
    given = [model] if isinstance(model, str | os.PathLike | Model) else model
    if not given:
        raise UserError("Name at least one model.")
    return [
        member if isinstance(member, Model) else open_model(member, trust)
        for each in given
        for member in ([each] if isinstance(each, Model) else members(each))
    ]


def make_backend(model: Model, settings: Settings, options: PredictorOptions) -> Backend:
    """Make what runs a model with these settings in place of its own: ONNX Runtime where it can, or else PyTorch."""
    needs_torch = options.precision == "bfloat16" or (settings.inferer and not options.tile)
    if isinstance(model, StoredModel) and model.is_as_stored and not needs_torch and _is_cpu(options.device):
        return OnnxBackend(model.graph, settings, options.tile, options.flips)
    from .devices import choose_device
    from .torch_backend import TorchBackend

    device = choose_device(options.device)
    return TorchBackend(model.network, settings, device, options.precision, options.tile, options.flips)


def _is_cpu(device: str | None) -> bool:
    return not has_gpu() if device is None else device in ("cpu", "cpu:0")
