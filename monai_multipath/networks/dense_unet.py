"""The Dense U-Net of Kolařík et al."""

from collections.abc import Sequence

import torch
from torch import nn

from .blocks import Layers, LayerSpec, UpLevel
from .padding import AnySizeNetwork
from .presets import PAPER_ACT, PAPER_NORM


class _DenseBlock(nn.Module):
    """Two convolutions, each followed by a concatenation with the block's input."""

    def __init__(self, layers: Layers, in_channels: int, width: int) -> None:
        super().__init__()
        self.first = layers.conv(in_channels, width)
        self.second = nn.Sequential(layers.conv(in_channels + width, width), layers.spatial_dropout())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, self.second(torch.cat([x, self.first(x)], dim=1))], dim=1)


class DenseUNet(AnySizeNetwork):
    """A U-Net whose blocks pass their input on beside their output.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        features: width of each level, the middle last. The default is close to the paper's 9.68 M parameters.
        act: activation, as in MONAI's layer factories.
        norm: normalisation, as in MONAI's layer factories.
        dropout: rate of the spatial dropout.
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 3,
        out_channels: int = 2,
        features: Sequence[int] = (28, 56, 112, 224, 360),
        act: LayerSpec = PAPER_ACT,
        norm: LayerSpec | None = PAPER_NORM,
        dropout: float | LayerSpec = 0.0,
    ) -> None:
        super().__init__([2 ** (len(features) - 1)] * spatial_dims)
        layers = Layers(spatial_dims, act, norm, dropout)
        self.widths = list(features[:-1])
        self.pool = layers.pool(2)
        self.down = nn.ModuleList()
        channels = in_channels
        for width in self.widths:
            self.down.append(_DenseBlock(layers, channels, width))
            channels += width
        self.middle = _DenseBlock(layers, channels, features[-1])
        channels += features[-1]
        self.up = nn.ModuleList()
        for width in reversed(self.widths):
            self.up.append(UpLevel(layers.up(channels, width, 2), _DenseBlock(layers, 2 * width, width)))
            channels = 3 * width
        self.head = layers.head(channels, out_channels)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the network on a padded batch.

        Args:
            x: its sides are multiples of ``stride``.

        Returns:
            Logits of the same spatial size.
        """
        skips: list[torch.Tensor] = []
        for index, block in enumerate(self.down):
            x = block(x)
            skips.append(x[:, -self.widths[index] :])
            x = self.pool(x)
        x = self.middle(x)
        for level in self.up:
            x = level(x, skips.pop())
        return self.head(x)
