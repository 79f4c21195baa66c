"""Whether a GPU gives the CPU's answers, how many images a second it predicts and trains on, and how busy it is.

``--device cpu`` runs the same parts without a GPU. A GPU's share of busy time comes from ``nvidia-smi``.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from harness import read_json, show
from monai import bundle

from monai_multipath import Predictor, api
from monai_multipath.core.installed import CELL_BUNDLE
from monai_multipath.engines import Trainer
from monai_multipath.inference import choose_device
from monai_multipath.utils.terminal import muted

CONFIG = CELL_BUNDLE / "configs/train.json"
SETS = {"nuclei": "dsb2018/test/images", "cells": "cells/bbbc030/test/images", "colonies": "makrai/images"}
SAMPLE_MILLISECONDS = 100
FIRST_STEADY_STEP = 120
MOST_APART, LEAST_DICE = 0.01, 0.99


@contextmanager
def watched(device: torch.device) -> Iterator[dict[str, float]]:
    """Give the seconds that a block takes, and the share of them in which a GPU ran a kernel or the threads ran."""
    usage: dict[str, float] = {}
    watcher = None
    if device.type == "cuda":
        # By its id, since nvidia-smi numbers the devices otherwise than CUDA does.
        query = [f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}", "--query-gpu=utilization.gpu"]
        log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (read after the block)
        words = ["nvidia-smi", *query, "--format=csv,noheader,nounits", f"--loop-ms={SAMPLE_MILLISECONDS}"]
        watcher = subprocess.Popen(words, stdout=log)
    began, used = time.perf_counter(), time.process_time()
    try:
        yield usage
    finally:
        usage["seconds"], usage["cpu_seconds"] = time.perf_counter() - began, time.process_time() - used
        usage["busy"] = usage["cpu_seconds"] / usage["seconds"] / torch.get_num_threads()
        if watcher:
            watcher.terminate()
            watcher.wait()
            log.seek(0)
            usage["busy"] = np.mean([int(line) for line in log if line.strip().isdigit()] or [np.nan]) / 100


def same_answers(data: Path, device: torch.device) -> bool:
    """Compare with float32 on the CPU. Only the default precision must agree."""
    agree = True
    for model, folder in SETS.items():
        reference = Predictor(model, device="cpu", precision="float32")
        predictors = {each: Predictor(model, device=str(device), precision=each) for each in ("auto", "bfloat16")}
        apart, dices, total = dict.fromkeys(predictors, 0), {each: [] for each in predictors}, 0
        for path in sorted((data / folder).iterdir()):
            expected = reference(path)
            total += expected.count
            for precision, predictor in predictors.items():
                found = predictor(path)
                one, other = expected.labels > 0, found.labels > 0
                apart[precision] += abs(found.count - expected.count)
                dices[precision].append((2 * (one & other).sum() + 1) / (one.sum() + other.sum() + 1))
        for precision in predictors:
            title = f"{model}, precision {precision}: {total} objects' counts differ by"
            show(title, apart[precision] / total, at_most=MOST_APART)
            show("  Dice of the two foregrounds", np.mean(dices[precision]), at_least=LEAST_DICE)
        agree &= apart["auto"] / total <= MOST_APART and np.mean(dices["auto"]) >= LEAST_DICE
    return agree


def prediction(data: Path, device: torch.device, scratch: Path) -> None:
    folder = data / SETS["nuclei"]
    with muted():
        api.predict(min(folder.iterdir()), "nuclei", scratch / "warm-up", device=str(device))
        with watched(device) as usage:
            rows = api.predict(folder, "nuclei", scratch / "results", device=str(device))
    show(f"predict on {len(rows)} images of nuclei: images a second", len(rows) / usage["seconds"])
    show(f"  share of the time that {device} is busy", usage["busy"])


def training(device: torch.device, run: Path) -> None:
    """The trainer's iteration is the forward pass, the loss, the backward pass and the optimiser's step."""
    iteration, inside = Trainer._iteration, {"seconds": 0.0, "cpu_seconds": 0.0}
    watching, steady = ExitStack(), list[dict[str, float]]()

    def timed(trainer: Trainer, *words: Any) -> Any:
        state = trainer.state
        if state.iteration == FIRST_STEADY_STEP:
            steady.append(watching.enter_context(watched(device)))
        elif state.iteration == state.max_epochs * state.epoch_length:
            watching.close()
        began, used = time.perf_counter(), time.process_time()
        output = iteration(trainer, *words)
        inside["seconds"] += time.perf_counter() - began
        inside["cpu_seconds"] += time.process_time() - used
        return output

    with patch.object(Trainer, "_iteration", timed), muted(), watched(device) as usage:
        bundle.run("training", config_file=str(CONFIG), output_dir=str(run), device=str(device))
    record, on_gpu = read_json(run / "training.json"), device.type == "cuda"
    steps = record["epochs_done"] * record["steps_per_epoch"]
    show(
        f"Default training on the sample, {steps} steps: seconds from the data check to the thresholds",
        usage["seconds"],
    )
    show("  crops a second", steps * record["batch_size"] / usage["seconds"])
    show("  validation Dice", record["val_dice"], at_least=0.95)
    show(f"  share of the time that {device} is busy", usage["busy"], at_least=0.8 if on_gpu else None)
    if on_gpu:  # Its work goes on after the iteration has returned.
        show(f"  the same from step {FIRST_STEADY_STEP} to the last, checkpoints included", steady[0]["busy"])
        show("  milliseconds a step there", 1000 * steady[0]["seconds"] / (steps - FIRST_STEADY_STEP))
    else:
        outside = {name: 1 - spent / usage[name] for name, spent in inside.items()}
        show("  share outside forward, backward and the optimiser", outside["seconds"], at_most=0.1)
        show("  the same, of the processor time", outside["cpu_seconds"])


def main() -> None:
    parts, parser = ("training", "predict", "answers"), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the data sets.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    device = choose_device(given.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU threads: {torch.get_num_threads()}")
    with tempfile.TemporaryDirectory() as scratch:
        if "training" in given.parts:
            training(device, Path(scratch, "run"))
        if "predict" in given.parts:
            prediction(given.data, device, Path(scratch))
    if "answers" in given.parts and not same_answers(given.data, device):
        sys.exit(f"{device} does not give the CPU's answers.")


if __name__ == "__main__":
    main()
