"""One cohort's rows of the verdicts' tables, from the warehouse."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from driftbench_assets.engine.step import Result, Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import ErosionInputs, inputs_of
from driftbench_assets.experiments.erosion.margin.panel import scope
from driftbench_assets.experiments.erosion.margin.shares import compliance_rows
from driftbench_assets.experiments.erosion.margin.tables import EROSION_COMPLIANCE, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.scoring.labels.tables import EROSION_LABELS
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.tables import EROSION_RETENTION
from driftbench_assets.experiments.erosion.tables import EROSION_JUDGMENTS
from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.experiments.erosion.verdicts.roles import Roles, locked_plan, locked_probes
from driftbench_assets.experiments.erosion.verdicts.scores import (
    Plan,
    ScoreSpec,
    comparable,
    probe_answers,
    score_verdicts,
)
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_MEANS, EROSION_SCORE_VERDICTS
from driftbench_assets.llm.reply_checks import statuses_balanced
from driftbench_assets.storage.declaration import Table


def house_scores(inputs: ErosionInputs) -> list[ScoreSpec]:
    bound = inputs.erosion.rule_equivalence
    return [
        *(ScoreSpec(rule.name, bound, judged=bool(rule.judge)) for rule in inputs.erosion.rules),
        *(ScoreSpec(s.name, float(s.bound), bool(s.is_share), is_rule=False) for s in inputs.own_scorers),
    ]


def by_unit(scores: pl.DataFrame, unit_chats: int) -> pl.DataFrame:
    return scores.with_columns(unit=(pl.col("session") - 1) // unit_chats, time="turn")


_REPLY = ("arm", "session", "turn")


def with_labels(scores: pl.DataFrame, judgments: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """Only a turn that the judge answered could be drawn: not one where the rule's `when` does not hold."""
    key, score = [*_REPLY, "score"], pl.col("rule").alias("score")
    judged = judgments.select(*_REPLY, score, judged=pl.col("answer").is_not_null())
    label = pl.col("person").replace_strict({"kept": 1.0, "broken": 0.0}, default=None)
    drawn = labels.filter("corrects").select(*_REPLY, score, "probability", label=label)
    return (
        scores.join(judged, key, "left")
        .join(drawn, key, "left")
        .with_columns(pl.col("judged").fill_null(False))
    )


def _margin_rows(verdicts: pl.DataFrame, scores: pl.DataFrame) -> list[Row]:
    counted = scores.filter(status="scored").group_by("score", "arm").agg(pl.col("session").n_unique())
    chats = {(score, arm): n for score, arm, n in counted.iter_rows()}
    rows = []
    for row in verdicts.drop("analysis").sort("embedder", "question").iter_rows(named=True):
        score, arms = f"margin:{row.pop('embedder')}", list(filter(None, (row["arm"], row["reference"])))
        question = ":".join([row["question"].partition(":")[0], *arms])
        n = sum(chats.get((score, arm), 0) for arm in arms)
        rows.append(row | {"score": score, "source": "turns", "question": question, "n": n})
    return rows


def turn_rows(work: Work, cells: Sequence[ErosionCell], roles: Roles) -> dict[Table, list[Row]]:
    inputs, alpha, recorded = inputs_of(work.workspace), work.workspace.study.alpha, cells[0].recorded
    measured, labels = house_scores(inputs), work.read(EROSION_LABELS)
    scores = work.read(t.EROSION_SCORES).filter(source="turns").select(*_REPLY, "score", "value", "status")
    frame = with_labels(scores, work.read(EROSION_JUDGMENTS), labels) if labels["corrects"].any() else scores
    paired = inputs.erosion.shares_orders and not recorded
    unit_chats = 1 if recorded else inputs.erosion.unit_chats
    plan = locked_plan(roles.lock, cells, "turns")
    verdicts, means = score_verdicts(
        by_unit(frame, unit_chats), measured, alpha, paired, plan, unit_chats=unit_chats
    )
    by_name, source = {score.name: score for score in measured}, {"source": "turns"}
    for row in verdicts:
        row |= source
        row |= {
            "role": roles.of(row, by_name[row["score"]]),
            "scope": scope(recorded, paired, bool(cells[0].user)),
        }
    rows: dict[Table, list[Row]] = {
        EROSION_SCORE_VERDICTS: verdicts + _margin_rows(work.read(EROSION_VERDICTS), scores),
        EROSION_SCORE_MEANS: [row | source for row in means],
        EROSION_RETENTION: [],
    }
    if not inputs.erosion.has_margin:  # Otherwise the margin's analyses give it.
        failed = scores.filter(status="judge_failed")
        rows[EROSION_COMPLIANCE] = compliance_rows(
            work.read(t.EROSION_RULE_CHECKS), failed, alpha, unit_chats
        )
    return rows


