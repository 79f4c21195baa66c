"""What each pathway contributes to a prediction, through MONAI's Grad-CAM."""

import copy
from typing import Literal

import torch
from monai.visualize import GradCAM
from torch import nn
from torch.nn import functional as F

from ..networks import MultiPathUNet


class _RegionScore(nn.Module):
    """The one number that Grad-CAM explains: a class's logit less the background's, summed where it is positive."""

    def __init__(self, network: MultiPathUNet, class_index: int) -> None:
        super().__init__()
        self.network, self.class_index = network, class_index

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits = self.network(image)
        return (logits[:, self.class_index] - logits[:, 0]).relu().flatten(1).sum(1, keepdim=True)


def pathway_maps(
    network: MultiPathUNet, image: torch.Tensor, class_index: int = 1, at: Literal["output", "middle"] = "output"
) -> torch.Tensor:
    """Compute a Grad-CAM map for each pathway.

    Args:
        network: is left as it is.
        image: a batch, prepared as the network expects.
        class_index: the class to explain.
        at: each decoder's output, or each encoder's middle block, just before the pathways meet.

    Returns:
        The maps, as (batch, pathways, *size). An image's pathways share one scale, which peaks at 1.
    """
    scorer = _RegionScore(copy.deepcopy(network), class_index).eval()
    # Padded here, so that the maps of inner layers line up with the image.
    padded, crop = network.pad(image)
    layer = "network.decoders.{}" if at == "output" else "network.encoders.{}"
    maps = [
        GradCAM(scorer, layer.format(index), postprocessing=lambda cam: cam)(padded, class_idx=0)
        for index in range(len(network.encoders))
    ]
    stacked = F.pad(torch.cat(maps, dim=1).detach(), crop)
    return stacked / stacked.amax(dim=tuple(range(1, stacked.ndim)), keepdim=True).clamp(min=1e-12)
