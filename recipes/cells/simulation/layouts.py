"""Where drawn cells and their nuclei lie: spread, in a sheet, round, as rods, or packed in tissue."""

import cmath
import math
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from skimage import measure

from monai_multipath.objects.geometry import moments, rims
from monai_multipath.utils.synthetic import Field

Habit = Literal["spread", "sheet", "round", "rod", "tissue"]
MOST_TRIES, MOST_ACROSS = 450, 14  # A field that is more cells across is a smaller one, mirrored.
STEPS = 256
TURN = np.linspace(-np.pi, np.pi, STEPS + 1)
# How far a cell grows beyond its own shape into free room, and how much of that shape others may cover.
REACH = {"spread": (1, 1.15), "sheet": (1.3, 2), "round": (1, 1.08), "rod": (0.9, 1.15), "tissue": (1, 1.5)}
OVERLAP = {"spread": 0.2, "sheet": 0.25, "round": 0.13, "rod": 0.16, "tissue": 0.25}
NUCLEUS_SHARE = {"spread": (0.28, 0.62), "sheet": (0.33, 0.8), "round": (0.45, 0.8), "tissue": (0.75, 1.12)}


class Layout(NamedTuple):
    """Label images of cells and of their nuclei, the usual cell's radius in pixels, and the ids of dividing cells."""

    cells: np.ndarray
    nuclei: np.ndarray
    radius: float
    habit: Habit
    dividing: tuple[int, ...] = ()


class _Cell(NamedTuple):
    """A cell's centre and heading, as row + column * 1j, and half its length and width."""

    centre: complex
    turn: complex
    length: float
    width: float


