"""Hedges' g with its interval."""

import math

import numpy as np
from scipy import optimize, special

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Floats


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
