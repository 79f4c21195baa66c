"""U-Net++ (Zhou et al.), on MONAI's implementation."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.nets import BasicUNetPlusPlus
from torch import nn

from .padding import AnySizeNetwork
from .presets import PAPER_ACT, PAPER_NORM


class UNetPlusPlus(AnySizeNetwork):
    """MONAI's ``BasicUNetPlusPlus`` with one head, which returns a tensor and takes any size.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        features: width of each of the five levels. The default is close to the paper's 9.99 M parameters.
        act: activation, as in MONAI's layer factories.
        norm: normalisation, as in MONAI's layer factories.
        dropout: dropout rate.
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 3,
        out_channels: int = 2,
        features: Sequence[int] = (32, 64, 136, 272, 536),
        act: str | tuple[Any, ...] = PAPER_ACT,
        norm: str | tuple[Any, ...] = PAPER_NORM,
        dropout: float = 0.0,
    ) -> None:
        super().__init__([16] * spatial_dims)
        self.nested = BasicUNetPlusPlus(
            spatial_dims, in_channels, out_channels, (*features, features[0]), act=act, norm=norm, dropout=dropout
        )
        # Without deep supervision these heads would get no gradient.
        for head in ("final_conv_0_1", "final_conv_0_2", "final_conv_0_3"):
            setattr(self.nested, head, nn.Identity())

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the network on a padded batch.

        Args:
            x: its sides are multiples of ``stride``.

        Returns:
            Logits of the same spatial size.
        """
        return self.nested(x)[0]
