"""The jobs on files and folders. ``options`` are those of the bundles' configs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core import ranks
from ..core.errors import UserError
from ..core.installed import CELL_BUNDLE, COLONY_BUNDLE
from ..core.settings import LabelKind
from ..data.check import DataCheck, check_data
from ..data.layouts import MaskQuality
from ..inference.model import load_model
from ..reports.data_sheet import write_data_sheet
from .catalogue import Recipe, Size, network_definition, recipe_files
from .options import EvaluateOptions, PredictOptions
from .workflows import run_config

PathLike = str | Path
Paths = PathLike | Sequence[PathLike]


def train(
    data: Paths,
    out: PathLike,
    network: str | None = None,
    size: Size | None = None,
    recipe: Recipe = "default",
    plates: bool = False,
    checked: DataCheck | None = None,
    **options: Any,
) -> Path:
    """Train a model on labelled images and return its folder, which is a MONAI bundle.

    Args:
        data: one or more data set folders.
        out: a new folder for the run.
        network: one of ours, an ablation or a MONAI network, by name. The default is the Multi-Path U-Net.
        size: of that network; by default the paper's under the paper's recipe, otherwise small.
        recipe: ours or the paper's.
        plates: the images are Petri dishes. Needed only with masks, and without ``from_model``.
        checked: what :func:`check` returned for ``data``, to save checking it again.
    """
    from ..training import TrainOptions  # TensorBoard is slow to import, and only training needs it.

    if recipe not in ("default", "paper"):
        raise UserError(f"The recipe is default or paper, not '{recipe}'.")
    if options.get("from_model") and (network or size):
        raise UserError("A model that is fine-tuned keeps its network; leave network and size out.")
    files = recipe_files(recipe, plates)
    files += [CELL_BUNDLE / "configs/multi_gpu.json"] if ranks.launched_processes() > 1 else []
    parts: dict[str, Any] = {"job::checked": checked} if checked else {}
    usual_size: Size = "paper" if recipe == "paper" else "small"
    if network or size not in (None, usual_size):
        parts["network_def"] = network_definition(network or "MultiPathUNet", size or usual_size, recipe)
    unlimited = {"epochs": None} if options.get("minutes") else {}
    run_config(files, TrainOptions, unlimited | options | {"dataset_dir": data, "output_dir": out}, parts)
    return Path(out)


def predict(images: Paths, model: Paths, out: PathLike, **options: Any) -> list[dict[str, Any]]:
    """Find, count and measure the objects in files and folders. Returns ``counts.csv``'s rows."""
    options |= {"dataset_dir": images, "model": model, "output_dir": out}
    return run_config([CELL_BUNDLE / "configs/inference.json"], PredictOptions, options)


def count(photos: Paths, out: PathLike, model: Paths = "colonies", **options: Any) -> list[dict[str, Any]]:
    """Count the colonies on plate photos, and CFU/mL from a ``plates`` sheet. Returns ``counts.csv``'s rows."""
    options |= {"dataset_dir": photos, "model": model, "output_dir": out}
    return run_config([COLONY_BUNDLE / "configs/inference.json"], PredictOptions, options)


def evaluate(data: Paths, model: Paths, out: PathLike, **options: Any) -> dict[str, Any]:
    """Score a model on labelled images. Returns ``metrics.json``'s content."""
    options |= {"dataset_dir": data, "model": model, "output_dir": out}
    return run_config([CELL_BUNDLE / "configs/evaluate.json"], EvaluateOptions, options)


def check(
    data: PathLike, out: PathLike | None = None, labels: LabelKind | None = None, masks: MaskQuality = "silver"
) -> DataCheck:
    """Find all of a data set's problems. With ``out``, also draw its labels in ``report.html`` there."""
    found = check_data([Path(data)], labels, masks)
    if out:
        write_data_sheet(found, Path(out))
    return found


def export(model: PathLike, out: PathLike) -> float:
    """Write a model's network as ONNX (``.onnx``) or a ``torch.export`` program (``.pt2``).

    Returns its largest difference from PyTorch's logits over several input sizes.
    """
    from ..inference.export import export_network

    return export_network(load_model(model), Path(out))
