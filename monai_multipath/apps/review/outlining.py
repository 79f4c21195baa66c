"""The outline of an object that a person points at: the model's if it sees anything there, or else a fitted disc."""

from collections.abc import Sequence

import numpy as np

from ...core.settings import Settings
from ...datasets.discs import fit_discs
from ...io.annotations.polygons import Patch
from ...io.images.picture import Picture, ball_size
from ...postprocessing.separating import find_objects
from ...preprocessing.grid import Grid, resize
from .gestures import disc, tight

# The model missed the object, so ever fainter signs of it are taken.
FOREGROUNDS = (0.5, 0.25, 0.1, 0.03)
LEAST_REACH = 64  # In working pixels.
SIZES = (0.15, 25)  # Times the usual object's area.


def outline_in_maps(
    point: Sequence[float], maps: np.ndarray, grid: Grid, settings: Settings, diameter: float | None
) -> Patch | None:
    """Find the object at a point in a model's maps, at ever looser thresholds.

    Args:
        point: x and y in the image.
        maps: the network's output.
        grid: the working grid that they are on.
        settings: the model's settings.
        diameter: the width of the image's usual object in pixels, if it has any.

    Returns:
        Its pixels, or ``None`` if there is no object of a likely size.
    """
    corner, zoom = np.array([side.start for side in grid.window]), grid.zoom
    at = np.floor((np.array(point[::-1]) - corner) * zoom).astype(int)
    if ((at < 0) | (at >= grid.shape)).any():
        return None
    reach = max(LEAST_REACH, round(3 * (diameter or 0) * zoom.mean()))
    start, stop = (at - reach).clip(0), np.minimum(at + reach + 1, grid.shape)
    near = maps[:, start[0] : stop[0], start[1] : stop[1]].astype(np.float32)
    for foreground in FOREGROUNDS:
        loose = settings.thresholds.model_copy(update={"foreground": foreground, "min_size": 0, "confidence": 0})
        labels = find_objects(near, settings.counting, loose).labels
        label = labels[*(at - start)]
        patch = on_image(Patch(labels == label, *start), grid) if label else None
        if patch and (not diameter or SIZES[0] < patch.mask.sum() / ball_size(diameter, 2) < SIZES[1]):
            return patch
    return None


def on_image(patch: Patch, grid: Grid) -> Patch | None:
    """Bring an object from the working grid to the image's resolution.

    Args:
        patch: its pixels on the working grid.
        grid: that grid.

    Returns:
        Its pixels in the image, or ``None`` if it is too small to have any.
    """
    start = np.array([patch.top, patch.left])
    low, high = (np.rint(each / grid.zoom).astype(int) for each in (start, start + patch.mask.shape))
    if (high <= low).any():
        return None
    top, left = (low + [side.start for side in grid.window]).tolist()
    return tight(Patch(resize(patch.mask, tuple((high - low).tolist())) > 0.5, top, left))


def fitted_disc(
    point: Sequence[float], picture: Picture | None, shape: tuple[int, int], diameter: float | None
) -> Patch:
    """Fit a disc of about the usual size to the image's edges round a point, if the image is at hand.

    Args:
        point: x and y in the image.
        picture: the image, or ``None`` for a disc of just the usual size.
        shape: the image's rows and columns.
        diameter: the width of the image's usual object in pixels, if it has any.

    Returns:
        The disc's pixels.
    """
    x, y = point
    radius = diameter / 2 if diameter else max(shape) / 150
    if picture:
        reach = 1.5 * radius * bool(diameter)
        row, column, fitted = fit_discs(picture.pixels, np.array([[x - reach, y - reach, x + reach, y + reach]]))[0]
        if np.hypot(column + 0.5 - x, row + 0.5 - y) < fitted:
            x, y, radius = column + 0.5, row + 0.5, fitted
    return disc(x, y, max(1.5, radius), shape)
