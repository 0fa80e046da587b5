"""Many series of unequal length in flat columns, so that cost follows their size, and their trends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Floats
from driftbench_assets.stats.regression import GroupNumbers


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """NaN where the denominator is not positive."""
    result: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return result


@dataclass(frozen=True)
class SeriesSet:
    """One entry per value, ordered by series and then by time. Summaries give one number per series."""

    count: int
    series: GroupNumbers
    """Which series each value belongs to, from 0 to `count` - 1."""
    times: Floats
    values: Floats
    """NaN where one is missing."""

    def holding(self, values: Floats) -> "SeriesSet":
        """Other values at the same places."""
        return replace(self, values=values)

    def where(self, chosen: np.ndarray) -> "SeriesSet":
        """The chosen entries. Every series keeps its number, even if it is left empty."""
        return SeriesSet(self.count, self.series[chosen], self.times[chosen], self.values[chosen])

    def present(self) -> "SeriesSet":
        return self.where(np.isfinite(self.values))

    def sums(self) -> Floats:
        seen = self.present()
        return np.bincount(seen.series, seen.values, self.count).astype(np.float64)

    def counts(self) -> Floats:
        return np.bincount(self.series, np.isfinite(self.values), self.count).astype(np.float64)

    def means(self) -> Floats:
        return ratio(self.sums(), self.counts())

    def spans(self) -> Floats:
        """The time from each series' first value to its last."""
        seen = self.present()
        return np.array([np.ptp(t) if len(t) else np.nan for t in seen.holding(seen.times).by_series()])

    def by_series(self) -> list[Floats]:
        return np.split(self.values, np.searchsorted(self.series, np.arange(1, self.count)))

    def by_time(self) -> Iterator[tuple[float, Floats]]:
        """Each time that has values, ascending, with those values."""
        seen = self.present()
        order = np.argsort(seen.times, kind="stable")
        times, starts = np.unique(seen.times[order], return_index=True)
        return zip(times.tolist(), np.split(seen.values[order], starts)[1:], strict=True)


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


def _parts(numerators: Floats, denominators: Floats) -> Floats:
    """Each series' linearised part in a ratio of sums, for series that differ in length.

    The parts' mean is the ratio, and their standard error is the ratio's own. So they go through the same
    t tests as the slopes of series of one length.
    """
    used = np.isfinite(numerators)
    if denominators[used].sum() <= 0:
        return np.full(len(numerators), np.nan)
    whole = numerators[used].sum() / denominators[used].sum()
    parts: Floats = whole + (numerators - whole * denominators) / denominators[used].mean()
    return parts


def slopes_within(data: SeriesSet) -> Floats:
    """The sum of the series' own changes over that of their spans, so that short ones do not dominate."""
    spans = data.spans()
    return _parts(slopes(data) * spans, spans)


def slopes_pooled(data: SeriesSet) -> Floats:
    """The slope of one line through all values."""
    seen = data.present()
    if not len(seen.values):
        return np.full(data.count, np.nan)
    time, value = seen.times - seen.times.mean(), seen.values - seen.values.mean()
    products = np.where(seen.counts() > 0, seen.holding(time * value).sums(), np.nan)
    return _parts(products, seen.holding(time**2).sums())
