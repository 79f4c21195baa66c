"""The convolution block, and the encoder and decoder that a pathway is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from monai.networks.blocks import Convolution
from monai.networks.layers import Conv, Pool, get_dropout_layer
from torch import nn

LayerSpec = str | tuple[Any, ...] | list[Any]
PAPER_ACT = ("leakyrelu", {"negative_slope": 0.1, "inplace": True})
PAPER_NORM = ("instance", {"affine": True})


@dataclass(frozen=True)
class Layers:
    """Makes the layers of one network from MONAI's factories."""

    spatial_dims: int
    act: LayerSpec | None
    norm: LayerSpec | None
    dropout: float | LayerSpec = 0.0

    def conv(self, in_channels: int, out_channels: int, kernel_size: int = 3, activate: bool = True) -> nn.Module:
        act: Any = self.act if activate else None
        norm: Any = self.norm
        return Convolution(self.spatial_dims, in_channels, out_channels, kernel_size=kernel_size, act=act, norm=norm)

    def block(self, in_channels: int, out_channels: int) -> nn.Module:
        return nn.Sequential(self.conv(in_channels, out_channels), self.conv(out_channels, out_channels))

    def spatial_dropout(self) -> nn.Module:
        dropout: Any = self.dropout or 0.0
        return get_dropout_layer(dropout, dropout_dim=self.spatial_dims)

    def pool(self, window: int | Sequence[int]) -> nn.Module:
        return Pool[Pool.MAX, self.spatial_dims](window)

    def up(self, in_channels: int, out_channels: int, window: int | Sequence[int]) -> nn.Module:
        return Conv[Conv.CONVTRANS, self.spatial_dims](in_channels, out_channels, window, stride=window)

    def head(self, in_channels: int, out_channels: int) -> nn.Module:
        return Conv[Conv.CONV, self.spatial_dims](in_channels, out_channels, 1)


class Encoder(nn.Module):
    """Block, dropout and pooling at each level, then a middle block. Returns the skips, then the middle."""

    def __init__(self, layers: Layers, in_channels: int, window: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(layers.block(before, width), layers.spatial_dropout())
            for before, width in zip([in_channels, *widths], widths, strict=False)
        )
        self.pool = layers.pool(window)
        self.middle = layers.block(widths[-1], widths[-1])

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        features: list[torch.Tensor] = []
        for level in self.levels:
            x = level(x)
            features.append(x)
            x = self.pool(x)
        features.append(self.middle(x))
        return features


class UpLevel(nn.Module):
    """Upsamples, joins the skip and applies a block."""

    def __init__(self, up: nn.Module, block: nn.Module) -> None:
        super().__init__()
        self.up = up
        self.block = block

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.block(torch.cat([self.up(x), skip], dim=1))


class Decoder(nn.Module):
    """Climbs from the bottom features through an encoder's skips, given shallowest first."""

    def __init__(self, layers: Layers, in_channels: int, window: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        rising = widths[::-1]
        self.levels = nn.ModuleList(
            UpLevel(
                nn.Sequential(layers.up(below, width, window), layers.spatial_dropout()),
                layers.block(2 * width, width),
            )
            for below, width in zip([in_channels, *rising], rising, strict=False)
        )

    def forward(self, x: torch.Tensor, skips: list[torch.Tensor]) -> torch.Tensor:
        for index, level in enumerate(self.levels):
            x = level(x, skips[-1 - index])
        return x
