"""PyTorch's device, number format and layout, chosen so that the default path is the fast one."""

import torch

from ..core.options import Precision
from ..utils import ranks
from ..utils.errors import UserError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or else a CUDA device if there is one, or else the CPU.

    Apple's MPS is used only if named.
    """
    if name is None:
        return torch.device(f"cuda:{ranks.local_rank()}" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device '{name}' is not available here; try cpu.") from error


def mixed_type(device: torch.device, precision: Precision = "auto") -> torch.dtype | None:
    """Choose the type for autocast, or none. ``auto`` takes bfloat16 only where the hardware computes in it."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if device.type == "cpu" and native else None


def training_precision(device: torch.device, precision: Precision, spatial_dims: int) -> Precision:
    """Keep 3D training on a CPU out of bfloat16, where PyTorch gives small feature maps' kernels wrong gradients."""
    if device.type != "cpu" or spatial_dims == 2:
        return precision
    if precision == "bfloat16":
        raise UserError("PyTorch's 3D convolutions give wrong gradients in bfloat16 on a CPU; leave precision out.")
    return "float32"


def memory_format(device: torch.device, spatial_dims: int) -> torch.memory_format:
    """Return channels-last where it is fast. Apple's MPS has given wrong results in that layout."""
    if device.type not in ("cpu", "cuda"):
        return torch.contiguous_format
    return torch.channels_last if spatial_dims == 2 else torch.channels_last_3d


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device. Only CUDA is not waited for, since Apple's MPS may read memory that was freed."""
    return tensor.to(device, non_blocking=device.type in ("cuda", "meta"))  # Meta stands in for CUDA without a GPU.


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Enter mixed precision, on a CPU too, where MONAI's ``amp`` does nothing."""
    dtype = mixed_type(device, precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)
