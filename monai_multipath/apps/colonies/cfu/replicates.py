"""A sample's replicates as one result, and its log reduction against a control."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from .concentration import DISAGREE, Concentration, Qualifier, two_figures


@dataclass(frozen=True)
class SampleResult:
    """What a sample's replicates give together. Spreads are standard deviations, and need two that are no bounds.

    Attributes:
        result: their geometric mean, with Student's interval; or the only one's own result.
        log10: the mean of their logarithms.
    """

    result: Concentration
    log10: float | None = None
    log10_sd: float | None = None
    mean: float | None = None
    sd: float | None = None

    def reduction_from(self, control: "SampleResult") -> tuple[float | None, str]:
        """Work out the log reduction.

        Args:
            control: the control's result.

        Returns:
            How many powers of ten this lies below it, or ``None``; and "more than" or "less than" for a bound.
        """
        own, other = self.result.bound, control.result.bound
        if self.log10 is None or control.log10 is None or (own and own == other):
            return None, ""
        return control.log10 - self.log10, "more than" if other > own else "less than" if other < own else ""


def combine(replicates: Sequence[Concentration]) -> SampleResult:
    """Average a sample's replicates. If one is a bound, so is the mean; opposite bounds give no number.

    Args:
        replicates: each replicate's concentration.

    Returns:
        Their geometric mean, with its spread.
    """
    bounds = {each.bound for each in replicates} - {0}
    values = [each.value for each in replicates if each.value is not None]
    if len(values) < len(replicates):
        reasons = "; ".join(each.reason for each in replicates if each.reason)
        return SampleResult(Concentration(None, DISAGREE, reason=reasons))
    if len(bounds) > 1:
        below, above = (next(each for each in replicates if each.bound == side) for side in (-1, 1))
        return SampleResult(Concentration(None, DISAGREE, reason=f"one replicate is {below} and another is {above}"))
    if len(values) == 1:
        return SampleResult(replicates[0], math.log10(values[0]))
    logs, used = np.log10(values), [plate for each in replicates for plate in each.used]
    mean, spread = float(logs.mean()), float(logs.std(ddof=1))
    if bounds:
        qualifier: Qualifier = "less than" if -1 in bounds else "too numerous to count"
        return SampleResult(Concentration(two_figures(10**mean), qualifier, used=used), mean)
    reach = stdtrit(len(logs) - 1, 0.975) * spread / math.sqrt(len(logs))
    qualifier = "estimated" if any(each.qualifier for each in replicates) else ""
    value, low, high = (two_figures(10 ** (mean + side * reach)) for side in (0, -1, 1))
    arithmetic = two_figures(np.mean(values).item()), two_figures(np.std(values, ddof=1).item())
    return SampleResult(Concentration(value, qualifier, low, high, used), mean, spread, *arithmetic)
