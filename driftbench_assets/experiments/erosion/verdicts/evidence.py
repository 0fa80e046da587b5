"""The estimate, p-value and interval for one question of one score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from driftbench_assets.experiments.erosion.verdicts.replies import (
    RESIDUE,
    Replies,
    Summary,
    last_level,
    own_change,
    pooled_change,
)
from driftbench_assets.stats.estimates import Estimate, difference, mean_estimate
from driftbench_assets.stats.proportions import bounded_mean

if TYPE_CHECKING:
    from driftbench_assets.experiments.erosion.verdicts.deciding import Question


@dataclass(frozen=True)
class Trial:
    """One test of an estimate against zero."""

    estimate: Estimate
    flips: float
    """No rearrangement of the units could give a one-sided p-value below 2 to the minus this."""
    observed: float
    extreme: float
    is_share: bool

    @property
    def varies(self) -> bool:
        return self.estimate.std_error > RESIDUE

    @property
    def answers(self) -> bool:
        """Without variation, a score with no limits gives no way to bound a change of zero."""
        value, error = self.estimate.value, self.estimate.std_error
        return math.isfinite(value + error) and (self.is_share or self.varies or abs(value) > RESIDUE)

    def p_value(self, sign: int) -> float:
        """One-sided, for an effect of this sign."""
        least = float(f"{0.5**self.flips:.12g}")  # rounded, so that 1 in 20 does not come out below 0.05
        if not self.varies:
            return least if sign * self.estimate.value > RESIDUE else 1.0
        p = self.estimate.p_value("greater" if sign > 0 else "less")
        return max(p, least) if self.is_share else p

    def nearer_end(self, level: float) -> float:
        """The one-sided limit toward zero. It excludes zero wherever the p-value is below `level`."""
        if not self.varies:
            return self.estimate.value * (2 * math.pow(level, 1 / self.flips) - 1)
        return self.estimate.interval(2 * level)[self.estimate.value < 0]

    def interval(self, alpha: float) -> tuple[float, float]:
        value = self.estimate.value
        if not self.is_share:
            ends = self.estimate.interval(alpha) if self.varies else (value, self.nearer_end(alpha / 2))
            return min(ends), max(ends)
        if self.observed < 1:
            return -1.0, 1.0
        mean = self.estimate.scaled(1 / self.extreme)
        mean = replace(mean, value=min(max(mean.value, -1), 1), n=round(self.observed))
        found = bounded_mean(mean, -1, alpha)
        return found.low * self.extreme, found.high * self.extreme


@dataclass(frozen=True)
class Evidence:
    trials: Sequence[Trial]
    """An effect must show in all of them."""
    n: int
    corrected: bool
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    """NaN where the data allow no test."""
    opposite: bool = False
    disputed: bool = False
    """Whether only some of the trials show the effect."""


def _mean(summary: Summary) -> Estimate:
    found = mean_estimate(summary.values)
    return replace(found, std_error=max(found.std_error, summary.least_error))


def _trial(summaries: Sequence[Summary], paired: bool, is_share: bool) -> Trial:
    first, second = summaries[0], summaries[-1]
    rest = min(first.observed, second.observed), max(first.extreme, second.extreme), is_share
    if len(summaries) == 1:
        return Trial(_mean(first), first.moved, *rest)
    if paired:
        _, left, right = np.intersect1d(first.units, second.units, assume_unique=True, return_indices=True)
        gaps = first.values[left] - second.values[right]
        moved = min(int((np.abs(gaps) > RESIDUE).sum()), first.moved + second.moved)
        least = math.hypot(first.least_error, second.least_error)
        return Trial(_mean(replace(first, values=gaps, least_error=least)), moved, *rest)
    a, b = _mean(first), _mean(second)
    gap = difference(a, b)
    if min(a.n, b.n) < 2:
        return Trial(gap, 0, *rest)
    if is_share:
        # A small arm often has no break by chance, and Welch's error would take that for certainty.
        variance = ((a.n - 1) * a.unit_sd**2 + (b.n - 1) * b.unit_sd**2) / (gap.n - 2)
        gap = replace(gap, std_error=max(gap.std_error, math.sqrt(variance * (1 / a.n + 1 / b.n))))
    arrangements = math.lgamma(gap.n + 1) - math.lgamma(a.n + 1) - math.lgamma(b.n + 1)
    gap = replace(gap, df=gap.df if math.isfinite(gap.df) else gap.n - 2)
    return Trial(gap, arrangements / math.log(2), *rest)


def _interval(trials: Sequence[Trial], alpha: float, levels: Mapping[int, float]) -> tuple[float, float]:
    """It spans those of all trials, and excludes zero exactly where the tests do, at `levels` by sign."""
    lows, highs = zip(*(trial.interval(alpha) for trial in trials), strict=True)
    ends = {1: min(lows), -1: max(highs)}
    for sign, level in levels.items():
        p = max(trial.p_value(sign) for trial in trials)
        if p < level:
            used = alpha / 2 if p < alpha / 2 else level
            ends[sign] = min((trial.nearer_end(used) for trial in trials), key=abs)
        elif sign * ends[sign] > 0:
            ends[sign] = 0.0
    return ends[1], ends[-1]


def weigh(
    question: "Question", arms: Mapping[str, Replies], alpha: float, paired: bool, is_share: bool
) -> Evidence:
    """A change is tested both within chats and over all replies, since uneven lengths can fool either."""
    sides = [arms[arm] for arm in question.arms]
    if question.kind == "context":  # At depth 0 no order of questions has had a part yet.
        sides, paired = [side.where(side.time == 0) for side in sides], False
    if not (corrected := all(side.correction for side in sides)):
        sides = [side.correction.uncorrected if side.correction else side for side in sides]
    spans = np.concatenate([side.spans[side.present] for side in sides])
    span = float(spans[spans > 0].mean()) if spans.any() else math.nan
    measures = [last_level] if question.kind in ("level", "context") else [own_change, pooled_change]
    trials = [_trial([measure(side, span) for side in sides], paired, is_share) for measure in measures]
    if not all(trial.answers for trial in trials):
        return Evidence(trials, len(spans), corrected, _limited(trials[0].estimate.value, is_share))
    expected = {"less": -1, "greater": 1}.get(question.alternative)
    sign = expected or (1 if trials[0].estimate.value > 0 else -1)
    p_values = [min(1.0, trial.p_value(sign) * (1 if expected else 2)) for trial in trials]
    weaker = trials[p_values.index(max(p_values))]
    low, high = _interval(trials, alpha, {s: alpha if s == expected else alpha / 2 for s in (1, -1)})
    numbers = (_limited(number, is_share) for number in (weaker.estimate.value, low, high))
    estimate, low, high = numbers
    opposite = bool(expected) and (low > 0 if sign < 0 else high < 0)
    disputed = min(p_values) < alpha <= max(p_values)
    return Evidence(trials, len(spans), corrected, estimate, low, high, max(p_values), opposite, disputed)


def _limited(number: float, is_share: bool) -> float:
    """A line through a sudden fall can overshoot what a share can do."""
    if abs(number) < RESIDUE**1.5:
        return 0.0
    return min(max(number, -1.0), 1.0) if is_share else number
