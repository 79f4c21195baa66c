"""Running a network on the CPU with ONNX Runtime, in ``float32``."""

import os
import threading
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import numpy as np

from ..core.settings import Settings
from ..utils.errors import OUT_OF_MEMORY_WORDS
from ..utils.machine import usable_cores
from .onnx_graph import INPUT
from .tiling import Backend
from .unet_graph import NetworkGraph

# A tile of more pixels keeps all cores busy by itself, and its feature maps are large, so it waits for any other such.
LARGE_TILE = 512**2


def onnx_runtime() -> ModuleType:
    """Import ONNX Runtime without its telemetry, which would otherwise report to its makers over the network."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(onnx: bytes) -> Any:
    """Load a serialised model onto the CPU."""
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.log_severity_level = 4  # Errors are raised, and need not be printed too.
    # An idle thread must leave its core to the other images' work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # It would keep a plan for each size of image that has ever come.
    return runtime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])


class OnnxBackend(Backend):
    """Runs a network's graph. All callers share one pool of threads, so an image that is alone gets every core."""

    def __init__(self, graph: NetworkGraph, settings: Settings, tile: int | None = None, flips: bool = False) -> None:
        super().__init__(settings, graph.stride, graph.depends_on_tile, tile, flips)
        self.graph, self._session = graph, open_session(graph.onnx)
        self._large_tile = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.graph, self.settings, self.tile, self.flips)

    def run(self, image: np.ndarray) -> np.ndarray:
        try:
            with self._large_tile if image[0].size > LARGE_TILE else nullcontext():
                return self._session.run(None, {INPUT: image[None]})[0][0]
        except Exception as error:  # Its errors have no base class of their own.
            if any(words in str(error) for words in (*OUT_OF_MEMORY_WORDS, "bad allocation", "Failed to allocate")):
                raise MemoryError(str(error)) from error
            raise
