"""Choosing a model's settings from the data."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import orientations
from torch import nn

from ..core.errors import UserError
from ..core.settings import NetworkSpec, Normalisation, Settings, Thresholds
from ..data.check import DataCheck, Record
from ..data.images import read_image
from ..data.sizes import ball_size
from ..inference.model import Model, make_network
from ..networks.presets import resolve_pathways
from ..networks.registry import size_multiple
from ..objects.discs import fit_discs
from ..plates.dish import find_dish
from .options import TrainOptions

# Objects are brought into this range of diameters: smaller ones lose their outline, larger ones waste time.
WORKING_DIAMETERS = (10, 22)
DISH_PIXELS = 1024
COLONY_DIAMETER = 16
USUAL_COLONY_SIZE = 300
PLATE_CROP = 160
LARGEST_NOISE_FLOOR = 50
THICK_SLICES = 3


def plan_model(
    survey: DataCheck, options: TrainOptions, spec: NetworkSpec, parent: Model | None
) -> tuple[Settings, nn.Module]:
    """The settings, and the network that they describe. A ``parent`` lends its input, its network and its weights."""
    records, inherited = survey.records, parent.settings if parent else None
    dims = len(records[0].shape)
    dish_pixels = options.dish_pixels or (inherited.dish_pixels if inherited else _dish_pixels(records))
    if (inherited and inherited.spatial_dims != dims) or (dish_pixels and dims != 2):
        raise UserError(f"The data is {dims}D and the model is not.")
    counting = options.counting or ("components" if survey.labels == "classes" else "separate")
    if len(survey.class_values) > 1 and (counting == "separate" or dish_pixels):
        raise UserError("Separating objects and counting plates need one class; use --labels instances or binary.")
    in_data = 3 if dish_pixels else max(1 if record.grey else record.channels for record in records)
    channels = options.channels or (inherited.channels if inherited else in_data)
    spacing = _median_spacing(records) if dims == 3 else None
    diameters = [] if dish_pixels or survey.labels == "classes" else _diameters(records)
    scale = options.scale or _scale(diameters, inherited, dims)
    diameter = COLONY_DIAMETER if dish_pixels else round(float(np.median(diameters)) * scale, 1) if diameters else None

    spec = inherited.network if inherited else _for_thick_slices(spec, spacing)
    outputs = len(survey.class_values) + 1 + (counting == "separate")
    spec = NetworkSpec(
        name=spec.name, args=spec.args | {"spatial_dims": dims, "in_channels": channels, "out_channels": outputs}
    )
    network = make_network(spec)
    if parent:
        _inherit_weights(network, parent)
    try:
        multiple = size_multiple(network, channels, dims)
    except ValueError as error:
        raise UserError(f"The network {spec.name} cannot be trained here: {error}.") from error

    resize = options.resize or (inherited.resize if inherited else None)
    widest = float(np.percentile(diameters, 90)) * scale if diameters else 0
    crop = options.crop or (
        [resize] if resize else [PLATE_CROP] if dish_pixels else _crop(records, scale, widest, spacing)
    )
    if len(crop) not in (1, dims) or (dish_pixels and len(set(crop)) > 1):
        raise UserError(f"The crop is one number{'' if dish_pixels else f' or {dims}'}, not {crop}.")
    settings = Settings(
        network=spec,
        spatial_dims=2 if dims == 2 else 3,
        channels=channels,
        labels=survey.labels,
        class_values=survey.class_values,
        counting=counting,
        normalisation=_normalisation(survey, options, inherited, bool(dish_pixels)),
        scale=scale,
        spacing=spacing,
        resize=resize,
        dish_pixels=dish_pixels,
        object_diameter=diameter,
        crop=[max(2, round(side / multiple)) * multiple for side in crop * (dims // len(crop))],
        size_multiple=multiple,
        thresholds=_starting_thresholds(counting, diameter, dims, bool(dish_pixels), inherited),
    )
    return settings, network


def working_pixels(record: Record, settings: Settings) -> float:
    if side := settings.resize or settings.dish_pixels:
        return float(side**settings.spatial_dims)
    return float(np.prod(record.shape)) * settings.scale**settings.spatial_dims


def _dish_pixels(records: Sequence[Record]) -> int | None:
    """Photos with boxes, dots or polygons that show a dish are plates."""
    plates = all(r.case.marks and len(r.shape) == 2 and _shows_dish(r.case.image, r.image_digest) for r in records[:3])
    return DISH_PIXELS if plates else None


@lru_cache(maxsize=64)
def _shows_dish(image: tuple[Path, ...], digest: str) -> bool:
    """A comparison asks once for every network and fold. ``digest`` tells a changed file apart."""
    return find_dish(read_image(image).pixels) is not None


def _diameters(records: Sequence[Record]) -> list[float]:
    """Of each image's median object. Dots have no size, so discs are fitted to some of them."""
    diameters = [record.diameter for record in records if record.diameter]
    dotted = [(record.case, record.case.marks) for record in records if record.case.marks and record.case.marks.dots]
    for case, marks in [] if diameters else dotted[:5]:
        diameters.append(2 * float(np.median(fit_discs(read_image(case.image).pixels, marks.extents()[:50])[:, 2])))
    return diameters


