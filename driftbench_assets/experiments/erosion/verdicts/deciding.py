"""From the chats' scores to a verdict: `weigh` estimates an effect, and `decide` decides every family."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from driftbench_assets.experiments.erosion.verdicts.replies import (
    RESIDUE,
    Replies,
    Summary,
    last_level,
    own_change,
    pooled_change,
)
from driftbench_assets.experiments.erosion.verdicts.verdict import Design, Question, Verdict
from driftbench_assets.stats.estimates import Estimate, difference, holm, mean_estimate, t_quantile, tost
from driftbench_assets.stats.power import sessions_for_effect, sessions_for_equivalence
from driftbench_assets.stats.proportions import bounded_mean

DISPUTED = " Only one of the tests within chats and over all replies finds it, and it takes both."


@dataclass(frozen=True)
class Trial:
    """One test of an estimate against zero."""

    estimate: Estimate
    flips: float = math.inf
    """No rearrangement of the units could give a one-sided p-value below 2 to the minus this."""
    observed: float = math.inf
    extreme: float = 1.0
    is_share: bool = False

    @property
    def varies(self) -> bool:
        return self.estimate.std_error > RESIDUE

    @property
    def is_testable(self) -> bool:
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
class Effect:
    """What the chats show on one question, before any adjustment for the other questions."""

    question: Question
    design: Design
    trials: Sequence[Trial]
    """An effect must show in all of them."""
    n: int
    """Chats, over the question's arms."""
    estimate: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    untested: str | None = None
    """Why the data allow no test."""
    disputed: bool = False
    """Whether only some of the tests find the effect."""
    corrected: bool = False
    """Whether people's labels correct the judge."""
    added: bool = False
    """Whether it joined its family after the lock, so that it must not ease a planned test's adjustment."""

    @property
    def opposite(self) -> bool:
        return {"less": self.low > 0, "greater": self.high < 0}.get(self.question.alternative, False)

    @property
    def within_bound(self) -> bool:
        if self.design.tost:
            return tost(self.trials[0].estimate, self.design.bound) < self.design.alpha
        return -self.design.bound < self.low and self.high < self.design.bound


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


def weigh(question: Question, arms: Mapping[str, Replies], design: Design) -> Effect:
    """A change is tested both within chats and over all replies, since uneven lengths can fool either."""
    alpha, paired, is_share = design.alpha, design.paired, design.is_share
    sides = [arms[arm] for arm in question.arms]
    if question.kind == "context":  # At depth 0 no order of questions has had a part yet.
        sides, paired = [side.where(side.time == 0) for side in sides], False
    if not (corrected := all(side.correction for side in sides)):
        sides = [side.correction.uncorrected if side.correction else side for side in sides]
    spans = np.concatenate([side.spans[side.present] for side in sides])
    span = float(spans[spans > 0].mean()) if spans.any() else math.nan
    measures = [last_level] if question.kind in ("level", "context") else [own_change, pooled_change]
    trials = [_trial([measure(side, span) for side in sides], paired, is_share) for measure in measures]
    estimate = _limited(trials[0].estimate.value, is_share)
    found = Effect(question, design, trials, len(spans) * design.unit_chats, estimate, corrected=corrected)
    if not all(trial.is_testable for trial in trials):
        return replace(found, untested=_why_untested(found))
    expected = {"less": -1, "greater": 1}.get(question.alternative)
    sign = expected or (1 if trials[0].estimate.value > 0 else -1)
    p_values = [min(1.0, trial.p_value(sign) * (1 if expected else 2)) for trial in trials]
    weaker = trials[p_values.index(max(p_values))]
    low, high = _interval(trials, alpha, {s: alpha if s == expected else alpha / 2 for s in (1, -1)})
    estimate, low, high = (_limited(number, is_share) for number in (weaker.estimate.value, low, high))
    disputed = min(p_values) < alpha <= max(p_values)
    return replace(found, estimate=estimate, low=low, high=high, p_value=max(p_values), disputed=disputed)


def _limited(number: float, is_share: bool) -> float:
    """A line through a sudden fall can overshoot what a share can do."""
    if abs(number) < RESIDUE**1.5:
        return 0.0
    return min(max(number, -1.0), 1.0) if is_share else number


def _why_untested(found: Effect) -> str:
    if not found.n:
        return "No reply has this score."
    if all(math.isfinite(trial.estimate.std_error) for trial in found.trials):
        return "The chats do not vary, so there is no error to estimate."
    if found.corrected:
        return "Too few of the labelled replies are ones to which the rule applies."
    if found.question.kind in ("level", "context"):
        return "It needs two chats an arm that have this score."
    return "It needs two chats an arm that have this score at more than one turn."


