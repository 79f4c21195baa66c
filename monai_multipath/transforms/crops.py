"""Random training crops, and keeping the per-pixel targets aligned with ``label`` under stock transforms."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, MapTransform, RandomizableTrait, RandomizableTransform, SelectItemsd
from torch.nn import functional as F

from ..inference.devices import send
from ..utils.errors import UserError
from .files import Item
from .preprocessing import PIXEL_TARGETS

PLANES = ("image", "label", *PIXEL_TARGETS)
OBJECT_CROP_PROB = 0.4
WARP_PROB = 0.6
TILT_DEGREES = 12
# MONAI's transforms that move pixels, and the attributes in which they keep one value for each key.
SPATIAL_MODULES = ("monai.transforms.spatial.", "monai.transforms.croppad.")
SPATIAL_CLASSES = ("RandSmoothDeformd", "Transposed")
PER_KEY = ("mode", "padding_mode", "align_corners", "dtype", "anti_aliasing", "anti_aliasing_sigma", "grid_mode")


class RandWarpedCropd(RandomizableTransform):
    """Cut a randomly warped crop from ``image``, ``label`` and the targets, reading only that part of mapped arrays.

    Some crops are placed at one of the item's ``spots``, so that rare objects are seen. The others fall anywhere,
    including empty regions. An item with ``is_crop`` set is only flipped.

    Args:
        roi_size: the crop's size.
        strength: 0 only crops. Above 0, crops are also flipped, rotated, and zoomed by up to ``1.3 ** strength``.
        upright: only tilt slightly and never flip, for anatomy with a fixed orientation.
    """

    def __init__(self, roi_size: Sequence[int], strength: float = 1.0, upright: bool = False) -> None:
        super().__init__()
        self.crop, self.augment, self.zoom, self.upright = np.array(roi_size), strength > 0, 1.3**strength, upright
        self.mirrors = self.augment and not upright

    def __call__(self, data: Item) -> Item:
        keys = ["label", *(key for key in PLANES if key in data and key != "label")]
        planes, spots = [torch.as_tensor(data[key]).as_subclass(torch.Tensor) for key in keys], data.get("spots", ())
        size = np.array(planes[0].shape[1:])
        centre = self.R.uniform(0.3 * np.minimum(self.crop, size), size - 0.3 * np.minimum(self.crop, size))
        if len(spots) and self.R.random() < OBJECT_CROP_PROB:
            centre = np.array(spots[self.R.randint(len(spots))].tolist())
            centre = centre + self.R.uniform(-0.35, 0.35, len(size)) * self.crop
        warp = self.augment and self.R.random() < WARP_PROB and not data.get("is_crop")
        crop = self._warped(planes, centre.clip(0, size)) if warp else self._straight(planes, centre)
        if self.mirrors:
            crop = crop.flip([axis for axis in range(1, crop.ndim) if self.R.random() < 0.5])
            if self.crop[0] == self.crop[1] and self.R.random() < 0.5:
                crop = crop.transpose(1, 2)
        return dict(zip(keys, crop.split([len(plane) for plane in planes]), strict=True))

    def mirror_batch(self, batch: Item, random: np.random.Generator) -> Item:
        """Flip and transpose each crop of a batch at random, on the batch's device.

        Args:
            batch: tensors of shape (batch, channels, *spatial), which are moved together.
            random: the source of randomness.

        Returns:
            A new batch with the same keys.
        """
        crops = torch.cat(list(batch.values()), 1)
        dims = crops.ndim - 2
        chosen = torch.from_numpy(random.random((dims + 1, len(crops), *[1] * (dims + 1))) < 0.5)
        *flipped, turned = send(chosen, crops.device)
        for axis, flip in enumerate(flipped, start=2):
            crops = torch.where(flip, crops.flip(axis), crops)
        if self.crop[0] == self.crop[1]:
            crops = torch.where(turned, crops.transpose(2, 3), crops)
        parts = crops.split([planes.shape[1] for planes in batch.values()], 1)
        return {key: part.contiguous() for key, part in zip(batch, parts, strict=True)}

    @cached_property
    def _offsets(self) -> np.ndarray:
        """Homogeneous pixel coordinates from the crop's centre. ``affine_grid`` would recompute them for each crop."""
        places = np.indices(self.crop.tolist()).reshape(len(self.crop), -1).T - (self.crop - 1) / 2
        return np.c_[places, np.ones(len(places))].astype(np.float32)

    def _straight(self, planes: list[torch.Tensor], centre: np.ndarray) -> torch.Tensor:
        start = (centre - self.crop / 2).clip(0, np.maximum(np.array(planes[0].shape[1:]) - self.crop, 0)).astype(int)
        part = _read(planes, start, start + self.crop)
        missing = [(0, 0), *((0, side) for side in self.crop - part.shape[1:])]
        return torch.from_numpy(np.pad(part.numpy(), missing, "symmetric")) if np.any(missing) else part

    def _warped(self, planes: list[torch.Tensor], centre: np.ndarray) -> torch.Tensor:
        dims = len(centre)
        angle = np.radians(self.R.uniform(-1, 1) * (TILT_DEGREES if self.upright else 180))
        matrix = np.eye(dims)
        matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        zoom = min(self.zoom, 1.1) if self.upright else self.zoom
        matrix *= zoom ** (self.R.uniform(-1, 1) + self.R.uniform(-0.25, 0.25, dims))
        reach = np.abs(matrix) @ self.crop / 2 + 2
        start = (centre - reach).clip(0).astype(int)
        part = _read(planes, start, (centre + reach + 1).astype(int))[None]
        sides = np.array(part.shape[2:])
        # Torch's grid runs from -1 to 1, and lists its axes last to first.
        theta = np.c_[2 * matrix / sides[:, None], 2 * (centre - start) / sides - 1][::-1].astype(np.float32)
        grid = torch.from_numpy(self._offsets @ theta.T).view(1, *self.crop, dims)
        label, others = (
            F.grid_sample(some, grid, mode, padding_mode="reflection", align_corners=False)[0]
            for some, mode in ((part[:, :1], "nearest"), (part[:, 1:], "bilinear"))
        )
        return torch.cat([label, others])


