"""A time series' tracks, from its corrected frames: the Cell Tracking Challenge's layout, a table and a picture."""

import base64
import io
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from ... import __version__
from ...io.images.files import read_image
from ...io.tables.csv_writer import csv_bytes
from ...measure.tracking import MOST_TRACKED, Track, Tracker
from ...results.corrected import Corrected
from ...results.current import TRACK, CurrentResults
from ...results.folder import ResultsFolder
from ...results.record import Entry, file_key
from ...utils.errors import counted
from ...utils.files import atomic_path, shortened_path
from ...visualize import PALETTE, class_colours
from .time_series import series_among

_COLUMNS = ("track", "parent", "first_frame", "last_frame", "divides", "distance", "displacement", "unit")
_PICTURE_SIDE = 800


class SeriesTracks(NamedTuple):
    """What was written for one time series.

    Attributes:
        state: changes with its results and corrections.
        files: relative to the results folder. The last is the picture.
        text: a sentence that sums the tracks up, or says why there are none.
    """

    state: str
    files: list[str]
    text: str


def write_tracks(
    folder: ResultsFolder, current: CurrentResults, entries: Sequence[Entry], before: Mapping[str, Any]
) -> dict[str, SeriesTracks]:
    """Track each time series that has changed, a frame at a time, if the folder is set to.

    Args:
        folder: the open results folder.
        current: its results.
        entries: its images, as they stand.
        before: what the last call returned.

    Returns:
        What was written, by the time series' name.
    """
    settings, after = current.settings(), dict[str, SeriesTracks]()
    for series, frames in series_among(entries).items() if settings.get(TRACK) else ():
        results = [
            (e.key, e.date, e.method and e.method.options, [x.number for x in current.edits(e.name)]) for e in frames
        ]
        state = file_key(json.dumps([__version__, settings.get("track_distance"), results]))
        known = SeriesTracks(*before.get(series, ("", [], "")))
        if known.state == state and all((folder.path / name).exists() for name in known.files):
            after[series] = known
        elif max((entry.count for entry in frames if entry.method), default=0) > MOST_TRACKED:
            after[series] = SeriesTracks(state, [], f"No tracks, since a frame has over {MOST_TRACKED:,} objects.")
        elif any(entry.method for entry in frames):
            after[series] = SeriesTracks(
                state, *_track(folder, current, frames, Tracker(settings.get("track_distance")))
            )
    written = {name for tracks in after.values() for name in tracks.files}
    for name in {name for tracks in before.values() for name in SeriesTracks(*tracks).files} - written:
        folder.remove(name)
    return after


def tracks_file(current: CurrentResults, entry: Entry) -> Path:
    """Locate the file in the record that holds a frame's tracks between two exports.

    Args:
        current: the folder's results.
        entry: the frame's.

    Returns:
        Its path.
    """
    return current.record.path / "tracks" / f"{file_key(entry.key)}.json"


def tracks_of(current: CurrentResults, entry: Entry, ids: Sequence[int]) -> dict[str, list[int | None]]:
    """Look up the tracks of a frame's objects, as they were last written.

    Args:
        current: the folder's results.
        entry: the frame's.
        ids: of the objects, as :class:`Corrected` has them.

    Returns:
        The columns ``track`` and ``parent``, with ``None`` for an object that was not counted then.
    """
    path = tracks_file(current, entry)
    known = json.loads(path.read_bytes()) if path.is_file() else {}
    pairs = [known.get(str(key), (None, None)) for key in ids]
    return {"track": [track for track, _ in pairs], "parent": [parent for _, parent in pairs]}


