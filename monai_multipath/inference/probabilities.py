"""The network's probabilities on the image's own grid."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tifffile

from ..preprocessing.grid import place_of, resize
from ..preprocessing.stacks import slices_first
from .detections import PredictedPart


class Probabilities:
    """Gathers the probabilities of an image's parts as they pass by.

    Args:
        classes: how many the model has, with the background.

    Attributes:
        planes: each class but the background, and then the image's axes. What the model did not see is 0.
    """

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.planes: np.ndarray = np.zeros(0, np.float32)

    def of(self, parts: Iterable[PredictedPart]) -> Iterator[PredictedPart]:
        """Note each part's probabilities.

        Args:
            parts: all of one image's.

        Yields:
            The same parts.
        """
        for part in parts:
            grid, shape = part.prepared.grid, part.prepared.picture.shape
            if not self.planes.size:
                self.planes = np.zeros((self.classes - 1, *shape), np.float32)
            where = place_of(grid, shape, part.prepared.number)
            for target, plane in zip(slices_first(self.planes, part.prepared.order), part.maps[1:], strict=False):
                np.maximum(target[where], resize(grid.unturned(plane), grid.window_shape).clip(0, 1), out=target[where])
            yield part


def write_probabilities(path: Path, planes: np.ndarray) -> None:
    """Write probabilities as a 32-bit TIFF.

    Args:
        path: the file.
        planes: classes, and then the image's axes. A single class gives a file of just the image's shape.
    """
    axes = "C" * (len(planes) > 1) + "ZYX"[1 - planes.ndim :]
    tifffile.imwrite(path, planes if len(planes) > 1 else planes[0], photometric="minisblack", metadata={"axes": axes})
