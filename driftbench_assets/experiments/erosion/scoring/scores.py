"""Applies scorers to subjects, which gives the rows of a source's table of scores."""

from collections.abc import Mapping

import polars as pl

from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.model import Subject
from driftbench_assets.experiments.erosion.scoring.missing import WatchedTurn, watched
from driftbench_assets.experiments.erosion.scoring.rules import chat_subjects
from driftbench_assets.experiments.erosion.scoring.scorer import UNSEEN, Score, Scorer, as_score
from driftbench_assets.experiments.erosion.sources.source import Subjects
from driftbench_assets.storage.declaration import Table

_VALUES = pl.Schema({name: t.EROSION_SCORES.schema[name] for name in (*Score._fields, "status")})
_NO_SCORE = Score(None)


def score_rows(table: Table, subjects: Subjects, scorer: Scorer) -> pl.DataFrame:
    """One row for each subject."""
    if not scorer.is_on_chat:
        return rows_of(table, subjects, scorer.name, *_scored(subjects, scorer))
    chats = chat_subjects(subjects)
    scores, unknown = _scored(Subjects(pl.DataFrame(), [*chats.values()], is_uniform=True), scorer)
    last = list(chats)
    others = {n: _NO_SCORE for n, item in enumerate(subjects.items) if item.is_answered or item.turn.is_lost}
    scores = others | {last[n]: score for n, score in scores.items()}
    return rows_of(table, subjects, scorer.name, scores, {last[n]: why for n, why in unknown.items()})


def _scored(subjects: Subjects, scorer: Scorer) -> tuple[dict[int, Score], dict[int, str]]:
    """As `rows_of` takes them."""
    turns = subjects.uniform if scorer.needs_uniform_text else [item.turn for item in subjects.items]
    # What `takes` reads counts too: it may pass over a turn for want of the very call that is lost.
    asked = {n: watched(item.turn) for n, item in enumerate(subjects.items) if item.is_answered}
    places = [n for n, turn in asked.items() if scorer.takes(turn)]
    given = {place: watched(turns[place]) for place in places}
    scores = dict(zip(places, map(as_score, scorer.score(list(given.values()))), strict=True))
    unknown = {n: "cut_off" for n in cut_off_breaks(subjects, scores) if scorer.could_still_keep(turns[n])}
    unknown |= {n: "missing" for n, score in scores.items() if score is UNSEEN}
    for n, turn in enumerate(turns):
        if turn.lost or turn.lost_earlier:
            read = seen.read if isinstance(seen := given.get(n, asked.get(n)), WatchedTurn) else {"reply"}
            lacks = scorer.lacks_evidence(turn, scores.get(n, _NO_SCORE).value, read)
            if lacks and scorer.is_share:
                unknown[n] = "missing"
            elif lacks:  # A score without limits cannot be allowed for at its worst: it counts as unanswered.
                scores.pop(n, None)
            elif turn.is_lost:
                scores[n] = _NO_SCORE
    return scores, unknown


def cut_off_breaks(subjects: Subjects, scores: Mapping[int, Score]) -> list[int]:
    return [n for n, score in scores.items() if score.value == 0 and subjects.items[n].status == "cut_off"]


def rows_of(
    table: Table, subjects: Subjects, name: str, scores: Mapping[int, Score], unknown: Mapping[int, str]
) -> pl.DataFrame:
    """From the scores of the subjects that were taken, and the status of those that are unknown, by place."""
    rows = [
        (*_NO_SCORE, unknown[n])
        if n in unknown
        else (*scores.get(n, _NO_SCORE), _status(item, scores.get(n)))
        for n, item in enumerate(subjects.items)
    ]
    values = pl.DataFrame(rows, _VALUES, orient="row").with_columns(score=pl.lit(name))
    return table.conform(subjects.keys.hstack(values).select(table.schema.names()))


def _status(subject: Subject, score: Score | None) -> str:
    if score is not None:
        return "not_applicable" if score.value is None else "scored"
    # A step of tool calls alone is a proper message, but a turn without text left the user unanswered.
    # So does a probe's reply, or a model that only ever called tools would seem to keep every rule on text.
    is_proper = subject.is_answered and subject.turn.is_step and subject.probe is None
    return "not_applicable" if is_proper else "no_reply"


def rule_checks(scores: pl.DataFrame) -> pl.DataFrame:
    """The rules' rows of `erosion_scores`, as rows of `erosion_rule_checks`."""
    keys = (column.name for column in t.REPLY_KEY)
    complies, is_unknown = pl.col("value") == 1, pl.col("status").is_in(t.UNKNOWN)
    return scores.select(*keys, rule="score", complies=complies, is_unknown=is_unknown, evidence="evidence")
