"""One cohort's rows of the verdicts' tables, from the warehouse."""

import polars as pl

from driftbench_assets.engine.step import Result
from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.analysis.panel import scope
from driftbench_assets.experiments.erosion.analysis.shares import compliance_rows
from driftbench_assets.experiments.erosion.analysis.tables import EROSION_COMPLIANCE, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.judging.tables import EROSION_JUDGMENTS
from driftbench_assets.experiments.erosion.labels.tables import EROSION_LABELS
from driftbench_assets.experiments.erosion.verdicts.answers import Measured, score_verdicts
from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.experiments.erosion.verdicts.roles import Roles, locked_plan
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_MEANS, EROSION_SCORE_VERDICTS
from driftbench_assets.llm.reply_checks import statuses_balanced
from driftbench_assets.storage.declaration import Table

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


def cohort_result(work: Work) -> Result:
    workspace, cells = work.workspace, work.partition.cells_as(ErosionCell)
    inputs, alpha, lock = inputs_of(workspace), workspace.study.alpha, workspace.preregistration.lock
    erosion, turns, scores = inputs.erosion, work.read(t.EROSION_TURNS), work.read(t.EROSION_SCORES)
    measured = [
        Measured(rule.name, erosion.rule_equivalence, judged=bool(rule.judge)) for rule in erosion.rules
    ]
    measured += [
        Measured(s.name, float(s.bound), bool(s.is_share), is_rule=False) for s in inputs.own_scorers
    ]
    scores = scores.filter(source="turns").select(*_REPLY, "score", "value", "status")
    labels = work.read(EROSION_LABELS)
    frame = with_labels(scores, work.read(EROSION_JUDGMENTS), labels) if labels["corrects"].any() else scores
    paired = erosion.order == "counterbalanced" and not cells[0].recorded
    frame = frame.rename({"session": "unit", "turn": "time"})
    verdicts, means = score_verdicts(frame, measured, alpha, paired, locked_plan(lock, cells))
    roles = Roles(lock, cells, turns.group_by("arm").agg(pl.col("called_at").min()), erosion.judge)
    by_name, source = {score.name: score for score in measured}, {"source": "turns"}
    for row in verdicts:
        row |= source | {
            "role": roles.of(row, by_name[row["score"]]),
            "scope": scope(cells[0].recorded, paired),
        }
    rows: dict[Table, list[Row]] = {
        EROSION_SCORE_VERDICTS: verdicts + _margin_rows(work.read(EROSION_VERDICTS), scores),
        EROSION_SCORE_MEANS: [row | source for row in means],
    }
    gates = []
    if not erosion.has_margin:  # Otherwise the margin's analyses give both.
        failed = scores.filter(status="judge_failed")
        rows[EROSION_COMPLIANCE] = compliance_rows(work.read(t.EROSION_RULE_CHECKS), failed, alpha)
        gates = [statuses_balanced(turns, alpha)] if len(cells) > 1 else []
    cohort = {"model": cells[0].model, "temperature": cells[0].temperature}
    return Result(
        {table.name: table.conform(table.frame(cohort | row for row in own)) for table, own in rows.items()},
        gates,
    )
