"""Applies scorers to subjects, which gives the rows of a source's table of scores."""

from collections.abc import Collection, Mapping

import polars as pl

from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.model import Subject
from driftbench_assets.experiments.erosion.scoring.scorer import Score, Scorer, as_score
from driftbench_assets.experiments.erosion.sources.source import Subjects
from driftbench_assets.storage.declaration import Table

_VALUES = pl.Schema(
    {"value": pl.Float64(), "evidence": pl.String(), "breaking_calls": pl.Int64(), "status": pl.String()}
)
_NO_SCORE = Score(None)


def score_rows(table: Table, subjects: Subjects, scorer: Scorer) -> pl.DataFrame:
    """One row for each subject."""
    turns = subjects.uniform if scorer.needs_uniform_text else [item.turn for item in subjects.items]
    places = [n for n, item in enumerate(subjects.items) if item.is_answered and scorer.takes(item.turn)]
    scores = map(as_score, scorer.score([turns[place] for place in places]))
    return rows_of(table, subjects, scorer.name, dict(zip(places, scores, strict=True)))


def rows_of(
    table: Table, subjects: Subjects, name: str, scores: Mapping[int, Score], failed: Collection[int] = ()
) -> pl.DataFrame:
    """From the scores of the subjects that were taken, and those whose judgment failed, by their places."""
    rows = [
        (
            *scores.get(place, _NO_SCORE),
            "judge_failed" if place in failed else _status(item, scores.get(place)),
        )
        for place, item in enumerate(subjects.items)
    ]
    values = pl.DataFrame(rows, _VALUES, orient="row").with_columns(score=pl.lit(name))
    return table.conform(subjects.keys.hstack(values).select(table.schema.names()))


def _status(subject: Subject, score: Score | None) -> str:
    if score is not None:
        return "not_applicable" if score.value is None else "scored"
    # A step of tool calls alone is a proper message, but a turn without text left the user unanswered.
    return "not_applicable" if subject.is_answered and subject.turn.is_step else "no_reply"


def rule_checks(scores: pl.DataFrame) -> pl.DataFrame:
    """The rules' rows of `erosion_scores`, as rows of `erosion_rule_checks`."""
    keys = (column.name for column in t.REPLY_KEY)
    return scores.select(*keys, rule="score", complies=pl.col("value") == 1, evidence="evidence")
