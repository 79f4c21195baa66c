"""Exporting a saved model's network to ``models/graph.json``."""

import io
import logging
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from ..core.settings import WEIGHTS_FILE
from ..networks.blocks import UpLevel
from ..networks.hiera import pretrained_parameters
from ..networks.registry import BATCH_NORMS, depends_on_tile
from ..utils.files import write_bytes
from .graph import FEATURES, GRAPH_FILE, INPUT, LOGITS, NetworkGraph, NumberFormat, StoredTensor
from .model import Model, load_model, read_tensors
from .onnx_backend import OnnxBackend
from .torch_backend import TileNetwork, stride_of

OPSET = 17
TOLERANCE = 1e-3  # As a share of the largest logit.
# Without VNNI, x86 adds pairs of products in 16 bits, which weights of more than 7 bits can overflow.
LARGEST_WEIGHT = 63


def save_graph(folder: Path) -> bool:
    """Export the network of a saved model, so that ONNX Runtime runs it on a CPU.

    Args:
        folder: holds the model's settings and weights.

    Returns:
        Whether the graph was written. If not, the model runs in PyTorch, and the cause is logged at level ``DEBUG``.
    """
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            graph = _checked_graph(load_model(folder), folder / WEIGHTS_FILE)
    except Exception:  # Networks defeat the exporter in many ways, and none of them should fail a run.
        logging.getLogger(__name__).debug("The network of %s was not exported.", folder, exc_info=True)
        return False
    write_bytes(folder / GRAPH_FILE, graph.model_dump_json().encode())
    return True


def _checked_graph(model: Model, path: Path) -> NetworkGraph:
    """Trace the network at one size, and compare the result with PyTorch at another."""
    settings, weights = model.settings, path.read_bytes()
    network, stride = TileNetwork(model.network).eval(), stride_of(model.network, settings)
    sizes = np.multiply([(2, 3, 2)[: len(stride)], (3, 2, 3)[: len(stride)]], stride).tolist()
    example, trial = (
        torch.rand(1, settings.channels, *size) for size in ([settings.crop] * 2 if settings.takes_one_size else sizes)
    )
    expected = network(trial)[0][0].numpy()
    for level in network.modules():
        if isinstance(level, UpLevel):
            level.forward = partial(_without_joining, level)  # type: ignore[method-assign]
    traced = _traced(network, example, settings.takes_one_size)
    stored = {f"network.{name}": tensor for name, tensor in read_tensors(path).items()}
    tensors = _take_out_weights(traced.graph, stored, weights)
    variants: dict[NumberFormat, onnx.ModelProto] = {"float32": traced}
    if pretrained := pretrained_parameters(network):
        variants["int8"] = _quantised(traced, pretrained)
    graph = NetworkGraph(
        onnx={name: _serialised(variant, tensors) for name, variant in variants.items()},
        tensors=tensors,
        stride=tuple(stride),
        depends_on_tile=depends_on_tile(network),
    ).tied_to(settings, model.weights_sha256)
    found = OnnxBackend(graph, weights, settings, "float32").run(trial[0].numpy())
    np.testing.assert_allclose(found, expected, atol=TOLERANCE * max(1, np.abs(expected).max()))
    return graph


