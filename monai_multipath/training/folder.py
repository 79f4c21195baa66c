"""The run's folder: keeping other runs safe, and making it a bundle."""

import json
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch

from .. import __version__
from ..core.errors import UserError
from ..core.files import write_bytes, write_json
from ..core.installed import CELL_BUNDLE, refuse_inside_package
from ..core.settings import Settings
from ..networks.registry import NETWORKS

RESUME_FILE = Path("models", "resume.pt")
LAST_FILE = Path("models", "last.pt")


def check_output_folder(folder: Path, resume: bool) -> Path:
    refuse_inside_package(folder)
    is_run = (folder / RESUME_FILE).exists()
    holds_files = any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*"))
    if is_run and not resume:
        raise UserError(f"{folder} already holds a run; choose another folder, or continue it with --resume.")
    if holds_files and not is_run:
        raise UserError(f"{folder} is not empty and holds no run that can be resumed; choose another folder.")
    return folder


def write_configs(folder: Path, settings: Settings, config: dict[str, Any], source: Path) -> None:
    """Write the configs that MONAI's tools read, each with this run's network spelled out."""
    ours = NETWORKS[settings.network.name].__module__.startswith("monai_multipath")
    target = f"{'monai_multipath.networks' if ours else 'monai.networks.nets'}.{settings.network.name}"
    network = {"network_def": {"_target_": target, **settings.network.args}}

    def original(name: str) -> bytes:
        return next(path for root in (source, CELL_BUNDLE) if (path := root / "configs" / name).is_file()).read_bytes()

    train = {key: value for key, value in config.items() if key != "_meta_"}
    write_json(folder / "configs/train.json", train | network)
    for name in ("inference.json", "evaluate.json"):
        write_json(folder / "configs" / name, json.loads(original(name)) | network)
    write_bytes(folder / "configs/logging.conf", original("logging.conf"))
    write_json(folder / "configs/metadata.json", _metadata(json.loads(original("metadata.json")), settings))
    settings.save(folder)


def _metadata(template: dict[str, Any], settings: Settings) -> dict[str, Any]:
    shape = [f"{2 * settings.size_multiple}*n"] * settings.spatial_dims
    classes = ["foreground"] if settings.classes == 2 else [f"class {value}" for value in settings.class_values]
    outputs = ["background", *classes, "depth within the object"][: settings.out_channels]
    formats = template["network_data_format"]
    inputs = {str(index): f"channel {index + 1}, normalised" for index in range(settings.channels)}
    formats["inputs"]["image"] |= {"num_channels": settings.channels, "spatial_shape": shape, "channel_def": inputs}
    formats["outputs"]["pred"] |= {
        "num_channels": settings.out_channels,
        "spatial_shape": shape,
        "channel_def": {str(index): name for index, name in enumerate(outputs)},
    }
    return template | {
        "monai_version": monai.__version__,
        "pytorch_version": torch.__version__.split("+")[0],
        "numpy_version": np.__version__,
        "required_packages_version": {"monai-multipath": __version__},
        "description": f"A trained {settings.network.name}. Its training.json tells how it was trained.",
        "data_source": "The data set that the run was given.",
    }
