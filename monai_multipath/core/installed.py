"""Where the installed bundles, shipped models and sample are."""

from pathlib import Path

from .errors import UserError, suggest

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the bundles inside the package; a checkout holds them beside it.
BUNDLES = PACKAGE / "bundles" if (PACKAGE / "bundles").is_dir() else PACKAGE.parent / "bundles"
CELL_BUNDLE = BUNDLES / "cell_segmentation"
COLONY_BUNDLE = BUNDLES / "colony_counting"
SAMPLE = PACKAGE / "sample"
SHIPPED_MODELS = {"nuclei": CELL_BUNDLE, "colonies": COLONY_BUNDLE}


def find_bundle(name: str) -> Path:
    known = {folder.name: folder for folder in SHIPPED_MODELS.values()} | SHIPPED_MODELS
    if name not in known:
        raise UserError(f"There is no installed bundle called '{name}'{suggest(name, known)}")
    return known[name]


def find_model(model: str | Path) -> Path:
    """A run's folder, or the folder of the shipped model of that name."""
    folder = Path(model)
    if str(model) in SHIPPED_MODELS and not (folder / "models").is_dir():
        return SHIPPED_MODELS[str(model)]
    if not folder.is_dir():
        raise UserError(f"The model '{model}' is neither a run's folder nor one of: {', '.join(SHIPPED_MODELS)}.")
    return folder


def members(model: str | Path) -> list[Path]:
    """A model, or the folds' models if it is one network's folder in a comparison."""
    return sorted(path.parents[1] for path in find_model(model).glob("fold-*/models/model.pt")) or [Path(model)]


def refuse_inside_package(folder: Path) -> None:
    if any(folder.resolve().is_relative_to(root) for root in (PACKAGE, BUNDLES)):
        raise UserError(f"{folder} is inside the installed package; choose an output folder elsewhere.")
