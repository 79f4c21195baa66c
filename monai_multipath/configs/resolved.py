"""Keeping weights and configs together: what a bundle was trained with, and which weights are the shipped ones."""

import json
import re
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.bundle import ConfigParser, ConfigWorkflow

from ..core.installed import STOCK_BUNDLE, refuse_inside_package
from ..core.settings import WEIGHTS_FILE, Settings
from ..utils.errors import UserError
from ..utils.files import write_json
from .guard import as_json, bundle_root, file_being_loaded, installed_config, on_stack

# Settings of train.json that inference must share. It reads the transforms from the saved train.json.
_SHARED_KEYS = ("spatial_dims", "in_channels", "out_channels", "roi_size", "network_def", "output_ext")
_PATH_KEYS = ("bundle_root", "dataset_dir", "datalist_file", "output_dir")


class PackageGuard:
    """A handler that stops an engine before it saves checkpoints over the installed package's weights.

    Args:
        ckpt_dir: where the engine saves them.
    """

    def __init__(self, ckpt_dir: str | Path) -> None:
        self.ckpt_dir = Path(ckpt_dir)

    def attach(self, engine: Engine) -> None:
        """Register the handler.

        Args:
            engine: a trainer or an evaluator.
        """
        engine.add_event_handler(Events.STARTED, lambda: refuse_inside_package(self.ckpt_dir))


def holds_shipped_weights(ckpt_dir: str | Path) -> bool:
    """Tell the weights that ``multipath_unet`` ships from those that a user has trained.

    Args:
        ckpt_dir: a folder of weights.

    Returns:
        Whether its ``model.pt`` is the installed bundle's, byte for byte.
    """
    try:
        return Path(ckpt_dir, WEIGHTS_FILE.name).read_bytes() == (STOCK_BUNDLE / WEIGHTS_FILE).read_bytes()
    except FileNotFoundError:
        return False


def save_resolved_configs(ckpt_dir: str | Path, root: str | Path) -> None:
    """Save the running ``multipath_unet`` config, with its overlays and overrides merged, in ``ckpt_dir/configs``.

    A copy of the shipped weights in ``ckpt_dir`` is removed, so that a run that fails cannot leave them as its own.

    Args:
        ckpt_dir: the folder of the weights. The saved configs find the weights there, also after it is moved.
        root: the running bundle, which supplies ``inference.json`` and ``metadata.json``.

    Raises:
        UserError: if ``ckpt_dir`` is inside the installed package, or holds shipped weights that the run may load.
    """
    refuse_inside_package(Path(ckpt_dir))
    parser = on_stack(ConfigParser)
    assert parser is not None
    if holds_shipped_weights(ckpt_dir):
        if "CheckpointLoader" in str(parser["train::handlers"]):
            raise UserError(
                "Training would remove the shipped weights before its CheckpointLoader reads them; choose another "
                "ckpt_dir or, in MONAI Label, turn multi_gpu off."
            )
        Path(ckpt_dir, WEIGHTS_FILE.name).unlink()
    installed = ConfigParser.load_config_file(STOCK_BUNDLE / "configs/train.json")
    train = as_json(parser.get()) | {key: installed[key] for key in _PATH_KEYS} | {"ckpt_dir": "@bundle_root"}
    inference, metadata = (_read_config(Path(root), stem) for stem in ("inference", "metadata"))
    inference |= {key: train[key] for key in (*_SHARED_KEYS, "ckpt_dir") if key in train}
    inference = _referenced(train, inference["network_def"]) | inference
    dims = parser.get_parsed_content("spatial_dims")
    for side, name, key in (("inputs", "image", "in_channels"), ("outputs", "pred", "out_channels")):
        described, channels = metadata["network_data_format"][side][name], parser.get_parsed_content(key)
        names = {str(index): described["channel_def"].get(str(index), f"{name} {index}") for index in range(channels)}
        described |= {"num_channels": channels, "channel_def": names, "spatial_shape": ["32*n"] * dims}
    metadata |= {"monai_version": monai.__version__, "numpy_version": np.__version__}
    metadata["pytorch_version"] = torch.__version__.split("+")[0]
    metadata |= {
        "description": "A model that this bundle trained.",
        "data_source": "The data set that the run was given.",
    }
    metadata.pop("eval_metrics", None)
    for stem, config in (("train", train), ("inference", inference), ("metadata", metadata)):
        write_json(Path(ckpt_dir, "configs", f"{stem}.json"), config)


def match_network_to_weights() -> None:
    """Under ``monai.bundle.load``, make ``network_def`` the network that the weights were trained with.

    That function reads the bundle's own config without overlays, and silently skips weights that do not fit. Its
    ``net_override`` still applies. Under any other caller this does nothing.
    """
    weights, workflow = file_being_loaded(), on_stack(ConfigWorkflow)
    if not (weights and workflow):
        return
    root, parser = Path(bundle_root()), workflow.parser
    given, saved = parser["network_def"], (root / weights).parent / "configs/train.json"
    if saved.is_file():
        trained, usual = json.loads(saved.read_bytes()), _read_config(root, "train")["network_def"]
        overrides = {name: value for name, value in given.items() if value != usual.get(name)}
        parser.update(_referenced(trained, trained["network_def"]))
        parser["network_def"] = trained["network_def"] | overrides if overrides else trained["network_def"]
    elif "plan" in parser:
        usual, own = installed_config("train.json")["network_def"], Settings.load(root).network.args
        given.update({name: value for name, value in own.items() if given.get(name) == usual.get(name)})
    parser.parse(reset=True)


def _read_config(root: Path, stem: str) -> dict[str, Any]:
    paths = (
        folder / f"configs/{stem}.{suffix}" for folder in (root, STOCK_BUNDLE) for suffix in ("json", "yaml", "yml")
    )
    return ConfigParser.load_config_file(next(path for path in paths if path.is_file()))


def _referenced(config: dict[str, Any], part: Any) -> dict[str, Any]:
    """Collect the top-level keys of ``config`` that ``part`` refers to, directly or through others."""
    found: dict[str, Any] = {}
    waiting = [part]
    while waiting:
        new = {key: config[key] for key in re.findall(r"@(\w+)", json.dumps(waiting.pop())) if key in config}
        waiting += [value for key, value in new.items() if key not in found]
        found |= new
    return found
