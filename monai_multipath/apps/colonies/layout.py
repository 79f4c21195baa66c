"""A photo's dishes as the parts of its layout: their sizes, their own flags, and the grid that fits their drops."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...core.notes import Note
from ...core.options import PredictorOptions
from ...core.settings import Strict
from ...io.images.picture import Picture
from ...measure.bins import CLASS_NAMES, count_class
from ...measure.colours import UNCLEAR_COLOURS
from ...measure.regions import Division, Layout, Region
from ...measure.shapes import ObjectTable, places_of, rescaled
from ...measure.spacing import Spacing
from ...objects.boundary import Boundary
from ...results.record import flags_in
from ...results.tables import RANGE
from .detection.dish import DISH_MM, Dish
from .flags import ARRAY, MOST_DROPS, OVERGROWN, is_confluent_drop

GRID_SHARE = 0.845  # Of a plate's sides. On a microplate's footprint that is where the 96 wells lie.
Rim = tuple[float, float, float, float, float, float]
"""A dish's centre, as row and column, and then its axes."""


class Vessel(Strict):
    """A dish, well or plate as it was counted. The attributes not listed are those of :class:`Dish`.

    Attributes:
        flags: the reasons to doubt its count.
        count_range: where its true count likely lies, if the model can tell.
    """

    rim: Rim
    name: str = ""
    is_box: bool = False
    is_well: bool = False
    millimetres: float = DISH_MM
    walls: tuple[int, float] | None = None
    flags: list[str] = []
    count_range: tuple[int, int] | None = None

    @classmethod
    def of(cls, dish: Dish, **verdict: Any) -> Self:
        """Turn a dish into plain numbers.

        Args:
            dish: the dish.
            verdict: its ``flags`` and ``count_range``.

        Returns:
            What the record stores.
        """
        rim = np.concatenate([dish.centre, dish.axes], axis=None).round(2).tolist()
        return cls(rim=rim, **{k: v for k, v in vars(dish).items() if k not in ("centre", "axes")}, **verdict)

    @property
    def dish(self) -> Dish:
        """The same, for geometry."""
        kind = self.model_dump(exclude={"rim", "flags", "count_range"})
        return Dish(np.array(self.rim[:2]), np.reshape(self.rim[2:], (2, 2)), **kind)


class PlateLayout(Layout):
    """A layout whose parts are dishes, wells or rectangular plates.

    Attributes:
        vessels: the dishes. Without any, the image is one part.
        is_plate: whether the image shows colonies, even if no dish was found.
    """

    vessels: list[Vessel] = []
    is_plate: bool = False

    def boundaries(self) -> Sequence[Boundary]:
        """List the parts.

        Returns:
            The dishes, or a rectangle that stands for the image if there are none.
        """
        return [vessel.dish for vessel in self.vessels] or super().boundaries()

    @property
    def sorts_by_colour(self) -> bool:
        """Colonies are always grouped by colour."""
        return self.is_plate

    def spacing(self, picture: Picture, options: PredictorOptions) -> Spacing:
        """Take the size of a pixel from the first dish's width, unless the user states it.

        Args:
            picture: the image as it was read.
            options: the user's options.

        Returns:
            The spacing, with a note on the width that was assumed.
        """
        if not self.vessels or options.pixel_size:
            return super().spacing(picture, options)
        first = self.vessels[0]
        return Spacing((first.millimetres / first.dish.width,) * 2, "mm", _assumed_widths(self.vessels, options))

    def at_own_scales(self, table: ObjectTable, options: PredictorOptions) -> ObjectTable:
        """Scale each of several dishes by its own width.

        Args:
            table: the colonies, measured at the first dish's scale.
            options: the user's options.

        Returns:
            The corrected table.
        """
        return self.in_millimetres(table) if len(self.vessels) > 1 and not options.pixel_size else table

    def in_millimetres(self, table: ObjectTable) -> ObjectTable:
        """Scale each colony by the dish that it lies in.

        Args:
            table: the colonies, in any unit.

        Returns:
            The table with its lengths in millimetres.
        """
        widths = np.array([vessel.millimetres / vessel.dish.width for vessel in self.vessels])
        return rescaled(table, widths[self.nearest(places_of(table))])

    def grid_spans(self, grid: tuple[int, int], anchors: np.ndarray) -> list[tuple[float, float]]:
        """Fit a grid to evenly spaced drops, or else to where a microplate's wells lie.

        Args:
            grid: its numbers of rows and columns.
            anchors: the colonies, from -1 to 1 within the dish.

        Returns:
            Where it starts and ends along each axis.
        """
        reach = GRID_SHARE if self.vessels else 1
        return [_span(anchors[:, axis] if self.is_plate else [], cells, reach) for axis, cells in enumerate(grid)]

    def annotated(self, row: dict[str, Any], region: Region | None, sizes: np.ndarray) -> dict[str, Any]:
        """Give a row its own dish's flags and range, and the paper's class. A confluent drop is overgrown.

        Args:
            row: the totals of a region or of the image.
            region: the region, or ``None`` for the image.
            sizes: the number of pixels of each colony in the row.

        Returns:
            The completed row.
        """
        flags, cells = flags_in(row), dict[str, Any]()
        if region and len(self.vessels) > 1:
            vessel = self.vessels[region.part]
            flags = vessel.flags + [UNCLEAR_COLOURS] * (UNCLEAR_COLOURS in flags)
            if region.is_whole and vessel.count_range:
                cells = {end: count for end, count in zip(RANGE, vessel.count_range, strict=True) if end in row}
        own = self.divisions.get(self.vessels[region.part].name) if region and self.vessels else None
        division = own or self.division or Division()
        if self.is_plate and region and not region.is_whole:
            is_pinned = division.kind == "grid" and np.prod(division.grid) > MOST_DROPS
            if not is_pinned and is_confluent_drop(sizes, region.outline, row.get("covered_share") or 0):
                flags = list(dict.fromkeys([*flags, OVERGROWN]))
        if division.kind in ("grid", "drawn"):  # Each drop or position now has its own count.
            flags = [flag for flag in flags if flag != ARRAY]
        cells |= {"class": plate_class(row["count"], flags)} if self.is_plate or "class" in row else {}
        return row | cells | {"flags": " | ".join(flags)}


