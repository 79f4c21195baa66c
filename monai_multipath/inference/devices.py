"""Choosing PyTorch's device, number format and memory format."""

import torch

from ..core.options import Precision
from ..utils import ranks
from ..utils.errors import UserError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Choose the device to compute on. Apple's MPS is used only if it is named.

    Args:
        name: such as ``"cpu"`` or ``"cuda:1"``.

    Returns:
        The named device, or else this process's CUDA device if there is one, or else the CPU.

    Raises:
        UserError: if the named device is not available.
    """
    if name is None:
        return torch.device(f"cuda:{ranks.local_rank()}" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device '{name}' is not available here; try cpu.") from error


def mixed_type(device: torch.device, precision: Precision = "auto") -> torch.dtype | None:
    """Choose the type for autocast.

    Args:
        device: where the network runs.
        precision: ``auto`` takes ``bfloat16`` where the hardware computes in it, and ``float16`` on other CUDA devices.

    Returns:
        The type, or ``None`` for plain ``float32``.
    """
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if device.type == "cpu" and native else None


def training_precision(device: torch.device, precision: Precision, spatial_dims: int) -> Precision:
    """Keep 3D training on a CPU out of bfloat16, where PyTorch gives small feature maps' kernels wrong gradients.

    Args:
        device: where the network is trained.
        precision: the one asked for.
        spatial_dims: 2 or 3.

    Returns:
        The precision to train in.

    Raises:
        UserError: if ``bfloat16`` is asked for in that case.
    """
    if device.type != "cpu" or spatial_dims == 2:
        return precision
    if precision == "bfloat16":
        raise UserError("PyTorch's 3D convolutions give wrong gradients in bfloat16 on a CPU; leave precision out.")
    return "float32"


def memory_format(device: torch.device, spatial_dims: int) -> torch.memory_format:
    """Choose the memory format of weights and images.

    Args:
        device: where the network runs.
        spatial_dims: 2 or 3.

    Returns:
        Channels-last on a CPU and on CUDA, where it is faster. Apple's MPS has given wrong results in that format.
    """
    if device.type not in ("cpu", "cuda"):
        return torch.contiguous_format
    return torch.channels_last if spatial_dims == 2 else torch.channels_last_3d


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device. Only the copy to CUDA is asynchronous, since Apple's MPS may read freed memory.

    Args:
        tensor: what is copied.
        device: where it goes.

    Returns:
        The tensor on that device.
    """
    return tensor.to(device, non_blocking=device.type in ("cuda", "meta"))  # Meta stands in for CUDA without a GPU.


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Set up mixed precision, on a CPU too, where MONAI's ``amp`` does nothing.

    Args:
        device: where the network runs.
        precision: as for :func:`mixed_type`.

    Returns:
        The context to run the network in.
    """
    dtype = mixed_type(device, precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)
