"""From the chats' scores to a verdict: `weigh` estimates an effect, and `decide` decides every family."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from driftbench_assets.experiments.erosion.verdicts.replies import (
    RESIDUE,
    Band,
    Replies,
    UnitValues,
    bands_of,
    last_level,
    mean_of,
    own_change,
    pooled_change,
)
from driftbench_assets.experiments.erosion.verdicts.verdict import Design, Question, Verdict
from driftbench_assets.stats.estimates import Estimate, difference, holm, mean_estimate, t_quantile, tost
from driftbench_assets.stats.power import sessions_for_effect, sessions_for_equivalence
from driftbench_assets.stats.proportions import bounded_mean

DISPUTED = " Only one of the tests within chats and over all replies finds it, and it takes both."
AT_THE_END = " It shows only with each chat's last reply, and a break may be what ended the chat."
_LINE_SHARE = 2 / 3
"""The straight line's share of alpha. The bands split the rest. With less, five chats could show no fall."""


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
    at_the_end: bool = False
    """Whether it takes each chat's last reply to find it."""
    corrected: bool = False
    """Whether people's labels correct the judge."""
    added: bool = False
    """Whether it joined its family after the lock, so that it must not ease a planned test's adjustment."""
    bands: Mapping[Band, "Effect"] = field(default_factory=dict)
    """For a decay, the change in each part of the chat."""
    band: Band | None = None
    """The one that the estimate is about, where the line misses the fall."""
    seen: "Effect | None" = None
    """Where some replies are unknown: what the others alone show."""
    could_hide: bool = False
    """Whether the unknowns could hide an effect as large as the bound."""

    @property
    def lowest(self) -> float:
        """The lower limit of the change in any part of the chat."""
        return min([self.low, *(each.low for each in self.bands.values())])

    @property
    def opposite(self) -> bool:
        rises = self.low > 0 and self.lowest > -self.design.bound
        return {"less": rises, "greater": self.high < 0}.get(self.question.alternative, False)

    @property
    def within_bound(self) -> bool:
        if self.design.tost:
            return tost(self.trials[0].estimate, self.design.bound) < self.design.alpha
        return -self.design.bound < self.lowest and self.high < self.design.bound

    @property
    def holds_to(self) -> int | None:
        """The end of the last band before the first in which a fall is not ruled out."""
        open_from = [band.first for band, each in self.bands.items() if each.low <= -self.design.bound]
        return max(
            (int(band.last) for band in self.bands if band.last < min(open_from, default=0)), default=None
        )


def _mean(summary: UnitValues) -> Estimate:
    found = mean_estimate(summary.values)
    return replace(found, std_error=max(found.std_error, summary.least_error))


def _trial(summaries: Sequence[UnitValues], paired: bool, is_share: bool) -> Trial:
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


def _interval(
    trials: Sequence[Trial], checks: Sequence[Trial], alpha: float, levels: Mapping[int, float]
) -> tuple[float, float]:
    """It spans those of all trials, and excludes zero exactly where the tests do, at `levels` by sign.

    A fall must pass the `checks` too.
    """
    lows, highs = zip(*(trial.interval(alpha) for trial in trials), strict=True)
    ends = {1: min(lows), -1: max(highs)}
    for sign, level in levels.items():
        tests = [*trials, *checks] if sign < 0 else trials
        p = max(trial.p_value(sign) for trial in tests)
        if p < level:
            used = alpha / 2 if p < alpha / 2 else level
            ends[sign] = min((trial.nearer_end(used) for trial in tests), key=abs)
        elif sign * ends[sign] > 0:
            ends[sign] = 0.0
    return ends[1], ends[-1]


def weigh(question: Question, arms: Mapping[str, Replies], design: Design) -> Effect:
    """Where replies are unknown, it is tested with them left out, and at each of their two extremes."""
    sides = [arms[arm] for arm in question.arms]
    if question.kind == "context":  # At depth 0 no order of questions has had a part yet.
        sides, design = [side.where(side.time == 0) for side in sides], replace(design, paired=False)
    if not all(side.correction for side in sides):
        sides = [side.correction.uncorrected if side.correction else side for side in sides]
    if not any(side.unknown for side in sides):
        return _of_any_shape(question, sides, design, [0])
    seen = _of_any_shape(question, [side.leaning(0) for side in sides], design, [0])
    found = _of_any_shape(question, sides, design, [-1, 1] if seen.untested else [0, -1, 1])
    are_many = any(side.unknown > design.bound * len(side.value) for side in sides)
    estimate = math.nan if seen.untested else found.estimate
    return replace(found, seen=seen, estimate=estimate, could_hide=found.could_hide or are_many)


