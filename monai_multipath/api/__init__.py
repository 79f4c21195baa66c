"""Train, predict, count and evaluate from Python. Each runs an installed bundle's config, as the command line does."""

from ..core.errors import UserError
from .arrays import Segmentation, segment, train_on_arrays
from .jobs import check, count, evaluate, export, predict, train

__all__ = [
    "Segmentation",
    "UserError",
    "check",
    "count",
    "evaluate",
    "export",
    "predict",
    "segment",
    "train",
    "train_on_arrays",
]
