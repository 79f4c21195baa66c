"""Validate a training config, and extract the parts that are saved with the model."""

import json
from collections.abc import Mapping
from pydoc import locate
from typing import Any

import monai.inferers
import monai.transforms
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple
from pydantic import ValidationError

from ..core.options import TrainOptions
from ..core.settings import INFERERS, INTENSITY_TRANSFORMS, Component
from ..networks.registry import NETWORKS
from ..training.checkpoint import StoredRun
from ..training.model_planning import ModelParts
from ..training.plan import OF_ONE_RUN, TrainingConfig
from ..utils.errors import UserError, describe_invalid
from .guard import Verbatim, as_json, checked_parser, edits_of, given_options, installed_config

PREPROCESSING = "validate::preprocessing::transforms"
OUR_STEPS = ("ReadImaged", "ReadTruthd", "ToWorkingGridd", "MakeTargetsd")
# These change an array's type but not its values, so a model need not keep them.
TYPE_CONVERSIONS = ("EnsureTyped", "ToTensord", "Identityd")


def train_options(**values: Any) -> TrainOptions:
    """Validate a training config's options. When a run is resumed, those left at their defaults take its values.

    Args:
        values: the options by name.

    Returns:
        The validated options.
    """
    given = given_options(values)
    options, defaults = TrainOptions.checked(**given), TrainOptions()
    stored = StoredRun.find(options.output_dir) if options.resume and options.output_dir else None
    if stored is None:
        return options
    is_set = [k for k in given if isinstance(values[k], Verbatim) or getattr(options, k) != getattr(defaults, k)]
    return TrainOptions.checked(**stored.continued({name: given[name] for name in is_set}))


def training_config() -> TrainingConfig:
    """Validate and describe the running training config.

    Returns:
        Its description, as plain values.

    Raises:
        UserError: for a change that would have no effect, or that the saved model could not reproduce.
    """
    installed = installed_config("train.json")
    parser = checked_parser(installed)
    config, names = parser.get(), list(TrainOptions().values())
    resumes = config["resume"] not in (False, "false", Verbatim(False))
    if resumes and config["output_dir"] == installed["output_dir"]:
        raise UserError("Resuming needs the run's output_dir.")
    if not resumes and "train::trainer::cuda_graph" in parser:
        raise UserError("The setting train::trainer::cuda_graph has been removed; leave it out.")
    source = as_json(config)
    source["plan"].pop("checked", None)
    source["save_execute_config"] = installed["save_execute_config"]
    datalists = {}
    for section, name in (("train", "training_data"), ("validate", "validation_data")):
        if "@plan" not in str(source[section]["dataset"].get("data")):
            datalists[name] = parser.get_parsed_content(f"{section}::dataset::data")
            source[section]["dataset"]["data"] = installed[section]["dataset"]["data"]
    source |= {name: installed[name] for name in (*OF_ONE_RUN, "bundle_root")}
    before, after = _stock_transforms(parser)
    # Anything but our builder gives the network as it is, from its own definition or from `network_def`.
    is_built = _class_name(config["network"]) != "build_network"
    network = _network(parser, "network" if isinstance(config["network"], dict) and is_built else "network_def")
    is_default = not is_built and _without_sizes(source["network_def"]) == _without_sizes(installed["network_def"])
    model = ModelParts(network, is_default, is_built, before, after, _inferer(parser))
    return TrainingConfig(source, edits_of(source, installed, [*names, "distributed"]), model, **datalists)


def _without_sizes(definition: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in definition.items() if not key.endswith(("_dims", "_channels"))}


def _class_name(part: Any) -> str:
    return str(part.get("_target_", "")).rpartition(".")[2] if isinstance(part, dict) else ""


def _component(parser: ConfigParser, where: str, name: str, leave_out: tuple[str, ...] = ()) -> Component:
    """Describe a part of the config by its arguments' values, which must be plain ones."""
    keys = [key for key in parser[where] if not key.startswith("_") and key not in leave_out]
    try:
        if "@plan" in json.dumps([parser[where][key] for key in keys]):
            raise UserError(f"'{where}' is saved with the model as it is written, so it cannot refer to '@plan'.")
        args = {key: parser.get_parsed_content(f"{where}::{key}") for key in keys}
        return Component(name=name, args=json.loads(json.dumps(args)))
    except TypeError as error:
        raise UserError(
            f"The arguments of '{where}' are saved with the model, so they must be plain values."
        ) from error
    except ValidationError as error:
        raise UserError(f"'{where}' cannot be saved with the model: {describe_invalid(error)}.") from error


def _network(parser: ConfigParser, where: str) -> Component:
    target = parser[where].get("_target_") if isinstance(parser[where], dict) else None
    if not isinstance(target, str):
        raise UserError(f"'{where}' must name a class in '_target_', so that the saved model can build it again.")
    name = target.rpartition(".")[2]
    is_listed = name in NETWORKS and (name == target or locate(target) is NETWORKS[name])
    return _component(parser, where, name if is_listed else target)


def stock_name(parser: ConfigParser, where: str, module: Any) -> str:
    """Identify one of MONAI's components, whether a config gives its short name or a dotted path.

    Args:
        parser: holds the config.
        where: the component's id.
        module: the MONAI module to look in.

    Returns:
        The class's name in ``module``, or else the component's ``_target_``.
    """
    target = str(parser[where].get("_target_", ""))
    found = locate(target) if "." in target else getattr(module, target, None)
    name = getattr(found, "__name__", "")
    return name if found is not None and getattr(module, name, None) is found else target


def _stock_transforms(parser: ConfigParser) -> tuple[list[Component], list[Component]]:
    """List MONAI's transforms in the preprocessing: those before the working grid, and those after it."""
    steps = parser.get(PREPROCESSING)
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise UserError(f"{PREPROCESSING} must list its transforms one by one, so that the model can keep them.")
    sides: tuple[list[Component], list[Component]] = ([], [])
    on_grid = False
    for index, step in enumerate(steps):
        where = f"{PREPROCESSING}::{index}"
        name = stock_name(parser, where, monai.transforms)
        on_grid |= _class_name(step) == "ToWorkingGridd"
        is_ours = name.startswith("monai_multipath.") and _class_name(step) in OUR_STEPS
        if is_ours or name in TYPE_CONVERSIONS or ("_disabled_" in step and parser.get_parsed_content(where) is None):
            continue
        if name not in INTENSITY_TRANSFORMS:
            raise UserError(
                f"A model cannot keep the transform {name}, so prediction would lack it. It can keep "
                f"{', '.join(INTENSITY_TRANSFORMS)}; sizes have the settings scale and resize."
            )
        if ensure_tuple(parser.get_parsed_content(f"{where}::keys")) != ("image",):
            raise UserError(f"{name} in {PREPROCESSING} must have the one key 'image'.")
        sides[on_grid].append(_component(parser, where, name, ("keys", "allow_missing_keys")))
    return sides


def _inferer(parser: ConfigParser) -> Component | None:
    where = "validate::inferer"
    if _class_name(parser[where]) == "TiledInferer":
        return None
    name = stock_name(parser, where, monai.inferers) if isinstance(parser[where], dict) else str(parser[where])
    if name not in INFERERS:
        raise UserError(f"A model cannot keep the inferer {name}; use ours, {' or '.join(INFERERS)}.")
    return _component(parser, where, name, ("device", "sw_device", "progress"))
