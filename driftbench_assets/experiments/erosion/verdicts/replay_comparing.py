"""Two sides of the same replayed chats, as `compare` measures them. The chat is the unit."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from driftbench_assets.engine.comparison.evidence import Evidence, Measured, Scores, Sides
from driftbench_assets.engine.comparison.rows import required_rows
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.settings import Rule, erosion_of
from driftbench_assets.experiments.erosion.sources.replays.cells import ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import replays_of
from driftbench_assets.experiments.erosion.sources.tables import EROSION_REPLAY_SCORES, EROSION_REPLAYS
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore, compared_scores
from driftbench_assets.report.selection import Tables

CAVEAT = (
    "A replay measures the next message on the old model's history, not where the candidate would have led "
    "the chat."
)
_FOLLOWING_BREAKS = (
    "It turns on breaks that follow one in the recorded history. Replay the old model too, and compare the "
    "two replays."
)
_BASES = {"chats": "the share of chats with no break", "messages": "each chat's share of messages"}


@dataclass(frozen=True)
class SideScores:
    name: str
    rows: pl.DataFrame
    """The session, step, value, status and `has_text` of each message under one score."""
    is_recorded: bool = False

    def count(self, status: str) -> int:
        return int((self.rows["status"] == status).sum())

    @property
    def broken(self) -> int:
        return int((self.rows["value"] == 0).sum())

    def _by_chat(self, value: pl.Expr) -> Scores:
        return dict(self.rows.group_by("session").agg(value.alias("value")).drop_nulls().iter_rows())

    def per_chat(self, basis: str, failed_as: float | None = None) -> Scores:
        value = pl.when(status="judge_failed").then(pl.lit(failed_as, pl.Float64)).otherwise("value")
        if basis == "chats":
            return self._by_chat(value.fill_null(1.0).min())
        return self._by_chat(value.fill_null(1.0).mean() if basis == "unbroken" else value.mean())


class Compared(NamedTuple):
    score: ComparedScore
    base: SideScores
    new: SideScores
    basis: str
    measured: Measured | None
    """None if it applied to no message on either side."""


def replay_scores(workspace: Workspace) -> list[ComparedScore]:
    """Every step has the recorded history, so the candidate has no decay of its own, and no probes."""
    return [s for s in compared_scores(workspace) if s.source == "turns" and s.measure != "decay"]


def _own(cell: ReplayCell) -> pl.Expr:
    return (pl.col("model") == cell.model) & (pl.col("side") == cell.side)


def _shared_messages(tables: Tables, base: ReplayCell, new: ReplayCell) -> list[pl.DataFrame]:
    both = [required_rows(tables[EROSION_REPLAYS.name], _own(cell), cell, "replies") for cell in (base, new)]
    return [own.join(other, ["session", "step"], "semi") for own, other in (both, both[::-1])]


def _side(tables: Tables, cell: ReplayCell, messages: pl.DataFrame, score: ComparedScore) -> SideScores:
    has_text = pl.col("reply") != ""
    if score.name is None:
        answered = pl.col("status").is_in(["ok", "cut_off"]) & (has_text | (pl.col("tool_calls") != "[]"))
        rows = messages.select("session", value=answered.cast(pl.Float64), status=pl.lit("scored"))
        return SideScores(f"`{cell.name}`", rows)
    wanted = _own(cell) & (pl.col("score") == score.name)
    rows = required_rows(tables[EROSION_REPLAY_SCORES.name], wanted, cell, f"scores of `{score.name}`")
    rows = rows.join(messages.select("session", "step", has_text=has_text), ["session", "step"])
    return SideScores(f"`{cell.name}`", rows.sort("session", "step"), cell.side == "recorded")


def _is_conditional(rule: Rule, *sides: SideScores) -> bool:
    """A function or a judge has its condition inside it, and shows it by passing over a text."""
    return bool(rule.when) or any(len(s.rows.filter("has_text", status="not_applicable")) for s in sides)


def _doubt(score: ComparedScore, base: SideScores, new: SideScores) -> str | None:
    """A side that avoids a rule cannot break it. Only the base's kept occasions count as owed."""
    if 2 * new.count("no_reply") > len(new.rows):
        return f"{new.name} gave no reply at most steps, so its scores cannot pass."
    owed = base.count("scored") - (base.broken if score.measure == "compliance" else 0)
    if score.name is None or 2 * (new.count("scored") + new.count("judge_failed")) >= owed:
        return None
    return (
        f"`{score.item or score.measure}` applied to {new.count('scored'):,} messages of {new.name}, against "
        f"{base.count('scored'):,} of {base.name}, which is too few to pass: it may be avoiding the task."
    )


