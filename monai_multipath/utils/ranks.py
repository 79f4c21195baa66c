"""Helpers for the processes that ``torchrun`` starts. With one process they do nothing, and import no PyTorch."""

import atexit
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from .errors import UserError

T = TypeVar("T")
SETTLING_SECONDS = 0.5


def _connected() -> Any:
    """Return ``torch.distributed`` if a process group is initialised, without importing it."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def launched_processes() -> int:
    """Read ``WORLD_SIZE``.

    Returns:
        The number of processes that were started together, connected or not.
    """
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_process_group() -> None:
    """Initialise the process group, if there are several processes and it is not initialised yet."""
    if launched_processes() > 1 and not _connected():
        import torch
        import torch.distributed as dist

        if torch.cuda.is_available():
            torch.cuda.set_device(local_rank())
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(_leave_process_group)


def _leave_process_group() -> None:
    if dist := _connected():
        dist.destroy_process_group()
    # Gloo's threads need the interpreter to free the last exchange's tensors, and abort the process if it has ended.
    time.sleep(SETTLING_SECONDS)


@contextmanager
def working_alone() -> Iterator[None]:
    """Within the block, run jobs in this process alone, on its own device, even under ``torchrun``."""
    launched = os.environ.pop("WORLD_SIZE", None)
    try:
        yield
    finally:
        if launched:
            os.environ["WORLD_SIZE"] = launched


def local_rank() -> int:
    """Read ``LOCAL_RANK``.

    Returns:
        This process's number on its machine, from 0.
    """
    return int(os.environ.get("LOCAL_RANK", "0"))


def rank() -> int:
    """Get this process's rank.

    Returns:
        Its number in the process group, or 0 without one.
    """
    return dist.get_rank() if (dist := _connected()) else 0


def world_size() -> int:
    """Get the size of the process group.

    Returns:
        The number of connected processes, or 1 without a group.
    """
    return dist.get_world_size() if (dist := _connected()) else 1


def is_main() -> bool:
    """Check for rank 0, which writes the files and prints the messages.

    Returns:
        Whether this process is rank 0.
    """
    return rank() == 0


def my_share(items: Sequence[T]) -> list[T]:
    """Partition items among the ranks, without padding the shares to one length.

    Args:
        items: the same on every rank.

    Returns:
        This rank's items.
    """
    return list(items[rank() :: world_size()])


def gather(value: T) -> list[T]:
    """Exchange a value among all ranks.

    Args:
        value: this rank's, which must be picklable.

    Returns:
        Every rank's value, in the order of the ranks.
    """
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    _connected().all_gather_object(values, value)
    return values


def on_main(job: Callable[[], T]) -> T:
    """Run a function on rank 0 and broadcast the outcome. All ranks must call this.

    Args:
        job: takes no arguments. A ``UserError`` or ``OSError`` from it is raised on every rank.

    Returns:
        Its result, on every rank.
    """
    outcome: Any = None
    if is_main():
        try:
            outcome = job()
        except (UserError, OSError) as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
