"""Padding inside the network, so that any input size works, also after export."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F


class AnySizeNetwork(nn.Module):
    """Pads the input to a multiple of ``stride``, runs :meth:`logits` and crops the result."""

    def __init__(self, stride: Sequence[int]) -> None:
        super().__init__()
        self.stride = list(stride)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        padded, crop = self.pad(x)
        return F.pad(self.logits(padded), crop)

    def pad(self, x: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
        """Return the padded input, and the negative padding with which ``F.pad`` crops a result to the input's size."""
        if x.dim() != len(self.stride) + 2:
            raise ValueError(f"Expected batch, channel and {len(self.stride)} spatial axes, but got {x.dim()} axes.")
        pads: list[int] = []
        for axis, stride in enumerate(self.stride):
            size = x.shape[axis + 2]
            # Two strides at least: instance norm fails on a single position.
            padded = max((size + stride - 1) // stride, 2) * stride
            pads = [0, padded - size] + pads  # noqa: RUF005 (TorchScript cannot unpack lists)
        # Negative padding, unlike a slice, keeps sizes free under torch.export.
        return F.pad(x, pads, mode="replicate"), [-pad for pad in pads]


class Padded(AnySizeNetwork):
    """Lets a network that needs multiples of ``stride`` take any size."""

    def __init__(self, network: nn.Module, stride: Sequence[int]) -> None:
        super().__init__(stride)
        self.network = network

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)
