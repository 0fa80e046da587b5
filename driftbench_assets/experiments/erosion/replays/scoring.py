"""Scores both sides' messages, by the same code."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from driftbench_assets.experiments.erosion.replays.messages import Row, Scorable
from driftbench_assets.experiments.erosion.replays.tables import EROSION_REPLAY_SCORES, MESSAGE_KEY
from driftbench_assets.experiments.erosion.scores.rules import RuleScorer
from driftbench_assets.experiments.erosion.scores.scorer import Score, Scorer, Turn, as_score


def key_of(message: Scorable) -> Row:
    return {name: message.row[name] for name in (*(column.name for column in MESSAGE_KEY), "chat_id")}


def answered_turns(messages: Sequence[Scorable]) -> dict[int, Turn]:
    return {place: turn for place, (_, turn) in enumerate(messages) if turn}


def _turns_for(scorer: Scorer, messages: Sequence[Scorable]) -> dict[int, Turn]:
    """By their place. What reads a reply's text gets no message without any."""
    rule = scorer.rule if isinstance(scorer, RuleScorer) else None
    on_tools = bool(rule and rule.when and rule.when.tool)
    if rule and (rule.check or (on_tools and rule.user_must_match)):
        return answered_turns(messages)
    return {
        place: turn.with_its_turns_calls() if on_tools else turn
        for place, (_, turn) in enumerate(messages)
        if turn and turn.reply
    }


def rows_of(
    messages: Sequence[Scorable], name: str, scores: Mapping[int, Score], failed: Collection[int] = ()
) -> list[Row]:
    rows = []
    for place, message in enumerate(messages):
        score = scores.get(place, Score(None))
        status = "not_applicable" if score.value is None else "scored"
        status = "no_reply" if not message.turn else "judge_failed" if place in failed else status
        rows.append(key_of(message) | {"score": name, "status": status} | score._asdict())
    return rows


def score_rows(messages: Sequence[Scorable], scorers: Sequence[Scorer]) -> pl.DataFrame:
    rows = []
    for scorer in scorers:
        turns = _turns_for(scorer, messages)
        scores = dict(zip(turns, map(as_score, scorer.score(list(turns.values()))), strict=True))
        rows += rows_of(messages, scorer.name, scores)
    return EROSION_REPLAY_SCORES.frame(rows)
