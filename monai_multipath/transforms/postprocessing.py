"""From the network's output to maps on the input's grid, and from maps to instances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from ..inference.detections import PredictedPart
from ..inference.predictor import Predictor
from ..inference.probabilities import Probabilities
from ..inference.torch_backend import activate
from ..preprocessing.grid import place_of
from ..preprocessing.preparing import Prepared
from ..preprocessing.stacks import slices_first
from ..utils.errors import UserError
from .files import Item, pixels_of
from .preprocessing import IN_JOB, on_input_grid

# Half precision and a round trip through logits move a probability by less than this.
UNCHANGED = 5e-3


@dataclass(frozen=True, eq=False)
class _Prediction:
    """An image's maps on the working grids of its parts, and the same maps on the input's grid."""

    parts: Sequence[PredictedPart]
    restored: np.ndarray


def predicted_part(predictor: Predictor, prepared: Prepared, logits: torch.Tensor) -> PredictedPart:
    """Turn the network's output for one part of an image into maps, averaged over an ensemble.

    Args:
        predictor: holds the models. Any after the first are run here.
        prepared: the part.
        logits: the first model's outputs on the working grid, as (channels, *spatial).

    Returns:
        The part with its maps.
    """
    own = activate(logits.detach().as_subclass(torch.Tensor).float()[None], predictor.settings)[0]
    return PredictedPart(prepared, predictor.maps(prepared, own.half().cpu().numpy()))


def restore_prediction(parts: Sequence[PredictedPart], image: MetaTensor, classes: int) -> Item:
    """Put the maps of an image's parts together on the input's grid. What no part covers is background.

    Args:
        parts: all of the image's parts.
        image: one of the working images that ``ToWorkingGridd`` made of it.
        classes: the model's number of classes, background included.

    Returns:
        The input as ``image``, class logits as ``pred`` and any depth map as ``pred_depth``, all with the input's
        metadata. ``prediction`` holds what :func:`edited_parts` needs.
    """
    gathered = Probabilities(len(parts[0].maps))  # It takes the depth map for one more class.
    parts = list(gathered.of(parts))
    background = (1 - gathered.planes[: classes - 1].sum(axis=0, keepdims=True)).clip(0, 1)
    restored = np.concatenate([background, gathered.planes])
    arrays = {"image": parts[0].prepared.picture.pixels, "pred": np.log(restored[:classes] + np.finfo(np.float32).eps)}
    arrays |= {"pred_depth": restored[classes:].copy()} if len(restored) > classes else {}
    tensors = {key: on_input_grid(array, image) for key, array in arrays.items()}
    return tensors | {"prediction": _Prediction(parts, restored)}


def edited_parts(data: Item, classes: int) -> list[PredictedPart]:
    """Carry the changes that postprocessing made on the input's grid over to the working grid.

    Objects are separated on the working grid. Only changed pixels are resampled, so an unchanged ``pred`` gives exactly
    the ``Predictor``'s objects.

    Args:
        data: what :func:`restore_prediction` returned, after any transforms. ``pred`` holds logits, probabilities or
            class indices. Pixels that were removed from :class:`ToInstancesd`'s ``instances`` become background.
        classes: the model's number of classes, background included.

    Returns:
        The image's parts with their changed maps.

    Raises:
        UserError: if ``pred`` is no longer on the input's grid, or has another number of channels.
    """
    before, pred = data["prediction"], pixels_of(data["pred"], like=data["image"])
    if pred.shape[1:] != before.restored.shape[1:] or len(pred) not in (1, classes):
        raise UserError(
            f"The postprocessing leaves 'pred' with shape {tuple(data['pred'].shape)}; keep the image's size, with a "
            "channel for each class or one of class indices."
        )
    if len(pred) == 1:
        pred = np.concatenate([pred.round() == index for index in range(classes)])
    elif pred.min() < 0 or pred.max() > 1:
        pred = torch.from_numpy(pred).float().softmax(0).numpy()
    planes = [*pred, *(pixels_of(data["pred_depth"], like=data["image"]) if "pred_depth" in data else ())]
    if "instances" in data:
        removed = (data["segmentation"].labels > 0) & (pixels_of(data["instances"], like=data["image"])[0] == 0)
        planes = [np.where(removed, index == 0, plane) for index, plane in enumerate(planes)]
    changed = np.zeros(pred.shape[1:], bool)
    for plane, original in zip(planes, before.restored, strict=True):
        changed |= np.abs(plane - original) > UNCHANGED
    return [_with_changes(part, planes, changed) for part in before.parts]


def _with_changes(part: PredictedPart, planes: Sequence[np.ndarray], changed: np.ndarray) -> PredictedPart:
    prepared = part.prepared
    place, grid = place_of(prepared.grid, prepared.picture.shape, prepared.number), prepared.grid.alone()
    changed, *planes = (slices_first(plane, prepared.order) for plane in (changed, *planes))
    if not changed[place].any():
        return part
    resampled = np.stack([grid.to_working(plane[place]) for plane in planes]).astype(part.maps.dtype)
    return part._replace(maps=np.where(grid.to_working(changed[place]) > 0, resampled, part.maps))


class ToInputGridd(MapTransform):
    """Give a bundle's postprocessing the same item under MONAI Label or Deploy as it gets in a prediction job.

    It takes an item of a serving :class:`ToWorkingGridd` whose ``pred`` is the network's whole output, and runs the
    predictor on any later dishes or slices. ``image``, ``pred`` and ``pred_depth`` are then on the input's grid. In a
    job it does nothing.

    Args:
        predictor: the model.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__("pred")
        self.predictor = predictor

    def __call__(self, data: Item) -> Item:
        if IN_JOB in data:
            return data
        parts = [predicted_part(self.predictor, data["prepared"], data["pred"])]
        parts += [PredictedPart(prepared, self.predictor.maps(prepared)) for prepared in data["later_parts"]]
        return data | restore_prediction(parts, data["image"], self.predictor.settings.classes)


