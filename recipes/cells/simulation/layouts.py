"""Where drawn cells and their nuclei lie: spread, in a sheet, round, as rods, or packed in tissue."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from skimage import measure

from monai_multipath.io.annotations.masks import numbered
from monai_multipath.objects.geometry import moments
from monai_multipath.utils.synthetic import Field

Habit = Literal["spread", "sheet", "round", "rod", "tissue"]
MOST_TRIES = 400
TURN = np.linspace(-np.pi, np.pi, 97)
# How far a cell grows beyond its own shape into free room, and how much of that shape others may cover.
REACH = {"spread": (1, 1.15), "sheet": (1.3, 2), "round": (1, 1.08), "rod": (1, 1.25), "tissue": (1, 1.5)}
OVERLAP = {"spread": 0.2, "sheet": 0.25, "round": 0.13, "rod": 0.16, "tissue": 0.25}
NUCLEUS_SHARE = {"spread": (0.33, 0.62), "sheet": (0.4, 0.8), "round": (0.45, 0.8), "tissue": (0.75, 1.12)}


class Layout(NamedTuple):
    """Label images of cells and of their nuclei, which share their ids, and the usual cell's radius in pixels."""

    cells: np.ndarray
    nuclei: np.ndarray
    radius: float
    habit: Habit


def draw_layout(field: Field, habit: Habit, diameter: float, of_nuclei: bool = False) -> Layout:
    """Place cells. ``diameter`` is that of a disc as large as the usual cell or, with ``of_nuclei``, its nucleus."""
    random, share = field.random, field.between(*NUCLEUS_SHARE.get(habit, (1, 1)))
    radius = diameter / 2 / (share if of_nuclei else 1.15 if habit == "sheet" else 1)
    wobble = radius * (field.between(0.04, 0.25) if habit in ("spread", "sheet") else field.between(0.01, 0.07))
    places = field.rows + 1j * field.columns
    for size, strength in ((1.6 * radius, 1), (max(2, 0.45 * radius), random.uniform(0.05, 0.35))):
        places = places + np.float32(wobble * strength) * (field.clouds(size) + 1j * field.clouds(size))
    allowed = field.clouds(radius * field.between(3, 12)) > random.uniform(-2.5, 0.9)
    headings, disorder = field.clouds(8 * radius) + random.uniform(0, 7), field.between(0.12, 2)
    is_microcolony = habit == "rod" and field.chance(0.55)
    crowding = (
        field.between(2.5, 7)
        if habit == "sheet" or is_microcolony
        else field.between(0.6 if habit == "tissue" else 0.12, 6)
    )
    tries = min(MOST_TRIES, 2 + random.poisson(crowding * (field.side + radius) ** 2 / (np.pi * radius**2)))
    shapes, reach = _Shapes(field, habit, radius), random.uniform(*REACH[habit])
    clumping = random.choice([0, 0.5, 0.85])
    nearest, cells = np.full(places.shape, 9, np.float32), np.zeros(places.shape, np.int32)
    inner, placed = np.full(places.shape, 9, np.float32), list[tuple[complex, complex, float, float]]()
    in_lanes = _lanes(field, shapes) if is_microcolony else []
    for attempt in range(len(in_lanes) + tries):
        length, width = shapes.size()
        centre = complex(*random.uniform(-radius / 2, field.side + radius / 2, 2))
        if is_in_lane := attempt < len(in_lanes):
            centre, turn, length, width = in_lanes[attempt]
        at = min(max(int(centre.real), 0), field.side - 1), min(max(int(centre.imag), 0), field.side - 1)
        if not is_in_lane:
            turn = complex(np.exp(1j * (headings[at] + random.normal(0, disorder))))
        if placed and not is_in_lane and field.chance(clumping):
            centre, turn = _beside(field, placed[-1 - int(random.integers(min(6, len(placed))))], length, width)
        elif nearest[at] < 1 or (placed and not allowed[at]):
            continue
        half = int(length * reach * shapes.longest_arm + 2 * wobble) + 2
        box = tuple(slice(max(0, int(c) - half), max(0, int(c) + half)) for c in (centre.real, centre.imag))
        offsets = (places[box] - centre) * turn.conjugate()
        distance = shapes.distance(offsets, length, width)
        core = distance < 1
        if not core.any() or np.count_nonzero(core & (nearest[box] < 1)) > OVERLAP[habit] * np.count_nonzero(core):
            continue
        placed.append((centre, turn, length, width))
        won = distance < nearest[box]
        nearest[box][won], cells[box][won] = distance[won], len(placed)
        oval = (length / width) ** (0.5 if habit == "tissue" else 0.22)
        shifted = offsets[won] - complex(*random.normal(0, 0.2 * max(0, 1 - share) * width, 2))
        inner[box][won] = np.hypot(shifted.real / oval, shifted.imag * oval) / (share * np.sqrt(length * width))
    cells = _largest_pieces(cells * (nearest < reach))
    inner *= 1 + field.between(0.02, 0.16) * field.clouds(max(2, share * radius * field.between(0.8, 1.6)))
    return Layout(cells, cells * (inner < 1) * (habit != "rod"), radius, habit)


def with_nuclei(field: Field, cells: np.ndarray) -> Layout:
    """Give real cells' outlines a nucleus each, where the cell is thickest."""
    cells = numbered(cells.clip(0))
    if not cells.any():
        return Layout(cells, cells, 12, "spread")
    radii = np.sqrt(moments(cells)[0] / np.pi)
    radius, ids = float(np.median(radii)), np.arange(1, len(radii) + 1)
    room = ndimage.distance_transform_edt((cells > 0) & (ndimage.minimum_filter(cells, 2) == cells))
    centres = np.array([(0, 0), *ndimage.maximum_position(room, cells, ids)])[cells]
    distance = np.hypot(field.rows - centres[..., 0], field.columns - centres[..., 1])
    inside = distance < np.r_[0, radii][cells] * field.between(0.35, 0.6) * (1 + 0.12 * field.clouds(radius))
    return Layout(cells, cells * (inside & (room > 1)), radius, "spread")


