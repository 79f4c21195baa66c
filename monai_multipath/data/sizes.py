"""The size of a disc or ball, and the diameter that a size amounts to."""

import numpy as np


def ball_size(diameter: float, dims: int) -> float:
    return np.pi * diameter**dims / (4 if dims == 2 else 6)


def ball_diameter(size: np.ndarray, dims: int) -> np.ndarray:
    return (size / ball_size(1, dims)) ** (1 / dims)
