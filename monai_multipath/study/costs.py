"""What a network costs."""

import time

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ..core.settings import Settings, Strict
from ..inference.model import make_network
from ..inference.precision import AutocastInferer
from ..training.frozen_norms import freeze_norms
from ..training.replicas import choose_layout

FLOP_SIDES = {2: 512, 3: 64}


class Cost(Strict):
    parameters: int
    gflop: float
    """Of one forward pass at 512 x 512, or 64 x 64 x 64."""
    step_seconds: float


def forward_gflop(network: nn.Module, shape: tuple[int, ...]) -> float:
    """``network`` is on the meta device, so nothing is computed."""
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.empty(shape, device="meta"))
    return counter.get_total_flops() / 1e9


def measure_cost(settings: Settings, batch_size: int, inferer: AutocastInferer) -> Cost:
    dims = settings.spatial_dims
    with torch.device("meta"):
        gflop = forward_gflop(make_network(settings.network), (1, settings.channels, *[FLOP_SIDES[dims]] * dims))
    network, times = make_network(settings.network).to(inferer.device), list[float]()
    choose_layout(network, inferer.device, dims)
    freeze_norms(network)  # As in most of a run.
    batch = torch.randn(batch_size, settings.channels, *settings.crop)
    while len(times) < 2 or (len(times) < 5 and sum(times) < 3):
        began = time.perf_counter()
        inferer(batch, network).square().mean().backward()
        if inferer.device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return Cost(parameters=sum(p.numel() for p in network.parameters()), gflop=gflop, step_seconds=min(times))