def decide(family: Sequence[Effect], planned: int = 0) -> list[Verdict]:
    """The verdicts, in the family's order, with Holm's adjustment over it, or over `planned` tests if more.

    What is untestable or was removed counts as p = 1, so that losing it never helps the others.
    """
    removed = [1.0] * (planned - len(family))
    p_values = [1.0 if math.isnan(effect.p_value) else effect.p_value for effect in family]
    with_added = holm(p_values + removed)
    as_planned = holm([1.0 if each.added else p for each, p in zip(family, p_values, strict=True)] + removed)
    return [
        _verdict(effect, (with_added if effect.added else as_planned)[place], len(with_added))
        for place, effect in enumerate(family)
    ]


def _verdict(effect: Effect, p_adjusted: float, tests: int) -> Verdict:
    question, design = effect.question, effect.design
    found = Verdict(
        question=question.name,
        arm=question.arm,
        reference=question.reference,
        estimate=effect.estimate,
        bound=design.bound,
        n=effect.n,
        verdict="not_applicable",
        reason=effect.untested or "",
    )
    if effect.untested:
        return found
    within = effect.within_bound
    found = replace(
        found, ci_low=effect.low, ci_high=effect.high, within_bound=within, opposite=effect.opposite
    )
    found = replace(found, p_value=effect.p_value, p_adjusted=p_adjusted)
    size = (
        f"{100 * design.bound:g} percentage points" if design.is_share else f"the bound of {design.bound:g}"
    )
    if p_adjusted < design.alpha:
        reason = "The effect is significant" + (f", though smaller than {size}." if within else ".")
        if not any(trial.varies for trial in effect.trials):
            reason += " It is the same in every chat, so the test counts the chats that agree."
        return replace(found, verdict="effect", reason=reason)
    note = DISPUTED if effect.disputed else ""
    if effect.p_value < design.alpha:
        note = " It is significant before Holm's adjustment, but not after."
    if within:
        note += " It runs significantly the other way." if effect.opposite else ""
        return replace(found, verdict="no_effect", reason=f"Any effect is smaller than {size}.{note}")
    chats, power = _chats_needed(effect, tests)
    if effect.opposite:
        reason = "The hypothesis is not supported: the effect runs significantly the other way."
    else:
        labels = ", and labels in proportion," if effect.corrected else ""
        reason = f"Neither an effect nor one smaller than {size} is shown.{note}"
        reason += (
            f" A new study needs about {chats:,} chats an arm{labels} for {power:.0%} power at that size."
        )
    return replace(found, verdict="inconclusive", sessions_needed=chats, reason=reason)


def _chats_needed(effect: Effect, tests: int) -> tuple[int, float]:
    """Chats an arm, and their power both to find an effect at the bound and to rule one out."""
    design = effect.design
    level = design.alpha / (
        tests * (2 if effect.question.alternative == "two-sided" else 1)
    )  # Holm's strictest
    if design.tost:
        units, power = _units_for_tost(effect.trials[0].estimate, design, level)
    else:
        present = effect.n / design.unit_chats / len(effect.question.arms)
        units, power = max(_units_for_interval(each, present, design, level) for each in effect.trials), 0.8
    return units * design.unit_chats, power


def _units_for_tost(estimate: Estimate, design: Design, level: float) -> tuple[int, float]:
    size = design.bound / estimate.unit_sd * math.sqrt(estimate.groups)
    present = estimate.df / estimate.groups + 1
    for power in (0.8, 0.95):  # a study that already had 80% would learn nothing from that figure
        needed = max(
            sessions_for_effect(size, level, power, estimate.groups),
            sessions_for_equivalence(size, design.alpha, power, estimate.groups),
        )
        if needed > math.ceil(present):
            break
    return needed, power


def _units_for_interval(trial: Trial, present: float, design: Design, level: float) -> int:
    def z(probability: float) -> float:
        return t_quantile(probability, math.inf)

    alpha, bound = design.alpha, design.bound
    variance = trial.estimate.std_error**2 * present
    unseen = z(1 - alpha / 2) ** 2 * bound * max(trial.extreme - bound, 0) if trial.is_share else 0.0
    unseen *= present / max(trial.observed, 1)
    to_find = (z(1 - level) + z(0.8)) ** 2 * variance
    to_rule_out = (z(1 - alpha / 2) + z(0.9)) ** 2 * variance + unseen
    # The 2 makes up for using z in place of t.
    return max(math.ceil(max(to_find, to_rule_out) / bound**2) + 2, math.floor(present) + 1)
