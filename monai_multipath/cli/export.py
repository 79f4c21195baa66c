from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from .start_up import heavy_imports


def export(
    model: Annotated[Path, Argument(help="A run's folder, nuclei or colonies.")],
    out: Annotated[Path, Option(help="A name that ends in .onnx, or in .pt2 for a torch.export program.")],
) -> None:
    """Write a model's network for use without this package."""
    with heavy_imports():
        from .. import api

    difference = api.export(model, out)
    echo(f"Wrote {out}. At several sizes its logits differ from PyTorch's by at most {difference:.1e}.")
