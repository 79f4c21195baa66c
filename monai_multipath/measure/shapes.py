"""The object table, from which every total comes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..io.annotations.writers import LENGTHS
from ..io.images.picture import Picture, ball_diameter
from ..objects.geometry import moments
from ..postprocessing.separating import Objects
from .intensities import channel_intensities, mean_column, ratio, ring_intensities

ObjectTable = dict[str, np.ndarray]


def doubtful_below(least_confidence: float) -> float:
    """Choose the confidence under which a counted object is shown as doubtful.

    Args:
        least_confidence: the least that the model counts.

    Returns:
        A confidence from 0.6 up.
    """
    return max(0.6, least_confidence + 0.1)


def table_columns(dims: int) -> list[str]:
    """List the columns that :func:`measure_objects` gives whatever an image's channels.

    Args:
        dims: 2 or 3.

    Returns:
        Their names.
    """
    empty = np.zeros((1,) * dims, np.int32)
    table = measure_objects(Objects(empty, np.zeros(0), np.zeros(0, int)), Picture(empty[None]), (1.0,) * dims)
    return [column for column in table if not column[-1].isdigit()]


def rescaled(table: ObjectTable, spacing: np.ndarray) -> ObjectTable:
    """Give 2D objects their sizes at another scale.

    Args:
        table: columns of ``objects.csv``.
        spacing: the width of a pixel, for each object.

    Returns:
        The table with new lengths and areas.
    """
    factor = spacing / np.sqrt(table["area"] / table["pixels"])
    return table | {name: table[name] * factor for name in LENGTHS} | {"area": table["area"] * factor**2}


def places_of(table: Mapping[str, Any]) -> np.ndarray:
    """Locate the objects.

    Args:
        table: columns of ``objects.csv``.

    Returns:
        The row and the column of each centre, of shape (n, 2).
    """
    return np.column_stack([table["y"], table["x"]]).astype(float)


def measure_objects(
    objects: Objects,
    picture: Picture,
    spacing: tuple[float, ...],
    channels: Sequence[int] | None = None,
    ring: float | None = None,
) -> ObjectTable:
    """Measure each object's position, size, shape and brightness.

    Args:
        objects: the objects at the image's size.
        picture: the image as it was read.
        spacing: a pixel's sides. Sizes are in their unit, and positions in pixels.
        channels: those that ``mean_intensity`` is over, counted from 1; by default all.
        ring: the width in pixels of a ring to measure round each object.

    Returns:
        Columns of ``objects.csv``. Intensities are in the file's own values.
    """
    labels, dims = objects.labels, objects.labels.ndim
    pixels, centres, spread = moments(labels)
    size = pixels * np.prod(spacing)
    variances = np.linalg.eigvalsh(spread * np.outer(spacing, spacing))
    # A volume's x, y and z are the array axes that run most nearly along the world's.
    axes = [1, 0] if dims == 2 else np.argsort(np.abs(picture.affine[:3, :3]).argmax(axis=0), kind="stable")
    at_edge = np.concatenate([labels.take(end, axis).ravel() for axis in range(dims) for end in (0, -1)])
    ids, intensities = np.arange(1, len(objects) + 1), channel_intensities(labels, picture.pixels, not picture.rgb)
    segmented = [intensities[mean_column(channel)] for channel in channels or range(1, len(picture.pixels) + 1)]
    rings = ring_intensities(labels, picture.pixels, ring, spacing) if ring else {}
    ratios = {f"ring_ratio_{c}": ratio(intensities[mean_column(c)], means) for c, means in enumerate(rings.values(), 1)}
    return {
        "object": ids,
        "class": objects.classes,
        **{name: centres[:, axis] for name, axis in zip("xyz", axes, strict=False)},
        "pixels": pixels.astype(int),
        "area" if dims == 2 else "volume": size,
        "diameter": ball_diameter(size, dims),
        "major_axis": 2 * np.sqrt((dims + 2) * variances[:, -1]),
        "minor_axis": 2 * np.sqrt((dims + 2) * variances[:, 0]),
        "eccentricity": np.sqrt(1 - variances[:, 0] / variances[:, -1]),
        "mean_intensity": np.mean(segmented, axis=0),
        "touches_edge": np.isin(ids, at_edge).astype(int),
        "confidence": objects.confidence,
        **intensities,
        **rings,
        **ratios,
    }
