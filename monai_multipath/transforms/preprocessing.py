"""The network's input and its targets, on the working grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform, Transform
from monai.utils import TraceKeys, ensure_tuple
from nibabel.orientations import inv_ornt_aff
from torch.utils.data._utils.collate import default_collate_fn_map

from ..core.options import PredictorOptions
from ..core.settings import Settings
from ..datasets.cases import Case
from ..datasets.truth import Truth
from ..inference.pipeline import prepare_parts, preprocess
from ..inference.predictor import Predictor
from ..io.annotations.masks import UNKNOWN, UNRESOLVED
from ..io.images.files import ImageSource
from ..io.images.picture import ball_size
from ..postprocessing.depth import depth_and_weight
from ..preprocessing.grid import Grid, place_of, resize
from ..preprocessing.preparing import Prepared
from ..preprocessing.stacks import slices_first
from .files import Item, picture_of, pixels_of, reordered, reordered_affine

PIXEL_TARGETS = ("coverage", "depth", "weight")
"""The keys that go with ``label``, pixel for pixel."""
IN_JOB = "in_job"
"""The key that marks the items of a prediction job, which joins an image's parts and writes its results itself."""
LARGE_BOX = 0.065  # Of the image's longer side.
SPOTS_PER_IMAGE = 2000
USUAL_DIAMETER = 16


def _as_list(batch: list[Any], **_: Any) -> list[Any]:
    return batch


# PyTorch's own way to let any loader batch the records that go with an image.
default_collate_fn_map.update(dict.fromkeys((Case, ImageSource, Prepared, Truth), _as_list))