class ToInstancesd(Transform):
    """Turn the network's maps into instances, with the ``Predictor``'s own steps and thresholds.

    It adds ``instances``, a one-channel label image with the input's grid and metadata, and ``segmentation``, the
    measured objects as a ``Predictor`` returns them.

    In a bundle's postprocessing it can go anywhere in the list. In your own pipeline it takes an item of
    :class:`ToWorkingGridd` whose ``pred`` is the network's whole output, before any activation or ``Invertd``.

    Args:
        predictor: the model, and the options for counting and measuring.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def __call__(self, data: Item) -> Item:
        if "prediction" in data:
            parts = edited_parts(data, self.predictor.settings.classes)
        else:
            parts = [self._only_part(data["prepared"], data["pred"])]
        segmentation = self.predictor.gather(parts)[0]
        instances = on_input_grid(segmentation.labels[None].astype(np.int32), data["image"])
        return data | {"instances": instances, "segmentation": segmentation}

    def _only_part(self, prepared: Prepared, logits: torch.Tensor) -> PredictedPart:
        if prepared.number or not prepared.is_last:
            raise UserError("The image has several slices or dishes; use the bundle's inference.json or a Predictor.")
        expected = (self.predictor.settings.out_channels, *prepared.image.shape[1:])
        if logits.shape != expected:
            raise UserError(f"'pred' must be the network's output, of shape {expected}, not {tuple(logits.shape)}.")
        return predicted_part(self.predictor, prepared, logits)


class ToLabelMapd(ToInstancesd):
    """End a bundle's postprocessing with what MONAI Label and Deploy return: a label map in ``pred``.

    The map has no channel axis, and holds each object's id. If the item's ``instance_ids`` is false, as MONAI Label
    sets it by default, it holds each object's class index instead. ``result`` gets the ``count`` and the ``flags``. In
    a prediction job it does nothing.

    Args:
        predictor: the model, and the options for counting and measuring.
    """

    def __call__(self, data: Item) -> Item:
        if IN_JOB in data:
            return data
        data = super().__call__(data)
        found = data["segmentation"]
        ids = found.labels.astype(np.uint16 if found.count < 2**16 else np.uint32)  # PNG holds 16 bits at most.
        pred = on_input_grid((ids if data.get("instance_ids", True) else found.classes)[None], data["image"])[0]
        return data | {"pred": pred, "result": {"count": found.count, "flags": found.flags}}
