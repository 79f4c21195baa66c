"""From a sample's plate counts to CFU/mL, by our own rule, ISO 7218's or the FDA's."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Context
from typing import Literal, NamedTuple

from scipy.special import bdtr, gammaincinv

from ....core.options import RuleName

Qualifier = Literal["", "estimated", "less than", "present, less than", "too numerous to count", "dilutions disagree"]
DISAGREE: Qualifier = "dilutions disagree"
# Two plates contradict each other if, even with one off by this factor, chance is this unlikely to explain them.
TOLERATED_FACTOR, CHANCE = 2, 0.001
# ISO 7218: the fewest colonies that give a number, and the counts that still fit a plate of 300 and the next dilution.
ISO_FEWEST, ISO_ABOVE, ISO_BELOW = 4, 334 / 300, 8 / 300
# BAM gives only a bound above 100 colonies a square centimetre. Its examples have dishes of 65 and of 59.
BAM_DENSEST = (6500, 5900)
# An agar surface takes up less than 1 mL, so the standards spread that over this many dishes.
DISHES_FOR_A_MILLILITRE = (3, 4)


@dataclass(frozen=True, eq=False)
class PlateCount:
    """A plate's colonies, and the volume of undiluted sample that they grew from.

    Attributes:
        millilitres: the volume that was plated, diluent included.
        name: of the plate's photo, if it has one.
        parts: the dishes that count as this one plate, if there are several.
    """

    count: int
    sample_millilitres: float
    overgrown: bool = False
    millilitres: float = 1.0
    name: str = ""
    parts: Sequence["PlateCount"] = ()

    @property
    def dishes(self) -> Sequence["PlateCount"]:
        """The dishes that make up this plate."""
        return self.parts or (self,)

    @property
    def dilution(self) -> float:
        """The share of sample in what was plated."""
        return float(f"{self.sample_millilitres / self.millilitres:.6g}")

    def exceeds(self, most: float) -> bool:
        """Compare the plate with the top of the countable range.

        Args:
            most: the most colonies on one dish.

        Returns:
            Whether it has more, or is overgrown.
        """
        return self.overgrown or self.count > most * len(self.dishes)

    def __str__(self) -> str:
        dilution = "undiluted" if self.dilution == 1 else f"at 1:{float(f'{1 / self.dilution:.4g}'):,.15g}"
        found = "TNTC" if self.overgrown else self.count
        return f"{found} in {self.millilitres:.3g} mL {dilution}" + f" ({self.name})" * bool(self.name)


@dataclass(frozen=True)
class Concentration:
    """CFU/mL with its 95% interval. With "less than" or "too numerous to count" the value is a bound.

    Attributes:
        value: to two significant figures; absent if the plates contradict each other.
        used: the plates that gave it.
        reason: why there is no value.
        remarks: why each other plate was not used, and which plates counted as one.
    """

    value: float | None
    qualifier: Qualifier
    low: float | None = None
    high: float | None = None
    used: Sequence[PlateCount] = ()
    reason: str = ""
    remarks: Mapping[PlateCount, str] = field(default_factory=dict)

    def remark_on(self, plate: PlateCount) -> str:
        """Say why a plate was not used, or that it counted as one with others.

        Args:
            plate: one of the sample's plates.

        Returns:
            A phrase, which is empty if there is nothing to say.
        """
        return self.remarks.get(plate, "")

    def times(self, factor: int) -> "Concentration":
        """Convert the result to a larger amount of sample.

        Args:
            factor: such as 100 for a result per 100 mL.

        Returns:
            A copy with its value and interval multiplied.
        """
        value, low, high = (each and two_figures(each * factor) for each in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    @property
    def bound(self) -> int:
        """-1 if the truth lies below the value, 1 if above, and otherwise 0."""
        return -1 if self.qualifier.endswith("less than") else int(self.qualifier == "too numerous to count")

    def __str__(self) -> str:
        if self.value is None:
            return self.qualifier
        number = short_number(self.value)
        if self.bound > 0:
            return f"too numerous to count (more than {number})"
        return f"{number} (estimated)" if self.qualifier == "estimated" else f"{self.qualifier} {number}".strip()


class Choice(NamedTuple):
    """The plates that a rule uses, and the bound that it states in place of their mean.

    Attributes:
        used: the plates that enter the mean.
        qualifier: what the result is marked with, such as an estimate or a bound.
        bound: the limit that stands in place of a mean, if any.
        reason: why, in words for the table.
    """

    used: Sequence[PlateCount]
    qualifier: Qualifier = ""
    bound: float | None = None
    reason: str = ""


class Rule(NamedTuple):
    """How plates are chosen and the result is rounded.

    Attributes:
        title: the rule's name in reports.
        countable: the least and the most colonies of a countable plate.
        choose: picks plates, given that range.
        rounding: one of ``decimal``'s modes.
    """

    title: str
    countable: tuple[int, int]
    choose: Callable[[Sequence[PlateCount], int, int], Choice]
    rounding: str = ROUND_HALF_UP


def short_number(value: float) -> str:
    """Write a number to two significant figures.

    Args:
        value: the number.

    Returns:
        Such as ``74`` or ``1.4e4``.
    """
    if value == 0 or 0.001 <= two_figures(value) < 1000:
        return f"{two_figures(value):g}"
    return re.sub(r"e\+?(-?)0?(?=\d)", r"e\1", f"{value:.1e}")


def two_figures(value: float, rounding: str = ROUND_HALF_UP) -> float:
    """Round to two significant figures.

    Args:
        value: the number.
        rounding: a mode of the ``decimal`` module.

    Returns:
        The rounded number.
    """
    return float(Context(prec=2, rounding=rounding).create_decimal(f"{value:.12g}"))


def concentration(
    plates: Sequence[PlateCount], countable: tuple[int, int] | None = None, rule: RuleName = "pooled"
) -> Concentration:
    """Divide all colonies on the plates that the rule chooses by all the sample that they received.

    Args:
        plates: all plates of one replicate.
        countable: the fewest and the most colonies of a countable plate; by default the rule's.
        rule: a key of ``RULES``.

    Returns:
        CFU/mL with its 95% interval, or a bound, or the reason why there is no number.
    """
    _, usual, choose, rounding = RULES[rule]
    least, most = countable or usual
    plates = list(_joined(plates))
    chosen, qualifier, bound, reason = choose(plates, least, most)
    reason = _contradiction(plates, most) or reason
    chosen = () if reason else chosen
    used = [dish for plate in chosen for dish in plate.dishes]
    remarks = {
        dish: DISAGREE if reason else _remark(plate, plate in chosen, least, most)
        for plate in plates
        for dish in plate.dishes
    }
    if reason:
        return Concentration(None, DISAGREE, reason=reason, remarks=remarks)
    if not used:
        return Concentration(two_figures(bound or 0, rounding), qualifier, remarks=remarks)
    colonies, volume = sum(plate.count for plate in used), sum(plate.sample_millilitres for plate in used)
    low, high = gammaincinv(colonies, 0.025) if colonies else 0, gammaincinv(colonies + 1, 0.975)
    value = two_figures(bound or colonies / volume, rounding)
    return Concentration(value, qualifier, two_figures(low / volume), two_figures(high / volume), used, "", remarks)


def _joined(plates: Sequence[PlateCount]) -> Iterator[PlateCount]:
    """Make one plate of the three or four dishes of a dilution whose volumes add up to 1 mL."""
    for dilution in dict.fromkeys(plate.dilution for plate in plates):
        left = [plate for plate in plates if plate.dilution == dilution]
        while left:
            runs = (left[:size] for size in DISHES_FOR_A_MILLILITRE if size <= len(left))
            parts = next((run for run in runs if abs(sum(dish.millilitres for dish in run) - 1) < 0.025), left[:1])
            del left[: len(parts)]
            if len(parts) == 1:
                yield parts[0]
            else:
                count, overgrown = sum(dish.count for dish in parts), any(dish.overgrown for dish in parts)
                names = ", ".join(dish.name for dish in parts if dish.name)
                yield PlateCount(count, dilution, overgrown, 1, names, parts)


def _remark(plate: PlateCount, is_used: bool, least: int, most: int) -> str:
    shared = [f"counts as one plate with the {len(plate.parts) - 1} others that shared 1 mL"] * bool(plate.parts)
    if is_used:
        return "".join(shared)
    if plate.overgrown:
        cause = "too numerous to count"
    elif plate.exceeds(most) or plate.count < least:
        cause = f"{'above' if plate.exceeds(most) else 'below'} the countable range of {least} to {most}"
    else:
        cause = "the rule takes only the first dilution that is not crowded, and the next"
    return "; ".join([cause, *shared])


def _contradiction(plates: Sequence[PlateCount], most: int) -> str:
    pairs = (pair for pair in itertools.permutations(plates, 2) if _outgrows(*pair, most))
    return next((_too_few(*pair) for pair in pairs), "")


def _too_few(rich: PlateCount, poor: PlateCount) -> str:
    return f"{poor} is too few beside {rich}"


def _outgrows(rich: PlateCount, poor: PlateCount, most: int) -> bool:
    """Whether ``poor`` has far too few colonies beside ``rich``. A crowded plate's count is not trusted far."""
    if poor.exceeds(most):
        return False
    many = most if rich.overgrown else rich.count
    if rich.exceeds(most) and not math.isclose(rich.sample_millilitres, poor.sample_millilitres):
        many = max(most, many // 2)
    share = poor.sample_millilitres / (poor.sample_millilitres + TOLERATED_FACTOR * rich.sample_millilitres)
    return bool(bdtr(poor.count, poor.count + many, share) < CHANCE)


def _by_dilution(plates: Sequence[PlateCount]) -> list[list[PlateCount]]:
    """The plates that got the most sample come first."""
    ordered = sorted(plates, key=lambda plate: -plate.sample_millilitres)
    return [list(alike) for _, alike in itertools.groupby(ordered, lambda plate: f"{plate.sample_millilitres:.6g}")]


def _fewer_than(colonies: int, plates: Sequence[PlateCount], qualifier: Qualifier = "less than") -> Choice:
    return Choice(plates, qualifier, colonies / max(plate.sample_millilitres for plate in plates))


def _more_than(colonies: int, plates: Sequence[PlateCount]) -> Choice:
    bound = max(colonies * len(plate.dishes) / plate.sample_millilitres for plate in plates)
    return Choice((), "too numerous to count", bound)


def _countable(plates: Sequence[PlateCount], least: int, most: int) -> list[PlateCount]:
    return [plate for plate in plates if plate.count >= least and not plate.exceeds(most)]


def _pooled(plates: Sequence[PlateCount], least: int, most: int) -> Choice:
    if used := _countable(plates, least, most):
        return Choice(used)
    clear = [plate for plate in plates if not plate.overgrown]
    too_many = [plate for plate in plates if plate.exceeds(most)]
    if any(plate.count < least for plate in clear) and any(plate.count for plate in clear):
        return Choice(clear, "estimated")
    return _more_than(most, too_many) if too_many else _fewer_than(1, clear)


def _iso_7218(plates: Sequence[PlateCount], least: int, most: int) -> Choice:
    """The first dilution that is not crowded and the next one, with the special cases for few and for many colonies."""
    dilutions = _by_dilution(plates)
    clear = [[plate for plate in alike if not plate.exceeds(most)] for alike in dilutions]
    first = next((index for index, alike in enumerate(clear) if alike), None)
    if first is None:
        return _more_than(most, plates)
    used = list(itertools.chain(*clear[first : first + 2]))
    fullest = max(plate.count for plate in used)
    if fullest >= least:
        return Choice(used)
    if first:
        crowded, sparse = dilutions[first - 1], clear[first]
        if nearly := [plate for plate in crowded if not plate.exceeds(round(ISO_ABOVE * most))]:
            return Choice(nearly + sparse)
        step = crowded[0].sample_millilitres / sparse[0].sample_millilitres
        best = max(sparse, key=lambda plate: plate.count)
        if best.count >= math.ceil(round(ISO_BELOW * most * 10 / step, 6)):
            return Choice(sparse, "estimated")
        return Choice((), DISAGREE, reason=_too_few(crowded[0], best))
    if fullest >= ISO_FEWEST:
        return Choice(used, "estimated")
    return _fewer_than(ISO_FEWEST, used, "present, less than") if fullest else _fewer_than(1, used)


def _bam(plates: Sequence[PlateCount], least: int, most: int) -> Choice:
    """All countable plates; or else an estimate from the dilution that is nearest to the range, or a bound."""
    if used := _countable(plates, least, most):
        return Choice(used)
    clear = [plate for plate in plates if not plate.overgrown]
    if crowded := [plate for plate in clear if plate.exceeds(most)]:
        nearest = min(crowded, key=lambda plate: plate.count / len(plate.dishes))
        used = next(alike for alike in _by_dilution(crowded) if nearest in alike)
        densest = next((limit for limit in BAM_DENSEST if nearest.exceeds(limit)), None)
        return _more_than(densest, used) if densest else Choice(used, "estimated")
    if len(clear) == len(plates):
        return _fewer_than(least, clear)
    # An overgrown plate rules "less than" out.
    if any(plate.count for plate in clear):
        return Choice(next(alike for alike in _by_dilution(clear) if any(plate.count for plate in alike)), "estimated")
    return _more_than(most, [plate for plate in plates if plate.overgrown])


RULES: dict[RuleName, Rule] = {
    "pooled": Rule("all countable plates pooled", (10, 300), _pooled),
    "iso7218": Rule("ISO 7218:2007", (10, 300), _iso_7218),
    "bam": Rule("FDA BAM chapter 3 (2001)", (25, 250), _bam, ROUND_HALF_EVEN),
}
