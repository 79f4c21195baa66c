"""The Multi-Path U-Net of Jumutc, Bļizņuks and Lihachev, Sensors 22(3):990, 2022."""

import torch
from torch import nn

from .blocks import PAPER_ACT, PAPER_NORM, Decoder, Encoder, Layers, LayerSpec
from .padding import AnySizeNetwork
from .presets import PathwaysLike, resolve_pathways, total_stride


class Interconnection(nn.Module):
    """Joins the pathways: layer norm across all their channels at each position (equations 1 to 3)."""

    def __init__(self, layers: Layers, channels: int, layer_norm: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels) if layer_norm else nn.Identity()
        self.dropout = layers.spatial_dropout()

    def forward(self, middles: list[torch.Tensor]) -> torch.Tensor:
        channels_last = torch.cat(middles, dim=1).movedim(1, -1)
        return self.dropout(self.norm(channels_last).movedim(-1, 1))


class MultiPathUNet(AnySizeNetwork):
    """A U-Net with several pathways, each with its own pooling window, that meet at the bottom.

    The defaults are the paper's network. Inputs of any size are padded and cropped inside.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        pathways: a preset (``"paper"``, ``"three"``, ``"small"``) or a list of ``(window, widths)``.
            A window is one number or one for each axis. ``window ** len(widths)`` must agree between pathways.
        act: activation, as in MONAI's layer factories.
        norm: normalisation after each convolution, as in MONAI's layer factories.
        dropout: rate of the spatial dropout, which removes whole channels. The paper states no rate.
        layer_norm: whether the interconnection normalises. ``False`` is an ablation.

    Example::

        net = MultiPathUNet(spatial_dims=2, in_channels=3, out_channels=2)
        # Thick slices along the last axis, which is therefore not pooled:
        net = MultiPathUNet(3, 1, 2, pathways=[((4, 4, 1), (16, 64)), ((2, 2, 1), (16, 32, 48, 64))])
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 3,
        out_channels: int = 2,
        pathways: PathwaysLike = "paper",
        act: LayerSpec = PAPER_ACT,
        norm: LayerSpec | None = PAPER_NORM,
        dropout: float | LayerSpec = 0.1,
        layer_norm: bool = True,
    ) -> None:
        resolved = resolve_pathways(pathways, spatial_dims)
        super().__init__(total_stride(resolved[0][0], len(resolved[0][1])))
        layers = Layers(spatial_dims, act, norm, dropout)
        joined = sum(widths[-1] for _, widths in resolved)
        self.encoders = nn.ModuleList(Encoder(layers, in_channels, *pathway) for pathway in resolved)
        self.interconnection = Interconnection(layers, joined, layer_norm)
        self.decoders = nn.ModuleList(Decoder(layers, joined, *pathway) for pathway in resolved)
        self.head = layers.head(sum(widths[0] for _, widths in resolved), out_channels)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        features: list[list[torch.Tensor]] = []
        for encoder in self.encoders:
            features.append(encoder(x))
        bottom = self.interconnection([pathway[-1] for pathway in features])
        outputs: list[torch.Tensor] = []
        for index, decoder in enumerate(self.decoders):
            outputs.append(decoder(bottom, features[index][:-1]))
        return self.head(torch.cat(outputs, dim=1))
