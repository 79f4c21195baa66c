"""Matching predicted objects one to one with true masks, boxes or points."""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.spatial`, which is slow to import, on first use.
from scipy import ndimage, sparse

from ..io.annotations.masks import UNKNOWN, numbered
from ..io.images.picture import ball_diameter
from .geometry import moments
from .truth import Truth, without_unknown

LEAST_IOU = 0.5
# The longest side of a detection over that of its box. People draw wide boxes around small colonies.
BOX_FILL = (0.25, 2.5)
# The share of an image on which a point may miss an object and still match it.
NEAR_MISS_SHARE = 0.02


class Matching(NamedTuple):
    """A one-to-one matching of an image's predicted and true objects.

    Attributes:
        found: for each predicted object that is scored, whether it is matched.
        true: the same for each true object, in the order of their ids.
        true_sizes: each true object's number of pixels; NaN for a point.
        jaccard: for SEG, each true object's IoU with the prediction that covers over half of it, or else 0. If single
            slices are labelled, there is one for each outline. NaN for boxes and points.
        found_ids: the id in the label image of each entry of ``found``.
        partners: for each true object, the index in ``found`` of its match, or -1.
    """

    found: np.ndarray
    true: np.ndarray
    true_sizes: np.ndarray
    jaccard: np.ndarray
    found_ids: np.ndarray
    partners: np.ndarray


def match_truth(found_labels: np.ndarray, truth: Truth) -> Matching:
    """Match a prediction with ground truth of any form: masks, boxes or points.

    Args:
        found_labels: the predicted label image. Objects that lie mostly where the truth is unknown are not scored.
        truth: the image's ground truth.

    Returns:
        The matching.

    Raises:
        ValueError: if the truth is only a count.
    """
    if truth.labels is None:
        raise ValueError("A count alone cannot be matched with objects.")
    known = without_unknown(found_labels, truth)
    if truth.boxes is not None:
        return match_annotations(known, truth.boxes)
    matching = match_objects(known, truth.labels)
    if not (truth.labels == UNKNOWN).any():
        return matching
    # As in the Cell Tracking Challenge, SEG takes predictions whole, so merging with an unlabelled cell is penalised.
    parts = _labelled_parts(found_labels, truth.labels, truth.unlabelled)
    return matching._replace(jaccard=np.concatenate([match_objects(found, true).jaccard for found, true in parts]))


def match_objects(found: np.ndarray, true_labels: np.ndarray) -> Matching:
    """Match the objects of two label images at an IoU of at least 0.5.

    Args:
        found: the predicted label image, 2D or 3D, with 0 for the background. Ids may have gaps.
        true_labels: the true one, of the same shape.

    Returns:
        The matching.
    """
    found_ids = _ids(found)
    found, true = numbered(found), numbered(true_labels)
    true_sizes = np.bincount(true[true > 0] - 1)
    rows, columns, shared, iou = overlaps(true, found)
    jaccard = np.zeros(len(true_sizes))
    covers = shared > true_sizes[rows] / 2
    jaccard[rows[covers]] = iou[covers]
    return _pair(rows[iou >= LEAST_IOU], columns[iou >= LEAST_IOU], true_sizes, jaccard, found_ids)


def shared_pixels(one: np.ndarray, other: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count how often each pair of ids coincides in two label images.

    Args:
        one: a label image.
        other: another of the same shape.
        where: a mask of the pixels to count.

    Returns:
        For each pair that occurs: the id in ``one``, the id in ``other``, and the number of pixels.
    """
    pairs, counts = np.unique(one[where].astype(np.int64) << 32 | other[where], return_counts=True)
    return pairs >> 32, pairs & 0xFFFFFFFF, counts


def overlaps(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """List the overlapping objects of two label images.

    Args:
        one: a label image.
        other: another of the same shape.

    Returns:
        For each pair: the id in ``one`` minus 1, the id in ``other`` minus 1, their shared pixels and their IoU.
    """
    ones, others, shared = shared_pixels(one, other, (one > 0) & (other > 0))
    rows, columns = ones - 1, others - 1
    sizes, other_sizes = (np.bincount(labels[labels > 0] - 1) for labels in (one, other))
    return rows, columns, shared, shared / (sizes[rows] + other_sizes[columns] - shared)


def match_annotations(found: np.ndarray, annotations: np.ndarray, centres_only: bool = False) -> Matching:
    """Match the objects of a 2D label image with box and point annotations.

    An annotation's centre must lie on the object or close to its centroid. A box must also contain that centroid and be
    of about the object's size.

    Args:
        found: the predicted label image.
        annotations: (n, 4): left, top, right and bottom of each annotation. A point has no size.
        centres_only: treat the predictions as points, which match any box that contains them.

    Returns:
        The matching.
    """
    found_ids = _ids(found)
    found = numbered(found)
    sizes, centres, _ = moments(found)
    centres = centres[:, ::-1] + 0.5
    middles, halves = (annotations[:, :2] + annotations[:, 2:]) / 2, (annotations[:, 2:] - annotations[:, :2]) / 2
    is_dot = ~halves.any(axis=1)
    if centres_only:
        rows, columns = _within(middles, halves.max(axis=1), centres, norm=np.inf)
    else:
        rows, columns = _pointed_at(found, centres, sizes, middles)
    fits = (np.abs(centres[columns] - middles[rows]) <= halves[rows]).all(axis=1)
    if not centres_only:
        lengths = np.array([max(side.stop - side.start for side in box) for box in ndimage.find_objects(found)])
        least, most = np.outer(BOX_FILL, 2 * halves[rows].max(axis=1))
        fits = is_dot[rows] | (fits & (least <= lengths[columns]) & (lengths[columns] <= most))
    true_sizes = np.where(is_dot, np.nan, np.pi * halves.prod(axis=1))
    return _pair(rows[fits], columns[fits], true_sizes, np.full(len(annotations), np.nan), found_ids)


def _ids(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels[labels > 0])


def _labelled_parts(
    found: np.ndarray, true: np.ndarray, unlabelled: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pairs of label images that SEG compares: one for each slice, if a volume was outlined in single slices."""
    if unlabelled is None:
        return [(found, true)]
    if true.ndim == 3:
        is_skipped = unlabelled.all(axis=(1, 2))
        if not is_skipped.all() and not unlabelled[~is_skipped].any():
            return [(found[index], true[index]) for index in np.flatnonzero(~is_skipped)]
    return [(np.where(unlabelled, 0, found), true)]


def _pointed_at(
    found: np.ndarray, centres: np.ndarray, sizes: np.ndarray, dots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List the candidate pairs, as indices of points and of objects."""
    x, y = np.floor(dots).astype(int).clip(0, np.array(found.shape[::-1]) - 1).T
    under = found[y, x]
    # A click can miss a pinpoint colony, and the middle of a ring or a bent cell is outside it.
    radii = ball_diameter(sizes, 2) / 2
    near_miss = np.sqrt(NEAR_MISS_SHARE * found.size / (np.pi * max(len(dots), len(sizes), 1)))
    columns, rows = _within(centres, np.clip(near_miss, radii / 2, 2 * radii + 1), dots, norm=2)
    return np.concatenate([np.flatnonzero(under), rows]), np.concatenate([under[under > 0] - 1, columns])


def _within(origins: np.ndarray, reaches: np.ndarray, points: np.ndarray, norm: float) -> tuple[np.ndarray, np.ndarray]:
    """List the pairs of an origin and a point within its reach, as their indices."""
    nearby = scipy.spatial.KDTree(points).query_ball_point(origins, reaches, p=norm) if len(origins) else []
    pairs = np.array([(origin, point) for origin, near in enumerate(nearby) for point in near], int).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def _pair(
    rows: np.ndarray, columns: np.ndarray, true_sizes: np.ndarray, jaccard: np.ndarray, found_ids: np.ndarray
) -> Matching:
    true, found = len(true_sizes), len(found_ids)
    graph = sparse.csr_array((np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))), (true, found))
    partners = sparse.csgraph.maximum_bipartite_matching(graph, perm_type="column")
    return Matching(np.isin(np.arange(found), partners), partners >= 0, true_sizes, jaccard, found_ids, partners)
