"""Planning a run, feeding it crops, and keeping its folder: the parts that the training configs are built from."""

from ..apps.colonies.training import SimulatedPlates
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
