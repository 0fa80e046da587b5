"""How each rule and scorer stands in each cohort, with the worst news first."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS
from driftbench_assets.report import wording as w
from driftbench_assets.report.pictures import paged
from driftbench_assets.report.selection import Cohort, Row, Tables, facts, rank, rows_by

FALLS, UNMEASURED, BROKEN, NO_NEWS = range(4)
_KEY = ("model", "temperature", "score", "arm")


@dataclass(frozen=True)
class ArmStanding:
    name: str
    counts: Row
    """From `erosion_scores`, so a judged rule's are the judge's own."""
    pooled: Row
    """Its row of `erosion_score_means`."""
    decay: Row | None

    @property
    def falls(self) -> bool:
        return self.decay is not None and self.decay["verdict"] == "effect"

    @property
    def mean(self) -> float | None:
        mean: float | None = self.pooled["mean"]
        return mean

    def urgency(self, is_share: bool) -> tuple[int, float]:
        if self.decay and self.falls and not self.decay["within_bound"]:
            return FALLS, (self.decay["estimate"] or 0) / (self.decay["bound"] or 1)
        if self.mean is None:
            return UNMEASURED, 0
        if is_share and (self.mean < 1 or self.counts["breaks"]):
            return BROKEN, self.mean
        return NO_NEWS, 0 if is_share else -1


@dataclass(frozen=True, kw_only=True)
class Scale:
    """How a score's numbers are written."""

    is_share: bool

    def level(self, value: float | None) -> str:
        return w.percent(value) if self.is_share else w.number(value)

    def change(self, row: Row) -> str:
        if not self.is_share or row["estimate"] is None:
            return w.judged_estimate(row)
        value, _, interval = w.judged_estimate(row, w.fine_points).partition(" ")
        return f"{value} points {interval}".strip()

    def grounds(self, row: Row) -> str:
        return w.grounds(row, w.fine_points if self.is_share else w.signed)

    def bound(self, row: Row) -> str:
        if not self.is_share:
            return f"{row['bound']:g}"
        return "1 point" if row["bound"] == 0.01 else f"{100 * row['bound']:g} points"


@dataclass(frozen=True)
class Standing(Scale):
    """One rule or scorer in one cohort."""

    cohort: Cohort
    name: str
    judged: bool
    arms: list[ArmStanding]
    contrasts: list[Row]

    @property
    def worst(self) -> ArmStanding:
        """Of the arms that were measured. Nobody deploys a diagnostic arm, so it is the last resort."""
        return min(
            self.arms,
            key=lambda arm: (arm.mean is None, arm.name in DIAGNOSTIC_ARMS, arm.urgency(self.is_share)),
        )

    @property
    def urgency(self) -> tuple[int, float]:
        return self.worst.urgency(self.is_share)

    @property
    def verdicts(self) -> list[Row]:
        return [*(arm.decay for arm in self.arms if arm.decay), *self.contrasts]

    def total(self, count: str) -> int:
        return sum(arm.counts[count] for arm in self.arms)


def own_rows(tables: Tables, name: str) -> pl.DataFrame:
    """A table's rows on the chats' own replies, without the margins, which have their own findings."""
    is_margin = pl.col("score").str.starts_with("margin:") & ~pl.col("score").is_in(
        list(facts(tables, "rule."))
    )
    return tables[name].filter(~is_margin, source="turns")


def _counts(scores: pl.DataFrame) -> pl.DataFrame:
    status, broken = pl.col("status"), pl.col("value") == 0
    return scores.group_by(_KEY).agg(
        turns=pl.len(),
        chats=pl.col("session").n_unique(),
        scored=(status == "scored").sum(),
        scored_chats=pl.col("session").filter(status == "scored").n_unique(),
        failed=(status == "judge_failed").sum(),
        no_reply=(status == "no_reply").sum(),
        breaks=broken.sum(),
        breaking_chats=pl.col("session").filter(broken).n_unique(),
        breaking_calls=pl.col("breaking_calls").sum(),
        mean=pl.col("value").sort().mean(),
    )


def standings(tables: Tables) -> list[Standing]:
    rules, judged = facts(tables, "rule."), facts(tables, "judge_window.")
    means = own_rows(tables, "erosion_score_means").filter(pl.col("turn").is_null())
    pooled = {tuple(row[name] for name in _KEY): row for row in means.to_dicts()}
    decays, contrasts, arms = {}, defaultdict(list), defaultdict(list)
    for row in rows_by(own_rows(tables, "erosion_score_verdicts"), "arm", "reference", "question"):
        key = tuple(row[name] for name in _KEY)
        if row["reference"]:
            contrasts[key[:3]].append(row)
        elif row["question"].startswith("decay"):
            decays[key] = row
    for row in rows_by(_counts(own_rows(tables, "erosion_scores")), "arm"):
        key = tuple(row[name] for name in _KEY)
        plain = {"mean": row["mean"], "ci_low": None, "ci_high": None, "is_share": None, "basis": None}
        arms[key[:3]].append(ArmStanding(row["arm"], row, pooled.get(key, plain), decays.get(key)))
    found = [
        Standing(
            Cohort(model, temperature),
            score,
            score in judged,
            own,
            contrasts[model, temperature, score],
            is_share=score in rules or any(arm.pooled["is_share"] for arm in own),
        )
        for (model, temperature, score), own in arms.items()
    ]
    return sorted(found, key=lambda each: (each.urgency, rank(each.cohort.label), rank(each.name)))


def by_cohort(found: list[Standing]) -> dict[Cohort, list[Standing]]:
    """In the order of each cohort's worst news."""
    groups = defaultdict(list)
    for standing in found:
        groups[standing.cohort].append(standing)
    return groups


def pages(found: list[Standing]) -> dict[str, list[Standing]]:
    """The panels of each figure, by its name: `compliance`, `compliance_2` and so on."""
    return paged("compliance", found)
