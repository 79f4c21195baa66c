"""Our default path beside plain PyTorch, OpenCFU, version 0.2.0 and the ceiling. Run it on an idle machine."""

import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import tifffile
import torch
from harness import arguments, measured, ours, show
from torch import nn

from monai_multipath.apps.study.costs import forward_gflop
from monai_multipath.inference import AutocastInferer, choose_device
from monai_multipath.inference.devices import mixed_type
from monai_multipath.inference.torch_backend import fold_norms
from monai_multipath.networks import MultiPathUNet
from monai_multipath.training.network import replicate
from monai_multipath.utils.machine import reuse_freed_memory

DEVICE = choose_device()
MIXED = mixed_type(DEVICE) is not None
IMAGE, BATCH = (1, 3, 512, 512), (2, 3, 256, 256)
VERSION_0_2 = "1a3d190"  # Its last commit.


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
    network, image = MultiPathUNet().to(DEVICE).eval(), torch.randn(IMAGE, device=DEVICE)
    if not fast:
        return seconds(lambda: network(image))
    reuse_freed_memory()
    inferer, network = AutocastInferer(DEVICE), fold_norms(network, 2, DEVICE)
    return seconds(lambda: inferer(image.contiguous(memory_format=torch.channels_last), network))


def training_step(fast: bool) -> float:
    network, batch = MultiPathUNet().to(DEVICE), torch.randn(BATCH, device=DEVICE)
    if fast:
        reuse_freed_memory()
        replicate(network, DEVICE, 2)
    inferer, optimizer = AutocastInferer(DEVICE) if fast else None, torch.optim.Adam(network.parameters())

    def step() -> None:
        optimizer.zero_grad()
        (inferer(batch, network) if inferer else network(batch)).square().mean().backward()
        optimizer.step()

    return seconds(step)


def alone(work: Callable[..., Any], *words: Any) -> Any:
    """In a new process, since our allocator settings would speed the baseline up too."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *words).result()


def network_speed() -> None:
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


def counting(folder: Path, scratch: Path) -> None:
    photos = sorted(folder.glob("*.jpg"))
    ours("count", photos[0], "--out", scratch / "warm-up")
    theirs = [measured("opencfu", "-a", "-d", "bil", "-m", "auto", "-i", photo).seconds for photo in photos]
    singly = [ours("count", photo, "--out", scratch / photo.name).seconds for photo in photos]
    runs, baseline = sorted(ours("count", folder, "--out", scratch / f"all-{run}") for run in range(3)), sum(theirs)
    show(f"opencfu on {len(photos)} plates, one command each: seconds", baseline)
    show("  the median plate's", statistics.median(theirs))
    show("count on one plate, the whole command: median seconds", statistics.median(singly))
    # A few crowded plates take most of OpenCFU's time, so the ratio of the sums would flatter us.
    ratios = [one / other for one, other in zip(singly, theirs, strict=True)]
    show("  over opencfu's, the median plate", statistics.median(ratios), at_most=1.3)
    show("  over opencfu's, the worst plate", max(ratios))
    show("count on their folder: seconds", runs[1].seconds)
    show("  over opencfu's", runs[1].seconds / baseline, at_most=0.4)
    show("  peak GB", max(run.gigabytes for run in runs), at_most=1)


def write_small_images(data: Path, folder: Path, count: int) -> Path:
    """Cut different squares of 256 pixels from real images."""
    sources = sorted((data / "bbbc039/train/images").glob("*.tif"))
    folder.mkdir()
    for number in range(count):
        turn, source = divmod(number, len(sources))
        tifffile.imwrite(
            folder / f"{number}.tif", tifffile.imread(sources[source])[20 * turn :, 32 * turn :][:256, :256]
        )
    return folder


def small_images(data: Path, scratch: Path) -> None:
    """Version 0.2.0, with its own model, is taken from this repository's history."""
    images = write_small_images(data, scratch / "small", 1000)
    archive = subprocess.check_output(["git", "archive", VERSION_0_2], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "old", filter="data")
    old = f"import sys; sys.path.insert(0, {str(scratch / 'old')!r}); from monai_multipath.cli import main; main()"
    before = measured(sys.executable, "-c", old, "predict", images, "--model", "nuclei", "--out", scratch / "before")
    now = ours("predict", images, "--model", "nuclei", "--out", scratch / "now")
    show("Version 0.2.0 on 1,000 images of 256 x 256: seconds", before.seconds)
    show("predict on them: seconds", now.seconds)
    show("  over version 0.2.0's", now.seconds / before.seconds, at_most=1 / 3)
    told = ours("predict", images, "--model", "nuclei", "--diameter", 27, "--out", scratch / "told")
    show("With --diameter 27, which is about version 0.2.0's fixed scale: seconds", told.seconds)


if __name__ == "__main__":
    given = arguments(__doc__, "network", "count", "predict")
    with tempfile.TemporaryDirectory(dir=given.out) as name:
        if "network" in given.parts:
            network_speed()
        if "count" in given.parts:
            command = Path(sys.executable).with_name("monai-multipath")
            show("--help: seconds", seconds(lambda: measured(command, "--help")), at_most=0.5)
            counting(given.data / "makrai/images", Path(name))
        if "predict" in given.parts:
            small_images(given.data, Path(name))
