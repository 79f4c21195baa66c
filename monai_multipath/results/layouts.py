"""An image's dishes and regions, as a person's edits leave them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..apps.colonies.detection.dish import Dish
from ..measure.regions import Division, Layout, Vessel


class DividedLayout(Layout):
    """A layout in which single dishes are divided in their own ways.

    Attributes:
        divisions: by the dish's name.
    """

    divisions: dict[str, Division] = {}

    def division_in(self, frame: Dish) -> Division:
        """Return the dish's own division, or else the image's."""
        return self.divisions.get(frame.name) or super().division_in(frame)


def too_numerous_key(region: str) -> str:
    """Name the value of an edit that says whether a region, or an image without regions, is too numerous to count."""
    return f"too_numerous {region}".strip()


def dish_of(region: str) -> str:
    """Name the dish that a part such as ``2-A1`` lies in. An image's only dish has no name."""
    return region.rpartition("-")[0]


def after_edit(values: Mapping[str, Any], changes: Mapping[str, Any], vessels: Sequence[Any]) -> dict[str, Any]:
    """Apply an edit's values. Where a dish is divided anew, the verdicts on its former parts lapse."""
    after = {**values, **({"divisions": {}} if "division" in changes else {}), **changes}
    if changes.keys().isdisjoint(("division", "divisions")):
        return after
    dishes, prefix = {vessel["name"] for vessel in values.get("vessels") or vessels}, f"{too_numerous_key('')} "
    for key in values.keys() - changes.keys():
        region = key.removeprefix(prefix)
        is_part = key.startswith(prefix) and region not in dishes
        if is_part and _parts_of(values, dish_of(region)) != _parts_of(after, dish_of(region)):
            del after[key]
    return after


def _parts_of(values: Mapping[str, Any], dish: str) -> object:
    division = (values.get("divisions") or {}).get(dish) or values.get("division")
    return division and (division["kind"], division["sectors"], division["grid"], division["areas"])


def sized_like(vessels: Sequence[Vessel], found: Sequence[Vessel], dish_mm: float) -> list[Vessel]:
    """Give each dish the size of the one that a job ``found`` in its place, and any other round one ``dish_mm``."""
    sized = []
    for vessel in vessels:
        alike = (each for each in found if (each.is_box, each.is_well) == (vessel.is_box, vessel.is_well))
        usual = vessel.millimetres if vessel.is_box or vessel.is_well else dish_mm
        size = next((each.millimetres for each in alike if each.dish.radius_at(*vessel.dish.centre) < 1), usual)
        sized.append(vessel.model_copy(update={"millimetres": size}))
    return sized
