"""The run's folder: keeping other runs safe, and making it a bundle."""

import shutil
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from monai.bundle import ConfigParser

from .. import __version__
from ..core.installed import CELL_BUNDLE, refuse_inside_package
from ..core.settings import WEIGHTS_FILE, Settings
from ..networks.registry import public_path
from ..utils.errors import UserError
from ..utils.files import write_bytes, write_json
from ..visualize import class_titles
from .checkpoint import LAST_FILE, RESUME_FILE

# What MONAI's handlers for TensorBoard and MLflow write as soon as they are made.
TRACKING_FILES = (".*", "events.out.tfevents.*", "mlflow.db", "mlruns*", "config_2*.json")


def check_output_folder(folder: Path, resume: bool = False) -> None:
    """Check that a run may use a folder.

    Args:
        folder: the run's folder.
        resume: whether a run that is there is to be continued.

    Raises:
        UserError: if the run would replace anything that is worth keeping.
    """
    refuse_inside_package(folder)
    if (folder / RESUME_FILE).exists():
        if not resume and any((folder / name).exists() for name in (WEIGHTS_FILE, LAST_FILE)):
            raise UserError(f"{folder} already holds a run; choose another folder, or continue it with --resume.")
        return
    for path in folder.rglob("*"):
        parts = [Path(part) for part in path.relative_to(folder).parts]
        if path.is_file() and not any(part.match(pattern) for part in parts for pattern in TRACKING_FILES):
            raise UserError(f"{folder} is not empty and holds no run that can be resumed; choose another folder.")


def network_def_of(settings: Settings) -> dict[str, Any]:
    """Spell a model's network out.

    Args:
        settings: the model's settings.

    Returns:
        A config's ``network_def``.
    """
    return {"_target_": public_path(settings.network.name), **settings.network.args}


def write_configs(folder: Path, settings: Settings, train: dict[str, Any], bundle_root: Path) -> None:
    """Write the configs that MONAI's tools read, each with this run's network spelled out.

    Args:
        folder: the run's folder.
        settings: the model's settings.
        train: the training config.
        bundle_root: the bundle that lends the other configs, and any ``scripts``.
    """
    network = {"network_def": network_def_of(settings)}

    def original(*names: str) -> Path:
        paths = (root / "configs" / name for root in (bundle_root, CELL_BUNDLE) for name in names)
        return next(path for path in paths if path.is_file())

    def read(stem: str) -> dict[str, Any]:
        return ConfigParser.load_config_file(original(*(f"{stem}.{suffix}" for suffix in ("json", "yaml", "yml"))))

    write_json(folder / "configs/train.json", train | network)
    for stem in ("inference", "evaluate"):
        write_json(folder / f"configs/{stem}.json", read(stem) | network)
    write_bytes(folder / "configs/logging.conf", original("logging.conf").read_bytes())
    write_json(folder / "configs/metadata.json", _metadata(read("metadata"), settings))
    if (bundle_root / "scripts").is_dir() and bundle_root.resolve() != folder.resolve():
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(bundle_root / "scripts", folder / "scripts", ignore=unwanted, dirs_exist_ok=True)
    settings.save(folder)


def _metadata(template: dict[str, Any], settings: Settings) -> dict[str, Any]:
    shape = settings.crop if settings.takes_one_size else [f"{2 * settings.size_multiple}*n"] * settings.spatial_dims
    named = settings.classes > 2 or settings.class_names
    classes = class_titles(settings.class_values, settings.class_names) if named else ["foreground"]
    outputs = ["background", *classes]  # MONAI Label would list the depth map, which follows them, as a class.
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
