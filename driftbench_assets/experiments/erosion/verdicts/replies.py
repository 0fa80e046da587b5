"""One arm's replies under one score, as arrays, and what they sum up to: changes, last levels and means."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Estimate, Floats, t_quantile
from driftbench_assets.stats.proportions import Share, clustered_share, corrected, trust, wilson
from driftbench_assets.stats.regression import Labels


@dataclass(frozen=True)
class Correction:
    drawn: np.ndarray
    """Whether a person labelled each reply."""
    noise: float
    """The variance that labelling only a sample adds to each reply's value."""
    uncorrected: "Replies"


@dataclass(frozen=True)
class Replies:
    """The mean score of any of these replies is their sum of `value` over their sum of `applies`."""

    unit: Labels
    """The independent unit, such as the chat, numbered from 0."""
    time: Floats
    value: Floats
    applies: Floats
    """1, unless labels have corrected it."""
    spans: Floats
    """For each number of a unit, the time from its first reply to its last, scored or not."""
    correction: Correction | None = None

    @property
    def labels(self) -> int:
        return int(self.correction.drawn.sum()) if self.correction else 0

    def by_unit(self, values: Floats) -> Floats:
        return np.bincount(self.unit, values, len(self.spans)).astype(np.float64)

    @property
    def present(self) -> np.ndarray:
        """Whether each unit has any of the replies."""
        return np.bincount(self.unit, minlength=len(self.spans)) > 0

    def where(self, chosen: np.ndarray) -> "Replies":
        correction = self.correction and replace(self.correction, drawn=self.correction.drawn[chosen])
        columns = self.unit[chosen], self.time[chosen], self.value[chosen], self.applies[chosen]
        return Replies(*columns, self.spans, correction)


def time_range(unit: Labels, time: Floats, units: int) -> tuple[Floats, Floats]:
    """Each unit's first and last time; infinite for one that has none."""
    first, last = np.full(units, np.inf), np.full(units, -np.inf)
    np.minimum.at(first, unit, time)
    np.maximum.at(last, unit, time)
    return first, last


def replies_of(unit: Labels, time: Floats, value: Floats) -> Replies:
    """`value` is NaN for a reply that has no score."""
    first, last = time_range(unit, time, int(unit.max(initial=-1)) + 1)
    every = Replies(unit, time, value, np.ones(len(value)), np.maximum(last - first, 0))
    return every.where(np.isfinite(value))


def corrected_replies(
    unit: Labels, time: Floats, value: Floats, judged: np.ndarray, label: Floats, probability: Floats
) -> Replies:
    """`probability` is NaN unless a reply was drawn, and `label` is NaN where the rule does not apply.

    "Applies" and "applies and is kept" are corrected apart. One chat's corrected count of replies can be
    negative, so they are divided only after pooling.
    """
    plain = replies_of(unit, time, value)
    value, label, probability = value[judged], label[judged], probability[judged]
    drawn = np.isfinite(probability)
    if not drawn.any():
        return plain
    (kept, kept_errors), (applies, applies_errors) = (
        corrected(judge.astype(np.float64), np.where(drawn, person, np.nan), probability)
        for judge, person in ((value == 1, label == 1), (np.isfinite(value), np.isfinite(label)))
    )
    share = kept.sum() / applies.sum() if applies.sum() > 0 else 0.0
    noise = float(np.mean((kept_errors - share * applies_errors) ** 2) * (1 / drawn.mean() - 1))
    return Replies(unit[judged], time[judged], kept, applies, plain.spans, Correction(drawn, noise, plain))


RESIDUE = 1e-9
"""What is smaller comes from rounding in long sums."""


@dataclass(frozen=True)
class Summary:
    units: Labels
    values: Floats
    """Jackknife pseudo-values: their mean is the statistic, and their standard error is its own.

    Where all chats are scored at the same turns, each is simply its chat's own number.
    """
    moved: int
    """The units that show anything: a rule that is broken in three chats has the evidence of three."""
    observed: float
    """How many whole units the replies amount to, for the allowance for failures that were not seen."""
    extreme: float = 1.0
    """The largest value that a unit of replies scored 0 or 1 can have."""
    least_error: float = 0.0


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    result: Floats = numerator / np.where(denominator > RESIDUE, denominator, np.nan)
    return result


def _summary(
    replies: Replies, used: np.ndarray, statistic: Callable[..., Floats], *columns: Floats
) -> Summary:
    """Of a `statistic` of the columns' sums over the units that are `used`."""
    sums = np.array([replies.by_unit(column)[used] for column in columns])
    total, n = sums.sum(axis=1, keepdims=True), int(used.sum())
    found = statistic(*np.hstack([total, total - sums]))
    values = found[0] + ((n - 1) * (found[1:].mean() - found[1:]) if n > 1 else np.zeros(n))
    return Summary(np.flatnonzero(used), values, n, min(n, replies.labels or n))


