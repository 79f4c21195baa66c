"""The paper's figures."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ...measure.bins import fine_bins, fine_edges
from ...utils.files import write_bytes
from .page import data_uri


def accuracy_by_bin(counts: Mapping[str, Mapping[str, np.ndarray]], path: Path) -> str:
    """Draw the paper's Figure 2, with a panel for each way of counting.

    Args:
        counts: by panel and then by network, each image's predicted and true count.
        path: the PNG file to write.

    Returns:
        The figure as a data URI.
    """
    figure = Figure((11, 3.6 * len(counts)), layout="constrained")
    for axes, (title, networks) in zip(figure.subplots(len(counts), squeeze=False)[:, 0], counts.items(), strict=True):
        for index, (network, pairs) in enumerate(networks.items()):
            found, true = fine_bins(*pairs.T)
            used, images = np.unique(true, return_counts=True)
            width = 0.8 / len(networks)
            accuracy = [(found[true == number] == number).mean() for number in used]
            axes.bar(np.arange(len(used)) - 0.4 + (index + 0.5) * width, accuracy, width, label=network)
        edges = fine_edges(pairs[:, 1])
        axes.set_xticks(
            range(len(used)),
            [f"{edges[n]:.0f}–{edges[n + 1]:.0f}\nn={k}" for n, k in zip(used, images, strict=True)],
            fontsize=8,
        )
        axes.set(title=title, xlabel="True count", ylabel="Share counted into the right bin", ylim=(0, 1.02))
        axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    return _save(figure, path)


def side_by_side(rows: Sequence[Mapping[str, np.ndarray]], path: Path) -> str:
    """Draw the paper's Figures 3 to 5.

    Args:
        rows: for each image, its pictures by their titles.
        path: the PNG file to write.

    Returns:
        The figure as a data URI.
    """
    figure = Figure((2.3 * len(rows[0]), 2.4 * len(rows)), layout="constrained")
    for line, panels in zip(figure.subplots(len(rows), len(rows[0]), squeeze=False), rows, strict=True):
        for axes, (title, pixels) in zip(line, panels.items(), strict=True):
            axes.imshow(pixels)
            axes.set_title(title, fontsize=8, parse_math=False)
            axes.set_axis_off()
    return _save(figure, path)


def _save(figure: Figure, path: Path) -> str:
    """Returns the picture as a page embeds it."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    write_bytes(path, file.getvalue())
    return data_uri(Image.open(file).convert("RGB"), "jpeg", quality=90)
