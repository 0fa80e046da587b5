"""Hedges' g, and the power of t tests.

`groups` is 2 for two arms of n each, and 1 for one sample or for n pairs.
Effects are standardized: a difference over the standard deviation of one unit (or of one pair's difference).
Tests are one-sided; halve alpha for a two-sided one. An n below 2 allows no test, and gives NaN.
"""

import math
from bisect import bisect_left

import numpy as np
from scipy import optimize, special

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Floats, t_quantile


def t_test_power(effect: float, n: int, alpha: float = 0.05, groups: int = 2) -> float:
    if n < 2:
        return math.nan
    df = float(groups * (n - 1))
    power = 1 - float(special.nctdtr(df, effect * math.sqrt(n / groups), t_quantile(1 - alpha, df)))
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
    least = max(2, int(groups * ((special.ndtri(power) - special.ndtri(alpha)) / effect) ** 2))
    more = 4
    while not is_enough(least + more):
        more *= 2
    return least + bisect_left(range(more), True, key=lambda extra: is_enough(least + extra))


def sessions_for_equivalence(bound: float, alpha: float = 0.05, power: float = 0.8, groups: int = 2) -> int:
    """The smallest n per group at which TOST succeeds with that power, if there is truly no effect."""
    # Each of the two tests may miss half as often.
    return sessions_for_effect(bound, alpha, (1 + power) / 2, groups)


def hedges_g(first: Floats, second: Floats, alpha: float, paired: bool) -> tuple[float, float, float]:
    """g over the pooled standard deviation, and its interval; NaN if there is no spread to divide by.

    The interval inverts the noncentral t, or for pairs follows Bonett (2008).
    """
    if min(len(first), len(second)) < 2:
        return math.nan, math.nan, math.nan
    df = len(first) + len(second) - 2
    variance = float(len(first) * first.var() + len(second) * second.var()) / df
    if variance <= ROUNDING_NOISE**2:
        return math.nan, math.nan, math.nan
    d = float(first.mean() - second.mean()) / math.sqrt(variance)
    g = d * (1 - 3 / (4 * df - 1))
    if paired:
        covariance = np.cov(first, second) / variance
        spread = d**2 * (covariance**2).sum() / 8 + (first - second).var(ddof=1) / variance
        half_width = float(special.ndtri(1 - alpha / 2)) * math.sqrt(spread / (len(first) - 1))
        return g, min(g, d - half_width), max(g, d + half_width)
    unit = math.sqrt(1 / len(first) + 1 / len(second))
    low, high = (unit * noncentrality(d / unit, df, p) for p in (1 - alpha / 2, alpha / 2))
    return g, low, high


def noncentrality(t: float, df: int, probability: float) -> float:
    """The shift that puts `probability` below t. SciPy's `nctdtrinc` is off by up to 0.3%."""
    if abs(t) > 1e3:  # the normal part of the statistic no longer matters, and SciPy's series is slow
        return t * math.sqrt(special.chdtri(df, probability if t > 0 else 1 - probability) / df)

    def excess(shift: float) -> float:
        below = special.nctdtr(df, shift, t)  # NaN far out in either tail
        return float(t > shift if math.isnan(below) else below) - probability

    reach = 10 + 5 * abs(t)
    return float(optimize.brentq(excess, t - reach, t + reach))