class ToWorkingGridd(MapTransform, InvertibleTransform):
    """Preprocess ``image`` with the ``Predictor``'s own steps: a model's channels, intensities, scale and transforms.

    It adds ``prepared``, the input as those steps describe it. An image with several dishes or slices gives a list with
    an item for each. ``Invertd`` takes a prediction back to the input's grid, with zeros where the model saw nothing.

    Args:
        settings: the model's settings. By default those of ``predictor``.
        channel: use only this channel of each image, or these two, counted from 1. By default that of ``predictor``.
        predictor: supplies the options for stacks and plates, and finds each image's scale if the model does so.
            Without one, as in training, an image is one part at the model's own scale.
        serving: suit a program that runs the transforms itself, such as MONAI Label or Deploy. An image that no reader
            has loaded is taken as ``predictor`` takes an array. The result is always one item, with the first part as
            ``image`` and the others in ``later_parts`` for :class:`ToInputGridd`. It has no effect in a job.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        channel: int | Sequence[int] | None = None,
        predictor: Predictor | None = None,
        serving: bool = False,
    ) -> None:
        super().__init__("image")
        if predictor:
            settings, channel = settings or predictor.settings, channel or predictor.channel
        if settings is None:
            raise ValueError("Give ToWorkingGridd a model's settings or a predictor.")
        if serving and predictor is None:
            raise ValueError("To serve, ToWorkingGridd needs a predictor.")
        self.settings, self.channels = settings, list(ensure_tuple(channel)) if channel else None
        self.predictor, self.serving = predictor, serving

    def __call__(self, data: Item) -> Item | list[Item]:
        name, image, serving = data.get("name", "the image"), data["image"], self.serving and IN_JOB not in data
        predictor = self.predictor or data.get("predictor")  # A `JobLoader` adds it, for configs that name none.
        in_memory = serving and "filename_or_obj" not in getattr(image, "meta", {})
        picture = predictor.read(pixels_of(image)) if predictor and in_memory else picture_of(image)
        if predictor is None:
            parts = [preprocess(picture, self.settings, self.channels, name)]
        else:
            options = PredictorOptions(**predictor.values(PredictorOptions) | {"channel": self.channels})
            parts = list(prepare_parts(picture, self.settings, options, name, predictor.scale_finder))
        if serving:
            return data | {"image": self._traced(parts[0], image, name), "prepared": parts[0], "later_parts": parts[1:]}
        items = [data | {"image": self._traced(each, image, name), "prepared": each} for each in parts]
        return items if len(items) > 1 else items[0]

    def _traced(self, prepared: Prepared, source: Any, name: str) -> MetaTensor:
        """Make the working image, with its own affine and a record of the way back."""
        meta, grid, picture = dict(getattr(source, "meta", {})), prepared.grid, prepared.picture
        meta["filename_or_obj"] = meta.get("source") or meta.get("filename_or_obj", name)
        affine = picture.affine.astype(float)
        if getattr(source, "ndim", 0) == picture.pixels.ndim and not meta.get("reversed_axes"):
            meta["affine"] = getattr(source, "affine", torch.tensor(affine))
        else:
            meta["affine"] = torch.tensor(reordered_affine(affine, len(picture.shape), meta))
        if prepared.order:
            affine = affine[:, [*prepared.order, 3]]
            affine[:, 3] += prepared.number * affine[:, 0]
            affine = affine[:, [1, 2, 0, 3]]
        trace = {"input": _Input(meta, grid, picture.shape, prepared.number, prepared.order), "mode": "bilinear"}
        image = MetaTensor(
            torch.from_numpy(prepared.image.astype(np.float32)),
            affine=torch.from_numpy(affine @ _working_to_image(grid)),
            meta={"filename_or_obj": meta["filename_or_obj"]},
            applied_operations=list(getattr(source, "applied_operations", ())),
        )
        self.push_transform(image, orig_size=picture.shape, extra_info=trace)
        return image

    def inverse(self, data: Item) -> Item:
        """Resample ``image``, or the prediction that ``Invertd`` puts there, to the input's grid.

        Args:
            data: the item. It is left as it is if it is on the input's grid already, as in a bundle's postprocessing.

        Returns:
            The item with the resampled tensor.
        """
        image = data["image"]
        if (trace := _trace_of(image)) is None:
            return data
        source, planes = trace["input"], pixels_of(image)
        grid, restored = source.grid, np.zeros((len(planes), *source.shape), np.float32)
        nearest = np.ix_(
            *(((np.arange(n) + 0.5) * z).astype(int) for n, z in zip(grid.window_shape, grid.zoom, strict=True))
        )
        part = slices_first(restored, source.order)[:, *place_of(grid, source.shape, source.number)]
        for target, plane in zip(part, map(grid.unturned, planes), strict=True):
            target[...] = plane[nearest] if trace["mode"] == "nearest" else resize(plane, target.shape)
        return data | {"image": on_input_grid(restored, image)}


@dataclass(frozen=True, eq=False)
class _Input:
    """The way back from a working image: the input's metadata and shape, and the part's grid, index and axes."""

    meta: Item
    grid: Grid
    shape: tuple[int, ...]
    number: int
    order: tuple[int, ...]


def _trace_of(image: MetaTensor) -> Item | None:
    steps = (step for step in image.applied_operations if step[TraceKeys.CLASS_NAME] == ToWorkingGridd.__name__)
    return next((step[TraceKeys.EXTRA_INFO] for step in steps), None)


def _working_to_image(grid: Grid) -> np.ndarray:
    """The affine from a working pixel's index to its position in the image, in the image's pixels."""
    dims, matrix = len(grid.shape), np.eye(4)
    matrix[:dims, :dims] /= grid.zoom
    matrix[:dims, 3] = [side.start for side in grid.window] + 0.5 / grid.zoom - 0.5
    return matrix if grid.orientation is None else matrix @ inv_ornt_aff(grid.orientation, grid.shape)


def on_input_grid(array: np.ndarray, image: MetaTensor) -> MetaTensor:
    """Give an array the input's axis order, metadata and history.

    Args:
        array: channel-first, with the shape of the input's ``Picture``.
        image: the input, or the working image that :class:`ToWorkingGridd` made of it.

    Returns:
        A tensor that shares the array's memory.
    """
    trace, history = _trace_of(image), image.applied_operations
    meta = trace["input"].meta if trace else image.meta
    earlier = takewhile(lambda step: step[TraceKeys.CLASS_NAME] != ToWorkingGridd.__name__, history)
    tensor = torch.from_numpy(reordered(np.require(array, requirements="W"), meta))
    return MetaTensor(tensor, meta=dict(meta), applied_operations=list(earlier))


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
        labels = truth.labels if truth.boxes is None else doubt_large_boxes(truth.labels, truth.boxes)
        targets = make_targets(labels, classes, self.classes, self.object_diameter, grid.zoom, grid.to_working)
        if self.hard:
            kind = (targets["coverage"].argmax(0, keepdim=True) + 1) * (targets["label"] > 0)
            targets["coverage"] = torch.cat([kind == index + 1 for index in range(len(targets["coverage"]))]).float()
        return data | targets | {"spots": _spots(targets["label"][0].numpy(), targets["weight"][0].numpy())}


def doubt_large_boxes(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Mark the rest of each large box as unknown, since large objects are seldom discs.

    Args:
        labels: the discs that were fitted into the boxes.
        boxes: left, top, right and bottom, of shape (n, 4).

    Returns:
        A changed copy of the labels.
    """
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
