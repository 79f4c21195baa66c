"""The network's input and its targets, on the working grid."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from monai.utils import ensure_tuple
from torch.utils.data._utils.collate import default_collate_fn_map

from ..core.options import PredictorOptions
from ..core.settings import Settings
from ..datasets.cases import Case
from ..datasets.truth import Truth
from ..inference.pipeline import prepare_parts, preprocess
from ..io.annotations.masks import UNKNOWN, UNRESOLVED
from ..io.images.files import ImageSource
from ..io.images.picture import ball_size
from ..postprocessing.depth import depth_and_weight
from ..preprocessing.preparing import Prepared
from .files import Item, picture_of

PIXEL_TARGETS = ("coverage", "depth", "weight")
"""The keys that go with ``label``, pixel for pixel."""
LARGE_BOX = 0.065  # Of the image's longer side.
SPOTS_PER_IMAGE = 2000
USUAL_DIAMETER = 16


def _as_list(batch: list[Any], **_: Any) -> list[Any]:
    return batch


# PyTorch's own way to let any loader batch the records that go with an image.
default_collate_fn_map.update(dict.fromkeys((Case, ImageSource, Prepared, Truth), _as_list))


class ToWorkingGridd(Transform):
    """Give ``image`` a model's channels, brightness and scale, and run the transforms that the model carries.

    It adds ``prepared``, which holds the image as it was read and the way back to it. If the item has a ``predictor``,
    as a ``JobLoader``'s items do, the image's scale is found, and there is an item for each of its parts.

    Args:
        settings: the model's.
        channel: use only this channel of each image, or these two, counted from 1.
    """

    def __init__(self, settings: Settings, channel: int | Sequence[int] | None = None) -> None:
        self.settings, self.channels = settings, list(ensure_tuple(channel)) if channel else None

    def __call__(self, data: Item) -> Item | list[Item]:
        name, picture, predictor = data.get("name", "the image"), picture_of(data["image"]), data.get("predictor")
        meta = {"filename_or_obj": getattr(data["image"], "meta", {}).get("filename_or_obj", name)}

        def item_of(prepared: Prepared) -> Item:
            image = MetaTensor(torch.from_numpy(prepared.image.astype(np.float32)), meta=meta)
            return data | {"image": image, "prepared": prepared}

        if predictor is None:
            return item_of(preprocess(picture, self.settings, self.channels, name))
        options = PredictorOptions(**predictor.values(PredictorOptions) | {"channel": self.channels})
        return list(map(item_of, prepare_parts(picture, self.settings, options, name, predictor.scale_finder)))


def make_targets(
    labels: np.ndarray,
    classes: np.ndarray | None,
    class_count: int,
    object_diameter: float | None,
    zoom: np.ndarray,
    resample: Callable[[np.ndarray], np.ndarray] = lambda plane: plane,
) -> dict[str, torch.Tensor]:
    """Draw what a network is trained on, as described under :class:`MakeTargetsd`.

    Args:
        labels: each object's id, or ``UNKNOWN`` or ``UNRESOLVED``.
        classes: each pixel's class, with 0 on an object whose class is not known. ``None`` says that of all.
        class_count: background included.
        object_diameter: of the usual object on the working grid. Without it there is no depth map.
        zoom: working pixels for each of those of ``labels``.
        resample: brings a plane to the working grid.

    Returns:
        ``label``, ``coverage``, ``weight`` and perhaps ``depth``, each with a channel axis, on the working grid.
    """
    classes = np.zeros(labels.shape, np.uint8) if classes is None else classes
    has_no_class = ((labels > 0) | (labels == UNRESOLVED)) & (classes == 0)
    kinds = class_count - 1 + bool(class_count > 2 and object_diameter)
    classes = np.where(has_no_class, kinds, classes)
    planes = {"coverage": [classes == index for index in range(1, kinds + 1)]}
    weight = np.ones(labels.shape, np.float32)
    if object_diameter:
        typical = ball_size(object_diameter, labels.ndim) / zoom.prod()
        depth, weight = depth_and_weight(labels.clip(0), typical, tuple(zoom))
        planes["depth"] = [depth]
    planes["weight"] = [weight * (labels != UNKNOWN)]
    # Rounded as the cache stores them, so that a crop is the same whether it comes from there or not.
    targets = {
        key: torch.from_numpy(np.stack([resample(plane).astype(np.float16) for plane in each])).float()
        for key, each in planes.items()
    }
    most, index = targets["coverage"].max(0, keepdim=True)
    if kinds == class_count:  # Here the label of an object without a class is 1, and the loss sees to the rest.
        most, index = targets["coverage"].sum(0, keepdim=True), index % (kinds - 1)
    return targets | {"label": (index + 1.0) * (most > 1 - targets["coverage"].sum(0))}


class MakeTargetsd(Transform):
    """Draw the item's ``truth`` at full resolution and bring it to the working grid.

    It adds ``label``, each pixel's class index as in MONAI; ``coverage``, the share of the pixel that each foreground
    class covers; ``depth``, the depth map; ``weight``, which is high for small objects and 0 where the truth is
    unknown; and ``spots``, places on objects to centre crops on. Where objects of several classes are
    separated, ``coverage`` ends with one more channel, for objects whose class is not known.

    Args:
        classes: their number, background included.
        separate: add the depth map that separates objects.
        object_diameter: of the usual object on the working grid, which gets weight 1.
        hard: let each pixel belong wholly to one class, as the paper does.
    """

    def __init__(
        self, classes: int, separate: bool = True, object_diameter: float | None = None, hard: bool = False
    ) -> None:
        self.classes, self.hard = classes, hard
        self.object_diameter = (object_diameter or USUAL_DIAMETER) if separate else None

    def __call__(self, data: Item) -> Item:
        truth, grid = data["truth"], data["prepared"].grid
        classes = truth.class_map()
        if self.classes > 2 and truth.classes is None:
            classes = None
        labels = truth.labels if truth.boxes is None else _doubt_large_boxes(truth.labels, truth.boxes)
        targets = make_targets(labels, classes, self.classes, self.object_diameter, grid.zoom, grid.to_working)
        if self.hard:
            kind = (targets["coverage"].argmax(0, keepdim=True) + 1) * (targets["label"] > 0)
            targets["coverage"] = torch.cat([kind == index + 1 for index in range(len(targets["coverage"]))]).float()
        return data | targets | {"spots": _spots(targets["label"][0].numpy(), targets["weight"][0].numpy())}


def _doubt_large_boxes(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Large objects are seldom discs, so the rest of such a box is not taught as background."""
    labels = labels.copy()
    for left, top, right, bottom in boxes.clip(0).astype(int):
        if min(right - left, bottom - top) > LARGE_BOX * max(labels.shape):
            part = labels[top:bottom, left:right]
            part[part == 0] = UNKNOWN
    return labels


def _spots(label: np.ndarray, weight: np.ndarray) -> torch.Tensor:
    """The loss's weights make small objects as likely as large ones."""
    places = np.flatnonzero((label > 0) & (weight > 0))
    if not len(places):
        return torch.zeros((0, label.ndim), dtype=torch.int64)
    odds = weight.ravel()[places].astype(float) ** 2
    chosen = np.random.default_rng(0).choice(places, SPOTS_PER_IMAGE, p=odds / odds.sum())
    return torch.from_numpy(np.stack(np.unravel_index(chosen, label.shape), axis=1))
