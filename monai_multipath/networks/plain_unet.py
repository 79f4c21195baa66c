"""The plain U-Net that the paper takes from Isensee et al."""

from collections.abc import Sequence

import torch

from .blocks import Decoder, Encoder, Layers, LayerSpec
from .padding import AnySizeNetwork
from .presets import PAPER_ACT, PAPER_NORM, PLAIN_FEATURES


class PlainUNet(AnySizeNetwork):
    """One pathway with max pooling after every level and a middle block at the last width.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        features: width of each level. The default gives the paper's 10,195,802 parameters.
        act: activation, as in MONAI's layer factories.
        norm: normalisation, as in MONAI's layer factories.
        dropout: rate of the spatial dropout.
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 3,
        out_channels: int = 2,
        features: Sequence[int] = PLAIN_FEATURES,
        act: LayerSpec = PAPER_ACT,
        norm: LayerSpec | None = PAPER_NORM,
        dropout: float | LayerSpec = 0.0,
    ) -> None:
        super().__init__([2 ** len(features)] * spatial_dims)
        layers = Layers(spatial_dims, act, norm, dropout)
        window = (2,) * spatial_dims
        self.encoder = Encoder(layers, in_channels, window, features)
        self.decoder = Decoder(layers, features[-1], window, features)
        self.head = layers.head(features[0], out_channels)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the network on a padded batch.

        Args:
            x: its sides are multiples of ``stride``.

        Returns:
            Logits of the same spatial size.
        """
        skips: list[torch.Tensor] = []
        middle = self.encoder(x, skips)
        return self.head(self.decoder(middle, skips))