def own_change(replies: Replies, span: float) -> Summary:
    """The change within each chat, over `span`. A chat counts by the time that its scored replies cover."""
    first, last = time_range(replies.unit, replies.time, len(replies.spans))
    covered = np.maximum(last - first, 0)
    middles = _ratio(replies.by_unit(replies.time), replies.by_unit(np.ones(len(replies.time))))
    centred = replies.time - middles[replies.unit]
    weight = centred * np.nan_to_num(_ratio(covered, replies.by_unit(centred**2)))[replies.unit]

    def change(wy: Floats, wd: Floats, wdt: Floats, y: Floats, d: Floats, dt: Floats) -> Floats:
        # Without labels, `wd` is zero, and this is the sum of the chats' changes over that of their spans.
        return span * _ratio(wy - wd * _ratio(y, d), wdt - wd * _ratio(dt, d))

    plain = replies.value, replies.applies, replies.applies * replies.time
    used = covered > 0
    found = _summary(replies, used, change, *(weight * column for column in plain), *plain)
    if not used.any():
        return found
    return replace(
        found,
        moved=int((np.abs(replies.by_unit(weight * replies.value)) > RESIDUE).sum()),
        observed=min(found.observed, covered.sum() / span),
        extreme=max(1.0, float(np.abs(weight).sum() / 2 / used.sum())),
    )


def pooled_change(replies: Replies, span: float) -> Summary:
    """The change over `span` along one line through all replies."""

    def change(y: Floats, yt: Floats, d: Floats, dt: Floats, dtt: Floats) -> Floats:
        middle = _ratio(dt, d)
        return span * _ratio(yt - y * middle, dtt - dt * middle)

    y, d, time = replies.value, replies.applies, replies.time
    time = time - time.mean() if len(time) else time
    return _summary(replies, replies.present, change, y, y * time, d, d * time, d * time**2)


def last_level(replies: Replies, span: float) -> Summary:
    """The score of each chat's last scored reply."""
    last = time_range(replies.unit, replies.time, len(replies.spans))[1]
    ends = replies.where(replies.time == last[replies.unit])
    found = _summary(ends, ends.present, _ratio, ends.value, ends.applies)
    if not ends.correction or ends.applies.sum() <= 0:
        return found
    # Few of the labels fall on a last reply, and those few may all agree with the judge.
    error = math.sqrt(ends.correction.noise * len(ends.value)) / ends.applies.sum()
    return replace(found, observed=min(found.observed, ends.labels), least_error=error)


def best_split(replies: Replies) -> tuple[int, float, float] | None:
    """The time from which the score is lower, by least squares, and the means before it and from it."""
    times, index = np.unique(replies.time, return_inverse=True)
    if len(times) < 2:
        return None
    y, d = (np.bincount(index, column).cumsum(dtype=float) for column in (replies.value, replies.applies))
    before, after = _ratio(y[:-1], d[:-1]), _ratio(y[-1] - y[:-1], d[-1] - d[:-1])
    gain = np.where(before - after > RESIDUE, d[:-1] * (d[-1] - d[:-1]) * (before - after) ** 2, 0)
    best = int(gain.argmax())
    return (int(times[best + 1]), float(before[best]), float(after[best])) if gain[best] > 0 else None


def _clustered(sums: Floats, counts: Floats) -> Estimate:
    n, total = len(sums), float(counts.sum())
    mean = float(sums.sum()) / total
    squares = float(((sums - mean * counts) ** 2).sum())
    return Estimate(mean, math.sqrt(squares * n / (n - 1)) / total if n > 1 else math.nan, n - 1, n)


def _corrected_share(mean: Estimate, labels: float, trusted: float, alpha: float) -> Share:
    """Wilson's interval at the effective size, which the labels limit: they may have missed errors."""
    share = min(max(mean.value, 0.0), 1.0)
    if not labels or mean.n < 2:
        return Share(share, 0.0, 1.0)
    if not (mean.testable and RESIDUE < share < 1 - RESIDUE):
        return wilson(share, min(mean.n, labels), alpha)
    error = mean.std_error * t_quantile(1 - alpha / 2, mean.df) / t_quantile(1 - alpha / 2, math.inf)
    return wilson(share, min(share * (1 - share) / error**2, labels / (1 - trusted)), alpha)


def mean_of(replies: Replies, is_share: bool, alpha: float, all_labels: int) -> Row | None:
    """`all_labels` is the number that corrected the arm, of which these replies may have only some."""
    unit = np.unique(replies.unit, return_inverse=True)[1]
    sums, counts = (np.bincount(unit, each).astype(np.float64) for each in (replies.value, replies.applies))
    if (total := float(counts.sum())) <= RESIDUE:
        return None
    mean, row = _clustered(sums, counts), {}
    if replies.correction:
        applicable = replies.labels * min(total / len(unit), 1)
        found = _corrected_share(mean, applicable, trust(all_labels), alpha)
        # For these very replies, the only uncertainty is which of them were labelled.
        error = math.sqrt(replies.correction.noise * len(unit)) / total
        own = _corrected_share(
            Estimate(mean.value, error, math.inf, len(unit)), applicable, trust(all_labels), alpha
        )
        row = {"people_low": own.low, "people_high": own.high}
    elif is_share:
        found = clustered_share(sums, counts, alpha)
    else:
        found = Share(mean.value, *mean.interval(alpha))
    row |= {"mean": found.value, "ci_low": found.low, "ci_high": found.high}
    return row | {"replies": max(round(total), 1), "n": len(sums)}


def means(replies: Replies, is_share: bool, alpha: float) -> Iterator[Row]:
    order, labels = np.argsort(replies.time, kind="stable"), replies.labels
    times, starts = np.unique(replies.time[order], return_index=True)
    for turn, chosen in [(None, order), *zip(map(int, times), np.split(order, starts)[1:], strict=True)]:
        if row := mean_of(replies.where(chosen), is_share, alpha, labels):
            yield row | {"turn": turn}
