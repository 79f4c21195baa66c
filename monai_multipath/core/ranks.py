"""Cooperation between the processes that ``torchrun`` starts. With one process, all of it is a no-op."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .errors import UserError

T = TypeVar("T")


def launched_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def join_process_group() -> None:
    if launched_processes() > 1 and not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(local_rank())
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(dist.destroy_process_group)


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
    return int(os.environ.get("LOCAL_RANK", "0"))


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_main() -> bool:
    return rank() == 0


def my_share(items: Sequence[T]) -> list[T]:
    """This rank's items. Nothing is repeated to even the shares out."""
    return list(items[rank() :: world_size()])


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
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
