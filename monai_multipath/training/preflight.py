"""Refusing, before the first step, a config whose saved model would not be the one that it trains."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.networks import eval_mode
from torch import nn

from ..inference.model import make_network
from ..inference.pipeline import preprocess
from ..networks.registry import heads_of, unwrapped
from ..transforms.files import picture_of
from ..utils.errors import UserError
from .loader import CropLoader
from .plan import Plan

TOLERANCE = 1e-3


def check_before_training(plan: Plan, trainer: Any, evaluator: Any, stateful: Mapping[str, Any]) -> None:
    """Try a config's parts before the first step.

    Args:
        plan: the run's plan.
        trainer: the config's trainer.
        evaluator: its evaluator.
        stateful: the handlers and schedulers whose state goes into the checkpoint, by name.

    Raises:
        UserError: if the parts do not fit together, or would not survive saving.
    """
    network = unwrapped(trainer.network)
    if unwrapped(evaluator.network) is not network:
        raise UserError("The trainer and the evaluator have different networks; give both '@network'.")
    own = set(network.parameters())
    if not any(parameter in own for group in trainer.optimizer.param_groups for parameter in group["params"]):
        raise UserError("The optimizer has none of the trained network's parameters; give it '$@network.parameters()'.")
    if plan.hyperparameters.simulated_share and not isinstance(trainer.data_loader, CropLoader):
        raise UserError("Only our loader mixes in simulated images; with another, set simulated_share to 0.")
    _check_network(plan, network)
    _check_preprocessing(plan, evaluator)
    for name, part in stateful.items():
        _check_state(name, part.state_dict())


def _check_network(plan: Plan, network: nn.Module) -> None:
    """Build the network as loading will, and compare the two."""
    settings = plan.settings
    small = [min(side, 2 * settings.size_multiple) for side in settings.crop]
    shape = (1, settings.channels, *(settings.crop if settings.takes_one_size else small))
    image = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(plan.device)
    with torch.random.fork_rng([]):
        rebuilt = make_network(settings.network, trust=True).to(plan.device)
    problem = f"The trained network could not be loaded again as the {settings.network.name} that its config describes"
    try:
        rebuilt.load_state_dict(network.state_dict())
        with eval_mode(network, rebuilt):
            trained, loaded = (heads_of(each(image), image, each)[0] for each in (network, rebuilt))
    except RuntimeError as error:
        raise UserError(f"{problem} ({' '.join(str(error).split())[:200]}); define it in network_def.") from error
    if trained.shape[1] != settings.out_channels:
        raise UserError(f"The network has {trained.shape[1]} outputs, and this data needs {settings.out_channels}.")
    if not torch.allclose(trained, loaded, atol=TOLERANCE * (1 + float(trained.abs().max()))):
        raise UserError(f"{problem}, which gives other outputs; define it in network_def.")


def _check_preprocessing(plan: Plan, evaluator: Any) -> None:
    """Prepare one validation image as the config does and as the saved model will, and compare the two."""
    dataset = evaluator.data_loader.dataset
    item, validated = dataset.data[0], dataset[0]
    if not {"prepared", "truth", "weight"} <= set(validated):
        raise UserError("validate::preprocessing must keep ReadImaged, ReadTruthd, ToWorkingGridd and MakeTargetsd.")
    settings = plan.settings
    if settings == plan.grid_settings and not settings.transforms_before:
        expected = validated["prepared"].image
    else:
        picture = picture_of(dataset.transform.transforms[0](dict(item))["image"])
        expected = preprocess(picture, settings).image
    found = np.asarray(validated["image"])
    reach = TOLERANCE * max(float(np.ptp(expected)), 1e-6)
    if found.shape != expected.shape or not np.allclose(found, expected, rtol=TOLERANCE, atol=reach):
        raise UserError(
            "The validation set's transform does more to an image than the saved model would; list each step in "
            "validate::preprocessing::transforms."
        )


def _check_state(name: str, state: Any) -> None:
    buffer = io.BytesIO()
    try:
        torch.save(state, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except Exception as error:  # Pickling fails in many ways.
        raise UserError(f"The state of {name} is more than tensors and plain values, so it cannot be saved.") from error
