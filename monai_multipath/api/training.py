"""``train`` and ``export``. Training runs an installed bundle's config, with values that stay values."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..apps.colonies.results import PlateResults
from ..apps.reports.outputs import is_up_to_date, write_outputs
from ..core.installed import CELL_BUNDLE
from ..core.options import PathLike, Paths, Recipe, Size, TrainOptions
from ..datasets.check.checking import DataCheck
from ..datasets.datalists import REVIEWED_LIST
from ..io.images.picture import from_array
from ..io.images.tiff import write_image
from ..results.folder import ResultsFolder
from ..results.journal import Journal
from ..results.reviewed import models_of
from ..utils import ranks
from ..utils.errors import UserError, unwrapped_errors


def train(
    data: Paths | None,
    out: PathLike,
    network: str | None = None,
    size: Size | None = None,
    recipe: Recipe | None = None,
    plates: bool = False,
    checked: DataCheck | None = None,
    **options: Any,
) -> Path:
    """Train a model on labelled images and return its folder, which is a MONAI bundle.

    Args:
        data: data set folders, datalists or reviewed results folders. A run that is resumed knows its own.
        out: a new folder for the run.
        network: one of ours, a variant or a MONAI network, by name. The default is the medium Multi-Path U-Net.
        size: of a network that is named; by default the paper's under the paper's recipe, otherwise small.
        recipe: ours, which is the default, or the paper's.
        plates: the images are Petri dishes. Needed only with masks, and without ``from_model``.
        checked: what :func:`check` returned for ``data``, to save checking it again.
        options: the other settings of the training config.

    Returns:
        The run's folder.

    Raises:
        UserError: if the data has problems, or the options do not fit it.
    """
    from monai.bundle import ConfigWorkflow

    from ..configs.guard import Verbatim
    from ..training.checkpoint import StoredRun
    from .catalogue import network_definition, recipe_files

    if recipe not in (None, "default", "paper"):
        raise UserError(f"The recipe is default or paper, not '{recipe}'.")
    if options.get("from_model") and (network or size):
        raise UserError("A model that is fine-tuned keeps its network; leave network and size out.")
    options = _for_results(data, out, bool(network or size or recipe), options)
    options |= {"output_dir": out} | ({"dataset_dir": data} if data else {})
    stored = StoredRun.find(Path(out)) if TrainOptions.checked(**options).resume else None
    if stored:
        options = stored.continued(options)
    elif not data:
        raise UserError(f"There is no run to resume in {out}; name the data to train on.")
    parts: dict[str, Any] = {"plan::checked": checked} if checked else {}
    # The paper's is the only recipe of ours that edits the config.
    chosen: Recipe = recipe or ("paper" if stored and {"loss", "optimizer"} <= set(stored.edits) else "default")
    usual_size: Size = "paper" if chosen == "paper" else "small"
    if network or size not in (None, "paper" if chosen == "paper" else None):
        parts["network_def"] = network_definition(network or "MultiPathUNet", size or usual_size, chosen)
    elif options.get("from_model") or (stored and stored.has_begun):
        parts["network_def"] = network_definition("MultiPathUNet-medium")  # The default, so a model keeps its own.
    files = recipe_files(chosen, plates) + [CELL_BUNDLE / "configs/multi_gpu.json"] * (ranks.launched_processes() > 1)
    options = ({"epochs": None} if options.get("minutes") else {}) | options
    parts |= {name: Verbatim(value) for name, value in options.items()}
    with _quiet("monai.bundle.workflows"), _quiet("ignite"), unwrapped_errors():
        workflow = ConfigWorkflow([str(file) for file in files], logging_file=False, workflow_type=None, **parts)
        workflow.initialize()
        workflow.run()
    return Path(out)


def _for_results(data: Paths | None, out: PathLike, from_scratch: bool, options: dict[str, Any]) -> dict[str, Any]:
    """Bring reviewed results up to date, and start from the model that made them unless another is named."""
    for path in map(Path, [data] if isinstance(data, str | os.PathLike) else data or ()):
        if not any(edit.base for edit in Journal(path).edits):
            continue
        current, folder = PlateResults(path), ResultsFolder(path)
        if not is_up_to_date(current):
            with folder.opened():
                write_outputs(folder)
        if not (path / REVIEWED_LIST).exists() or not (shared := current.shared()):
            raise UserError(
                f"No image in {path} is marked as done and has its file at hand; see 'monai-multipath review'."
            )
        if not (from_scratch or options.get("from_model") or (options.get("resume") and Path(out).exists())):
            options = options | {"from_model": models_of(path, shared)[0]}
        options = {"labels": "classes" if shared.classes else "instances"} | options
    return options


def train_on_arrays(images: Sequence[np.ndarray], masks: Sequence[np.ndarray], out: PathLike, **options: Any) -> Path:
    """Train as :func:`train` does, on arrays.

    Args:
        images: arrays whose channels, if any, come first or last.
        masks: a label image of the same size for each.
        out: a new folder for the run.
        options: the other arguments of :func:`train`.

    Returns:
        The run's folder.
    """
    if len(images) != len(masks):
        raise UserError(f"There are {len(images)} images and {len(masks)} masks.")
    with tempfile.TemporaryDirectory() as folder:
        for kind, arrays in (("images", images), ("labels", masks)):
            Path(folder, kind).mkdir()
            for index, (array, mask) in enumerate(zip(arrays, masks, strict=True)):
                write_image(Path(folder, kind, f"{index}.tif"), from_array(array, mask.ndim))
        return train(folder, out, **options)


def export(
    model: PathLike, out: PathLike, trust: bool = False, authors: str | Sequence[str] = (), license: str | None = None
) -> float:
    """Write a model's network as ONNX, as a ``torch.export`` program, or as a bioimage.io model.

    Args:
        model: a run's folder or a shipped model's name.
        out: a file that ends in ``.onnx``, ``.pt2`` or, for bioimage.io, ``.zip``.
        trust: let the model name a network class of its own, which runs its code.
        authors: for bioimage.io, those who trained the run.
        license: for bioimage.io, the run's licence as an SPDX identifier, such as ``CC-BY-4.0``.

    Returns:
        The largest difference from the model's own logits at several input sizes or, for bioimage.io, from its maps.

    Raises:
        UserError: if the file exists, the format cannot hold the model, or a run's authors or licence are missing.
    """
    if Path(out).suffix == ".zip":
        from ..apps.bioimageio import write_package

        return write_package(model, Path(out), trust, [authors] if isinstance(authors, str) else authors, license)
    if authors or license:
        raise UserError("Only a bioimage.io model, whose name ends in .zip, has authors and a licence; leave them out.")
    from ..inference.export import export_network
    from ..inference.model import load_model

    return export_network(load_model(model, trust), Path(out))


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """These loggers would repeat our errors, and note that we leave the caller's logging alone."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
