"""Run-length encoding of 2D label images, which is exact, compact and quick to search."""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from ..io.annotations.polygons import Patch
from ..utils.slabs import slabs

ROW, START, STOP, ID = range(4)


def runs_of(labels: np.ndarray, top: int = 0, left: int = 0) -> np.ndarray:
    """Encode a label image as runs along its rows.

    Args:
        labels: a 2D label image.
        top: added to the rows, if ``labels`` is a crop.
        left: added to the columns.

    Returns:
        (n, 4) with the columns ``ROW``, ``START``, ``STOP`` and ``ID``, sorted by id and then in reading order.
    """
    parts, width = [], labels.shape[1]
    for slab in slabs(labels.shape):
        part = labels[slab]
        changes = np.ones(part.shape, bool)
        np.not_equal(part[:, 1:], part[:, :-1], out=changes[:, 1:])
        starts = np.flatnonzero(changes)
        (rows, columns), lengths = np.divmod(starts, width), np.diff(starts, append=part.size)
        ids = part[rows, columns]
        parts.append(np.stack([rows + slab.start + top, columns + left, columns + left + lengths, ids], 1)[ids > 0])
    runs = np.concatenate(parts).astype(np.int32)
    return runs[np.argsort(runs[:, ID], kind="stable")]


def labels_from(runs: np.ndarray, shape: Sequence[int], top: int = 0, left: int = 0) -> np.ndarray:
    """Decode runs within a window of the image.

    Args:
        runs: as from :func:`runs_of`. They must not overlap.
        shape: the window's rows and columns.
        top: its first row.
        left: its first column.

    Returns:
        The window's label image.
    """
    rows, (starts, stops) = runs[:, ROW] - top, (runs[:, [START, STOP]] - left).clip(0, shape[1]).T
    seen = (rows >= 0) & (rows < shape[0]) & (starts < stops)
    steps = np.zeros((shape[0], shape[1] + 1), np.int32)
    steps[rows[seen], starts[seen]] = runs[seen, ID]
    steps[rows[seen], stops[seen]] -= runs[seen, ID]
    return np.cumsum(steps, axis=1, out=steps)[:, :-1]


def boxes_of(runs: np.ndarray) -> list[tuple[slice, slice]]:
    """Find each object's bounding box.

    Args:
        runs: as from :func:`runs_of`.

    Returns:
        The rows and the columns of each id that occurs, in order.
    """
    firsts = np.flatnonzero(np.diff(runs[:, ID], prepend=0))
    lows, highs = (extreme.reduceat(runs, firsts).tolist() for extreme in (np.minimum, np.maximum))
    return [
        (slice(low[ROW], high[ROW] + 1), slice(low[START], high[STOP])) for low, high in zip(lows, highs, strict=True)
    ]


def patch_of(runs: np.ndarray) -> Patch:
    """Decode runs as one object, whatever their ids.

    Args:
        runs: as from :func:`runs_of`; at least one.

    Returns:
        Their mask within their bounding box.
    """
    top, left = int(runs[:, ROW].min()), int(runs[:, START].min())
    shape = int(runs[:, ROW].max()) + 1 - top, int(runs[:, STOP].max()) - left
    return Patch(labels_from(runs, shape, top, left) > 0, top, left)


def packed(runs: np.ndarray) -> str:
    """Serialise runs. Consecutive runs are alike, so their differences are compressed.

    Args:
        runs: as from :func:`runs_of`.

    Returns:
        Base64 text.
    """
    differences = np.diff(runs, axis=0, prepend=0).T.astype("<i4")
    return base64.b64encode(zlib.compress(differences.tobytes(), 1)).decode()


def unpacked(text: str) -> np.ndarray:
    """Deserialise runs.

    Args:
        text: from :func:`packed`.

    Returns:
        The runs.
    """
    differences = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4").reshape(4, -1)
    return differences.T.cumsum(axis=0, dtype=np.int32)