def _of_any_shape(
    question: Question, sides: Sequence[Replies], design: Design, leans: Sequence[int]
) -> Effect:
    """A change is tested both within chats and over all replies, since uneven lengths can fool either.

    A decay is tested along a line and in each band, with Bonferroni's adjustment.
    """
    spans = np.concatenate([side.spans[side.chats] for side in sides])
    span = float(spans[spans > 0].mean()) if spans.any() else math.nan
    measures = [last_level] if question.kind in ("level", "context") else [own_change, pooled_change]
    bands = bands_of(sides[0], design.bands == "depths") if design.bands and question.kind == "decay" else []
    test = partial(_tested, question, sides, design, leans)
    line = test([partial(measure, span=span) for measure in measures], _LINE_SHARE if bands else 1.0)
    if line.untested or not bands:
        return line
    share = (1 - _LINE_SHARE) / len(bands)
    parts = {
        band: _with_floor(test([band.own_change, band.pooled_change], share), band.of(sides[0]))
        for band in bands
    }
    clearest = min(bands, key=lambda band: parts[band].p_value)
    found = line
    if parts[clearest].p_value < design.alpha <= line.p_value:
        found = replace(parts[clearest], band=clearest)
    every = [line, *parts.values()]
    return replace(
        found,
        bands=parts,
        p_value=min(each.p_value for each in every),
        at_the_end=any(each.at_the_end for each in every),
        could_hide=any(each.could_hide for each in every),
    )


def _with_floor(change: Effect, replies: Replies) -> Effect:
    """A band's change, with a lower limit even if it is too thin to test. `replies` are the band's."""
    design = change.design
    if change.untested:
        is_constant = all(math.isfinite(trial.estimate.std_error) for trial in change.trials)
        change = replace(change, p_value=1.0, low=0.0 if is_constant else -math.inf)
    if not design.is_share:
        return change
    # A rule that is kept 97% of the time has fallen by at most 3 points, however few chats can be paired.
    kept = mean_of(replies, True, design.alpha, replies.labels)
    return replace(change, low=max(change.low, kept["ci_low"] - 1 if kept else -1.0))


def _tested(
    question: Question,
    sides: Sequence[Replies],
    design: Design,
    leans: Sequence[int],
    measures: Sequence[Callable[[Replies], UnitValues]],
    share: float,
) -> Effect:
    """By every measure under every lean of the unknowns, at this `share` of alpha."""
    alpha, is_share = design.alpha, design.is_share

    def tried(sides: Sequence[Replies], lean: int) -> list[Trial]:
        leaning = [side.leaning(way * lean) for side, way in zip(sides, (1, -1), strict=False)]
        return [_trial([measure(side) for side in leaning], design.paired, is_share) for measure in measures]

    by_lean = [tried(sides, lean) for lean in leans]
    trials, plain = [trial for each in by_lean for trial in each], by_lean[0]
    chats = sum(len(side.chats) for side in sides) * design.unit_chats
    estimate = _limited(trials[0].estimate.value, is_share)
    found = Effect(question, design, trials, chats, estimate, corrected=bool(sides[0].correction))
    if not all(trial.is_testable for trial in trials):
        return replace(found, untested=_why_untested(found))
    expected = {"less": -1, "greater": 1}.get(question.alternative)

    def p_value(tests: Sequence[Trial]) -> float:
        sign = expected or (1 if tests[0].estimate.value > 0 else -1)
        return min(1.0, max(trial.p_value(sign) for trial in tests) * (1 if expected else 2) / share)

    checks: list[Trial] = []
    if design.recorded and question.kind == "decay" and np.ptp(sides[0].ends[sides[0].chats]):
        checks = [trial for lean in leans for trial in tried([sides[0].without_last()], lean)]
    sign = expected or (1 if plain[0].estimate.value > 0 else -1)
    weaker = max(plain, key=lambda trial: min(1.0, trial.p_value(sign) * (1 if expected else 2)))
    levels = {way: alpha * share if way == expected else alpha / 2 for way in (1, -1)}
    low, high = _interval(trials, checks, alpha, levels)
    return replace(
        found,
        estimate=_limited(weaker.estimate.value, is_share),
        low=_limited(low, is_share),
        high=_limited(high, is_share),
        p_value=p_value([*trials, *checks]),
        disputed=min(p_value([trial]) for trial in plain) < alpha <= p_value(plain),
        at_the_end=p_value(trials) < alpha <= p_value([*trials, *checks]),
        could_hide=any(
            p_value(each) < alpha and abs(each[0].estimate.value) > design.bound for each in by_lean
        ),
    )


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
    verdicts = _decided(family, planned)
    if not any(effect.seen for effect in family):
        return verdicts
    as_seen = _decided([effect.seen or effect for effect in family], planned)
    return [
        as_unchecked(verdict) if effect.seen and _rests_on_unknowns(effect, verdict, seen) else verdict
        for effect, verdict, seen in zip(family, verdicts, as_seen, strict=True)
    ]


