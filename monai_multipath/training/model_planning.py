"""Choosing a model's settings from the data."""

import inspect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nibabel import orientations
from pydantic import ValidationError

from ..core.options import Counting, NormalisationMethod, TrainOptions
from ..core.settings import Component, Normalisation, Settings, Thresholds
from ..core.steps import from_app
from ..datasets.check.checking import CaseSummary, DataCheck
from ..datasets.discs import fit_discs
from ..datasets.truth import load_truth
from ..inference.model import make_network
from ..inference.scale import USUAL_ENLARGEMENT
from ..io.images.files import read_image
from ..io.images.picture import ball_size
from ..networks.presets import STEM_STRIDES, resolve_pathways
from ..networks.registry import SIZE_ARGUMENTS, network_class, size_multiple
from ..networks.transfer import inflate_args
from ..preprocessing.channels import channels_to_segment
from ..preprocessing.grid import spacing_in
from ..utils.errors import UserError, describe_invalid

# Objects are brought into this range of diameters: smaller ones lose their outline, larger ones waste time.
WORKING_DIAMETERS = (10, 22)
LARGEST_NOISE_FLOOR = 50
THICK_SLICES = 3
CT_IMAGES, CT_VOXELS = 50, 10_000
PATCH_SIDE = 16
INFLATED_SLICES = 12


@dataclass(frozen=True)
class ModelParts:
    """What a training config says about the model, as plain values.

    Attributes:
        network: the definition of the network that will be trained.
        is_default: whether that is the installed config's, which nobody chose.
        is_built: whether the config builds the network itself, so that the plan cannot fit it to the data.
        transforms_before: MONAI's transforms that the config runs before the working grid.
        transforms_after: those that it runs after it.
        inferer: MONAI's, if the config validates with one.
    """

    network: Component
    is_default: bool = False
    is_built: bool = False
    transforms_before: list[Component] = field(default_factory=list)
    transforms_after: list[Component] = field(default_factory=list)
    inferer: Component | None = None


@dataclass(frozen=True)
class Preset:
    """What an application knows of its 2D images, so that the planner need not measure it.

    Attributes:
        subject: what the images show, for messages.
        settings: fields of the model's settings that choose the application's steps.
        channels: the network's number of input channels.
        object_diameter: the usual object's width in working pixels.
        crop: the side of a square training crop.
        normalisation: the default method.
        min_size: the least size of an object, in working pixels.
        usual_size: the usual size of an object, as in :class:`Thresholds`.
    """

    subject: str
    settings: dict[str, Any]
    channels: int
    object_diameter: float
    crop: int
    normalisation: NormalisationMethod
    min_size: int
    usual_size: int


