"""Where things are: the installed bundles, the shipped models, the sample, and output that names no folder."""

from datetime import datetime
from pathlib import Path

from ..utils import ranks
from ..utils.errors import UserError, suggest

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the bundles inside the package; a checkout holds them beside it.
BUNDLES = PACKAGE / "bundles" if (PACKAGE / "bundles").is_dir() else PACKAGE.parent / "bundles"
CELL_BUNDLE = BUNDLES / "cell_segmentation"
WHOLE_CELL_BUNDLE = BUNDLES / "whole_cells"
COLONY_BUNDLE = BUNDLES / "colony_counting"
STOCK_BUNDLE = BUNDLES / "multipath_unet"
SAMPLE = PACKAGE / "sample"
SHIPPED_MODELS = {"cells": WHOLE_CELL_BUNDLE, "nuclei": CELL_BUNDLE, "colonies": COLONY_BUNDLE}


def find_bundle(name: str) -> Path:
    """Find an installed bundle by its own name or its model's."""
    known = {folder.name: folder for folder in (*SHIPPED_MODELS.values(), STOCK_BUNDLE)} | SHIPPED_MODELS
    if name not in known:
        raise UserError(f"There is no installed bundle called '{name}'{suggest(name, known)}")
    return known[name]


def find_model(model: str | Path) -> Path:
    """Find a run's folder, or the folder of the shipped model of that name."""
    folder = Path(model)
    if str(model) in SHIPPED_MODELS and not (folder / "models").is_dir():
        return SHIPPED_MODELS[str(model)]
    if not folder.is_dir():
        raise UserError(f"The model '{model}' is neither a run's folder nor one of: {', '.join(SHIPPED_MODELS)}.")
    return folder


def members(model: str | Path) -> list[Path]:
    """List a model, or the folds' models if it is one network's folder in a comparison."""
    return sorted(path.parents[1] for path in find_model(model).glob("fold-*/models/model.pt")) or [Path(model)]


def dated_folder(parent: str) -> str:
    """Name a folder in ``parent`` after the present time, alike on every rank."""
    return ranks.gather(str(Path(parent, datetime.now().strftime("%Y-%m-%d_%H-%M-%S")).absolute()))[0]


def refuse_inside_package(folder: Path) -> None:
    """Raise ``UserError`` for an output folder that an upgrade of the package would remove."""
    if any(folder.resolve().is_relative_to(root) for root in (PACKAGE, BUNDLES)):
        raise UserError(f"{folder} is inside the installed package; choose an output folder elsewhere.")
