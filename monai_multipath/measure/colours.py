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
UNCLEAR_COLOURS = "the colours cannot be told apart"
MOST_GROUPS = 6
FAINT, LEAST_DETOUR = 0.3, 1.15
# Two groups differ by this much in colour, in degrees of their way from the background's, and in their own spreads.
LEAST_DIFFERENCE, LEAST_ANGLE, LEAST_SEPARATION = 11, 14, 3.2
# A pale medium's brightest channel reaches the first, and its darkest is the second share of that.
PALE_BRIGHTNESS, PALE_WHITENESS = 0.3, 0.33
FLARE, WHITE = 0.02, 0.88
FAINTEST_DYE, DYE_ABSORBANCE = 0.25, 1.1  # Between a dye's most and least absorbed channel: at least, and as shown.
CLEAR_MARGIN, FARTHEST = 1.25, 50  # How much nearer to its name than to another a colour lies, and how far at most.


class Colours(NamedTuple):
    """Red, green and blue from 0 to 1, with a row for each object.

    Attributes:
        own: of the object's middle.
        around: of the background round it.
    """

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


class ColourGroups(NamedTuple):
    """Objects sorted by colour.

    Attributes:
        names: each object's colour.
        is_clear: whether the objects could be told to have one of the colours that were asked for and not another.
    """

    names: np.ndarray
    is_clear: bool = True


def group_colours(colours: Colours, wanted: Sequence[str] = ()) -> ColourGroups:
    """Sort the objects on one medium into groups of one colour, and name the groups.

    A translucent object has the hue of an opaque one, blended with the background's. So groups are told apart by the
    direction in which their colour leaves the background's, and objects of one kind stay one group. Where most darken a
    pale medium, each is named by its hue against the medium, however dark it is and whatever the lamp.

    Args:
        colours: the objects' colours.
        wanted: the only names to choose from; by default all of ``NAMED``.

    Returns:
        The name of each object's group, and whether those that were wanted could be told apart.
    """
    if not len(colours.own):
        return ColourGroups(np.zeros(0, str))
    medium = _medium(colours.around)
    is_pale = medium.max() > PALE_BRIGHTNESS and medium.min() > PALE_WHITENESS * medium.max()
    are_dyes = is_pale and np.median((colours.around - colours.own).sum(axis=1)) > 0
    if are_dyes:
        colours = _as_dyes(colours, medium)
    lab, names = _lab(colours.own), np.array(list(wanted or NAMED))
    groups = _groups(lab, colours.own - colours.around)[: len(wanted) or None]
    middles = np.array([np.median(lab[members], axis=0) for members in groups])
    costs, own_costs = _costs(middles, names), _costs(lab, names)
    for cost, members in zip(costs, groups, strict=True):
        if _is_colourless(*(np.median(each[members], axis=0) for each in colours)):
            cost[names == "white"] = own_costs[np.ix_(members, names == "white")] = 0
    by_group = costs.argmin(axis=1)
    if len(set(by_group)) < len(by_group):  # Two groups want one name. The solver is slow to import.
        by_group = sparse.csgraph.min_weight_full_bipartite_matching(sparse.csr_array(1 + costs**2))[1]
    chosen = by_group[_distances(lab, middles).argmin(axis=1)]
    for members, index in zip(groups, by_group, strict=True):
        chosen[members] = index
    if not wanted:
        return ColourGroups(names[chosen])
    if are_dyes:  # A colour can be too rare to form a group.
        is_plainly_other = own_costs[np.arange(len(lab)), chosen] > CLEAR_MARGIN * own_costs.min(axis=1)
        chosen = np.where(is_plainly_other, own_costs.argmin(axis=1), chosen)
    return ColourGroups(names[chosen], _is_clear(own_costs, chosen))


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


def _medium(around: np.ndarray) -> np.ndarray:
    """The colour of the lighter surroundings, since halos of dye darken the others."""
    lightness = around.sum(axis=1)
    return np.median(around[lightness >= np.median(lightness)], axis=0)


def _as_dyes(colours: Colours, medium: np.ndarray) -> Colours:
    """Show each object as a dye of its hue at one strength on white. Faint, grey and black ones stay so."""
    tint = medium + FLARE
    light = tint * ((colours.around + FLARE) / tint).max(axis=1, keepdims=True)
    absorbance = np.log(light / (colours.own + FLARE))
    least, most = absorbance.min(axis=1, keepdims=True), absorbance.max(axis=1, keepdims=True)
    # An object that absorbs nothing only hides the medium's tint, which is no colour of its own.
    hue = (absorbance - least) * ((most - 0.03) / 0.1).clip(0, 1)
    strength = hue.max(axis=1, keepdims=True)
    full = np.maximum(strength, np.maximum(FAINTEST_DYE, 0.2 * most))
    grey = least.clip(0) * (1 - 0.8 * strength / full)
    return Colours(WHITE * np.exp(-grey - DYE_ABSORBANCE * hue / full), np.full_like(light, WHITE - 0.05))


def _costs(lab: np.ndarray, names: np.ndarray) -> np.ndarray:
    return np.stack([_distances(lab, lab_of(NAMED[name])).min(axis=1) for name in names], -1)


def _is_clear(costs: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether most objects of each name resemble it, and clearly more than they do any other name."""
    is_own = chosen[:, None] == np.arange(costs.shape[1])
    own, other = costs[is_own], np.where(is_own, np.inf, costs).min(axis=1)
    doubtful = (own * CLEAR_MARGIN > other) | (own > FARTHEST)
    return bool(doubtful.mean() < 1 / 3 and all(doubtful[chosen == index].mean() <= 0.5 for index in set(chosen)))


def _groups(lab: np.ndarray, added: np.ndarray) -> list[np.ndarray]:
    way = added / (np.linalg.norm(added, axis=1, keepdims=True) + 1e-3)
    groups, undivided = list[np.ndarray](), [np.arange(len(lab))]
    while undivided:
        members = undivided.pop(0)
        side = _split(lab[members], way[members]) if len(groups) + len(undivided) + 1 < MOST_GROUPS else None
        if side is None:
            groups.append(members)
        else:
            undivided += [members[side], members[~side]]
    return _distinct(groups, lab, added)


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