def _read(planes: list[torch.Tensor], start: np.ndarray, stop: np.ndarray) -> torch.Tensor:
    window = (slice(None), *map(slice, start.tolist(), stop.tolist()))
    return torch.cat([plane[window] for plane in planes]).float()


def training_transform(augmentation: Compose, preprocessing: Compose | None = None) -> Compose:
    """Join the preprocessing that is saved with a model and the augmentation that only training has.

    MONAI's spatial transforms that have the key ``label`` are given the keys of the per-pixel targets too.

    Args:
        augmentation: the random transforms, which are changed in place.
        preprocessing: the deterministic transforms.

    Returns:
        One flat ``Compose``.

    Raises:
        UserError: if ``augmentation`` has a deterministic intensity transform, which prediction would lack.
    """
    steps = list(Compose([augmentation]).flatten().transforms)
    for step in _nested(steps):
        kind = type(step)
        if kind.__module__.startswith("monai.transforms.intensity.") and not isinstance(step, RandomizableTrait):
            raise UserError(
                f"{kind.__name__} in train::preprocessing would not be applied in prediction; put it in "
                "validate::preprocessing, which training, validation and the saved model all use."
            )
        if any(base.__module__.startswith(SPATIAL_MODULES) or base.__name__ in SPATIAL_CLASSES for base in kind.mro()):
            _move_targets_too(step)
    if preprocessing is None:
        return Compose(steps)
    needed = SelectItemsd([*PLANES, "spots"], allow_missing_keys=True)
    return Compose([*Compose([preprocessing]).flatten().transforms, needed, *steps])


def _nested(steps: Sequence[Any]) -> list[Any]:
    return [inner for step in steps for inner in (_nested(step.transforms) if isinstance(step, Compose) else [step])]


def _move_targets_too(step: Any) -> None:
    if not isinstance(step, MapTransform) or "label" not in step.keys:
        return
    added, place = tuple(key for key in PIXEL_TARGETS if key not in step.keys), step.keys.index("label")
    for name in PER_KEY:
        values = getattr(step, name, None)
        if isinstance(values, tuple) and len(values) == len(step.keys):
            setattr(step, name, values + (values[place],) * len(added))
    step.keys += added
    step.allow_missing_keys = True  # A model that does not separate objects has no depth.