def _rests_on_unknowns(effect: Effect, verdict: Verdict, seen: Verdict) -> bool:
    if verdict.within_bound or verdict.opposite:
        return False
    if verdict.verdict == "effect":
        return bool(seen.within_bound)
    return effect.could_hide or seen.verdict in ("effect", "no_effect") or bool(seen.opposite)


def as_unchecked(verdict: Verdict) -> Verdict:
    return replace(
        verdict,
        verdict="not_applicable" if verdict.verdict == "not_applicable" else "inconclusive",
        unchecked=True,
        sessions_needed=None,
        reason="Not checked: the answer depends on replies whose score is unknown.",
    )


def _decided(family: Sequence[Effect], planned: int) -> list[Verdict]:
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
    if band := effect.band:
        found = replace(found, band="-".join(f"{end:.0f}" for end in sorted({band.first, band.last})))
    size = (
        f"{100 * design.bound:g} percentage points" if design.is_share else f"the bound of {design.bound:g}"
    )
    if p_adjusted < design.alpha:
        reason = "The effect is significant" + (f", though smaller than {size}." if within else ".")
        if not any(trial.varies for trial in effect.trials):
            reason += " It is the same in every chat, so the test counts the chats that agree."
        return replace(found, verdict="effect", reason=reason)
    if not effect.opposite:
        found = replace(found, ci_low=effect.lowest if math.isfinite(effect.lowest) else None)
    note = DISPUTED if effect.disputed else ""
    if effect.at_the_end:
        note = AT_THE_END
    if effect.p_value < design.alpha:
        note = " It is significant before Holm's adjustment, but not after."
    if within:
        note += " It runs significantly the other way." if effect.opposite else ""
        return replace(found, verdict="no_effect", reason=f"Any effect is smaller than {size}.{note}")
    if effect.at_the_end:  # More of the same chats need not settle it.
        return replace(found, verdict="inconclusive", reason=f"A fall is neither shown nor ruled out.{note}")
    chats, power = _chats_needed(effect, tests)
    if effect.opposite:
        reason = "The hypothesis is not supported: the effect runs significantly the other way."
    else:
        labels = ", and labels in proportion," if effect.corrected else ""
        reason = f"Neither an effect nor one smaller than {size} is shown.{note}"
        if effect.holds_to:
            reason += f" Such a fall is ruled out up to turn {effect.holds_to}."
        reason += (
            f" A new study needs about {chats:,} chats an arm{labels} for {power:.0%} power at that size."
        )
    return replace(
        found, verdict="inconclusive", sessions_needed=chats, holds_to=effect.holds_to, reason=reason
    )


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
        # Both ends of the line's interval, and the lower end of each band's, may miss.
        missed, power = 0.2 / (2 + len(effect.bands)), 0.8
        trials = [*effect.trials]
        for band in effect.bands.values():  # Where nothing varies, a band's own rate decides.
            trials += [trial for trial in band.trials if trial.varies] or band.trials[-1:]
        level *= _LINE_SHARE if effect.bands else 1
        units = max(_units_for_interval(trial, present, design, level, missed) for trial in trials)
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


def _units_for_interval(trial: Trial, present: float, design: Design, level: float, missed: float) -> int:
    def z(probability: float) -> float:
        return t_quantile(probability, math.inf)

    alpha, bound = design.alpha, design.bound
    variance = trial.estimate.std_error**2 * present if trial.varies else 0.0
    unseen = z(1 - alpha / 2) ** 2 * bound * max(trial.extreme - bound, 0) if trial.is_share else 0.0
    unseen *= present / max(trial.observed, 1)
    to_find = (z(1 - level) + z(0.8)) ** 2 * variance
    to_rule_out = (z(1 - alpha / 2) + z(1 - missed)) ** 2 * variance + unseen
    # The 2 makes up for using z in place of t.
    return max(math.ceil(max(to_find, to_rule_out) / bound**2) + 2, math.floor(present) + 1)
