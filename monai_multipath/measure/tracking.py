"""Linking objects from frame to frame, and through divisions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..objects.geometry import usual_size
from ..utils.errors import UserError

MOST_TRACKED = 10_000  # Objects in a frame. laptrack holds the distances of all pairs in memory.
USUAL_REACH = 1.5  # Diameters from one frame to the next.
LARGEST_DAUGHTER = 0.9  # Of the mother's size. A larger object is the same one, beside a newcomer.
SMALLEST_SISTER = 0.5  # Of the other daughter's size.
LEAST_DAUGHTERS = 0.4  # Both together, of the mother's size.
SIZE_WEIGHT = 0.3  # A link that doubles or halves the size costs as much as a move by this share of the reach.


@dataclass
class Track:
    """One object from its first frame to its last, as the Cell Tracking Challenge defines it.

    Args:
        number: counted from 1.
        parent: the track that divided into this one, or that it continues after a missed frame; otherwise 0.
        first: its first frame, counted from 1.
        last: its latest frame.
        start: its first position, in the unit of the objects' sizes.
        position: its latest position.
        size: its latest area or volume.
        distance: the length of its path.
        divides: whether it ended in two daughters.
    """

    number: int
    parent: int
    first: int
    last: int
    start: np.ndarray
    position: np.ndarray
    size: float
    distance: float = 0.0
    divides: bool = False


class Tracker:
    """Links each frame's objects to those of the frame before, with laptrack. It holds only two frames' objects.

    Args:
        reach: how far an object can move between frames, in the unit of its size; by default 1.5 usual diameters.

    Example::

        tracker = Tracker()
        for result in Predictor("nuclei").film("mitosis.tif"):
            numbers = [track.number for track in tracker.link(result.objects, result.spacing[::-1])]
    """

    def __init__(self, reach: float | None = None) -> None:
        self.reach, self._frame, self._count = reach, 0, 0
        self._present, self._missed, self._ended = list[Track](), list[Track](), list[Track]()

    def link(self, objects: Mapping[str, Any], spacing: tuple[float, ...] | None = None) -> list[Track]:
        """Take the next frame.

        Args:
            objects: its columns of ``objects.csv``. A frame without a result has none.
            spacing: a pixel's sides along x, y and z, if sizes are not in pixels.

        Returns:
            Each object's track.

        Raises:
            UserError: if the frame has more objects than can be linked.
        """
        sizes = np.array(objects.get("area", objects.get("volume", ())), float)
        if len(sizes) > MOST_TRACKED:
            raise UserError(f"frame {self._frame + 1} has over {MOST_TRACKED:,} objects")
        self._frame += 1
        tracks: dict[int, Track] = {}
        if len(sizes):
            positions = np.column_stack([objects[axis] for axis in "xyz" if axis in objects]) * (spacing or 1.0)
            reach = self.reach or USUAL_REACH * float(objects["diameter"][np.argmax(sizes == usual_size(sizes))])
            tracks = self._follow(positions, sizes, reach)
        self._ended = self._missed + [track for track in self._present if track.divides]
        self._missed = [track for track in self._present if track.last < self._frame and not track.divides]
        self._present = [tracks[index] for index in range(len(sizes))]
        return self._present

    def ended(self, is_last_frame: bool = False) -> list[Track]:
        """List the tracks that were closed by the latest frame.

        Args:
            is_last_frame: whether the time series ends here, and all tracks with it.

        Returns:
            Tracks that no later call returns again.
        """
        return self._ended + (self._missed + self._present) * is_last_frame

    def _follow(self, positions: np.ndarray, sizes: np.ndarray, reach: float) -> dict[int, Track]:
        """Continue, divide or start a track for each object, by its index."""

        def begin(index: int, parent: int = 0) -> Track:
            self._count += 1
            return Track(
                self._count, parent, self._frame, self._frame, positions[index], positions[index], sizes[index]
            )

        tracks: dict[int, Track] = {}
        for track, found in _links(self._present, positions, sizes, reach, may_divide=True):
            shares = sizes[found] / track.size
            if len(found) == 2 and _are_daughters(shares):
                track.divides = True
                tracks |= {index: begin(index, track.number) for index in found}
                continue
            index = min(found, key=lambda index: math.dist(positions[index], track.position))
            track.distance += math.dist(positions[index], track.position)
            track.last, track.position, track.size = self._frame, positions[index], sizes[index]
            tracks[index] = track
        new = [index for index in range(len(sizes)) if index not in tracks]
        for track, (place,) in _links(self._missed, positions[new], sizes[new], reach, may_divide=False):
            tracks[new[place]] = begin(new[place], track.number)
        return tracks | {index: begin(index) for index in new if index not in tracks}


def _are_daughters(shares: np.ndarray) -> bool:
    return bool(shares.max() < min(LARGEST_DAUGHTER, shares.min() / SMALLEST_SISTER) and shares.sum() > LEAST_DAUGHTERS)


def _links(
    tracks: list[Track], positions: np.ndarray, sizes: np.ndarray, reach: float, may_divide: bool
) -> list[tuple[Track, list[int]]]:
    """Pair tracks with the indices of the one or two positions that follow them."""
    if not tracks or not len(positions):
        return []
    from laptrack import LapTrack  # Slow to import.

    # With fixed costs for ending and starting, every link within reach is made, however few there are.
    costs: Any = dict.fromkeys(
        ("track_start_cost", "track_end_cost", "segment_start_cost", "segment_end_cost"), reach**2
    )
    tracker = LapTrack(
        cutoff=reach**2,
        splitting_cutoff=may_divide and reach**2,
        gap_closing_cutoff=False,
        no_splitting_cost=reach**2,
        **costs,
    )
    frames: Any = [([track.position for track in tracks], [track.size for track in tracks]), (positions, sizes)]
    graph = tracker.predict([np.column_stack([at, SIZE_WEIGHT * reach * np.log2(size)]) for at, size in frames])
    following = (sorted(index for _, index in graph.successors((0, place))) for place in range(len(tracks)))
    return [(track, found) for track, found in zip(tracks, following, strict=True) if found]
