"""Random training crops, cut and warped in one step."""

import numpy as np
import torch
from monai.transforms import RandomizableTransform
from torch.nn import functional as F

from ..core.settings import Settings
from .files import Item

ON_OBJECT = 0.4
WARPED = 0.6
TILT_DEGREES = 12


class RandWarpedCropd(RandomizableTransform):
    """Cut ``settings.crop`` from ``image`` and ``label``, reading only that part of arrays that may be on disk.

    Some crops are centred on one of ``spots``, so that rare objects are seen; the rest fall anywhere, empty parts
    included. Volumes with classes show anatomy, which has a right way up, so they are only tilted, never mirrored.

    Args:
        settings: the model's.
        strength: 0 only crops; above it crops are mirrored, turned, and zoomed by up to ``1.3 ** strength``.
    """

    def __init__(self, settings: Settings, strength: float = 1.0) -> None:
        super().__init__()
        self.crop, self.augment, self.zoom = np.array(settings.crop), strength > 0, 1.3**strength
        self.upright = settings.spatial_dims == 3 and settings.labels == "classes"

    def __call__(self, data: Item) -> Item:
        arrays, spots = (data["image"], data["label"]), data["spots"]
        size = np.array(arrays[0].shape[1:])
        centre = self.R.uniform(0.3 * np.minimum(self.crop, size), size - 0.3 * np.minimum(self.crop, size))
        if len(spots) and self.R.random() < ON_OBJECT:
            centre = spots[self.R.randint(len(spots))] + self.R.uniform(-0.35, 0.35, len(size)) * self.crop
        warp = self.augment and self.R.random() < WARPED
        both = self._warped(arrays, centre.clip(0, size)) if warp else self._straight(arrays, centre)
        if self.augment and not self.upright:
            both = both.flip([axis for axis in range(1, both.ndim) if self.R.random() < 0.5])
            if self.crop[0] == self.crop[1] and self.R.random() < 0.5:
                both = both.transpose(1, 2)
        return {"image": both[: len(arrays[0])], "label": both[len(arrays[0]) :]}

    def _straight(self, arrays: tuple[np.ndarray, ...], centre: np.ndarray) -> torch.Tensor:
        start = (centre - self.crop / 2).clip(0, np.maximum(arrays[0].shape[1:] - self.crop, 0)).astype(int)
        part = _read(arrays, start, start + self.crop)
        missing = [(0, 0), *((0, side) for side in self.crop - part.shape[1:])]
        return torch.from_numpy(np.pad(part.numpy(), missing, "symmetric")) if np.any(missing) else part

    def _warped(self, arrays: tuple[np.ndarray, ...], centre: np.ndarray) -> torch.Tensor:
        dims = len(centre)
        angle = np.radians(self.R.uniform(-1, 1) * (TILT_DEGREES if self.upright else 180))
        matrix = np.eye(dims)
        matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        zoom = min(self.zoom, 1.1) if self.upright else self.zoom
        matrix *= zoom ** (self.R.uniform(-1, 1) + self.R.uniform(-0.25, 0.25, dims))
        reach = np.abs(matrix) @ self.crop / 2 + 2
        start = (centre - reach).clip(0).astype(int)
        part = _read(arrays, start, (centre + reach + 1).astype(int))
        sides = np.array(part.shape[1:])
        # Both grids run from -1 to 1, and torch lists their axes last to first.
        theta = np.c_[(matrix * self.crop / sides[:, None])[::-1, ::-1], (2 * (centre - start) / sides - 1)[::-1]]
        grid = F.affine_grid(torch.tensor(theta[None], dtype=torch.float32), [1, 1, *self.crop], align_corners=False)
        return F.grid_sample(part[None], grid, padding_mode="reflection", align_corners=False)[0]


def _read(arrays: tuple[np.ndarray, ...], start: np.ndarray, stop: np.ndarray) -> torch.Tensor:
    window = (slice(None), *map(slice, start, stop))
    return torch.from_numpy(np.concatenate([array[window] for array in arrays])).float()
