"""A small network's estimate of how large an image's cells or nuclei are, and of whether it shows any."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .onnx_backend import open_session

NETWORK_FILE = Path(__file__).with_name("sizing.onnx")
TARGETS = ("cells", "nuclei")
STRIDE = 16
LOG_DIAMETERS = np.arange(4, 23) / 3
"""The network's classes of diameter, as powers of two."""
# A coarser level counts less, since it can take clumps for objects, and not at all for objects that it cannot resolve.
LEVEL_WEIGHT, LEAST_RESOLVED = 0.5, 6
LEAST_LIKELIHOOD = 0.05  # No one level can rule a diameter out.
PEAK_OCTAVES = 0.6


class Votes(NamedTuple):
    """What the network sees in an image.

    Attributes:
        objects: the share of it that shows the target.
        foreign: the share that shows anything else but a background, such as cells without stained nuclei.
        sizes: the shares that show things of each of ``LOG_DIAMETERS``.
        peak: the highest probability of anything but a background.
    """

    objects: float
    foreign: float
    sizes: np.ndarray
    peak: float


def votes_of(image: np.ndarray, target: str) -> Votes:
    """Run the small network once.

    Args:
        image: a normalised image of one channel or three.
        target: one of ``TARGETS``.

    Returns:
        Its outputs, averaged over the image.
    """
    sides = image.shape[1:]
    padded = np.pad(image, [(0, 0), *((0, -side % (2 * STRIDE)) for side in sides)], "symmetric")
    batch = np.ascontiguousarray(np.broadcast_to(padded, (1, 3, *padded.shape[1:])), np.float32)
    logits = _session().run(None, {"image": batch})[0][0, :, *(slice(-(-side // STRIDE)) for side in sides)]
    classes = dict(zip(TARGETS, special.softmax(np.split(logits, len(TARGETS)), axis=1), strict=True))
    (nothing, foreign), sizes = classes[target][:2], classes[target][2:]
    # Each square counts by how sure it is to show anything, or a wide background would outvote a few objects.
    objects, others = ((share * (1 - nothing)).mean() for share in (sizes.sum(axis=0), foreign))
    # Nuclei of an unknown look are often taken for cells, and their size is known all the same.
    sizes = (sizes + foreign * classes["cells"][2:]) * (1 - nothing)
    return Votes(float(objects), float(others), sizes.mean(axis=(1, 2)), float(1 - nothing.min()))


def likeliest_diameter(levels: Sequence[Votes], least: float, most: float) -> float:
    """Find the highest peak of :func:`log_likelihood` within a range.

    Args:
        levels: the votes on an image at its own size, at half of that, and so on.
        least: the smallest diameter to consider, in pixels.
        most: the largest.

    Returns:
        The diameter at the peak's middle.
    """
    logs = np.linspace(np.log2(least), np.log2(most), 100)
    scores = log_likelihood(levels, 2**logs)
    weights = special.softmax(scores) * (np.abs(logs - logs[scores.argmax()]) < PEAK_OCTAVES)
    return float(2 ** np.average(logs, weights=weights))


def log_likelihood(levels: Sequence[Votes], diameters: np.ndarray | float) -> np.ndarray:
    """Score diameters by the votes of an image pyramid.

    Args:
        levels: the votes on an image at its own size, at half of that, and so on.
        diameters: in the image's pixels.

    Returns:
        Each diameter's log-likelihood, up to a constant.
    """
    total = np.zeros(np.shape(diameters))
    for level, votes in enumerate(levels):
        seen, shares = np.log2(diameters) - level, votes.sizes + 1e-4
        ratio = LEAST_LIKELIHOOD + np.interp(seen, LOG_DIAMETERS, shares / shares.mean())
        total += LEVEL_WEIGHT**level * special.expit(4 * (seen - np.log2(LEAST_RESOLVED))) * np.log(ratio)
    return total


@cache
def _session() -> Any:
    return open_session(NETWORK_FILE.read_bytes())
