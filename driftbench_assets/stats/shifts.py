"""Since which day is a rate of breaks higher? Every split is tried, with the day as the unit.

It needs no baseline. Each array has a row for each series and a column for each day.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from driftbench_assets.stats.estimates import Floats

WINDOW = 90
SIDE_DAYS, SIDE_CHATS = 3, 10
"""The least that each side of a split must have."""
_FULL_DAY = 500
"""A day weighs no more than this many chats: however busy, it has its own luck."""
_PRIOR_CHATS = 3
_BINOMIAL_SPREAD = 0.25
_MOST_MEMORY = 0.6
_TINY = 1e-9
Places = NDArray[np.intp]


class Days(NamedTuple):
    chats: Floats
    least: Floats
    """The share with a break, if no unknown chat has one."""
    most: Floats

    def of(self, rows: NDArray[np.bool_]) -> "Days":
        return Days(*(each[rows] for each in self))

    def since(self, day: Places) -> "Days":
        return self._replace(chats=self.chats * (np.arange(self.chats.shape[1]) >= day[:, None]))

    def kept(self) -> "Days":
        return Days(self.chats, 1 - self.most, 1 - self.least)

    def at_their_worst(self) -> "Days":
        """For the test of whether the unknown chats could hide a shift."""
        return Days(self.chats, self.most, self.least)


def mix_adjusted(chats: Floats, broken: Floats, unknown: Floats) -> Days:
    """From counts by series, kind of chat and day. A day's rate is less what its kinds of chat explain."""
    known, breaks = (chats - unknown).sum(2), broken.sum(2)
    overall = breaks.sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), _TINY)
    # Drawn toward the overall rate, or a rare kind would explain away its own breaks.
    excess = (breaks - known * overall) / (known + _PRIOR_CHATS)
    total = chats.sum(1)
    share = 1 / np.maximum(total, _TINY)
    least = (broken.sum(1) - np.einsum("skd,sk->sd", chats, excess)) * share
    return Days(total, least, least + unknown.sum(1) * share)


class _Rise(NamedTuple):
    day: Places
    before: Floats
    after: Floats
    p_value: Floats
    """With Bonferroni's adjustment over the splits. NaN if there is none to test."""


def _sides(values: Floats) -> tuple[Floats, Floats]:
    """The sums before each day, and from it on."""
    running = np.cumsum(values, 1)
    before = running - values
    return before, running[:, -1:] - before


def _angle(rate: Floats, chats: Floats | None = None) -> Floats:
    """On this scale chance is as large at any rate. With `chats`, it is Anscombe's, for few of them."""
    steadied = rate if chats is None else (rate * chats + 3 / 8) / (chats + 3 / 4)
    return np.arcsin(np.sqrt(np.clip(steadied, 0, 1)))


def _spread(residuals: Floats, freedom: Floats) -> Floats:
    """The days' own variance, widened as far as a bad day tends to follow another."""
    squares = np.einsum("sd,sd->s", residuals, residuals)
    lagged = np.einsum("sd,sd->s", residuals[:, 1:], residuals[:, :-1])
    memory = np.clip(lagged / np.maximum(squares, _TINY), 0, _MOST_MEMORY)
    return np.asarray(np.maximum(squares / freedom * (1 + memory) / (1 - memory), _BINOMIAL_SPREAD))


def _clearest_rise(days: Days, tolerated: float) -> _Rise:
    """Unknown chats count against it: as broken before the split, and as kept after it."""
    rows, place, has_chats = np.arange(len(days.chats)), np.arange(days.chats.shape[1]), days.chats > 0
    weight = days.chats / (1 + days.chats / _FULL_DAY)
    before, after = (np.maximum(side, _TINY) for side in _sides(weight))
    early, late = _sides(weight * days.most)[0] / before, _sides(weight * days.least)[1] / after
    clearness = (late - early) * np.sqrt(before * after)
    fewer_days = np.minimum(*_sides(has_chats.astype(float)))
    allowed = has_chats & (fewer_days >= SIDE_DAYS) & (np.minimum(*_sides(days.chats)) >= SIDE_CHATS)
    cut = np.where(allowed, clearness, -np.inf).argmax(1)
    before, after, early, late = (each[rows, cut] for each in (before, after, early, late))

    is_late, freedom = place >= cut[:, None], np.maximum(has_chats.sum(1) - 2.0, 1)
    level = np.where(is_late, _angle(late)[:, None], _angle(early)[:, None])
    residuals = np.sqrt(weight) * (_angle(np.where(is_late, days.least, days.most)) - level)
    error = np.sqrt(_spread(residuals, freedom) * (1 / before + 1 / after))
    t = (_angle(late, after) - _angle(early + tolerated, before)) / error
    p_value = np.minimum(special.stdtr(freedom, -t) * allowed.sum(1), 1)

    # One bad day, such as an outage or a day that is half written, is no shift.
    added = is_late * weight * (days.least - early[:, None])
    worst = added.argmax(1)
    lasts = added.sum(1) - added[rows, worst] > (after - weight[rows, worst]) * (late - early) / 3
    # A young shift may begin nearer to the end than a tested split can.
    near = has_chats & (fewer_days > 0) & (abs(place - cut[:, None]) < SIDE_DAYS)
    day = np.where(near, clearness, -np.inf).argmax(1)
    return _Rise(day, early, late, np.where(allowed.any(1), np.where(lasts, p_value, 1), np.nan))


class Shifts(NamedTuple):
    """For each series. The days from `start` to `since` are set against those from `since` to `end`."""

    start: Places
    since: Places
    end: Places
    """The first day of a recovery, or else the number of days."""
    size: Floats
    p_adjusted: Floats
    """NaN where there are too few days or chats."""


def find_shifts(days: Days, bound: float, alpha: float, tests: int) -> Shifts:
    """Tests for a rise in breaks beyond half the bound. `tests` is how many series are looked at in all."""
    fall = _clearest_rise(days, bound / 2)
    is_shown, length = fall.p_value * tests < alpha, days.chats.shape[1]
    mend = _clearest_rise(days.since(fall.day * is_shown).kept(), bound / 2)
    is_mended = mend.p_value < alpha
    has_recovered = is_shown & is_mended & (1 - mend.after < fall.before + bound)
    start, end = np.zeros_like(fall.day), np.where(has_recovered, mend.day, length)
    # The bad days before a mend would hide a relapse, so the days after it are tested on their own.
    relapse = _clearest_rise(days.of(is_mended).since(mend.day[is_mended]), bound / 2)
    is_new = relapse.p_value * tests < alpha
    rows = np.flatnonzero(is_mended)[is_new]
    start[rows], end[rows] = mend.day[rows], length
    for first, second in zip(fall, relapse, strict=True):
        first[rows] = second[is_new]
    return Shifts(start, fall.day, end, fall.after - fall.before, np.minimum(fall.p_value * tests, 1))


def comes_or_goes(counts: Floats) -> NDArray[np.bool_]:
    """From chats by value and day: whether a value's share changes tenfold at some split."""
    (own_before, own_after), (before, after) = _sides(counts), _sides(counts.sum(0, keepdims=True))

    def is_absent(here: Floats, there: Floats, scale: Floats) -> NDArray[np.bool_]:
        return (np.minimum(there, there * scale) >= SIDE_CHATS) & (10 * here < there * scale)

    comes = is_absent(own_before, own_after, before / np.maximum(after, 1))
    return np.asarray((comes | is_absent(own_after, own_before, after / np.maximum(before, 1))).any(1))
