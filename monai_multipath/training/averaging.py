"""Averaging a fine-tuned network with its parent, as WiSE-FT does (Wortsman et al., CVPR 2022)."""

import torch
from torch import nn

from ..core.options import TrainOptions
from ..datasets.truth import load_truth
from ..handlers.validation import weights_of
from ..inference.model import Model, load_model
from ..inference.predictor import Predictor
from ..metrics.scores import Score, score_image, summarise
from ..networks.registry import copy_network
from ..utils.errors import UserError
from ..utils.terminal import say
from .network import inherited_weights
from .plan import Plan

MOST_IMAGES = 20
LEAST_LEAD = 0.01  # In the selection metric. A network can gain less than this just by knowing its training images.


def average_with_parent(network: nn.Module, plan: Plan, options: TrainOptions) -> dict[str, torch.Tensor] | None:
    """Take the mean of a fine-tuned network's weights and its parent's, unless that scores clearly worse.

    On images that the parent nearly masters, a few more make a network forget more than it learns. One or two
    validation images cannot show that, so training images fill their number up. Those favour the fine-tuned weights.

    Args:
        network: the fine-tuned network, which is not changed.
        plan: the run's, for its settings, images and selection metric.
        options: the run's, for the parent, the device and ``trust``.

    Returns:
        The mean weights, or ``None`` if the network is better as it is, or is of another shape than its parent.
    """
    assert options.from_model
    settings, weights = plan.settings, weights_of(network)
    try:
        start = inherited_weights(load_model(options.from_model, options.trust), settings)
    except UserError as error:
        say(f"The weights cannot be averaged with those of {options.from_model}. {error}")
        return None
    if any(name not in start or start[name].shape != value.shape for name, value in weights.items()):
        return None
    mean = {name: (start[name] + value) / 2 if value.is_floating_point() else value for name, value in weights.items()}
    averaged = copy_network(network)
    averaged.load_state_dict(mean)
    predictors = [Predictor(Model(settings, each), device=options.device) for each in (network, averaged)]
    scores: list[list[Score]] = [[], []]
    for case in [*plan.split.held_out, *plan.split.kept][:MOST_IMAGES]:
        prepared = predictors[0].prepare(case.image, case.name)
        truth = load_truth(case, prepared.picture, settings.labels, settings.class_values)
        for predictor, own in zip(predictors, scores, strict=True):
            own.append(score_image(predictor.objects(predictor.maps(prepared), prepared), truth, settings.classes)[0])
    tuned, halfway = (
        sum(weight * (figures[name] or 0) for name, weight in plan.score_weights.items())
        for figures in map(summarise, scores)
    )
    return mean if tuned <= halfway + LEAST_LEAD else None
