"""Padding inside the network, so that any input size works, also after export."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F


class AnySizeNetwork(nn.Module):
    """The base of networks that take any input size: it pads the input, calls :meth:`logits` and crops the result.

    Args:
        stride: what each side of the padded input must be a multiple of.
    """

    def __init__(self, stride: Sequence[int]) -> None:
        super().__init__()
        self.stride = list(stride)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the network on a padded batch. Subclasses implement this.

        Args:
            x: its sides are multiples of ``stride``.

        Returns:
            Logits of the same spatial size.
        """
        raise NotImplementedError

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Segment a batch.

        Args:
            x: of shape (batch, channels, *spatial), with any spatial size.

        Returns:
            Logits of the same spatial size.
        """
        padded, crop = self.pad(x)
        return F.pad(self.logits(padded), crop)

    def pad(self, x: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
        """Pad the end of each spatial axis to a multiple of ``stride``, by repeating the edge.

        Args:
            x: of shape (batch, channels, *spatial).

        Returns:
            The padded batch, and the negative padding with which ``F.pad`` crops a result to the input's size.

        Raises:
            ValueError: if ``x`` has another number of axes than the network.
        """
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
    """Let a network that needs multiples of ``stride`` take any input size.

    Args:
        network: the network to wrap.
        stride: its total stride along each axis.
    """

    def __init__(self, network: nn.Module, stride: Sequence[int]) -> None:
        super().__init__(stride)
        self.network = network

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """Run the wrapped network.

        Args:
            x: its sides are multiples of ``stride``.

        Returns:
            Its output.
        """
        return self.network(x)
