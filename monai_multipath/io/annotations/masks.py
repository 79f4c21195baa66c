"""Reading label images, and telling instance masks from semantic ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import measure

from ...core.options import LabelKind
from ...utils.errors import UserError
from ..images.files import LOSSY, read_image, suffix_of
from ..images.picture import Picture, ball_diameter

UNKNOWN = -1
"""In a label array: neither object nor background. Such pixels are not trained on or scored."""
UNRESOLVED = -2
"""In a label array: foreground, such as a lawn of bacteria, in which no single objects can be told."""
COLOUR_FLAG = 1 << 24
MOST_CLASSES = 64
WHITES = (255, 65535, COLOUR_FLAG + 0xFFFFFF)
MANY_HOLES = 8


def read_mask(path: Path) -> Picture:
    """Read a label image's ids exactly as they are stored.

    Args:
        path: the file.

    Returns:
        One channel of integers. A colour other than black becomes ``COLOUR_FLAG`` plus its 24 bits.

    Raises:
        UserError: if it has several channels that are not RGB, or negative or fractional values.
    """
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


def stored_values(values: list[int]) -> list[int]:
    """Choose the values by which written files give classes.

    Args:
        values: the classes' values in the training masks.

    Returns:
        The same values or, if any is a colour, 1, 2, 3 and so on.
    """
    return values if max(values, default=0) < COLOUR_FLAG else list(range(1, len(values) + 1))


def value_name(value: int) -> str:
    """Spell a mask's value for a message.

    Args:
        value: from :func:`read_mask`.

    Returns:
        A number, or a colour such as ``#ff0000``.
    """
    return f"#{value - COLOUR_FLAG:06x}" if COLOUR_FLAG < value < 2 * COLOUR_FLAG else str(value)


def numbered(ids: np.ndarray) -> np.ndarray:
    """Renumber objects without gaps, keeping their order.

    Args:
        ids: a label image. Values of 0 and below are kept.

    Returns:
        An int32 copy with the ids 1, 2, 3 and so on.
    """
    values = np.unique(ids[ids > 0])
    return np.where(ids > 0, np.searchsorted(values, ids) + 1, ids).astype(np.int32)


def mark_unoutlined(labels: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """Exclude the cells that have a Cell Tracking Challenge marker but no outline.

    Args:
        labels: the outlined cells.
        markers: a marker for every cell.

    Returns:
        ``labels`` with ``UNKNOWN`` in the background around those cells.
    """
    missing = (markers > 0) & ~np.isin(markers, markers[labels > 0])
    if not missing.any():
        return labels
    extents = [side.stop - side.start for box in ndimage.find_objects(numbered(labels)) for side in box]
    # A marker can sit at one end of its cell.
    reach = np.percentile(extents, 95) if extents else np.inf
    return np.where((ndimage.distance_transform_edt(~missing) <= reach) & (labels == 0), UNKNOWN, labels)


@dataclass(frozen=True)
class MaskSummary:
    """Statistics of a mask for the data check. A piece is a connected component of one value.

    Attributes:
        values: the non-zero values, cut off just past ``MOST_CLASSES``.
        ids: the number of non-zero values.
        whole_ids: how many of them have at least 80% of their pixels in one piece.
        pieces: the number of pieces.
        diameter: of the median piece, in pixels; 0 if there is none.
        main_pieces: the number of pieces that have at least 5% of the size of their value's largest.
        has_zero: whether any pixel is background.
        surround: the value of a piece that lies around everything else as a background does, or 0.
        is_hollow: whether the mask is thin lines around empty areas.
    """

    values: tuple[int, ...] = ()
    ids: int = 0
    whole_ids: int = 0
    pieces: int = 0
    diameter: float = 0
    main_pieces: int = 0
    has_zero: bool = True
    surround: int = 0
    is_hollow: bool = False


def summarise_mask(mask: np.ndarray, path: Path) -> MaskSummary:
    """Measure a mask's values and connected components.

    Args:
        mask: a 2D or 3D label image.
        path: its file.

    Returns:
        The statistics.

    Raises:
        UserError: if it is a binary mask whose edges were anti-aliased or compressed.
    """
    values = np.unique(mask[mask > 0])
    if not len(values):
        return MaskSummary()
    ids = numbered(mask.clip(0))
    pieces = measure.label(ids)
    sizes = np.bincount(pieces.ravel())[1:]
    owners = np.zeros(len(sizes) + 1, dtype=int)
    owners[pieces] = ids
    largest = np.zeros(len(values) + 1)
    np.maximum.at(largest, owners[1:], sizes)
    totals = np.bincount(ids.ravel())[1:]
    edges = _edges(pieces)
    if len(values) > 1 and (suffix_of(path) in LOSSY or _is_run_of_greys(ids[~edges], totals, len(sizes))):
        raise UserError(
            f"{path} has a run of {len(values)} greys, as anti-aliasing or JPEG leaves on a binary mask; "
            "threshold it and save it as PNG."
        )
    # A long, thin object is only as wide as it is thick.
    surfaces = np.bincount(pieces[edges], minlength=len(sizes) + 1)[1:]
    widths = np.minimum(ball_diameter(sizes, mask.ndim), 2.5 * mask.ndim * sizes / surfaces.clip(1))
    widest = int(sizes.argmax()) + 1
    return MaskSummary(
        values=tuple(values[: MOST_CLASSES + 1].tolist()),
        ids=len(values),
        whole_ids=int((largest[1:] >= 0.8 * totals).sum()),
        pieces=len(sizes),
        diameter=float(np.median(widths[sizes >= min(4, sizes.max())])),
        main_pieces=int((sizes >= 0.05 * largest[owners[1:]]).sum()),
        has_zero=bool((mask == 0).any()),
        surround=int(values[owners[widest] - 1]) if _surrounds(pieces == widest) else 0,
        is_hollow=bool(surfaces.sum() > 0.6 * sizes.sum() and ndimage.binary_fill_holes(ids).sum() > 2.5 * sizes.sum()),
    )


def _edges(labels: np.ndarray) -> np.ndarray:
    """The pixels that have a neighbour of another value along some axis."""
    edges = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        along, marked = np.moveaxis(labels, axis, 0), np.moveaxis(edges, axis, 0)
        differs = along[1:] != along[:-1]
        marked[1:] |= differs
        marked[:-1] |= differs
    return edges


def _surrounds(piece: np.ndarray) -> bool:
    """Whether a piece reaches every side of the image, and either fills most of it or has many holes."""
    sides = [piece.take(end, axis).ravel() for axis in range(piece.ndim) for end in (0, -1)]
    if not all(side.any() for side in sides):
        return False
    if piece.mean() > 0.5 and np.concatenate(sides).mean() > 0.6:
        return True
    return bool(measure.label(~piece).max() >= MANY_HOLES)


def _is_run_of_greys(inner_ids: np.ndarray, totals: np.ndarray, pieces: int) -> bool:
    """Recognise anti-aliasing: its values have no interior pixels and are scattered, unlike objects."""
    solid = np.unique(inner_ids[inner_ids > 0])
    thin = len(totals) - len(solid)
    scattered = pieces > 2 * len(totals) or totals.max() > totals.sum() / 2
    return bool(thin >= 2 and thin > 0.6 * len(totals) and scattered)


def decide_label_kind(summaries: Sequence[MaskSummary], spatial_dims: int) -> LabelKind:
    """Decide what a data set's masks hold.

    Args:
        summaries: of all its masks.
        spatial_dims: 2 or 3.

    Returns:
        ``binary``, ``instances`` or ``classes``.

    Raises:
        UserError: if they could be instances or classes.
    """
    most = max((summary.ids for summary in summaries), default=0)
    values = {value for summary in summaries for value in summary.values}
    # Masks saved as 0/1 here and 0/255 there are still one class.
    if len(values) <= 1 or (most == 1 and len(values - {1, *WHITES}) == 0):
        return "binary"
    # A stray binary mask is a fault of its own, and must not turn the others' objects into classes.
    if len(values) > MOST_CLASSES or _are_instances([one for one in summaries if one.ids > 1], spatial_dims):
        return "instances"
    if _share_whole(summaries) < 0.6 and len(values) <= 16:
        return "classes"
    if _are_instances(summaries, spatial_dims):
        return "instances"
    raise UserError(
        f"The label values {sorted(values)[:8]} could be classes or single objects; "
        "say which with --labels classes or --labels instances."
    )


def _share_whole(summaries: Sequence[MaskSummary]) -> float:
    return sum(summary.whole_ids for summary in summaries) / max(1, sum(summary.ids for summary in summaries))


def _are_instances(summaries: Sequence[MaskSummary], spatial_dims: int) -> bool:
    counts = {summary.ids for summary in summaries if summary.ids}
    values = {value for summary in summaries for value in summary.values}
    most = max(counts, default=0)
    # Organs in a volume are one piece each too, so it takes more objects to tell.
    many = most >= (4 if spatial_dims == 2 else 20) or len(counts) >= 3 or len(values) > 2 * most
    return _share_whole(summaries) >= 0.9 and many
