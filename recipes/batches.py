"""Batches of crops, which the CPU's cores draw and the device keeps for several steps."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional as F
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
        most_zoom: if above 1, half of a batch is turned by any angle, and enlarged or shrunk by up to this factor.
            The crops must then have a ``weight``.
        vary: changes the images' brightness.
    """

    item: Callable[[np.random.Generator], Batch]
    size: int
    fresh: int
    lifetime: int = 256
    workers: int = 0
    most_zoom: float = 1
    vary: RandIntensityd = field(default_factory=lambda: RandIntensityd(1.2))

    def __getitem__(self, number: int) -> Batch:
        return {key: planes.half() for key, planes in self.item(np.random.default_rng([number, 3])).items()}

    def starting_at(self, first: int) -> Iterator[Batch]:
        """Yield the batches from number ``first`` on."""
        device, pool = choose_device(None), dict[str, torch.Tensor]()
        loader = DataLoader(
            self,
            self.fresh,
            sampler=itertools.count(first * self.fresh),
            num_workers=self.workers,
            prefetch_factor=16 if self.workers else None,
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
            batch = _warped(batch, self.most_zoom, random) if self.most_zoom > 1 else batch
            yield batch | self.vary.on_batch({"image": batch["image"]}, random)


def _warped(batch: dict[str, torch.Tensor], most_zoom: float, random: np.random.Generator) -> dict[str, torch.Tensor]:
    """Turn and stretch every second crop, in place. What comes into view is mirrored, and teaches nothing."""
    like = batch["image"][::2]
    angles, zooms = random.uniform(0, np.pi / 2, len(like)), most_zoom ** random.uniform(-1, 1, (len(like), 1, 1))
    cos, sin, zero = np.cos(angles), np.sin(angles), 0 * angles
    matrices = np.array([[cos, -sin, zero], [sin, cos, zero]]).transpose(2, 0, 1)
    matrices *= zooms * np.exp(random.normal(0, 0.04, (len(like), 2, 1)))
    grid = F.affine_grid(send(torch.from_numpy(matrices).float(), like.device), list(like.shape), align_corners=False)
    for key, planes in batch.items():
        mode, outside = "bicubic" if key == "image" else "bilinear", "zeros" if key == "weight" else "reflection"
        planes[::2] = F.grid_sample(planes[::2], grid, mode, outside, align_corners=False)
    return batch


def _turned(crops: torch.Tensor) -> torch.Tensor:
    """Give each eighth of a batch another of the square's symmetries."""
    parts = zip(crops.tensor_split(len(SYMMETRIES)), SYMMETRIES, strict=True)
    return torch.cat([(part.mT if mirror else part).rot90(turns, (2, 3)) for part, (turns, mirror) in parts])
