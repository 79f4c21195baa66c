"""Pieces of one large object, told from neighbours by their shape."""

import numpy as np
from scipy import sparse

from ..data.sizes import ball_diameter
from .slabs import relabel, sums_by_label

# Two discs that have grown together share a border of at most about 1.4 diameters, counted in pixel sides.
LONGEST_BORDER = 1.8


def join_fragments(labels: np.ndarray, peaks: np.ndarray, usual_size: int) -> np.ndarray:
    """Join, in place, each 2D object that a large one mostly surrounds, such as a glint. Returns the new peaks."""
    sizes = sums_by_label(labels)
    sides = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
    meeting = np.concatenate([np.stack([a[at], b[at]], 1) for a, b in sides for at in [(a != b) & (a > 0) & (b > 0)]])
    pairs, border = np.unique(np.sort(meeting, axis=1), axis=0, return_counts=True)
    smaller, larger = np.sort(sizes[pairs], axis=1).T
    pieces = pairs[(border > LONGEST_BORDER * ball_diameter(smaller, 2)) & (larger > usual_size)]
    graph = sparse.coo_array((np.ones(len(pieces)), pieces.T), (len(sizes),) * 2)
    count, new_ids = sparse.csgraph.connected_components(graph, directed=False)
    relabel(labels, new_ids.astype(np.int32))
    joined = np.zeros(count)
    np.maximum.at(joined, new_ids[1:], peaks)
    return joined[1:]
