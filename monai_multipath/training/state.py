"""How far a run has come: what, beside the network and the optimiser, resuming needs."""

from dataclasses import dataclass, field

import torch


@dataclass
class RunState:
    epoch: int = 0
    """Completed epochs."""
    seconds: float = 0
    progress: float = 0
    """From 0 to 1."""
    finished: bool = False
    lowest_loss: float = float("inf")
    epochs_without_lower_loss: int = 0
    validation_seconds: float = 0
    validated_at: float = 0
    best_epoch: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