def draw_layout(field: Field, habit: Habit, diameter: float, of_nuclei: bool = False) -> Layout:
    """Place cells. ``diameter`` is that of a disc as large as the usual cell or, with ``of_nuclei``, its nucleus."""
    if (side := int(MOST_ACROSS * diameter)) < 0.9 * field.side:
        part = draw_layout(type(field)(field.random, side), habit, diameter, of_nuclei)
        cells, nuclei = (measure.label(np.pad(ids, (0, field.side - side), "symmetric")) for ids in part[:2])
        return Layout(cells, nuclei, part.radius, habit)
    random, share = field.random, field.between(*NUCLEUS_SHARE.get(habit, (1, 1)))
    radius = diameter / 2 / (share if of_nuclei else 1.1 if habit == "sheet" else 1)
    wobble = radius * (field.between(0.03, 0.25) if habit in ("spread", "sheet") else field.between(0.008, 0.08))
    ruffles = [] if habit in ("rod", "round") else [(max(2, 0.4 * radius), field.between(0.03, 0.35))]
    places = field.rows + 1j * field.columns
    for size, strength in [((1.6 if ruffles else 2.5) * radius, 1), *ruffles]:
        places = places + np.float32(wobble * strength) * (field.clouds(size) + 1j * field.clouds(size))
    allowed = field.clouds(radius * field.between(5, 16)) > random.uniform(-2.5, 0.7)
    headings, disorder = field.clouds(8 * radius) + random.uniform(0, 7), field.between(0.12, 2)
    is_microcolony = habit == "rod" and field.chance(0.6)
    is_packed = habit == "sheet" or is_microcolony or field.chance(0.2)
    crowding = field.between(3, 8) if is_packed else field.between(0.6 if habit == "tissue" else 0.12, 5)
    tries = min(MOST_TRIES, 2 + random.poisson(crowding * (field.side + radius) ** 2 / (np.pi * radius**2)))
    shapes, reach = _Shapes(field, habit, radius), random.uniform(*REACH[habit])
    if habit in ("spread", "rod") and is_packed:
        reach = random.uniform(1.05, 1.5) if habit == "spread" else random.uniform(0.9, 1.3)
    clumping, dividing = random.choice([0, 0.5, 0.85]), list[int]()
    mitoses = field.chance(0.6) * field.between(0.02, 0.25) if habit in ("spread", "sheet") else 0
    nearest, cells = np.full(places.shape, 9, np.float32), np.zeros(places.shape, np.int32)
    inner, placed, last = np.full(places.shape, 9, np.float32), list[_Cell](), field.side - 1
    in_lanes, last_success = _lanes(field, shapes) if is_microcolony else [], 0

    def pixel(place: complex) -> tuple[int, int]:
        row, column = int(place.real), int(place.imag)
        return 0 if row < 0 else last if row > last else row, 0 if column < 0 else last if column > last else column

    for attempt, spot in enumerate(random.uniform(-radius / 2, last + radius / 2, (len(in_lanes) + tries, 2)).tolist()):
        # A clump that has no room left is given up.
        is_beside = len(in_lanes) <= attempt < last_success + 12 and bool(placed) and field.chance(clumping)
        at = pixel(in_lanes[attempt].centre if attempt < len(in_lanes) else complex(*spot))
        if not is_beside and (nearest.item(at) < 1 or (placed and not allowed.item(at))):
            continue
        if attempt < len(in_lanes):
            centre, turn, length, width = in_lanes[attempt]
        else:
            centre, turn = complex(*spot), cmath.exp(1j * random.normal(headings.item(at), disorder))
            length, width = shapes.size()
        if is_dividing := field.chance(mitoses):
            length = width = radius * random.uniform(0.45, 0.8)
        if is_beside:
            centre, turn = _beside(field, placed[-1 - int(random.integers(min(6, len(placed))))], length, width)
        probes = (0, 0.6 * length, -0.6 * length, 0.6j * width, -0.6j * width)
        if sum(nearest.item(pixel(centre + turn * probe)) < 1 for probe in probes) > 1:
            continue
        far, wide = reach * shapes.longest_arm * length, reach * shapes.longest_arm * width + shapes.bend * length
        halves = math.hypot(far * turn.real, wide * turn.imag), math.hypot(far * turn.imag, wide * turn.real)
        box = tuple(
            slice(max(0, int(middle - half - 2 * wobble - 1)), max(0, int(middle + half + 2 * wobble + 2)))
            for middle, half in zip((centre.real, centre.imag), halves, strict=True)
        )
        is_plain = is_dividing and habit == "spread"
        offsets = ((field.rows[box] + 1j * field.columns[box] if is_plain else places[box]) - centre) * turn.conjugate()
        distance = np.abs(offsets) / width if is_dividing else shapes.distance(offsets, length, width)
        area = np.count_nonzero(core := distance < 1)
        if not area or np.count_nonzero(core & (nearest[box] < 1)) > OVERLAP[habit] * area:
            continue
        placed.append(_Cell(centre, turn, length, width))
        last_success = attempt
        if is_dividing:  # It stays round: it neither yields nor spreads.
            dividing.append(len(placed))
            distance = np.where(core, distance / 2, np.float32(9))
        won = distance < nearest[box]
        nearest[box][won], cells[box][won] = distance[won], len(placed)
        if habit != "rod":
            oval = random.uniform(1, 1.6) if is_dividing else (length / width) ** (0.5 if habit == "tissue" else 0.22)
            size = (0.6 if is_dividing else share) * math.sqrt(length * width)
            shifted = (offsets[won] - complex(*random.normal(0, 0.2 * max(0, width - size), 2))) / size
            along = shifted.real / oval
            across = shifted.imag * oval + random.normal(0, shapes.kidney) * (along**2 - 0.3)
            inner[box][won] = np.sqrt(along**2 + across**2)
    cells = _largest_pieces(cells * (nearest < reach))
    inner *= 1 + field.between(0.02, 0.16) * field.clouds(max(2, share * radius * field.between(0.8, 1.6)))
    return Layout(cells, cells * (inner < 1) * (habit != "rod"), radius, habit, tuple(dividing))


