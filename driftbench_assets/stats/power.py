"""Power of t tests. `groups` is 2 for two arms of n each, and 1 for one sample or for n pairs.

Effects are standardized: a difference over the standard deviation of one unit (or of one pair's difference).
Tests are one-sided; halve alpha for a two-sided one.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

from scipy import optimize, special

from driftbench_assets.stats.estimates import t_quantile


def noncentral_t_cdf(t: float, df: float, shift: float) -> float:
    probability = float(special.nctdtr(df, shift, t))
    # SciPy gives NaN far out in either tail.
    return float(t > shift) if math.isnan(probability) else probability


def t_test_power(effect: float, n: int, alpha: float = 0.05, groups: int = 2) -> float:
    """NaN for n below 2, which allows no test."""
    if n < 2:
        return math.nan
    df = groups * (n - 1)
    return 1 - noncentral_t_cdf(t_quantile(1 - alpha, df), df, effect * math.sqrt(n / groups))


def minimum_detectable_effect(n: int, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> float:
    """NaN for n below 2."""
    if n < 2:
        return math.nan
    high = 1.0
    while t_test_power(high, n, alpha, groups) < power:
        high *= 2
    return float(optimize.brentq(lambda effect: t_test_power(effect, n, alpha, groups) - power, 0, high))


def sessions_for_effect(effect: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group that detects a positive `effect` with that power."""
    return _smallest(lambda n: t_test_power(effect, n, alpha, groups) >= power)


def sessions_for_equivalence(bound: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group at which TOST succeeds with that power, if there is truly no effect."""
    # Each of the two tests may miss half as often.
    return sessions_for_effect(bound, alpha, (1 + power) / 2, groups)


def _smallest(suffices: Callable[[int], bool]) -> int:
    high = 2
    while not suffices(high) and high < 2**40:
        high *= 2
    return bisect_left(range(high), True, lo=high // 2 + 1, key=suffices)
