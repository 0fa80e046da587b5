"""Slopes of series that differ in length, as one number per series.

Each series' number is its linearised part in a ratio: their mean is the slope, and their standard error is
the slope's own. So they go through the same t tests as the slopes of series of one length.
"""

import numpy as np

from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.series import SeriesSet
from driftbench_assets.stats.trend import slopes


def _parts(numerators: Floats, denominators: Floats) -> Floats:
    used = np.isfinite(numerators)
    if denominators[used].sum() <= 0:
        return np.full(len(numerators), np.nan)
    whole = numerators[used].sum() / denominators[used].sum()
    parts: Floats = whole + (numerators - whole * denominators) / denominators[used].mean()
    return parts


def within_series(data: SeriesSet) -> Floats:
    """The sum of the series' own changes over that of their spans, so that short ones do not dominate."""
    spans = data.spans()
    return _parts(slopes(data) * spans, spans)


def pooled(data: SeriesSet) -> Floats:
    """The slope of one line through all values."""
    seen = data.present()
    if not len(seen.values):
        return np.full(data.count, np.nan)
    time, value = seen.times - seen.times.mean(), seen.values - seen.values.mean()
    products = np.where(seen.counts() > 0, seen.holding(time * value).sums(), np.nan)
    return _parts(products, seen.holding(time**2).sums())
