"""Cooperation between the processes that ``torchrun`` starts. With one process, all of it is a no-op."""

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
    """Return ``torch.distributed`` if it is in use. One process alone never imports it from here."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def launched_processes() -> int:
    """Return the number of processes that were started together."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_process_group() -> None:
    """Connect the processes, if there are several and they are not yet connected."""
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
    """Under ``torchrun``, let this process run whole jobs of its own, on its own device."""
    launched = os.environ.pop("WORLD_SIZE", None)
    try:
        yield
    finally:
        if launched:
            os.environ["WORLD_SIZE"] = launched


def local_rank() -> int:
    """Return this process's number on its machine."""
    return int(os.environ.get("LOCAL_RANK", "0"))


def rank() -> int:
    """Return this process's number among all."""
    return dist.get_rank() if (dist := _connected()) else 0


def world_size() -> int:
    """Return the number of connected processes."""
    return dist.get_world_size() if (dist := _connected()) else 1


def is_main() -> bool:
    """Tell whether this is the process that writes and speaks."""
    return rank() == 0


def my_share(items: Sequence[T]) -> list[T]:
    """Return this rank's items. Nothing is repeated to even the shares out."""
    return list(items[rank() :: world_size()])


def gather(value: T) -> list[T]:
    """Return every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    _connected().all_gather_object(values, value)
    return values


def on_main(job: Callable[[], T]) -> T:
    """Run ``job`` on the first rank and give every rank its result, or its error."""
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
