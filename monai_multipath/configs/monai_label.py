"""Training under MONAI Label, which expects a bundle to continue from its own weights and then to replace them."""

import shutil
from pathlib import Path

from monai.bundle import ConfigParser, ConfigWorkflow

from ..core.installed import dated_folder
from ..core.settings import SETTINGS_FILE, WEIGHTS_FILE
from ..inference.graph import GRAPH_FILE
from ..inference.model import read_tensors
from ..utils.errors import UserError
from ..utils.files import write_bytes
from ..utils.terminal import say
from .guard import bundle_root, caller_named, on_stack

# The files that belong to a model's weights. The weights come last, since Label reloads a model when they change.
_PLANNED_MODEL = (
    SETTINGS_FILE,
    *(f"configs/{name}.json" for name in ("metadata", "inference", "evaluate")),
    GRAPH_FILE,
    WEIGHTS_FILE,
)
_STOCK_MODEL = ("models/configs/*", "models/trained_with.json", WEIGHTS_FILE)


def adapt_to_monai_label() -> None:
    """Turn MONAI Label's overrides into a new run in the bundle's ``runs`` folder, from the bundle's own weights.

    Under any other caller this does nothing.

    Raises:
        UserError: if Label holds out no image, or names weights that the bundle cannot start from.
    """
    if (parser := _labels_parser()) is None:
        return
    root = Path(bundle_root())
    if parser["validate::dataset::data"] == []:
        raise UserError("MONAI Label held out no image to validate on; submit more labels, or raise val_split.")
    handlers = parser["train::handlers"]
    loader = next(handler for handler in handlers if handler["_target_"] == "CheckpointLoader")
    parser["train::handlers"] = [handler for handler in handlers if handler is not loader]
    weights, run = Path(loader["load_path"]), dated_folder(str(root / "runs"))
    parser["epochs"] = parser["train::trainer::max_epochs"]
    if "plan" in parser:
        if weights.name != WEIGHTS_FILE.name:
            raise UserError(f"This bundle is fine-tuned from {WEIGHTS_FILE.name}; choose that as model_filename.")
        epochs = {"train::trainer::max_epochs": "$@plan.hyperparameters.max_epochs", "minutes": None}
        parser.update(epochs | {"from_model": str(root), "output_dir": run})
        parser.parse(reset=True)
    else:
        parser.update(
            {"train::trainer::max_epochs": "@epochs", "ckpt_dir": f"{run}/models", "output_dir": f"{run}/eval"}
        )
        parser.parse(reset=True)
        parser.get_parsed_content("network").load_state_dict(read_tensors(weights))


def serve_trained_model() -> None:
    """Copy the model that MONAI Label has trained into the bundle, where Label serves it.

    The files that it replaces are kept in the run's ``replaced`` folder. Under any other caller this does nothing.
    """
    if (parser := _labels_parser()) is None:
        return
    root, is_planned = Path(bundle_root()), "plan" in parser
    run = Path(parser["output_dir"]) if is_planned else Path(parser["ckpt_dir"]).parent
    patterns = _PLANNED_MODEL if is_planned else _STOCK_MODEL
    names = [path.relative_to(run) for pattern in patterns for path in run.glob(str(pattern))]
    for name in names:
        if (root / name).is_file():
            (run / "replaced" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, run / "replaced" / name)
    for name in names:
        write_bytes(root / name, (run / name).read_bytes())
    say(f"{root} now holds the new model. Its earlier one is in {run / 'replaced'}.")


def _labels_parser() -> ConfigParser | None:
    workflow = on_stack(ConfigWorkflow)
    return workflow.parser if workflow and caller_named("BundleTrainTask") else None
