"""Finding copies of an image that were saved again or resized, so that their pixels are no longer equal."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

SIDE = 32
LIKENESS = 0.995


def signature(pixels: np.ndarray) -> np.ndarray:
    """A unit vector of the image's coarse detail, without its lighting; zero for a constant image."""
    plane = pixels[:, pixels.shape[1] // 2] if pixels.ndim == 4 else pixels
    step = max(1, min(plane.shape[1:]) // 1024)
    grey = plane[:, ::step, ::step].mean(axis=0, dtype=np.float32)
    # The middle only: photos from one rig share their frame and rim.
    middle = grey[tuple(slice(side // 5, side - side // 5) for side in grey.shape)]
    small = np.array(Image.fromarray(middle - middle.min()).resize((SIDE, SIDE), Image.Resampling.BOX))
    detail = ndimage.gaussian_laplace(small - small.mean(), 0.8).ravel()
    return detail / (np.linalg.norm(detail) or 1)


def look_alikes(signatures: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """For each image that has one, the index of an earlier twin and its own."""
    stack = np.stack(signatures)
    for start in range(0, len(stack), 256):
        alike = np.tril(stack[start : start + 256] @ stack[: start + 256].T > LIKENESS, start - 1)
        for row in np.flatnonzero(alike.any(axis=1)):
            yield int(alike[row].argmax()), start + int(row)
