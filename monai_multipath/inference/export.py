"""Exporting a model's network for other programs, as one file that takes any batch and image size."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch.export import Dim

from ..networks.padding import AnySizeNetwork, Padded
from ..networks.registry import heads_of
from ..utils.errors import UserError
from ..utils.files import atomic_path
from .model import Model
from .onnx_backend import onnx_runtime

TRIAL_SHAPES: dict[int, list[tuple[int, ...]]] = {
    2: [(1, 64, 64), (3, 75, 130), (1, 17, 33), (1, 1, 1)],
    3: [(1, 32, 32, 32), (2, 35, 51, 19), (1, 1, 1, 1)],
}
TOLERANCE = 1e-3


class _FinalLogits(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return heads_of(self.network(image), image, self.network)[0]


def export_network(model: Model, path: Path) -> float:
    """Export a model's network. The file is kept only if it agrees with PyTorch at each of ``TRIAL_SHAPES``.

    Args:
        model: the loaded model. Its settings are stored in the file too.
        path: a new file whose name ends in ``.onnx``, or in ``.pt2`` for a ``torch.export`` program.

    Returns:
        The largest difference between the export's logits and PyTorch's.

    Raises:
        UserError: if the path is unsuitable, the network takes one size only, or the export does not agree.
    """
    if path.suffix not in (".onnx", ".pt2"):
        raise UserError(f"The name {path} must end in .onnx, in .pt2 for torch.export, or in .zip for bioimage.io.")
    if path.exists():
        raise UserError(f"{path} exists already; remove it or choose another name.")
    settings, network = model.settings, model.network
    dims = settings.spatial_dims
    if settings.takes_one_size:
        raise UserError(f"The network {settings.network.name} takes one size only; use MONAI's onnx_export for it.")
    if not isinstance(network, AnySizeNetwork):
        network = Padded(_FinalLogits(network), [settings.size_multiple] * dims).eval()
    example = torch.zeros(2, settings.channels, *[(3 + axis) * settings.size_multiple + 3 for axis in range(dims)])
    free = (dict.fromkeys((0, *range(2, dims + 2)), Dim.DYNAMIC),)
    with atomic_path(path) as partial, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        write = _write_onnx if path.suffix == ".onnx" else _write_program
        exported = write(torch.export.export(network, (example,), dynamic_shapes=free), model, partial)
        random, largest = torch.Generator().manual_seed(0), 0.0
        for batch, *size in TRIAL_SHAPES[dims]:
            image = torch.rand(batch, settings.channels, *size, generator=random)
            expected = network(image)
            difference = float((exported(image) - expected).abs().max())
            if not difference <= TOLERANCE * max(1, float(expected.abs().max())):
                raise UserError(
                    f"The export differs from PyTorch by {difference:.2g} at size {size}, so it was not kept."
                )
            largest = max(largest, difference)
    return largest


def _write_program(
    program: torch.export.ExportedProgram, model: Model, path: Path
) -> Callable[[torch.Tensor], torch.Tensor]:
    torch.export.save(program, path, extra_files={"settings.json": model.settings.model_dump_json()})
    return torch.export.load(path).module()


def _write_onnx(
    program: torch.export.ExportedProgram, model: Model, path: Path
) -> Callable[[torch.Tensor], torch.Tensor]:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    converted = torch.onnx.export(program, input_names=["image"], output_names=["logits"], verbose=False)
    assert converted is not None
    converted.model.metadata_props["settings"] = model.settings.model_dump_json()
    for node in converted.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    converted.save(path, external_data=False)
    session = onnx_runtime().InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda image: torch.from_numpy(session.run(None, {"image": image.numpy()})[0])
