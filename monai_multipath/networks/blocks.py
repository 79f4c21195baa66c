"""The networks' building blocks: a layer factory, a pathway's encoder and decoder, and attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from monai.networks.blocks import Convolution
from monai.networks.layers import Conv, Pool, get_dropout_layer
from torch import nn
from torch.nn import functional as F

LayerSpec = str | tuple[Any, ...] | list[Any]


@dataclass(frozen=True)
class Layers:
    """A factory for one network's layers, on top of MONAI's layer factories.

    Args:
        spatial_dims: the number of spatial axes.
        act: the activation after each convolution.
        norm: the normalisation after each convolution.
        dropout: the rate or specification of the spatial dropout.
    """

    spatial_dims: int
    act: LayerSpec | None
    norm: LayerSpec | None
    dropout: float | LayerSpec = 0.0

    def conv(self, in_channels: int, out_channels: int, kernel_size: int = 3, activate: bool = True) -> nn.Module:
        """Make a convolution with its norm and activation.

        Args:
            in_channels: input channels.
            out_channels: output channels.
            kernel_size: along every axis.
            activate: whether to add the activation.

        Returns:
            A block that keeps the spatial size.
        """
        act: Any = self.act if activate else None
        norm: Any = self.norm
        return Convolution(self.spatial_dims, in_channels, out_channels, kernel_size=kernel_size, act=act, norm=norm)

    def block(self, in_channels: int, out_channels: int) -> nn.Module:
        """Make two convolutions in a row.

        Args:
            in_channels: input channels.
            out_channels: output channels of both.

        Returns:
            A block that keeps the spatial size.
        """
        return nn.Sequential(self.conv(in_channels, out_channels), self.conv(out_channels, out_channels))

    def spatial_dropout(self) -> nn.Module:
        """Make the spatial dropout.

        Returns:
            A layer that drops whole channels.
        """
        dropout: Any = self.dropout or 0.0
        return get_dropout_layer(dropout, dropout_dim=self.spatial_dims)

    def pool(self, window: int | Sequence[int]) -> nn.Module:
        """Make a max pooling.

        Args:
            window: its size and stride, as one number or one for each axis.

        Returns:
            The layer.
        """
        return Pool[Pool.MAX, self.spatial_dims](window)

    def up(self, in_channels: int, out_channels: int, window: int | Sequence[int]) -> nn.Module:
        """Make the transposed convolution that undoes a pooling.

        Args:
            in_channels: input channels.
            out_channels: output channels.
            window: the pooling's.

        Returns:
            The layer.
        """
        return Conv[Conv.CONVTRANS, self.spatial_dims](in_channels, out_channels, window, stride=window)

    def stem(self, in_channels: int, out_channels: int, stride: Sequence[int]) -> nn.Module:
        """Make a strided convolution whose windows overlap, and are centred on the pixels that they replace.

        Args:
            in_channels: input channels.
            out_channels: output channels.
            stride: along each axis.

        Returns:
            The convolution with its norm and activation.
        """
        act: Any = self.act
        norm: Any = self.norm
        kernel = [step + 2 for step in stride]
        return Convolution(self.spatial_dims, in_channels, out_channels, stride, kernel, act=act, norm=norm, padding=1)

    def head(self, in_channels: int, out_channels: int, stride: Sequence[int] = (1,)) -> nn.Module:
        """Make a linear output layer.

        Args:
            in_channels: input channels.
            out_channels: output channels.
            stride: of the stem that it undoes.

        Returns:
            A convolution of size 1 or, after a strided stem, a transposed convolution.
        """
        if max(stride) > 1:
            kernel = [step + 2 for step in stride]
            return Conv[Conv.CONVTRANS, self.spatial_dims](in_channels, out_channels, kernel, stride, padding=1)
        return Conv[Conv.CONV, self.spatial_dims](in_channels, out_channels, 1)


class Encoder(nn.Module):
    """Apply a block, dropout and pooling at each level, and then a middle block.

    Args:
        layers: the layer factory.
        in_channels: input channels.
        window: of the pooling, along each axis.
        widths: the channels of each level. The middle block has the last level's.
    """

    def __init__(self, layers: Layers, in_channels: int, window: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(layers.block(before, width), layers.spatial_dropout())
            for before, width in zip([in_channels, *widths], widths, strict=False)
        )
        self.pool = layers.pool(window)
        self.middle = layers.block(widths[-1], widths[-1])

    def forward(self, x: torch.Tensor, skips: list[torch.Tensor]) -> torch.Tensor:
        """Encode a batch. The result is a single tensor because tools that hook a layer, such as Grad-CAM, need that.

        Args:
            x: of shape (batch, channels, *spatial).
            skips: each level's features are appended to this list, shallowest first.

        Returns:
            The middle block's features.
        """
        for level in self.levels:
            x = level(x)
            skips.append(x)
            x = self.pool(x)
        return self.middle(x)


class SlicewiseEncoder(nn.Module):
    """Apply a 2D encoder to each slice of a volume, along the last axis.

    Args:
        encoder: a module with the interface of :class:`Encoder`.
    """

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.per_slice = encoder

    def forward(self, x: torch.Tensor, skips: list[torch.Tensor]) -> torch.Tensor:
        """Encode a batch of volumes.

        Args:
            x: of shape (batch, channels, rows, columns, slices).
            skips: each level's features are appended to this list.

        Returns:
            The middle block's features, with as many slices as ``x``.
        """
        levels: list[torch.Tensor] = []
        middle = self.per_slice(x.movedim(4, 1).flatten(0, 1), levels)
        sizes = [x.shape[0], x.shape[4]]
        for level in levels:
            skips.append(level.unflatten(0, sizes).movedim(1, 4))
        return middle.unflatten(0, sizes).movedim(1, 4)


class UpLevel(nn.Module):
    """One decoder level: upsample, concatenate the skip connection, and apply a block.

    Args:
        up: the upsampling layer.
        block: takes the concatenated features.
    """

    def __init__(self, up: nn.Module, block: nn.Module) -> None:
        super().__init__()
        self.up = up
        self.block = block

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        """Decode one level.

        Args:
            x: features from the level below.
            skip: the encoder's features at this level.

        Returns:
            This level's features.
        """
        return self.block(torch.cat([self.up(x), skip], dim=1))


class Decoder(nn.Module):
    """Upsample the bottleneck's features through an encoder's skip connections.

    Args:
        layers: the layer factory.
        in_channels: channels of the bottleneck.
        window: of the encoder's pooling, along each axis.
        widths: the encoder's, shallowest first.
    """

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

    def forward(
        self, x: torch.Tensor, skips: list[torch.Tensor], coarse: list[torch.Tensor] | None = None
    ) -> torch.Tensor:
        """Decode a batch.

        Args:
            x: the bottleneck's features.
            skips: the encoder's features, shallowest first.
            coarse: if given, the features of the levels below the top are appended to it, deepest first.

        Returns:
            The top level's features.
        """
        for index, level in enumerate(self.levels):
            if coarse is not None and index > 0:
                coarse.append(x)
            x = level(x, skips[-1 - index])
        return x


class CrissCrossAttention(nn.Module):
    """Residual multi-head self-attention, in which each position attends to its neighbours along every axis.

    Gao et al. attend along whole rows and columns. A limited reach keeps memory proportional to the image, and
    predictions independent of the tiling.

    Args:
        layers: the layer factory.
        channels: of the input and the output.
        heads: the number of heads, which share a quarter of the channels.
        reach: how many positions are attended to on each side.
    """

    def __init__(self, layers: Layers, channels: int, heads: int = 4, reach: int = 2) -> None:
        super().__init__()
        dims = layers.spatial_dims
        self.heads, self.head_width = heads, max(4, channels // (4 * heads))
        self.query_key_value = layers.head(channels, 3 * heads * self.head_width)
        self.project = layers.head(heads * self.head_width, channels)
        self.margin = [reach] * (2 * dims)
        # Negative paddings that take the margin off unevenly, which shifts a map: none first, then along each axis.
        self.shifts = [[-reach] * (2 * dims)]
        for axis in range(dims):
            for step in (*range(-reach, 0), *range(1, reach + 1)):
                shift = [-reach] * (2 * dims)
                shift[2 * axis : 2 * axis + 2] = -reach - step, -reach + step
                self.shifts.append(shift)
        self.position_bias = nn.Parameter(torch.zeros(len(self.shifts) * heads))
        # Small, so that training starts from nearly the network without attention.
        self.gain = nn.Parameter(torch.full((channels,), 0.01))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Add the attention's output to its input.

        Args:
            x: of shape (batch, channels, *spatial).

        Returns:
            Features of the same shape.
        """
        everywhere = [1] * (x.dim() - 2)
        # Each is (batch, head, channel, *size).
        query, key, value = self.query_key_value(x).unflatten(1, [3, self.heads, self.head_width]).unbind(1)
        key, value = F.pad(key, self.margin), F.pad(value, self.margin)
        scores = torch.stack([(query * F.pad(key, shift)).sum(2) for shift in self.shifts], dim=1)
        bias = self.position_bias.view([-1, self.heads] + everywhere)  # noqa: RUF005 (TorchScript cannot unpack lists)
        weights = (scores / self.head_width**0.5 + bias).softmax(1)
        attended = torch.zeros_like(query)
        for index, shift in enumerate(self.shifts):
            attended = attended + weights[:, index].unsqueeze(2) * F.pad(value, shift)
        return x + self.gain.view([-1] + everywhere) * self.project(attended.flatten(1, 2))  # noqa: RUF005
