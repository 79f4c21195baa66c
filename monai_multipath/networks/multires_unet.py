"""MultiResUNet (Ibtehaz and Rahman)."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.blocks import ADN
from torch import nn

from .blocks import Layers, LayerSpec, UpLevel
from .padding import AnySizeNetwork
from .presets import PAPER_ACT, PAPER_NORM


def _chain_widths(width: int) -> list[int]:
    """The authors' split of 1.67 times the level's width over three convolutions."""
    return [max(1, int(1.67 * width * share)) for share in (1 / 6, 1 / 3, 1 / 2)]


class _ActThenNorm(ADN):
    """Apply the activation and then the norm, as the authors do after a sum.

    It must be a class of its own: TorchScript compiles ``ADN`` once for all instances with the same layers, whatever
    their order, and would give this one the convolutions' order.
    """

    def __init__(self, layers: Layers, channels: int) -> None:
        act: Any = layers.act
        norm: Any = layers.norm
        super().__init__("AN", channels, act=act, norm=norm, norm_dim=layers.spatial_dims)


class _MultiResBlock(nn.Module):
    """Three chained convolutions, concatenated, plus a 1x1 shortcut."""

    def __init__(self, layers: Layers, in_channels: int, width: int) -> None:
        super().__init__()
        widths = _chain_widths(width)
        self.chain = nn.ModuleList(layers.conv(a, b) for a, b in zip([in_channels, *widths], widths, strict=False))
        self.shortcut = layers.conv(in_channels, sum(widths), kernel_size=1, activate=False)
        self.finish = nn.Sequential(_ActThenNorm(layers, sum(widths)), layers.spatial_dropout())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = self.shortcut(x)
        scales: list[torch.Tensor] = []
        for conv in self.chain:
            x = conv(x)
            scales.append(x)
        return self.finish(torch.cat(scales, dim=1) + shortcut)


class _ResidualStep(nn.Module):
    """One step of the residual path that replaces a plain skip."""

    def __init__(self, layers: Layers, in_channels: int, width: int) -> None:
        super().__init__()
        self.conv = layers.conv(in_channels, width)
        self.shortcut = layers.conv(in_channels, width, kernel_size=1, activate=False)
        self.finish = _ActThenNorm(layers, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.finish(self.conv(x) + self.shortcut(x))


class MultiResUNet(AnySizeNetwork):
    """A U-Net of MultiRes blocks whose skips run through residual paths, longest at the top.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        features: width of each level, the middle last. The default is close to the paper's 10.03 M parameters.
        act: activation, as in MONAI's layer factories.
        norm: normalisation, as in MONAI's layer factories.
        dropout: rate of the spatial dropout.
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 3,
        out_channels: int = 2,
        features: Sequence[int] = (38, 76, 152, 304, 594),
        act: LayerSpec = PAPER_ACT,
        norm: LayerSpec | None = PAPER_NORM,
        dropout: float | LayerSpec = 0.0,
    ) -> None:
        depth = len(features) - 1
        super().__init__([2**depth] * spatial_dims)
        layers = Layers(spatial_dims, act, norm, dropout)
        channels = [in_channels, *(sum(_chain_widths(width)) for width in features)]
        self.pool = layers.pool(2)
        self.down, self.paths, self.up = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, width in enumerate(features[:-1]):
            self.down.append(_MultiResBlock(layers, channels[level], width))
            step_inputs = [channels[level + 1]] + [width] * (depth - level - 1)
            self.paths.append(nn.Sequential(*(_ResidualStep(layers, count, width) for count in step_inputs)))
            self.up.insert(
                0, UpLevel(layers.up(channels[level + 2], width, 2), _MultiResBlock(layers, 2 * width, width))
            )
        self.middle = _MultiResBlock(layers, channels[-2], features[-1])
        self.head = layers.head(channels[1], out_channels)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the network on a padded batch.

        Args:
            x: its sides are multiples of ``stride``.

        Returns:
            Logits of the same spatial size.
        """
        skips: list[torch.Tensor] = []
        for block, path in zip(self.down, self.paths):  # noqa: B905 (TorchScript's zip has no `strict`)
            x = block(x)
            skips.append(path(x))
            x = self.pool(x)
        x = self.middle(x)
        for level in self.up:
            x = level(x, skips.pop())
        return self.head(x)