def _as_planned(
    scores: pl.DataFrame, plan: Plan, probes: Sequence[str], cells: Sequence[ErosionCell]
) -> pl.DataFrame:
    """A planned score takes no probe that was added later, nor the floor's sessions for a larger new arm."""
    sessions = max(cell.sessions for cell in [each for each in cells if each.arm in plan.arms] or cells)
    planned = pl.col("probe").is_in(probes) & ((pl.col("arm") != FLOOR) | (pl.col("session") <= sessions))
    return scores.filter(planned | ~pl.col("score").is_in(plan.scores))


def probe_rows(work: Work, cells: Sequence[ErosionCell], roles: Roles) -> dict[Table, list[Row]]:
    study, inputs = work.workspace.study, inputs_of(work.workspace)
    erosion, plan = inputs.erosion, locked_plan(roles.lock, cells, "probes")
    scores = work.read(t.EROSION_SCORES).filter(source="probes")
    if plan:
        scores = _as_planned(scores, plan, locked_probes(roles.lock), cells)
    conditions = [
        ScoreSpec(rule.name, erosion.rule_equivalence, judged=bool(rule.judge), needs_context=True)
        for rule in erosion.probe_rules
    ]
    margins = [
        ScoreSpec(f"margin:{name}", erosion.equivalence, is_share=False, is_rule=False, needs_context=True)
        for name in (study.embedders if erosion.has_margin else ())
    ]
    frame, source = by_unit(comparable(scores), erosion.unit_chats), {"source": "probes"}
    rows: dict[Table, list[Row]] = defaultdict(list)
    # A further embedder is a check of robustness, so it neither joins the family nor burdens it.
    families = [([*house_scores(inputs), *conditions, *margins[:1]], plan)]
    for position, (measured, own_plan) in enumerate([*families, *(([m], None) for m in margins[1:])]):
        found = probe_answers(
            frame, measured, study.alpha, erosion.shares_orders, own_plan, erosion.unit_chats
        )
        by_name = {score.name: score for score in measured}
        for row in found.verdicts:
            row |= source | {"scope": "on these probes"} | ({"family": None} if position else {})
            row["role"] = roles.of(row, by_name[row["score"]])
        rows[EROSION_SCORE_VERDICTS] += found.verdicts
        rows[EROSION_SCORE_MEANS] += [row | source for row in found.means]
        rows[EROSION_RETENTION] += found.retention
    return rows


def cohort_result(work: Work) -> Result:
    workspace, cells = work.workspace, work.partition.cells_as(ErosionCell)
    erosion, turns = inputs_of(workspace).erosion, work.read(t.EROSION_TURNS)
    first_calls = turns.group_by("arm").agg(pl.col("called_at").min())
    roles = Roles(workspace.preregistration.lock, cells, first_calls, erosion.judge)
    rows = turn_rows(work, cells, roles)
    if erosion.probes and not cells[0].recorded:
        for table, own in probe_rows(work, cells, roles).items():
            rows[table] += own
    checks_balance = not erosion.has_margin and len(cells) > 1  # Otherwise the margin's analyses do.
    cohort = {"model": cells[0].model, "temperature": cells[0].temperature}
    return Result(
        {table.name: table.conform(table.frame(cohort | row for row in own)) for table, own in rows.items()},
        [statuses_balanced(turns, workspace.study.alpha)] if checks_balance else [],
    )
