"""Reuse training items and crops when making them takes longer than a training step."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch

from ..transforms.files import Item

BATCHES_BETWEEN_USES = 4


class ItemPool:
    """Cache a sliding range of numbered synthetic items, so that each serves several crops.

    Args:
        seed: with an item's number, it fully determines the item.
    """

    def __init__(self, seed: int) -> None:
        self.seed, self._items = seed, dict[int, Item]()

    def draw(
        self, random: np.random.Generator, first: int, size: int, make: Callable[[np.random.Generator], Item]
    ) -> Item:
        """Choose an item at random.

        Args:
            random: chooses the number.
            first: the lowest number in the range.
            size: the length of the range.
            make: generates an item that is not cached yet.

        Returns:
            A shallow copy of the item.
        """
        number = first + int(random.integers(size))
        if number not in self._items:
            self._items = {n: item for n, item in self._items.items() if first <= n < first + size}
            self._items[number] = make(np.random.default_rng([self.seed, number, 3]))
        return dict(self._items[number])


class CropPool:
    """Keep recent batches on their device, and assemble each step's batch from crops of several ages.

    Each crop is used in ``reuse`` steps that lie some way apart. A batch depends only on the step's number.

    Args:
        fresh: yields new batches of one shape indefinitely, starting from a given batch number.
        reuse: the number of steps for each new batch.
    """

    def __init__(self, fresh: Callable[[int], Iterator[Item]], reuse: int) -> None:
        self.fresh, self.reuse, self.length = fresh, reuse, (reuse - 1) * BATCHES_BETWEEN_USES + 1

    def batches(self, first_step: int) -> Iterator[Item]:
        """Start the stream of batches.

        Args:
            first_step: the number of steps already taken.

        Returns:
            An endless iterator with one batch for each following step.
        """
        number, first_turn = divmod(first_step, self.reuse)
        fresh = self.fresh(number)
        return self._reused(fresh, number, first_turn) if self.reuse > 1 else fresh

    def _reused(self, fresh: Iterator[Item], first: int, first_turn: int) -> Iterator[Item]:
        example, full_at = next(fresh), first + self.length - 1
        ring = {key: planes.new_empty((self.length, *planes.shape)) for key, planes in example.items()}
        places = torch.arange(len(example["image"]), device=example["image"].device)
        for number, batch in enumerate(itertools.chain([example], fresh), start=first):
            for key, planes in batch.items():
                ring[key][number % self.length] = planes
            if number < full_at:
                continue
            for turn in range(first_turn if number == full_at else 0, self.reuse):
                rows = (number - (places + turn) % self.reuse * BATCHES_BETWEEN_USES) % self.length
                yield {key: planes[rows, places] for key, planes in ring.items()}
