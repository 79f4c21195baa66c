"""The reasons to flag a plate for review."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial
from skimage import measure

from ...io.images.picture import ball_diameter
from ...objects.geometry import moments
from .detection.dish import AGAR_SHARE, DISH_MM, Dish

OVERGROWN = "overgrown"
NO_DISH = "no dish found"
STREAKED = "streaked, not spread"
ANTIBIOGRAM = "paper discs, perhaps an antibiogram"
SMALLEST_DISH = 500
WIDEST_IN_REGION = 0.45  # Of the region's narrower side.
MOST_BLUR = 1.6  # About 0.3 mm, at which pinpoint colonies begin to vanish.
# These are shares of the dish's diameter. An antibiotic's disc is 6 mm wide.
WIDEST_COLONY, SHORTEST_STREAK, PAPER_DISC = 0.2, 0.22, (0.055, 0.085)


@dataclass(frozen=True)
class Surface:
    """Shares of the agar."""

    growth: float
    unresolved: float
    """Growth that is no counted colony, or one too wide to be a single colony."""
    glare: float
    lumpy: float
    """Grain as coarse as small colonies, unlike a camera's noise or a bench seen through the agar."""
    off_colour: float
    blur: float = 0
    """Not a share: the width of the sharpest edges, as a Gaussian's standard deviation in pixels."""
    streaks: int = 0
    """Not a share: the number of long, thin bands of growth."""
    has_discs: bool = False


def survey_surface(
    image: np.ndarray, growth: np.ndarray, counted: np.ndarray, burnt: np.ndarray, agar: np.ndarray
) -> Surface:
    """Measure the state of the agar.

    A lawn that covers most of a plate passes for its agar, so two of the figures do not rely on the network.

    Args:
        image: the network's input, on a coarse grid.
        growth: where the network sees growth, on that grid.
        counted: where the counted colonies are.
        burnt: where the photo is overexposed.
        agar: where the agar is.

    Returns:
        The figures that :func:`plate_flags` judges.
    """
    grey = image.mean(axis=0)
    bare = agar & ~ndimage.maximum_filter(growth, 7)

    def nearby(values: np.ndarray) -> np.ndarray:
        """Over bare agar only, since the edges of counted colonies are no grain."""
        return ndimage.uniform_filter(values * bare.astype(np.float32), 15)

    detail = np.abs(ndimage.uniform_filter(grey, 2) - ndimage.uniform_filter(grey, 7))
    flicker = sum((grey - np.roll(grey, 1, axis)) ** 2 for axis in (0, 1)) / 4
    grainy = bare & (nearby((detail > 0.03) - np.float32(0.4)) > 0)
    lumpy = grainy & (nearby(detail**2 - flicker) > 0)
    off_colour = bare & ~burnt & (np.abs(image).max(axis=0) > 0.9)
    masks = (growth, growth & ~counted, burnt & ~growth, lumpy, off_colour)
    grown, unresolved, glare, lumps, tinted = (float((mask & agar).sum() / max(1, agar.sum())) for mask in masks)
    patterns = _patterns(growth & agar, float(ball_diameter(agar.sum(), 2)) / AGAR_SHARE)
    return Surface(grown, unresolved, glare, lumps, tinted, _blur(grey), *patterns)


def _patterns(growth: np.ndarray, dish_width: float) -> tuple[int, bool]:
    """Count the streaks, and tell whether the large patches are a few equal discs that keep their distance."""
    labels = measure.label(growth)
    if not labels.any():
        return 0, False
    sizes, centres, spread = moments(labels)
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(spread)).T / dish_width
    widths = ball_diameter(sizes, 2) / dish_width
    # A loop's zigzag is long, and is thin or leaves most of its extent bare. Colonies that touch by chance do neither.
    lengths = np.where((major > 5 * minor) | (widths**2 < 0.35 * major * minor), major, 0)
    is_round = (minor > 0.88 * major) & (widths**2 > 0.95 * major * minor)
    discs = is_round & (widths > PAPER_DISC[0]) & (widths < PAPER_DISC[1])
    has_discs = discs.sum() >= max(3, 0.8 * (is_round & (widths > PAPER_DISC[0] / 2)).sum())
    if has_discs:
        gaps = spatial.distance.pdist(centres[discs]) / dish_width
        has_discs = np.ptp(widths[discs]) < 0.15 * widths[discs].mean() and gaps.min() > 2 * widths[discs].mean()
    return int((lengths // SHORTEST_STREAK).sum()), bool(has_discs)


def _blur(grey: np.ndarray) -> float:
    """A sharp edge is much less steep after smoothing, and a blurred one hardly."""
    fine, coarse = (np.hypot(*np.gradient(ndimage.gaussian_filter(grey, sigma))) for sigma in (0.7, 2))
    # The edge of the blanked surroundings is sharp in any photo.
    coarse *= ~ndimage.maximum_filter(grey == 0, 13)
    edges = coarse > max(1e-3, np.percentile(coarse[::2, ::2], 99))
    if not edges.any():
        return 0
    ratio = float(np.percentile(fine[edges] / coarse[edges], 90)) ** 2
    return float(np.sqrt(max(0, 4.3 - 0.8 * ratio) / max(ratio - 1, 1e-3)))


def is_confluent_drop(sizes: np.ndarray, outline: np.ndarray) -> bool:
    """Check a region for a drop whose colonies have grown together.

    Args:
        sizes: each of its objects' number of pixels.
        outline: the region's points, as rows and columns.

    Returns:
        Whether one object fills too much of it.
    """
    return bool(ball_diameter(sizes, 2).max(initial=0) > WIDEST_IN_REGION * np.ptp(outline, axis=0).min())


def plate_flags(dish: Dish | None, shape: tuple[int, ...], surface: Surface) -> list[str]:
    """List the reasons to doubt a plate's count.

    Args:
        dish: the dish, if one was found.
        shape: the rows and columns of the window that shows it.
        surface: what :func:`survey_surface` measured.

    Returns:
        The flags' texts.
    """
    # Without a dish there is no scale, and in a close-up single colonies are wide and bare agar is lumpy.
    is_lawn = dish is not None and (surface.unresolved > 0.1 or surface.lumpy + surface.growth > 0.6)
    overgrown = surface.growth > 0.55 or is_lawn
    raised = {
        NO_DISH: dish is None,
        "agar cut off by the frame": dish is not None and dish.cuts_agar(shape),
        "low resolution": dish is not None and dish.diameter < SMALLEST_DISH * min(1, dish.millimetres / DISH_MM),
        "out of focus": dish is not None and dish.diameter >= SMALLEST_DISH and surface.blur > MOST_BLUR,
        OVERGROWN: overgrown,
        "confluent growth": not overgrown and (surface.growth > 0.3 or surface.unresolved > 0.02),
        "uneven surface, perhaps a lawn": not overgrown and (surface.lumpy > 0.2 or surface.off_colour > 0.15),
        STREAKED: dish is not None and not dish.is_well and surface.streaks >= 3,
        ANTIBIOGRAM: dish is not None and not dish.is_well and surface.has_discs,
        "heavy glare": surface.glare > 0.01,
    }
    return [flag for flag, applies in raised.items() if applies]
