"""Reading an inference or evaluation config: its options, and the model that it runs."""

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
from .guard import as_json, checked_parser, edits_of, given_options, installed_config
from .training import stock_name


@dataclass(frozen=True)
class PredictionConfig:
    """What loading a model and recording its results need to know of the running config.

    Attributes:
        edits: by top-level key, what could make its results differ from those of the installed config.
        transforms: the names of the steps of its preprocessing.
    """

    edits: dict[str, Any]
    transforms: list[str]


def predict_options(**values: Any) -> PredictOptions:
    """Check an inference config's options."""
    return PredictOptions.checked(**given_options(values))


def evaluate_options(**values: Any) -> EvaluateOptions:
    """Check an evaluation config's options."""
    return EvaluateOptions.checked(**given_options(values))


def prediction_config(installed: str, bundle_root: str | Path) -> PredictionConfig:
    """Check the running config, which started as the ``installed`` one of that name, and describe it."""
    usual = installed_config(installed)
    # An evaluation config may be an overlay on a training config, whose keys are then there too.
    parser = checked_parser(installed_config("train.json") | usual)
    source, steps = as_json(parser.get()), parser.get("preprocessing::transforms")
    ignored = {*PredictOptions().values(), *EvaluateOptions().values(), "options", "handlers", "dataset"}
    edits = edits_of({key: source.get(key) for key in usual}, usual, ignored)
    own = Path(bundle_root) / SETTINGS_FILE
    if own.exists() and source["network_def"] != network_def_of(Settings.load(Path(bundle_root))):
        edits["network_def"] = source["network_def"]
    places = [n for n, step in enumerate(steps if isinstance(steps, list) else ()) if isinstance(step, dict)]
    names = [stock_name(parser, f"preprocessing::transforms::{n}", monai.transforms) for n in places]
    return PredictionConfig(edits, names)


def load_predictor(
    options: PredictOptions | EvaluateOptions, config: PredictionConfig, bundle_root: str | Path, network: nn.Module
) -> Predictor:
    """Load the bundle's own weights into ``network``, or else the models that the options name."""
    ranks.join_process_group()
    if options.model and "network_def" in config.edits:
        raise UserError("Another model brings its own network; leave out either model or the change to network_def.")
    predictor = Predictor.from_options(options.model or load_model(bundle_root, network=network), options)
    for kept in predictor.settings.transforms_before + predictor.settings.transforms_after:
        if kept.name in config.transforms:
            raise UserError(f"The model carries {kept.name} and ToWorkingGridd runs it; remove it from preprocessing.")
    return predictor
