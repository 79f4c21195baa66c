"""The package: its description, its manual, and the tensors with which a consumer tests it."""

import hashlib
import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import tifffile
import yaml
from PIL import Image

from ... import __version__
from ...core.installed import find_model
from ...core.options import PathLike, PredictorOptions
from ...core.settings import Settings
from ...inference.backends import make_backend
from ...inference.model import open_model
from ...inference.onnx_backend import open_session
from ...inference.tiling import HALO, maps_of
from ...utils.errors import UserError
from ...utils.files import atomic_path
from ...utils.synthetic import soft_step
from ...visualize import class_titles
from .credit import Credit, credit_for
from .network import (
    DEPTH,
    PROBABILITIES,
    RAW,
    axes_of,
    opset_of,
    outputs_of,
    packaged_network,
    preprocessed,
    preprocessing_of,
)

FORMAT_VERSION = "0.5.12"
TOLERANCE = 1e-3
PAPER = {
    "text": "Jumutc, Bliznuks and Lihachev, Multi-Path U-Net Architecture for Cell and Colony-Forming Unit Image "
    "Segmentation, Sensors 22(3):990, 2022",
    "doi": "10.3390/s22030990",
}
SAM = {"text": "Ravi et al., SAM 2: Segment Anything in Images and Videos, 2024", "doi": "10.48550/arXiv.2408.00714"}
MONAI = {
    "text": "Cardoso et al., MONAI: An open-source framework for deep learning in healthcare, 2022",
    "doi": "10.48550/arXiv.2211.02701",
}
MEANINGS = {
    PROBABILITIES: "Each pixel's probability of each class, background first.",
    DEPTH: "Each pixel's distance to its object's edge, scaled to peak at 1 in every object.",
}


