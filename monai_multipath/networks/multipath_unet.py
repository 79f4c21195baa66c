"""The Multi-Path U-Net of Jumutc, Bļizņuks and Lihachev, Sensors 22(3):990, 2022."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Final, Self, no_type_check

import torch
from torch import nn
from torch.nn import functional as F

from .blocks import CrissCrossAttention, Decoder, Encoder, Layers, LayerSpec, SlicewiseEncoder
from .hiera import HieraEncoder, fetch_sam2, pretrained_parameters
from .padding import AnySizeNetwork
from .presets import (
    PAPER_ACT,
    PAPER_NORM,
    PathwaysLike,
    ResolvedPathway,
    resolve_pathways,
    size_multiples,
    stem_stride_of,
    total_stride,
)


class _Interconnection(nn.Module):
    """Join the pathways with a layer norm across all their channels at each position (the paper's equations 1 to 3)."""

    def __init__(self, layers: Layers, channels: int, layer_norm: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels) if layer_norm else nn.Identity()
        self.attention: nn.Module = nn.Identity()
        self.dropout = layers.spatial_dropout()

    def forward(self, middles: list[torch.Tensor]) -> torch.Tensor:
        last = middles[0].dim() - 1  # The ONNX exporter makes invalid permutations of negative axes.
        channels_last = torch.cat(middles, dim=1).movedim(1, last)
        return self.dropout(self.attention(self.norm(channels_last).movedim(last, 1)))


class _CoarseHead(nn.Module):
    """A deep-supervision head: logits at full size, from the decoder levels that share one resolution."""

    def __init__(self, head: nn.Module, levels: Sequence[int], stride: Sequence[int]) -> None:
        super().__init__()
        self.head = head
        self.levels = list(levels)
        self.scale = [float(step) for step in stride]
        self.mode = ("linear", "bilinear", "trilinear")[len(stride) - 1]

    def forward(self, coarse: list[torch.Tensor]) -> torch.Tensor:
        logits = self.head(torch.cat([coarse[level] for level in self.levels], dim=1))
        return F.interpolate(logits, scale_factor=self.scale, mode=self.mode)


class MultiPathUNet(AnySizeNetwork):
    """A U-Net with several pathways, each with its own pooling window, that meet at the bottom.

    The defaults are the paper's network. Inputs of any size are padded and cropped inside.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        pathways: a preset (``"paper"``, ``"three"``, ``"small"``, ``"medium"``, ``"sam2"``) or a list of
            ``(window, widths)``. A window is one number or one for each axis. ``window ** len(widths)`` must agree
            between pathways. ``(2, widths, "hiera")`` is a 2D pathway of two widths whose encoder is that of SAM 2.1;
            it needs ``stem_stride=4``, and :meth:`load_sam2` gives it its pretrained weights. In 3D, with the window
            ``(2, 2, 1)`` and ``stem_stride=(4, 4, 1)``, that encoder sees one slice at a time.
        act: activation, as in MONAI's layer factories.
        norm: normalisation after each convolution, as in MONAI's layer factories.
        dropout: rate of the spatial dropout, which removes whole channels. The paper states no rate.
        layer_norm: whether the interconnection normalises. ``False`` is an ablation.
        attention: add multi-head attention after the interconnection's norm, as the paper's discussion proposes.
            Each position there attends to two neighbours on each side, along every axis.
        deep_supervision: in training mode, return a list of logits for ``monai.losses.DeepSupervisionLoss``: the final
            ones, then one for each coarser resolution of the decoders, all at the input's size.
            Evaluation mode still returns one tensor.
        stem_stride: above 1, a strided convolution shrinks the input by this factor before the pathways, and the head
            restores the size. Wider layers on fewer positions learn more in the same time on a CPU, and see farther.
            By default it is 2 for the preset ``"medium"``, 4 for ``"sam2"``, and otherwise 1. It is one number or one
            for each axis.

    Attributes:
        frozen_norms: whether batch norms use their stored statistics in training mode too. It takes effect at the
            next call of ``train()``.

    Example::

        net = MultiPathUNet(spatial_dims=2, in_channels=3, out_channels=2)
        # Thick slices along the last axis, which is therefore not pooled:
        net = MultiPathUNet(3, 1, 2, pathways=[((4, 4, 1), (16, 64)), ((2, 2, 1), (16, 32, 48, 64))])
    """

    deep_supervision: Final[bool]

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
        attention: bool = False,
        deep_supervision: bool = False,
        stem_stride: int | Sequence[int] | None = None,
    ) -> None:
        resolved = resolve_pathways(pathways, spatial_dims)
        stem_stride = stem_stride_of(pathways, stem_stride, spatial_dims)
        super().__init__(size_multiples(resolved, stem_stride))
        layers = Layers(spatial_dims, act, norm, dropout)
        joined = sum(pathway.widths[-1] for pathway in resolved)
        tops, has_stem = [pathway.widths[0] for pathway in resolved], max(stem_stride) > 1
        self.stem = layers.stem(in_channels, max(tops), stem_stride) if has_stem else nn.Identity()
        self.encoders = nn.ModuleList(
            _hiera_encoder(layers, in_channels, widths)
            if is_hiera
            else Encoder(layers, max(tops) if has_stem else in_channels, window, widths)
            for window, widths, is_hiera in resolved
        )
        self.takes_image = [pathway.is_hiera for pathway in resolved]
        self.interconnection = _Interconnection(layers, joined, layer_norm)
        self.decoders = nn.ModuleList(Decoder(layers, joined, window, widths) for window, widths, _ in resolved)
        self.head = layers.head(sum(tops), out_channels, stem_stride)
        # The options come last, so that one seed gives the layers above the same weights with and without them.
        if attention:
            self.interconnection.attention = CrissCrossAttention(layers, joined)
        self.deep_supervision = bool(deep_supervision)
        heads = _coarse_heads(layers, resolved, out_channels, stem_stride) if deep_supervision else []
        self.coarse_heads = nn.ModuleList(heads)
        self.frozen_norms = False

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path,
        in_channels: int | None = None,
        out_channels: int | None = None,
        spatial_dims: int | None = None,
    ) -> Self:
        """Load a trained network, adapted to new inputs and outputs and ready to fine-tune.

        The shipped cell models expect values from about 0 to 1 and objects about 24 px across. Batch norm's
        statistics stay fixed (see ``frozen_norms``), and the layers from SAM 2.1 have ``requires_grad=False``, because
        small batches and ordinary learning rates would otherwise undo the pretraining.

        Args:
            model: ``"nuclei"``, ``"cells"``, ``"colonies"`` or a run's folder. No code in the folder is run.
            in_channels: channels of the image. With another number than the model's, the network starts by seeing
                their mean as a grey image.
            out_channels: the number of class logits, background first, or 1 for a single foreground logit. New classes
                start with equal shares of the model's foreground. By default the model's own outputs are kept, which
                end with its depth map.
            spatial_dims: 3 turns a 2D model into a 3D network. It starts with the 2D model's logits for each slice
                along the last axis, and has 3D kernels with which to learn context. By default it is the model's.

        Returns:
            The network, in evaluation mode.

        Raises:
            ValueError: if the model has another architecture, or cannot be adapted as asked.
        """
        from ..inference.model import load_model
        from . import transfer

        loaded = load_model(model)
        settings, weights = loaded.settings, dict(loaded.network.state_dict())
        name, old = settings.network.name, settings.network.args
        if not isinstance(loaded.network, MultiPathUNet):
            raise ValueError(f"The network of '{model}' is a {name}; load it with inference.load_model.")
        if spatial_dims not in (None, settings.spatial_dims, 3):
            raise ValueError(f"'{model}' is a {settings.spatial_dims}D model, and cannot start a {spatial_dims}D one.")
        if any(count is not None and count < 1 for count in (in_channels, out_channels)):
            raise ValueError("in_channels and out_channels must be at least 1.")
        args: dict[str, Any] = (
            dict(old) if spatial_dims in (None, settings.spatial_dims) else transfer.inflate_args(old)
        )
        if in_channels:
            args["in_channels"], weights = in_channels, transfer.adapt_inputs(weights, name, old, in_channels)
        if out_channels:
            mix, shift = transfer.shared_foreground(settings.out_channels, settings.classes, out_channels)
            if out_channels == settings.classes:
                mix, shift = torch.eye(out_channels, settings.out_channels), torch.zeros(out_channels)
            args["out_channels"], weights = out_channels, transfer.adapt_outputs(weights, name, old, mix, shift)
        network = cls(**args)
        transfer.load_fitting(network, weights)
        for parameter in pretrained_parameters(network).values():
            parameter.requires_grad_(False)
        network.frozen_norms = True
        return network.eval()

    def train(self, mode: bool = True) -> Self:
        """Set training or evaluation mode. With ``frozen_norms``, batch norms stay in evaluation mode.

        Args:
            mode: ``True`` for training.

        Returns:
            The network.
        """
        super().train(mode)
        for module in self.modules() if self.frozen_norms else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    # Left to infer the result's type, TorchScript finds a plain tensor unless deep supervision is on.
    @no_type_check
    def forward(self, x: torch.Tensor):  # noqa: ANN201
        """Segment a batch.

        Args:
            x: of shape (batch, in_channels, *spatial), with any spatial size.

        Returns:
            Logits of shape (batch, out_channels, *spatial) or, when training with deep supervision, a list of them.
        """
        padded, crop = self.pad(x)
        if self.deep_supervision:
            return self._supervised(padded, crop)
        else:
            return F.pad(self.logits(padded), crop)

    def logits(self, x: torch.Tensor, coarse: list[torch.Tensor] | None = None) -> torch.Tensor:
        """Run the pathways on a padded batch.

        Args:
            x: its sides are multiples of ``stride``.
            coarse: if given, the decoders' lower levels are appended to it.

        Returns:
            Logits of the same spatial size.
        """
        middles: list[torch.Tensor] = []
        skips: list[list[torch.Tensor]] = []
        shrunk = self.stem(x)
        for index, encoder in enumerate(self.encoders):
            levels: list[torch.Tensor] = []
            middles.append(encoder(x if self.takes_image[index] else shrunk, levels))
            skips.append(levels)
        bottom = self.interconnection(middles)
        outputs: list[torch.Tensor] = []
        for index, decoder in enumerate(self.decoders):
            outputs.append(decoder(bottom, skips[index], coarse))
        return self.head(torch.cat(outputs, dim=1))

    def load_sam2(self, weights: Mapping[str, torch.Tensor] | None = None) -> None:
        """Give each Hiera pathway the weights of SAM 2.1's image encoder (Meta, Apache-2.0).

        Args:
            weights: the state dict of ``facebook/sam2.1-hiera-tiny``. By default it is fetched from the Hugging Face
                Hub, or taken from that library's cache.
        """
        if not any(self.takes_image):
            raise ValueError('Only a Hiera pathway, as in the preset "sam2", takes these weights.')
        for encoder in self.modules():
            if isinstance(encoder, HieraEncoder):
                encoder.load_sam2(fetch_sam2() if weights is None else weights)

    def _supervised(self, padded: torch.Tensor, crop: list[int]) -> torch.Tensor | list[torch.Tensor]:
        if not self.training:
            return F.pad(self.logits(padded), crop)
        coarse: list[torch.Tensor] = []
        outputs = [F.pad(self.logits(padded, coarse), crop)]
        for head in self.coarse_heads:
            outputs.append(F.pad(head(coarse), crop))
        return outputs


