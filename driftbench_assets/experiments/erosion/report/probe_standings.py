"""How each score stands on the probes of each cohort, with the clearest news first."""

from dataclasses import dataclass

import polars as pl

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS, NO_CONTEXT
from driftbench_assets.experiments.erosion.report.selection import primary_embedder
from driftbench_assets.experiments.erosion.report.standings import Scale
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts, facts, in_order, rank


@dataclass(frozen=True)
class ProbeStanding(Scale):
    cohort: Cohort
    name: str
    embedder: str | None
    """That of a margin."""
    judged: bool
    is_house_rule: bool
    verdicts: dict[str, Row]
    """By question."""
    means: pl.DataFrame
    retention: pl.DataFrame

    @property
    def arms(self) -> list[str]:
        return in_order(row["arm"] for row in self.verdicts.values())

    @property
    def main_arm(self) -> str:
        """Control or, without one, the arm that falls most among those that someone could deploy."""
        return min(
            self.arms,
            key=lambda arm: (arm != "control", arm in DIAGNOSTIC_ARMS, self.decay(arm)["estimate"] or 0),
        )

    def decay(self, arm: str) -> Row:
        return self.verdicts[f"decay:{arm}"]

    def context(self, arm: str) -> Row | None:
        """None where there is no floor, or the arm has no context."""
        return None if arm == NO_CONTEXT else self.verdicts.get(f"context:{arm}")

    def sees_context(self, arm: str) -> bool:
        return bool((row := self.context(arm)) and row["verdict"] == "effect")

    def against(self, arm: str, reference: str) -> Row | None:
        """The contrast of their last levels, whichever way round it was tested."""
        if not (row := self.verdicts.get(f"level:{reference}:{arm}")) or row["verdict"] == "not_applicable":
            return self.verdicts.get(f"level:{arm}:{reference}")
        turned = {"estimate": -row["estimate"], "ci_low": -row["ci_high"], "ci_high": -row["ci_low"]}
        return row | turned | {"arm": arm, "reference": reference}

    @property
    def ever_sees_context(self) -> bool:
        return any(map(self.sees_context, self.arms))

    @property
    def falls(self) -> bool:
        return any(self.decay(arm)["verdict"] == "effect" for arm in self.arms if arm not in DIAGNOSTIC_ARMS)

    def mean(self, arm: str, depth: int = 0) -> float | None:
        return next(iter(self.means.filter(arm=arm, turn=depth)["mean"]), None)

    @property
    def floor(self) -> float | None:
        return self.mean(FLOOR)

    def last_depth(self, arm: str) -> int:
        """A simulated user's chats may not reach every depth. One chat alone gives no interval."""
        own = self.means.filter(arm=arm)
        return max(own.filter(pl.col("n") >= min(2, max(own["n"], default=0)))["turn"], default=0)

    def left(self, arm: str) -> Row | None:
        """The retention at the last depth."""
        rows = self.retention.filter(arm=arm, depth=self.last_depth(arm)).drop_nulls("retention")
        return next(iter(rows.to_dicts()), None)

    def readable_left(self, arm: str) -> Row | None:
        """None where its interval is too wide to mean anything, as when the context barely helps."""
        row = self.left(arm)
        return None if row and row["ci_low"] is not None and row["ci_high"] - row["ci_low"] > 2 else row


def probe_standings(tables: Tables, every_embedder: bool = False) -> list[ProbeStanding]:
    verdicts = tables["erosion_score_verdicts"].filter(source="probes")
    means = tables["erosion_score_means"].filter(source="probes").drop_nulls("turn")
    rules, conditions = facts(tables, "rule."), facts(tables, "probe_condition.")
    margins = {f"margin:{name}": name for name in facts(tables, "embedder.")}
    found = []
    for cohort in cohorts(verdicts):
        for (name,), rows in cohort.rows(verdicts).group_by("score", maintain_order=True):
            own, embedder = cohort.rows(means).filter(score=name), margins.get(name)
            if every_embedder or embedder in (None, primary_embedder(tables)):
                found.append(
                    ProbeStanding(
                        is_share=name in rules or name in conditions or own["is_share"].any(),
                        cohort=cohort,
                        name=name,
                        embedder=embedder,
                        judged=rows["basis"].is_not_null().any(),
                        is_house_rule=name in rules,
                        verdicts={row["question"]: row for row in rows.to_dicts()},
                        means=own,
                        retention=cohort.rows(tables["erosion_retention"]).filter(score=name),
                    )
                )
    return sorted(found, key=lambda s: (not s.falls, not s.ever_sees_context, bool(s.embedder), rank(s.name)))
