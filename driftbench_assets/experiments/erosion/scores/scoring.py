"""Applies scorers to one cell's chats, which gives rows of `erosion_scores`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import polars as pl

from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.experiments.erosion.chats.turns import is_scorable
from driftbench_assets.experiments.erosion.scores.rules import RuleScorer
from driftbench_assets.experiments.erosion.scores.scorer import Score, Scorer, Turn, as_score


@dataclass(frozen=True)
class CellChats:
    """One cell's rows of `erosion_turns`, `erosion_tool_calls` and `erosion_chats`."""

    replies: pl.DataFrame
    tool_calls: pl.DataFrame = field(default_factory=t.EROSION_TOOL_CALLS.frame)
    chats: pl.DataFrame = field(default_factory=t.EROSION_CHATS.frame)
    added_texts: Sequence[str] = ()
    """What an arm may put before the user's words. A rule that saw it would apply differently by arm."""
    needs_text: bool = False
    """Otherwise a reply of tool calls alone is scorable too."""

    @cached_property
    def with_text(self) -> "CellChats":
        """For the scorers that read nothing else."""
        lacks_text = self.rows.select((pl.col("scorable") & ~is_scorable()).any()).item()
        return replace(self, needs_text=True) if lacks_text else self

    def _is_scorable(self, *key: str) -> pl.Expr:
        if self.needs_text or self.tool_calls.is_empty():
            return is_scorable()
        return is_scorable() | pl.struct(key).is_in(self.tool_calls.select(key).to_struct().implode())

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The replies in the order of session and turn, with their `row` number and `scorable`."""
        return (
            self.replies.sort("session", "turn")
            .with_row_index("row")
            .with_columns(scorable=self._is_scorable("session", "turn"), source=pl.lit("turns"), probe=None)
        )

    @cached_property
    def turns(self) -> list[Turn]:
        """The scorable replies, in that order. The others are only in their histories."""
        return list(compress(self.every_turn, self.rows["scorable"]))

    @cached_property
    def every_turn(self) -> list[Turn]:
        calls: dict[tuple[int, int], list[ToolCall]] = {}
        ordered = self.tool_calls.sort("session", "turn", "position")
        for session, number, *values in ordered.select("session", "turn", *ToolCall._fields).iter_rows():
            calls.setdefault((session, number), []).append(ToolCall(*values))
        shared: dict[str | None, str | None] = {}  # Thousands of chats can have one long system message.
        systems = {
            s: shared.setdefault(text, text) for s, text in self.chats["session", "system"].iter_rows()
        }
        words = pl.col("prompt").fill_null("")
        for text in filter(None, self.added_texts):
            words = (
                pl.when(pl.col("temperature").is_null())
                .then(words)
                .otherwise(words.str.strip_prefix(f"{text}\n\n"))
            )
        columns = self.rows.select(
            "model", "arm", "session", "chat_id", "turn", words.alias("words"), "reply"
        )
        turns, previous, last_session, chat = [], None, None, ""
        for model, arm, session, chat_id, number, said, reply in columns.iter_rows():
            if session != last_session:
                previous, last_session = None, session
                chat = (f"chat {chat_id!r}" if chat_id else f"session {session}") + f" ({model}, {arm})"
            user, own = said or (previous.user if previous else ""), tuple(calls.get((session, number), ()))
            previous = Turn(reply, user, number, chat, previous, own, systems.get(session), bool(said))
            turns.append(previous)
        return turns


def score_rows(chats: CellChats, scorers: Sequence[Scorer]) -> pl.DataFrame:
    """One row per reply and scorer. Only a rule that reads tool calls sees a reply that has no text."""
    frames = []
    for scorer in scorers:
        seen = chats if isinstance(scorer, RuleScorer) and scorer.reads_tool_calls else chats.with_text
        frames.append(rows_of(seen, scorer.name, list(map(as_score, scorer.score(seen.turns)))))
    return pl.concat([t.EROSION_SCORES.frame(), *frames]).sort("session", "turn", maintain_order=True)


def rows_of(
    chats: CellChats, name: str, scores: Sequence[Score], failed: Sequence[bool] = ()
) -> pl.DataFrame:
    """From a score for each of `chats.turns`, and whether its judgment failed."""
    types = {"value": pl.Float64, "evidence": pl.String, "breaking_calls": pl.Int64}
    found = (
        chats.rows.filter("scorable")
        .select("row")
        .with_columns(
            *(
                pl.Series(column, [getattr(s, column) for s in scores], kind)
                for column, kind in types.items()
            ),
            failed=pl.Series(failed or [False] * len(scores), dtype=pl.Boolean),
        )
    )
    status = (
        pl.when(pl.col("failed").is_null())
        .then(pl.lit("no_reply"))
        .when("failed")
        .then(pl.lit("judge_failed"))
        .when(pl.col("value").is_null())
        .then(pl.lit("not_applicable"))
        .otherwise(pl.lit("scored"))
    )
    keys = chats.rows.select("row", "source", "probe", *(column.name for column in t.REPLY_KEY))
    scored = keys.join(found, "row", "left", maintain_order="left")
    scored = scored.with_columns(score=pl.lit(name), status=status)
    return t.EROSION_SCORES.conform(scored.drop("row", "failed"))