def plan_model(data: DataCheck, options: TrainOptions, parts: ModelParts, parent: Settings | None = None) -> Settings:
    """Choose the settings that the options leave open.

    Args:
        data: the checked data.
        options: the user's options.
        parts: what the config says about the model.
        parent: a model to fine-tune, which lends its input, its network and its thresholds.

    Returns:
        The new model's settings.

    Raises:
        UserError: if the options, the network and the data do not fit together.
    """
    records = data.records
    dims = len(records[0].shape)
    preset: Preset | None = from_app("colonies.planning:plate_preset")(records, options, parent)
    fixed = preset.settings if preset else {}
    if inflates := bool(parent and not preset and (parent.spatial_dims, dims) == (2, 3)):
        assert parent is not None
        parent = _for_volumes(parent, max(1 if record.grey else record.channels for record in records))
    if (parent and parent.spatial_dims != dims) or (preset and dims != 2):
        raise UserError(f"The data is {dims}D and the model is not.")
    counting = options.counting or _counting(data, preset, parent)
    data = data if counting == "separate" else data.without_object_classes()
    if len(data.class_values) > 1 and preset and counting != "separate":
        raise UserError(f"On {preset.subject}, classes are for objects that are separated; leave counting out.")
    is_semantic = data.labels == "classes" and counting != "separate"
    has_classes = data.labels == "classes" or data.has_object_classes
    in_data = preset.channels if preset else max(1 if record.grey else record.channels for record in records)
    if in_data == 1 and parts.is_built and parts.network.args.get("in_channels") == 3:
        in_data = 3  # A colour network takes grey images too.
    channels, stain_names = _input(records, options.channels, in_data, parent)
    colours = [record.rgb for record in records if not record.grey]
    unit = Counter(record.unit for record in records if record.unit).most_common(1)
    spacing_unit: Any = unit[0][0] if unit and dims == 3 else ""
    spacing = _median_spacing(records, spacing_unit) if dims == 3 else None
    diameters = [] if preset or is_semantic else _diameters(records)
    scale = options.scale or _scale(diameters, parent, dims)
    measured = round(float(np.median(diameters)) * scale, 1) if diameters else None
    diameter = preset.object_diameter if preset else measured
    resize = options.resize or (parent.resize if parent else None)
    widest = float(np.percentile(diameters, 90)) * scale if diameters else 0
    usual_crop = [resize] if resize else [preset.crop] if preset else _crop(records, scale, widest, spacing)

    outputs = len(data.class_values) + 1 + (counting == "separate")
    sizes = {"spatial_dims": dims, "in_channels": channels, "out_channels": outputs}
    network = _network(parts, parent, spacing)
    network, crop, multiple = _fit_network(network, sizes, options.crop, usual_crop, parts.is_built)
    if inflates:  # The network does not pool along the last axis, and its cost grows with every slice.
        crop[-1] = (options.crop or [min(usual_crop[-1], INFLATED_SLICES)])[-1]
    if preset and len(set(crop)) > 1:
        raise UserError(f"The crop for {preset.subject} is one number, not {crop}.")
    # A classifier's features hold only at the scale that it was fitted at.
    inputs = fixed | {"scale": scale}
    sees_alike = parent and parent.model_dump(include=set(inputs)) == inputs and not resize and counting == "separate"
    try:
        return Settings(
            network=network,
            spatial_dims=2 if dims == 2 else 3,
            channels=channels,
            blend_channels=channels == 1 and not all(record.grey for record in records),
            any_stains=bool(parent and parent.any_stains),
            stain_names=stain_names,
            colour=any(colours) if colours else parent.colour if parent else None,
            labels=data.labels,
            class_values=data.class_values if has_classes else [1],
            class_names=data.class_names if has_classes else {},
            counting=counting,
            normalisation=_normalisation(data, options, parent, preset),
            transforms_before=_with_inherited(parts.transforms_before, parent.transforms_before if parent else []),
            transforms_after=_with_inherited(parts.transforms_after, parent.transforms_after if parent else []),
            inferer=parts.inferer,
            scale=scale,
            spacing=spacing,
            spacing_unit=spacing_unit,
            resize=resize,
            object_diameter=diameter,
            crop=crop,
            size_multiple=multiple,
            thresholds=_starting_thresholds(counting, diameter, dims, preset, parent),
            second_look=parent.classifier if parent and sees_alike else None,
            **fixed,
        )
    except ValidationError as error:
        raise UserError(f"The model cannot be trained as it is set: {describe_invalid(error)}.") from error


def working_pixels(record: CaseSummary, settings: Settings) -> float:
    """Estimate an image's size on the working grid.

    Args:
        record: the image's summary.
        settings: the model's settings.

    Returns:
        Its number of pixels.
    """
    if side := settings.working_side:
        return float(side**settings.spatial_dims)
    return float(np.prod(record.shape)) * settings.scale**settings.spatial_dims


def fits_network(parts: ModelParts, settings: Settings) -> bool:
    """Compare a config's network with a model's.

    Args:
        parts: what the config says about the model.
        settings: the model's settings.

    Returns:
        Whether the config names no network of its own, or the model's.
    """
    networks = _for_thick_slices(parts.network, settings.spacing), settings.network
    planned = (*SIZE_ARGUMENTS, "img_size")
    own, other = ((each.name, {k: v for k, v in each.args.items() if k not in planned}) for each in networks)
    return parts.is_default or own == other


def _for_volumes(parent: Settings, channels: int) -> Settings:
    """Describe the 3D model that a 2D one's weights start, without the settings that hold only for 2D images."""
    if parent.network.name != "MultiPathUNet":
        raise UserError(
            f"The data is 3D, and only a 2D MultiPathUNet can start a 3D model, not a {parent.network.name}."
        )
    network = Component(name=parent.network.name, args=inflate_args(parent.network.args))
    flat_only = {"finds_scale": False, "any_stains": False, "stain_names": [], "resize": None}
    thresholds = Thresholds(min_size=parent.thresholds.min_size, confidence=parent.thresholds.confidence)
    changes = {"spatial_dims": 3, "network": network, "channels": channels, "thresholds": thresholds}
    return parent.model_copy(update=flat_only | changes)


