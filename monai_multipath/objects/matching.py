"""Matching found objects to true ones, one to one."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial

from ..data.masks import numbered
from .measuring import moments


class Matching(NamedTuple):
    """For each found and each true object, in the order of their ids, whether it has a partner."""

    found: np.ndarray
    true: np.ndarray
    true_sizes: np.ndarray
    """In pixels."""
    jaccard: np.ndarray
    """For SEG: each true object's IoU with the found object that covers over half of it, else 0. NaN for boxes."""


def match_objects(found: np.ndarray, truth: np.ndarray) -> Matching:
    """Match by IoU of at least 0.5, or, if ``truth`` is a float array of boxes, by a found centre inside a box."""
    found = numbered(found)
    return _match_boxes(found, truth) if truth.dtype.kind == "f" else _match_masks(found, numbered(truth).clip(0))


def _match_masks(found: np.ndarray, true: np.ndarray) -> Matching:
    found_sizes, true_sizes = (np.bincount(labels[labels > 0] - 1) for labels in (found, true))
    both = (found > 0) & (true > 0)
    pairs, shared = np.unique((true[both].astype(np.int64) - 1) << 32 | (found[both] - 1), return_counts=True)
    rows, columns = pairs >> 32, pairs & 0xFFFFFFFF
    iou = shared / (true_sizes[rows] + found_sizes[columns] - shared)
    jaccard = np.zeros(len(true_sizes))
    covers = shared > true_sizes[rows] / 2
    jaccard[rows[covers]] = iou[covers]
    paired = _pair(rows[iou >= 0.5], columns[iou >= 0.5], len(true_sizes), len(found_sizes))
    return Matching(*paired, true_sizes, jaccard)


def _match_boxes(found: np.ndarray, boxes: np.ndarray) -> Matching:
    centres = moments(found)[1][:, ::-1] + 0.5
    middles, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    nearby = spatial.KDTree(centres).query_ball_point(middles, halves.max(axis=1), p=np.inf) if len(boxes) else []
    inside = [
        (b, c) for b, near in enumerate(nearby) for c in near if (abs(centres[c] - middles[b]) <= halves[b]).all()
    ]
    rows, columns = np.array(inside, dtype=int).reshape(-1, 2).T
    paired = _pair(rows, columns, len(boxes), len(centres))
    return Matching(*paired, np.pi * halves.prod(axis=1), np.full(len(boxes), np.nan))


def _pair(rows: np.ndarray, columns: np.ndarray, true: int, found: int) -> tuple[np.ndarray, np.ndarray]:
    graph = sparse.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), (true, found))
    partners = sparse.csgraph.maximum_bipartite_matching(graph, perm_type="column")
    return np.isin(np.arange(found), partners), partners >= 0
