"""From the network's maps to objects on the image's own grid."""

import numpy as np
import torch
from monai.transforms import Transform

from ..core.settings import Settings
from ..objects.basins import Basins
from ..objects.measuring import moments
from ..objects.separating import Objects, find_objects
from ..objects.slabs import sums_by_label
from ..objects.truth import without_unknown
from ..plates.dish import Dish
from .files import Item
from .grid import Grid, resize

RIM_TOLERANCE = 1.01


def objects_on_image(
    maps: np.ndarray, grid: Grid, dish: Dish | None, settings: Settings, basins: Basins | None = None
) -> Objects:
    thresholds = settings.thresholds
    if settings.counting == "components":
        if maps.shape[1:] != grid.image_shape or grid.orientation is not None:
            restored = np.zeros((len(maps), *grid.image_shape), np.float16)
            for target, plane in zip(restored, maps, strict=True):
                target[grid.window] = resize(grid.unturned(plane), grid.window_shape)
            maps = restored
        objects = find_objects(maps, "components", thresholds)
        if dish:
            objects.keep(dish.radius_at(*moments(objects.labels)[1].T) < RIM_TOLERANCE)
        return objects
    objects = find_objects(maps, "separate", thresholds, basins)
    if dish:
        centres = (moments(objects.labels)[1] + 0.5) / grid.zoom + [side.start for side in grid.window]
        objects.keep(dish.radius_at(*centres.T) < RIM_TOLERANCE)
    objects.labels = grid.labels_to_image(objects.labels, maps[1], thresholds.foreground)
    sizes = sums_by_label(objects.labels)[1:]
    objects.keep(np.pad(sizes, (0, len(objects) - len(sizes))) > 0)
    return objects


class ToObjectsd(Transform):
    """Add ``objects``, at the size of the image as it was read, from the probability maps in ``pred``."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __call__(self, data: Item) -> Item:
        return data | {"objects": objects_on_image(data["pred"][0].numpy(), data["grid"], data["dish"], self.settings)}


class ForScoringd(Transform):
    """Add the tensors that MONAI's metrics take, each a batch of one.

    They are ``found_classes`` and ``true_classes``, and ``found_objects`` and ``true_objects`` (ids, or boxes).
    """

    def __call__(self, data: Item) -> Item:
        objects, truth = data["objects"], data["truth"]
        found = without_unknown(objects.labels, truth)
        arrays = {
            "found_classes": objects.class_map() * (found > 0),
            "true_classes": truth.class_map(),
            "found_objects": found,
            "true_objects": truth.labels if truth.boxes is None else truth.boxes,
        }
        return data | {key: torch.from_numpy(array)[None, None] for key, array in arrays.items()}
