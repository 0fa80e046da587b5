"""New minus base, from one score per session or prompt, and what that says about a regression."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Literal

from driftbench_assets.engine.comparison.evidence import Scores
from driftbench_assets.stats.estimates import Estimate, difference, mean_estimate, t_quantile
from driftbench_assets.stats.proportions import bounded_mean, share_difference

Outcome = Literal["ok", "regressed", "inconclusive"]
MOST_UNITS = 100_000
"""Beyond this many sessions or prompts, asking for more is no remedy."""
LEAST_REACH = 0.43
"""Times z^2 / (n - 1). More costs power, and less gives false alarms: see bench_compare.py."""


@dataclass(frozen=True)
class Contrast:
    base: Estimate
    new: Estimate
    pairs: Estimate | None
    """The mean of the paired differences, where units pair."""
    shares: bool
    """Scores lie between 0 and 1."""
    extremes: tuple["Contrast", ...] = ()
    """What it would be with the unknown scores at their worst and at their best."""

    @property
    def n(self) -> int:
        return min(self.base.n, self.new.n)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Two-sided, at 1 - alpha; NaN where the data give none. It covers those of the `extremes`."""
        if self.n < 2:
            return math.nan, math.nan
        lows, highs = zip(*(each._own_interval(alpha) for each in (self, *self.extremes)), strict=True)
        return min(lows), max(highs)

    def _own_interval(self, alpha: float) -> tuple[float, float]:
        if not self.shares:
            # Pairs that differ by a constant show no spread, which does not make the difference certain.
            paired = self.pairs if self.pairs and self.pairs.testable else None
            return (paired or difference(self.new, self.base)).interval(alpha)
        if self.pairs:
            found = bounded_mean(self.pairs, -1, alpha)
        else:
            found = share_difference(bounded_mean(self.new, 0, alpha), bounded_mean(self.base, 0, alpha))
        return found.low, min(found.high, self._upper_end(alpha))

    def _upper_end(self, alpha: float) -> float:
        """Student's t, with a least reach: shares that happen not to vary do not make a drop certain."""
        change = self.pairs or difference(self.new, self.base)
        least = LEAST_REACH * t_quantile(1 - alpha / 2, math.inf) ** 2 / (self.n - 1)
        by_spread = t_quantile(1 - alpha / 2, change.df) * change.std_error if change.testable else 0.0
        return change.value + max(least, by_spread)

    def grown_to(self, n: int) -> "Contrast":
        """The same means and spreads, with at least `n` units a side."""

        def grown(mean: Estimate) -> Estimate:
            size = max(n, mean.n)
            return replace(mean, n=size, df=size - 1, std_error=mean.unit_sd / math.sqrt(size))

        pairs, extremes = self.pairs and grown(self.pairs), tuple(each.grown_to(n) for each in self.extremes)
        return Contrast(grown(self.base), grown(self.new), pairs, self.shares, extremes)


def contrast_of(base: Scores, new: Scores, paired: bool, shares: bool) -> Contrast:
    both = sorted(base.keys() & new.keys())
    if not (paired and both):
        sides = (mean_estimate([scores[unit] for unit in sorted(scores)]) for scores in (base, new))
        return Contrast(next(sides), next(sides), None, shares)
    before, after = [base[unit] for unit in both], [new[unit] for unit in both]
    pairs = mean_estimate([new[unit] - base[unit] for unit in both])
    return Contrast(mean_estimate(before), mean_estimate(after), pairs, shares)


@dataclass(frozen=True)
class Standard:
    """What a contrast is judged by."""

    tolerance: float
    alpha: float
    rows: int

    def interval(self, contrast: Contrast) -> tuple[float, float]:
        """Any one row can fail a comparison, so the upper end is adjusted (Bonferroni).

        Passing takes every row at once, so the lower end needs no adjustment.
        """
        return contrast.interval(self.alpha)[0], contrast.interval(self.alpha / self.rows)[1]

    def verdict(self, contrast: Contrast) -> Outcome:
        low, high = self.interval(contrast)
        if high < -self.tolerance:
            return "regressed"
        return "ok" if low >= -self.tolerance else "inconclusive"

    def units_needed(self, contrast: Contrast) -> int | None:
        """The size at which the observed difference and spread would give a verdict."""
        sizes = range(contrast.n + 1, MOST_UNITS)
        found = bisect_left(sizes, True, key=lambda n: self.verdict(contrast.grown_to(n)) != "inconclusive")
        return sizes[found] if found < len(sizes) else None
