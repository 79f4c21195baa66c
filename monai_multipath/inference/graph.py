"""``models/graph.json``: a model's network as ONNX, which lets a CPU run it without importing PyTorch."""

import hashlib
import json
import math
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeInt, field_validator

from ..core.settings import Settings, Strict

GRAPH_FILE = Path("models", "graph.json")
INPUT, LOGITS, FEATURES = "image", "logits", "features"
NETWORK_SETTINGS = {"network", "spatial_dims", "channels", "size_multiple"}

NumberFormat = Literal["float32", "int8"]


class StoredTensor(Strict):
    """Where a tensor lies in ``model.pt``, which holds its values uncompressed and in order.

    Attributes:
        offset: of its first byte in the file.
        dtype: the stored number type.
        shape: its sides.
    """

    offset: NonNegativeInt
    dtype: Literal["float16", "float32"]
    shape: tuple[NonNegativeInt, ...]


class NetworkGraph(Strict):
    """A network as ONNX models that take their weights from ``model.pt``, so that these are stored only once.

    Attributes:
        onnx: the serialised model in ``float32`` and, for a network with a Hiera pathway, in ``int8``.
        tensors: the weights, by the names of the initialisers that they fill.
        stride: what each side of the input must be a multiple of.
        depends_on_tile: whether the network has norms that see the whole tile.
        fingerprint: a hash of the other fields, the weights and the network's settings.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    onnx: dict[NumberFormat, bytes] = Field(repr=False)
    tensors: dict[str, StoredTensor] = Field(repr=False)
    stride: tuple[Annotated[int, Field(ge=1, le=1024)], ...]
    depends_on_tile: bool
    fingerprint: str = ""

    @field_validator("onnx")
    @classmethod
    def _names_no_file(cls, onnx: dict[NumberFormat, bytes]) -> dict[NumberFormat, bytes]:
        # Wherever a tensor lies in a model, ONNX names the file that holds it under this key.
        if any(b"location" in model for model in onnx.values()):
            raise ValueError("a graph must name no file")
        return onnx

    @classmethod
    def load(cls, folder: Path, settings: Settings, weights_sha256: str) -> Self | None:
        """Read the graph in a model's folder.

        Args:
            folder: the model's.
            settings: the model's.
            weights_sha256: the hash of its ``model.pt``.

        Returns:
            The graph, or ``None`` if it is missing or invalid, or was made for other weights or another network.
        """
        path = folder / GRAPH_FILE
        try:
            graph = cls.model_validate_json(path.read_bytes()) if path.is_file() else None
        except (OSError, ValueError):
            return None
        return graph if graph and graph == graph.tied_to(settings, weights_sha256) else None

    def tied_to(self, settings: Settings, weights_sha256: str) -> Self:
        """Mark the graph as that of one model. Settings that do not shape the network, such as thresholds, stay free.

        Args:
            settings: the model's.
            weights_sha256: the hash of its ``model.pt``.

        Returns:
            A copy with the ``fingerprint`` set.
        """
        own = self.model_dump(mode="json", exclude={"fingerprint"})
        parts = own, settings.model_dump(mode="json", include=NETWORK_SETTINGS), settings.out_channels, weights_sha256
        fingerprint = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
        return self.model_copy(update={"fingerprint": fingerprint})

    def initialisers(self, weights: bytes) -> dict[str, np.ndarray]:
        """Find the graph's weights.

        Args:
            weights: the content of ``model.pt``.

        Returns:
            Read-only views of it, by the initialisers' names.

        Raises:
            ValueError: if a tensor lies outside the file, or if together they are larger than it.
        """
        arrays = {
            name: np.frombuffer(weights, tensor.dtype, math.prod(tensor.shape), tensor.offset).reshape(tensor.shape)
            for name, tensor in self.tensors.items()
        }
        if sum(array.nbytes for array in arrays.values()) > len(weights):
            raise ValueError("The graph's tensors are larger than the weights file.")
        return arrays
