"""Loading a predictor's models, and choosing the back end that runs each."""

import os
from collections.abc import Sequence
from contextlib import suppress

from ..core.installed import members
from ..core.options import PathLike, PredictorOptions
from ..core.settings import Settings
from ..utils.errors import UserError
from ..utils.machine import has_gpu
from .model import Model, StoredModel, open_model
from .onnx_backend import InvalidGraphError, OnnxBackend
from .tiling import Backend

__all__ = ["Backend", "load_models", "make_backend"]


def load_models(model: PathLike | Model | Sequence[PathLike | Model], trust: bool) -> list[Model]:
    """Load the models of a predictor.

    Args:
        model: a run's folder, a shipped model's name or a loaded model; or several. The folder of a network in a
            comparison stands for all its folds.
        trust: let a model's settings name any network class, which is then imported.

    Returns:
        The models, in order.

    Raises:
        UserError: if there is none, or one cannot be loaded.
    """
    given = [model] if isinstance(model, str | os.PathLike | Model) else model
    if not given:
        raise UserError("Name at least one model.")
    return [
        member if isinstance(member, Model) else open_model(member, trust)
        for each in given
        for member in ([each] if isinstance(each, Model) else members(each))
    ]


def make_backend(model: Model, settings: Settings, options: PredictorOptions) -> Backend:
    """Make the back end that runs a model.

    Args:
        model: the loaded model.
        settings: are used in place of the model's own.
        options: give the device, the precision, the tile size and whether to flip.

    Returns:
        ONNX Runtime on a CPU if the model has a graph and the options allow it, or else PyTorch.

    Raises:
        UserError: if the device is not available, or the network cannot take the tile size.
    """
    needs_torch = options.precision == "bfloat16" or (settings.inferer and not options.tile)
    if isinstance(model, StoredModel) and model.graph and model.is_as_stored and not needs_torch and _is_cpu(options):
        with suppress(InvalidGraphError):
            return OnnxBackend(model.graph, model.weights, settings, options.precision, options.tile, options.flips)
    from .devices import choose_device
    from .torch_backend import TorchBackend

    device = choose_device(options.device)
    return TorchBackend(model.network, settings, device, options.precision, options.tile, options.flips)


def _is_cpu(options: PredictorOptions) -> bool:
    return not has_gpu() if options.device is None else options.device in ("cpu", "cpu:0")
