"""What a click or a stroke does to objects' pixels. Points are x and y, with (0, 0) at the image's top left corner."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage import draw

from ...io.annotations.polygons import Patch, ellipse, pieces_of, rasterise, without_crumbs
from ...objects.runs import ID, ROW, START, STOP, labels_from, patch_of
from ...utils.errors import UserError


def tight(patch: Patch) -> Patch | None:
    """Cut a patch down to its pixels.

    Args:
        patch: a mask, and where it lies in the image.

    Returns:
        The smaller patch, or ``None`` if it has none.
    """
    rows, columns = (np.flatnonzero(patch.mask.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return None
    mask = patch.mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Patch(mask, patch.top + rows[0], patch.left + columns[0])


def ids_under(patch: Patch, runs: np.ndarray) -> np.ndarray:
    """Draw the objects in a patch's window.

    Args:
        patch: a mask, and where it lies in the image.
        runs: the objects' pixels, as ``objects.runs`` gives them.

    Returns:
        A label image of the mask's shape.
    """
    rows = runs[:, ROW]
    near = runs[(rows >= patch.top) & (rows < patch.top + len(patch.mask))]
    return labels_from(near, patch.mask.shape, patch.top, patch.left)


def id_at(point: Sequence[float], runs: np.ndarray) -> int:
    """Find the object at a point.

    Args:
        point: x and y.
        runs: the objects' pixels, as ``objects.runs`` gives them.

    Returns:
        Its id, or 0.
    """
    column, row = int(point[0]), int(point[1])
    return int(runs[(runs[:, ROW] == row) & (runs[:, START] <= column) & (column < runs[:, STOP]), ID].max(initial=0))


def without(patch: Patch, *runs: np.ndarray) -> Patch | None:
    """Take the pixels that belong to objects out of a patch.

    Args:
        patch: a mask, and where it lies in the image.
        runs: the objects' pixels, as ``objects.runs`` gives them.

    Returns:
        The largest piece that is left, if any.
    """
    taken = np.any([ids_under(patch, each) for each in runs], axis=0)
    pieces = pieces_of(patch._replace(mask=patch.mask & ~taken))
    return max(pieces, key=lambda piece: piece.mask.sum(), default=None)


def redraws(outline: Patch, runs: np.ndarray) -> bool:
    """Tell an object's new outline from that of another object, which lies beside it or on its edge.

    Args:
        outline: the pixels that a person drew round.
        runs: one object's pixels, as ``objects.runs`` gives them.

    Returns:
        Whether the outline covers most of the object, or lies mostly in it and goes round its middle.
    """
    old, under = patch_of(runs), outline.mask & (ids_under(outline, runs) > 0)
    places, shared = np.argwhere(old.mask), int(under.sum())
    # The centroid of a bent cell is outside it.
    middle = places[np.square(places - places.mean(axis=0)).sum(axis=1).argmin()] + (old.top, old.left)
    has_middle = (np.argwhere(under) + np.array([outline.top, outline.left]) == middle).all(axis=1).any()
    return bool(2 * shared >= len(places) or (2 * shared >= outline.mask.sum() and has_middle))


def disc(x: float, y: float, radius: float, shape: tuple[int, int]) -> Patch:
    """Rasterise a disc.

    Args:
        x: the centre's x.
        y: the centre's y.
        radius: in pixels.
        shape: the image's rows and columns.

    Returns:
        Its pixels within the image.
    """
    return rasterise([ellipse(x - radius, y - radius, x + radius, y + radius)], shape)


def stroke_pixels(points: np.ndarray, window: Patch) -> np.ndarray:
    """Mark where a line through the points crosses a patch's window. No object slips through it at a corner.

    Args:
        points: the stroke, as x and y.
        window: the patch.

    Returns:
        A mask of the window's shape.
    """
    corners, marked = np.floor(points[:, ::-1] - (window.top, window.left)).astype(int), np.zeros_like(window.mask)
    for start, end in zip(corners, [*corners[1:], corners[-1]], strict=True):
        rows, columns, _ = draw.line_aa(*start, *end)
        seen = (rows >= 0) & (rows < marked.shape[0]) & (columns >= 0) & (columns < marked.shape[1])
        marked[rows[seen], columns[seen]] = True
    return marked


def crossed(points: np.ndarray, runs: np.ndarray) -> list[int]:
    """List the objects that a stroke passes over.

    Args:
        points: the stroke, as x and y.
        runs: the objects' pixels, as ``objects.runs`` gives them.

    Returns:
        Their ids.
    """
    (left, top), (right, bottom) = points.min(axis=0).astype(int), points.max(axis=0).astype(int) + 1
    window = Patch(np.zeros((bottom - top, right - left), bool), top, left)
    ids = np.unique(ids_under(window, runs)[stroke_pixels(points, window)])
    return ids[ids > 0].tolist()


def cut(patch: Patch, points: np.ndarray) -> list[Patch]:
    """Cut an object along a stroke, which need not quite reach its edges. A single point halves it.

    Args:
        patch: a mask, and where it lies in the image.
        points: the stroke, as x and y.

    Returns:
        The pieces, or the patch alone if the stroke only grazed it.
    """
    if len(points) == 1:
        return _halves(patch)
    ends = [(points[0], points[min(len(points) - 1, 3)]), (points[-1], points[max(0, len(points) - 4)])]
    reach = min(patch.mask.shape) / 2
    before, after = (end + (end - inner) * reach / max(1e-6, float(np.hypot(*(end - inner)))) for end, inner in ends)
    line = stroke_pixels(np.vstack([before, points, after]), patch)
    seeds = np.zeros(patch.mask.shape, np.int32)
    # A single piece that is left shows that the stroke only grazed the object.
    for label, piece in enumerate(without_crumbs(pieces_of(Patch(patch.mask & ~_sealed(line), 0, 0))), start=1):
        seeds[piece.box][piece.mask] = label
    if seeds.max() < 2:
        return [patch]
    nearest = ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True)
    return _parts(patch, seeds[*nearest])


def _sealed(line: np.ndarray) -> np.ndarray:
    """Widen a line by a pixel, since pieces that touch at a corner count as one."""
    return line | np.pad(line, ((0, 0), (1, 0)))[:, :-1]


def _halves(patch: Patch) -> list[Patch]:
    places = np.argwhere(patch.mask).astype(float)
    if len(places) < 4:
        return [patch]
    offsets = places - places.mean(axis=0)
    along = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    labels = np.zeros(patch.mask.shape, np.int32)
    labels[patch.mask] = kmeans2(places, places[[along.argmin(), along.argmax()]], minit="matrix")[1] + 1
    return _parts(patch, labels)


def _parts(patch: Patch, labels: np.ndarray) -> list[Patch]:
    parts = (tight(patch._replace(mask=patch.mask & (labels == label))) for label in range(1, labels.max() + 1))
    return [part for part in parts if part]


def joined(ids: Sequence[int], runs: np.ndarray) -> Patch:
    """Make one object of several, and fill the gaps between them where no other object lies.

    Args:
        ids: the objects to join.
        runs: the objects' pixels, as ``objects.runs`` gives them.

    Returns:
        The new object's pixels.

    Raises:
        UserError: for fewer than two objects.
    """
    if len(ids) < 2:
        raise UserError("Drag from one object to the others that belong to it.")
    chosen = np.isin(runs[:, ID], ids)
    patch = patch_of(runs[chosen])
    if len(pieces_of(patch)) > 1:
        from skimage.morphology import convex_hull_image

        return patch._replace(mask=convex_hull_image(patch.mask) & (ids_under(patch, runs[~chosen]) == 0))
    return patch
