"""The regions of an image that are counted apart: its parts, and their sectors, grid cells or drawn areas."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from skimage import measure

from ..core.options import PredictorOptions
from ..core.settings import Strict
from ..io.images.picture import Picture
from ..io.images.scenes import row_letters
from ..objects.boundary import Boundary
from ..utils.errors import UserError
from .shapes import ObjectTable
from .spacing import Spacing, spacing_for

MOST_PARTS = 48
Parts = Annotated[int, Field(ge=1, le=MOST_PARTS)]


class Division(Strict):
    """How each part of an image is divided into regions.

    Positions are down and across, from -1 to 1 within the part, so that they follow a part that moves.

    Attributes:
        sectors: how many.
        turn: of a border between sectors, in degrees. By default it follows the part's walls, or is upright.
        grid: its rows and columns.
        corners: two opposite ones of the grid. By default the layout places it.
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
        """Read the option ``regions``.

        Args:
            text: such as ``whole``, ``halves``, ``sectors:6`` or ``4x6``.

        Returns:
            The division, or ``None`` for any other text, which may name a file.

        Raises:
            UserError: if there would be too few or too many regions.
        """
        text = {"halves": "sectors:2", "thirds": "sectors:3", "quarters": "sectors:4"}.get(text.lower(), text.lower())
        found = re.fullmatch(r"sectors[:= ]*(\d{1,9})|(\d{1,9}) ?[x×] ?(\d{1,9})", text)
        if not found:
            return cls() if text == "whole" else None
        numbers = [int(number) for number in found.groups() if number]
        if min(numbers) < 1 or max(numbers) not in range(2, MOST_PARTS + 1):
            raise UserError(f"The regions '{text}' must be from 2 to {MOST_PARTS} sectors, rows or columns.")
        return cls(kind="sectors", sectors=numbers[0]) if found[1] else cls(kind="grid", grid=(numbers[0], numbers[1]))


class Region(NamedTuple):
    """An area that is counted apart.

    Attributes:
        name: empty if it is an image's only region.
        outline: points as rows and columns.
        part: the index in :meth:`Layout.boundaries` of the part that it lies in.
        is_whole: whether it is all of that part.
    """

    name: str
    outline: np.ndarray
    part: int
    is_whole: bool


