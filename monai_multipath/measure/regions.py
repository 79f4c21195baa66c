"""The parts of an image that are counted apart: its dishes or wells, and their sectors, grids or drawn areas."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from skimage import measure

from ..apps.colonies.detection.dish import DISH_MM, Dish
from ..core.settings import Strict
from ..io.images.scenes import row_letters
from ..utils.errors import UserError

GRID_SHARE = 0.845  # Of a plate's sides. On a microplate's footprint that is where the 96 wells lie.
MOST_PARTS = 48
Rim = tuple[float, float, float, float, float, float]
"""A dish's centre, as row and column, and then its axes."""
Parts = Annotated[int, Field(ge=1, le=MOST_PARTS)]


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
        """Turn a dish into plain numbers."""
        rim = np.concatenate([dish.centre, dish.axes], axis=None).round(2).tolist()
        return cls(rim=rim, **{k: v for k, v in vars(dish).items() if k not in ("centre", "axes")}, **verdict)

    @property
    def dish(self) -> Dish:
        """The same, for geometry."""
        kind = self.model_dump(exclude={"rim", "flags", "count_range"})
        return Dish(np.array(self.rim[:2]), np.reshape(self.rim[2:], (2, 2)), **kind)


class Division(Strict):
    """How each dish, or an image without one, is divided.

    Positions are down and across, from -1 to 1 within the dish or image, so that they follow a dish that moves.

    Attributes:
        sectors: how many.
        turn: of a border between sectors, in degrees. By default it follows the dish's walls, or is upright.
        grid: its rows and columns.
        corners: two opposite ones of the grid. By default a plate's grid fits its drops.
        areas: the outlines that were drawn.
        in_pixels: the areas are in the image's rows and columns, and divide the image as a whole.
    """

    kind: Literal["whole", "sectors", "grid", "drawn"] = "whole"
    sectors: Parts = 2
    turn: float | None = None
    grid: tuple[Parts, Parts] = (1, 1)
    corners: tuple[tuple[float, float], tuple[float, float]] | None = None
    areas: list[Annotated[list[tuple[float, float]], Field(min_length=3)]] = []
    in_pixels: bool = False

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read ``whole``, ``halves``, ``sectors:6`` or ``4x6``. Any other text gives none."""
        text = {"halves": "sectors:2", "thirds": "sectors:3", "quarters": "sectors:4"}.get(text.lower(), text.lower())
        found = re.fullmatch(r"sectors[:= ]*(\d{1,9})|(\d{1,9}) ?[x×] ?(\d{1,9})", text)
        if not found:
            return cls() if text == "whole" else None
        numbers = [int(number) for number in found.groups() if number]
        if min(numbers) < 1 or max(numbers) not in range(2, MOST_PARTS + 1):
            raise UserError(f"The regions '{text}' must be from 2 to {MOST_PARTS} sectors, rows or columns.")
        return cls(kind="sectors", sectors=numbers[0]) if found[1] else cls(kind="grid", grid=(numbers[0], numbers[1]))


class Region(NamedTuple):
    """One part that is counted apart.

    Attributes:
        name: empty if it is an image's only one.
        outline: rows and columns.
        vessel: the dish that it lies in, if there is one.
        is_whole: whether it is all of that dish, or of the image.
    """

    name: str
    outline: np.ndarray
    vessel: Vessel | None
    is_whole: bool


class Layout(Strict):
    """An image's dishes, and how they are divided.

    Attributes:
        shape: the image's rows and columns.
        division: by default each dish's own walls divide it.
        is_plate: whether the image is one of colonies, even if no dish was found.
    """

    shape: tuple[int, int]
    vessels: list[Vessel] = []
    division: Division | None = None
    is_plate: bool = False

    def frames(self) -> list[Dish]:
        """Return the dishes, or a rectangle that stands for the image."""
        whole = Dish(np.subtract(self.shape, 1) / 2, np.diag(self.shape) / 2, is_box=True)
        return [vessel.dish for vessel in self.vessels] or [whole]

    def nearest(self, places: np.ndarray) -> np.ndarray:
        """Return the index in :meth:`frames` of the one that each row and column lies in, or nearest to."""
        return np.argmin([frame.radius_at(*places.T) for frame in self.frames()], axis=0)

    def millimetres_at(self, places: np.ndarray) -> np.ndarray:
        """Return a pixel's width at each place, by the dish that it lies in."""
        return np.array([frame.millimetres / frame.width for frame in self.frames()])[self.nearest(places)]

    def divide(self, places: np.ndarray, drops: np.ndarray | None = None) -> tuple[list[Region], np.ndarray]:
        """List the regions in reading order, and the index of the one that holds each place, or -1.

        A grid is fitted to ``drops``, which by default are the places.
        """
        drops = places if drops is None else drops
        vessels: Sequence[Vessel | None] = [*self.vessels] or [None]
        if self.division and self.division.in_pixels and self.division.areas:
            outlines, found = _drawn(self.division.areas, places)
            owners = self.nearest(np.array([outline.mean(axis=0) for outline in outlines]))
            return [Region(str(n + 1), outlines[n], vessels[owner], False) for n, owner in enumerate(owners)], found
        regions, found = list[Region](), np.full(len(places), -1)
        nearest, nearest_to_drop = self.nearest(places), self.nearest(drops)
        for index, (frame, vessel) in enumerate(zip(self.frames(), vessels, strict=True)):
            inside = places[nearest == index], drops[nearest_to_drop == index]
            names, outlines, parts = self._parts(frame, *(np.stack(frame.within(*each.T), -1) for each in inside))
            found[nearest == index] = np.where(parts < 0, -1, parts + len(regions))
            for name, outline in zip(names, outlines, strict=True):
                full_name = "-".join(filter(None, (frame.name, name)))
                regions.append(Region(full_name, frame.centre + outline @ frame.axes.T, vessel, not name))
        return regions, found

    def division_in(self, frame: Dish) -> Division:
        """Return the division that was asked for, or else the one by a dish's walls."""
        return self.division or (Division(kind="sectors", sectors=frame.walls[0]) if frame.walls else Division())

    def _parts(
        self, frame: Dish, places: np.ndarray, drops: np.ndarray
    ) -> tuple[list[str], list[np.ndarray], np.ndarray]:
        """The names and outlines of one frame's parts, and the part of each place, all within that frame."""
        unit = replace(frame, centre=np.zeros(2), axes=np.eye(2))
        division = self.division_in(frame)
        if division.kind == "grid":
            reach = GRID_SHARE if self.vessels else 1
            spans = [_span(drops[:, axis] if self.is_plate else [], n, reach) for axis, n in enumerate(division.grid)]
            return _grid(division.grid, np.sort(division.corners, axis=0).T if division.corners else spans, places)
        if division.kind == "sectors":
            by_walls = frame.walls[1] if frame.walls else 270
            outlines, parts = _sectors(
                unit, division.sectors, by_walls if division.turn is None else division.turn, places
            )
        elif division.kind == "drawn" and division.areas:
            outlines, parts = _drawn(division.areas, places)
        else:
            return [""], [unit.outline()], np.zeros(len(places), int)
        return [str(number + 1) for number in range(len(outlines))], outlines, parts


