"""The default loss for class logits, and a wrapper that adds the depth map's loss to any such loss."""

from collections.abc import Callable, Mapping, Sequence

import torch
from monai.losses import DeepSupervisionLoss
from torch import nn
from torch.nn import functional as F

CONFIDENT_LOGIT = 30
# The class term is averaged over at least this many pixels, so that a nearly empty batch cannot dominate it.
MIN_OBJECT_PIXELS = 100


def one_hot(label: torch.Tensor, classes: int) -> torch.Tensor:
    """One-hot encode class indices, without reading them back from the device.

    Args:
        label: of shape (batch, 1, *spatial).
        classes: the number of classes, background included.

    Returns:
        A float tensor of shape (batch, classes, *spatial).
    """
    return torch.cat([label == index for index in range(classes)], 1).float()


def known_only(logits: torch.Tensor, label: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Hide unlabelled pixels from losses and metrics, by making the prediction there confident and correct.

    Args:
        logits: of shape (batch, classes, *spatial).
        label: class indices, in one channel.
        weight: 0 where the ground truth is unknown, in one channel.

    Returns:
        The logits with those pixels replaced.
    """
    return torch.where(weight > 0, logits, CONFIDENT_LOGIT * one_hot(label, logits.shape[1]))


def _as_one_class(logits: torch.Tensor) -> torch.Tensor:
    """Reduce class logits to two: the background, and all foreground classes together."""
    return torch.cat([logits[:, :1], logits[:, 1:].logsumexp(1, keepdim=True)], 1)


class SegmentationLoss(nn.Module):
    """An overlap loss plus cross-entropy, for class logits and class indices.

    When instances of several classes are separated, both terms see only foreground and background, so detection trains
    as in a single-class model. A second cross-entropy, among the foreground classes, is averaged over object pixels.

    Args:
        overlap: a loss of logits and one-hot targets, such as ``DiceLoss(softmax=True)``.
        overlap_weight: its weight. With MONAI's ``TverskyLoss``, the number of classes gives the paper's sum over
            classes.
        class_weight: the weight of the second cross-entropy.
    """

    def __init__(self, overlap: nn.Module, overlap_weight: float = 1.0, class_weight: float = 0.5) -> None:
        super().__init__()
        self.overlap, self.overlap_weight, self.class_weight = overlap, overlap_weight, class_weight

    def forward(
        self,
        logits: torch.Tensor,
        label: torch.Tensor,
        coverage: torch.Tensor | None = None,
        weight: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Compute the loss.

        Args:
            logits: of shape (batch, classes, *spatial).
            label: class indices, in one channel.
            coverage: soft targets that replace ``label``: the share of each pixel that each foreground class covers.
            weight: of each pixel's cross-entropy, in one channel.

        Returns:
            A scalar.
        """
        if coverage is not None and coverage.shape[1] == logits.shape[1]:  # An extra channel: unclassified objects.
            known = coverage[:, :-1] if weight is None else weight * coverage[:, :-1]
            among = -(known * logits[:, 1:].log_softmax(1)).sum() / known.sum().clamp(min=MIN_OBJECT_PIXELS)
            objects = self.forward(_as_one_class(logits), label.clamp(max=1), coverage.sum(1, keepdim=True), weight)
            return objects + self.class_weight * among
        if coverage is None:
            shares = one_hot(label, logits.shape[1])
        else:
            shares = torch.cat([(1 - coverage.sum(1, keepdim=True)).clamp(min=0), coverage], 1)
        per_pixel = F.cross_entropy(logits, shares, reduction="none")
        per_pixel = per_pixel if weight is None else weight[:, 0] * per_pixel
        return self.overlap_weight * self.overlap(logits, shares) + per_pixel.mean()


class ObjectLoss(nn.Module):
    """Apply any loss to the class logits and add the depth map's loss, so that the model still separates objects.

    Args:
        loss: a loss of class logits and class indices, such as ``DiceCELoss(softmax=True, to_onehot_y=True)``.
        classes: the number of class logits, background included.
        depth_weight: the weight of the depth map's binary cross-entropy.
    """

    def __init__(self, loss: Callable[..., torch.Tensor], classes: int, depth_weight: float = 3.0) -> None:
        super().__init__()
        self.heads = loss if isinstance(loss, DeepSupervisionLoss) else DeepSupervisionLoss(loss)  # type: ignore[arg-type]
        self.classes, self.depth_weight = classes, depth_weight

    def forward(
        self, outputs: torch.Tensor | Sequence[torch.Tensor], targets: Mapping[str, torch.Tensor]
    ) -> torch.Tensor:
        """Compute the loss.

        Args:
            outputs: the network's outputs or, under deep supervision, a list of them with the final ones first.
            targets: the entries that ``MakeTargetsd`` adds, by key.

        Returns:
            A scalar.
        """
        if isinstance(outputs, torch.Tensor):
            return self._one_head(outputs, targets)
        weights = self.heads.get_weights(len(outputs))
        losses = [weight * self._one_head(head, targets) for weight, head in zip(weights, outputs, strict=True)]
        return torch.stack(losses).sum() / sum(weights)

    def _one_head(self, logits: torch.Tensor, targets: Mapping[str, torch.Tensor]) -> torch.Tensor:
        label, weight, loss = targets["label"], targets["weight"], self.heads.loss
        if logits.shape[2:] != label.shape[2:]:
            logits = F.interpolate(logits, label.shape[2:], mode="bilinear" if label.ndim == 4 else "trilinear")
        class_logits = known_only(logits[:, : self.classes], label, weight)
        if isinstance(loss, SegmentationLoss):
            total = loss(class_logits, label, targets["coverage"], weight)
        else:
            if "coverage" in targets and targets["coverage"].shape[1] == self.classes:
                class_logits = _accept_any_class(class_logits, targets["coverage"])
            # PyTorch's own loss wants whole numbers without a channel axis.
            total = loss(class_logits, label[:, 0].long() if isinstance(loss, nn.CrossEntropyLoss) else label).mean()
        if "depth" in targets:
            depth = logits[:, self.classes : self.classes + 1]
            total = total + self.depth_weight * F.binary_cross_entropy_with_logits(depth, targets["depth"], weight)
        return total


def _accept_any_class(logits: torch.Tensor, coverage: torch.Tensor) -> torch.Tensor:
    """On unclassified objects, whose label is 1, give class 1 the summed probability of all foreground classes."""
    has_no_class = coverage[:, -1:] > coverage[:, :-1].amax(1, keepdim=True)
    joined = _as_one_class(logits)
    others = (joined.detach().amin(1, keepdim=True) - CONFIDENT_LOGIT).expand_as(logits[:, 2:])
    return torch.where(has_no_class, torch.cat([joined, others], 1), logits)
