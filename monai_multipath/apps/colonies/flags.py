"""The reasons to flag a plate for review. ``benchmarks/phone_plates.py`` measures how well each tells a wrong count."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import fft, ndimage
from skimage import measure

from ...io.images.picture import ball_diameter
from ...objects.geometry import moments
from .detection.dish import AGAR_SHARE, DISH_MM, Dish
from .detection.spots import Spots

OVERGROWN = "overgrown"
NO_DISH = "no dish found"
STREAKED = "streaked, not spread"
UNCOUNTED = "conspicuous spots not counted"
ANTIBIOGRAM = "paper discs, perhaps an antibiogram"
ARRAY = "growth in rows and columns, perhaps drops or a pinned array"
NOT_COLONIES = (ANTIBIOGRAM, ARRAY)
"""The flags under which the model's number is no colony count."""

SMALLEST_DISH = 300  # In the photo's pixels. Training plates that are shrunk to a little more still count well.
WIDEST_COLONY, SHORTEST_STREAK = 0.2, 0.22  # Of the dish's diameter.
MOST_MISSED = (0.75, 0.05)  # Uncounted spots matter if they exceed this number plus this share of the count.
PAPER_DISC_MM, PAPER_BRIGHTNESS = (4.8, 7.5), 0.9  # An antibiotic's disc is 6 mm wide, and far brighter than a lawn.
FEWEST_ROWS, LEAST_PERIODICITY = 3.5, 4.2  # Scattered colonies reach a periodicity of about 3.
MOST_HOLES = 9  # A lawn can have this many round gaps.
WIDEST_IN_REGION = 0.45  # Of the region's narrower side.
MOST_DROPS = 96  # The spots of a finer grid were pinned.


@dataclass(frozen=True)
class Surface:
    """The state of a plate's agar.

    Attributes:
        growth: the share of the agar on which the network sees growth.
        unresolved: the share with growth that is no counted colony, or one too wide to be a single colony.
        glare: the share that is overexposed.
        lumpy: the share with grain as coarse as small colonies, unlike a camera's noise.
        streaks: the number of long, thin bands of growth.
        spots: the number of conspicuous spots. Counted ones are included only if the surface is like a lawn.
        has_missed: whether enough of them to matter were not counted.
        has_discs: whether it bears paper discs.
        is_array: whether its growth lies in rows and columns.
    """

    growth: float
    unresolved: float
    glare: float
    lumpy: float
    streaks: int = 0
    spots: int = 0
    has_missed: bool = False
    has_discs: bool = False
    is_array: bool = False


def survey_surface(
    image: np.ndarray, growth: np.ndarray, counted: np.ndarray, burnt: np.ndarray, agar: np.ndarray
) -> Surface:
    """Measure the shares of the agar and its streaks.

    A lawn that covers most of a plate passes for its agar, so the grain is measured without the network.

    Args:
        image: the network's input, on a coarse grid.
        growth: where the network sees growth, on that grid.
        counted: where the counted colonies are.
        burnt: where the photo is overexposed.
        agar: where the agar is.

    Returns:
        Those of the figures that :func:`plate_flags` judges.
    """
    grey, area = image.mean(axis=0), max(1, int(np.count_nonzero(agar)))
    grown, unresolved, glare = (
        int(np.count_nonzero(mask & agar)) / area for mask in (growth, growth & ~counted, burnt & ~growth)
    )
    streaks = _streaks(growth & agar, float(ball_diameter(np.array(area), 2)) / AGAR_SHARE)
    return Surface(grown, unresolved, glare, _lumpy(grey, growth, agar), streaks)


def _lumpy(grey: np.ndarray, growth: np.ndarray, agar: np.ndarray) -> float:
    detail = np.abs(ndimage.uniform_filter(grey, 2) - ndimage.uniform_filter(grey, 7))[::2, ::2]
    flicker = sum((grey - np.roll(grey, 1, axis))[::2, ::2] ** 2 for axis in (0, 1)) / 4
    # Only bare agar is judged, since the edges of counted colonies are no grain.
    bare = agar[::2, ::2] & ~ndimage.maximum_filter(growth[::2, ::2], 5)
    is_grainy, is_coarse = (
        ndimage.uniform_filter(values * bare.astype(np.float32), 7) > 0
        for values in ((detail > 0.03) - np.float32(0.4), detail**2 - flicker)
    )
    return int((bare & is_grainy & is_coarse).sum()) / max(1, int(agar[::2, ::2].sum()))


