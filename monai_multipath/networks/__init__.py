"""Plain MONAI networks: images in, logits out, at any input size. The presets can be imported without PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .presets import PATHWAY_PRESETS, Pathway

if TYPE_CHECKING:
    from .dense_unet import DenseUNet
    from .multipath_unet import MultiPathUNet, place_pathways
    from .multires_unet import MultiResUNet
    from .plain_unet import PlainUNet
    from .unet_plus_plus import UNetPlusPlus

_NEED_TORCH = {
    "DenseUNet": "dense_unet",
    "MultiPathUNet": "multipath_unet",
    "MultiResUNet": "multires_unet",
    "PlainUNet": "plain_unet",
    "UNetPlusPlus": "unet_plus_plus",
    "place_pathways": "multipath_unet",
}
__all__ = [
    "PATHWAY_PRESETS",
    "DenseUNet",
    "MultiPathUNet",
    "MultiResUNet",
    "Pathway",
    "PlainUNet",
    "UNetPlusPlus",
    "place_pathways",
]


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_NEED_TORCH[name]}", __name__), name)
