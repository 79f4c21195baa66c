"""A bioimage.io model's computation: the preprocessing that its description lists, and one ONNX file for the rest."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import compose, numpy_helper, parser

from ...core.settings import Settings
from ...inference.graph import INPUT, LOGITS
from ...inference.model import Model, StoredModel
from ...preprocessing.intensity import VALUE_RANGE, normalised
from ..colonies.steps import against_agar

RAW, PROBABILITIES, DEPTH = "raw", "probabilities", "depth"
PERCENTILES = (1.0, 99.9)

# ONNX's text syntax. Consumers do not pad to a network's stride, so the package does.
_BEFORE = """
before (float[1, {channels}, {sides}] raw) => (float[1, {channels}, {padded}] padded, int64[{dims}] size)
<int64[{dims}] stride = {{{stride}}}, int64[{dims}] least = {{{least}}}, int64[{unpadded}] zeros = {{{zeros}}}>
{{
    {normalise}
    size = Shape<start = 2>(raw)
    negative = Neg(size)
    to_multiple = Mod(negative, stride)
    to_least = Sub(least, size)
    missing = Max(to_multiple, to_least)
    pads = Concat<axis = 0>(zeros, missing)
    padded = Pad<mode = "edge">(normalised, pads)
}}"""
# The format has no step like `against_agar`. This is it for values up to 255, with the median of every fourth pixel.
_AGAINST_AGAR = """
    starts = Constant<value_ints = [0, 0]>()
    axes = Constant<value_ints = [2, 3]>()
    steps = Constant<value_ints = [4, 4]>()
    flat = Constant<value_ints = [0, 0, 1, -1]>()
    last = Constant<value_ints = [-1]>()
    two = Constant<value_int = 2>()
    floor = Constant<value_float = 38.25>()
    share = Constant<value_float = 0.12>()
    half = Constant<value_float = 0.5>()
    ends = Shape<start = 2>(raw)
    thinned = Slice(raw, starts, ends, axes, steps)
    values = Reshape(thinned, flat)
    count = Shape<start = 3>(values)
    middle = Div(count, two)
    lower, places = TopK<largest = 0>(values, middle)
    agar = Gather<axis = 3>(lower, last)
    as_plane = Transpose<perm = [0, 2, 1, 3]>(agar)
    brightness = GlobalAveragePool(as_plane)
    raised = Add(brightness, floor)
    unit = Mul(raised, share)
    difference = Sub(raw, agar)
    scaled = Div(difference, unit)
    compressed = Asinh(scaled)
    normalised = Mul(compressed, half)"""
_AFTER = """
after (float[1, channels, {padded}] logits, int64[{dims}] wanted) => ({outputs})
<int64[{dims}] origin = {{{origin}}}, int64[{dims}] space = {{{space}}}, int64[1] first = {{0}},
 int64[1] channel = {{1}}, int64[1] classes = {{{classes}}}>
{{
    cropped = Slice(logits, origin, wanted, space)
    class_logits = Slice(cropped, first, classes, channel)
    probabilities = Softmax<axis = 1>(class_logits)
    {depth}
}}"""
_TO_DEPTH = """
    all = Shape<start = 1, end = 2>(cropped)
    depth_logits = Slice(cropped, classes, all, channel)
    depth = Sigmoid(depth_logits)"""


def axes_of(settings: Settings) -> str:
    """Name the network's spatial axes.

    Args:
        settings: the model's.

    Returns:
        A letter for each. A volume's working grid has the world's axes.
    """
    return "yx" if settings.spatial_dims == 2 else "xyz"


def outputs_of(settings: Settings) -> dict[str, slice]:
    """Name the network's outputs.

    Args:
        settings: the model's.

    Returns:
        For each, the channels of the ``Predictor``'s maps that it holds.
    """
    depth = {DEPTH: slice(settings.classes, settings.out_channels)} if settings.counting == "separate" else {}
    return {PROBABILITIES: slice(0, settings.classes)} | depth


def preprocessing_of(settings: Settings) -> list[dict[str, Any]]:
    """State a model's normalisation as nearly as the format's steps can.

    Args:
        settings: the model's.

    Returns:
        The input's ``preprocessing``.
    """
    normalisation, axes = settings.normalisation, ["channel"] * bool(settings.colour) + [*axes_of(settings)]
    steps: list[tuple[str, dict[str, Any]]] = []
    if normalisation.method == "percentile":
        steps.append(
            ("scale_range", {"axes": axes, "min_percentile": PERCENTILES[0], "max_percentile": PERCENTILES[1]})
        )
        steps.append(("clip", {"min": VALUE_RANGE[0], "max": VALUE_RANGE[1]}))
    elif normalisation.method == "zscore":
        steps.append(("zero_mean_unit_variance", {"axes": axes}))
    elif normalisation.window:
        steps.append(("clip", {"min": normalisation.window[0], "max": normalisation.window[1]}))
        steps.append(
            ("scale_linear", {"gain": 1 / normalisation.unit, "offset": -normalisation.offset / normalisation.unit})
        )
    return [{"id": name, "kwargs": kwargs} for name, kwargs in steps]


def preprocessed(raw: np.ndarray, settings: Settings) -> np.ndarray:
    """Normalise an image as the package does, but with this project's own functions.

    Args:
        raw: channels, then the spatial axes, in ``float32``.
        settings: the model's.

    Returns:
        The input of the model's own network.
    """
    normalisation = settings.normalisation
    axes = tuple(range(0 if settings.colour else 1, raw.ndim))
    if normalisation.method == "plate":
        return against_agar(raw / 255, np.median(raw[:, ::4, ::4], axis=(1, 2)) / 255)
    offset: Any = normalisation.offset
    unit: Any = normalisation.unit
    if normalisation.method == "zscore":
        offset, unit = raw.mean(axes, keepdims=True), raw.std(axes, keepdims=True)
    elif normalisation.method == "percentile":
        offset, high = np.percentile(raw, PERCENTILES, axes, keepdims=True)
        unit = high - offset
    return normalised(raw.copy(), offset, unit, normalisation)


def packaged_network(model: Model, stride: Sequence[int]) -> onnx.ModelProto:
    """Make the package's ONNX model, from ``raw`` to ``probabilities`` and perhaps ``depth``.

    Args:
        model: the loaded model.
        stride: what each side of its own network's input must be a multiple of.

    Returns:
        A model that holds its weights, and takes one image of any size.
    """
    settings, network = model.settings, compose.add_prefix(_own_network(model), "network/")
    axes, outputs, dims = axes_of(settings), outputs_of(settings), settings.spatial_dims
    lists: dict[str, Iterable[object]] = {
        "sides": axes,
        "padded": [f"padded_{axis}" for axis in axes],
        "stride": [1] * dims if settings.takes_one_size else stride,
        "least": settings.crop if settings.takes_one_size else [2 * step for step in stride],
        "zeros": [0] * (dims + 4),
        "origin": [0] * dims,
        "space": range(2, dims + 2),
        "outputs": [f"float[1, {s.stop - s.start}, {', '.join(axes)}] {name}" for name, s in outputs.items()],
    }
    fields = {name: ", ".join(map(str, values)) for name, values in lists.items()} | {
        "dims": dims,
        "unpadded": dims + 4,
        "channels": settings.channels,
        "classes": settings.classes,
        "normalise": _AGAINST_AGAR if settings.normalisation.method == "plate" else "normalised = Identity(raw)",
        "depth": _TO_DEPTH * (DEPTH in outputs),
    }
    header = f'<ir_version: {network.ir_version}, opset_import: ["" : {opset_of(network)}]>'
    before, after = (parser.parse_model(header + text.format(**fields)) for text in (_BEFORE, _AFTER))
    whole = compose.merge_models(before, network, [("padded", f"network/{INPUT}")])
    joints = [(f"network/{LOGITS}", "logits"), ("size", "wanted")]
    return compose.merge_models(whole, after, joints, outputs=list(outputs))


def opset_of(network: onnx.ModelProto) -> int:
    """Read which version of ONNX's own operators a model uses.

    Args:
        network: the model.

    Returns:
        The version.
    """
    return next(each.version for each in network.opset_import if not each.domain)


def _own_network(model: Model) -> onnx.ModelProto:
    """The model's stored graph with its weights put in, which takes a second, or else a new export."""
    if isinstance(model, StoredModel) and model.graph:
        network, weights = onnx.load_from_string(model.graph.onnx["float32"]), model.graph.initialisers(model.weights)
        for tensor in (tensor for tensor in network.graph.initializer if tensor.name in weights):
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
        return network
    from ...inference.export import export_network

    with tempfile.TemporaryDirectory() as folder:
        export_network(model, Path(folder, "network.onnx"))
        return onnx.load(Path(folder, "network.onnx"))
