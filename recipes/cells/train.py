"""Make the shipped models ``cells`` and ``nuclei``, and the network that finds their scale, and put them in place."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import nn

from monai_multipath.core.installed import SHIPPED_MODELS
from monai_multipath.core.settings import Component, Settings
from monai_multipath.inference.sizing import NETWORK_FILE, TARGETS
from monai_multipath.utils.machine import usable_cores

from ..fitting import held_then_lowered
from ..shipping import ship_weights
from .curve import draw_curve
from .outlines import ARGUMENTS, SIDE, new_network, train_outlines
from .scoring import DIAMETER, THRESHOLDS
from .sizes import export, train_sizes
from .sources import NORMALISATION, real_images

STEPS, SIZE_STEPS, LEARNING_RATE = 14_000, 14_000, 0.003
NUCLEAR_STAINS = [
    "DAPI", "Hoechst", "H33342", "H33258", "H3342", "DRAQ", "TO-PRO", "H2B", "nuclei", "nucleus", "nuclear", "405",
]  # fmt: skip


def settings_of(target: str) -> Settings:
    """Return a shipped model's settings."""
    return Settings(
        network=Component(name="MultiPathUNet", args=ARGUMENTS | {"out_channels": 3}),
        spatial_dims=2,
        channels=3,
        any_stains=True,
        stain_names=NUCLEAR_STAINS if target == "nuclei" else [],
        labels="instances",
        counting="separate",
        normalisation=NORMALISATION,
        object_diameter=DIAMETER,
        finds_scale=True,
        crop=[SIDE, SIDE],
        size_multiple=32,
        thresholds=THRESHOLDS,
    )


def weights_of(network: nn.Module, target: str) -> dict[str, torch.Tensor]:
    """Return the network's weights with a head for one target: background, foreground and depth."""
    mix, index = torch.zeros(3, 2 * len(TARGETS)), TARGETS.index(target)
    mix[0, index], mix[1, index], mix[2, len(TARGETS) + index] = -0.5, 0.5, 1
    weights = network.cpu().state_dict()
    kernel = torch.einsum("on,inyx->ioyx", mix, weights["head.weight"])
    return weights | {"head.weight": kernel, "head.bias": mix @ weights["head.bias"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds bbbc039, dsb2018, cells and cells_unlabelled.")
    parser.add_argument("--out", type=Path, required=True, help="A working folder. A stopped run in it is continued.")
    parser.add_argument("--steps", type=int, default=STEPS, help="Of the network that outlines.")
    parser.add_argument("--workers", type=int, default=usable_cores() - 1, help="Processes that draw crops.")
    given = parser.parse_args()
    torch.set_flush_denormal(True)
    images, folder = real_images(given.data), given.out / "outlines"
    train = partial(
        train_outlines,
        new_network(),
        images,
        held_then_lowered(LEARNING_RATE, given.steps),
        folder=folder,
        workers=given.workers,
    )
    train(given.steps // 2)
    trained = train(given.steps, left_out=())
    for target in TARGETS:
        ship_weights(weights_of(trained, target), settings_of(target), SHIPPED_MODELS[target])
    draw_curve(folder, SHIPPED_MODELS["cells"] / "docs/learning.png")
    export(
        train_sizes(
            images, held_then_lowered(LEARNING_RATE, SIZE_STEPS), SIZE_STEPS, given.out / "sizes", given.workers
        ),
        NETWORK_FILE,
    )


if __name__ == "__main__":
    main()
