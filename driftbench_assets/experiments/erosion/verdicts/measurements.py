"""What `compare` compares of two cells: for each score, a number for each chat."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from driftbench_assets.engine.comparison.evidence import Evidence, Measured, Scores, Sides
from driftbench_assets.engine.comparison.rows import of_model, required_rows
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.turns import is_scorable
from driftbench_assets.experiments.erosion.sources.user_checks import length_warning
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore, compared_scores
from driftbench_assets.experiments.erosion.verdicts.pairing import (
    by_chat_id,
    by_mirrored_pair,
    by_number,
    by_unit,
)
from driftbench_assets.report.selection import Tables
from driftbench_assets.stats.series import SeriesSet
from driftbench_assets.stats.trend import slopes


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
