"""The ONNX Runtime back end: its answers beside PyTorch's, its share of the CPU's peak, and the effect of int8."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from harness import arguments, show
from timing.inputs import small_images
from timing.networks import alone, ceiling

from monai_multipath import Predictor, api
from monai_multipath.apps.study.costs import forward_gflop
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference import backends, load_model, torch_backend
from monai_multipath.inference.devices import mixed_type
from monai_multipath.inference.onnx_backend import OnnxBackend
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.matching import match_objects
from monai_multipath.utils.machine import reuse_freed_memory
from monai_multipath.utils.terminal import muted

TEST_SETS = {"nuclei": "dsb2018/test", "cells": "cells/usiigaci/test", "colonies": "makrai"}
TRAINING_SETS = {
    "nuclei": ("dsb2018", "bbbc039", "cells/tnbc"),
    "cells": ("cells/bbbc030", "cells/usiigaci", "cells/ecoli_fluo"),
}
SMALL_IMAGES, INT8_IMAGES, PRECISIONS = 100, 50, ("float32", "auto")


def same_answers(data: Path, scratch: Path) -> None:
    for model, folder in TEST_SETS.items():
        with muted():
            with (
                patch.object(backends, "open_model", load_model),
                patch.object(torch_backend, "fold_norms", lambda network, dims, device: network.to(device)),
            ):
                plain = api.evaluate(
                    data / folder, model, scratch / f"{model}-plain", device="cpu", precision="float32"
                )
            fast = api.evaluate(data / folder, model, scratch / f"{model}-fast", device="cpu", precision="float32")
        if plain["dice"] is not None:
            show(f"{model}: Dice differs from float32 PyTorch's by", abs(fast["dice"] - plain["dice"]), at_most=0.002)
        pairs = zip(plain["per_image"], fast["per_image"], strict=True)
        apart = sum(abs(one["found"] - other["found"]) for one, other in pairs)
        show(f"{model}: counts differ from float32 PyTorch's by", apart / plain["found_objects"], at_most=0.01)


def tiles_of_job(images: Path, model: str, out: Path) -> tuple[list[tuple[int, ...]], float]:
    """The shape of each tile that a job gives the network, and the CPU time of the threads that call it."""
    run, calls = OnnxBackend.run, []

    def timed(backend: OnnxBackend, tile: np.ndarray) -> np.ndarray:
        began = time.thread_time()
        logits = run(backend, tile)
        calls.append((tile.shape, time.thread_time() - began))
        return logits

    reuse_freed_memory()
    with patch.object(OnnxBackend, "run", timed), muted():
        api.predict(images, model, out, device="cpu", precision="float32")
    return [shape for shape, _ in calls], sum(seconds for _, seconds in calls)


def share_of_ceiling(data: Path, scratch: Path) -> None:
    """Inside a job the network's time can be told from the rest on one core only; on all, its tiles are run again."""
    jobs = {"colonies": data / "makrai/images", "nuclei": small_images(data, scratch / "small", SMALL_IMAGES)}
    types = {torch.float32, mixed_type(torch.device("cpu")) or torch.float32}
    with patch.dict(os.environ, OMP_NUM_THREADS="1"):
        ceilings = {"one core": {dtype: alone(ceiling, dtype, "cpu") for dtype in types}}
        inside = {model: alone(tiles_of_job, images, model, scratch / model) for model, images in jobs.items()}
    ceilings["all cores"] = {dtype: alone(ceiling, dtype, "cpu") for dtype in types}
    for cores, rates in ceilings.items():
        for dtype, rate in rates.items():
            show(f"Ceiling on {cores}, {dtype}: GFLOP/s", rate)
    for model, (shapes, seconds) in inside.items():
        [stored] = backends.load_models(model, trust=False)
        per_pixel = forward_gflop(load_model(model).network.to("meta"), (1, 3, 512, 512)) / 512**2
        gflop, backend = (
            per_pixel * sum(np.prod(shape[1:]) for shape in shapes),
            OnnxBackend(stored.graph, stored.weights, stored.settings, "float32"),
        )
        tiles, began = [np.ones(shape, np.float32) for shape in shapes], time.perf_counter()
        with ThreadPoolExecutor(backend.concurrency) as pool:
            list(pool.map(backend.run, tiles))
        times = {"one core": seconds, "all cores": time.perf_counter() - began}
        for cores, title in (
            ("one core", "inside the job, on one core"),
            ("all cores", "its tiles again, on all cores"),
        ):
            show(f"{model}, {title}: GFLOP/s", gflop / times[cores])
            for dtype, rate in ceilings[cores].items():
                show(f"  share of the {dtype} ceiling", gflop / times[cores] / rate, at_least=0.6)


def int8(data: Path, scratch: Path) -> None:
    """Score the default against ``float32`` by the labels of training images, since it is a choice to be made."""
    for model, folders in TRAINING_SETS.items():
        predictors = {precision: Predictor(model, device="cpu", precision=precision) for precision in PRECISIONS}
        for folder in folders:
            cases = read_layouts([data / folder / "train"]).cases
            cases = cases[:: max(1, len(cases) // INT8_IMAGES)][:INT8_IMAGES]
            truths = [read_image(case.mask).pixels[0].astype(int) for case in cases]
            seconds, f1, counts = [], [], []
            for predictor in predictors.values():
                began = time.process_time()
                results = [predictor(case.image) for case in cases]
                seconds.append(time.process_time() - began)
                pairs = [match_objects(result.labels, true) for result, true in zip(results, truths, strict=True)]
                f1.append(np.concatenate([side for pair in pairs for side in (pair.found, pair.true)]).mean())
                counts.append(np.array([result.count for result in results]))
            show(f"{model} on {len(cases)} images of {folder}, {counts[0].sum()} objects: F1 in float32", f1[0])
            show("  in int8", f1[1], at_least=f1[0] - 0.01)
            show("  counts differ by", abs(counts[1] - counts[0]).sum() / counts[0].sum())
            show("  CPU time, as a share of float32's", seconds[1] / seconds[0])


if __name__ == "__main__":
    parts = {"answers": same_answers, "ceiling": share_of_ceiling, "int8": int8}
    given = arguments(__doc__, *parts)
    with tempfile.TemporaryDirectory(dir=given.out) as name:
        for part in given.parts:
            parts[part](given.data, Path(name))
