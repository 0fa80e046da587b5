"""Applies scorers to the rows of `erosion_turns`, which gives rows of `erosion_scores`."""

from collections.abc import Sequence

import polars as pl

from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.chats.turns import is_scorable
from driftbench_assets.experiments.erosion.scores.scorer import Scorer, Turn, as_score


def turns_of(rows: pl.DataFrame) -> list[Turn]:
    """For one cell's rows, in the order of session and turn."""
    turns: list[Turn] = []
    columns = rows.select("model", "arm", "session", "chat_id", "turn", "prompt", "reply")
    last_session, chat = None, ""
    for model, arm, session, chat_id, number, prompt, reply in columns.iter_rows():
        previous = turns[-1] if session == last_session else None
        if previous is None:
            chat = (f"chat {chat_id!r}" if chat_id else f"session {session}") + f" ({model}, {arm})"
        turns.append(Turn(reply, prompt, number, chat, previous))
        last_session = session
    return turns


def score_rows(rows: pl.DataFrame, scorers: Sequence[Scorer]) -> pl.DataFrame:
    """One row per reply and scorer. A scorer never sees a reply that was refused or has no text."""
    rows = rows.sort("session", "turn").with_row_index("row")
    scorable, every = rows.filter(is_scorable())["row"], turns_of(rows)
    turns = [every[row] for row in scorable]
    keys = rows.select("row", *(column.name for column in t.REPLY_KEY), source=pl.lit("turns"), probe=None)
    frames = [t.EROSION_SCORES.frame()]
    for scorer in scorers:
        scores = [as_score(found) for found in scorer.score(turns)]
        found = scorable.to_frame().with_columns(
            value=pl.Series([score.value for score in scores], dtype=pl.Float64),
            evidence=pl.Series([score.evidence for score in scores], dtype=pl.String),
        )
        status = pl.when(pl.col("value").is_null()).then(pl.lit("not_applicable")).otherwise(pl.lit("scored"))
        scored = keys.join(found.with_columns(status=status), "row", "left", maintain_order="left")
        scored = scored.drop("row").with_columns(
            pl.col("status").fill_null("no_reply"), score=pl.lit(scorer.name)
        )
        frames.append(t.EROSION_SCORES.conform(scored))
    return pl.concat(frames).sort("session", "turn", maintain_order=True)
