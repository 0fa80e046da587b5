"""Power of t tests. `groups` is 2 for two arms of n each, and 1 for one sample or for n pairs.

Effects are standardized: a difference over the standard deviation of one unit (or of one pair's difference).
Tests are one-sided; halve alpha for a two-sided one. An n below 2 allows no test, and gives NaN.
"""

import math
from bisect import bisect_left

import scipy

from driftbench_assets.stats.effect_size import noncentrality
from driftbench_assets.stats.estimates import t_quantile


def t_test_power(effect: float, n: int, alpha: float = 0.05, groups: int = 2) -> float:
    if n < 2:
        return math.nan
    df = float(groups * (n - 1))
    power = 1 - float(scipy.special.nctdtr(df, effect * math.sqrt(n / groups), t_quantile(1 - alpha, df)))
    # SciPy's noncentral t is NaN at some effects that are too large to miss.
    return float(effect > 0) if math.isnan(power) else power


def minimum_detectable_effect(n: int, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> float:
    if n < 2:
        return math.nan
    df = groups * (n - 1)
    return noncentrality(t_quantile(1 - alpha, df), df, 1 - power) / math.sqrt(n / groups)


def sessions_for_effect(effect: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group that detects a positive `effect` with that power."""

    def is_enough(n: int) -> bool:
        return t_test_power(effect, n, alpha, groups) >= power

    if is_enough(2):
        return 2
    # A z test needs no more than a t test, and seldom many fewer.
    least = max(2, int(groups * ((scipy.special.ndtri(power) - scipy.special.ndtri(alpha)) / effect) ** 2))
    more = 4
    while not is_enough(least + more):
        more *= 2
    return least + bisect_left(range(more), True, key=lambda extra: is_enough(least + extra))


def sessions_for_equivalence(bound: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group at which TOST succeeds with that power, if there is truly no effect."""
    # Each of the two tests may miss half as often.
    return sessions_for_effect(bound, alpha, (1 + power) / 2, groups)
