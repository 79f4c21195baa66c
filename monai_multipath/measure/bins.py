"""The paper's bins of colony counts."""

import numpy as np

CLASS_EDGES = (40, 300)
CLASS_NAMES = ("under 40", "40 to 299", "300 and over")
FINE_BINS = 20


def count_class(counts: np.ndarray | int) -> np.ndarray:
    """Return the index in ``CLASS_NAMES`` of each count."""
    return np.digitize(counts, CLASS_EDGES)


def fine_edges(true: np.ndarray) -> np.ndarray:
    """Make 20 equal bins from 0 to the largest true count. The paper states no range for its own."""
    return np.linspace(0, max(true.max(), 1), FINE_BINS + 1)


def fine_bins(found: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fine bin of each found and each true count. The last bin is open above."""
    inner = fine_edges(true)[1:-1]
    return np.digitize(found, inner), np.digitize(true, inner)
