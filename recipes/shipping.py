"""Putting a finished model into one of the package's bundles."""

from collections.abc import Mapping
from pathlib import Path

import torch

from monai_multipath.core.settings import WEIGHTS_FILE, Settings
from monai_multipath.inference.tracing import save_graph


def ship(run: Path, bundle: Path, **changes: object) -> None:
    """Copy a run's model into a bundle.

    Args:
        run: the run's folder.
        bundle: the bundle's folder.
        changes: fields of the settings to replace.
    """
    settings = Settings.load(run).model_copy(update=changes)
    ship_weights(torch.load(run / WEIGHTS_FILE, weights_only=True), settings, bundle)


def ship_weights(weights: Mapping[str, torch.Tensor], settings: Settings, bundle: Path) -> None:
    """Write a model into a bundle, with its ONNX graph. Kernels are stored in half precision to save room.

    Args:
        weights: the network's state dict.
        settings: the model's.
        bundle: the bundle's folder.

    Raises:
        RuntimeError: if the network cannot be exported.
    """
    (bundle / WEIGHTS_FILE).parent.mkdir(exist_ok=True)
    torch.save({name: w.half().contiguous() if w.ndim > 1 else w for name, w in weights.items()}, bundle / WEIGHTS_FILE)
    settings.save(bundle)
    if not save_graph(bundle):
        raise RuntimeError(f"The network of {bundle} could not be exported, and a shipped model must not need PyTorch.")