def plate_class(count: int, flags: Sequence[str]) -> str:
    """Put a plate into one of the paper's classes.

    Args:
        count: its number of colonies.
        flags: its flags. An overgrown plate is in the highest class whatever its count.

    Returns:
        The class's name.
    """
    return CLASS_NAMES[-1 if OVERGROWN in flags else count_class(count)]


def sized_like(vessels: Sequence[Vessel], found: Sequence[Vessel], dish_mm: float) -> list[Vessel]:
    """Give dishes the sizes that a job found.

    Args:
        vessels: the dishes to size.
        found: the job's dishes. Each lends its size to one of its kind in its place.
        dish_mm: the size of any other round dish.

    Returns:
        Copies of ``vessels``.
    """
    sized = []
    for vessel in vessels:
        alike = (each for each in found if (each.is_box, each.is_well) == (vessel.is_box, vessel.is_well))
        usual = vessel.millimetres if vessel.is_box or vessel.is_well else dish_mm
        size = next((each.millimetres for each in alike if each.dish.radius_at(*vessel.dish.centre) < 1), usual)
        sized.append(vessel.model_copy(update={"millimetres": size}))
    return sized


def _assumed_widths(vessels: Sequence[Vessel], options: PredictorOptions) -> list[Note]:
    widest = max(vessels, key=lambda vessel: vessel.dish.width)
    if widest.is_well:
        return [Note("assumed", "took the circles for wells, and the scale from the standard distance between them")]
    is_given = options.plate_mm if widest.is_box else options.dish_mm != PredictorOptions.dish_mm
    kind = "plate" if widest.is_box else "dish"
    widths = sorted({round(vessel.millimetres) for vessel in vessels}, reverse=True)
    text = f"took {'each' if len(vessels) > 1 else 'the'} {kind} to be {' or '.join(map(str, widths))} mm wide"
    return [] if is_given and len(widths) == 1 else [Note("assumed", text)]


def _span(drops: np.ndarray | Sequence[float], cells: int, reach: float) -> tuple[float, float]:
    """Where a grid starts and ends along one axis: round evenly spaced drops, or else at ``reach``."""
    if cells < 2 or len(drops) < 4 * cells:
        return -reach, reach
    pitches = 2 / cells * np.linspace(0.5, 1.05, 221)
    waves = np.exp(2j * np.pi * np.asarray(drops) / pitches[:, None]).mean(axis=1)
    best = np.abs(waves).argmax()
    if abs(waves[best]) < max(0.25, 2.6 / np.sqrt(len(drops))) or np.ptp(drops) < pitches[best]:
        return -reach, reach
    starts = pitches[best] * (np.angle(waves[best]) / (2 * np.pi) - 0.5 - np.arange(-1, cells + 2))
    ends = starts + cells * pitches[best]
    # Stray colonies and rows without growth leave the first row in doubt, so the most central choice wins a tie.
    missed = ((np.asarray(drops) < starts[:, None]) | (np.asarray(drops) > ends[:, None])).mean(axis=1)
    chosen = (20 * missed + np.abs(starts + ends)).argmin()
    return float(starts[chosen]), float(ends[chosen])
