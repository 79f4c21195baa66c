"""``predict``, ``count`` and ``segment``: the jobs that find objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.installed import SAMPLE
from ..core.options import PathLike, Paths, PredictOptions
from ..inference.predictor import Predictor
from ..io.images.folders import list_inputs
from ..io.images.picture import Picture
from ..measure.segmentation import Segmentation
from ..results.jobs import Item, run_job
from ..utils import ranks
from .prediction_job import PredictionJob


def predict(images: Paths, model: Paths, out: PathLike, **options: Any) -> list[dict[str, Any]]:
    """Find, count and measure the objects in images, and add them to a results folder.

    Args:
        images: files and folders.
        model: a run's folder or a shipped model's name; or several, which are averaged.
        out: the results folder, which may hold earlier results.
        options: the fields of ``PredictOptions``.

    Returns:
        The rows of ``counts.csv``.

    Raises:
        UserError: for images that cannot be used, once the rest are done.
    """
    chosen = PredictOptions.checked(**options | {"dataset_dir": images, "model": model, "output_dir": out})
    ranks.join_process_group()
    items = list_images(chosen.dataset_dir, chosen.pattern)
    return run_job(PredictionJob(items, Predictor.from_options(chosen.model or (), chosen), chosen))


def count(photos: Paths, out: PathLike, model: Paths = "colonies", **options: Any) -> list[dict[str, Any]]:
    """Count the colonies on plate photos, as :func:`predict` does with the model ``colonies``.

    Args:
        photos: files and folders.
        out: the results folder, which may hold earlier results.
        model: a run's folder or a shipped model's name; or several, which are averaged.
        options: the fields of ``PredictOptions``. With a sheet as ``plates``, CFU/mL is worked out too.

    Returns:
        The rows of ``counts.csv``.

    Raises:
        UserError: for photos that cannot be used, once the rest are done.
    """
    return predict(photos, model, out, **options)


def segment(image: np.ndarray | Picture, model: Paths = "nuclei", **options: Any) -> Segmentation:
    """Find the objects in one array. For several, make a :class:`Predictor`, which loads the model once.

    Args:
        image: an array whose channels, if any, come first or last.
        model: a run's folder or a shipped model's name; or several, which are averaged.
        options: the keywords of :class:`Predictor`.

    Returns:
        The labels, measurements and notes.
    """
    return Predictor.checked(model=model, **options)(image)


def list_images(inputs: Sequence[Path] | None, pattern: str | None = None) -> list[Item]:
    """List the images to predict.

    Args:
        inputs: files and folders; by default the sample.
        pattern: how the files are named, if not as a known microscope names them; ``none`` reads each file alone.

    Returns:
        Items with a ``name`` and an ``image``. The first also has the ``notes`` on how files were grouped or skipped.
    """
    images, notes = list_inputs(inputs or [SAMPLE / "images"], pattern)
    items: list[Item] = [{"name": name, "image": source} for name, source in images.items()]
    items[0]["notes"] = notes
    return items
