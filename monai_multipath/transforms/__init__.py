"""MONAI dictionary transforms: reading and writing, preprocessing, targets, augmentation and instances."""

from .augment import RandArtefactd, RandBlankd, RandIntensityd
from .crops import RandWarpedCropd, training_transform
from .files import PictureReader, ReadImaged, ReadTruthd, SaveLabelsd
from .postprocessing import ToInputGridd, ToInstancesd, ToLabelMapd
from .preprocessing import MakeTargetsd, ToWorkingGridd

__all__ = [
    "MakeTargetsd",
    "PictureReader",
    "RandArtefactd",
    "RandBlankd",
    "RandIntensityd",
    "RandWarpedCropd",
    "ReadImaged",
    "ReadTruthd",
    "SaveLabelsd",
    "ToInputGridd",
    "ToInstancesd",
    "ToLabelMapd",
    "ToWorkingGridd",
    "training_transform",
]
