"""Feeding whole images, one at a time, to MONAI's evaluator."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from monai.data import Dataset
from torch.utils.data import DataLoader

from ..core.errors import UserError, plain_cause
from ..core.terminal import with_progress
from ..transforms.files import Item


def image_loader(dataset: Dataset) -> DataLoader[Item]:
    """Items one by one, as they are: they differ in size and hold more than tensors."""
    return DataLoader(dataset, batch_size=None, collate_fn=lambda item: item, generator=torch.Generator())


def network_input(item: Item, *_: Any, **__: Any) -> tuple[torch.Tensor, None, tuple[()], dict[str, Item]]:
    """A ``prepare_batch`` that leaves the image on the CPU; the inferer moves it a tile at a time."""
    return item["image"][None], None, (), {"item": item}


class ImageStream:
    """Goes through a data set and sets aside the images that cannot be used, so that the rest finish."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.failures: dict[str, str] = {}
        self._reader = ThreadPoolExecutor(1)
        self._next: Future[Item] | None = None
        self._index = -1

    def read_ahead(self) -> None:
        """Start on the next image in a thread, for the core that finding and writing objects leaves idle."""
        if self._index + 1 < len(self.dataset):
            self._next = self._reader.submit(self.dataset.__getitem__, self._index + 1)

    def __iter__(self) -> Iterator[Item]:
        for index, entry in enumerate(with_progress(self.dataset.data, "Predicting")):
            self._index = index
            try:
                yield self._take()
            except RuntimeError as error:
                cause = plain_cause(error)
                if not isinstance(cause, UserError):
                    raise
                self.failures[entry["name"]] = str(cause)

    def _take(self) -> Item:
        ahead, self._next = self._next, None
        return ahead.result() if ahead else self.dataset[self._index]
