"""One cohort's verdicts and means on the chats' own replies."""

from collections.abc import Sequence

import polars as pl

from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.margin.panel import scope
from driftbench_assets.experiments.erosion.margin.shares import compliance_rows
from driftbench_assets.experiments.erosion.margin.tables import EROSION_COMPLIANCE, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.scoring.labels.tables import EROSION_LABELS
from driftbench_assets.experiments.erosion.sources.tables import EROSION_RETENTION
from driftbench_assets.experiments.erosion.tables import EROSION_JUDGMENTS
from driftbench_assets.experiments.erosion.verdicts.answers import score_verdicts
from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.experiments.erosion.verdicts.measured import by_unit, house_scores
from driftbench_assets.experiments.erosion.verdicts.roles import Roles, locked_plan
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_MEANS, EROSION_SCORE_VERDICTS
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
