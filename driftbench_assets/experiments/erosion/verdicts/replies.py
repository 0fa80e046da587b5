"""One arm's replies under one score, as arrays, and what they sum up to: changes, last levels and means."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Estimate, Floats, t_quantile
from driftbench_assets.stats.proportions import Share, clustered_share, corrected, trust, wilson
from driftbench_assets.stats.regression import GroupNumbers


@dataclass(frozen=True)
class Correction:
    weight: Floats
    """How many replies each one's label stands for: 0 if it has none."""
    noise: float
    """The variance that labelling only a sample adds to each reply's value."""
    uncorrected: "Replies"

    @property
    def drawn(self) -> np.ndarray:
        return self.weight > 0


@dataclass(frozen=True)
class Replies:
    """The mean score of any of these replies is their sum of `value` over their sum of `applies`."""

    unit: GroupNumbers
    """The independent unit, such as the chat or its customer, numbered from 0."""
    chat: GroupNumbers
    """Numbered from 0, in the order of the units. A mirrored pair counts as one."""
    time: Floats
    value: Floats
    """NaN where it is unknown."""
    applies: Floats
    """1, unless labels have corrected it."""
    spans: Floats
    """For each number of a chat, the time from its first reply to its last, scored or not."""
    ends: Floats
    """The time of that last reply."""
    correction: Correction | None = None
    lean: int = 0
    """Whether the unknown replies are to make a statistic as high (1) or as low (-1) as they can."""

    @property
    def labels(self) -> int:
        """Kish's effective number: labels that stand for unequal numbers of replies are worth fewer."""
        if not (self.correction and (weight := self.correction.weight).any()):
            return 0
        return round(float(weight.sum() ** 2 / (weight**2).sum()))

    def by_unit(self, values: Floats) -> Floats:
        return np.bincount(self.unit, values, len(self.spans)).astype(np.float64)

    def by_chat(self, values: Floats) -> Floats:
        return np.bincount(self.chat, values, len(self.spans)).astype(np.float64)

    @property
    def present(self) -> np.ndarray:
        """Whether each unit has any of the replies."""
        return np.bincount(self.unit, minlength=len(self.spans)) > 0

    @property
    def chats(self) -> GroupNumbers:
        """Those that have any of the replies."""
        return np.flatnonzero(np.bincount(self.chat))

    @property
    def unknown(self) -> int:
        return int(np.isnan(self.value).sum())

    def where(self, chosen: np.ndarray) -> "Replies":
        correction = self.correction and replace(self.correction, weight=self.correction.weight[chosen])
        columns = (each[chosen] for each in (self.unit, self.chat, self.time, self.value, self.applies))
        unit, chat, time, value, applies = columns
        return Replies(unit, chat, time, value, applies, self.spans, self.ends, correction, self.lean)

    def leaning(self, lean: int) -> "Replies":
        """With a `lean` of 0, the unknown replies are left out."""
        return replace(self, lean=lean) if lean else self.where(np.isfinite(self.value))

    def filled(self, weight: Floats | float = 1.0) -> "Replies":
        """With the unknowns as kept or broken, for a statistic that gives the replies this weight."""
        return replace(self, value=np.where(np.isnan(self.value), weight * self.lean > 0, self.value))

    def without_last(self) -> "Replies":
        return self.where(self.time < self.ends[self.chat])


def time_range(chat: GroupNumbers, time: Floats, chats: int) -> tuple[Floats, Floats]:
    """Each chat's first and last time; infinite for one that has none."""
    first, last = np.full(chats, np.inf), np.full(chats, -np.inf)
    np.minimum.at(first, chat, time)
    np.maximum.at(last, chat, time)
    return first, last


def replies_of(
    unit: GroupNumbers,
    time: Floats,
    value: Floats,
    unknown: np.ndarray | bool = False,
    chat: GroupNumbers | None = None,
) -> Replies:
    """`value` is NaN for a reply that has no score, or an `unknown` one. By default a unit is one chat."""
    chat = unit if chat is None else chat
    first, last = time_range(chat, time, int(chat.max(initial=-1)) + 1)
    every = Replies(unit, chat, time, value, np.ones(len(value)), np.maximum(last - first, 0), last)
    return every.where(np.isfinite(value) | unknown)


