"""What the benchmarks share: running the real commands, and reporting a figure beside its target."""

import argparse
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from monai_multipath.utils.machine import usable_cores

INSTRUCTION_SETS = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_tile", "asimd", "asimddp")

# A child's peak memory counts its parent's, so a small process stands between the benchmark and the command.
MEASURING = """
import resource, subprocess, sys, time
began = time.monotonic()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Usage(NamedTuple):
    seconds: float
    gigabytes: float


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None
    at_most: float | None

    @property
    def gap(self) -> float:
        """The factor by which it misses its target, which is below 1 if it is met, or 0 without a target."""
        over = self.value / self.at_most if self.at_most else 0
        return max(over, self.at_least / max(self.value, 1e-9) if self.at_least else 0)

    def __str__(self) -> str:
        limits = (("at least", self.at_least), ("at most", self.at_most))
        bounds = [f"{words} {bound:.3g}" for words, bound in limits if bound is not None]
        is_met = (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )
        verdict = f"{' and '.join(bounds)}: {'met' if is_met else 'MISSED'}" if bounds else ""
        return f"{self.name:72}{self.value:10.4g}  {verdict}"


FIGURES: list[Figure] = []
"""All that :func:`show` has printed."""


def arguments(description: str | None, *parts: str, **choices: tuple[str, ...]) -> argparse.Namespace:
    """Parse the usual arguments, and options whose first choice is their default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="The folder that holds the data sets.")
    parser.add_argument("--out", type=Path, required=True, help="Finished trainings in it are not repeated.")
    if parts:
        parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    for name, values in choices.items():
        parser.add_argument(f"--{name}", choices=values, default=values[0])
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    cpu, sets = re.search(r"model name\s*: (.*)", text), [name for name in INSTRUCTION_SETS if name in text.split()]
    machine = " ".join([platform.machine(), *sets])
    print(f"{cpu[1] if cpu else platform.processor()} ({machine}), {usable_cores()} cores", flush=True)
    return given


def measured(*command: Any) -> Usage:
    """The wall time and peak memory of a command."""
    done = subprocess.run([sys.executable, "-S", "-c", MEASURING, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return Usage(seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024))


def ours(*words: Any) -> Usage:
    return measured(sys.executable, "-m", "monai_multipath.cli", *words)


def train(data: Path, run: Path, *options: Any) -> dict[str, Any]:
    """Returns the run's record."""
    record = run / "training.json"
    if not record.exists() or "seconds_taken" not in read_json(record):
        ours("train", data, "--out", run, "--resume", *options)
    return read_json(record)


def evaluate(data: Path, model: Path | str, out: Path, *options: Any) -> dict[str, Any]:
    ours("evaluate", data, "--model", model, "--out", out, *options)
    return read_json(out / "metrics.json")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def show(name: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
    FIGURES.append(Figure(name, value, at_least, at_most))
    print(FIGURES[-1], flush=True)
