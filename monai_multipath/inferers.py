"""MONAI inferers for training and for whole images. Both return logits, as MONAI's own do."""

from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer

from .core.options import Precision
from .core.settings import Settings
from .inference.devices import autocast, mixed_type, training_precision
from .inference.torch_backend import TorchBackend
from .networks.registry import heads_of, unwrapped
from .utils.errors import UserError

LEAST_PROBABILITY = 1e-7


def to_logits(maps: np.ndarray, classes: int) -> torch.Tensor:
    """Turn maps back into logits.

    Args:
        maps: class probabilities, then any depth map, as (channels, *size).
        classes: the number of classes, background included.

    Returns:
        ``float32`` logits that give those maps.
    """
    planes = torch.from_numpy(maps).float().clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return torch.cat([planes[:classes].log(), planes[classes:].logit()])


class AutocastInferer(Inferer):
    """Runs the network in mixed precision, on a CPU too, where MONAI's ``amp`` does nothing.

    Args:
        device: where the network is.
        precision: the number format.
    """

    def __init__(self, device: torch.device | str, precision: Precision = "auto") -> None:
        self.device, self.precision = torch.device(device), precision

    @property
    def needs_scaler(self) -> bool:
        """Whether gradients must be scaled, as in ``float16``."""
        return mixed_type(self.device, self.precision) == torch.float16

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the network on a batch.

        Args:
            inputs: as (batch, channels, *size). They are moved to the device.
            network: the network, or its wrapper for several processes.
            args: go to the network.
            kwargs: go to the network.

        Returns:
            ``float32`` logits or, under deep supervision, a list of them with the final ones first.
        """
        inputs = inputs.to(self.device, torch.float32)
        with autocast(self.device, training_precision(self.device, self.precision, inputs.ndim - 2)):
            outputs = network(inputs, *args, **kwargs)
        heads = [head.float().contiguous() for head in heads_of(outputs, inputs, network)]
        return heads if len(heads) > 1 else heads[0]


class TiledInferer(Inferer):
    """Runs the network on whole images with PyTorch, on the same tiles as a :class:`Predictor`.

    Args:
        settings: the model's.
        precision: the number format.
        tile: the side of a tile, halo included.
        flips: average over all mirror images.
    """

    def __init__(
        self, settings: Settings, precision: Precision = "auto", tile: int | None = None, flips: bool = False
    ) -> None:
        self.settings, self.precision, self.tile, self.flips = settings, precision, tile, flips
        self._backend: TorchBackend | None = None
        self._weights = torch.zeros(0)

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Run the network on each image of a batch.

        Args:
            inputs: prepared images, as (batch, channels, *size).
            network: is left as it is; a copy does the work.
            args: are not used.
            kwargs: are not used.

        Returns:
            ``float32`` logits at the images' size. With ``flips`` they are the logits of the mean maps.

        Raises:
            UserError: for a TorchScript network, whose stride and norms decide the tiles but cannot be seen.
        """
        if isinstance(network, torch.jit.ScriptModule):
            raise UserError("This inferer cannot run TorchScript; for MONAI Deploy, move model.ts out of the bundle.")
        backend = self._backend_for(unwrapped(network), inputs.device)
        logits = [
            to_logits(backend.maps(image), self.settings.classes)
            if self.flips
            else torch.from_numpy(backend.logits(image))
            for image in inputs.as_subclass(torch.Tensor).cpu().numpy()
        ]
        return torch.stack(logits).to(inputs.device)

    def _backend_for(self, network: torch.nn.Module, device: torch.device) -> TorchBackend:
        """A back end works on a copy of the weights, so it is replaced once training has changed them."""
        weights = torch.cat([tensor.detach().flatten().float() for tensor in network.state_dict().values()]).cpu()
        if self._backend is None or self._backend.network is not network or not torch.equal(weights, self._weights):
            self._backend = TorchBackend(network, self.settings, device, self.precision, self.tile, self.flips)
            self._weights = weights
        return self._backend