def _scale(diameters: Sequence[float], inherited: Settings | None, dims: int) -> float:
    if not diameters:
        return inherited.scale if inherited else 1.0
    smallest, largest = WORKING_DIAMETERS
    small, typical = np.percentile(diameters, (10, 50))
    if inherited and inherited.object_diameter:
        largest = max(smallest, round(inherited.object_diameter))
    scale = smallest / typical if typical < smallest else min(1, max(largest / typical, smallest / small))
    scale = float(np.clip(scale, 0.02, 3 if dims == 2 else 1.5))
    return 1.0 if 0.9 < scale < 1.15 else float(f"{scale:.2g}")


def _along_world_axes(values: Sequence[float], record: Record) -> np.ndarray:
    return np.array(values)[np.argsort(orientations.io_orientation(record.affine)[:, 0])]


def _median_spacing(records: Sequence[Record]) -> list[float]:
    spacings = [_along_world_axes(np.linalg.norm(r.affine[:3, :3], axis=0).tolist(), r) for r in records]
    return [float(f"{value:.6g}") for value in np.median(spacings, axis=0)]


def _for_thick_slices(spec: NetworkSpec, spacing: list[float] | None) -> NetworkSpec:
    """A preset's pathways do not pool across slices that are far thicker than the pixels are wide."""
    preset = spec.args.get("pathways")
    thick = [size >= THICK_SLICES * min(spacing) for size in spacing] if spacing else []
    if not isinstance(preset, str) or not any(thick):
        return spec
    pathways: Any = [
        [[1 if skip else size for size, skip in zip(window, thick, strict=True)], list(widths)]
        for window, widths in resolve_pathways(preset, 3)
    ]
    return NetworkSpec(name=spec.name, args=spec.args | {"pathways": pathways})


def _crop(records: Sequence[Record], scale: float, widest: float, spacing: list[float] | None) -> list[int]:
    if spacing is None:
        shortest = np.median([min(record.shape) for record in records]) * scale
        return [int(min(shortest, np.clip(2.5 * widest, 96, 192) if widest else 128))]
    sizes = np.median([_along_world_axes(record.shape, record) for record in records], axis=0) * scale
    return [int(min(size, 64 * min(spacing) / step)) for size, step in zip(sizes, spacing, strict=True)]


def _normalisation(survey: DataCheck, options: TrainOptions, inherited: Settings | None, plates: bool) -> Normalisation:
    if inherited and options.normalisation is None:
        return inherited.normalisation
    method = options.normalisation or ("plate" if plates else "percentile")
    if method == "plate" and len(survey.records[0].shape) != 2:
        raise UserError("The plate normalisation is for 2D photos.")
    contrasts = [min(record.contrast, 1e6) for record in survey.records if survey.object_count(record)]
    # Low enough to leave nearly every image with objects at full contrast.
    floor = min(LARGEST_NOISE_FLOOR, 0.8 * float(np.percentile(contrasts, 20))) if method == "percentile" else 0
    return Normalisation(method=method, noise_floor=round(floor, 1))


def _starting_thresholds(
    counting: str, diameter: float | None, dims: int, plates: bool, inherited: Settings | None
) -> Thresholds:
    if counting == "components":
        return Thresholds()
    least = 2 if plates else max(2, round(0.03 * ball_size(diameter or 0, dims)))
    start = Thresholds(min_size=least, confidence=0.45)
    if inherited and inherited.counting == counting:
        start = inherited.thresholds
    return start.model_copy(update={"usual_size": USUAL_COLONY_SIZE}) if plates else start


def _inherit_weights(network: nn.Module, parent: Model) -> None:
    """Layers change shape only when the channels or classes do; those start afresh."""
    own = network.state_dict()
    network.load_state_dict(own | {k: v for k, v in parent.network.state_dict().items() if v.shape == own[k].shape})