def _streaks(growth: np.ndarray, dish_width: float) -> int:
    labels = measure.label(growth)
    if not labels.any():
        return 0
    sizes, _, spread = moments(labels)
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(spread)).T / dish_width
    widths = ball_diameter(sizes, 2) / dish_width
    # A loop's zigzag is long, and is thin or leaves most of its extent bare. Colonies that touch by chance do neither.
    lengths = np.where((major > 5 * minor) | (widths**2 < 0.35 * major * minor), major, 0)
    return int((lengths // SHORTEST_STREAK).sum())


def are_paper_discs(spots: Spots, pixels_per_mm: float) -> bool:
    """Check a plate for the discs of an antibiogram.

    Args:
        spots: its conspicuous spots.
        pixels_per_mm: on the working grid.

    Returns:
        Whether nearly all of its large, bright spots are equal discs that keep their distance, and at least three.
    """
    widths, is_bright = spots.widths / pixels_per_mm, spots.brightness > PAPER_BRIGHTNESS
    discs = is_bright & (widths > PAPER_DISC_MM[0]) & (widths < PAPER_DISC_MM[1])
    if discs.sum() < max(3, 0.8 * (is_bright & (widths > PAPER_DISC_MM[0] * 2 / 3)).sum()):
        return False
    gaps, own = scipy.spatial.distance.pdist(spots.centres[discs]), spots.widths[discs]
    return bool(own.std() < 0.08 * own.mean() and gaps.min() > 2 * own.mean())


def is_periodic(growth: np.ndarray, agar: np.ndarray) -> bool:
    """Check whether growth lies on a square lattice, of single colonies or of drops.

    Args:
        growth: where the network sees growth, on a coarse grid.
        agar: where the agar is.

    Returns:
        Whether the spectrum's highest peak, and one at right angles to it, stand far above others of their frequency.
    """
    side = fft.next_fast_len(2 * max(growth.shape))
    spectrum = np.abs(fft.rfft2(np.float32(growth - growth[agar].sum() / max(1, agar.sum())) * agar, (side, side)))
    waves = fft.fftfreq(side)[:, None] + 1j * fft.rfftfreq(side)
    first = waves.flat[(spectrum * (np.abs(waves) > FEWEST_ROWS / min(growth.shape))).argmax()]
    in_ring = np.abs(np.abs(waves) - abs(first)) <= 0.15 * abs(first)
    ring, heights = waves[in_ring], spectrum[in_ring]
    is_across = np.minimum(abs(ring - 1j * first), abs(ring + 1j * first)) < 0.15 * abs(first)
    return bool((heights * is_across).max() > max(LEAST_PERIODICITY * np.median(heights), heights.max() / 2, 1))


def is_confluent_drop(sizes: np.ndarray, outline: np.ndarray, covered_share: float) -> bool:
    """Check a region for a drop whose colonies have grown together.

    Args:
        sizes: each of its objects' number of pixels.
        outline: the region's points, as rows and columns.
        covered_share: the share of it that growth covers, counted or not.

    Returns:
        Whether one object, or the growth that was not counted, fills too much of it.
    """
    uncounted = covered_share * abs(np.linalg.det(np.stack([outline, np.roll(outline, 1, axis=0)], 1)).sum()) / 2
    largest = np.maximum(sizes.max(initial=0), uncounted - sizes.sum())
    return bool(ball_diameter(largest, 2) > WIDEST_IN_REGION * np.ptp(outline, axis=0).min())


def is_lawn_like(surface: Surface) -> bool:
    """Tell whether grain and growth cover most of the agar, as a lawn does, but also a woven pad.

    Args:
        surface: the state of the agar.

    Returns:
        Whether they do.
    """
    return surface.lumpy + surface.growth > 0.6


def plate_flags(dish: Dish | None, shape: tuple[int, ...], surface: Surface) -> list[str]:
    """List the reasons to doubt a plate's count.

    Args:
        dish: the dish, if one was found.
        shape: the rows and columns of the window that shows it.
        surface: the state of its agar.

    Returns:
        The flags' texts.
    """
    is_spread = not (surface.has_discs or surface.is_array)
    # Without a dish there is no scale, and in a close-up single colonies are wide and bare agar is lumpy.
    is_grainy = dish is not None and is_lawn_like(surface)
    # Where many spots stand out in the grain, it may be a pad's, or that of a lawn with plaques.
    is_lawn = (is_grainy and surface.spots <= MOST_HOLES) or (dish is not None and surface.unresolved > 0.1)
    overgrown = is_spread and (surface.growth > 0.55 or is_lawn)
    has_missed = surface.has_missed or (dish is not None and surface.unresolved > 0.02)
    raised = {
        NO_DISH: dish is None,
        "agar cut off by the frame": dish is not None and dish.cuts_agar(shape),
        "low resolution": dish is not None and dish.diameter < SMALLEST_DISH * min(1, dish.millimetres / DISH_MM),
        OVERGROWN: overgrown,
        "uneven surface, perhaps a lawn": is_spread and not overgrown and is_grainy,
        UNCOUNTED: is_spread and not overgrown and has_missed,
        STREAKED: is_spread and dish is not None and not dish.is_well and surface.streaks >= 3,
        ANTIBIOGRAM: surface.has_discs,
        ARRAY: surface.is_array and not surface.has_discs,
        "heavy glare": surface.glare > 0.01,
    }
    return [flag for flag, applies in raised.items() if applies]
