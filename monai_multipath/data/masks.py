"""Label images: reading them, and telling instances from classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import measure, segmentation

from ..core.errors import UserError
from ..core.settings import LabelKind
from .images import LOSSY, read_image, suffix_of
from .picture import Picture
from .sizes import ball_diameter

UNKNOWN = -1
"""In a label array: neither object nor background. Such pixels are not trained on or scored."""
UNRESOLVED = -2
"""In a label array: foreground, such as a lawn of bacteria, in which no single objects can be told."""
COLOUR_FLAG = 1 << 24
MOST_CLASSES = 64


def read_mask(path: Path) -> Picture:
    """Ids exactly as stored. A colour other than black becomes ``COLOUR_FLAG`` plus its 24 bits."""
    picture = read_image(path, as_labels=True)
    pixels = picture.pixels
    if picture.is_grey:
        ids = pixels[:1]
    elif picture.rgb and pixels.dtype == np.uint8:
        ids = np.einsum("c...,c->...", pixels, np.array([1 << 16, 1 << 8, 1]))[None]
        ids[ids > 0] += COLOUR_FLAG
    else:
        raise UserError(f"{path} has {len(pixels)} channels; save labels as one channel of whole numbers.")
    if ids.min() < 0 or (ids.dtype.kind == "f" and (ids % 1).any()):
        raise UserError(f"{path} holds negative or fractional values; save labels as whole numbers, 0 for background.")
    return replace(picture, pixels=ids.astype(np.int32 if ids.max() < 2**31 else np.int64), rgb=False)


def value_name(value: int) -> str:
    """Write a mask's value as its maker knows it: a number, or a colour such as ``#ff0000``."""
    return f"#{value - COLOUR_FLAG:06x}" if COLOUR_FLAG < value < 2 * COLOUR_FLAG else str(value)


def numbered(ids: np.ndarray) -> np.ndarray:
    """The same objects as 1, 2, 3 and so on, in the order of their ids."""
    values = np.unique(ids[ids > 0])
    return np.where(ids > 0, np.searchsorted(values, ids) + 1, ids).astype(np.int32)


def mark_unoutlined(labels: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """Set the surroundings of marked cells that have no outline to ``UNKNOWN``."""
    missing = (markers > 0) & ~np.isin(markers, markers[labels > 0])
    if not missing.any():
        return labels
    extents = [side.stop - side.start for box in ndimage.find_objects(numbered(labels)) for side in box]
    # A marker can sit at one end of its cell.
    reach = np.percentile(extents, 95) if extents else np.inf
    return np.where((ndimage.distance_transform_edt(~missing) <= reach) & (labels == 0), UNKNOWN, labels)


@dataclass(frozen=True)
class MaskSummary:
    values: tuple[int, ...]
    """The non-zero values, cut off just past ``MOST_CLASSES``."""
    ids: int
    whole_ids: int
    """How many ids are, but for crumbs, one connected piece."""
    pieces: int
    diameter: float
    """Of the median piece, in pixels; 0 if there is none."""


def summarise_mask(mask: np.ndarray, path: Path) -> MaskSummary:
    """Raises ``UserError`` for a binary mask whose edges have become a run of greys."""
    values = np.unique(mask[mask > 0])
    if not len(values):
        return MaskSummary((), 0, 0, 0, 0)
    ids = numbered(mask)
    pieces = measure.label(ids)
    sizes = np.bincount(pieces.ravel())[1:]
    owners = np.zeros(len(sizes) + 1, dtype=int)
    owners[pieces] = ids
    largest = np.zeros(len(values) + 1)
    np.maximum.at(largest, owners[1:], sizes)
    totals = np.bincount(ids.ravel())[1:]
    if len(values) > 1 and (suffix_of(path) in LOSSY or _is_run_of_greys(ids, totals, len(sizes))):
        raise UserError(
            f"{path} has a run of {len(values)} greys, as anti-aliasing or JPEG leaves on a binary mask; "
            "threshold it and save it as PNG."
        )
    round_width = ball_diameter(sizes, mask.ndim)
    # A long, thin object is only as wide as it is thick.
    surfaces = np.bincount(pieces[segmentation.find_boundaries(pieces, mode="inner")], minlength=len(sizes) + 1)[1:]
    diameter = np.median(
        np.minimum(round_width, 2.5 * mask.ndim * sizes / surfaces.clip(1))[sizes >= min(4, sizes.max())]
    )
    whole = int((largest[1:] >= 0.8 * totals).sum())
    return MaskSummary(tuple(values[: MOST_CLASSES + 1].tolist()), len(values), whole, len(sizes), float(diameter))


def _is_run_of_greys(ids: np.ndarray, totals: np.ndarray, pieces: int) -> bool:
    """Real objects and classes have an inside. Edge greys have none, and are scattered."""
    solid = np.unique(ids[~segmentation.find_boundaries(ids) & (ids > 0)])
    thin = len(totals) - len(solid)
    scattered = pieces > 2 * len(totals) or totals.max() > totals.sum() / 2
    return bool(thin >= 2 and thin > 0.6 * len(totals) and scattered)


def decide_label_kind(summaries: Sequence[MaskSummary], spatial_dims: int) -> LabelKind:
    """One answer for the whole data set, or ``UserError`` if the masks could be either."""
    most = max((summary.ids for summary in summaries), default=0)
    values = {value for summary in summaries for value in summary.values}
    # Masks saved as 0/1 here and 0/255 there are still one class.
    if len(values) <= 1 or (most == 1 and len(values - {1, 255, 65535, COLOUR_FLAG + 0xFFFFFF}) == 0):
        return "binary"
    whole = sum(summary.whole_ids for summary in summaries) / sum(summary.ids for summary in summaries)
    counts = {summary.ids for summary in summaries if summary.ids}
    if len(values) > MOST_CLASSES:
        return "instances"
    if whole < 0.6 and len(values) <= 16:
        return "classes"
    # Organs in a volume are one piece each too, so it takes more objects to tell.
    many = most >= (4 if spatial_dims == 2 else 20) or len(counts) >= 3 or len(values) > 2 * most
    if whole >= 0.9 and many:
        return "instances"
    raise UserError(
        f"The label values {sorted(values)[:8]} could be classes or single objects; "
        "say which with --labels classes or --labels instances."
    )