def with_nuclei(field: Field, cells: np.ndarray) -> Layout:
    """Give real cells' outlines a nucleus each, where the cell is thickest."""
    cells = numbered(cells.clip(0))
    if not cells.any():
        return Layout(cells, cells, 12, "spread")
    radii = np.sqrt(moments(cells)[0] / np.pi)
    radius = float(np.median(radii))
    room = ndimage.distance_transform_edt((cells > 0) & ~rims(cells)) + (cells > 0)
    order, deepest = np.argsort(room, axis=None), np.zeros(len(radii) + 1, int)
    deepest[cells.ravel()[order]] = order
    centres = np.stack(np.unravel_index(deepest, cells.shape), 1)[cells]
    distance = np.hypot(field.rows - centres[..., 0], field.columns - centres[..., 1])
    inside = distance < np.r_[0, radii][cells] * field.between(0.35, 0.6) * (1 + 0.12 * field.clouds(radius))
    return Layout(cells, cells * (inside & (room > 1)), radius, "spread")


def numbered(labels: np.ndarray) -> np.ndarray:
    """Close the gaps between ids. For the small ids of a crop, a table is several times as fast as sorting."""
    return np.r_[0, np.cumsum(np.bincount(labels.ravel())[1:] > 0)].astype(np.int32).take(labels)


class _Shapes:
    """The shapes of one kind of cell."""

    def __init__(self, field: Field, habit: Habit, radius: float) -> None:
        self.field, self.habit, self.radius = field, habit, radius
        self.variety = field.between(0.05, 0.3) if field.chance(0.88) else field.between(0.3, 0.55)
        self.stretch = field.between(0.05, {"round": 0.22, "spread": 0.7}.get(habit, 0.5))
        self.least_stretch = field.random.uniform(0.15, 0.65) if habit != "round" and field.chance(0.22) else 0
        self.large_share = field.between(0.03, 0.15) if habit != "rod" and field.chance(0.1) else 0
        self.slender = field.between(1.6, 5) if field.chance(0.8) else field.between(5, 22)
        self.bend = field.between(0.01, 0.3) if habit == "rod" else 0
        self.kidney, self.buds = field.between(0.03, 0.45), habit == "round" and field.chance(0.35)
        self.waist = field.chance(0.6) * field.random.uniform(0.1, 0.4)
        self.arms = field.between(0.2, 1.8) if habit == "spread" and field.chance(0.65) else 0
        self.lobes = field.between(0.02, 0.14) if habit == "spread" else field.between(0.003, 0.045)
        self.corners = field.chance({"spread": 0.5, "sheet": 0.25}.get(habit, 0)) * field.random.uniform(0.3, 1.3)
        self.outlines = [self._outline() for _ in range(0 if habit == "rod" else 10 if habit == "spread" else 5)]
        self.longest_arm = float(np.max(self.outlines)) if self.outlines else 1.15

    def _outline(self) -> np.ndarray:
        """A radius for each angle: lobed or slung between corners, with or without arms, round a unit disc's area."""
        random, orders = self.field.random, np.arange(3, 7)[:, None]
        waves = random.normal(0, self.lobes, (4, 1)) * np.cos(orders * TURN + random.uniform(0, 7, (4, 1)))
        outline, count = np.exp(waves.sum(axis=0)), int(random.integers(3, 7))
        tips = (np.arange(count) + random.uniform(-0.4, 0.4, count)) * 2 * np.pi / count
        apart = np.abs((TURN - tips[:, None] + np.pi) % (2 * np.pi) - np.pi)
        if self.field.chance(self.corners):
            outline = outline**0.4 * (1 + (random.uniform(0.1, 1, (count, 1)) * np.exp(-apart * count / 1.5)).max(0))
        if self.arms:
            lengths = self.arms * random.uniform(-0.3, 1, (count, 1)).clip(0)
            outline = outline + (lengths * np.exp(-apart / random.uniform(0.08, 0.35, (count, 1)))).max(axis=0)
        return (outline / np.sqrt(np.mean(outline**2))).astype(np.float32)

    def size(self) -> tuple[float, float]:
        """Draw half a cell's length and half its width."""
        random = self.field.random
        if self.habit == "rod":
            width = max(1.3, self.radius / min(3.4, np.sqrt(1.2 * self.slender)) * math.exp(random.normal(0, 0.05)))
            return float(width * max(1.1, self.slender * math.exp(random.normal(0, 0.3)))), float(width)
        size = self.radius * math.exp(random.normal(-(self.variety**2) / 2, self.variety))
        size *= random.uniform(0.35, 0.75) if self.buds and self.field.chance(0.25) else 1
        size *= self.field.between(1.7, 3.2) if self.field.chance(self.large_share) else 1
        long = math.exp(min(1.1, self.least_stretch + abs(random.normal(0, self.stretch))))
        return float(size * long), float(size / long)

    def distance(self, offsets: np.ndarray, length: float, width: float) -> np.ndarray:
        """How far out each offset from the centre lies, with 1 on the outline."""
        random = self.field.random
        if self.habit == "rod":
            across = offsets.imag - random.normal(0, self.bend) * offsets.real**2 / length
            if self.waist and length > 1.15 * self.slender * width:  # It has begun to divide, and is still one cell.
                across = across * (1 + self.waist * np.exp(-4 * (offsets.real / width) ** 2))
            return np.hypot(np.maximum(np.abs(offsets.real) - (length - width), 0), across) / width
        outline = self.outlines[random.integers(len(self.outlines))]
        along, across = offsets.real / length, offsets.imag / width * (1 if self.field.chance(0.5) else -1)
        angles = (np.arctan2(across, along) * (STEPS / 2 / np.pi) + (STEPS + 1) / 2).astype(np.intp)
        return np.sqrt(along * along + across * across) / outline[angles]


