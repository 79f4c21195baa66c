"""The corrections that only plates have: moved rims, and the verdict that a plate is too numerous to count."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ...core.options import PredictorOptions
from ...measure.regions import Layout
from ...measure.shapes import ObjectTable, places_of
from ...objects.boundary import RIM_TOLERANCE
from ...results.corrected import Corrected
from ...results.record import flags_in
from .detection.dish import DISH_MM
from .flags import NO_DISH, OVERGROWN
from .layout import PlateLayout, Vessel, plate_class, sized_like


class CorrectedPlate(Corrected):
    """Replays edits on a result that may show plates. Without rims or verdicts it gives what its base class does."""

    layout_keys = (*Corrected.layout_keys, "vessels")

    @cached_property
    def layout(self) -> PlateLayout:
        """The dishes and their regions, as the model found them or a person set them."""
        layout = PlateLayout(**self._layout_fields())
        if not self.values.get("vessels"):
            return layout
        moved = [Vessel(**vessel) for vessel in self.values["vessels"]]
        vessels = sized_like(moved, layout.vessels, self.options.get("dish_mm", DISH_MM))
        return layout.model_copy(update={"vessels": vessels})

    @property
    def unit(self) -> str:
        """The unit of the lengths. A rim that a person drew gives millimetres."""
        return "mm" if self._is_scaled_by_rims else super().unit

    @cached_property
    def in_place(self) -> np.ndarray:
        """Which objects lie within the rims that a person set, and outside the excluded areas."""
        return self.allows(self.table["x"], self.table["y"], "vessels" in self.values)

    def allows(self, columns: np.ndarray, rows: np.ndarray, by_rims: bool = True) -> np.ndarray:
        """Tell whether objects at some places would count.

        Args:
            columns: the places' x.
            rows: their y.
            by_rims: whether they must also lie in a dish, if the photo has any.

        Returns:
            A flag for each place.
        """
        allowed = self._outside_exclusions(columns, rows)
        return allowed & self._in_a_dish(rows, columns) if by_rims and self.layout.vessels else allowed

    def layout_under(self, latest: Layout, options: PredictorOptions) -> Layout:
        """Keep the dishes that the outlines were found in, at the sizes that a later job gives them.

        Args:
            latest: the layout of that job's own result.
            options: that job's options.

        Returns:
            The layout to measure in.
        """
        if not isinstance(latest, PlateLayout):
            return latest
        return latest.model_copy(update={"vessels": sized_like(self._found, latest.vessels, options.dish_mm)})

    @property
    def _found(self) -> list[Vessel]:
        return PlateLayout(**self._layout_fields()).vessels

    @property
    def _is_scaled_by_rims(self) -> bool:
        return "vessels" in self.values and not self.options.get("pixel_size")

    def _in_a_dish(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.min([dish.radius_at(rows, columns) for dish in self.layout.boundaries()], axis=0) < RIM_TOLERANCE

    def _after(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Where a dish is divided anew, the verdicts on its former regions lapse."""
        before, after = self.values, super()._after(changes)
        if changes.keys().isdisjoint(("division", "divisions")):
            return after
        dishes = {vessel["name"] for vessel in before.get("vessels") or self._layout_fields().get("vessels", ())}
        prefix = f"{too_numerous_key('')} "
        for key in before.keys() - changes.keys():
            region = key.removeprefix(prefix)
            is_part = key.startswith(prefix) and region not in dishes
            if is_part and _parts_of(before, dish_of(region)) != _parts_of(after, dish_of(region)):
                del after[key]
        return after

    def _rescaled(self, table: ObjectTable) -> ObjectTable:
        by_dishes = self._is_scaled_by_rims or (len(self.layout.vessels) > 1 and self.unit == "mm")
        return self.layout.in_millimetres(table) if by_dishes else table

    def _flags(self) -> list[str]:
        if "vessels" not in self.values:
            return super()._flags()
        return list(dict.fromkeys(flag for vessel in self.layout.vessels for flag in vessel.flags if flag != NO_DISH))

    def _touched_regions(self) -> set[int]:
        """A moved rim touches its dish's regions too."""
        if "vessels" not in self.values:
            return super()._touched_regions()
        # The colonies of a dish that was removed lie nearest to another, which nobody touched.
        left_out = places_of(self.table)[~self.in_place]
        by_hand = self._places_changed_by([edit for edit in self.edits if edit.action != "rim"])
        regions, found = self.layout.divide(np.vstack([by_hand, left_out[self._in_a_dish(*left_out.T)]]), self.anchors)
        rims = {vessel.rim for vessel in self._found}
        moved = {n for n, region in enumerate(regions) if self.layout.vessels[region.part].rim not in rims}
        return (set(found.tolist()) | moved) - {-1}

    def _judged(self, row: dict[str, Any], within: np.ndarray, is_touched: bool) -> dict[str, Any]:
        region = row.get("region", "")
        verdicts = (self.values.get(too_numerous_key(name)) for name in (region, dish_of(region), ""))
        verdict = next((each for each in verdicts if each is not None), None)
        if verdict is not None:
            flags = [flag for flag in flags_in(row) if flag != OVERGROWN] + [OVERGROWN] * bool(verdict)
            row = row | {"flags": " | ".join(flags)}
        row = super()._judged(row, within, is_touched or verdict is not None)
        return row | ({"class": plate_class(row["count"], flags_in(row))} if "class" in row else {})


def too_numerous_key(region: str) -> str:
    """Name the edit's value that says whether a plate is too numerous to count.

    Args:
        region: a region's name, or empty for the whole image.

    Returns:
        The key in the edit's values.
    """
    return f"too_numerous {region}".strip()


def dish_of(region: str) -> str:
    """Name the dish that a region lies in.

    Args:
        region: such as ``2-A1``.

    Returns:
        Such as ``2``. An image's only dish has no name.
    """
    return region.rpartition("-")[0]


def _parts_of(values: Mapping[str, Any], dish: str) -> object:
    division = (values.get("divisions") or {}).get(dish) or values.get("division")
    return division and (division["kind"], division["sectors"], division["grid"], division["areas"])