def _input(
    records: Sequence[CaseSummary], asked: int | None, in_data: int, parent: Settings | None
) -> tuple[int, list[str]]:
    """The network's number of channels, and the stains by whose names it picks one of an image's.

    A parent's stains go on picking, unless the data teaches whole images of several channels. Where a parent can
    neither take an image nor pick from it, the network gets all of the data's channels.
    """
    channels = asked or (parent.channels if parent else in_data)
    stains = parent.stain_names if parent and channels in (1, 3) else []
    takes = {1, 3} if channels == 1 else {channels}
    takes |= {2} if channels == 3 and parent and parent.any_stains else set()
    several = [record for record in records if not record.grey]
    too_many = [record for record in several if record.channels not in takes]
    for record in too_many:
        if stains and channels_to_segment(read_image(record.case.image), None, stains):
            continue
        if not asked and {each.channels for each in records} == {in_data}:
            return in_data, []
        fix = "leave --channels out" if asked else "save all images with the same channels"
        raise UserError(f"{record.case.name} has {record.channels} channels and the model takes {channels}; {fix}.")
    return channels, stains if too_many or all(record.rgb for record in several) else []


def _counting(data: DataCheck, preset: Preset | None, parent: Settings | None) -> Counting:
    """Masks of classes show regions, unless they are for an application or teach a model that separates objects."""
    shows_objects = len(data.class_values) > 1 and (preset or (parent and parent.counting == "separate"))
    return "separate" if data.labels != "classes" or shows_objects else "components"


def _network(parts: ModelParts, parent: Settings | None, spacing: list[float] | None) -> Component:
    if parent and (parts.is_built or not fits_network(parts, parent)):
        raise UserError("A model that is fine-tuned keeps its network; leave network and network_def as they are.")
    if parent:
        return parent.network
    network = parts.network
    if parts.is_default and spacing:  # For volumes the default would be slow, and would need large crops.
        network = Component(name=network.name, args=network.args | {"pathways": "small"})
    return network if parts.is_built else _for_thick_slices(network, spacing)


