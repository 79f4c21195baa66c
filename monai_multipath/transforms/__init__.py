"""MONAI dictionary transforms: reading and writing, the working grid, training targets and augmentation."""

from .augment import RandBlankd, RandLookd
from .crops import RandWarpedCropd
from .files import ReadImaged, ReadTruthd, SaveLabelsd
from .measure import MeasureObjectsd
from .targets import MakeTargetsd
from .to_objects import ForScoringd, ToObjectsd
from .to_working import ToWorkingGridd

__all__ = [
    "ForScoringd",
    "MakeTargetsd",
    "MeasureObjectsd",
    "RandBlankd",
    "RandLookd",
    "RandWarpedCropd",
    "ReadImaged",
    "ReadTruthd",
    "SaveLabelsd",
    "ToObjectsd",
    "ToWorkingGridd",
]
