"""Power of t tests. `groups` is 2 for two arms of n each, and 1 for one sample or for n pairs.

Effects are standardized: a difference over the standard deviation of one unit (or of one pair's difference).
Tests are one-sided; halve alpha for a two-sided one. An n below 2 allows no test, and gives NaN.
"""

import math

from driftbench_assets.stats.effect_size import noncentrality
from driftbench_assets.stats.estimates import t_quantile


def t_test_power(effect: float, n: int, alpha: float = 0.05, groups: int = 2) -> float:
    if n < 2:
        return math.nan
    power = _solve(groups, effect, n, alpha, None)
    # SciPy's noncentral t is NaN at some effects that are too large to miss.
    return float(effect > 0) if math.isnan(power) else power


def minimum_detectable_effect(n: int, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> float:
    # statsmodels' search for an effect stops at about five digits.
    if n < 2:
        return math.nan
    df = groups * (n - 1)
    return noncentrality(t_quantile(1 - alpha, df), df, 1 - power) / math.sqrt(n / groups)


def sessions_for_effect(effect: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group that detects a positive `effect` with that power."""
    if t_test_power(effect, 2, alpha, groups) >= power:
        return 2
    return math.ceil(_solve(groups, effect, None, alpha, power))


def sessions_for_equivalence(bound: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group at which TOST succeeds with that power, if there is truly no effect."""
    # Each of the two tests may miss half as often.
    return sessions_for_effect(bound, alpha, (1 + power) / 2, groups)


def _solve(groups: int, effect: float, n: int | None, alpha: float, power: float | None) -> float:
    """The value of the argument that is None."""
    from statsmodels.stats.power import TTestIndPower, TTestPower

    test = TTestIndPower() if groups == 2 else TTestPower()
    return float(test.solve_power(effect, n, alpha, power, alternative="larger"))