class _Shapes:
    """The shapes of one kind of cell."""

    def __init__(self, field: Field, habit: Habit, radius: float) -> None:
        self.field, self.habit, self.radius = field, habit, radius
        self.variety = field.between(0.05, 0.2 if habit == "round" else 0.32)
        self.stretch = field.between(0.05, {"round": 0.22, "spread": 0.7}.get(habit, 0.45))
        self.least_stretch = field.random.uniform(0.15, 0.55) if habit != "round" and field.chance(0.22) else 0
        self.large_share = field.between(0.03, 0.15) if habit != "rod" and field.chance(0.1) else 0
        self.slender = field.between(1.5, 5) if field.chance(0.75) else field.between(5, 22)
        self.bend, self.buds = field.between(0.01, 0.4), habit == "round" and field.chance(0.35)
        self.arms = field.between(0.3, 1.8) if habit == "spread" and field.chance(0.65) else 0
        self.lobes = field.between(0.02, 0.16) if habit == "spread" else field.between(0.005, 0.05)
        self.longest_arm = 1.2 + self.arms

    def size(self) -> tuple[float, float]:
        """Draw half a cell's length and half its width."""
        random = self.field.random
        if self.habit == "rod":
            width = max(1.3, self.radius / min(3.4, np.sqrt(1.2 * self.slender)) * np.exp(random.normal(0, 0.05)))
            return width * max(1.1, self.slender * np.exp(random.normal(0, 0.3))), width
        size = self.radius * np.exp(random.normal(0, self.variety))
        size *= random.uniform(0.35, 0.75) if self.buds and self.field.chance(0.25) else 1
        size *= self.field.between(1.7, 3.2) if self.field.chance(self.large_share) else 1
        long = np.exp(min(1.1, self.least_stretch + abs(random.normal(0, self.stretch))))
        return float(size * long), float(size / long)

    def distance(self, offsets: np.ndarray, length: float, width: float) -> np.ndarray:
        """How far out each offset from the centre lies, with 1 on the outline."""
        random = self.field.random
        if self.habit == "rod":
            across = offsets.imag - random.normal(0, self.bend) * offsets.real**2 / length
            return np.hypot((np.abs(offsets.real) - (length - width)).clip(0), across) / width
        orders = np.arange(3, 7)[:, None]
        waves = random.normal(0, self.lobes, (4, 1)) * np.cos(orders * TURN + random.uniform(0, 7, (4, 1)))
        outline = np.exp(waves.sum(axis=0))
        if self.arms:
            count = (int(random.integers(2, 6)), 1)
            apart = np.abs(np.angle(np.exp(1j * (TURN - random.uniform(0, 7, count)))))
            arms = self.arms * random.uniform(0.3, 1, count) * np.exp(-apart / random.uniform(0.12, 0.4, count))
            outline = 0.8 * outline + arms.max(axis=0)
        along, across = offsets.real / length, offsets.imag / width
        return np.hypot(along, across) / outline[((np.arctan2(across, along) + np.pi) * (48 / np.pi) + 0.5).astype(int)]


def _lanes(field: Field, shapes: _Shapes) -> list[tuple[complex, complex, float, float]]:
    """The centre, heading and half sides of rods that lie packed in lanes, in patches with a heading each."""
    random, rods = field.random, []
    patches = random.uniform(0, field.side, (int(field.between(2, 16)), 2)) @ [1, 1j]
    gap, reach = random.uniform(0.92, 1.15), field.side * min(1, 1.5 / np.sqrt(len(patches)))
    pitch = 2 * gap * shapes.size()[1]
    for number, patch in enumerate(patches):
        turn = complex(np.exp(7j * random.random()))
        for across in np.arange(-reach, reach, pitch):
            along = -reach - random.uniform(0, 3 * shapes.radius)
            while along < reach:
                length, width = shapes.size()
                centre, along = patch + turn * complex(along + length, across), along + 2 * length * gap**0.3
                is_near = max(abs(centre.real - field.side / 2), abs(centre.imag - field.side / 2)) < 0.55 * field.side
                if is_near and np.abs(patches - centre).argmin() == number:
                    rods.append((centre, turn * complex(np.exp(0.04j * random.normal())), length, width))
    return rods


def _beside(
    field: Field, other: tuple[complex, complex, float, float], length: float, width: float
) -> tuple[complex, complex]:
    """The centre and heading of a cell that touches another, end to end or side by side."""
    (centre, turn, other_length, other_width), random = other, field.random
    side = random.choice([-1, 1]) * random.uniform(0.88, 1.02)
    if length < 1.6 * width:
        step = side * np.exp(1j * random.uniform(0, 7)) * (length + width + other_length + other_width) / 2
    elif field.chance(0.4):
        step = side * (length + other_length)
    else:
        step = 1j * side * (width + other_width) + random.normal(0, 0.5) * length
    return centre + turn * complex(step), turn * complex(np.exp(1j * random.normal(0, 0.15)))


def _largest_pieces(labels: np.ndarray) -> np.ndarray:
    """Keep of each cell that others have cut up its largest piece."""
    pieces = measure.label(labels, connectivity=1)
    sizes, owners = np.bincount(pieces.ravel()), np.zeros(pieces.max() + 1, int)
    owners[pieces] = labels
    largest = np.zeros(labels.max() + 1, int)
    np.maximum.at(largest, owners, sizes)
    return labels * ((sizes == largest[owners]) & (sizes >= 4))[pieces]
