"""Adapt a trained network's weights to other input channels, other outputs or three spatial axes."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .presets import resolve_pathways, stem_stride_of
from .registry import build_network

Weights = dict[str, torch.Tensor]


def adapt_inputs(weights: Weights, name: str, args: Mapping[str, Any], in_channels: int) -> Weights:
    """Adapt the first layers, so that the network sees the new channels' mean as it saw a grey image.

    Args:
        weights: the trained state dict.
        name: the trained network's class, as :func:`~.registry.build_network` takes it.
        args: its arguments.
        in_channels: the new number of input channels.

    Returns:
        The adapted state dict. A norm of the input keeps its old shape, so :func:`load_fitting` skips it.
    """
    if args.get("in_channels") == in_channels:
        return weights
    return weights | {
        key: (weights[key].sum(axis, keepdim=True) / in_channels).repeat_interleave(in_channels, axis)
        for key, axis in _channel_axes(name, args, "in_channels").items()
        if weights[key].ndim > 1
    }


def adapt_outputs(
    weights: Weights, name: str, args: Mapping[str, Any], mix: torch.Tensor, shift: torch.Tensor
) -> Weights:
    """Adapt the heads, so that the new logits are ``mix @ logits + shift``.

    Args:
        weights: the trained state dict.
        name: the trained network's class.
        args: its arguments.
        mix: of shape (new outputs, old outputs).
        shift: of shape (new outputs,).

    Returns:
        The adapted state dict.
    """
    adapted = dict(weights)
    for key, axis in _channel_axes(name, args, "out_channels").items():
        mixed = (weights[key].movedim(axis, -1) @ mix.T).movedim(-1, axis)
        adapted[key] = mixed + shift if key.endswith("bias") else mixed
    return adapted


def shared_foreground(old_outputs: int, old_classes: int, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Define class logits that keep the background and divide the old foreground equally among the new classes.

    Args:
        old_outputs: the trained network's number of outputs, of which the class logits come first.
        old_classes: its number of classes, background included.
        classes: the new number. 1 gives a single foreground logit, for a sigmoid.

    Returns:
        The ``mix`` and ``shift`` of :func:`adapt_outputs`.
    """
    mix, shift = torch.zeros(max(2, classes), old_outputs), torch.zeros(max(2, classes))
    mix[0, 0], mix[1:, 1:old_classes] = 1, 1 / (old_classes - 1)
    shift[1:] = math.log((old_classes - 1) / (len(mix) - 1))
    return (mix, shift) if classes > 1 else (mix[1:] - mix[:1], shift[1:])


def inflate_args(args: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the 3D ``MultiPathUNet`` that a 2D one's weights can start. It does not pool along the last axis.

    Args:
        args: the 2D network's arguments.

    Returns:
        The 3D network's arguments, as plain values.
    """
    given = args.get("pathways", "paper")
    pathways = [
        [[*window, 1], list(widths), "hiera" if is_hiera else "convolutions"]
        for window, widths, is_hiera in resolve_pathways(given, 2)
    ]
    stride = stem_stride_of(given, args.get("stem_stride"), 2)
    return {**args, "spatial_dims": 3, "pathways": pathways, "stem_stride": [*stride, 1]}


def load_fitting(network: nn.Module, weights: Mapping[str, torch.Tensor]) -> None:
    """Load the weights that fit a network, and leave its other layers as they are.

    A 2D kernel fills the middle slice of a 3D one and the other slices are zeroed. A network from
    :func:`inflate_args` therefore starts by computing the 2D network's logits for each slice.

    Args:
        network: is changed in place.
        weights: a whole or partial state dict.
    """
    state = network.state_dict()
    for key, own in state.items():
        given = weights.get(key, weights.get(key.replace(".per_slice.", "."), own))
        if given.shape == own.shape:
            state[key] = given
        elif (given.ndim, given.shape) == (4, own.shape[:-1]):
            state[key] = torch.zeros_like(own)
            state[key][..., own.shape[-1] // 2] = given
    network.load_state_dict(state)


def _channel_axes(name: str, args: Mapping[str, Any], argument: str) -> dict[str, int]:
    """Find the weights with an axis for the inputs or outputs, in any network: they grow when there is one more."""
    size = args.get(argument)
    if not isinstance(size, int):
        return {}
    with torch.random.fork_rng([]):
        own, wider = (build_network(name, {**args, argument: n}, trust=True).state_dict() for n in (size, size + 1))
    axes = {}
    for key, weight in own.items():
        growth = [new - old for new, old in zip(wider[key].shape, weight.shape, strict=True)]
        if sum(growth) == 1 and weight.shape[growth.index(1)] == size:
            axes[key] = growth.index(1)
    return axes
