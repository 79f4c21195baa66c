"""One device for each pathway, as the paper's discussion proposes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from .multipath_unet import MultiPathUNet


def place_pathways(network: MultiPathUNet, devices: Sequence[str | torch.device]) -> MultiPathUNet:
    """Move each pathway to its device, in place. The interconnection, the head and the logits use the first.

    Skips stay on their pathway's device; only the input, the bottom features and the decoders' outputs travel.
    """
    if len(devices) != len(network.encoders):
        raise ValueError(f"Give one device for each of the {len(network.encoders)} pathways, not {len(devices)}.")
    for encoder, decoder, device in zip(network.encoders, network.decoders, devices, strict=True):
        _pin(encoder, device)
        _pin(decoder, device)
        decoder.register_forward_hook(partial(_send_output, device=devices[0]))
    _pin(network.interconnection, devices[0])
    network.head.to(devices[0])
    return network


def _pin(module: nn.Module, device: str | torch.device) -> None:
    module.to(device)
    module.register_forward_pre_hook(partial(_fetch_inputs, device=device))


def _fetch_inputs(_: nn.Module, inputs: tuple[Any, ...], device: str | torch.device) -> tuple[Any, ...]:
    return tuple([t.to(device) for t in given] if isinstance(given, list) else given.to(device) for given in inputs)


def _send_output(_: nn.Module, __: Any, output: torch.Tensor, device: str | torch.device) -> torch.Tensor:
    return output.to(device)
