"""The back end that runs a network on the CPU with ONNX Runtime."""

import os
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import numpy as np

from ..core.options import Precision
from ..core.settings import Settings
from ..utils.errors import OUT_OF_MEMORY_WORDS
from ..utils.machine import usable_cores
from .graph import FEATURES, INPUT, LOGITS, NetworkGraph
from .tiling import Backend

# A tile of more pixels keeps all cores busy by itself, and its feature maps are large, so it waits for any other such.
LARGE_TILE = 512**2


class InvalidGraphError(ValueError):
    """ONNX Runtime cannot load a model's graph."""


def onnx_runtime() -> ModuleType:
    """Import ONNX Runtime without its telemetry, which would otherwise report to its makers over the network.

    Returns:
        The module ``onnxruntime``.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(onnx: bytes, initialisers: Mapping[str, np.ndarray] | None = None) -> Any:
    """Load an ONNX model onto the CPU.

    Args:
        onnx: the serialised model.
        initialisers: the values of its external initialisers, by name. They must outlive the session.

    Returns:
        An ``onnxruntime.InferenceSession`` that uses all usable cores.
    """
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.log_severity_level = 4  # Errors are raised, and need not be printed too.
    # An idle thread must leave its core to the other images' work.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.enable_mem_pattern = False  # It would keep a plan for each size of image that has ever come.
    values = {name: runtime.OrtValue.ortvalue_from_numpy(array) for name, array in (initialisers or {}).items()}
    if values:
        options.add_external_initializers(list(values), list(values.values()))
    return runtime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"], enable_fallback=False)


class OnnxBackend(Backend):
    """Runs a network's graph. All callers share one pool of threads, so an image that is alone gets every core.

    Args:
        graph: the model's.
        weights: the content of its ``model.pt``.
        settings: the model's.
        precision: ``auto`` takes the graph's int8 form if it has one. Anything else is ``float32``.
        tile: the side of a tile, halo included.
        flips: average over all mirror images.

    Raises:
        InvalidGraphError: if ONNX Runtime cannot load the graph.
    """

    def __init__(
        self,
        graph: NetworkGraph,
        weights: bytes,
        settings: Settings,
        precision: Precision = "auto",
        tile: int | None = None,
        flips: bool = False,
    ) -> None:
        super().__init__(settings, graph.stride, graph.depends_on_tile, tile, flips)
        self.graph, self.weights, self.precision = graph, weights, precision
        try:
            onnx = graph.onnx["int8" if precision == "auto" and "int8" in graph.onnx else "float32"]
            self._session = open_session(onnx, graph.initialisers(weights))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise InvalidGraphError(str(error)) from error
        self._large_tile = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.graph, self.weights, self.settings, self.precision, self.tile, self.flips)

    def run(self, image: np.ndarray) -> np.ndarray:
        return self._outputs([LOGITS], image)[0]

    def run_features(self, image: np.ndarray) -> list[np.ndarray]:
        return self._outputs([LOGITS, FEATURES], image)

    def _outputs(self, names: list[str], image: np.ndarray) -> list[np.ndarray]:
        try:
            with self._large_tile if image[0].size > LARGE_TILE else nullcontext():
                return [batch[0] for batch in self._session.run(names, {INPUT: image[None]})]
        except Exception as error:
            if any(words in str(error) for words in (*OUT_OF_MEMORY_WORDS, "bad allocation", "Failed to allocate")):
                raise MemoryError(str(error)) from error
            raise
