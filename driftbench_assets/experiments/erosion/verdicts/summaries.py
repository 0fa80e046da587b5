"""One number per unit for each thing that is asked of an arm: its change over a chat, and its last level."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from driftbench_assets.experiments.erosion.verdicts.replies import Replies, time_range
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.regression import Labels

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
