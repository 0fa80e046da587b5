"""Trends within series."""

import math

import numpy as np
import scipy
from numpy.typing import NDArray

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Floats
from driftbench_assets.stats.series import SeriesSet, ratio

_SHORT_SERIES = 100
"""Up to this length, comparing every pair is faster than a call to SciPy."""


def _centred_times(seen: SeriesSet) -> Floats:
    return seen.times - seen.holding(seen.times).means()[seen.series]


def slopes(data: SeriesSet) -> Floats:
    """Each series' least-squares slope; NaN with fewer than two values."""
    seen = data.present()
    centred = _centred_times(seen)
    return ratio(seen.holding(centred * seen.values).sums(), seen.holding(centred**2).sums())


def lag_one_correlation(data: SeriesSet, times: Floats) -> float:
    """AR(1) coefficient around each series' own line, pooled over series, within [0, 0.95].

    Two values are neighbours if their times are next to each other in `times`.
    Detrending a short series biases the coefficient down; the correction is Hamed's (2009).
    """
    long_enough = data.counts() > 4
    seen = data.where(long_enough[data.series]).present()
    residuals = seen.values - seen.means()[seen.series] - slopes(seen)[seen.series] * _centred_times(seen)
    neighbours = (np.diff(seen.series) == 0) & (np.diff(np.searchsorted(times, seen.times)) == 1)
    if not neighbours.any() or np.mean(residuals**2) <= ROUNDING_NOISE**2:
        return 0.0
    observed = np.mean((residuals[1:] * residuals[:-1])[neighbours]) / np.mean(residuals**2)
    length = len(residuals) / long_enough.sum()
    return float(np.clip((length * observed + 2) / (length - 4), 0, 0.95))


def _rises_less_falls(values: Floats, ties: NDArray[np.intp]) -> int:
    """Over all pairs of values. `ties` counts each distinct value."""
    n = len(values)
    if n <= _SHORT_SERIES:
        return int(np.triu(np.sign(values - values[:, None])).sum())
    # Kendall's tau-b against time is the rises less the falls, over this count of pairs.
    pairs = math.sqrt(math.comb(n, 2) * (n**2 - float(ties @ ties)) / 2)
    return round(float(scipy.stats.kendalltau(np.arange(n), values, method="asymptotic").statistic) * pairs)


def mann_kendall(values: Floats, rho: float = 0.0) -> tuple[float, float]:
    """z and the one-sided p-value for a decrease, corrected for ties, continuity and AR(1) at `rho`.

    NaN for fewer than three values, or if all are equal.
    """
    values = values[np.isfinite(values)]
    n = len(values)
    ties = np.unique(values, return_counts=True)[1]
    if n < 3 or len(ties) < 2:
        return math.nan, math.nan
    score = _rises_less_falls(values, ties)
    variance = (n * (n - 1) * (2 * n + 5) - (ties * (ties - 1) * (2 * ties + 5)).sum()) / 18
    lags = np.arange(1, n)
    inflation = 1 + 2 * ((1 - lags / n) * rho**lags).sum()  # Yue and Wang (2004)
    z = float((score - np.sign(score)) / math.sqrt(variance * inflation))
    return z, float(scipy.special.ndtr(z))
