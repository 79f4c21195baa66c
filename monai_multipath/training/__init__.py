"""Planning a run, feeding it crops, and keeping its folder: the parts that the training configs are built from."""

import pkgutil
from typing import Any

from ..optimizers import ConvMuon
from .dataset import CropDataset
from .folder import check_output_folder
from .loader import CropLoader
from .network import build_network, replicate
from .plan import Plan, plan_training
from .saver import RunSaver

__all__ = [
    "ConvMuon",
    "CropDataset",
    "CropLoader",
    "Plan",
    "RunSaver",
    "SimulatedPlates",
    "build_network",
    "check_output_folder",
    "plan_training",
    "replicate",
]


def __getattr__(name: str) -> Any:
    # Stored configs name the application's simulator by this path.
    if name != "SimulatedPlates":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"monai_multipath.apps.colonies.training:{name}")
