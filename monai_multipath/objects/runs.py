"""2D objects as runs of pixels along the rows: exact, small to store, and quick to search."""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from ..io.annotations.polygons import Patch
from ..utils.slabs import slabs

ROW, START, STOP, ID = range(4)


def runs_of(labels: np.ndarray, top: int = 0, left: int = 0) -> np.ndarray:
    """List a label image's runs as rows of ``ROW``, ``START``, ``STOP`` and ``ID``, by id and then in reading order."""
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
    """Draw runs that do not overlap, in a window of ``shape`` whose corner is at ``top`` and ``left``."""
    rows, (starts, stops) = runs[:, ROW] - top, (runs[:, [START, STOP]] - left).clip(0, shape[1]).T
    seen = (rows >= 0) & (rows < shape[0]) & (starts < stops)
    steps = np.zeros((shape[0], shape[1] + 1), np.int32)
    steps[rows[seen], starts[seen]] = runs[seen, ID]
    steps[rows[seen], stops[seen]] -= runs[seen, ID]
    return np.cumsum(steps, axis=1, out=steps)[:, :-1]


def patch_of(runs: np.ndarray) -> Patch:
    """Return the pixels of some runs, whatever their ids."""
    top, left = int(runs[:, ROW].min()), int(runs[:, START].min())
    shape = int(runs[:, ROW].max()) + 1 - top, int(runs[:, STOP].max()) - left
    return Patch(labels_from(runs, shape, top, left) > 0, top, left)


def packed(runs: np.ndarray) -> str:
    """Turn runs into text. Each differs little from the one before, so the differences are what is compressed."""
    differences = np.diff(runs, axis=0, prepend=0).T.astype("<i4")
    return base64.b64encode(zlib.compress(differences.tobytes(), 1)).decode()


def unpacked(text: str) -> np.ndarray:
    """Read what :func:`packed` wrote."""
    differences = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4").reshape(4, -1)
    return differences.T.cumsum(axis=0, dtype=np.int32)
