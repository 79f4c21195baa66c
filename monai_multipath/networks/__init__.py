"""Plain MONAI networks: images in, one tensor of logits out, at any input size."""

from .dense_unet import DenseUNet
from .multipath_unet import MultiPathUNet
from .multires_unet import MultiResUNet
from .placement import place_pathways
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
