"""Report a training step that does not fit in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from ignite.engine import Engine, Events
from monai.networks import eval_mode

from ..core.settings import Settings
from ..networks.registry import unwrapped
from ..utils.errors import UserError, is_out_of_memory

# A step's peak memory divided by its saved activations: the lowest ratio measured, and a safe upper bound.
MIN_PEAK_RATIO, SAFE_PEAK_RATIO = 1.2, 4
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory(device: torch.device) -> float:
    """Measure the memory that this process can still allocate, within container and address-space limits.

    Args:
        device: a CUDA device, or any other for the host's memory.

    Returns:
        The number of bytes.
    """
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    process, free = psutil.Process(), [psutil.virtual_memory().available + psutil.swap_memory().free]
    with suppress(OSError, ValueError):  # A container's limit, on Linux.
        free.append(int(CGROUP_LIMIT.read_text()) - process.memory_info().rss)
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(limit - process.memory_info().vms)
    return max(0, min(free))


class MemoryGuard:
    """Turn an out-of-memory failure into a message that suggests a batch size or crop that fits.

    The operating system may kill a process without any error, so the need is also estimated before training starts.

    Args:
        settings: the model's settings, for its crop and channels.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.batch_size, self._in_step = settings, 1, False

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: the trainer.
        """
        engine.add_event_handler(Events.GET_BATCH_STARTED, lambda: setattr(self, "_in_step", True))
        engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: setattr(self, "_in_step", False))

    @contextmanager
    def around(self, engine: Any) -> Iterator[None]:
        """Guard a run.

        Args:
            engine: the trainer.

        Yields:
            Nothing; the run takes place inside the context.

        Raises:
            UserError: if a step would not fit, or did not.
        """
        self.batch_size = getattr(engine.data_loader, "batch_size", None) or 1
        pixels = self.batch_size * math.prod(self.settings.crop)
        room = free_memory(engine.state.device) / max(1, self._bytes_per_pixel(engine))
        if pixels * MIN_PEAK_RATIO > room:
            raise self._error(room / SAFE_PEAK_RATIO, engine.state.epoch)
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if not (self._in_step and is_out_of_memory(error)):
                raise
            raise self._error(min(room / SAFE_PEAK_RATIO, pixels / 2), engine.state.epoch) from None

    def _bytes_per_pixel(self, engine: Any) -> float:
        """Measure the activations that a small forward pass saves for the backward pass."""
        settings, network = self.settings, unwrapped(engine.network)
        small = [min(side, max(64, 2 * settings.size_multiple)) for side in settings.crop]
        shape = settings.crop if settings.takes_one_size else small
        kept: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.shape[:1] == (1,):  # Activations have the batch axis; weights do not.
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with eval_mode(network), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            engine.inferer(torch.zeros(1, settings.channels, *shape, device=engine.state.device), network)
        return sum(kept.values()) / math.prod(shape)

    def _error(self, pixels: float, epoch: int) -> UserError:
        crop = self.settings.crop
        advice = f"--batch-size {int(pixels // math.prod(crop))}"
        if pixels < math.prod(crop):
            advice = f"--batch-size 1 {' '.join(f'--crop {side}' for side in self._smaller(crop, pixels))}"
        return UserError(
            f"A step of {self.batch_size} crops of {' x '.join(map(str, crop))} does not fit in memory; "
            f"train with {advice}{' into a new folder' if epoch > 1 else ''}."
        )

    def _smaller(self, crop: Sequence[int], pixels: float) -> list[int]:
        shrink, step = (pixels / math.prod(crop)) ** (1 / len(crop)), self.settings.size_multiple
        sides = [max(2, int(side * shrink / step)) * step for side in crop]
        return sides[:1] if len(set(sides)) == 1 else sides
