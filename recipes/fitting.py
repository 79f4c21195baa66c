"""The training loop of the shipped models."""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from monai_multipath.inference.devices import autocast, choose_device
from monai_multipath.networks import MultiPathUNet
from monai_multipath.networks.hiera import pretrained_parameters
from monai_multipath.optimizers import ConvMuon

from .batches import Batch, Batches

WARM_UP_STEPS, AVERAGED_STEPS, STEPS_AN_AVERAGE, STEPS_A_CHECKPOINT = 100, 400, 8, 1000
BATCHES_FOR_NORMS, EAGER_STEPS = 24, 150
EASY_LOSS = 0.05  # Crops whose loss is lower get about the same weight.
# Shares of the learning rate. A high one wipes out SAM 2.1's features, and Muon would make the head noisy.
PRETRAINED_SHARE, HEAD_SHARE = 0.025, 0.2
PRETRAINED_FROM, PRETRAINED_WARM_UP_STEPS = 120, 300  # Until the new layers have learnt, their gradients are noise.


def smooth_head(network: MultiPathUNet) -> None:
    """Start a head of stride 4 as a smooth enlargement, or the maps would long show the grid of its windows."""
    profile = torch.tensor([0.25, 0.75, 1, 1, 0.75, 0.25])
    network.head.weight.data = 0.02 * torch.randn(*network.head.weight.shape[:2], 1, 1) * profile[:, None] * profile


def held_then_lowered(rate: float, steps: int) -> Callable[[int], float]:
    """Hold a learning rate for the first half of the steps, and then lower it to almost nothing."""
    return lambda step: rate * min(1, 2 * (1.01 - step / steps))


def divergence(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return each pixel's cross-entropy less its soft target's own entropy, so that a right answer costs nothing."""
    entropy = torch.special.entr(target.clamp(0, 1)) + torch.special.entr(1 - target.clamp(0, 1))
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none") - entropy


def rooted_mean(losses: torch.Tensor) -> torch.Tensor:
    """Average the square roots of the crops' losses.

    Crops that no eye could count would otherwise drown the plain and sparse ones, in which a single mistake matters.
    """
    return (losses + EASY_LOSS).sqrt().mean()


def fit(
    network: nn.Module,
    loss_of: Callable[[torch.Tensor, Batch], torch.Tensor],
    batches: Batches,
    rate: Callable[[int], float],
    steps: int,
    folder: Path,
    score: Callable[[nn.Module], dict[str, float]] = lambda _: {},
    compiled: bool = False,
) -> nn.Module:
    """Train up to step ``steps``, going on from the checkpoint in ``folder`` if there is one.

    Args:
        network: with the weights to start from.
        loss_of: takes the network's output and the batch.
        batches: one for each step.
        rate: gives a step's learning rate.
        steps: the number of steps in all.
        folder: gets ``checkpoint.pt``, and ``curve.jsonl`` with the loss and the scores.
        score: scores the averaged network at each checkpoint.
        compiled: on a GPU, spend a minute or two on ``torch.compile``.

    Returns:
        The moving average of the network, in evaluation mode.
    """
    device = choose_device(None)
    network.to(device, memory_format=torch.channels_last).train()
    averaging = get_ema_multi_avg_fn(1 - STEPS_AN_AVERAGE / AVERAGED_STEPS)
    average, optimizers = AveragedModel(network, multi_avg_fn=averaging, use_buffers=False).eval(), _optimizers(network)
    parts, parameters = {"network": network, "average": average} | optimizers, list(network.parameters())
    checkpoint, done, seconds = folder / "checkpoint.pt", 0, 0.0
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.is_file():
        state = torch.load(checkpoint, device, weights_only=True)
        done, seconds = state["step"], state["seconds"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    forward = torch.compile(network) if compiled and device.type == "cuda" else network

    def learn(batch: Batch) -> torch.Tensor:
        network.zero_grad()
        with autocast(device, "auto" if device.type == "cpu" else "bfloat16"):
            logits = forward(batch["image"].contiguous(memory_format=torch.channels_last))
        loss = loss_of(logits.float(), batch)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 2.0, foreach=True)
        for optimizer in optimizers.values():
            optimizer.step()
        return loss.detach()

    take_step = _Replayed(learn) if device.type == "cuda" else learn
    began, losses, recent = time.monotonic() - seconds, [], deque[torch.Tensor](maxlen=BATCHES_FOR_NORMS)
    for step, batch in zip(range(done + 1, steps + 1), batches.starting_at(done), strict=False):
        rising = min(1, step / WARM_UP_STEPS), min(1, max(0, step - PRETRAINED_FROM) / PRETRAINED_WARM_UP_STEPS)
        shares = {"kernels": rising[0], "head": HEAD_SHARE * rising[0], "pretrained": PRETRAINED_SHARE * rising[1]}
        for name, optimizer in optimizers.items():
            optimizer.param_groups[0]["lr"].fill_(shares[name] * rate(step))
        losses.append(take_step(batch))
        recent.append(batch["image"])
        if step % STEPS_AN_AVERAGE == 0:
            average.update_parameters(network)
        if step % STEPS_A_CHECKPOINT and step < steps:
            continue
        mean_loss = torch.stack(losses).mean()
        if not mean_loss.isfinite():
            raise FloatingPointError(f"The loss is not finite before step {step}.")
        update_bn(recent, average.module)
        progress = {"step": step, "seconds": round(time.monotonic() - began)}
        torch.save({name: part.state_dict() for name, part in parts.items()} | progress, folder / "partial.pt")
        (folder / "partial.pt").replace(checkpoint)
        with (folder / "curve.jsonl").open("a") as curve:
            print(json.dumps(progress | {"loss": round(mean_loss.item(), 4)} | score(average.module)), file=curve)
        losses.clear()
    return average.module


class _Replayed:
    """Records a step as a CUDA graph, and replays it. Launching its kernels one by one takes three times as long.

    The first steps run as usual, since the graph keeps the bias correction that Muon's Adam has when it is recorded.
    """

    def __init__(self, learn: Callable[[Batch], torch.Tensor]) -> None:
        self.learn, self.calls, self.stream, self.graph = learn, 0, torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> torch.Tensor:
        self.calls += 1
        if self.calls < EAGER_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                loss = self.learn(batch)
            torch.cuda.synchronize()
            return loss
        if self.calls == EAGER_STEPS:
            self.batch = {key: planes.clone() for key, planes in batch.items()}
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.loss = self.learn(self.batch)
        for key, planes in batch.items():
            self.batch[key].copy_(planes)
        self.graph.replay()
        return self.loss.clone()


def _optimizers(network: nn.Module) -> dict[str, torch.optim.Optimizer]:
    """SAM 2.1's layers were trained with Adam, and keep it."""
    pretrained, groups = pretrained_parameters(network), defaultdict(list)
    for name, parameter in network.named_parameters():
        is_head = name in ("head.weight", "head.bias")
        groups["pretrained" if name in pretrained else "head" if is_head else "kernels"].append(parameter)
    optimizers = {
        name: ConvMuon(group) if name == "kernels" else torch.optim.AdamW(group, betas=(0.9, 0.98), fused=True)
        for name, group in groups.items()
    }
    for optimizer in optimizers.values():  # A CUDA graph reads its rate from a tensor.
        optimizer.param_groups[0].update(lr=parameter.new_zeros(()), capturable=parameter.is_cuda)
    return optimizers
