"""The machine's cores, GPUs and memory allocator, queried without importing PyTorch."""

import ctypes
import math
import os
import platform
import runpy
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
ROCM_DEVICE = Path("/dev/kfd")
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """Count the cores that this process may use.

    Returns:
        The size of its affinity set, limited by a container's quota, and by ``OMP_NUM_THREADS`` as in PyTorch.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # Without a quota, the file is missing or says "max".
        quota, period = map(int, CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def has_gpu() -> bool:
    """Check for a GPU. PyTorch is imported only if it was built for one and a driver reports one.

    Returns:
        Whether PyTorch can use a GPU.
    """
    build = _torch_build()
    if not ((build.get("cuda") and _cuda_devices()) or (build.get("hip") and ROCM_DEVICE.exists())):
        return False
    import torch

    return torch.cuda.is_available()


def reuse_freed_memory() -> None:
    """Tell glibc to keep freed blocks for the rest of the process.

    By default it returns every feature map to the system, and the page faults take a quarter of a training step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 128 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)


def _torch_build() -> dict[str, object]:
    """Read ``torch.version`` without importing ``torch``."""
    package = find_spec("torch")
    return runpy.run_path(str(Path(package.origin).with_name("version.py"))) if package and package.origin else {}


def _cuda_devices() -> int:
    try:
        driver = ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count))
    return 0 if failed else count.value
