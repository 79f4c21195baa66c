"""Train, predict, count and evaluate from Python. The command line does the same through these functions."""

from ..inference import Predictor, Segmentation
from ..utils.errors import UserError
from .evaluation import EvaluationJob, check, evaluate, list_cases
from .prediction import count, list_images, predict, segment
from .prediction_job import PredictionJob
from .training import export, train, train_on_arrays

__all__ = [
    "EvaluationJob",
    "PredictionJob",
    "Predictor",
    "Segmentation",
    "UserError",
    "check",
    "count",
    "evaluate",
    "export",
    "list_cases",
    "list_images",
    "predict",
    "segment",
    "train",
    "train_on_arrays",
]