def _track(
    folder: ResultsFolder, current: CurrentResults, frames: Sequence[Entry], tracker: Tracker
) -> tuple[list[str], str]:
    """Write one time series' files. Returns their names and a summary."""
    stem, totals = f"tracks/{frames[0].image}", Counter[str]()
    last = current.corrected(next(entry for entry in reversed(frames) if entry.method).name)
    shape, by_frame, count = (
        _labels(folder, last).shape,
        {entry.frame: entry for entry in frames},
        frames[-1].frame or 0,
    )
    drawing = _Drawing(last, shape)
    masks = [shortened_path(f"{stem}_RES/mask{index:0{max(3, len(str(count - 1)))}d}.tif") for index in range(count)]
    others = [shortened_path(name) for name in (f"{stem}_RES/res_track.txt", f"{stem}.csv", f"{stem}.jpg")]
    with ExitStack() as files:
        # These two grow beside the masks, each of which takes the folder's one place for an unfinished file.
        lineage, table = (files.enter_context((folder.staging / name).open("wb")) for name in ("lineage", "tracks"))
        table.write(csv_bytes([_COLUMNS]))
        for frame, name in enumerate(masks, start=1):
            entry, mask = by_frame.get(frame), np.zeros(shape, np.uint16)
            if entry and entry.method:
                result = current.corrected(entry.name)
                tracks = tracker.link(result.objects, _spacing(result))
                mask = _mask(_labels(folder, result), result.objects["object"], tracks)
                drawing.add(result.objects, tracks)
                known = zip(result.ids[result.counted].tolist(), tracks, strict=True)
                with atomic_path(tracks_file(current, entry), durable=False) as path:
                    path.write_text(json.dumps({key: (track.number, track.parent) for key, track in known}))
            else:
                tracker.link({})
            with folder.writing(name) as path:
                tifffile.imwrite(path, mask, photometric="minisblack", compression="zlib")
            for track in tracker.ended(is_last_frame=frame == count):
                lineage.write(f"{track.number} {track.first - 1} {track.last - 1} {track.parent}\n".encode())
                ways = track.distance, math.dist(track.start, track.position), last.unit
                table.write(
                    csv_bytes([(track.number, track.parent, track.first, track.last, int(track.divides), *ways)])
                )
                totals.update(tracks=1, divisions=int(track.divides))
    folder.publish(folder.staging / "lineage", others[0])
    folder.publish(folder.staging / "tracks", others[1])
    with folder.writing(others[2]) as path:
        drawing.image.save(path, quality=90, subsampling=0)
    return masks + others, f"{counted(totals['tracks'], 'track')} with {counted(totals['divisions'], 'division')}."


def _labels(folder: ResultsFolder, result: Corrected) -> np.ndarray:
    """A result with very many objects has no geometry in the record, and its label file is never changed."""
    if result.geometry:
        return result.labels()
    name = next(name for name in result.entry.files if name.startswith("labels/"))
    return read_image(folder.path / name, as_labels=True).pixels[0]


def _spacing(result: Corrected) -> tuple[float, ...] | None:
    """A pixel's sides along x, y and z. A rim that a person moved changes those of a flat image."""
    objects = result.objects
    if result.geometry and result.geometry.is_volume:
        return tuple(result.geometry.spacing[axis] for axis in result.geometry.axes)
    return (math.sqrt(objects["area"][0] / objects["pixels"][0]),) * 2 if objects.get("area") else None


def _mask(labels: np.ndarray, ids: Sequence[int], tracks: Sequence[Track]) -> np.ndarray:
    numbers = np.zeros(int(labels.max()) + 1, np.uint32)
    numbers[list(ids)] = [track.number for track in tracks]
    return numbers.astype(np.promote_types(np.min_scalar_type(numbers.max()), np.uint16))[labels]


class _Drawing:
    """Each object's path over the last frame, in one colour for each lineage, with a ring where it divides."""

    def __init__(self, last: Corrected, shape: Sequence[int]) -> None:
        self._zoom, photo = _PICTURE_SIDE / max(shape[-2:]), last.details["view"].get("photo")
        size = max(1, round(shape[-1] * self._zoom)), max(1, round(shape[-2] * self._zoom))
        if photo and len(shape) == 2:
            self.image = Image.open(io.BytesIO(base64.b64decode(photo.partition(",")[2]))).convert("RGB").resize(size)
        else:
            self.image = Image.new("RGB", size)
        self._draw = ImageDraw.Draw(self.image)
        self._recent: list[dict[int, tuple[tuple[float, float], int]]] = [{}, {}]

    def add(self, objects: Mapping[str, Any], tracks: Sequence[Track]) -> None:
        before, now = self._recent[0] | self._recent[1], {}
        siblings = Counter(track.parent for track in tracks if track.number not in before)
        for x, y, track in zip(objects["x"], objects["y"], tracks, strict=True):
            place = (x + 0.5) * self._zoom, (y + 0.5) * self._zoom
            start, lineage = before.get(track.number) or before.get(track.parent) or (place, track.number)
            self._draw.line([start, place], tuple(PALETTE[class_colours([lineage])[0]].tolist()), width=2)
            if track.parent and track.number not in before and siblings[track.parent] == 2:
                self._draw.circle(start, 6, outline="white", width=2)
            now[track.number] = place, lineage
        self._recent = [self._recent[1], now]
