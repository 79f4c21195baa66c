"""The parts that run PyTorch: the paper's network beside eager mode, Cellpose's network, and the default training."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gpu
import numpy as np
import torch
from harness import ours, show
from torch import nn

from monai_multipath.apps.study.costs import forward_gflop
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference import AutocastInferer, choose_device
from monai_multipath.inference.devices import mixed_type
from monai_multipath.inference.torch_backend import fold_norms
from monai_multipath.io.annotations.masks import numbered
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import ball_diameter
from monai_multipath.networks import MultiPathUNet
from monai_multipath.training.network import replicate
from monai_multipath.utils.machine import reuse_freed_memory

DEVICE = choose_device()
MIXED = mixed_type(DEVICE) is not None
IMAGE, BATCH = (1, 3, 512, 512), (2, 3, 256, 256)
CELL_SETS = ("usiigaci", "bbbc030", "vicar_qpi", "omnipose")
CELLPOSE_DIAMETER = 30


def seconds(work: Callable[[], Any]) -> float:
    """The median of five calls, after two that warm up."""
    times = []
    for _ in range(7):
        began = time.perf_counter()
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[2:])


@torch.no_grad()
def ceiling(dtype: torch.dtype | None, device: torch.device | str = DEVICE) -> float:
    """GFLOP a second of one large convolution."""
    conv = nn.Conv2d(256, 256, 3, padding=1).to(device, dtype, memory_format=torch.channels_last)
    x = torch.randn(1, 256, 192, 192).to(device, dtype, memory_format=torch.channels_last)
    reuse_freed_memory()
    return 2 * 9 * 256 * x.numel() / 1e9 / seconds(lambda: conv(x))


@torch.no_grad()
def inference(fast: bool) -> float:
    net, image = MultiPathUNet().to(DEVICE).eval(), torch.randn(IMAGE, device=DEVICE)
    if not fast:
        return seconds(lambda: net(image))
    reuse_freed_memory()
    inferer, net = AutocastInferer(DEVICE), fold_norms(net, 2, DEVICE)
    return seconds(lambda: inferer(image.contiguous(memory_format=torch.channels_last), net))


def training_step(fast: bool) -> float:
    net, batch = MultiPathUNet().to(DEVICE), torch.randn(BATCH, device=DEVICE)
    if fast:
        reuse_freed_memory()
        replicate(net, DEVICE, 2)
    inferer, optimizer = AutocastInferer(DEVICE) if fast else None, torch.optim.Adam(net.parameters())

    def step() -> None:
        optimizer.zero_grad()
        (inferer(batch, net) if inferer else net(batch)).square().mean().backward()
        optimizer.step()

    return seconds(step)


def alone(work: Callable[..., Any], *words: Any) -> Any:
    """In a new process, since our allocator settings would speed the baseline up too."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *words).result()


def network(data: Path, scratch: Path) -> None:
    with torch.device("meta"):
        gflop = forward_gflop(MultiPathUNet(), IMAGE)
    rate, eager, fast = alone(ceiling, mixed_type(DEVICE)), alone(inference, False), alone(inference, True)
    show(f"Ceiling on {DEVICE}, {mixed_type(DEVICE) or torch.float32}: GFLOP/s", rate)
    show("Paper's network, 512 x 512: eager float32, seconds", eager)
    show("  ours, seconds", fast)
    show("  speed-up", eager / fast, at_least=4 if MIXED else 1.7)
    show("  share of the ceiling", gflop / fast / rate, at_least=0.75 if MIXED else None)
    eager, fast = alone(training_step, False), alone(training_step, True)
    show("Paper's network, a step on 2 x 256 x 256: eager float32, seconds", eager)
    show("  ours, seconds", fast)
    show("  speed-up", eager / fast, at_least=2.2 if MIXED else None)


def cellpose(data: Path, scratch: Path) -> None:
    """Cellpose 3's network alone, with random weights, on each image's size at that tool's own scale."""
    from cellpose.resnet_torch import CPnet

    net, theirs = CPnet([2, 32, 64, 128, 256], 3, 3, mkldnn=False).eval(), 0.0
    folders = [data / "cells" / name / "test" for name in CELL_SETS]
    cases = [case for folder in folders for case in read_layouts([folder]).cases]
    for case in cases:
        true = numbered(read_image(case.mask).pixels[0]).astype(int)
        zoom = CELLPOSE_DIAMETER / ball_diameter(np.median(np.bincount(true.ravel())[1:]), 2)
        image = torch.rand(1, 2, *(16 * round(side * zoom / 16) for side in true.shape))
        began = time.perf_counter()
        with torch.no_grad():
            net(image)
        theirs += time.perf_counter() - began
    images = [folder / "images" for folder in folders]
    whole = ours("predict", *images, "--model", "cells", "--device", "cpu", "--out", scratch).seconds
    show(f"Cellpose 3's bare network on {len(cases)} test images of cells: seconds", theirs)
    show("A whole predict on them, over Cellpose's bare network", whole / theirs, at_most=1 / 3)


def training(data: Path, scratch: Path) -> None:
    gpu.training(DEVICE, scratch / "run")
