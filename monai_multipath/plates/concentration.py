"""From a sample's plate counts to CFU/mL."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context
from typing import Literal

from scipy.special import gammaincinv

Qualifier = Literal["", "estimated", "less than", "too numerous to count"]
COUNTABLE = (10, 300)


@dataclass(frozen=True)
class PlateCount:
    """A plate's colonies, and the volume of undiluted sample that they grew from."""

    count: int
    sample_millilitres: float
    overgrown: bool = False


@dataclass(frozen=True)
class Concentration:
    """CFU/mL with its exact 95% Poisson interval. With "less than" or "too numerous to count" the value is a bound."""

    value: float
    qualifier: Qualifier
    low: float | None
    high: float | None
    plates_used: int
    colonies: int

    def __str__(self) -> str:
        number = f"{self.value:.1e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
        wording = {"": "{}", "estimated": "{} (estimated)", "less than": "less than {}"}
        return wording.get(self.qualifier, "too numerous to count (more than {})").format(number)


def two_figures(value: float) -> float:
    """Round to two significant figures, halves upwards."""
    return float(Context(prec=2, rounding=ROUND_HALF_UP).create_decimal(f"{value:.12g}"))


def concentration(plates: Sequence[PlateCount], countable: tuple[int, int] = COUNTABLE) -> Concentration:
    """Divide all colonies on the countable plates by all the sample that they received."""
    least, most = countable
    clear = [plate for plate in plates if not plate.overgrown]
    if used := [plate for plate in clear if least <= plate.count <= most]:
        return _pooled(used, "" if any(plate.count for plate in used) else "less than")
    too_many = [plate for plate in plates if plate.overgrown or plate.count > most]
    too_few = [plate for plate in clear if plate.count < least]
    if not too_many:
        return _pooled(too_few, "estimated" if any(plate.count for plate in too_few) else "less than")
    if too_few and any(plate.count for plate in clear):
        return _pooled(clear, "estimated")
    bound = most / min(plate.sample_millilitres for plate in too_many)
    return Concentration(two_figures(bound), "too numerous to count", None, None, 0, 0)


def _pooled(plates: Sequence[PlateCount], qualifier: Qualifier) -> Concentration:
    colonies, volume = sum(plate.count for plate in plates), sum(plate.sample_millilitres for plate in plates)
    low = gammaincinv(colonies, 0.025) / volume if colonies else 0
    high = gammaincinv(colonies + 1, 0.975) / volume
    value = colonies / volume if colonies else 1 / max(plate.sample_millilitres for plate in plates)
    return Concentration(two_figures(value), qualifier, two_figures(low), two_figures(high), len(plates), colonies)
