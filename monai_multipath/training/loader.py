"""Batches of training crops, without end."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..core import ranks
from ..transforms.files import Item
from .dataset import CropDataset
from .job import Job

STEPS_AT_ONCE = 8


class _InBursts(DataLoader[Item]):
    """Cuts crops for several steps at a time, while their code and data are in the CPU's cache.

    A thread that cut them during the steps would stall the network's threads, and cost more than it hid.
    """

    def __iter__(self) -> Any:
        batches = super().__iter__()
        while True:
            yield from list(itertools.islice(batches, STEPS_AT_ONCE))


class _Draws:
    """This rank's crop numbers, from where the run stands, without end."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __iter__(self) -> Iterator[int]:
        done = self.job.state.epoch * self.job.pace.steps_per_epoch * self.job.pace.batch_size
        return itertools.count(done * ranks.world_size() + ranks.rank(), ranks.world_size())


def crop_loader(dataset: CropDataset, job: Job) -> DataLoader[Item]:
    """On a CPU the network needs every core, so by default only a GPU gets workers."""
    workers = job.options.workers
    if workers is None:
        workers = min(8, (os.cpu_count() or 1) // 2) if job.device.type == "cuda" else 0
    return (DataLoader if workers else _InBursts)(
        dataset,
        job.pace.batch_size,
        sampler=_Draws(job),
        num_workers=workers,
        multiprocessing_context="spawn" if workers else None,
        pin_memory=job.device.type == "cuda",
        generator=torch.Generator(),  # Its own, so that starting the loader leaves dropout's alone.
    )
