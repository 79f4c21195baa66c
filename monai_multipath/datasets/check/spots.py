"""Comparing labels with a blob detector's response: do they lie on the image's spots, and on most of them?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.spatial`, which is slow to import, on first use.
from PIL import Image
from scipy import ndimage, special

SPOT_WIDTH = 6
"""A map responds most to objects this many of its pixels across."""
MAP_SIDES = (16, 1024)
SPOT_SHARE = 0.15
"""This share of a map counts as bright spots, and as much as dark ones."""
ON_SPOTS = 0.7
"""Labels fit their image if this share of them lies on spots."""
MOST_POINTS = 300
LIKENESS = 0.6
"""The correlation from which a spot looks like the mean labelled one."""
LIKENESS_WITHOUT_SIZE = 0.7
"""The same if the objects' size is guessed, as a grain or a halo can then be taken for the object."""
SAME_GROUND = 0.3
"""Backgrounds are alike if they differ by less than this share of the labelled spots' contrast."""
FEWEST_WITHOUT_SIZE = 5
"""Fewer labels than this cannot show the objects' size."""


class SpotMap(NamedTuple):
    """A downsampled image, and its response to a blob filter of one size.

    Attributes:
        pixels: up to three channels.
        response: positive in a bright spot and negative in a dark one.
        limits: the responses at which dark and bright spots begin.
        zoom: from the image to the map, along x and y.
    """

    pixels: np.ndarray
    response: np.ndarray
    limits: np.ndarray
    zoom: np.ndarray

    def places(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert points to this map's indices.

        Args:
            points: (..., 2): x and y in the image.

        Returns:
            Their rows and their columns.
        """
        places = (points * self.zoom).astype(int).clip(0, np.array(self.response.shape[::-1]) - 1)
        return places[..., 1], places[..., 0]

    def hits(self, points: np.ndarray) -> np.ndarray:
        """Measure how well points lie on spots.

        Args:
            points: (..., n, 2): sets of points, as x and y in the image.

        Returns:
            Each set's share on dark spots or on bright ones, whichever is greater.
        """
        seen = self.response[self.places(points)]
        return np.maximum((seen < self.limits[0]).mean(axis=-1), (seen > self.limits[1]).mean(axis=-1))

    def distinct(self, points: np.ndarray) -> int:
        """Count independent points.

        Args:
            points: (n, 2): x and y in the image.

        Returns:
            The number of spot-sized cells that they occupy.
        """
        x, y = (points * self.zoom // SPOT_WIDTH).astype(int).T
        return len(np.unique(x * MAP_SIDES[1] + y))

    def tells_apart(self, points: np.ndarray) -> bool:
        """Check that this map can test the points. Those that crowd into a few spots all hit or all miss.

        Args:
            points: (n, 2): x and y in the image.

        Returns:
            Whether over half of them are independent.
        """
        return self.distinct(points) > len(points) / 2


def spot_maps(pixels: np.ndarray, diameter: float = 0) -> list[SpotMap]:
    """Run the blob filter on an image.

    Args:
        pixels: (channels, rows, columns).
        diameter: of the objects in pixels, or 0 if it is not known.

    Returns:
        One map for that diameter, or one for each octave.
    """
    longest = max(pixels.shape[1:])
    side = min(longest, MAP_SIDES[1], longest * SPOT_WIDTH / diameter if diameter else np.inf)
    step = max(1, int(longest / side / 1.5))
    small, maps = pixels[:3, step // 2 :: step, step // 2 :: step], list[SpotMap]()
    while side >= MAP_SIDES[0] and small.size and not (diameter and maps):
        width, height = (max(1, round(length * side / longest)) for length in pixels.shape[:0:-1])
        planes = [Image.fromarray(plane.astype(np.float32)) for plane in small]
        small = np.array([plane.resize((width, height), Image.Resampling.BOX) for plane in planes])
        grey = small.mean(axis=0)
        response = ndimage.gaussian_filter(grey, SPOT_WIDTH / 5) - ndimage.uniform_filter(grey, 2 * SPOT_WIDTH - 1)
        limits = np.quantile(response[::2, ::2], (SPOT_SHARE, 1 - SPOT_SHARE))
        maps.append(SpotMap(small, response, limits, np.array([width, height]) / pixels.shape[:0:-1]))
        side /= 2
    return maps


def share_on_spots(maps: list[SpotMap], points: np.ndarray) -> float:
    """Measure how well points lie on spots of any size.

    Args:
        maps: the image's.
        points: (n, 2): x and y.

    Returns:
        Their share on spots, in the map where that is highest.
    """
    return max((float(spots.hits(points)) for spots in maps if spots.tells_apart(points)), default=0)


def better_placing(
    maps: list[SpotMap], points: np.ndarray, others: Mapping[str, np.ndarray], p_value: float
) -> str | None:
    """Test whether labels fit their image much better after a transformation.

    Args:
        maps: the image's.
        points: (n, 2): x and y of each label.
        others: the same points after each transformation, by its name.
        p_value: the significance level: how unlikely so good a fit must be by chance.

    Returns:
        The name of such a transformation, or ``None``.
    """
    needed = max(0.65, share_on_spots(maps, points) + 0.25)
    if needed > 1:
        return None
    step = -(-len(points) // MOST_POINTS)
    placings = np.stack([placing[::step] for placing in others.values()])
    for spots in maps:
        shares = spots.hits(placings)
        ties = np.flatnonzero(shares == shares.max())
        best = ties[len(ties) // 2]
        tries = spots.distinct(placings[best])
        if shares[best] >= needed and special.bdtrc(int(shares[best] * tries) - 1, tries, SPOT_SHARE) < p_value:
            return list(others)[best]
    return None


def unlabelled_look_alikes(
    maps: list[SpotMap], points: np.ndarray, extents: np.ndarray | None = None, mask: np.ndarray | None = None
) -> int:
    """Count the unlabelled spots that resemble the labelled ones, and lie on a like background.

    Args:
        maps: the image's.
        points: (n, 2): x and y of each labelled object's centre.
        extents: (n, 4): their bounding boxes, for vector annotations.
        mask: where the image is labelled or ignored, for a mask.

    Returns:
        The count, or 0 if the labelled spots do not resemble each other.
    """
    fitting = [spots for spots in maps if spots.hits(points) >= ON_SPOTS]
    if not fitting or (len(maps) > 1 and len(points) < FEWEST_WITHOUT_SIZE):
        return 0
    spots = max(fitting, key=lambda spots: abs(np.median(spots.response[spots.places(points)])))
    places = spots.places(points)
    response = spots.response * np.sign(np.median(spots.response[places]))
    taken = np.zeros(response.shape, bool)
    taken[places] = True
    taken = ndimage.maximum_filter(taken, SPOT_WIDTH + 1)
    if mask is not None:
        taken |= ndimage.maximum_filter(np.array(Image.fromarray(mask).resize(taken.shape[::-1])), 3)
    if extents is not None:
        for (top, bottom), (left, right) in zip(*spots.places(extents.reshape(-1, 2, 2)), strict=True):
            taken[top : bottom + 1, left : right + 1] = True
    least = max(0, 0.75 * np.quantile(response[places], 0.25))
    peaks = (response == ndimage.maximum_filter(response, SPOT_WIDTH - 1)) & (response > least) & ~taken
    (labelled, grounds), (others, other_grounds) = (_patches(spots.pixels, *at) for at in (places, np.nonzero(peaks)))
    typical, likeness = labelled.mean(axis=0), LIKENESS if len(maps) == 1 else LIKENESS_WITHOUT_SIZE
    if _are_like(labelled, typical, likeness).mean() < 0.5:
        return 0
    # The specks of the bench round a dish would otherwise pass for colonies.
    contrast = np.linalg.norm(np.ptp(typical.reshape(len(spots.pixels), -1), axis=1))
    on_like_ground = scipy.spatial.KDTree(grounds).query(other_grounds)[0] < SAME_GROUND * contrast
    return int((_are_like(others, typical, likeness) & on_like_ground).sum())


def _are_like(patches: np.ndarray, typical: np.ndarray, likeness: float) -> np.ndarray:
    return patches @ typical > likeness * np.linalg.norm(patches, axis=1) * np.linalg.norm(typical)


def _patches(pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surroundings of each place as one row, with each channel's mean taken off, and their median colours."""
    reach = 2 * SPOT_WIDTH // 3
    side = 2 * reach + 1
    padded = np.pad(pixels, ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axis=(1, 2))[:, rows, columns]
    flat = windows.swapaxes(0, 1).reshape(len(rows), len(pixels), side**2)
    return (flat - flat.mean(axis=2, keepdims=True)).reshape(-1, len(pixels) * side**2), np.median(flat, axis=2)