def write_package(
    model: PathLike, path: Path, trust: bool = False, authors: Sequence[str] = (), licence: str | None = None
) -> float:
    """Write a bioimage.io model. It is kept only if its network gives the model's own maps on the test image.

    Args:
        model: a run's folder or a shipped model's name.
        path: a new ZIP file.
        trust: let the model name a network class of its own, which runs its code.
        authors: of a user's run.
        licence: of a user's run, as an SPDX identifier.

    Returns:
        The largest difference between the package's maps and the model's.

    Raises:
        UserError: if the file exists, credit is missing, or the format cannot express the model's transforms.
    """
    if path.exists():
        raise UserError(f"{path} exists already; remove it or choose another name.")
    loaded = open_model(model, trust)
    settings, credit = loaded.settings, credit_for(find_model(model), list(authors), licence)
    if transforms := settings.transforms_before + settings.transforms_after:
        raise UserError(f"The bioimage.io format has no step for the model's {transforms[0].name}; export it as ONNX.")
    backend = make_backend(loaded, settings, PredictorOptions(device="cpu", precision="float32"))
    network = packaged_network(loaded, backend.stride)
    sides = [max(2, -(-side // step)) * step for side, step in zip(settings.crop, backend.stride, strict=True)]
    raw = _test_image(settings, settings.crop if settings.takes_one_size else sides)
    image, weights = preprocessed(raw, settings), network.SerializeToString()
    maps = maps_of(backend.run(image), settings)
    given = raw if settings.normalisation.method == "plate" else image
    difference = float(np.abs(np.hstack(open_session(weights).run(None, {RAW: given[None]}))[0] - maps).max())
    if not difference <= TOLERANCE:
        raise UserError(f"The export's maps differ from the model's by {difference:.2g}, so it was not kept.")

    name = re.sub(r"[^A-Za-z0-9_+ ()-]", "_", f"monai-multipath {credit.shipped if credit.is_shipped else loaded.name}")
    name = name[:64]
    tensors = {RAW: raw} | {output: maps[part] for output, part in outputs_of(settings).items()}
    files = {f"test_{tensor}.npy": _npy(array[None]) for tensor, array in tensors.items()}
    files |= {f"sample_{tensor}.tif": _tiff(array) for tensor, array in tensors.items()}
    files |= {"weights.onnx": weights, "cover.png": _cover(raw, maps), "README.md": _manual(name, settings, credit)}
    attached = {file: source.read_bytes() for file, source in credit.files.items()}
    attached["settings.json"] = settings.model_dump_json(indent=2, exclude={"classifier"}).encode()
    files |= attached
    refer = {file: {"source": file, "sha256": hashlib.sha256(data).hexdigest()} for file, data in files.items()}
    description = {
        "type": "model",
        "format_version": FORMAT_VERSION,
        "name": name,
        "description": f"A {settings.network.name} that gives {' and '.join(outputs_of(settings))} as maps. "
        f"{_scale(settings)} README.md says how to make objects of the maps.",
        "authors": [{"name": author} for author in credit.authors],
        "license": credit.licence,
        "cite": _citations(settings),
        "tags": ["segmentation", f"{settings.spatial_dims}d", "monai", "onnx"],
        "documentation": refer["README.md"],
        "covers": [refer["cover.png"]],
        "attachments": [refer[file] for file in attached],
        **_tensors(settings, raw.shape[1:], refer),
        "weights": {"onnx": refer["weights.onnx"] | {"opset_version": opset_of(network)}},
    }
    files["rdf.yaml"] = yaml.safe_dump(description, sort_keys=False, allow_unicode=True).encode()
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for file, data in files.items():
            archive.writestr(file, data)
    return difference


def _tensors(settings: Settings, sides: Sequence[int], refer: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the input and the outputs. The least size is the training crop's."""

    def tensor(name: str, text: str, channels: Sequence[str], space: Sequence[dict[str, Any]]) -> dict[str, Any]:
        axes = [{"type": "batch", "size": 1}, {"type": "channel", "channel_names": list(channels)}]
        axes += [{"type": "space", "id": axis, **each} for axis, each in zip(axes_of(settings), space, strict=True)]
        examples = {"test_tensor": refer[f"test_{name}.npy"], "sample_tensor": refer[f"sample_{name}.tif"]}
        return {"id": name, "description": text, "axes": axes, "data": {"type": "float32"}} | examples

    sizes = [{"size": side if settings.takes_one_size else {"min": side, "step": 1}} for side in sides]
    raw = tensor(RAW, "The image's own values, at the scale that README.md gives.", _channels(settings), sizes)
    is_whole = settings.takes_one_size or settings.working_side  # A margin would change what these see.
    halos = [0 if is_whole else min(HALO[settings.spatial_dims], side // 4) for side in sides]
    names = {PROBABILITIES: ["background", *_classes(settings)], DEPTH: [DEPTH]}
    outputs = [
        tensor(
            name,
            MEANINGS[name],
            names[name],
            [
                {"size": {"tensor_id": RAW, "axis_id": axis}} | ({"halo": halo} if halo else {})
                for axis, halo in zip(axes_of(settings), halos, strict=True)
            ],
        )
        for name in outputs_of(settings)
    ]
    return {"inputs": [raw | {"preprocessing": preprocessing_of(settings)}], "outputs": outputs}


def _channels(settings: Settings) -> list[str]:
    is_rgb = settings.colour and settings.channels == 3
    return ["red", "green", "blue"] if is_rgb else [f"channel_{n}" for n in range(1, settings.channels + 1)]


def _classes(settings: Settings) -> list[str]:
    is_named = settings.classes > 2 or settings.class_names
    return class_titles(settings.class_values, settings.class_names) if is_named else ["foreground"]


def _citations(settings: Settings) -> list[dict[str, str]]:
    return [PAPER, MONAI, *[SAM] * _has_sam(settings)]


def _has_sam(settings: Settings) -> bool:
    return bool(re.search("sam2|hiera", settings.network.model_dump_json()))


def _scale(settings: Settings) -> str:
    """Say how to bring an image to the working grid, which the format cannot state."""
    if settings.dish_pixels:
        return f"First crop the photo to one dish, and resize it to {settings.dish_pixels} pixels across."
    if settings.resize:
        return f"First resize every side of the image to {settings.resize} pixels."
    width = f"objects are about {settings.object_diameter:.0f} pixels wide" if settings.object_diameter else ""
    if settings.finds_scale:
        return f"First resize the image so that {width}."
    if settings.spacing:
        sides = ", ".join(f"{side / settings.scale:.4g}" for side in settings.spacing)
        unit = settings.spacing_unit or "in the training files' own unit"
        return f"First resample the volume to voxels of {sides} {unit}, along X, Y and Z of the RAS orientation."
    if settings.scale == 1:
        return "It takes images at the magnification of its training images" + f", where {width}" * bool(width) + "."
    return (
        f"First resize images like its training images by {settings.scale:.4g}"
        + f", so that {width}" * bool(width)
        + "."
    )


def _manual(name: str, settings: Settings, credit: Credit) -> bytes:
    text = Path(__file__).with_name("README.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    return template.render(
        name=name, version=__version__, settings=settings, credit=credit, scale=_scale(settings), meanings=MEANINGS,
        classes=_classes(settings), citations=_citations(settings), has_sam=_has_sam(settings),
    ).encode()  # fmt: skip


def _test_image(settings: Settings, sides: Sequence[int]) -> np.ndarray:
    """Draw bright balls of the model's usual size, so that the package holds none of a user's images."""
    random, radius = np.random.default_rng(0), (settings.object_diameter or 16) / 2
    places = np.moveaxis(np.indices(sides), 0, -1)
    centres = random.uniform(0, sides, (max(1, int(max(sides) / radius)), len(sides)))
    distance = np.min([np.linalg.norm(places - centre, axis=-1) for centre in centres], axis=0)
    image = 0.2 + 0.5 * soft_step(radius - distance, 1) + random.normal(0, 0.02, (settings.channels, *sides))
    low, high = settings.normalisation.window or (0, 255)
    return (low + (high - low) * image).astype(np.float32)


def _cover(raw: np.ndarray, maps: np.ndarray) -> bytes:
    """Show the test image beside its foreground."""
    planes = [(raw[0] - raw.min()) / np.ptp(raw), 1 - maps[0]]
    sheet = np.hstack([plane if plane.ndim == 2 else plane.max(axis=-1) for plane in planes])
    file = io.BytesIO()
    Image.fromarray((255 * sheet).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def _tiff(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    tifffile.imwrite(file, array, photometric="minisblack")
    return file.getvalue()


def _npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
