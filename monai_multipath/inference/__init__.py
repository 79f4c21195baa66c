"""Running a trained model: loading it safely, precision, tiling and export."""

from .attribution import pathway_maps
from .loading import ImageStream, image_loader, network_input
from .model import Model, load_model
from .precision import AutocastInferer, choose_device
from .tiling import TiledInferer

__all__ = [
    "AutocastInferer",
    "ImageStream",
    "Model",
    "TiledInferer",
    "choose_device",
    "image_loader",
    "load_model",
    "network_input",
    "pathway_maps",
]