def reading_order(outlines: Sequence[np.ndarray]) -> list[int]:
    """Order shapes, each given as rows and columns of points, in lines from the top and from the left in each line."""
    boxes = np.array([(each.min(axis=0), each.max(axis=0)) for each in outlines]).reshape(-1, 2, 2)
    middles, heights, order = boxes.mean(axis=1), np.ptp(boxes[..., 0], axis=1), list[int]()
    left = np.argsort(middles[:, 0], kind="stable").tolist()
    while left:
        line = [i for i in left if middles[i, 0] - middles[left[0], 0] <= 0.4 * min(heights[i], heights[left[0]])]
        order += sorted(line, key=lambda index: middles[index, 1])
        left = [index for index in left if index not in line]
    return order


def sector_at(count: int, turn: float, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Return the sector of each position within a dish, counted clockwise from the border at ``turn`` degrees."""
    return ((np.degrees(np.arctan2(down, across)) - turn) * count // 360).astype(int) % count


def _sectors(unit: Dish, count: int, turn: float, places: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    start, step = np.radians(turn), 2 * np.pi / count
    arcs = start + step * (np.arange(count)[:, None] + np.linspace(0, 1, 40))
    outlines = [np.vstack([(0, 0), unit.offsets(np.stack([np.sin(arc), np.cos(arc)], -1))]) for arc in arcs]
    # Each is ranked by a small square about its middle, since the wedges' own heights all reach the centre.
    middles = [outline[20] + np.array([[-1], [1]]) * min(1.25, 0.8 * step) for outline in outlines]
    order = reading_order(middles)
    return [outlines[index] for index in order], np.argsort(order)[sector_at(count, turn, *places.T)]


def _drawn(areas: Sequence[Sequence[tuple[float, float]]], places: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Where areas overlap, a place belongs to the smallest."""
    drawn = [np.array(area) for area in areas]
    outlines, parts = [drawn[index] for index in reading_order(drawn)], np.full(len(places), -1)
    for index in np.argsort([-np.ptp(outline, axis=0).prod() for outline in outlines]) if len(places) else ():
        parts[measure.points_in_poly(places, outlines[index])] = index
    return outlines, parts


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


def _grid(
    shape: tuple[int, int], spans: Sequence[tuple[float, float]] | np.ndarray, places: np.ndarray
) -> tuple[list[str], list[np.ndarray], np.ndarray]:
    """What lies beyond the grid belongs to the nearest cell."""
    down, across = (np.linspace(low, high, cells + 1) for (low, high), cells in zip(spans, shape, strict=True))
    cells = list(np.ndindex(shape))
    outlines = [np.stack([down[[r, r, r + 1, r + 1]], across[[c, c + 1, c + 1, c]]], -1) for r, c in cells]
    parts = np.searchsorted(down[1:-1], places[:, 0]) * shape[1] + np.searchsorted(across[1:-1], places[:, 1])
    return [f"{row_letters(row)}{column + 1}" for row, column in cells], outlines, parts