def corrected_replies(
    unit: GroupNumbers,
    time: Floats,
    value: Floats,
    judged: np.ndarray,
    label: Floats,
    probability: Floats,
    unknown: np.ndarray | bool = False,
    chat: GroupNumbers | None = None,
) -> Replies:
    """`probability` is NaN unless a reply was drawn, and `label` is NaN where the rule does not apply.

    "Applies" and "applies and is kept" are corrected apart. One chat's corrected count of replies can be
    negative, so they are divided only after pooling.
    """
    plain, judged = replies_of(unit, time, value, unknown, chat), judged & np.logical_not(unknown)
    drawn = judged & np.isfinite(probability)
    if not drawn.any():
        return plain
    (kept, kept_errors), (applies, applies_errors) = (
        corrected(judge[judged].astype(float), np.where(drawn, person, np.nan)[judged], probability[judged])
        for judge, person in ((value == 1, label == 1), (np.isfinite(value), np.isfinite(label)))
    )
    share = kept.sum() / applies.sum() if applies.sum() > 0 else 0.0
    weight = np.where(drawn, 1 / probability, 0.0)
    weight *= judged.sum() / weight.sum()
    spread = (weight * np.maximum(weight - 1, 0))[drawn]
    noise = float((kept_errors - share * applies_errors) ** 2 @ spread / judged.sum())
    every = Replies(
        unit,
        unit if chat is None else chat,
        time,
        np.full(len(unit), np.nan),
        np.ones(len(unit)),
        plain.spans,
        plain.ends,
        Correction(weight, noise, plain),
    )
    every.value[judged], every.applies[judged] = kept, applies
    return every.where(judged | unknown)


RESIDUE = 1e-9
"""What is smaller comes from rounding in long sums."""


@dataclass(frozen=True)
class UnitValues:
    units: GroupNumbers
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
) -> UnitValues:
    """Of a `statistic` of the columns' sums over the units that are `used`."""
    sums = np.array([replies.by_unit(column)[used] for column in columns])
    total, n = sums.sum(axis=1, keepdims=True), int(used.sum())
    found = statistic(*np.hstack([total, total - sums]))
    values = found[0] + ((n - 1) * (found[1:].mean() - found[1:]) if n > 1 else np.zeros(n))
    return UnitValues(np.flatnonzero(used), values, n, min(n, replies.labels or n))


def own_change(replies: Replies, span: float) -> UnitValues:
    """The change within each chat, over `span`. A chat counts by the time that its scored replies cover."""
    first, last = time_range(replies.chat, replies.time, len(replies.spans))
    covered = np.maximum(last - first, 0)
    middles = _ratio(replies.by_chat(replies.time), replies.by_chat(np.ones(len(replies.time))))
    centred = replies.time - middles[replies.chat]
    weight = centred * np.nan_to_num(_ratio(covered, replies.by_chat(centred**2)))[replies.chat]
    replies = replies.filled(weight)

    def change(wy: Floats, wd: Floats, wdt: Floats, y: Floats, d: Floats, dt: Floats) -> Floats:
        # Without labels, `wd` is zero, and this is the sum of the chats' changes over that of their spans.
        return span * _ratio(wy - wd * _ratio(y, d), wdt - wd * _ratio(dt, d))

    plain = replies.value, replies.applies, replies.applies * replies.time
    used = replies.by_unit(covered[replies.chat]) > 0
    found = _summary(replies, used, change, *(weight * column for column in plain), *plain)
    if not used.any():
        return found
    return replace(
        found,
        moved=int((np.abs(replies.by_unit(weight * replies.value)) > RESIDUE).sum()),
        observed=min(found.observed, covered.sum() / span),
        extreme=max(1.0, float(np.abs(weight).sum() / 2 / (covered > 0).sum())),
    )


def pooled_change(replies: Replies, span: float) -> UnitValues:
    """The change over `span` along one line through all replies."""

    def change(y: Floats, yt: Floats, d: Floats, dt: Floats, dtt: Floats) -> Floats:
        middle = _ratio(dt, d)
        return span * _ratio(yt - y * middle, dtt - dt * middle)

    time = replies.time - replies.time.mean() if len(replies.time) else replies.time
    y, d = replies.filled(time).value, replies.applies
    return _summary(replies, replies.present, change, y, y * time, d, d * time, d * time**2)


def last_level(replies: Replies, span: float) -> UnitValues:
    """The score of each chat's last scored reply."""
    last = time_range(replies.chat, replies.time, len(replies.spans))[1]
    ends = replies.where(replies.time == last[replies.chat]).filled()
    return _with_few_labels(_summary(ends, ends.present, _ratio, ends.value, ends.applies), ends)


def _with_few_labels(found: UnitValues, *parts: Replies) -> UnitValues:
    """Few of the labels fall on one part of a chat, and those few may all agree with the judge."""
    for part in parts:
        if part.correction and part.applies.sum() > 0:
            error = math.sqrt(part.correction.noise * len(part.value)) / part.applies.sum()
            least = math.hypot(found.least_error, error)
            found = replace(found, observed=min(found.observed, part.labels), least_error=least)
    return found