def _fit_network(
    network: Component, sizes: dict[str, int], crop: list[int] | None, usual_crop: list[int], is_built: bool
) -> tuple[Component, list[int], int]:
    """Give a network the data's axes and channels. Returns it, a crop that suits it, and its size multiple."""
    dims, args = sizes["spatial_dims"], dict[str, Any](network.args)
    try:
        parameters = inspect.signature(network_class(network.name, trust=True)).parameters
    except ValueError as error:
        raise UserError(f"The network cannot be built: {error}.") from error
    for name, needed in sizes.items():
        given = args.get(name, parameters[name].default) if name in parameters else needed
        if is_built and given != needed:
            depth = ": one for each class, and one to separate objects unless --counting is components"
            raise UserError(f"The network's {name} is {given} and must be {needed}{depth * (name == 'out_channels')}.")
        args |= {name: needed} if name in parameters else {}
    if "img_size" in args and (is_built or not crop):
        crop = np.ravel(args["img_size"]).tolist()
    crop = crop or usual_crop
    if len(crop) not in (1, dims):
        raise UserError(f"The crop is one number or {dims}, not {crop}.")
    try:
        fitted = Component(name=network.name, args=args)
        fixed = "img_size" in args
        multiple = PATCH_SIDE if fixed else size_multiple(make_network(fitted, True), sizes["in_channels"], dims)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"The network {network.name} cannot be trained here: {error}.") from error
    crop = [max(2, round(side / multiple)) * multiple for side in crop * (dims // len(crop))]
    args |= {"img_size": crop} if fixed else {}
    return Component(name=network.name, args=args), crop, multiple


def _with_inherited(own: list[Component], inherited: list[Component]) -> list[Component]:
    """A run's own config lists its transforms too, and fine-tuning with it must not run them twice."""
    return own if own[: len(inherited)] == inherited else inherited + own


def _diameters(records: Sequence[CaseSummary]) -> list[float]:
    """Of each image's median object. Dots have no size, so discs are fitted to some of them."""
    diameters = [record.diameter for record in records if record.diameter]
    dotted = [
        (record.case, record.case.annotations)
        for record in records
        if record.case.annotations and record.case.annotations.dots
    ]
    for case, annotations in [] if diameters else dotted[:5]:
        picture = read_image(case.image)
        diameters.append(2 * float(np.median(fit_discs(picture.pixels, annotations.on(picture).extents()[:50])[:, 2])))
    return diameters


def _scale(diameters: Sequence[float], parent: Settings | None, dims: int) -> float:
    if not diameters:
        return parent.scale if parent else 1.0
    smallest, largest = WORKING_DIAMETERS
    small, typical = np.percentile(diameters, (10, 50))
    if parent and parent.finds_scale:
        return float(f"{np.clip((parent.object_diameter or 0) / typical, 0.02, USUAL_ENLARGEMENT):.2g}")
    if parent and parent.object_diameter:
        largest = max(smallest, round(parent.object_diameter))
    scale = smallest / typical if typical < smallest else min(1, max(largest / typical, smallest / small))
    scale = float(np.clip(scale, 0.02, 3 if dims == 2 else 1.5))
    return 1.0 if 0.9 < scale < 1.15 else float(f"{scale:.2g}")


def _along_world_axes(values: Any, record: CaseSummary) -> np.ndarray:
    return np.array(values)[np.argsort(orientations.io_orientation(record.affine)[:, 0])]


def _median_spacing(records: Sequence[CaseSummary], unit: str) -> list[float]:
    steps = [spacing_in(unit, tuple(np.linalg.norm(record.affine[:3, :3], axis=0)), record.unit) for record in records]
    spacings = [_along_world_axes(step, record) for step, record in zip(steps, records, strict=True)]
    return [float(f"{value:.6g}") for value in np.median(spacings, axis=0)]


def _for_thick_slices(network: Component, spacing: list[float] | None) -> Component:
    """A preset's pathways do not pool across slices that are far thicker than the pixels are wide."""
    preset = network.args.get("pathways")
    thick = [size >= THICK_SLICES * min(spacing) for size in spacing] if spacing else []
    if not isinstance(preset, str) or not any(thick):
        return network
    pathways: Any = [
        [[1 if skip else size for size, skip in zip(window, thick, strict=True)], list(widths)]
        for window, widths, _ in resolve_pathways(preset, 3)
    ]
    stem = {"stem_stride": STEM_STRIDES[preset]} if preset in STEM_STRIDES else {}
    return Component(name=network.name, args=stem | network.args | {"pathways": pathways})


def _crop(records: Sequence[CaseSummary], scale: float, widest: float, spacing: list[float] | None) -> list[int]:
    if spacing is None:
        shortest = np.median([min(record.shape) for record in records]) * scale
        return [int(min(shortest, np.clip(2.5 * widest, 96, 192) if widest else 128))]
    sizes = np.median([_along_world_axes(record.shape, record) for record in records], axis=0) * scale
    return [int(min(size, 64 * min(spacing) / step)) for size, step in zip(sizes, spacing, strict=True)]


def _normalisation(
    data: DataCheck, options: TrainOptions, parent: Settings | None, preset: Preset | None
) -> Normalisation:
    if window := options.window:
        return Normalisation(method="window", window=window, offset=window[0], unit=window[1] - window[0])
    if parent and options.normalisation is None:
        return parent.normalisation
    is_ct = data.is_ct and data.records[0].channels == 1
    method = options.normalisation or (preset.normalisation if preset else "ct" if is_ct else "percentile")
    if method == "ct":
        return _ct_normalisation(data)
    if method == "plate" and len(data.records[0].shape) != 2:
        raise UserError("The plate normalisation is for 2D photos.")
    contrasts = [min(record.contrast, 1e6) for record in data.records if data.object_count(record)]
    # Low enough to leave nearly every image with objects at full contrast.
    floor = min(LARGEST_NOISE_FLOOR, 0.8 * float(np.percentile(contrasts, 20))) if method == "percentile" else 0
    return Normalisation(method=method, noise_floor=round(floor, 1))


def _ct_normalisation(data: DataCheck) -> Normalisation:
    """nnU-Net's scheme: clip to the labelled voxels' 0.5th and 99.5th percentiles, then z-score by their values."""
    records, random, samples = [r for r in data.records if data.object_count(r)], np.random.default_rng(0), []
    if records[0].channels > 1:
        raise UserError("The ct normalisation is for images of one channel.")
    for record in records[:: -(-len(records) // CT_IMAGES)]:
        picture = read_image(record.case.image)
        labels = load_truth(record.case, picture, data.labels, data.class_values).labels
        assert labels is not None
        samples.append(random.choice(picture.pixels[0][labels > 0], CT_VOXELS))
    values = np.concatenate(samples).astype(float)
    low, high = np.percentile(values, (0.5, 99.5)).tolist()
    return Normalisation(method="ct", window=(low, high), offset=values.mean(), unit=values.std() or 1)


def _starting_thresholds(
    counting: str, diameter: float | None, dims: int, preset: Preset | None, parent: Settings | None
) -> Thresholds:
    if counting == "components":
        return Thresholds()
    least = preset.min_size if preset else max(2, round(0.03 * ball_size(diameter or 0, dims)))
    start = parent.thresholds if parent and parent.counting == counting else Thresholds(min_size=least, confidence=0.45)
    return start.model_copy(update={"usual_size": start.usual_size or preset.usual_size}) if preset else start
