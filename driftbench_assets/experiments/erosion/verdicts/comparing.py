"""What `compare` compares of two cells: for each score, a number for each chat."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from driftbench_assets.engine.comparison import check_of
from driftbench_assets.engine.measurements import Evidence, Measured, Scores, Sides, of_model, required_rows
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.settings import Rule, erosion_of
from driftbench_assets.experiments.erosion.sources.replays.cells import ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import replays_of
from driftbench_assets.experiments.erosion.sources.tables import EROSION_REPLAY_SCORES, EROSION_REPLAYS
from driftbench_assets.experiments.erosion.sources.turns import is_scorable
from driftbench_assets.experiments.erosion.sources.user_checks import length_warning
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore, compared_scores
from driftbench_assets.experiments.erosion.verdicts.pairing import (
    by_chat_id,
    by_mirrored_pair,
    by_number,
    by_unit,
)
from driftbench_assets.report.selection import Row, Tables
from driftbench_assets.stats.series import SeriesSet, slopes


@dataclass(frozen=True)
class _Side:
    cell: ErosionCell
    units: pl.DataFrame
    replies: pl.DataFrame
    """The session, turn, value and status of each reply under one score."""
    unit_size: int
    name: str

    def count(self, *statuses: str) -> int:
        return int(self.replies["status"].is_in(statuses).sum())

    def means(self, failed_as: float | None = None) -> Scores:
        value = pl.when(status="judge_failed").then(pl.lit(failed_as, pl.Float64)).otherwise("value")
        return by_unit(self.replies.group_by("session").agg(value=value.mean()), self.units)

    def changes(self, span: int) -> Scores:
        """Fitted, over `span` turns. A chat that its user ended has its own, or short ones would dominate."""
        replies = self.replies.sort("session", "turn")
        sessions, series = np.unique(replies["session"].to_numpy(), return_inverse=True)
        turns, values = (replies[column].cast(pl.Float64).to_numpy() for column in ("turn", "value"))
        chats = SeriesSet(len(sessions), series, turns, values)
        change = slopes(chats) * (chats.spans() if self.cell.recorded or self.cell.user else span)
        # Half of a mirrored pair has nothing to cancel its topics.
        return by_unit(pl.DataFrame({"session": sessions, "value": change}), self.units, self.unit_size)


class _Pair(NamedTuple):
    base: _Side
    new: _Side

    def count(self, *statuses: str) -> int:
        return sum(side.count(*statuses) for side in self)


def evidence(
    workspace: Workspace, tables: Tables, base: ErosionCell, new: ErosionCell, only: Collection[str]
) -> Evidence:
    # A recorded message with no text is not a turn, so there `answered` would be 1 by construction.
    scores = [s for s in compared_scores(workspace) if not (base.recorded and s.measure == "answered")]
    return evidence_on(scores, workspace, tables, base, new, only)


def evidence_on(
    scores: Sequence[ComparedScore],
    workspace: Workspace,
    tables: Tables,
    base: ErosionCell,
    new: ErosionCell,
    only: Collection[str] = (),
) -> Evidence:
    erosion, two_arms = erosion_of(workspace.study), base.cohort == new.cohort
    found = Evidence(names=[name for score in scores for name in (score.measure, score.item) if name])
    if not (chosen := [score for score in scores if score.is_chosen(only)]):
        return found
    names = [f"`{cell.arm if two_arms else cell.model}`" for cell in (base, new)]
    before, after = (_turns(tables, cell) for cell in (base, new))
    if base.recorded:
        units = by_chat_id(before, after)
    elif erosion.order == "mirrored":
        units = by_mirrored_pair(before, after)
    else:
        units = by_number(before, after, erosion.shares_orders)
    found.notes += filter(None, [units.note])
    if base.user:
        sides = {f"`{cell.model}` in {cell.arm}": turns for cell, turns in ((base, before), (new, after))}
        found.notes += filter(None, [length_warning(sides, workspace.study.alpha)])
    span = max(turn for turns in (before, after) for turn in turns["turn"].unique()) - 1
    for score in chosen:
        pair = _Pair(
            _Side(base, units.base, _replies(tables, base, before, score), units.size, names[0]),
            _Side(new, units.new, _replies(tables, new, after, score), units.size, names[1]),
        )
        title = f"`{score.item or score.measure}`{' on the probes' * (score.source == 'probes')}"
        title += _place(base, two_arms)
        if score.measure == "decay" and not span:
            found.notes += [f"{title} was not compared, since the chats have one turn."] if only else []
        elif score.item and _never_applied(pair):
            found.notes.append(f"{title} was not compared, since it applied to no reply on either side.")
        else:
            row = _measured(score, pair, units.paired, span)
            found.rows.append(replace(row, units="sessions per arm") if two_arms else row)
            found.notes += [f"{title} {note}" for note in _notes(score, pair)]
            if score.measure == "decay" and units.size > 1:
                found.notes += [f"{title} {note}" for note in _broken_pairs(pair, row.sides)]
            if units.paired and not row.paired and all(row.sides):
                found.notes.append(f"{title} is not paired, since some chats have it on one side only.")
    return found


def _own_rows(cell: ErosionCell) -> pl.Expr:
    return of_model(cell) & (pl.col("arm") == cell.arm)


def _turns(tables: Tables, cell: ErosionCell) -> pl.DataFrame:
    return required_rows(tables[t.EROSION_TURNS.name], _own_rows(cell), cell, "replies")


def _replies(tables: Tables, cell: ErosionCell, turns: pl.DataFrame, score: ComparedScore) -> pl.DataFrame:
    if score.name is None:
        answered = is_scorable().fill_null(False).cast(pl.Float64)
        return turns.select("session", "turn", value=answered, status=pl.lit("scored"))
    wanted = _own_rows(cell) & (pl.col("source") == score.source) & (pl.col("score") == score.name)
    rows = required_rows(tables[t.EROSION_SCORES.name], wanted, cell, f"scores of `{score.name}`")
    # A probe at depth 0 says nothing of a long chat.
    return rows.filter(pl.col("turn") > 0).select("session", "turn", "value", "status")


def _place(cell: ErosionCell, two_arms: bool) -> str:
    shared = cell.model if two_arms else cell.arm
    return "" if cell.recorded else f" in {shared} at temperature {cell.temperature:g}"


def _never_applied(pair: _Pair) -> bool:
    """A side with no reply at all, or a failed judgment, leaves that unknown."""
    return all(side.count("not_applicable") for side in pair) and not pair.count("scored", "judge_failed")


def _measured(score: ComparedScore, pair: _Pair, paired: bool, span: int) -> Measured:
    sides = Sides(*(side.changes(span) if score.measure == "decay" else side.means() for side in pair))
    row = Measured(score.measure, score.item, sides, paired, score.is_share, score.tolerance, score.setting)
    if pair.count("judge_failed"):
        extremes = tuple(Sides(pair.base.means(kept), pair.new.means(1 - kept)) for kept in (1.0, 0.0))
        row = replace(row, extremes=extremes)
    # Pairs alone would hide the chats in which only one side triggers a rule, or lasts until a probe.
    cell = pair.base.cell
    if cell.recorded or cell.user or (score.item and pair.count("not_applicable", "judge_failed")):
        same = all(each.base.keys() == each.new.keys() for each in (sides, *row.extremes))
        row = replace(row, paired=paired and same)
    if cell.user or (score.item and pair.count("not_applicable")):
        shares = (
            len(scores) / side.units["unit"].n_unique() for scores, side in zip(sides, pair, strict=True)
        )
        row = replace(row, coverage=min(shares))
    # `answered` covers only the chats' own turns.
    if score.source == "probes" and 2 * pair.new.count("no_reply") > pair.new.replies.height:
        row = replace(row, doubt=f"{pair.new.name} gave no reply to most probes, so its scores cannot pass.")
    return replace(row, judged=score.judged, obstacle=_obstacle(score, pair), unit_size=pair.base.unit_size)


def _obstacle(score: ComparedScore, pair: _Pair) -> str | None:
    for side, other in (pair, pair[::-1]):
        if not score.item or side.count("scored"):
            continue
        if side.replies.is_empty():
            return f"No chat of {side.name} was long enough to be probed. Lower `depths`."
        if side.count("judge_failed"):
            return f"The judge gave no usable judgment of `{score.item}` for {side.name}."
        if side.count("not_applicable") and other.count("scored"):
            return f"`{score.item}` applied only to replies of {other.name}, and to none of {side.name}."
    return None


def _broken_pairs(pair: _Pair, sides: Sides) -> Iterator[str]:
    for side, scores in zip(pair, sides, strict=True):
        if lost := side.units.height - side.unit_size * len(scores):
            yield f"leaves out {lost:,} sessions of {side.name} for want of a complete mirrored pair."


def _notes(score: ComparedScore, pair: _Pair) -> Iterator[str]:
    def counts(*statuses: str) -> str:
        return " and ".join(
            f"{side.count(*statuses):,} of {side.replies.height:,} replies of {side.name}" for side in pair
        )

    if score.item and pair.count("not_applicable"):
        yield f"applied to {counts('scored')}."
    if score.measure == "margin" and pair.count("not_applicable"):
        yield f"leaves out what the embedder cannot read: {counts('not_applicable')}."
    if score.source == "probes" and pair.count("no_reply"):
        yield f"leaves out what was refused or had no text: {counts('no_reply')}."
    if pair.count("judge_failed"):
        yield f"has failed judgments, for {counts('judge_failed')}. Its interval allows for any answer."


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


def _replay_notes(found: Compared) -> Iterator[str]:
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


def replay_evidence(
    workspace: Workspace, tables: Tables, base: ReplayCell, new: ReplayCell, only: Collection[str]
) -> Evidence:
    names = [name for score in replay_scores(workspace) for name in (score.measure, score.item) if name]
    found, shared = list(compared(workspace, tables, base, new, only)), _shared_messages(tables, base, new)[0]
    notes = [f"Both sides answer the same {len(shared):,} steps of {shared['session'].n_unique():,} chats."]
    notes += [note for each in found for note in _replay_notes(each)]
    for name in (cell.model for cell in (base, new) if cell.side == "candidate"):
        notes += (f"The replay {name}: {warning}" for warning in replays_of(workspace)[name].warnings())
    return Evidence([each.measured for each in found if each.measured], [*notes, CAVEAT], names)


_AS_IN_COMPARE = ("measure", "difference", "ci_low", "ci_high", "tolerance", "n", "verdict", "reason")


def result_rows(workspace: Workspace, tables: Tables, cell: ReplayCell) -> Iterator[Row]:
    found = list(compared(workspace, tables, replace(cell, side="recorded"), cell))
    count = sum(each.measured is not None for each in found)
    for score, base, new, basis, measured in found:
        row: Row = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}
        row |= {"chats": cell.replay.chats, "item": score.item, "basis": basis, "judged": score.judged}
        row |= {"recorded_applied": base.count("scored"), "candidate_applied": new.count("scored")}
        if score.measure == "compliance":
            row |= {"recorded_broken": base.broken, "candidate_broken": new.broken}
        if measured is None:
            reason = "It applied to no message on either side."
            yield row | {"measure": score.measure, "verdict": "not_applicable", "reason": reason}
            continue
        decided = check_of(cell, measured, workspace.study.alpha, count).row
        row |= {"recorded": decided["base"], "candidate": decided["new"], "caution": measured.doubt}
        yield row | {name: decided[name] for name in _AS_IN_COMPARE}
