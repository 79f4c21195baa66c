"""Prediction by tiles, with mirrored copies and ensembles."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from monai.inferers import Inferer
from torch import nn

from ..core.errors import UserError
from ..core.settings import Settings
from ..networks.padding import AnySizeNetwork, Padded
from ..networks.registry import depends_on_tile
from ..transforms import ToWorkingGridd
from ..transforms.files import Item
from ..transforms.grid import resize
from .model import Model
from .precision import AutocastInferer, Precision, channels_last
from .streamline import StreamlinedCopies

TILE = {2: 1152, 3: 128}
HALO = {2: 64, 3: 16}


class TiledInferer(Inferer):
    """Returns class probabilities, then the depth map, on the CPU in half precision.

    Each tile is predicted with a halo that is thrown away, and tiles keep to the pooling grid, so the maps match a
    whole-image pass without blending. Unlike ``SlidingWindowInferer`` it needs no full-size ``float32`` buffers.

    Args:
        settings: the model's.
        device: where the network runs.
        precision: the number format.
        tile: the side of a tile, halo included. By default a network with instance or group norm gets its crop size.
        flips: average over all mirror images.
        ensemble: more models to average with.
        channel: as given to ``ToWorkingGridd``, which a member with another scale runs for itself.
        fixed_weights: the networks do not change between calls, so their weights need no check.
    """

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        precision: Precision = "auto",
        tile: int | None = None,
        flips: bool = False,
        ensemble: Sequence[Model] = (),
        channel: int | None = None,
        fixed_weights: bool = False,
    ) -> None:
        for member in ensemble:
            if _outputs(member.settings) != _outputs(settings):
                raise UserError(f"The model {member.name} has other axes, classes or outputs than the first model.")
        self.settings, self.tile, self.flips, self.ensemble, self.channel = settings, tile, flips, ensemble, channel
        self.forward = AutocastInferer(device, precision)
        self.streamline = StreamlinedCopies(device, fixed_weights)

    def __call__(
        self, inputs: torch.Tensor, network: Any, item: Item | None = None, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        maps = self._maps(inputs, network, self.settings)
        for done, member in enumerate(self.ensemble, start=1):
            image = inputs
            if item and _inputs(member.settings) != _inputs(self.settings):
                image = ToWorkingGridd(member.settings, self.channel)({"image": item["picture"]})["image"][None]
            for total, plane in zip(maps[0], self._maps(image, member.network, member.settings)[0], strict=True):
                total += (torch.from_numpy(resize(plane.numpy(), tuple(total.shape))) - total) / (done + 1)
        return maps

    @torch.no_grad()
    def _maps(self, inputs: torch.Tensor, network: nn.Module, settings: Settings) -> torch.Tensor:
        dims, multiple, like_crops = settings.spatial_dims, settings.size_multiple, depends_on_tile(network)
        fast = self.streamline(network, dims)
        fast = fast if isinstance(fast, AnySizeNetwork) else Padded(fast, [multiple] * dims)
        tiles = settings.crop if like_crops and not self.tile else [self.tile or TILE[dims]] * dims
        spans = [
            _spans(size, tile, min(HALO[dims], tile // (8 if like_crops else 4)), 1 if like_crops else multiple)
            for size, tile in zip(inputs.shape[2:], tiles, strict=True)
        ]
        maps = torch.empty(len(inputs), settings.out_channels, *inputs.shape[2:], dtype=torch.float16)
        for parts in itertools.product(*spans):
            read, keep, write = zip(*parts, strict=True)
            maps[(..., *write)] = self._activated(inputs[(..., *read)], fast, settings)[(..., *keep)]
        return maps

    def _activated(self, tile: torch.Tensor, network: nn.Module, settings: Settings) -> torch.Tensor:
        axes = range(2, tile.ndim)
        views = [view for n in range(len(axes) + 1 if self.flips else 1) for view in itertools.combinations(axes, n)]
        total = torch.zeros(())
        for view in views:
            image = tile.flip(view).contiguous(memory_format=channels_last(len(axes)))
            logits = self.forward(image, network)[:, : settings.out_channels].flip(view)
            total = total + torch.cat(
                [logits[:, : settings.classes].softmax(1), logits[:, settings.classes :].sigmoid()], 1
            )
        return total / len(views)


def _outputs(settings: Settings) -> tuple[Any, ...]:
    return settings.spatial_dims, settings.class_values, settings.counting, bool(settings.dish_pixels)


def _inputs(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include={"channels", "normalisation", "scale", "spacing", "resize", "dish_pixels"})


def _spans(size: int, tile: int, halo: int, multiple: int) -> list[tuple[slice, slice, slice]]:
    """Along one axis: what each tile reads, which part of it is kept, and where that goes."""
    tile = max(tile, 4 * multiple) if multiple > 1 else tile
    step = (tile - 2 * halo) // multiple * multiple
    last = max(0, math.ceil((size - tile) / multiple) * multiple)
    if multiple > 1 and last:
        # Equal tiles, so that the last one does not repeat most of its neighbour.
        count = math.ceil(last / step) + 1
        overlap = tile - step
        step = math.ceil((size - overlap) / count / multiple) * multiple
        tile, last = step + overlap, (count - 1) * step
    starts = [*range(0, last, step), last]
    cuts = [0, *(min(size, (before + tile + after) // 2) for before, after in itertools.pairwise(starts)), size]
    return [
        (slice(start, start + tile), slice(low - start, high - start), slice(low, high))
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=True)
        if high > low
    ]