class Layout(Strict):
    """An image's parts, and how they are divided into regions.

    Here the image is one part. An application whose steps find several overrides the methods that say so.

    Attributes:
        shape: the image's rows and columns.
        division: how each part is divided; by default along its own walls, if it has any.
        divisions: by a part's name, a division that a person gave that part alone. The journal holds these.
    """

    shape: tuple[int, int]
    division: Division | None = None
    divisions: dict[str, Division] = Field(default={}, exclude=True)

    def boundaries(self) -> Sequence[Boundary]:
        """List the parts. An application may override it.

        Returns:
            A rectangle that stands for the image.
        """
        return [Boundary(np.subtract(self.shape, 1) / 2, np.diag(self.shape) / 2, is_box=True)]

    @property
    def sorts_by_colour(self) -> bool:
        """Whether objects differ by their colour rather than by stains. An application may override it."""
        return False

    def spacing(self, picture: Picture, options: PredictorOptions) -> Spacing:
        """Choose the size of a pixel. An application may override it.

        Args:
            picture: the image.
            options: the user's options.

        Returns:
            The spacing that the file or the options state.
        """
        return spacing_for(picture, options)

    def at_own_scales(self, table: ObjectTable, options: PredictorOptions) -> ObjectTable:
        """Correct the objects' sizes where parts differ in scale. An application may override it.

        Args:
            table: the objects, measured with :meth:`spacing`.
            options: the user's options.

        Returns:
            The table, here unchanged.
        """
        return table

    def grid_spans(self, grid: tuple[int, int], anchors: np.ndarray) -> list[tuple[float, float]]:
        """Place a grid whose corners were not given. An application may override it.

        Args:
            grid: its numbers of rows and columns.
            anchors: the objects that it may be fitted to, from -1 to 1 within the part.

        Returns:
            Where it starts and ends along each axis, here at the part's edges.
        """
        return [(-1, 1)] * 2

    def annotated(self, row: dict[str, Any], region: Region | None, sizes: np.ndarray) -> dict[str, Any]:
        """Add flags and cells to a row of ``counts.csv``. An application may override it.

        Args:
            row: the totals of a region or of the image.
            region: the region, or ``None`` for the image.
            sizes: the number of pixels of each object in the row.

        Returns:
            The row, here unchanged.
        """
        return row

    def nearest(self, places: np.ndarray) -> np.ndarray:
        """Find the part that each place lies in, or nearest to.

        Args:
            places: rows and columns, of shape (n, 2).

        Returns:
            Indices in :meth:`boundaries`.
        """
        return np.argmin([boundary.radius_at(*places.T) for boundary in self.boundaries()], axis=0)

    def divide(self, places: np.ndarray, anchors: np.ndarray | None = None) -> tuple[list[Region], np.ndarray]:
        """Divide the image into its regions.

        Args:
            places: rows and columns, of shape (n, 2).
            anchors: the places that a grid may be fitted to; by default ``places``.

        Returns:
            The regions in reading order, and for each place the index of its region, or -1.
        """
        anchors = places if anchors is None else anchors
        if self.division and self.division.in_pixels and self.division.areas:
            outlines, found = _drawn(self.division.areas, places)
            owners = self.nearest(np.array([outline.mean(axis=0) for outline in outlines]))
            return [Region(str(n + 1), outlines[n], int(owner), False) for n, owner in enumerate(owners)], found
        regions, found = list[Region](), np.full(len(places), -1)
        nearest, nearest_to_anchor = self.nearest(places), self.nearest(anchors)
        for index, part in enumerate(self.boundaries()):
            inside = places[nearest == index], anchors[nearest_to_anchor == index]
            names, outlines, own = self._regions_in(part, *(np.stack(part.within(*each.T), -1) for each in inside))
            found[nearest == index] = np.where(own < 0, -1, own + len(regions))
            for name, outline in zip(names, outlines, strict=True):
                full_name = "-".join(filter(None, (part.name, name)))
                regions.append(Region(full_name, part.centre + outline @ part.axes.T, index, not name))
        return regions, found

    def division_in(self, part: Boundary) -> Division:
        """Tell how one part is divided.

        Args:
            part: one of :meth:`boundaries`.

        Returns:
            Its own division, or else the image's, or else the one along its walls.
        """
        by_walls = Division(kind="sectors", sectors=part.walls[0]) if part.walls else None
        return self.divisions.get(part.name) or self.division or by_walls or Division()

    def _regions_in(
        self, part: Boundary, places: np.ndarray, anchors: np.ndarray
    ) -> tuple[list[str], list[np.ndarray], np.ndarray]:
        """The names and outlines of one part's regions, and the region of each place, from -1 to 1 within the part."""
        unit = replace(part, centre=np.zeros(2), axes=np.eye(2))
        division = self.division_in(part)
        if division.kind == "grid":
            spans = np.sort(division.corners, axis=0).T if division.corners else self.grid_spans(division.grid, anchors)
            return _grid(division.grid, spans, places)
        if division.kind == "sectors":
            by_walls = part.walls[1] if part.walls else 270
            turn = by_walls if division.turn is None else division.turn
            outlines, found = _sectors(unit, division.sectors, turn, places)
        elif division.kind == "drawn" and division.areas:
            outlines, found = _drawn(division.areas, places)
        else:
            return [""], [unit.outline()], np.zeros(len(places), int)
        return [str(number + 1) for number in range(len(outlines))], outlines, found


def reading_order(outlines: Sequence[np.ndarray]) -> list[int]:
    """Order shapes in lines from the top, and from the left in each line.

    Args:
        outlines: each shape's points, as rows and columns.

    Returns:
        The shapes' indices in that order.
    """
    boxes = np.array([(each.min(axis=0), each.max(axis=0)) for each in outlines]).reshape(-1, 2, 2)
    middles, heights, order = boxes.mean(axis=1), np.ptp(boxes[..., 0], axis=1), list[int]()
    left = np.argsort(middles[:, 0], kind="stable").tolist()
    while left:
        line = [i for i in left if middles[i, 0] - middles[left[0], 0] <= 0.4 * min(heights[i], heights[left[0]])]
        order += sorted(line, key=lambda index: middles[index, 1])
        left = [index for index in left if index not in line]
    return order


def sector_at(count: int, turn: float, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Find the sector that positions lie in.

    Args:
        count: the number of sectors.
        turn: the angle of the first border, in degrees.
        down: the positions' distances below the centre.
        across: their distances to its right.

    Returns:
        Each sector's index, counted clockwise from that border.
    """
    return ((np.degrees(np.arctan2(down, across)) - turn) * count // 360).astype(int) % count


def _sectors(unit: Boundary, count: int, turn: float, places: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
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


def _grid(
    shape: tuple[int, int], spans: Sequence[tuple[float, float]] | np.ndarray, places: np.ndarray
) -> tuple[list[str], list[np.ndarray], np.ndarray]:
    """What lies beyond the grid belongs to the nearest cell."""
    down, across = (np.linspace(low, high, cells + 1) for (low, high), cells in zip(spans, shape, strict=True))
    cells = list(np.ndindex(shape))
    outlines = [np.stack([down[[r, r, r + 1, r + 1]], across[[c, c + 1, c + 1, c]]], -1) for r, c in cells]
    parts = np.searchsorted(down[1:-1], places[:, 0]) * shape[1] + np.searchsorted(across[1:-1], places[:, 1])
    return [f"{row_letters(row)}{column + 1}" for row, column in cells], outlines, parts