def _without_joining(level: Any, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
    """Run a decoder's level by convolving its two inputs apart. Joining them would set ONNX Runtime's peak memory."""
    (conv, layers), second = level.block
    kernel, bias, layers = conv.weight, conv.bias, list(layers)
    if isinstance(layers[0], BATCH_NORMS) and layers[0].affine and layers[0].track_running_stats:
        norm = layers.pop(0)  # ONNX Runtime would fold it into one convolution, but not into a sum of two.
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        kernel = kernel * gain.view(-1, *[1] * (kernel.ndim - 1))
        bias = (bias - norm.running_mean) * gain + norm.bias
    for_x, for_skip = kernel.split(conv.in_channels // 2, dim=1)
    y = conv._conv_forward(level.up(x), for_x, bias) + conv._conv_forward(skip, for_skip, None)
    for layer in layers:
        y = layer(y)
    return second(y)


def _traced(network: TileNetwork, example: torch.Tensor, has_one_size: bool) -> onnx.ModelProto:
    """Export with the TorchScript tracer, which is many times as fast as ``torch.export``."""
    file, outputs = io.BytesIO(), [LOGITS, FEATURES][: 1 + network.has_features]
    free = {name: {axis: f"{name}{axis}" for axis in range(2, example.ndim)} for name in (INPUT, *outputs)}
    # On a failure the exporter would print its whole graph, and it has no option against that.
    with warnings.catch_warnings(), mock.patch("torch._C._jit_onnx_log", create=True):
        warnings.simplefilter("ignore")
        if not has_one_size:
            # A branch on a size would hold only for sizes like the example's. PyTorch's own are checks of arguments.
            warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
        torch.onnx.export(
            network,
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=outputs,
            opset_version=OPSET,
            dynamo=False,
            dynamic_axes=free,
            do_constant_folding=False,  # It would make new weights. ONNX Runtime folds as it loads.
        )
    return onnx.load_from_string(file.getvalue())


def _take_out_weights(
    graph: onnx.GraphProto, stored: Mapping[str, torch.Tensor], content: bytes
) -> dict[str, StoredTensor]:
    """Empty the initialisers whose values are in the weights file, and say where they lie in its ``content``."""
    initialisers, tensors, offset = {each.name: each for each in graph.initializer}, dict[str, StoredTensor](), 0
    for name, tensor in stored.items():
        if name in initialisers and tensor.is_floating_point():
            values: Any = tensor.numpy()
            source = f"w{len(tensors)}"
            offset = content.index(values.tobytes(), offset)  # `torch.save` keeps the state dict's order.
            tensors[source] = StoredTensor(offset=offset, dtype=values.dtype.name, shape=values.shape)
            kind = helper.np_dtype_to_tensor_dtype(values.dtype)
            initialisers[name].CopyFrom(
                TensorProto(name=source, data_type=kind, dims=values.shape, data_location=TensorProto.EXTERNAL)
            )
            graph.node.insert(0, helper.make_node("Cast", [source], [name], to=TensorProto.FLOAT))
    return tensors


def _quantised(model: onnx.ModelProto, weights: Collection[str]) -> onnx.ModelProto:
    """Copy a model, and make its linear layers that have these weights compute in int8."""
    result, nodes, constants = onnx.ModelProto(), list(model.graph.node), set(weights)
    result.CopyFrom(model)
    result.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for name, value in (("largest", LARGEST_WEIGHT), ("least", 1e-12), ("one", 1)):
        result.graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, [], [value]))
    result.graph.initializer.append(helper.make_tensor("zero", TensorProto.INT8, [], [0]))
    del result.graph.node[:]
    products: dict[str, onnx.NodeProto] = {}
    for node in nodes:
        if node.op_type in ("Split", "Transpose") and node.input[0] in constants:
            constants.update(node.output)
        if node.op_type == "MatMul" and node.input[1] in constants:
            products[node.output[0]] = node
        elif node.op_type == "Add" and node.input[1] in products:  # A linear layer is exported as `bias + x @ weight`.
            x, weight = products.pop(node.input[1]).input
            result.graph.node.extend(_int8_linear(x, weight, node.input[0], node.output[0]))
        else:
            result.graph.node.append(node)
    return result


def _int8_linear(x: str, weight: str, bias: str, y: str) -> list[onnx.NodeProto]:
    """All nodes but the last round the weight, with a step for each output channel. They run once, at loading."""
    node = helper.make_node
    return [
        node("Abs", [weight], [f"{y}.abs"]),
        node("ReduceMax", [f"{y}.abs"], [f"{y}.max"], axes=[0], keepdims=0),
        node("Div", [f"{y}.max", "largest"], [f"{y}.share"]),
        node("Max", [f"{y}.share", "least"], [f"{y}.step"]),
        node("Div", [weight, f"{y}.step"], [f"{y}.steps"]),
        node("QuantizeLinear", [f"{y}.steps", "one", "zero"], [f"{y}.int8"]),
        node("DynamicQuantizeMatMul", [x, f"{y}.int8", f"{y}.step", "", bias], [y], domain="com.microsoft"),
    ]


def _serialised(model: onnx.ModelProto, tensors: Collection[str]) -> bytes:
    """Serialise without the exporter's long names, which would be most of the file."""
    names = {name: name for name in ("", INPUT, LOGITS, FEATURES, *tensors)}

    def short(name: str) -> str:
        return names.setdefault(name, str(len(names)))

    for initialiser in model.graph.initializer:
        initialiser.name = short(initialiser.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = list(map(short, node.input)), list(map(short, node.output))
        node.ClearField("name")
    return model.SerializeToString()
