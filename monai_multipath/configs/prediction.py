"""Validate an inference or evaluation config, and load its model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import monai.transforms
from torch import nn

from ..core.options import EvaluateOptions, PredictOptions
from ..core.settings import SETTINGS_FILE, Settings
from ..inference.model import load_model
from ..inference.predictor import Predictor
from ..training.folder import network_def_of
from ..utils import ranks
from ..utils.errors import UserError
from .guard import as_json, checked_parser, edits_of, given_options, installed_config, walk
from .training import stock_name

_SERVING_STEPS = ("monai_multipath.transforms.ToInputGridd", "monai_multipath.transforms.ToLabelMapd")


@dataclass(frozen=True)
class PredictionConfig:
    """The facts about the running config that loading a model and recording its results need.

    Attributes:
        edits: by top-level key, the changes to the installed config that could alter results.
        transforms: the class names of its preprocessing steps.
    """

    edits: dict[str, Any]
    transforms: list[str]


def predict_options(**values: Any) -> PredictOptions:
    """Validate an inference config's options.

    Args:
        values: the options by name.

    Returns:
        The validated options.
    """
    return PredictOptions.checked(**given_options(values))


def evaluate_options(**values: Any) -> EvaluateOptions:
    """Validate an evaluation config's options.

    Args:
        values: the options by name.

    Returns:
        The validated options.
    """
    return EvaluateOptions.checked(**given_options(values))


def prediction_config(installed: str, bundle_root: str | Path) -> PredictionConfig:
    """Validate and describe the running inference or evaluation config.

    Args:
        installed: the file name of the installed config that it was derived from.
        bundle_root: the running bundle.

    Returns:
        Its description.
    """
    usual = installed_config(installed)
    # An evaluation config may be an overlay on a training config, whose keys are then there too.
    parser = checked_parser(installed_config("train.json") | usual)
    source, steps = as_json(parser.get()), parser.get("preprocessing::transforms")
    ignored = {*PredictOptions().values(), *EvaluateOptions().values(), "options", "handlers", "dataset"}
    edits = edits_of(_without_serving({key: source.get(key) for key in usual}), _without_serving(usual), ignored)
    own = Path(bundle_root) / SETTINGS_FILE
    if own.exists() and source["network_def"] != network_def_of(Settings.load(Path(bundle_root))):
        edits["network_def"] = source["network_def"]
    places = [n for n, step in enumerate(steps if isinstance(steps, list) else ()) if isinstance(step, dict)]
    names = [stock_name(parser, f"preprocessing::transforms::{n}", monai.transforms) for n in places]
    return PredictionConfig(edits, names)


def _without_serving(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out the parts for MONAI Label and Deploy. They do nothing in a job, and older runs' configs lack them."""
    config = as_json(config)
    for _, node in walk(config):
        if isinstance(node, list):
            node[:] = [step for step in node if not (isinstance(step, dict) and step.get("_target_") in _SERVING_STEPS)]
        elif isinstance(node, dict):
            node.pop("serving", None)
    return config


def load_predictor(
    options: PredictOptions | EvaluateOptions, config: PredictionConfig, bundle_root: str | Path, network: nn.Module
) -> Predictor:
    """Load the bundle's own weights, or the model that the options name.

    Args:
        options: the config's options.
        config: from :func:`prediction_config`.
        bundle_root: the running bundle.
        network: the config's ``network_def``, which receives the bundle's own weights.

    Returns:
        The predictor.

    Raises:
        UserError: if the config changes a network that is not used, or repeats a transform that the model applies.
    """
    ranks.join_process_group()
    if options.model and "network_def" in config.edits:
        raise UserError("Another model brings its own network; leave out either model or the change to network_def.")
    predictor = Predictor.from_options(options.model or load_model(bundle_root, network=network), options)
    for kept in predictor.settings.transforms_before + predictor.settings.transforms_after:
        if kept.name in config.transforms:
            raise UserError(f"The model carries {kept.name} and ToWorkingGridd runs it; remove it from preprocessing.")
    return predictor
