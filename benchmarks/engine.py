"""The CPU's engine: its answers beside PyTorch's, its share of the ceiling, and what int8 would give."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from harness import arguments, show
from speed import alone, ceiling, write_small_images

from monai_multipath import Predictor, api
from monai_multipath.apps.study.costs import forward_gflop
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference import backends, load_model, torch_backend
from monai_multipath.inference.devices import mixed_type
from monai_multipath.inference.onnx_backend import OnnxBackend, onnx_runtime
from monai_multipath.io.images.files import read_image
from monai_multipath.utils.machine import reuse_freed_memory
from monai_multipath.utils.terminal import muted

TEST_SETS = {"nuclei": "dsb2018/test", "cells": "cells/usiigaci/test", "colonies": "makrai"}
TRAINING_SETS = {"nuclei": "cells/tnbc/train", "cells": "cells/bbbc030/train", "colonies": "makrai"}
SMALL_IMAGES, INT8_IMAGES = 100, 12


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
            fast = api.evaluate(data / folder, model, scratch / f"{model}-fast", device="cpu")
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
        api.predict(images, model, out, device="cpu")
    return [shape for shape, _ in calls], sum(seconds for _, seconds in calls)


def share_of_ceiling(data: Path, scratch: Path) -> None:
    """Inside a job the network's time can be told from the rest on one core only; on all, its tiles are run again."""
    jobs = {"colonies": data / "makrai/images", "nuclei": write_small_images(data, scratch / "small", SMALL_IMAGES)}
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
        per_pixel = forward_gflop(load_model(model).network.to("meta"), (1, 3, 64, 64)) / 64**2
        gflop, backend = (
            per_pixel * sum(np.prod(shape[1:]) for shape in shapes),
            OnnxBackend(stored.graph, stored.settings),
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
    """ONNX Runtime's own quantiser at its best: calibrated on half of the very images, which no model's folder has."""
    onnx_runtime()
    from onnxruntime import quantization

    for model, folder in TRAINING_SETS.items():
        predictor, cases = Predictor(model, device="cpu"), read_layouts([data / folder]).cases
        cases = cases[:: max(1, len(cases) // INT8_IMAGES)][:INT8_IMAGES]
        prepared, graph = [predictor.prepare(case.image) for case in cases], predictor.models[0].graph
        sides = [np.minimum(each.image.shape[1:], 512) // 32 * 32 for each in prepared]
        crops = [each.image[None, :, :rows, :columns] for each, (rows, columns) in zip(prepared, sides, strict=True)]
        inputs = ({"image": crop.astype(np.float32)} for crop in crops[::2])
        (scratch / "float.onnx").write_bytes(graph.onnx)
        quantization.quantize_static(
            scratch / "float.onnx",
            scratch / "int8.onnx",
            SimpleNamespace(get_next=lambda inputs=inputs: next(inputs, None)),
            quantization.QuantFormat.QOperator,
            ["Conv", "LeakyRelu", "Add", "MaxPool"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        results = []
        for each in (graph, replace(graph, onnx=(scratch / "int8.onnx").read_bytes())):
            backend, began = OnnxBackend(each, predictor.settings), time.process_time()
            maps = [backend.maps(image.image) for image in prepared]
            results.append((time.process_time() - began, list(map(predictor.objects, maps, prepared))))
        (plain_seconds, plain), (seconds, found) = results
        show(f"{model} on {len(cases)} images of {folder}, int8: speed-up", plain_seconds / seconds)
        apart = sum(abs(len(one) - len(other)) for one, other in zip(plain, found, strict=True))
        show("  counts differ from float32's by", apart / sum(map(len, plain)), at_most=0.01)
        if cases[0].mask:
            masks = [read_image(case.mask).pixels[0] > 0 for case in cases]
            scores = [np.mean([dice(a.labels > 0, b) for a, b in zip(x, masks, strict=True)]) for x in (plain, found)]
            show("  Dice differs by", np.ptp(scores), at_most=0.002)


def dice(one: np.ndarray, other: np.ndarray) -> float:
    return 2 * (one & other).sum() / max(1, one.sum() + other.sum())


if __name__ == "__main__":
    parts = {"answers": same_answers, "ceiling": share_of_ceiling, "int8": int8}
    given = arguments(__doc__, *parts)
    with tempfile.TemporaryDirectory(dir=given.out) as name:
        for part in given.parts:
            parts[part](given.data, Path(name))
