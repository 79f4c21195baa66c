"""The loss: a MONAI overlap loss, cross-entropy and, for separating objects, the depth map's error."""

import torch
from torch import nn
from torch.nn import functional as F

CERTAIN_LOGIT = 30


class SegmentationLoss(nn.Module):
    """Takes the network's logits and the targets of ``MakeTargetsd``. Pixels of weight 0 have no effect.

    Args:
        classes: how many of the logits are classes, background included.
        overlap: a loss of logits and one-hot targets, such as ``DiceLoss(softmax=True)``.
        overlap_weight: 2 with MONAI's ``TverskyLoss`` gives the paper's sum over two classes.
        depth_weight: of the depth map's cross-entropy.
    """

    def __init__(
        self, classes: int, overlap: nn.Module, overlap_weight: float = 1.0, depth_weight: float = 3.0
    ) -> None:
        super().__init__()
        self.classes, self.overlap, self.overlap_weight, self.depth_weight = (
            classes,
            overlap,
            overlap_weight,
            depth_weight,
        )

    def forward(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        foreground, weight = targets[:, : self.classes - 1], targets[:, -1]
        shares = torch.cat([(1 - foreground.sum(1, keepdim=True)).clamp(min=0), foreground], 1)
        class_logits = torch.where(weight[:, None] > 0, logits[:, : self.classes], CERTAIN_LOGIT * shares)
        per_pixel = F.cross_entropy(class_logits, shares, reduction="none")
        if logits.shape[1] > self.classes:
            depth_error = F.binary_cross_entropy_with_logits(logits[:, -1], targets[:, -2], reduction="none")
            per_pixel = per_pixel + self.depth_weight * depth_error
        return self.overlap_weight * self.overlap(class_logits, shares) + (weight * per_pixel).mean()
