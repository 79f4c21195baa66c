"""What a person's gestures on one slice do to the objects of a stack."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...io.annotations.polygons import rasterise
from ...io.images.picture import Picture
from ...objects.runs import ID, ROW, patch_of, runs_of, unpacked
from ...results.geometry import Box
from ...utils.errors import UserError
from ..colonies.corrected import CorrectedPlate
from . import gestures
from .editing import OUTSIDE, Editor, Effect, Outliner


class StackEditor(Editor):
    """An :class:`Editor` whose points lie in the slice at ``index``, and whose objects reach through others.

    Args:
        result: the stack with its corrections so far.
        picture: its pixels, if they can be read.
        first_id: the id of the first new object.
        index: of the slice, from 0.
    """

    def __init__(self, result: CorrectedPlate, picture: Picture | None, first_id: int, index: int) -> None:
        super().__init__(result, picture, first_id)
        if index >= self.geometry.shape[0]:
            raise UserError("That slice is not in the stack.")
        self.index, self.counted_runs = index, self.geometry.in_slice(self.counted_runs, index)

    def add(self, point: Sequence[float], kind: int, outliner: Outliner | None = None) -> Effect:
        """Bring back the object that was removed at a point, or else add a ball of the usual size.

        Args:
            point: x and y in this slice.
            kind: the new object's class.
            outliner: not used, since the model's outlines are 2D.

        Returns:
            The edit's effect.
        """
        result, geometry, own = self.result, self.geometry, unpacked(self.geometry.runs)
        if not result.allows(np.array([point[0] - 0.5]), np.array([point[1] - 0.5]))[0]:
            raise UserError(OUTSIDE)
        if there := gestures.id_at(point, geometry.in_slice(result.runs, self.index)):
            return {"confirm": [there]}
        if removed := gestures.id_at(point, geometry.in_slice(own, self.index)):
            box, mask = self._mask(own[own[:, ID] == removed])
        else:
            sizes = result.table["diameter"][result.counted]
            radii = (np.median(sizes) / 2 if len(sizes) else 4 * min(geometry.spacing)) / np.array(geometry.spacing)
            centre = np.array([self.index, int(point[1]), int(point[0])])
            ends = zip((centre - radii).clip(0), np.minimum(centre + radii + 1, geometry.shape), strict=True)
            box = tuple(slice(int(low), int(high)) for low, high in ends)
            mask = (((np.moveaxis(np.mgrid[box], 0, -1) - centre) / radii) ** 2).sum(axis=-1) <= 1
        return self._replacing([], [(self._runs(box, mask & (geometry.labels(result.runs, box) == 0)), kind, None)])

    def split(self, points: np.ndarray) -> Effect:
        """Cut objects through all slices along a stroke. A click parts an object's earlier slices from this one on.

        Args:
            points: the stroke in this slice, as x and y. A click is one point.

        Returns:
            The edit's effect.
        """
        parts: dict[int, list[np.ndarray]] = {}
        for key in gestures.crossed(points, self.counted_runs):
            runs = self._runs_of(key)
            if len(points) == 1:
                is_earlier = runs[:, ROW] < self.index * self.geometry.plane[0]
                pieces = [runs[is_earlier], runs[~is_earlier]] if is_earlier.any() else []
            else:
                pieces = self._cut(runs, points)
            parts |= {key: pieces} if len(pieces) > 1 else {}
        if not parts:
            raise UserError("Drag a line across an object, or click it in the slice where a second one begins.")
        return self._replacing(list(parts), [(runs, self._kind(key), key) for key in parts for runs in parts[key]])

    def merge(self, points: np.ndarray, chosen: Sequence[int] = ()) -> Effect:
        """Join the objects that a stroke crosses, and those that were ``chosen`` in other slices.

        Args:
            points: the stroke in this slice, as x and y. A click is one point.
            chosen: the ids of those objects.

        Returns:
            The edit's effect.
        """
        ids = sorted({*gestures.crossed(points, self.counted_runs), *chosen})
        if len(ids) < 2:
            raise UserError("Drag from one object to the others, or click one and then, in any slice, the other.")
        box, mask = self._mask(self.result.runs[np.isin(self.result.runs[:, ID], ids)])
        return self._replacing(ids, [(self._runs(box, mask), self._kind(ids[0]), ids[0])])

    def draw(self, points: np.ndarray, kind: int) -> Effect:
        """Redraw, in this slice, the object that an outline mostly covers. Elsewhere it is a new object.

        Args:
            points: the stroke in this slice, as x and y. A click is one point.
            kind: the new object's class.

        Returns:
            The edit's effect.
        """
        patch = gestures.tight(rasterise([points], self.geometry.plane)) if len(points) > 2 else None
        if patch is None:
            raise UserError("Drag all the way round the object.")
        shown = self.geometry.in_slice(self.result.runs, self.index)
        under = gestures.ids_under(patch, shown)
        ids, covered = np.unique(under[patch.mask & (under > 0)], return_counts=True)
        key = int(ids[covered.argmax()]) if len(ids) else 0
        if key and 2 * covered.max() < min(patch.mask.sum(), patch_of(shown[shown[:, ID] == key]).mask.sum()):
            key = 0
        if not (free := patch.mask & np.isin(under, (0, key))).any():
            raise UserError("There is no room for another object there.")
        drawn = runs_of(free, self.index * self.geometry.plane[0] + patch.top, patch.left)
        if not key:
            return self._replacing([], [(drawn, kind, None)])
        others = (runs := self._runs_of(key))[runs[:, ROW] // self.geometry.plane[0] != self.index]
        return self._replacing([key], [(np.vstack([others, drawn]), self._kind(key), key)])

    def _cut(self, runs: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        """In the other slices, each pixel goes with the piece that is nearest in this one."""
        box, mask = self._mask(runs)
        seeds = np.zeros(mask.shape[1:], np.int32)
        for label, piece in enumerate(gestures.cut(patch_of(self.geometry.in_slice(runs, self.index)), points), 1):
            seeds[piece._replace(top=piece.top - box[1].start, left=piece.left - box[2].start).box][piece.mask] = label
        nearest = seeds[*ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True)]
        return [self._runs(box, mask & (nearest == label)) for label in range(1, seeds.max() + 1)]

    def _mask(self, runs: np.ndarray) -> tuple[Box, np.ndarray]:
        box = self.geometry.box(runs)
        return box, self.geometry.labels(runs, box) > 0

    def _runs(self, box: Box, mask: np.ndarray) -> np.ndarray:
        tops = (index * self.geometry.plane[0] + box[1].start for index in range(box[0].start, box[0].stop))
        return np.vstack([runs_of(plane, top, box[2].start) for plane, top in zip(mask, tops, strict=True)])
