"""Prefetch and cache validation batches in threads, within a memory limit."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import is_dataclass
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

T = TypeVar("T")
CACHE_BYTES = BYTES_IN_THREADS = 200_000_000


def size_of(content: Any) -> int:
    """Measure the arrays in a batch.

    Args:
        content: an array or tensor, or dictionaries, sequences and dataclasses of them.

    Returns:
        Their total size in bytes.
    """
    if is_dataclass(content) or isinstance(content, Mapping):
        content = list((content if isinstance(content, Mapping) else vars(content)).values())
    return sum(map(size_of, content)) if isinstance(content, list | tuple) else getattr(content, "nbytes", 0)


def at_once(size: int) -> int:
    """Decide how many batches to process in threads while the network works on another.

    Args:
        size: of one batch, in bytes.

    Returns:
        The number of batches, which is 0 if even one would exceed the memory limit.
    """
    return min(torch.get_num_threads(), BYTES_IN_THREADS // max(1, size))


def in_thread(work: Callable[..., T], *arguments: Any) -> Future[T]:
    """Call a function in a new thread.

    Args:
        work: the function.
        arguments: its positional arguments.

    Returns:
        A future of its result.
    """
    executor = ThreadPoolExecutor(1)
    future = executor.submit(work, *arguments)
    executor.shutdown(wait=False)
    return future


class CachedBatches:
    """Iterate over a loader's batches, prefetching in threads and caching up to ``CACHE_BYTES`` for the next epoch.

    Args:
        loader: must be sequential, and have no random transform.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self.batch_size, self._collate = loader.dataset, loader.batch_size, loader.collate_fn
        self._indices = list(loader.batch_sampler or ())
        self._cache: dict[int, dict[str, Any]] = {}
        self._room, self._largest = CACHE_BYTES, 0

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        waiting = deque(number for number in range(len(self)) if number not in self._cache)
        prefetched: deque[Future[dict[str, Any]]] = deque()
        for number in range(len(self)):
            if number in self._cache:
                batch = self._cache[number]
            else:
                batch = prefetched.popleft().result() if prefetched else self._prepare(waiting.popleft())
                size = size_of(batch)
                self._largest = max(self._largest, size)
                if size < self._room:
                    self._cache[number], self._room = batch, self._room - size
            while waiting and len(prefetched) < at_once(self._largest):
                prefetched.append(in_thread(self._prepare, waiting.popleft()))
            is_cached = number in self._cache  # A transform may change a tensor in place.
            yield {
                key: value.clone() if is_cached and torch.is_tensor(value) else value for key, value in batch.items()
            }

    def _prepare(self, number: int) -> dict[str, Any]:
        return self._collate([self.dataset[index] for index in self._indices[number]])