def _hiera_encoder(layers: Layers, in_channels: int, widths: Sequence[int]) -> nn.Module:
    encoder = HieraEncoder(replace(layers, spatial_dims=2), in_channels, widths)
    return encoder if layers.spatial_dims == 2 else SlicewiseEncoder(encoder)


def _coarse_heads(
    layers: Layers, pathways: Sequence[ResolvedPathway], out_channels: int, stem_stride: Sequence[int]
) -> list[_CoarseHead]:
    """One head for each resolution that a decoder passes below the top, finest first."""
    # In the order in which the decoders append their features.
    levels = [
        (tuple(map(operator.mul, stem_stride, total_stride(window, depth))), widths[depth])
        for window, widths, _ in pathways
        for depth in range(len(widths) - 1, 0, -1)
    ]
    if not levels:
        raise ValueError("Deep supervision needs a pathway with at least two widths.")
    heads = []
    for stride in sorted(dict(levels), key=math.prod):
        widths = {index: width for index, (found, width) in enumerate(levels) if found == stride}
        heads.append(_CoarseHead(layers.head(sum(widths.values()), out_channels), list(widths), stride))
    return heads


def place_pathways(network: MultiPathUNet, devices: Sequence[str | torch.device]) -> MultiPathUNet:
    """Move each pathway to its own device, in place.

    Skip connections stay on their pathway's device. Only the input, the bottleneck and the decoders' outputs are
    copied.

    Args:
        network: the network to distribute.
        devices: one for each pathway. The interconnection, the heads and the logits are on the first.

    Returns:
        The same network.

    Raises:
        ValueError: if the numbers of devices and pathways differ.
    """
    if len(devices) != len(network.encoders):
        raise ValueError(f"Give one device for each of the {len(network.encoders)} pathways, not {len(devices)}.")
    for encoder, decoder, device in zip(network.encoders, network.decoders, devices, strict=True):
        _pin(encoder, device)
        _pin(decoder, device)
        decoder.register_forward_hook(partial(_send_output, device=devices[0]))
    for shared in (network.stem, network.interconnection, *network.coarse_heads):
        _pin(shared, devices[0])
    network.head.to(devices[0])
    return network


def _pin(module: nn.Module, device: str | torch.device) -> None:
    module.to(device)
    module.register_forward_pre_hook(partial(_fetch_input, device=device))


def _fetch_input(_: nn.Module, inputs: tuple[Any, ...], device: str | torch.device) -> tuple[Any, ...]:
    features, *others = inputs
    moved = [tensor.to(device) for tensor in features] if isinstance(features, list) else features.to(device)
    return moved, *others


def _send_output(_: nn.Module, __: Any, output: torch.Tensor, device: str | torch.device) -> torch.Tensor:
    return output.to(device)
