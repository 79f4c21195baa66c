"""Muon (Jordan et al., 2024) for convolution kernels. In short runs it learns far more per step than Adam."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import Optimizer

# The authors' polynomial, which pushes every singular value towards 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
PAIRS_OF_ROUNDS = 2
ADAM_BETAS = (0.9, 0.98)
MIN_MUON_ROWS = 8


class ConvMuon(Optimizer):
    """Muon for convolution kernels, with Adam for biases, norms and layers of very few outputs.

    Each kernel is updated along its orthogonalised momentum. ``torch.optim.Muon`` accepts only matrices, and computes
    in bfloat16, which most CPUs emulate slowly. Kernels of one shape are updated together, so that a GPU runs a few
    large operations.

    Args:
        params: the parameters or parameter groups to optimise.
        lr: the learning rate of both methods.
        momentum: Muon's Nesterov momentum.
        weight_decay: decoupled weight decay, for the kernels only.
    """

    # PyTorch's wrappers only hide these methods from torch.compile, whose import would cost every run a second.
    add_param_group, zero_grad = inspect.unwrap(Optimizer.add_param_group), inspect.unwrap(Optimizer.zero_grad)
    state_dict, load_state_dict = inspect.unwrap(Optimizer.state_dict), inspect.unwrap(Optimizer.load_state_dict)

    def __init__(
        self, params: Iterable[torch.Tensor], lr: float = 7e-3, momentum: float = 0.9, weight_decay: float = 0.05
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the parameters from their gradients.

        Args:
            closure: evaluates the model again and returns the loss.

        Returns:
            The closure's result, if there is one.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            kernels: dict[torch.Size, list[torch.Tensor]] = defaultdict(list)
            others = []
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if parameter.ndim > 1 and len(parameter) >= MIN_MUON_ROWS:
                    kernels[parameter.shape].append(parameter)
                else:
                    others.append(parameter)
            if kernels:
                self._muon(list(kernels.values()), group)
            if others:
                self._adam(others, group["lr"])
        return loss

    def _muon(self, by_shape: list[list[Any]], group: dict[str, Any]) -> None:
        gradients = [torch.stack([kernel.grad for kernel in alike]).flatten(2) for alike in by_shape]
        velocities = []
        for alike, gradient in zip(by_shape, gradients, strict=True):
            if "velocity" not in self.state[alike[0]]:
                self.state[alike[0]]["velocity"] = torch.zeros_like(gradient)
            velocities.append(self.state[alike[0]]["velocity"])
        torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
        torch._foreach_lerp_(gradients, velocities, group["momentum"])
        steps: list[torch.Tensor] = []
        for alike, update in zip(by_shape, _orthogonalised(gradients), strict=True):
            # Match the kernels' strides, or the foreach operations fall back to one launch for each kernel.
            laid_out = update.new_empty_strided((len(alike), *alike[0].shape), (alike[0].numel(), *alike[0].stride()))
            # Steps of about Adam's size, so that one learning rate serves both.
            size = 0.2 * group["lr"] * max(update.shape[1:]) ** 0.5
            steps += torch.mul(update.view(laid_out.shape), size, out=laid_out).unbind()
        kernels = [kernel for alike in by_shape for kernel in alike]
        torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(kernels, steps)

    def _adam(self, parameters: list[Any], rate: float) -> None:
        """Apply Adam to the parameters as one vector, because they are many and tiny."""
        gradient = torch.cat([parameter.grad.flatten() for parameter in parameters])
        state = self.state[parameters[0]]
        mean, square = (state.setdefault(name, torch.zeros_like(gradient)) for name in ("mean", "square"))
        state["step"] = int(state.get("step", 0)) + 1  # Some stored checkpoints hold it as a tensor.
        first, second = (1 - beta ** state["step"] for beta in ADAM_BETAS)
        mean.lerp_(gradient, 1 - ADAM_BETAS[0])
        square.lerp_(gradient.square(), 1 - ADAM_BETAS[1])
        direction = mean / first / ((square / second).sqrt() + 1e-8)
        steps = direction.mul_(rate).split([parameter.numel() for parameter in parameters])
        shaped = [step.view(parameter.shape) for parameter, step in zip(parameters, steps, strict=True)]
        torch._foreach_sub_(parameters, shaped)


def _orthogonalised(stacks: list[torch.Tensor]) -> list[torch.Tensor]:
    """Run the Newton-Schulz iteration on stacks of matrices, batching those with the same shorter side."""
    tall = [stack.shape[1] > stack.shape[2] for stack in stacks]
    wide = [stack.mT if is_tall else stack for stack, is_tall in zip(stacks, tall, strict=True)]
    for side in {stack.shape[1] for stack in wide}:
        alike = [index for index, stack in enumerate(wide) if stack.shape[1] == side]
        for pair in range(PAIRS_OF_ROUNDS):
            factors = _two_rounds(torch.cat([wide[index] @ wide[index].mT for index in alike]), normalise=pair == 0)
            for index, factor in zip(alike, factors.split([len(wide[index]) for index in alike]), strict=True):
                wide[index] = factor @ wide[index]
    return [stack.mT if is_tall else stack for stack, is_tall in zip(wide, tall, strict=True)]


def _two_rounds(gram: torch.Tensor, normalise: bool) -> torch.Tensor:
    """Compute the left factor that two Newton-Schulz iterations apply to each matrix, from its small Gram matrix.

    More iterations from one Gram matrix would amplify rounding errors on devices that multiply in TF32.
    """
    a, b, c = NEWTON_SCHULZ

    def factor(gram: torch.Tensor) -> torch.Tensor:
        result = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        result.diagonal(dim1=1, dim2=2).add_(a)
        return result

    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).view(-1, 1, 1) + 1e-24 if normalise else None
    gram = gram if squared_norm is None else gram / squared_norm
    first = factor(gram)
    both = factor(first @ gram @ first) @ first
    return both if squared_norm is None else both * squared_norm.rsqrt()
