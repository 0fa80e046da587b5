"""Simulated production traffic whose truth is known, put through the product's own tests."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit

from driftbench_assets.experiments.erosion.verdicts.segments import segment_rows
from driftbench_assets.stats.shifts import SIDE_DAYS, WINDOW, find_shifts, mix_adjusted

ALPHA, BOUND, RULES = 0.05, 0.05, 10


@dataclass(frozen=True)
class Traffic:
    """A fifth of the chats are hard at first, and break a rule six times as often as the others."""

    chats: int = 100
    breaks: float = 0.05
    mix: float = 0.3
    """How much the share of hard chats grows in a year. It is also higher at weekends."""
    noise: float = 0.3
    """The standard deviation of a day's log odds."""
    memory: float = 0
    fall: float = 0
    fall_from: int = 0
    hard_only: bool = False

    def counts(self, runs, days, seed=7):
        """Chats, and those with a break, by run, kind and day."""
        rng, day = np.random.default_rng(seed), np.arange(days)
        hard = rng.binomial(self.chats, 0.2 + self.mix * (day / 365 + 0.3 * (day % 7 > 4)), (runs, days))
        luck = rng.normal(0, self.noise, hard.shape)
        for today in day[1:]:
            luck[:, today] = self.memory * luck[:, today - 1] + np.sqrt(1 - self.memory**2) * luck[:, today]
        rate = expit(logit(self.breaks * np.array([[0.5], [3]])) + luck[:, None])
        falls = (day >= self.fall_from) * np.array([[not self.hard_only], [True]])
        chats = np.stack([self.chats - hard, hard], 1)
        broken = rng.binomial(chats, rate + (1 - rate) * self.fall / (1 - self.breaks) * falls)
        return chats.astype(float), broken.astype(float)


def look(chats, broken, tests=RULES):
    return find_shifts(mix_adjusted(chats, broken, np.zeros_like(chats)), BOUND, ALPHA, tests)


def first_alarms(chats, broken, runs_at_once=250):
    """For each run, after how many days a daily look first shows a shift, or 0 if it never does."""
    found = np.zeros(len(chats), int)
    for runs in np.array_split(np.arange(len(chats)), max(len(chats) // runs_at_once, 1)):
        for today in range(2 * SIDE_DAYS, chats.shape[2] + 1):
            quiet, days = runs[found[runs] == 0], slice(max(0, today - WINDOW), today)
            found[quiet[look(chats[quiet, :, days], broken[quiet, :, days]).p_adjusted < ALPHA]] = today
    return found


def years_with_an_alarm(traffic, years):
    return first_alarms(*traffic.counts(years * RULES, 365)).reshape(years, RULES).any(1).mean()


def delays(fall, runs):
    """The days from a fall on day 30 to its alarm. An alarm before it counts as a miss."""
    found = first_alarms(*Traffic(fall=fall, fall_from=30).counts(runs, 90))
    return np.where(found > 30, found - 30, 61)


def segments_named(logs, customers=0, longer=1, worse=1, chats=2000):
    """The shares of logs that name any of 90 segments, and the one that may differ, with 7% of the chats."""
    rng, named = np.random.default_rng(3), []
    for seed in range(logs):
        unit = rng.integers(customers, size=chats) if customers else np.arange(chats)
        odds = {size: 1 / np.arange(1, size + 1) for size in (2, 3, 5, 10, 20, 50)}
        fields = {f"by:{n}": rng.choice(n, chats, p=own / own.sum())[unit] for n, own in odds.items()}
        is_target = fields["by:10"] == 4
        applied = rng.geometric(1 / (5 * np.where(is_target, longer, 1)))
        rate = 0.01 * rng.gamma(0.5, 2, chats)[unit] * np.where(is_target, worse, 1)
        broken = rng.binomial(applied, np.minimum(rate, 1)) > 0
        outcomes = pl.DataFrame(fields).cast(pl.String)
        outcomes = outcomes.with_columns(unit=unit, applied=applied, broken=broken, unknown=False)
        found = (
            segment_rows(outcomes, BOUND, ALPHA, 1, seed).filter(verdict="effect")["field", "value"].rows()
        )
        named.append((bool(found), ("10", "4") in found))
    return np.mean(named, 0)
