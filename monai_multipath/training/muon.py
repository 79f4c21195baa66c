"""Muon (Jordan et al., 2024) for convolution kernels. In short runs it learns far more per step than Adam."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import Optimizer

# The authors' polynomial, which pushes every singular value towards 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 4
ADAM_BETAS = (0.9, 0.98)
FEWEST_ROWS = 8


class ConvMuon(Optimizer):
    """Step along each kernel's orthogonalised momentum; biases, norms and the head use Adam.

    ``torch.optim.Muon`` takes matrices only, and computes in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(
        self, params: Iterable[torch.Tensor], lr: float = 7e-3, momentum: float = 0.9, weight_decay: float = 0.05
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels: dict[torch.Size, list[torch.Tensor]] = defaultdict(list)
            others = []
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if parameter.ndim > 1 and len(parameter) >= FEWEST_ROWS:
                    kernels[parameter.shape].append(parameter)
                else:
                    others.append(parameter)
            for alike in kernels.values():
                self._muon(alike, group)
            if others:
                self._adam(others, group["lr"])

    def _muon(self, kernels: list[Any], group: dict[str, Any]) -> None:
        gradient = torch.stack([kernel.grad for kernel in kernels]).flatten(2)
        velocity = self.state[kernels[0]].setdefault("velocity", torch.zeros_like(gradient))
        update = gradient.lerp_(velocity.lerp_(gradient, 1 - group["momentum"]), group["momentum"])
        tall = update.shape[1] > update.shape[2]
        update = update.mT if tall else update
        update = update / (torch.linalg.matrix_norm(update, keepdim=True) + 1e-12)
        a, b, c = NEWTON_SCHULZ
        for _ in range(ROUNDS):
            gram = update @ update.mT
            update = torch.baddbmm(update, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), update, beta=a)
        # Steps of about Adam's size, so that one learning rate serves both.
        size = 0.2 * group["lr"] * update.shape[2] ** 0.5
        for kernel, step in zip(kernels, update.mT if tall else update, strict=True):
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.reshape(kernel.shape), alpha=size)

    def _adam(self, parameters: list[Any], rate: float) -> None:
        """All of them as one vector, since they are many and tiny."""
        gradient = torch.cat([parameter.grad.flatten() for parameter in parameters])
        state = self.state[parameters[0]]
        mean, square = (state.setdefault(name, torch.zeros_like(gradient)) for name in ("mean", "square"))
        state["step"] = state.get("step", 0) + 1
        first, second = (1 - beta ** state["step"] for beta in ADAM_BETAS)
        mean.lerp_(gradient, 1 - ADAM_BETAS[0])
        square.lerp_(gradient.square(), 1 - ADAM_BETAS[1])
        steps = (mean / first / ((square / second).sqrt() + 1e-8)).split(
            [parameter.numel() for parameter in parameters]
        )
        for parameter, step in zip(parameters, steps, strict=True):
            parameter.sub_(step.view(parameter.shape), alpha=rate)
