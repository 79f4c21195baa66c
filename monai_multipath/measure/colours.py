"""Each object's colour, and sorting objects into groups of one colour without any training."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from skimage import color

from ..utils.errors import UserError, suggest
from .intensities import mean_column

# As specimens look in photos, which is duller than a paint chart.
NAMED = {
    "white": ("#f0f0f0", "#b4b4b4", "#e6dcc3", "#c8b496", "#a5aa96", "#e1c3a0"),
    "red": ("#b43c37", "#78282d", "#b45f4b", "#e63214"),
    "pink": ("#e1969b", "#d26e96", "#b98287"),
    "orange": ("#e68c2d", "#c86e1e"),
    "yellow": ("#e6d246", "#b4a01e"),
    "green": ("#46aa50", "#28643c", "#50dc28"),
    "blue": ("#3c64b4", "#28376e", "#78aac8", "#288c9b"),
    "purple": ("#783c96", "#41235a"),
    "brown": ("#78502d", "#503723"),
    "black": ("#191919", "#414141"),
}
SPOKES = np.exp(2j * np.pi * np.arange(8) / 8)
CORE, AROUND = np.concatenate([[0], 0.3 * SPOKES, 0.55 * SPOKES * np.exp(0.4j)]), np.outer((1.5, 2.2), SPOKES).ravel()
LAB_WEIGHTS = np.array([0.5, 1, 1])  # Lightness varies with an object's size and the lamp, so it counts less.
MOST_GROUPS = 6
FAINT, LEAST_DETOUR = 0.3, 1.15
# Two groups differ by this much in colour, in degrees of their way from the background's, and in their own spreads.
LEAST_DIFFERENCE, LEAST_ANGLE, LEAST_SEPARATION = 11, 14, 3.2


class Colours(NamedTuple):
    """Red, green and blue from 0 to 1: of each object's middle, and of the background round it."""

    own: np.ndarray
    around: np.ndarray

    def codes(self) -> np.ndarray:
        """Spell the objects' colours.

        Returns:
            A code such as ``#c86e1e`` for each.
        """
        return np.array([f"#{rgb.tobytes().hex()}" for rgb in np.rint(255 * self.own).astype(np.uint8)], str)


def check_names(names: Sequence[str]) -> None:
    """Check the names of colours.

    Args:
        names: the user's colours.

    Raises:
        UserError: for a name that is not in ``NAMED``.
    """
    for name in names:
        if name not in NAMED:
            raise UserError(f"The colour '{name}' is none of {', '.join(NAMED)}{suggest(name, NAMED)}")


def sample_colours(
    labels: np.ndarray, pixels: np.ndarray, table: dict[str, np.ndarray], black: float, span: float
) -> Colours:
    """Sample each object's colour and that of its surroundings, without its blurred edge.

    Args:
        labels: object ids.
        pixels: red, green and blue planes.
        table: the objects' measurements.
        black: the value of no light.
        span: the distance from there to white.

    Returns:
        Both colours of each object.
    """
    radii = np.sqrt(table["pixels"] / np.pi)[:, None]
    means = np.stack([table[mean_column(channel)] for channel in (1, 2, 3)], -1)
    found = []
    for pattern, ids in ((CORE, table["object"][:, None]), (AROUND, 0)):
        rows, columns = (
            np.rint(table[axis][:, None] + radii * offsets).astype(int).clip(0, side - 1)
            for axis, offsets, side in zip("yx", (pattern.real, pattern.imag), labels.shape, strict=True)
        )
        fits, samples = (labels[rows, columns] == ids)[..., None], np.moveaxis(pixels[:, rows, columns], 0, -1)
        usual = means if pattern is CORE else np.median(samples[fits[..., 0]], axis=0) if fits.any() else np.zeros(3)
        middle = np.ma.median(np.ma.array(samples, float, mask=~fits.repeat(3, -1)), axis=1)
        found.append(((np.where(fits.any(axis=1), middle.data, usual) - black) / span).clip(0, 1))
    return Colours(*found)


def group_colours(colours: Colours, wanted: Sequence[str] = ()) -> np.ndarray:
    """Sort objects into groups of one colour, and name the groups.

    A translucent object has the hue of an opaque one, blended with the background's. So groups are told apart by the
    direction in which their colour leaves the background's, and objects of one kind stay one group.

    Args:
        colours: the objects' colours.
        wanted: the only names to choose from; by default all of ``NAMED``.

    Returns:
        The name of each object's group.
    """
    if not len(colours.own):
        return np.zeros(0, str)
    lab, way = _lab(colours.own), colours.own - colours.around
    way /= np.linalg.norm(way, axis=1, keepdims=True) + 1e-3
    groups, undivided = list[np.ndarray](), [np.arange(len(lab))]
    while undivided:
        members = undivided.pop(0)
        side = _split(lab[members], way[members]) if len(groups) + len(undivided) + 1 < MOST_GROUPS else None
        if side is None:
            groups.append(members)
        else:
            undivided += [members[side], members[~side]]
    groups = _distinct(groups, lab, colours.own - colours.around)[: len(wanted) or None]
    middles, names = np.array([np.median(lab[members], axis=0) for members in groups]), np.array(list(wanted or NAMED))
    costs = np.stack([_distances(middles, lab_of(NAMED[name])).min(axis=1) for name in names], -1)
    for cost, members in zip(costs, groups, strict=True):
        if _is_colourless(*(np.median(each[members], axis=0) for each in colours)):
            cost[names == "white"] = 0
    chosen = names[sparse.csgraph.min_weight_full_bipartite_matching(sparse.csr_array(1 + costs**2))[1]]
    named = chosen[_distances(lab, middles).argmin(axis=1)]
    for members, name in zip(groups, chosen, strict=True):
        named[members] = name
    return named


