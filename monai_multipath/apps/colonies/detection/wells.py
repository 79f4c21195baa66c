"""Telling the wells of a plate of 6 to 96 among a photo's circles."""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.spatial`, which is slow to import, on first use.
from scipy import sparse

from ....io.images.scenes import row_letters
from .dish import Dish
from .edges import Edges

# By rows and columns: the distance between wells in millimetres, which all makers keep to within 2%.
PITCHES = {(2, 3): 39.12, (3, 4): 26.01, (4, 6): 19.3, (6, 8): 13.0, (8, 12): 9.0}
FOOTPRINT_MM = np.array([85.48, 127.76])
WELL_SHARES = (0.7, 1.03)  # A well's diameter over the pitch.
NARROWEST_OF_96 = 0.66  # Its walls are thick for its size. Narrower circles are spots on agar.
LEAST_FOUND = 0.7  # Of a plate's wells. Glare or a lawn can hide the others.
MOST_ASTRAY = 0.03  # Of the pitch.


class Lattice(NamedTuple):
    """The grid of a plate's wells.

    Attributes:
        shape: its rows and columns.
        projection: takes a well's indices to its place in the photo.
    """

    shape: tuple[int, int]
    projection: np.ndarray

    def place(self, indices: np.ndarray) -> np.ndarray:
        """Locate wells in the photo.

        Args:
            indices: their rows and columns in the lattice, which need not be whole.

        Returns:
            Their rows and columns in pixels.
        """
        projected = indices @ self.projection[:, :2].T + self.projection[:, 2]
        return projected[..., :2] / projected[..., 2:]

    def steps(self, index: np.ndarray) -> np.ndarray:
        """Measure the lattice's pitch at one well.

        Args:
            index: the well's row and column.

        Returns:
            As columns, the way to the next row and to the next column.
        """
        return (self.place(index + np.eye(2) / 2) - self.place(index - np.eye(2) / 2)).T


def find_wells(edges: Edges, circles: np.ndarray, expected: bool = False) -> list[list[Dish]]:
    """List each plate's wells in reading order, in the pixels of ``edges``.

    Args:
        edges: the photo's.
        circles: of about one size, as row, column and radius.
        expected: the user has said that these are wells. Six dishes in a holder look the same but for the plate's edge.

    Returns:
        A list of wells for each plate.
    """
    if len(circles) < 5:
        return []
    distances = scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(circles[:, :2]))
    pitch = float(np.median(np.sort(distances, axis=1)[:, 1]))
    count, groups = sparse.csgraph.connected_components(distances < 1.13 * pitch)
    plates = []
    for members in (circles[groups == group] for group in range(count)):
        share = 2 * float(np.median(members[:, 2])) / pitch
        lattice = _lattice(members[:, :2], pitch) if len(members) >= 5 else None
        least = NARROWEST_OF_96 if lattice and max(lattice.shape) == 12 else WELL_SHARES[0]
        if not lattice or not (expected or least < share < WELL_SHARES[1]):
            continue
        if expected or min(lattice.shape) > 2 or _is_framed(edges, lattice):
            plates.append(_wells(lattice, min(1, share)))
    return plates


def _lattice(centres: np.ndarray, pitch: float) -> Lattice | None:
    pairs = scipy.spatial.KDTree(centres).query_pairs(1.13 * pitch, output_type="ndarray")
    down, across = (centres[pairs[:, 1]] - centres[pairs[:, 0]]).T
    turn = np.angle(np.exp(4j * np.arctan2(down, across)).sum()) / 4
    upright = centres @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) / pitch
    phases = np.angle(np.exp(2j * np.pi * upright).sum(axis=0)) / (2 * np.pi)
    indices = np.rint(upright - phases)
    indices -= indices.min(axis=0)
    rows, columns = (indices.max(axis=0) + 1).astype(int).tolist()
    if (min(rows, columns), max(rows, columns)) not in PITCHES or len(centres) < LEAST_FOUND * rows * columns:
        return None
    known, none = np.column_stack([indices, np.ones(len(indices))]), np.zeros((len(indices), 3))
    terms = np.block([[known, none, -indices * centres[:, :1]], [none, known, -indices * centres[:, 1:]]])
    lattice = Lattice((rows, columns), np.append(np.linalg.lstsq(terms, centres.T.ravel())[0], 1).reshape(3, 3))
    astray = np.linalg.norm(lattice.place(indices) - centres, axis=1)
    return lattice if np.sqrt(np.mean(astray**2)) < MOST_ASTRAY * pitch else None


def _pitch_mm(lattice: Lattice) -> float:
    return PITCHES[min(lattice.shape), max(lattice.shape)]


def _is_framed(edges: Edges, lattice: Lattice) -> bool:
    """Whether three of a plate's sides lie where they should, as an edge or as the border of a cropped photo."""
    last = np.array(lattice.shape) - 1
    margins = (FOOTPRINT_MM[np.argsort(lattice.shape)] / _pitch_mm(lattice) - last) / 2
    sides = 0
    for axis, sign in ((0, -1), (0, 1), (1, -1), (1, 1)):
        indices = np.zeros((15, 40, 2))
        indices[..., 1 - axis] = np.linspace(-0.3, last[1 - axis] + 0.3, 40)
        indices[..., axis] = (sign > 0) * last[axis] + sign * (margins[axis] + np.linspace(-0.05, 0.06, 15))[:, None]
        along = lattice.steps(last / 2)[:, 1 - axis]
        evidence, seen = edges.along(lattice.place(indices), np.array([along[1], -along[0]]))
        # The wells' own rims touch such a line too, but only for a short way.
        is_edge = (np.maximum(evidence[1:], evidence[:-1]) > 0.3).mean(axis=1).max() > 0.75
        sides += is_edge or (seen[0].mean() > 0.5 > seen[-1].mean())
    return sides >= 3


def _wells(lattice: Lattice, share: float) -> list[Dish]:
    return [
        Dish(
            lattice.place(np.array(index)),
            lattice.steps(np.array(index)) * share / 2,
            millimetres=round(share * _pitch_mm(lattice), 2),
            name=f"{row_letters(index[0])}{index[1] + 1}",
            is_well=True,
        )
        for index in np.ndindex(lattice.shape)
    ]
