"""Recipes and networks by name, at the paper's size or at one that suits a CPU."""

import json
from pathlib import Path
from typing import Any

from ..core.installed import CELL_BUNDLE, COLONY_BUNDLE
from ..core.options import Recipe, Size
from ..networks.presets import PATHWAY_PRESETS
from ..networks.registry import NETWORKS
from ..utils.errors import UserError, suggest

DROPOUT = {"small": 0.05, "paper": 0.1}

# Each within 3% of the small preset's parameters.
SMALL: dict[str, dict[str, Any]] = {
    "MultiPathUNet": {"pathways": "small"},
    "PlainUNet": {"features": [8, 16, 32, 48, 64]},
    "UNetPlusPlus": {"features": [8, 16, 32, 56, 104]},
    "DenseUNet": {"features": [8, 16, 24, 48, 66]},
    "MultiResUNet": {"features": [8, 16, 32, 64, 128]},
}
SMALL_THREE = [[8, [8, 16]], [4, [8, 16, 24]], [2, [8, 16, 16, 24, 32, 44]]]
# Arguments that MONAI's networks have no default for.
REQUIRED: dict[str, dict[str, Any]] = {
    "AttentionUnet": {"channels": [16, 32, 64, 128], "strides": [2, 2, 2]},
    "UNETR": {"img_size": 96},
}


def recipe_files(recipe: Recipe, plates: bool = False) -> list[Path]:
    """Find the configs of a training recipe.

    Args:
        recipe: ``default`` or ``paper``.
        plates: take the colony bundle's config.

    Returns:
        The training config, and the recipe's overlay if it has one.
    """
    config = (COLONY_BUNDLE if plates else CELL_BUNDLE) / "configs/train.json"
    return [config, CELL_BUNDLE / "configs/paper.json"] if recipe == "paper" else [config]


def _variants(size: Size) -> dict[str, dict[str, Any]]:
    window, widths, _ = PATHWAY_PRESETS[size][-1]
    return {
        "MultiPathUNet-attention": {"attention": True},
        "MultiPathUNet-dropout": {"dropout": DROPOUT[size]},
        "MultiPathUNet-no-dropout": {"dropout": 0.0},
        "MultiPathUNet-no-layer-norm": {"layer_norm": False},
        "MultiPathUNet-medium": {"pathways": "medium"},
        "MultiPathUNet-one-pathway": {"pathways": [[window, list(widths)]]},
        "MultiPathUNet-sam2": {"pathways": "sam2"},
        "MultiPathUNet-three-pathways": {"pathways": SMALL_THREE if size == "small" else "three"},
    }


def network_definition(name: str, size: Size = "small", recipe: Recipe = "default") -> dict[str, Any]:
    """Define a network by its name.

    Args:
        name: one of our networks, a variant of one, or a class of ``monai.networks.nets``.
        size: ``small``, which suits a CPU, or ``paper``.
        recipe: ``default`` or ``paper``.

    Returns:
        A config's ``network_def``.

    Raises:
        UserError: for an unknown name or size.
    """
    if size not in ("small", "paper"):
        raise UserError(f"The size is small or paper, not '{size}'.")
    variants, family = _variants(size), name.split("-")[0]
    if name in SMALL or name in variants:
        args = dict(SMALL[family]) if size == "small" else {}
        if recipe != "paper":
            args["norm"] = "batch"
        if family == "MultiPathUNet":
            args["dropout"] = DROPOUT[size] if recipe == "paper" else 0.0
        return {"_target_": f"monai_multipath.networks.{family}", **args, **variants.get(name, {})}
    if name not in NETWORKS:
        raise UserError(f"There is no network '{name}'{suggest(name, [*NETWORKS, *variants])}")
    overlay = CELL_BUNDLE / "configs" / f"{name.lower()}.json"
    if overlay.is_file():
        return json.loads(overlay.read_bytes())["network_def"]
    return {"_target_": f"monai.networks.nets.{name}", **REQUIRED.get(name, {})}
