"""The back end that runs a network with PyTorch: on a GPU, in ``bfloat16``, or where the model has no ONNX graph."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai import inferers
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..core.options import Precision
from ..core.settings import Settings
from ..networks.multipath_unet import MultiPathUNet
from ..networks.padding import AnySizeNetwork
from ..networks.registry import (
    BATCH_NORMS,
    convolutions_with_norms,
    copy_network,
    depends_on_tile,
    heads_of,
    with_memory_format,
)
from .batching import LARGEST_BATCH, Batcher
from .devices import autocast, memory_format
from .tiling import Backend, Forward

GPU_BATCH_PIXELS = 1024**2


def activate(logits: torch.Tensor, settings: Settings) -> torch.Tensor:
    """Turn a batch of logits into maps.

    Args:
        logits: the network's outputs, as (batch, channels, *size).
        settings: the model's.

    Returns:
        Class probabilities, background first, then the depth map if the model has one.
    """
    classes, depth = logits[:, : settings.classes], logits[:, settings.classes : settings.out_channels]
    return torch.cat([classes.softmax(1), depth.sigmoid()], 1)


def stride_of(network: nn.Module, settings: Settings) -> list[int]:
    """Find what the sides of a network's input must be multiples of.

    Args:
        network: the model's.
        settings: the model's.

    Returns:
        A number of pixels for each axis.
    """
    return network.stride if isinstance(network, AnySizeNetwork) else [settings.size_multiple] * settings.spatial_dims


class TileNetwork(nn.Module):
    """A network as both back ends run it, on a batch of tiles that are already padded.

    It returns a list: the final logits and, for a ``MultiPathUNet``, the input of its head.

    Args:
        network: the model's.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.has_features = network, isinstance(network, MultiPathUNet)

    def forward(self, tiles: torch.Tensor) -> list[torch.Tensor]:
        network: Any = self.network
        # The network's own padding would do nothing here, but it branches on sizes, which a trace cannot.
        run = network.logits if torch.jit.is_tracing() and isinstance(network, AnySizeNetwork) else network
        if not self.has_features:
            return heads_of(run(tiles), tiles, network)[:1]
        features: list[torch.Tensor] = []
        with network.head.register_forward_pre_hook(lambda _, inputs: features.extend(inputs)):
            return [heads_of(run(tiles), tiles, network)[0], *features]


class TorchBackend(Backend):
    """Runs a network with its weights as they are at the first call, one batch at a time.

    Args:
        network: is left as it is; a copy does the work.
        settings: the model's.
        device: where the network runs.
        precision: the number format. ``auto`` is ``float32``, so that every device gives the same counts.
        tile: the side of a tile, halo included. By default a network with instance or group norm gets its crop size.
        flips: average over all mirror images.
        batch_pixels: the small tiles of several threads are gathered into batches of this many pixels. By default that
            is done on a GPU only.
    """

    def __init__(
        self,
        network: nn.Module,
        settings: Settings,
        device: torch.device,
        precision: Precision = "auto",
        tile: int | None = None,
        flips: bool = False,
        batch_pixels: int | None = None,
    ) -> None:
        if batch_pixels is None:
            batch_pixels = 0 if device.type == "cpu" else GPU_BATCH_PIXELS
        concurrency = LARGEST_BATCH if batch_pixels else None
        super().__init__(settings, stride_of(network, settings), depends_on_tile(network), tile, flips, concurrency)
        self.network, self.device = network, device
        self.precision: Precision = "float32" if precision == "auto" else precision
        self.batcher = Batcher(self._run_batch, batch_pixels)
        self._network_in_use = threading.Lock()  # Some of MONAI's networks keep state during a pass.

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self.network, self.settings, self.device, self.precision, self.tile, self.flips, self.batcher.pixels
        return type(self), arguments

    def run(self, image: np.ndarray) -> np.ndarray:
        return self.batcher(image)

    def run_features(self, image: np.ndarray) -> list[np.ndarray]:
        return [batch[0] for batch in self._outputs(image[None], 2)]

    @cached_property
    def _folded(self) -> nn.Module:
        return TileNetwork(fold_norms(self.network, self.settings.spatial_dims, self.device))

    def _run_batch(self, images: np.ndarray) -> np.ndarray:
        return self._outputs(images, 1)[0]

    @torch.no_grad()
    def _outputs(self, images: np.ndarray, count: int) -> list[np.ndarray]:
        layout = memory_format(self.device, images.ndim - 2)
        batch = torch.from_numpy(images).to(self.device).contiguous(memory_format=layout)
        with self._network_in_use, autocast(self.device, self.precision):
            results = self._folded(batch)[:count]
        return [result.float().contiguous().cpu().numpy() for result in results]

    def _whole(
        self, image: np.ndarray, outputs: Callable[[Forward, np.ndarray], np.ndarray], dtype: type
    ) -> np.ndarray:
        if self.tile or not self.settings.inferer:
            return super()._whole(image, outputs, dtype)
        inferer = getattr(inferers, self.settings.inferer.name)(**self.settings.inferer.args)

        def network(windows: torch.Tensor) -> torch.Tensor:
            logits = self._run_batch(np.stack([self._padded(window) for window in windows.cpu().numpy()]))
            cropped = logits[:, *map(slice, (self.settings.out_channels, *windows.shape[2:]))]
            return torch.from_numpy(cropped).to(windows.device)

        def inferred(view: np.ndarray) -> np.ndarray:
            return inferer(torch.from_numpy(view.astype(np.float32, order="C"))[None], network)[0].cpu().numpy()

        return outputs(inferred, image).astype(dtype)


class _ChannelsLastInstanceNorm(nn.Module):
    """Instance norm as a group norm, whose kernel is fast in channels-last layout."""

    def __init__(self, norm: nn.InstanceNorm2d | nn.InstanceNorm3d) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.group_norm(x, x.shape[1], self.norm.weight, self.norm.bias, self.norm.eps)


def fold_norms(network: nn.Module, spatial_dims: int, device: torch.device) -> nn.Module:
    """Prepare a copy of a network for prediction.

    Args:
        network: is left as it is.
        spatial_dims: 2 or 3.
        device: where the copy goes.

    Returns:
        The copy, with batch norm folded into its convolutions, in the device's fastest memory format.
    """
    network = copy_network(network).eval().requires_grad_(False)
    for block, conv, norm in convolutions_with_norms(network):
        if isinstance(norm, BATCH_NORMS) and norm.track_running_stats:
            block.conv, block.adn[0] = fuse_conv_bn_eval(conv, norm, transpose=conv.transposed), nn.Identity()
        elif isinstance(norm, nn.InstanceNorm2d | nn.InstanceNorm3d) and not norm.track_running_stats:
            block.adn[0] = _ChannelsLastInstanceNorm(norm)
    return with_memory_format(network.to(device), memory_format(device, spatial_dims), spatial_dims)
