"""The network as the trainer calls it: compiled where that pays, and one replica for each process."""

import importlib.util
import shutil
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..core import ranks
from ..inference.precision import channels_last
from ..networks.registry import depends_on_tile
from .job import Job

# Compiling takes a minute or two.
WORTH_COMPILING = {"steps": 20_000, "seconds": 900}


def replicate(job: Job, distributed: bool = False) -> Any:
    """Wrap ``job.network``, which keeps the weights that are validated and saved."""
    network: Any = job.network
    on_gpu = job.device.type == "cuda"
    choose_layout(network, job.device, job.settings.spatial_dims)
    if distributed and ranks.world_size() > 1:
        network = DistributedDataParallel(network, device_ids=[job.device] if on_gpu else None)
    steps = (job.pace.epochs or 0) * job.pace.steps_per_epoch
    is_long = steps >= WORTH_COMPILING["steps"] or (job.pace.seconds or 0) >= WORTH_COMPILING["seconds"]
    if on_gpu and is_long and importlib.util.find_spec("triton") and shutil.which("cc"):
        network = torch.compile(network)
    return network


def choose_layout(network: Any, device: torch.device, spatial_dims: int) -> None:
    if device.type == "cuda" or not depends_on_tile(network):  # On a CPU it slows the paper's network down.
        network.to(memory_format=channels_last(spatial_dims))


def share_buffers(network: nn.Module) -> None:
    """Each rank's batch norm has seen its own crops; all validate with the first rank's, which is the one saved."""
    if ranks.world_size() > 1:
        for buffer in network.buffers():
            dist.broadcast(buffer, 0)
