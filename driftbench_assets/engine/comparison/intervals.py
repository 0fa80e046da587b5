"""New minus base, from one score per session or prompt, and what that says about a regression."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Literal

from driftbench_assets.engine.experiment import Scores
from driftbench_assets.stats.estimates import Estimate, difference, mean_estimate, t_quantile
from driftbench_assets.stats.proportions import Share, share_difference

Verdict = Literal["ok", "regressed", "inconclusive"]
MOST_UNITS = 100_000
"""Beyond this many sessions or prompts, asking for more is no remedy."""


@dataclass(frozen=True)
class Contrast:
    base: Estimate
    new: Estimate
    pairs: Estimate | None
    """The mean of the paired differences, where units pair."""
    shares: bool
    """Scores lie between 0 and 1."""

    @property
    def n(self) -> int:
        return min(self.base.n, self.new.n)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Two-sided, at 1 - alpha; NaN where the data give none."""
        if self.n < 2:
            return math.nan, math.nan
        if not self.shares:
            # Pairs that differ by a constant show no spread, which does not make the difference certain.
            paired = self.pairs if self.pairs and self.pairs.testable else None
            return (paired or difference(self.new, self.base)).interval(alpha)
        if self.pairs:
            found = bounded_mean(self.pairs, -1, alpha)
        else:
            found = share_difference(bounded_mean(self.new, 0, alpha), bounded_mean(self.base, 0, alpha))
        return found.low, found.high

    def grown_to(self, n: int) -> "Contrast":
        """The same means and spreads, with at least `n` units a side."""

        def grown(mean: Estimate) -> Estimate:
            size = max(n, mean.n)
            return replace(mean, n=size, df=size - 1, std_error=mean.unit_sd / math.sqrt(size))

        return Contrast(grown(self.base), grown(self.new), self.pairs and grown(self.pairs), self.shares)


def contrast_of(base: Scores, new: Scores, paired: bool, shares: bool) -> Contrast:
    both = sorted(base.keys() & new.keys())
    if not (paired and both):
        sides = (mean_estimate([scores[unit] for unit in sorted(scores)]) for scores in (base, new))
        return Contrast(next(sides), next(sides), None, shares)
    before, after = [base[unit] for unit in both], [new[unit] for unit in both]
    pairs = mean_estimate([new[unit] - base[unit] for unit in both])
    return Contrast(mean_estimate(before), mean_estimate(after), pairs, shares)


def bounded_mean(mean: Estimate, floor: float, alpha: float) -> Share:
    """Wilson's score interval, extended from scores of 0 or 1 to scores between `floor` and 1.

    Each end asks what share of units could lie at that extreme without the sample showing it. So a
    sample with no failures has a wide interval, and a stray failure does not make it narrow, as it
    would where the width came from the observed spread alone.
    """
    z_term = t_quantile(1 - alpha / 2, math.inf) ** 2 / mean.n
    spread = (t_quantile(1 - alpha / 2, mean.df) * mean.std_error) ** 2

    def reach(room: float) -> float:
        """The positive root of x^2 = spread (1 - x / room) + z_term x (room - x)."""
        if room <= 0:
            return 0.0
        linear = z_term * room - spread / room
        return min(room, (linear + math.sqrt(linear**2 + 4 * (1 + z_term) * spread)) / (2 * (1 + z_term)))

    return Share(mean.value, mean.value - reach(mean.value - floor), mean.value + reach(1 - mean.value))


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

    def verdict(self, contrast: Contrast) -> Verdict:
        low, high = self.interval(contrast)
        if high < -self.tolerance:
            return "regressed"
        return "ok" if low >= -self.tolerance else "inconclusive"

    def units_needed(self, contrast: Contrast) -> int | None:
        """The size at which the observed difference and spread would give a verdict."""
        sizes = range(contrast.n + 1, MOST_UNITS)
        found = bisect_left(sizes, True, key=lambda n: self.verdict(contrast.grown_to(n)) != "inconclusive")
        return sizes[found] if found < len(sizes) else None
