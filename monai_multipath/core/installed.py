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
    """Find an installed bundle.

    Args:
        name: the bundle's name, or its model's.

    Returns:
        Its folder.

    Raises:
        UserError: if there is none of that name.
    """
    known = {folder.name: folder for folder in (*SHIPPED_MODELS.values(), STOCK_BUNDLE)} | SHIPPED_MODELS
    if name not in known:
        raise UserError(f"There is no installed bundle called '{name}'{suggest(name, known)}")
    return known[name]


def find_model(model: str | Path) -> Path:
    """Find a model's folder.

    Args:
        model: a run's folder, or the name of a shipped model.

    Returns:
        The folder.

    Raises:
        UserError: if it is neither.
    """
    folder = Path(model)
    if str(model) in SHIPPED_MODELS and not (folder / "models").is_dir():
        return SHIPPED_MODELS[str(model)]
    if not folder.is_dir():
        raise UserError(f"The model '{model}' is neither a run's folder nor one of: {', '.join(SHIPPED_MODELS)}.")
    return folder


def members(model: str | Path) -> list[Path]:
    """List the models that a name stands for.

    Args:
        model: a run's folder, or the name of a shipped model.

    Returns:
        The folds' models if it is one network's folder in a comparison, and otherwise the model itself.
    """
    return sorted(path.parents[1] for path in find_model(model).glob("fold-*/models/model.pt")) or [Path(model)]


def dated_folder(parent: str) -> str:
    """Name a folder after the present time, alike on every rank.

    Args:
        parent: the folder to put it in.

    Returns:
        Its absolute path. Nothing is created.
    """
    return ranks.gather(str(Path(parent, datetime.now().strftime("%Y-%m-%d_%H-%M-%S")).absolute()))[0]


def refuse_inside_package(folder: Path) -> None:
    """Refuse an output folder that an upgrade of the package would remove.

    Args:
        folder: where a job is to write.

    Raises:
        UserError: if it lies inside the package.
    """
    if any(folder.resolve().is_relative_to(root) for root in (PACKAGE, BUNDLES)):
        raise UserError(f"{folder} is inside the installed package; choose an output folder elsewhere.")
