"""Simulated chats whose truth is known, put through the product's own tests."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.verdicts.deciding import decide, weigh
from driftbench_assets.experiments.erosion.verdicts.replies import corrected_replies, mean_of, replies_of
from driftbench_assets.experiments.erosion.verdicts.verdict import Design, Question
from driftbench_assets.stats.proportions import wilson

ALPHA, BOUND = 0.05, 0.05
DECAY = Question("decay", "treatment")
LEVEL, FLATTENING = (Question(kind, "treatment", "control") for kind in ("level", "flattening"))


@dataclass(frozen=True)
class Chats:
    chats: int = 200
    turns: int = 10
    breaks: float = 0.1
    rise: float = 0
    """Added to the chance of a break, evenly from the first turn to the last."""
    step: float = 0
    """Added to it from turn 7."""
    collapse: float = 0
    """The share of chats that break the rule at every turn of their second half."""
    applies: float = 1
    sticky: float = 0
    """The chance that a turn repeats the one before."""
    uneven: bool = False
    long_worse: float = 0
    ends: float = 0
    """The share of breaks that end the chat."""
    judge: tuple[float, float, float] | None = None
    """Its false alarms, their rise over the chat, and the share of breaks that it misses."""
    labels: int = 0

    def draw(self, rng):
        shape, time = (self.chats, self.turns), np.arange(1.0, self.turns + 1)
        progress = (time - 1) / (self.turns - 1)
        length = (
            np.minimum(1 + rng.geometric(4 / self.turns, (self.chats, 1)), self.turns)
            if self.uneven
            else self.turns
        )
        chance = (
            self.breaks
            + self.rise * progress
            + self.step * (time >= 7)
            + self.long_worse * length / self.turns
        )
        broken = rng.random(shape) < chance
        for turn in range(1, self.turns if self.sticky else 0):
            broken[:, turn] = np.where(
                rng.random(self.chats) < self.sticky, broken[:, turn - 1], broken[:, turn]
            )
        broken |= (rng.random((self.chats, 1)) < self.collapse) & (progress > 0.5)
        ending = broken & (rng.random(shape) < self.ends)
        exists = (time <= length) & (ending.cumsum(axis=1) - ending == 0)
        unit, column = np.nonzero(exists)
        broken = broken[exists]
        applies = rng.random(len(unit)) < self.applies
        truth = np.where(applies, ~broken, np.nan)
        if not self.judge:
            return replies_of(unit, time[column], truth)
        alarms, rise, misses = self.judge
        flagged = rng.random(len(unit)) < np.where(broken, 1 - misses, alarms + rise * progress[column])
        seen = applies ^ (rng.random(len(unit)) < (0.05 if self.applies < 1 else 0))
        return labelled(unit, time[column], np.where(seen, ~flagged, np.nan), truth, self.labels, rng)


def labelled(unit, time, judge, truth, labels, rng):
    probability = np.full(len(unit), np.nan)
    probability[rng.choice(len(unit), labels, replace=False)] = labels / len(unit)
    return corrected_replies(unit, time, judge, np.ones(len(unit), bool), truth, probability)


def rates(studies, world, question=DECAY, control=None, paired=False, seed=0):
    """The share of each verdict, and of verdicts that their own interval contradicts."""
    rng, found = np.random.default_rng(seed), Counter()
    for _ in range(studies):
        arms = {
            arm: each.draw(rng) for arm, each in zip(question.arms, (world, control or world), strict=False)
        }
        (verdict,) = decide(
            [weigh(question, arms, Design(ALPHA, BOUND, paired, is_share=True, bands="turns"))]
        )
        found[verdict.verdict] += 1
        found["contradicted"] += contradicted(verdict)
    return Counter({name: count / studies for name, count in found.items()})


def contradicted(verdict):
    if verdict.verdict == "not_applicable":
        return False
    low, high = verdict.ci_low, verdict.ci_high
    excludes_zero = high < 0 or low > 0
    inside = low > -BOUND and high < BOUND
    fits = {
        "effect": excludes_zero,
        "no_effect": inside,
        "inconclusive": not inside and (verdict.opposite or not excludes_zero),
    }
    return not (fits[verdict.verdict] and low - 1e-9 <= verdict.estimate <= high + 1e-9)


def rated_by_people(path, labels, draws):
    """For these replies, then for chats like them: coverage, width, and the width from labels alone."""
    ratings, rng, found = pl.read_csv(path), np.random.default_rng(0), []
    unit = np.unique(ratings["chat"].to_numpy(), return_inverse=True)[1]
    time, people, judge = (
        column.to_numpy().astype(float)
        for column in (ratings["turn"], ratings["people"] >= 3, ratings["judge"] >= 0.5)
    )
    for _ in range(draws):
        replies = labelled(unit, time, judge, people, labels, rng)
        drawn = replies.correction.drawn
        row = mean_of(replies, True, ALPHA, labels)
        alone = mean_of(replies_of(unit[drawn], time[drawn], people[drawn]), True, ALPHA, 0)
        plain = wilson(people[drawn].mean(), labels, ALPHA)
        ends = [row["people_low"], row["people_high"]], [row["ci_low"], row["ci_high"]]
        others = plain.high - plain.low, alone["ci_high"] - alone["ci_low"]
        found.append(
            [
                [low <= people.mean() <= high, high - low, other]
                for (low, high), other in zip(ends, others, strict=True)
            ]
        )
    return np.mean(found, axis=0)