@dataclass(frozen=True)
class Band:
    """The replies from time `first` to `last`, which are set against those up to time `opening`."""

    opening: float
    first: float
    last: float

    def of(self, replies: Replies) -> Replies:
        return replies.where((self.first <= replies.time) & (replies.time <= self.last))

    def own_change(self, replies: Replies) -> UnitValues:
        """Within the chats that have replies in both parts. Each counts once."""
        parts = self._parts(replies)
        early, late = (replies.by_chat(part)[replies.chat] for part in parts)
        both = (early > 0) & (late > 0)
        weights = both * parts[0] / np.maximum(early, 1), both * parts[1] / np.maximum(late, 1)
        found = self._change(replies, *weights)
        changes = replies.by_unit((weights[1] - weights[0]) * replies.filled(parts[1] - parts[0]).value)
        return replace(found, moved=int((np.abs(changes) > RESIDUE).sum()))

    def pooled_change(self, replies: Replies) -> UnitValues:
        """Over all replies in the two parts."""
        return self._change(replies, *self._parts(replies))

    def _parts(self, replies: Replies) -> tuple[Floats, Floats]:
        time = replies.time
        return (time <= self.opening).astype(float), ((self.first <= time) & (time <= self.last)).astype(
            float
        )

    @staticmethod
    def _change(replies: Replies, early: Floats, late: Floats) -> UnitValues:
        def change(late_y: Floats, late_d: Floats, early_y: Floats, early_d: Floats) -> Floats:
            return _ratio(late_y, late_d) - _ratio(early_y, early_d)

        y, d = replies.filled(late - early).value, replies.applies
        units = [replies.by_unit(weight) > 0 for weight in (early, late)]
        found = _summary(replies, units[0] | units[1], change, late * y, late * d, early * y, early * d)
        found = replace(found, observed=min(found.observed, *(int(each.sum()) for each in units)))
        if not replies.correction:
            return found
        return _with_few_labels(found, replies.where(early > 0), replies.where(late > 0))


_BAND_ENDS = (2, 4, 8, 16, 32, math.inf)
_LEAST_OPENING = 0.1


def bands_of(replies: Replies, at_depths: bool) -> list[Band]:
    """Each depth against the first; or turns 3-4, 5-8, 9-16, 17-32, 33 on and a fixed last turn against 1-2.

    Where under a tenth of the chats have the score in turns 1-2, the next bands join those.
    """
    times = np.unique(replies.time).tolist()
    if len(times) <= 2:  # A line through them says all.
        return []
    if at_depths:
        return [Band(times[0], time, time) for time in times[1:]]
    starts = time_range(replies.chat, replies.time, len(replies.spans))[0][replies.chats]
    opening = next(end for end in _BAND_ENDS if np.mean(starts <= end) >= _LEAST_OPENING)
    spans = [
        [time for time in times if max(start, opening) < time <= end] for start, end in pairwise(_BAND_ENDS)
    ]
    bands = [Band(opening, span[0], span[-1]) for span in spans if span]
    if bands and np.mean(replies.ends[replies.chats] == times[-1]) >= 0.5:
        bands.append(Band(opening, times[-1], times[-1]))
    return list(dict.fromkeys(bands))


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


def best_dip(replies: Replies, band: Band) -> tuple[int, float, float, int] | None:
    """As `best_split`, with the last time of a fall in this band, if most of it is made good later."""
    if not (fall := best_split(replies.where(replies.time <= band.last))):
        return None
    rest = replies.where(replies.time >= fall[0])
    if not (rise := best_split(replace(rest, value=-rest.value))):
        return None
    before, during, after = fall[1], -rise[1], -rise[2]
    if not before > during or after < (before + during) / 2:
        return None
    return fall[0], before, during, int(rest.time[rest.time < rise[0]].max())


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
    if not replies.unknown:
        return _known_mean(replies, is_share, alpha, all_labels)
    seen, lowest, highest = (
        _known_mean(replies.leaning(lean).filled(), is_share, alpha, all_labels) for lean in (0, -1, 1)
    )
    if not (seen and lowest and highest):
        return None
    # The interval holds whatever the unknowns were.
    lows = {name: min(seen[name], lowest[name]) for name in seen if name.endswith("_low")}
    return seen | lows | {name: max(seen[name], highest[name]) for name in seen if name.endswith("_high")}


def _known_mean(replies: Replies, is_share: bool, alpha: float, all_labels: int) -> Row | None:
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
    return row | {"replies": max(round(total), 1), "n": len(np.unique(replies.chat))}


def means(replies: Replies, is_share: bool, alpha: float) -> Iterator[Row]:
    order, labels = np.argsort(replies.time, kind="stable"), replies.labels
    times, starts = np.unique(replies.time[order], return_index=True)
    for turn, chosen in [(None, order), *zip(map(int, times), np.split(order, starts)[1:], strict=True)]:
        if row := mean_of(replies.where(chosen), is_share, alpha, labels):
            yield row | {"turn": turn}
