"""Trends within series. A matrix has one series per row, with NaN where a value is missing."""

import math

import numpy as np
from scipy import special

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Floats


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """NaN where the denominator is not positive."""
    result: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return result


def row_means(series: Floats) -> Floats:
    return ratio(np.nansum(series, axis=1), np.isfinite(series).sum(axis=1))


def _centred_times(times: Floats, series: Floats) -> Floats:
    seen = np.where(np.isfinite(series), times, np.nan)
    return seen - row_means(seen)[:, None]


def slopes(times: Floats, series: Floats) -> Floats:
    """Each series' least-squares slope; NaN with fewer than two values."""
    centred = _centred_times(times, series)
    return ratio(np.nansum(centred * series, axis=1), np.nansum(centred**2, axis=1))


def lag_one_correlation(times: Floats, series: Floats) -> float:
    """AR(1) coefficient around each series' own line, pooled over series, within [0, 0.95].

    Detrending a short series biases the coefficient down; the correction is Hamed's (2009).
    """
    series = series[np.isfinite(series).sum(axis=1) > 4]
    fitted = row_means(series)[:, None] + slopes(times, series)[:, None] * _centred_times(times, series)
    residuals = series - fitted
    products = residuals[:, 1:] * residuals[:, :-1]
    if not np.isfinite(products).any() or np.nanmean(residuals**2) <= ROUNDING_NOISE**2:
        return 0.0
    observed = np.nanmean(products) / np.nanmean(residuals**2)
    length = np.isfinite(series).sum() / len(series)
    return float(np.clip((length * observed + 2) / (length - 4), 0, 0.95))


def variance_inflation(n: int, rho: float) -> float:
    """n over the effective sample size of an AR(1) series (Yue and Wang, 2004)."""
    lags = np.arange(1, n)
    return float(1 + 2 * ((1 - lags / n) * rho**lags).sum())


def mann_kendall(values: Floats, rho: float = 0.0) -> tuple[float, float]:
    """z and the one-sided p-value for a decrease, corrected for ties, continuity and AR(1) at `rho`.

    NaN for fewer than three values, or if all are equal.
    """
    values = values[np.isfinite(values)]
    n = len(values)
    ties = np.unique(values, return_counts=True)[1]
    if n < 3 or len(ties) < 2:
        return math.nan, math.nan
    score = float(np.triu(np.sign(values[None, :] - values[:, None])).sum())
    variance = (n * (n - 1) * (2 * n + 5) - (ties * (ties - 1) * (2 * ties + 5)).sum()) / 18
    z = float((score - np.sign(score)) / math.sqrt(variance * variance_inflation(n, rho)))
    return z, float(special.ndtr(z))
