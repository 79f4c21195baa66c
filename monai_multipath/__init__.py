"""Segment and count cells and bacterial colonies with the Multi-Path U-Net, on MONAI."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference import Predictor, Segmentation

__version__ = "0.6.0"
__all__ = ["Predictor", "Segmentation"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line's help imports nothing heavy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import inference

    return getattr(inference, name)
