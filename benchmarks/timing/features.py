"""Each feature on a small and a large input: from Python, as a command, as a bundle's config and in the page.

Python's time is that of a running session. Each other interface may add its start-up and a fifth to it.
"""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from harness import measured, ours, show

from monai_multipath.core.installed import CELL_BUNDLE
from monai_multipath.utils.terminal import muted

from . import inputs

INTERFACES, SIZES = ("Python", "command", "bundle", "page"), ("small", "large")
START_UP = {"command": 1.0, "command with PyTorch": 6.0, "bundle": 6.0, "page": 1.0}  # Seconds.
CONFIGS = {"predict": "inference.json", "evaluate": "evaluate.json", "train": "train.json"}
FLAGS = {"networks": "--network", "colours": "--colour"}
SHEET = object()  # Stands for the sheet beside the input.


class Feature(NamedTuple):
    """A command, what makes its input from a number, a small and a large such number, and its options."""

    command: str
    make: Callable[[Path, Path, int], Path | str]
    sizes: tuple[int, int]
    options: Mapping[str, Any] = {}


def first_of(images: str, data: Path, folder: Path, count: int) -> Path:
    return inputs.copies(sorted((data / images).iterdir())[:count], folder)


def plates(data: Path, folder: Path, count: int) -> Path:
    return inputs.copies(inputs.ordinary_plates(data)[:count], folder)


COLONIES, NUCLEI = {"model": "colonies"}, {"model": "nuclei"}
FEATURES = {
    "colonies": Feature("predict", plates, (1, 20), COLONIES),
    "cfu": Feature("count", inputs.diluted_plates, (2, 20), COLONIES | {"plates": SHEET}),
    "regions": Feature("predict", plates, (1, 20), COLONIES | {"regions": "sectors:6", "colours": ["white", "red"]}),
    "nuclei": Feature("predict", inputs.mosaic, (512, 3000), NUCLEI),
    "cells": Feature("predict", partial(first_of, "cells/bbbc030/test/images"), (1, 12), {"model": "cells"}),
    "stacks": Feature("predict", partial(first_of, "embryo_3d/images"), (1, 2), NUCLEI),
    "tracks": Feature("predict", inputs.time_series, (3, 40), NUCLEI | {"track": True}),
    "conditions": Feature("predict", inputs.wells, (2, 24), NUCLEI | {"channel": [1], "conditions": SHEET}),
    "foci": Feature("predict", inputs.wells, (1, 12), NUCLEI | {"channel": [1], "nuclei": 2, "foci": [2]}),
    "dab": Feature("predict", partial(first_of, "cells/deepliif/test/images"), (1, 2), NUCLEI | {"dab": True}),
    "outlines": Feature(
        "predict", inputs.mosaic, (512, 3000), NUCLEI | dict.fromkeys(("rois", "geojson", "probabilities"), True)
    ),
    "check": Feature("check", inputs.data_set, (3, 80)),
    "evaluate": Feature("evaluate", inputs.data_set, (1, 20), NUCLEI),
    "train": Feature("train", inputs.data_set, (3, 80), {"epochs": 1, "steps_per_epoch": 10}),
    "compare": Feature(
        "compare", inputs.data_set, (4, 40), {"networks": ["UNet", "PlainUNet"], "folds": 2, "steps": 5}
    ),
    "export": Feature("export", lambda data, folder, number: ("colonies", "nuclei")[number], (0, 1)),
}


def time_feature(name: str, data: Path, scratch: Path, only_interface: str, only_size: str) -> None:
    feature = FEATURES[name]
    needs_torch = feature.command not in ("count", "predict", "check")
    timers = {"Python": in_python, "command": as_command}
    timers |= {"bundle": as_bundle} if feature.command in (*CONFIGS, "count") else {}
    timers |= {"page": in_page} if feature.command == "predict" and list(feature.options) == ["model"] else {}
    if needs_torch:
        import_module("monai")
    for size, number in zip(SIZES, feature.sizes, strict=True):
        if only_size not in (size, "both"):
            continue
        source, in_session = feature.make(data, scratch / size, number), None
        options = {key: Path(f"{source}.csv") if value is SHEET else value for key, value in feature.options.items()}
        for interface in (each for each in timers if only_interface in (each, "all")):
            out = scratch / f"{size}-{interface}{'.onnx' * (feature.command == 'export')}"
            seconds = timers[interface](feature.command, source, out, options)
            start_up = START_UP.get(interface + " with PyTorch" * (needs_torch and interface == "command"), 0)
            show(f"{name}, {size}, {interface}: seconds", seconds, at_most=in_session and 1.2 * in_session + start_up)
            in_session = seconds if interface == "Python" else in_session


def in_python(command: str, source: Path | str, out: Path, options: Mapping[str, Any]) -> float:
    function = getattr(import_module(f"monai_multipath.{'apps.study' if command == 'compare' else 'api'}"), command)
    began = time.perf_counter()
    with muted():
        function(source, out=out, **options)
    return time.perf_counter() - began


def as_command(command: str, source: Path | str, out: Path, options: Mapping[str, Any]) -> float:
    words = []
    for name, value in options.items():
        flag = FLAGS.get(name, f"--{name.replace('_', '-')}")
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if each is True else [flag, each]
    return ours(command, source, "--out", out, *words).seconds


def as_bundle(command: str, source: Path | str, out: Path, options: Mapping[str, Any]) -> float:
    config = CELL_BUNDLE / "configs" / CONFIGS.get(command, CONFIGS["predict"])
    values = {"config_file": config, "dataset_dir": source, "output_dir": out, **options}
    words = [word for name, value in values.items() for word in (f"--{name}", value)]
    return measured(sys.executable, "-m", "monai.bundle", "run", *words).seconds


def in_page(command: str, source: Path | str, out: Path, options: Mapping[str, Any]) -> float:
    from .page import seconds_from_drop

    return seconds_from_drop(sorted(Path(source).iterdir()), options["model"], out)
