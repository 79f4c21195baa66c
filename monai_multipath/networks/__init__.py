"""Plain MONAI networks: images in, logits out, at any input size."""

from .dense_unet import DenseUNet
from .multipath_unet import MultiPathUNet, place_pathways
from .multires_unet import MultiResUNet
from .plain_unet import PlainUNet
from .presets import PATHWAY_PRESETS, Pathway
from .unet_plus_plus import UNetPlusPlus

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