def _until_recorded_break(base: SideScores, new: SideScores) -> list[tuple[SideScores, SideScores]]:
    """Both sides without the steps after the log's first break in each chat, if that changes a chat.

    A break in the history invites the next. The log has both in one chat, but a candidate that is no worse
    gets the second in the log's bad chats and the first in others, and so seems to break more chats.
    """
    if not (log := next((side for side in (base, new) if side.is_recorded), None)):
        return []
    first = log.rows.filter(value=0).group_by("session").agg(first=pl.min("step"))
    in_time = pl.col("first").is_null() | (pl.col("step") <= pl.col("first"))
    before, after = (
        replace(s, rows=s.rows.join(first, "session", "left").filter(in_time)) for s in (base, new)
    )
    same = all(
        cut.per_chat("chats") == whole.per_chat("chats") for cut, whole in ((before, base), (after, new))
    )
    return [] if same else [(before, after)]


def measured_row(score: ComparedScore, base: SideScores, new: SideScores, basis: str) -> Measured:
    failures = base.count("judge_failed") + new.count("judge_failed")
    readings = [(base, new), *(_until_recorded_break(base, new) if basis == "chats" else ())]
    observed, *others = (
        Sides(before.per_chat(basis, failed_as[0]), after.per_chat(basis, failed_as[1]))
        for before, after in readings
        for failed_as in [(None, None), *([(1.0, 0.0), (0.0, 1.0)] if failures else ())]
    )
    extremes, cause = tuple(others), None if failures else _FOLLOWING_BREAKS
    # Pairs alone would hide the chats that only one side has a score in.
    paired = all(each.base.keys() == each.new.keys() for each in (observed, *extremes))
    measure, doubt = "unbroken" if basis == "unbroken" else score.measure, _doubt(score, base, new)
    row = Measured(measure, score.item, observed, paired, score.is_share, score.tolerance, score.setting)
    return replace(row, extremes=extremes, extremes_cause=cause, judged=score.judged, doubt=doubt)


def compared(
    workspace: Workspace, tables: Tables, base: ReplayCell, new: ReplayCell, only: Collection[str] = ()
) -> Iterator[Compared]:
    rules = {rule.name: rule for rule in erosion_of(workspace.study).rules}
    messages = _shared_messages(tables, base, new)
    for score in (score for score in replay_scores(workspace) if score.is_chosen(only)):
        before, after = (
            _side(tables, cell, own, score) for cell, own in zip((base, new), messages, strict=True)
        )
        rule = rules.get(score.name or "")
        basis = "messages" if score.is_share else "mean"
        basis = "chats" if rule and _is_conditional(rule, before, after) else basis
        if all(
            s.count("not_applicable") and not s.count("scored") + s.count("judge_failed")
            for s in (before, after)
        ):
            yield Compared(score, before, after, basis, None)
            continue
        yield Compared(score, before, after, basis, row := measured_row(score, before, after, basis))
        # A chat that already has a break cannot show more, so where most have, messages are counted too.
        if basis == "chats" and 2 * sum(row.sides.base.values()) < len(row.sides.base):
            yield Compared(score, before, after, "messages", measured_row(score, before, after, "unbroken"))


def _notes(found: Compared) -> Iterator[str]:
    score, base, new, basis, measured = found
    title = f"`{score.item or score.measure}`"
    if measured is None:
        yield f"{title} was not compared, since it applied to no message on either side."
        return
    if measured.measure == "unbroken":
        yield f"Most chats of {base.name} break {title}, so `unbroken` compares the share of messages too."
        return
    if score.measure == "compliance":
        counts = (
            f"{s.count('scored'):,} messages of {s.name}, with {s.broken:,} broken" for s in (base, new)
        )
        yield f"{title} is {_BASES[basis]}. It applied to {', and to '.join(counts)}."
    elif score.name:
        counts = (f"{s.count('scored'):,} messages of {s.name}" for s in (base, new))
        yield f"{title} applied to {' and '.join(counts)}."
    if failed := base.count("judge_failed") + new.count("judge_failed"):
        yield f"{title} has {failed:,} failed judgments. Its interval allows for any answer."
    if not measured.paired and all(measured.sides):
        yield f"{title} is not paired, since some chats have it on one side only."


def evidence(
    workspace: Workspace, tables: Tables, base: ReplayCell, new: ReplayCell, only: Collection[str]
) -> Evidence:
    names = [name for score in replay_scores(workspace) for name in (score.measure, score.item) if name]
    found, shared = list(compared(workspace, tables, base, new, only)), _shared_messages(tables, base, new)[0]
    notes = [f"Both sides answer the same {len(shared):,} steps of {shared['session'].n_unique():,} chats."]
    notes += [note for each in found for note in _notes(each)]
    for name in (cell.model for cell in (base, new) if cell.side == "candidate"):
        notes += (f"The replay {name}: {warning}" for warning in replays_of(workspace)[name].warnings())
    return Evidence([each.measured for each in found if each.measured], [*notes, CAVEAT], names)
