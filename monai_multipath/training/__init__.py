"""The parts that the bundles' training configs are built from."""

from .checkpoint import Checkpoint
from .dataset import CropDataset
from .job import Job, prepare_job
from .loader import crop_loader
from .loss import SegmentationLoss
from .muon import ConvMuon
from .options import TrainOptions
from .progress import ProgressBar
from .replicas import replicate
from .run import run_training
from .schedule import Schedule
from .stopper import Stopper
from .tensorboard import EventWriter, TensorBoardPictures, loss_and_rate
from .validation import Validation

__all__ = [
    "Checkpoint",
    "ConvMuon",
    "CropDataset",
    "EventWriter",
    "Job",
    "ProgressBar",
    "Schedule",
    "SegmentationLoss",
    "Stopper",
    "TensorBoardPictures",
    "TrainOptions",
    "Validation",
    "crop_loader",
    "loss_and_rate",
    "prepare_job",
    "replicate",
    "run_training",
]