def like_examples(codes: Iterable[str], examples: Iterable[str], names: Sequence[str] | np.ndarray) -> list[str]:
    """Give each colour the name of the nearest example.

    Args:
        codes: colours such as ``#c86e1e``.
        examples: the colours that a person has named.
        names: the name of each example.

    Returns:
        A name for each of ``codes``.
    """
    return [names[index] for index in _distances(lab_of(codes), lab_of(examples)).argmin(axis=1)]


def lab_of(codes: Iterable[str]) -> np.ndarray:
    """Convert colours to a space whose distances follow the eye's.

    Args:
        codes: colours such as ``#c86e1e``.

    Returns:
        Weighted CIELAB coordinates, of shape (n, 3).
    """
    return _lab(np.frombuffer(bytes.fromhex("".join(code[1:] for code in codes)), np.uint8).reshape(-1, 3) / 255)


def _lab(rgb: np.ndarray) -> np.ndarray:
    return color.rgb2lab(rgb) * LAB_WEIGHTS


def _distances(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.linalg.norm(ones[:, None] - others, axis=-1)


def _is_colourless(own: np.ndarray, around: np.ndarray) -> bool:
    """Whether an object only adds light to its background's colour, as a thin white one does."""
    added = own - around
    chromas = np.linalg.norm(_lab(np.stack([own, around]))[:, 1:], axis=1)
    return bool(added.min() > 0.25 * added.max() > 0 and chromas[0] < max(10, 1.2 * chromas[1]))


def _distinct(groups: list[np.ndarray], lab: np.ndarray, added: np.ndarray) -> list[np.ndarray]:
    """The groups, largest first, without small ones that are faint, near another or a blend of two, as sectors are."""
    kept: list[np.ndarray] = []
    for members in sorted(groups, key=len, reverse=True):
        larger = [np.median(lab[other], axis=0) for other in kept if len(members) < 0.55 * len(other)]
        offsets = np.median(lab[members], axis=0) - np.reshape(larger, (-1, 3))
        distances = np.linalg.norm(offsets, axis=1)
        detours = (distances[:, None] + distances) / (_distances(offsets, offsets) + 1e-6)
        is_rare = kept and len(members) < 0.2 * len(kept[0])
        # A few white objects among dark blue ones are faint too, but they differ from the background the other way.
        own, usual = (np.median(added[each], axis=0) for each in (members, (kept or [members])[0]))
        is_faint = is_rare and own @ usual > 0 and own @ own < FAINT**2 * (usual @ usual)
        is_near = is_rare and len(members) < max(3, 0.02 * len(lab)) and distances.min() < 2 * LEAST_DIFFERENCE
        if not (is_faint or is_near or (detours < LEAST_DETOUR).any()):
            kept.append(members)
    return kept


def _split(lab: np.ndarray, way: np.ndarray) -> np.ndarray | None:
    """Which objects lie on one side of the clearest division into two colours, if there is a clear one."""
    if len(lab) < 2:
        return None
    offsets, best, chosen = way - np.median(way, axis=0), LEAST_SEPARATION, None
    # The main axis parts two large groups, and the way to the farthest object parts a few from the rest.
    for axis in (np.linalg.svd(offsets, full_matrices=False)[2][0], offsets[np.abs(offsets).sum(axis=1).argmax()]):
        along = offsets @ axis / (np.linalg.norm(axis) or 1)
        for side in (along > np.mean(np.percentile(along, ends)) for ends in ((10, 90), (0, 100))):
            for _ in range(8):
                if side.any() and not side.all():
                    side = along > (np.median(along[side]) + np.median(along[~side])) / 2
            if side.all() or not side.any():
                continue
            one, other = (np.median(lab[part], axis=0) for part in (side, ~side))
            gap = np.median(along[side]) - np.median(along[~side])
            spreads = [1.48 * np.median(np.abs(along[part] - np.median(along[part]))) for part in (side, ~side)]
            separation = gap / (np.mean(spreads) + 0.01 + 0.15 / min(side.sum(), (~side).sum()))
            if np.linalg.norm(one - other) > LEAST_DIFFERENCE and np.degrees(gap) > LEAST_ANGLE and separation > best:
                best, chosen = separation, side
    return chosen
