"""Helpers that the bundles' configs call: they validate options, and inspect the running config."""

from ..core.installed import dated_folder
from ..utils.ranks import join_process_group
from .guard import bundle_root
from .prediction import evaluate_options, load_predictor, predict_options, prediction_config
from .resolved import match_network_to_weights, save_resolved_configs
from .training import train_options, training_config

__all__ = [
    "bundle_root",
    "dated_folder",
    "evaluate_options",
    "join_process_group",
    "load_predictor",
    "match_network_to_weights",
    "predict_options",
    "prediction_config",
    "save_resolved_configs",
    "train_options",
    "training_config",
]
