"""Running a trained model. Only the names that need PyTorch import it, when they are first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..measure.segmentation import Segmentation
from .model import Model, load_model
from .onnx_backend import onnx_runtime
from .predictor import Predictor

if TYPE_CHECKING:
    from ..inferers import AutocastInferer, TiledInferer
    from .attribution import pathway_maps
    from .devices import choose_device

_NEED_TORCH = {
    "AutocastInferer": "..inferers",
    "TiledInferer": "..inferers",
    "choose_device": ".devices",
    "pathway_maps": ".attribution",
}
__all__ = [
    "AutocastInferer",
    "Model",
    "Predictor",
    "Segmentation",
    "TiledInferer",
    "choose_device",
    "load_model",
    "onnx_runtime",
    "pathway_maps",
]


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_NEED_TORCH[name], __name__), name)
