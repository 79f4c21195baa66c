"""The device, the number format and the allocator that make the default path the fast one."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any, Literal

import torch
from monai.inferers import Inferer

from ..core import ranks
from ..core.errors import UserError

Precision = Literal["auto", "float32", "bfloat16"]
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | None = None) -> torch.device:
    """A CUDA device if there is one, else the CPU. Apple's MPS is used only if named."""
    if name is None:
        return torch.device(f"cuda:{ranks.local_rank()}" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device '{name}' is not available here; try cpu.") from error


def mixed_type(device: torch.device, precision: Precision = "auto") -> torch.dtype | None:
    """The type for autocast, or none. ``auto`` takes bfloat16 only where the hardware computes in it."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if device.type == "cpu" and native else None


def reuse_freed_memory() -> None:
    """glibc hands every feature map back to the system, and faulting it in again takes a quarter of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 128 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)


def channels_last(spatial_dims: int) -> torch.memory_format:
    return torch.channels_last if spatial_dims == 2 else torch.channels_last_3d


class AutocastInferer(Inferer):
    """Runs the network in mixed precision, on a CPU too, where MONAI's ``amp`` does nothing. Returns ``float32``."""

    def __init__(self, device: torch.device, precision: Precision = "auto") -> None:
        self.device, self.dtype = device, mixed_type(device, precision)
        reuse_freed_memory()

    @property
    def needs_scaler(self) -> bool:
        return self.dtype == torch.float16

    def __call__(
        self, inputs: torch.Tensor, network: Callable[..., torch.Tensor], *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        inputs = inputs.to(self.device, torch.float32)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
            return network(inputs).float().contiguous()
