"""What a person's gestures do to an image's dishes and regions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from skimage import measure

from ...measure.regions import Division, Layout, reading_order
from ...objects.boundary import Boundary
from ...utils.errors import UserError
from ..colonies.layout import PlateLayout, Rim, Vessel

SMALLEST_RIM = 32  # In pixels.


def division_values(layout: Layout, regions: str, points: Sequence[tuple[float, float]], dish: str) -> dict[str, Any]:
    """Turn a gesture into a division of an image or of one dish.

    Args:
        layout: the image's layout as it stands.
        regions: as the option ``regions``, or ``drawn``.
        points: the stroke, as x and y. Of several dishes it divides the one that it lies in.
        dish: the name of the dish to divide, if there is no stroke.

    Returns:
        The values for the journal.
    """
    places, frames = np.reshape(points, (-1, 2))[:, ::-1] - 0.5, layout.boundaries()
    frame = next((each for each in frames if each.name == dish), None)
    if len(places):
        frame = frames[layout.nearest(places.mean(axis=0, keepdims=True))[0]]
    if frame is None and dish:
        raise UserError(f"The image has no dish {dish}.")
    if frame is None or len(frames) == 1 or (layout.division and layout.division.in_pixels):
        return {"division": _divided(layout.division, frame or frames[0], regions, places).model_dump(mode="json")}
    divisions = layout.divisions | {frame.name: _divided(layout.division_in(frame), frame, regions, places)}
    return {"divisions": {name: each.model_dump(mode="json") for name, each in divisions.items()}}


def _divided(now: Division | None, frame: Boundary, regions: str, places: np.ndarray) -> Division:
    """Divide a frame as ``regions`` says, or by drawing. A stroke turns sectors or spans a grid."""
    within = np.stack(frame.within(*places.T), -1).round(4)
    if regions == "drawn":
        before = now if now and now.kind == "drawn" else Division(kind="drawn")
        stroke, areas = places.round(1) if before.in_pixels else within, list(before.areas)
        if len(stroke) > 2:
            areas.append(stroke.tolist())
        elif len(stroke):
            areas = [area for area in areas if not measure.points_in_poly(stroke[:1], area)[0]]
            if len(areas) == len(before.areas):
                raise UserError("Drag round a region to add it, or click one to remove it.")
        return Division(kind="drawn", areas=areas, in_pixels=before.in_pixels and bool(areas))
    division = Division.parse(regions)
    if division is None:
        raise UserError("Choose how the image is to be divided.")
    if division.kind == "sectors" and len(within):
        return division.model_copy(update={"turn": round(float(np.degrees(np.arctan2(*within[-1]))), 1)})
    if division.kind == "grid" and len(within):
        if not np.abs(within[-1] - within[0]).min() > 0.02:
            raise UserError("Drag from one corner of the grid to the opposite one.")
        return Division(kind="grid", grid=division.grid, corners=within[[0, -1]].tolist())
    return division


def with_rim(
    layout: PlateLayout, index: int, rim: Rim | None, dish_mm: float
) -> tuple[list[Vessel], Vessel | None, dict[str, str]]:
    """Move, add or remove a dish.

    Args:
        layout: the image's layout as it stands.
        index: the dish to change. One past the last adds a dish.
        rim: its new rim, or ``None`` to remove one of several.
        dish_mm: the size of an added dish.

    Returns:
        All dishes, which but for wells are numbered anew in reading order; the one that was moved or added; and the new
        name of each that was there before and still is.
    """
    vessels, new = list(layout.vessels), None
    if rim is None:
        if len(vessels) < 2 or index >= len(vessels):
            raise UserError("Put the rim round the dish.")
    else:
        known = vessels[index] if index < len(vessels) else Vessel(rim=rim, millimetres=dish_mm)
        new = known.model_copy(update={"rim": rim})
        if not SMALLEST_RIM <= new.dish.diameter <= 4 * max(layout.shape):
            raise UserError("Put the rim round the dish.")
    vessels[index : index + 1] = [new] if new else []
    before = [vessel.name for vessel in vessels]
    order = list(range(len(vessels)))
    if not all(vessel.is_well for vessel in vessels):
        order = reading_order([vessel.dish.outline() for vessel in vessels])
        names = [str(number + 1) if len(order) > 1 else "" for number in range(len(order))]
        vessels = [vessels[i].model_copy(update={"name": name}) for i, name in zip(order, names, strict=True)]
    renamed = {before[i]: vessel.name for i, vessel in zip(order, vessels, strict=True) if i < len(layout.vessels)}
    return vessels, next((vessel for vessel in vessels if vessel.rim == rim), None), renamed


def renamed_region(region: str, vessels: Mapping[str, str]) -> str | None:
    """Follow a region through a renumbering of the dishes.

    Args:
        region: its name before.
        vessels: each remaining dish's new name, by its old one.

    Returns:
        Its new name, or ``None`` if its dish has gone.
    """
    for old, new in vessels.items():
        if not old or region == old or region.startswith(f"{old}-"):
            return "-".join(filter(None, (new, region.removeprefix(old).removeprefix("-"))))
    return None
