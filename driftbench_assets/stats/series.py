"""Many series of unequal length in flat columns, so that cost follows the number of values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.regression import Labels


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """NaN where the denominator is not positive."""
    result: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return result


@dataclass(frozen=True)
class SeriesSet:
    """One entry per value, ordered by series and then by time. Summaries give one number per series."""

    count: int
    series: Labels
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