def _lanes(field: Field, shapes: _Shapes) -> list[_Cell]:
    """Rods that lie packed in lanes, in patches with a heading each."""
    random, rods = field.random, []
    patches = random.uniform(0, field.side, (int(field.between(3, 24)), 2)) @ [1, 1j]
    gap, reach = random.uniform(0.92, 1.15), field.side * min(1, 1.1 / np.sqrt(len(patches)))
    pitch, disorder = 2 * gap * shapes.size()[1], field.between(0.02, 0.12)
    for number, patch in enumerate(patches.tolist()):
        turn = cmath.exp(7j * random.random())
        for across in np.arange(-reach, reach, pitch):
            along = -reach - random.uniform(0, 3 * shapes.radius)
            while along < reach:
                length, width = shapes.size()
                centre, along = patch + turn * complex(along + length, across), along + 2 * length * gap**0.3
                is_near = max(abs(centre.real - field.side / 2), abs(centre.imag - field.side / 2)) < 0.55 * field.side
                if is_near and np.abs(patches - centre).argmin() == number:
                    rods.append(_Cell(centre, turn * cmath.exp(1j * random.normal(0, disorder)), length, width))
    return rods


def _beside(field: Field, other: _Cell, length: float, width: float) -> tuple[complex, complex]:
    """The centre and heading of a cell that touches another, end to end or side by side."""
    (centre, turn, other_length, other_width), random = other, field.random
    side = (1 if field.chance(0.5) else -1) * random.uniform(0.88, 1.02)
    if length < 1.6 * width:
        step = side * cmath.exp(1j * random.uniform(0, 7)) * (length + width + other_length + other_width) / 2
    elif field.chance(0.4):
        step = side * (length + other_length)
    else:
        step = 1j * side * (width + other_width) + random.normal(0, 0.5) * length
    return centre + turn * step, turn * cmath.exp(1j * random.normal(0, 0.15))


def _largest_pieces(labels: np.ndarray) -> np.ndarray:
    """Keep of each cell that others have cut up its largest piece."""
    pieces = measure.label(labels, connectivity=1)
    sizes, owners = np.bincount(pieces.ravel()), np.zeros(pieces.max() + 1, int)
    owners[pieces] = labels
    largest = np.zeros(labels.max() + 1, int)
    np.maximum.at(largest, owners, sizes)
    return labels * ((sizes == largest[owners]) & (sizes >= 4))[pieces]
