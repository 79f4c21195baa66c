"""The jobs on arrays."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from monai.engines import SupervisedEvaluator

from ..core.errors import UserError
from ..core.installed import CELL_BUNDLE, find_model, members
from ..core.settings import Settings
from ..data.picture import Picture, from_array
from ..objects.measuring import ObjectTable
from .jobs import PathLike, Paths, train
from .options import PredictOptions
from .workflows import run_config


@dataclass(frozen=True)
class Segmentation:
    """An image's object ids and classes, the columns of ``objects.csv``, the unit of their lengths, and flags."""

    labels: np.ndarray
    classes: np.ndarray
    objects: ObjectTable
    unit: str
    flags: list[str]

    @property
    def count(self) -> int:
        return len(self.objects["object"])


def segment(image: np.ndarray | Picture, model: Paths = "nuclei", **options: Any) -> Segmentation:
    """Find the objects in one array, whose channels, if any, come first or last. Nothing is written."""
    first = model if isinstance(model, str | Path) else model[0]
    picture = (
        image
        if isinstance(image, Picture)
        else from_array(image, Settings.load(find_model(members(first)[0])).spatial_dims)
    )
    parts = {
        "dataset::data": [{"name": "the array", "image": picture}],
        "run": [{"_target_": _segmentation, "evaluator": "@evaluator"}],
    }
    return run_config([CELL_BUNDLE / "configs/inference.json"], PredictOptions, options | {"model": model}, parts)


def _segmentation(evaluator: SupervisedEvaluator) -> Segmentation:
    evaluator.data_loader = [evaluator.data_loader.dataset[0]]  # type: ignore[union-attr]
    evaluator.run()
    item = evaluator.state.output
    return Segmentation(item["objects"].labels, item["objects"].class_map(), item["table"], item["unit"], item["flags"])


def train_on_arrays(images: Sequence[np.ndarray], masks: Sequence[np.ndarray], out: PathLike, **options: Any) -> Path:
    """As :func:`train`, from images and label images of the same size."""
    if len(images) != len(masks):
        raise UserError(f"There are {len(images)} images and {len(masks)} masks.")
    with tempfile.TemporaryDirectory() as folder:
        for kind, arrays in (("images", images), ("labels", masks)):
            Path(folder, kind).mkdir()
            for index, (array, mask) in enumerate(zip(arrays, masks, strict=True)):
                picture = from_array(array, mask.ndim)
                pixels, axes = picture.pixels, "ZYX"[-mask.ndim :]
                pixels, axes = (np.moveaxis(pixels, 0, -1), f"{axes}S") if picture.rgb else (pixels, f"C{axes}")
                colour = "rgb" if picture.rgb else "minisblack"
                tifffile.imwrite(
                    Path(folder, kind, f"{index}.tif"), pixels, photometric=colour, metadata={"axes": axes}
                )
        return train(folder, out, **options)
