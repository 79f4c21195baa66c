"""A data set that preprocesses each training image once and memory-maps the result."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.transforms import Compose, RandomizableTrait

from ..transforms.files import Item
from ..utils.files import atomic_path

BYTES_IN_MEMORY = 64_000_000


class CropDataset(Dataset):
    """Cache on disk the result of the transforms before the first random one.

    Unlike ``PersistentDataset``, it memory-maps the cache, so a crop reads only its own part, and memory limits neither
    the number nor the size of the images.

    Args:
        data: the datalist. An item may name its own ``cache_dir``, which it shares with other runs.
        transform: its steps before the first random one must leave only tensors.

    Attributes:
        cache_dir: an otherwise empty folder for the cache. :class:`CropLoader` sets it to the run's. Without one, an
            image is preprocessed each time it is used.
    """

    def __init__(self, data: Sequence[Item], transform: Compose) -> None:
        super().__init__(data, transform)
        self.transform = transform
        self.cache_dir: Path | None = None
        first_random = transform.get_index_of_first(lambda step: isinstance(step, RandomizableTrait))
        self._prepared_steps = len(transform.transforms) if first_random is None else first_random
        self._in_memory: dict[int, Item] = {}
        self._room = BYTES_IN_MEMORY

    def _transform(self, index: int) -> Any:
        if self.cache_dir is None:
            return self.transform(dict(self.data[index]))
        folder = Path(self.data[index].get("cache_dir") or self.cache_dir / str(index))
        item = self._in_memory.get(index) or self._load(index, folder)
        return self.transform(dict(item), start=self._prepared_steps)

    def _load(self, index: int, folder: Path) -> Item:
        if not (folder / "done").exists():
            for key, tensor in self.transform(dict(self.data[index]), end=self._prepared_steps).items():
                array = np.asarray(tensor)
                with np.errstate(over="ignore"):
                    half = array.astype(np.float16) if array.dtype == np.float32 else array
                # Another worker may be preparing the same image.
                with atomic_path(folder / f"{key}.npy", durable=False) as partial, partial.open("wb") as file:
                    np.save(file, half if np.array_equal(half, array) else array)
                    if "cache_dir" in self.data[index]:  # Unlike a run's own, it is used again after a power cut.
                        file.flush()
                        os.fsync(file.fileno())
            (folder / "done").touch()
        item = {path.stem: torch.from_numpy(np.load(path, mmap_mode="c")) for path in folder.glob("[!.]*.npy")}
        size = sum(tensor.nbytes for tensor in item.values())
        if size < self._room:
            self._room -= size
            item = self._in_memory[index] = {key: tensor.clone() for key, tensor in item.items()}
        return item
