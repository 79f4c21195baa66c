"""Batches of crops, which the CPU's cores draw and the device keeps for several steps."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader

from monai_multipath.inference.devices import choose_device, send
from monai_multipath.transforms.augment import RandIntensityd

Batch = Mapping[str, torch.Tensor]
SYMMETRIES = list(itertools.product(range(4), (False, True)))


@dataclass(frozen=True)
class Batches:
    """An endless series of batches. Each follows from its number, whatever the number of workers.

    Drawing a crop takes a core far longer than learning from it takes a GPU. So each step adds a few crops to a pool,
    and takes its batch from the whole pool, turned, mirrored and lit anew.

    Args:
        item: draws one crop.
        size: crops in a batch.
        fresh: new crops for each step.
        lifetime: the steps for which a crop stays in the pool.
        workers: processes that draw.
    """

    item: Callable[[np.random.Generator], Batch]
    size: int
    fresh: int
    lifetime: int = 256
    workers: int = 0

    def __getitem__(self, number: int) -> Batch:
        return {key: planes.half() for key, planes in self.item(np.random.default_rng([number, 3])).items()}

    def starting_at(self, first: int) -> Iterator[Batch]:
        """Yield the batches from number ``first`` on."""
        device, vary, pool = choose_device(None), RandIntensityd(1.2), dict[str, torch.Tensor]()
        loader = DataLoader(
            self,
            self.fresh,
            sampler=itertools.count(first * self.fresh),
            num_workers=self.workers,
            prefetch_factor=8 if self.workers else None,
            pin_memory=device.type == "cuda",
        )
        for number, crops in enumerate(loader, first):
            for key, planes in crops.items():
                if key not in pool:
                    pool[key] = planes.new_empty((self.lifetime, *planes.shape), device=device)
                pool[key][number % self.lifetime] = send(planes, device)
            if number + 1 < first + self.lifetime:
                continue
            random = np.random.default_rng([number, 1])
            rows = send(torch.from_numpy(random.choice(self.lifetime * self.fresh, self.size, replace=False)), device)
            batch = {key: _turned(planes.flatten(0, 1)[rows]).float() for key, planes in pool.items()}
            yield batch | vary.on_batch({"image": batch["image"]}, random)


def _turned(crops: torch.Tensor) -> torch.Tensor:
    """Give each eighth of a batch another of the square's symmetries."""
    parts = zip(crops.tensor_split(len(SYMMETRIES)), SYMMETRIES, strict=True)
    return torch.cat([(part.mT if mirror else part).rot90(turns, (2, 3)) for part, (turns, mirror) in parts])
