"""Turning what a person does to one image into the content of an edit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from skimage import measure

from ...io.annotations.polygons import Patch, rasterise
from ...io.images.picture import Picture, ball_diameter
from ...measure.colours import like_examples
from ...measure.segmentation import Segmentation
from ...measure.shapes import places_of
from ...objects.boundary import RIM_TOLERANCE
from ...objects.outlines import svg_path
from ...objects.runs import ID, packed, patch_of, runs_of, unpacked
from ...results.journal import Shape
from ...results.remeasuring import ShapeMeasurer
from ...utils.errors import UserError
from ..colonies.corrected import CorrectedPlate
from ..colonies.detection.dish import Dish
from . import gestures
from .outlining import fitted_disc

Effect = dict[str, Any]
Outliner = Callable[[Sequence[float], float | None], Patch | None]
Piece = tuple[np.ndarray, int, int | None]
"""A new object's runs, its class, and the id of the object that it comes from."""
OUTSIDE = "That place is outside the rim, or in an area that is left out."


class Editor:
    """Works out the effect of one gesture on an image as it stands. It changes nothing itself.

    Args:
        result: the image's, with its geometry.
        picture: the image, if its file is at hand. Without it, new objects have no intensity.
        first_id: for the objects that are added.
    """

    def __init__(self, result: CorrectedPlate, picture: Picture | None, first_id: int) -> None:
        assert result.geometry
        self.result, self.geometry, self.picture, self.next_id = result, result.geometry, picture, first_id
        self._measure = ShapeMeasurer(result, picture)
        self.counted_runs = result.runs[np.isin(result.runs[:, ID], result.ids[result.counted])]

    def add(self, point: Sequence[float], kind: int, outliner: Outliner) -> Effect:
        """Add the object at a point. One that was removed or filtered out there comes back with its own outline.

        Args:
            point: x and y.
            kind: the new object's class.
            outliner: asks the model for the outline there.

        Returns:
            The edit's effect.
        """
        result = self.result
        if not result.allows(np.array([point[0] - 0.5]), np.array([point[1] - 0.5]))[0]:
            raise UserError(OUTSIDE)
        if there := gestures.id_at(point, result.runs):
            return {"confirm": [there]}
        own, sizes = unpacked(self.geometry.runs), result.table["pixels"][result.counted]
        diameter = float(ball_diameter(np.median(sizes), 2)) if len(sizes) else None
        removed = gestures.id_at(point, own)
        patch = patch_of(own[own[:, ID] == removed]) if removed else outliner(point, diameter)
        free = patch and gestures.without(patch, result.runs)
        if not (patch and free and free.mask.sum() > 0.3 * patch.mask.sum()):
            free = gestures.without(fitted_disc(point, self.picture, self.geometry.plane, diameter), result.runs)
        if free is None:
            raise UserError("There is no room for another object there.")
        return self._replacing([], [(_runs_in(free), kind, removed if removed in result.kinds else None)])

    def split(self, points: np.ndarray) -> Effect:
        """Cut the objects that a stroke crosses, or halve the one at a point.

        Args:
            points: the stroke, as x and y. A click is one point.

        Returns:
            The edit's effect.
        """
        parts = {key: gestures.cut(self._patch(key), points) for key in gestures.crossed(points, self.counted_runs)}
        parts = {key: pieces for key, pieces in parts.items() if len(pieces) > 1}
        if not parts:
            raise UserError("Drag a line across an object to cut it, or click it to halve it.")
        return self._replacing(
            list(parts), [(_runs_in(part), self._kind(key), key) for key in parts for part in parts[key]]
        )

    def merge(self, points: np.ndarray, chosen: Sequence[int] = ()) -> Effect:
        """Join the objects that a stroke crosses, and any that were ``chosen``.

        Args:
            points: the stroke, as x and y. A click is one point.
            chosen: the ids of further objects.

        Returns:
            The edit's effect.
        """
        ids = sorted({*gestures.crossed(points, self.counted_runs), *chosen})
        runs, named = _runs_in(gestures.joined(ids, self.result.runs)), [key for key in ids if key in self.result.kinds]
        return self._replacing(ids, [(runs, self._kind((named or ids)[0]), (named or ids)[0])])

    def draw(self, points: np.ndarray, kind: int) -> Effect:
        """Add an outline. It replaces the objects that it redraws, and takes pixels from others.

        Args:
            points: the stroke, as x and y. A click is one point.
            kind: the new object's class.

        Returns:
            The edit's effect.
        """
        patch = gestures.tight(rasterise([points], self.geometry.plane)) if len(points) > 2 else None
        if patch is None:
            raise UserError("Drag all the way round the object.")
        row, column = np.add(np.argwhere(patch.mask).mean(axis=0), (patch.top, patch.left))
        if not self.result.allows(np.array([column]), np.array([row]))[0]:
            raise UserError(OUTSIDE)
        ids, covered = np.unique(gestures.ids_under(patch, self.result.runs)[patch.mask], return_counts=True)
        overlaps = dict(zip(ids[ids > 0].tolist(), covered[ids > 0].tolist(), strict=True))
        grazed = [key for key in overlaps if not gestures.redraws(patch, self._runs_of(key))]
        redrawn = max(overlaps.keys() - set(grazed), key=overlaps.__getitem__, default=None)
        effect = self._replacing(list(overlaps), [(_runs_in(patch), kind, redrawn)])
        for key in grazed:
            if rest := gestures.without(self._patch(key), _runs_in(patch)):
                place = self._place(key)
                confidence = self.result.table["confidence"][place]
                shape = self._shape(_runs_in(rest), self._kind(key), confidence, self._group(key))
                effect["add"].append(shape)
                effect["confirm"] += [shape.id] * bool(self.result.confirmed[place])
                effect["kinds"] |= self._given_colour(shape, key)
        return effect

    def exclude(self, points: np.ndarray) -> Effect:
        """Leave out the area inside a stroke, or take the areas at a point back in.

        Args:
            points: the stroke, as x and y. A click is one point.

        Returns:
            The edit's effect.
        """
        areas = self.result.exclusions
        if len(points) > 2:
            return {"values": {"exclusions": [*areas, points.round(1).tolist()]}}
        kept = [area for area in areas if not measure.points_in_poly(points[:1], area)[0]]
        if len(kept) == len(areas):
            raise UserError("Drag round the area to leave out, or click one to take it back in.")
        return {"values": {"exclusions": kept}}

    def name(self, points: np.ndarray, kind: int | str) -> Effect:
        """Give a class, or the name of a colour, to the object at a point or to those that a stroke goes round.

        Args:
            points: the stroke, as x and y. A click is one point.
            kind: a class's value, or a colour's name.

        Returns:
            The edit's effect.
        """
        result = self.result
        if not kind or (isinstance(kind, str) and "colour" not in result.table):
            raise UserError("Type the name of a colour first." if "colour" in result.table else "It has no colours.")
        ids = set(gestures.crossed(points, self.counted_runs))
        if len(points) > 2 and len(result.ids) and not self.geometry.is_volume:
            ids.update(result.ids[measure.points_in_poly(places_of(result.table)[:, ::-1] + 0.5, points)].tolist())
        if not ids:
            raise UserError("Click an object, or drag round several.")
        return {"kinds": dict.fromkeys(sorted(ids), kind)}

    def recount(self, found: Segmentation, others: Sequence[Dish]) -> Effect:
        """Replace the model's detections in one dish.

        Nothing changes where a person added, named or removed an object.

        Args:
            found: the model's new result for that dish.
            others: the photo's other dishes, which stay as they are.

        Returns:
            The edit's effect.
        """
        result, own = self.result, unpacked(self.geometry.runs)
        edits = [edit for edit in result.edits if edit.action != "rim"]
        removed = {key for edit in edits for key in edit.remove}
        gone = [unpacked(shape.runs) for edit in result.edits for shape in edit.add if shape.id in removed]
        gone.append(own[np.isin(own[:, ID], list(removed))])
        places = places_of(result.table).T
        named = np.isin(result.ids, list(result.kinds))
        stays = np.any([result.confirmed, named, *(dish.radius_at(*places) < RIM_TOLERANCE for dish in others)], axis=0)
        kept, rejected = result.runs[np.isin(result.runs[:, ID], result.ids[stays])], np.concatenate(gone)
        shapes, table = [], found.objects
        for index, box in enumerate(ndimage.find_objects(found.labels)):
            patch = Patch(found.labels[box] == index + 1, box[0].start, box[1].start)
            middle = table["x"][index] + 0.5, table["y"][index] + 0.5
            is_settled = gestures.id_at(middle, kept) or gestures.id_at(middle, rejected)
            if not is_settled and (free := gestures.without(patch, kept)):
                group = str(table["colour_group"][index]) if "colour_group" in table else ""
                shapes.append(
                    self._shape(_runs_in(free), int(table["class"][index]), table["confidence"][index], group)
                )
        return {"remove": result.ids[~stays].tolist(), "add": shapes}

    def offered(self, runs: np.ndarray, kind: int, confidence: float) -> Shape | None:
        """Measure an object that the model offers to add.

        Args:
            runs: its pixels, which no other object has.
            kind: its class.
            confidence: its confidence.

        Returns:
            The object, or ``None`` if the image's filter would leave it out.
        """
        shape = self._shape(runs, kind, confidence)
        return shape if self.result.filter.keeps({name: [value] for name, value in shape.values.items()})[0] else None

    def _replacing(self, ids: list[int], pieces: Sequence[Piece]) -> Effect:
        shapes, kinds = [], dict[int, str]()
        for runs, kind, source in pieces:
            shapes.append(self._shape(runs, kind, 1, self._group(source)))
            kinds |= self._given_colour(shapes[-1], source)
        return {"remove": ids, "add": shapes, "confirm": [shape.id for shape in shapes], "kinds": kinds}

    def _given_colour(self, shape: Shape, source: int | None) -> dict[int, str]:
        """The name that a person gave an object goes on to those that take its place."""
        name = self.result.kinds.get(source or 0)
        return {shape.id: name} if isinstance(name, str) else {}

    def _group(self, key: int | None) -> str:
        table = self.result.table
        return (
            str(table["colour_group"][self._place(key)])
            if key and key in self.result.ids and "colour_group" in table
            else ""
        )

    def _place(self, key: int) -> int:
        return int(np.searchsorted(self.result.ids, key))

    def _kind(self, key: int) -> int:
        return int(self.result.table["class"][self._place(key)])

    def _patch(self, key: int) -> Patch:
        return patch_of(self._runs_of(key))

    def _runs_of(self, key: int) -> np.ndarray:
        return self.result.runs[self.result.runs[:, ID] == key]

    def _shape(self, runs: np.ndarray, kind: int, confidence: float, colour_group: str = "") -> Shape:
        runs, self.next_id = runs.copy(), self.next_id + 1
        runs[:, ID] = self.next_id - 1
        values = self._measure(runs, kind, confidence)
        if "colour" in values:
            values["colour_group"] = colour_group or self._group_like(values["colour"])
        path = "" if self.geometry.is_volume else svg_path(patch_of(runs))
        return Shape(id=self.next_id - 1, runs=packed(runs), path=path, values=values)

    def _group_like(self, colour: str) -> str:
        """The group of the object whose colour is nearest."""
        table = self.result.table
        known = (table["colour"] != "") & (table.get("colour_group", np.array("")) != "")
        return (
            str(like_examples([colour], table["colour"][known], table["colour_group"][known])[0]) if known.any() else ""
        )


def _runs_in(patch: Patch) -> np.ndarray:
    return runs_of(patch.mask, patch.top, patch.left)
