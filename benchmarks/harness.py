"""What the benchmarks share: running the real commands, and reporting a figure beside its target."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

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
    cpu = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    print(f"{cpu[1] if cpu else platform.processor()}, {os.cpu_count()} cores", flush=True)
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
    bounds = [
        f"{words} {bound:g}" for words, bound in (("at least", at_least), ("at most", at_most)) if bound is not None
    ]
    is_met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    verdict = f"{' and '.join(bounds)}: {'met' if is_met else 'MISSED'}" if bounds else ""
    print(f"{name:72}{value:10.4g}  {verdict}", flush=True)
