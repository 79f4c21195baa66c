"""MONAI dictionary transforms: reading and writing, the working grid, training targets and augmentation."""

from .augment import RandBlankd, RandIntensityd
from .crops import RandWarpedCropd, training_transform
from .files import ReadImaged, ReadTruthd, SaveLabelsd
from .preprocessing import MakeTargetsd, ToWorkingGridd

__all__ = [
    "MakeTargetsd",
    "RandBlankd",
    "RandIntensityd",
    "RandWarpedCropd",
    "ReadImaged",
    "ReadTruthd",
    "SaveLabelsd",
    "ToWorkingGridd",
    "training_transform",
]
