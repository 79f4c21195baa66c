"""The training loop of the cell and nucleus models."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from monai_multipath.networks.hiera import pretrained_parameters
from monai_multipath.optimizers import ConvMuon

Batch = Mapping[str, torch.Tensor]
WARM_UP_STEPS, AVERAGED_STEPS, STEPS_AN_AVERAGE, STEPS_A_CHECKPOINT = 60, 200, 4, 100
# Shares of the learning rate. A high one wipes out SAM 2.1's features, and Muon would make the head noisy.
PRETRAINED_SHARE, HEAD_SHARE = 0.016, 0.2
PRETRAINED_FROM, PRETRAINED_WARM_UP_STEPS = 120, 300  # Until the new layers have learnt, their gradients are noise.


def fit(
    network: nn.Module,
    loss_of: Callable[[torch.Tensor, Batch], torch.Tensor],
    batches: Callable[[int], Iterable[Batch]],
    rate: Callable[[int], float],
    steps: int,
    folder: Path,
    score: Callable[[nn.Module], dict[str, float]] = lambda _: {},
    score_every: int = 500,
    fixed_norms: bool = False,
) -> nn.Module:
    """Train up to step ``steps``, going on from the checkpoint in ``folder`` if there is one.

    Args:
        network: with the weights to start from.
        loss_of: takes the network's output and the batch.
        batches: gives the batches from a step's number on.
        rate: gives a step's learning rate.
        steps: the number of steps in all.
        folder: gets ``checkpoint.pt``, and ``curve.jsonl`` with the loss and the scores.
        score: scores the averaged network.
        score_every: steps between two scores.
        fixed_norms: batch norms keep their statistics, as they will in prediction.

    Returns:
        The moving average of the network, in evaluation mode.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    is_half = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    network.to(device, memory_format=torch.channels_last).train()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train(not fixed_norms).momentum = 0.02
    pretrained = pretrained_parameters(network).values()
    averaging = get_ema_multi_avg_fn(1 - STEPS_AN_AVERAGE / AVERAGED_STEPS)
    average, optimizers = AveragedModel(network, multi_avg_fn=averaging, use_buffers=False).eval(), _optimizers(network)
    parts = {"network": network, "average": average} | optimizers
    checkpoint, done, seconds = folder / "checkpoint.pt", 0, 0.0
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.is_file():
        state = torch.load(checkpoint, device, weights_only=True)
        done, seconds = state["step"], state["seconds"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    began, losses = time.process_time() - seconds, []
    for step, batch in zip(range(done + 1, steps + 1), batches(done), strict=False):
        batch = {key: planes.to(device) for key, planes in batch.items()}
        for parameter in pretrained:
            parameter.requires_grad_(step > PRETRAINED_FROM)
        with torch.autocast(device.type, torch.bfloat16, is_half):
            logits = network(batch["image"].contiguous(memory_format=torch.channels_last))
        loss = loss_of(logits.float(), batch)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, error_if_nonfinite=True, foreach=True)
        rising = min(1, step / WARM_UP_STEPS), min(1, max(0, step - PRETRAINED_FROM) / PRETRAINED_WARM_UP_STEPS)
        shares = {"kernels": rising[0], "head": HEAD_SHARE * rising[0], "pretrained": PRETRAINED_SHARE * rising[1]}
        for name, optimizer in optimizers.items():
            optimizer.param_groups[0]["lr"] = shares[name] * rate(step)
            optimizer.step()
        if step % STEPS_AN_AVERAGE == 0:
            average.update_parameters(network)
        losses.append(loss.detach())
        if step % STEPS_A_CHECKPOINT and step < steps:
            continue
        progress = {"step": step, "seconds": round(time.process_time() - began)}
        torch.save({name: part.state_dict() for name, part in parts.items()} | progress, folder / "partial.pt")
        (folder / "partial.pt").replace(checkpoint)
        scores = score(average.module) if step % score_every == 0 or step == steps else {}
        with (folder / "curve.jsonl").open("a") as curve:
            print(json.dumps(progress | {"loss": round(torch.stack(losses).mean().item(), 4)} | scores), file=curve)
        losses.clear()
    return average.module


def _optimizers(network: nn.Module) -> dict[str, torch.optim.Optimizer]:
    """Muon on a transformer's layers would cost as much as the rest of the step, so they use Adam."""
    pretrained, groups = pretrained_parameters(network), defaultdict(list)
    for name, parameter in network.named_parameters():
        is_head = name in ("head.weight", "head.bias")
        groups["pretrained" if name in pretrained else "head" if is_head else "kernels"].append(parameter)
    return {
        name: ConvMuon(group) if name == "kernels" else torch.optim.AdamW(group, betas=(0.9, 0.98), fused=True)
        for name, group in groups.items()
    }
