"""Measure a network's size, operations and training speed."""

import math
import time

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ...core.settings import Settings, Strict
from ...handlers.frozen_norms import freeze_norms
from ...inference.model import make_network
from ...inferers import AutocastInferer
from ...networks.registry import heads_of
from ...training.network import replicate

FLOP_SIDES = {2: 512, 3: 64}


class Cost(Strict):
    """One network's parameters, operations and seconds per training step."""

    parameters: int
    gflop: float
    """Of one forward pass at 512 x 512, or 64 x 64 x 64."""
    step_seconds: float


def forward_gflop(network: nn.Module, shape: tuple[int, ...]) -> float:
    """Count the operations of a forward pass.

    Args:
        network: on the meta device, so that nothing is computed.
        shape: of the input batch.

    Returns:
        The count in GFLOP.
    """
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.empty(shape, device="meta"))
    return counter.get_total_flops() / 1e9


def measure_cost(settings: Settings, batch_size: int, inferer: AutocastInferer) -> Cost:
    """Count a network's parameters and operations, and time a training step.

    Args:
        settings: the model's settings, for its network and crop.
        batch_size: of the timed step.
        inferer: sets the device and precision.

    Returns:
        The measurements.
    """
    dims = settings.spatial_dims
    sides = settings.crop if settings.takes_one_size else [FLOP_SIDES[dims]] * dims
    gflop = forward_gflop(make_network(settings.network).to("meta"), (1, settings.channels, *sides))
    gflop *= FLOP_SIDES[dims] ** dims / math.prod(sides)
    network, times = replicate(make_network(settings.network), inferer.device, dims), list[float]()
    freeze_norms(network)  # As in most of a run.
    batch = torch.randn(batch_size, settings.channels, *settings.crop)
    while len(times) < 2 or (len(times) < 5 and sum(times) < 3):
        began = time.perf_counter()
        heads_of(inferer(batch, network), batch, None)[0].square().mean().backward()
        if inferer.device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return Cost(parameters=sum(p.numel() for p in network.parameters()), gflop=gflop, step_seconds=min(times))
