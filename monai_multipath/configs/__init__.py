"""Helpers that the bundles' configs call: they validate options, and inspect the running config."""

from ..core.installed import dated_folder
from ..utils.ranks import join_process_group
from .guard import bundle_root
from .monai_label import adapt_to_monai_label, serve_trained_model
from .prediction import evaluate_options, load_predictor, predict_options, prediction_config
from .resolved import PackageGuard, holds_shipped_weights, match_network_to_weights, save_resolved_configs
from .training import train_options, training_config

__all__ = [
    "PackageGuard",
    "adapt_to_monai_label",
    "bundle_root",
    "dated_folder",
    "evaluate_options",
    "holds_shipped_weights",
    "join_process_group",
    "load_predictor",
    "match_network_to_weights",
    "predict_options",
    "prediction_config",
    "save_resolved_configs",
    "serve_trained_model",
    "train_options",
    "training_config",
]
