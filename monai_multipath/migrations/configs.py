"""Rewriting the MONAI configs of format versions 1 and 2, which named inner modules, with today's parts."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from ..core.installed import CELL_BUNDLE, refuse_inside_package
from ..core.options import EvaluateOptions, PredictOptions, TrainOptions
from ..utils.errors import UserError
from ..utils.files import write_bytes, write_json

BACKUP = Path("configs", "before-upgrade")
OPTIONS = {"train.json": TrainOptions, "inference.json": PredictOptions, "evaluate.json": EvaluateOptions}
OVERLAYS = ("paper.json", "multi_gpu.json")
RENAMED = {
    "@job.network": "@network",
    "@job.pace": "@plan.hyperparameters",
    "@job.device": "@plan.device",
    "@job.folder": "@plan.output_dir",
    "@job.settings": "@plan.settings",
    "@settings": "@plan.settings",
    "monai_multipath.training.SegmentationLoss": "monai_multipath.losses.SegmentationLoss",
}
# The lists to which users added parts of their own, and the keys that tied the old parts together.
LISTS = (
    ("train", "preprocessing", "transforms"),
    ("train", "handlers"),
    ("validate", "preprocessing", "transforms"),
    ("validate", "handlers"),
    ("preprocessing", "transforms"),
    ("postprocessing", "transforms"),
)
OLD_WIRING = {"job", "settings", "models", "items", "report", "survey", "options"}
OLD_PARTS = re.compile(
    r"monai_multipath\.(?!networks|losses|training\.ConvMuon)|@job|@events|@models|@validate::objects"
)


def upgrade_configs(folder: Path) -> list[str]:
    """Give a bundle today's configs, with its own options, network, loss, optimiser and added parts.

    No config is run. The old files move to ``configs/before-upgrade``.

    Args:
        folder: the bundle.

    Returns:
        Lines to tell the user.

    Raises:
        UserError: if it is no bundle, or a config is too far from the shipped one.
    """
    refuse_inside_package(folder)
    paths = [path for name in (*OPTIONS, *OVERLAYS) if (path := folder / "configs" / name).is_file()]
    if not paths:
        raise UserError(f"{folder} is not a bundle: it has no configs/train.json.")
    old = [path for path in paths if re.search(r"monai_multipath\.core\.|@job\.", path.read_text("utf-8"))]
    lines = [f"Upgraded {path}." for path in folder.rglob("trained_with.json") if _add_itk_reader(path)]
    if not old:
        return lines or [f"The configs in {folder} need no upgrade."]
    for path in old:
        new = json.loads((CELL_BUNDLE / "configs" / path.name).read_bytes())
        if path.name in OPTIONS:
            try:
                _carry_over(json.loads(path.read_bytes()), new, path.name)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise UserError(f"{path} is too far from the config that we shipped to be upgraded.") from error
        (folder / BACKUP).mkdir(exist_ok=True)
        shutil.copyfile(path, folder / BACKUP / path.name)
        write_json(path, new)
        lines.append(f"Upgraded {path}.")
    return [
        *lines,
        "Options, network_def, loss, optimizer, and MONAI's transforms, handlers and metrics were carried over.",
        f"For any other change of yours, see the old configs in {folder / BACKUP}.",
    ]


def _add_itk_reader(record: Path) -> bool:
    """Up to 0.5, ``multipath_unet`` compared all of ``LoadImage``'s fallback readers, which now include ITK's."""
    text = record.read_text("utf-8")
    if '"ITKReader",' in text or '"NrrdReader",' not in text:
        return False
    write_bytes(record, re.sub(r'(\s*)"NrrdReader",', r'\1"ITKReader",\g<0>', text).encode())
    return True


def _carry_over(old: dict[str, Any], new: dict[str, Any], name: str) -> None:
    if name == "train.json":
        text = json.dumps(old)
        for before, after in RENAMED.items():
            text = re.sub(rf"{re.escape(before)}\b", after, text)
        old = json.loads(text)
        _carry_over_training(old, new)
    defaults = {"output_dir": None, "device": None, "countable": [10, 300]}
    for key, value in old.items():
        is_option = key in OPTIONS[name]().values() and (key not in defaults or value != defaults[key])
        is_added = key not in new and key not in OLD_WIRING and not OLD_PARTS.search(json.dumps(value))
        if is_option or is_added or key == "network_def":
            new[key] = value
    for keys in LISTS:
        if keys[0] in old:
            _find(new, keys).extend(part for part in _find(old, keys) if not OLD_PARTS.search(json.dumps(part)))


def _carry_over_training(old: dict[str, Any], new: dict[str, Any]) -> None:
    new["optimizer"], new["loss"] = old["optimizer"], {k: v for k, v in old["loss"].items() if k != "classes"}
    if "depth_weight" in new["loss"]:
        new["object_loss"]["depth_weight"] = new["loss"].pop("depth_weight")
    if new["loss"]["_target_"].endswith(".SegmentationLoss"):
        new["loss"] = json.loads((CELL_BUNDLE / "configs/train.json").read_bytes())["loss"] | new["loss"]
    for handler in old["train"]["handlers"]:
        if decay := handler.get("time_decay"):
            paper = json.loads((CELL_BUNDLE / "configs/paper.json").read_bytes())
            new |= {"lr_scheduler": paper["lr_scheduler"] | {"decay": decay}, "freeze_norms_at": None}
        if handler.get("_target_", "").endswith("training.Stopper"):
            new["patience"] = handler.get("patience")
    metrics = old["validate"]["additional_metrics"].items()
    new["validate"]["additional_metrics"] = {k: v for k, v in metrics if not re.search("found_|::objects", str(v))}


def _find(config: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    return config[keys[0]] if len(keys) == 1 else _find(config[keys[0]], keys[1:])
