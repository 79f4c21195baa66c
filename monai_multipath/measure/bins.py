"""The paper's bins of counts."""

import numpy as np

CLASS_EDGES = (40, 300)
CLASS_NAMES = ("under 40", "40 to 299", "300 and over")
FINE_BINS = 20


def count_class(counts: np.ndarray | int) -> np.ndarray:
    """Put counts into the paper's three classes.

    Args:
        counts: one count or several.

    Returns:
        The index of each in ``CLASS_NAMES``.
    """
    return np.digitize(counts, CLASS_EDGES)


def fine_edges(true: np.ndarray) -> np.ndarray:
    """Make 20 equal bins from 0 to the largest true count. The paper states no range for its own.

    Args:
        true: each image's true count.

    Returns:
        The bins' 21 edges.
    """
    return np.linspace(0, max(true.max(), 1), FINE_BINS + 1)


def fine_bins(found: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put counts into the 20 bins of :func:`fine_edges`. The last bin is open above.

    Args:
        found: each image's predicted count.
        true: each image's true count.

    Returns:
        The bins of the predicted counts, and those of the true ones.
    """
    inner = fine_edges(true)[1:-1]
    return np.digitize(found, inner), np.digitize(true, inner)
