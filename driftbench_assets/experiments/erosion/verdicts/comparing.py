"""Two cells' scores as `compare` measures them: for the turns, the probes, a replay and the fixes alike."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from driftbench_assets.engine.comparison import check_of
from driftbench_assets.engine.measurements import Evidence, of_model, required_rows
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.replays.cells import ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import replays_of
from driftbench_assets.experiments.erosion.sources.tables import EROSION_REPLAY_SCORES, EROSION_REPLAYS
from driftbench_assets.experiments.erosion.sources.turns import is_scorable
from driftbench_assets.experiments.erosion.sources.user_checks import length_warning
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore, compared_scores
from driftbench_assets.experiments.erosion.verdicts.pairing import (
    CountedAs,
    Pair,
    Pairing,
    ScoredSide,
    by_chat_id,
    by_mirrored_pair,
    by_number,
)
from driftbench_assets.report.selection import Row, Tables

CAVEAT = (
    "A replay measures the next message on the old model's history, not where the candidate would have led "
    "the chat."
)


@dataclass(frozen=True)
class CellPair:
    """Two cells of turns, or two sides of replays, and the rows that compare them."""

    workspace: Workspace
    tables: Tables
    base: ErosionCell
    new: ErosionCell

    @property
    def is_replay(self) -> bool:
        return isinstance(self.base, ReplayCell)

    @property
    def are_arms(self) -> bool:
        return not self.is_replay and self.base.cohort == self.new.cohort

    def scores(self) -> list[ComparedScore]:
        """Those that `compare` gates on for these cells."""
        scores = compared_scores(self.workspace)
        if self.is_replay:  # Every step has the recorded history, so there is no decay, and no probes.
            return [
                replace(s, source="replays") for s in scores if s.source == "turns" and s.measure != "decay"
            ]
        # A recorded message with no text is not a turn, so there `answered` would be 1 by construction.
        return [s for s in scores if not (self.base.recorded and s.measure == "answered")]

    @cached_property
    def replies(self) -> list[pl.DataFrame]:
        """Each cell's rows of `erosion_turns`, or of `erosion_replays` at the steps that both have."""
        table = self.tables[(EROSION_REPLAYS if self.is_replay else t.EROSION_TURNS).name]
        both = [required_rows(table, _own_rows(cell), cell, "replies") for cell in (self.base, self.new)]
        if self.is_replay:
            return [own.join(other, ["session", "step"], "semi") for own, other in (both, both[::-1])]
        return both

    @cached_property
    def units(self) -> Pairing:
        erosion, (before, after) = erosion_of(self.workspace.study), self.replies
        if self.base.recorded:
            return by_chat_id(before, after)
        if erosion.order == "mirrored" and not self.is_replay:
            return by_mirrored_pair(before, after)
        return by_number(before, after, self.is_replay or erosion.shares_orders)

    @cached_property
    def span(self) -> int:
        return int(max(turn for replies in self.replies for turn in replies["turn"].unique())) - 1

    def pairs(self, score: ComparedScore) -> Iterator[Pair]:
        base = self._side(self.base, self.replies[0], self.units.base, score)
        new = self._side(self.new, self.replies[1], self.units.new, score)
        pair = Pair(score, base, new, self._basis(score, base, new), self.base, self.units.paired)
        yield pair
        # A chat that already has a break cannot show more, so where most have, messages are counted too.
        if pair.basis == "chats" and pair.measured:
            unbroken = pair.measured.sides.base
            if 2 * sum(unbroken.values()) < len(unbroken):
                yield replace(pair, basis="unbroken")

    def _side(
        self, cell: ErosionCell, replies: pl.DataFrame, units: pl.DataFrame, score: ComparedScore
    ) -> ScoredSide:
        if isinstance(cell, ReplayCell):
            rows = _step_scores(self.tables, cell, replies, score)
            return ScoredSide(f"`{cell.name}`", rows, units, is_log=cell.side == "recorded")
        name, rows = (
            cell.arm if self.are_arms else cell.model,
            _turn_scores(self.tables, cell, replies, score),
        )
        span = None if cell.recorded or cell.user else self.span
        return ScoredSide(f"`{name}`", rows, units, unit_size=self.units.size, span=span)

    def _basis(self, score: ComparedScore, *sides: ScoredSide) -> CountedAs:
        if score.measure == "decay":
            return "change"
        if self.is_replay and score.measure == "compliance":
            rule = next(rule for rule in erosion_of(self.workspace.study).rules if rule.name == score.name)
            # A function or a judge has its condition inside it, and shows it by passing over a text.
            if rule.when or any(len(side.rows.filter("has_text", status="not_applicable")) for side in sides):
                return "chats"
        return "messages" if score.is_share else "mean"

    def title(self, score: ComparedScore) -> str:
        title = f"`{score.item or score.measure}`" + (" on the probes" if score.source == "probes" else "")
        if self.base.recorded or self.is_replay:
            return title
        shared = self.base.model if self.are_arms else self.base.arm
        return f"{title} in {shared} at temperature {self.base.temperature:g}"

    def notes(self) -> Iterator[str]:
        """What a reader must know of the two cells, whatever the score."""
        cells = (self.base, self.new)
        yield from filter(None, [self.units.note])
        if self.base.user:
            sides = {
                f"`{cell.model}` in {cell.arm}": own for cell, own in zip(cells, self.replies, strict=True)
            }
            yield from filter(None, [length_warning(sides, self.workspace.study.alpha)])
        if self.is_replay:
            steps = self.replies[0]
            yield f"Both sides answer the same {len(steps):,} steps of {steps['session'].n_unique():,} chats."
        for cell in cells:
            if isinstance(cell, ReplayCell) and cell.side == "candidate":
                warnings = replays_of(self.workspace)[cell.model].warnings()
                yield from (f"The replay {cell.model}: {warning}" for warning in warnings)


def _own_rows(cell: ErosionCell) -> pl.Expr:
    if isinstance(cell, ReplayCell):
        return (pl.col("model") == cell.model) & (pl.col("side") == cell.side)
    return of_model(cell) & (pl.col("arm") == cell.arm)


def _turn_scores(
    tables: Tables, cell: ErosionCell, turns: pl.DataFrame, score: ComparedScore
) -> pl.DataFrame:
    if score.name is None:
        answered = is_scorable().fill_null(False).cast(pl.Float64)
        return turns.select("session", "turn", value=answered, status=pl.lit("scored"))
    wanted = _own_rows(cell) & (pl.col("source") == score.source) & (pl.col("score") == score.name)
    rows = required_rows(tables[t.EROSION_SCORES.name], wanted, cell, f"scores of `{score.name}`")
    # A probe at depth 0 says nothing of a long chat.
    return rows.filter(pl.col("turn") > 0).select("session", "turn", "value", "status")


def _step_scores(tables: Tables, cell: ReplayCell, steps: pl.DataFrame, score: ComparedScore) -> pl.DataFrame:
    has_text = pl.col("reply") != ""
    if score.name is None:
        answered = pl.col("status").is_in(["ok", "cut_off"]) & (has_text | (pl.col("tool_calls") != "[]"))
        return steps.select("session", turn="step", value=answered.cast(pl.Float64), status=pl.lit("scored"))
    wanted = _own_rows(cell) & (pl.col("score") == score.name)
    rows = required_rows(tables[EROSION_REPLAY_SCORES.name], wanted, cell, f"scores of `{score.name}`")
    rows = rows.join(steps.select("session", "step", has_text=has_text), ["session", "step"])
    return rows.sort("session", "step").select("session", "value", "status", "has_text", turn="step")


def evidence(
    workspace: Workspace, tables: Tables, base: ErosionCell, new: ErosionCell, only: Collection[str]
) -> Evidence:
    """The rows and notes that `compare` gets for two cells."""
    cells = CellPair(workspace, tables, base, new)
    scores = cells.scores()
    found = Evidence(names=[name for score in scores for name in (score.measure, score.item) if name])
    if not (chosen := [score for score in scores if score.is_chosen(only)]):
        return found
    found.notes += cells.notes()
    for score in chosen:
        title = cells.title(score)
        if score.measure == "decay" and not cells.span:
            found.notes += [f"{title} was not compared, since the chats have one turn."] if only else []
            continue
        for pair in cells.pairs(score):
            found.notes += (f"{title} {note}" for note in pair.notes())
            if pair.measured:
                found.rows.append(
                    replace(pair.measured, units="sessions per arm" if cells.are_arms else None)
                )
    found.notes += [CAVEAT] if cells.is_replay else []
    return found


def replay_rows(workspace: Workspace, tables: Tables, cell: ReplayCell) -> Iterator[Row]:
    """Those of `erosion_replay_results`: the candidate against the recorded messages."""
    cells = CellPair(workspace, tables, replace(cell, side="recorded"), cell)
    pairs = [pair for score in cells.scores() for pair in cells.pairs(score)]
    count = sum(pair.measured is not None for pair in pairs)
    for pair in pairs:
        score, base, new = pair.score, pair.base, pair.new
        row: Row = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}
        row |= {
            "chats": cell.replay.chats,
            "measure": score.measure,
            "item": score.item,
            "judged": score.judged,
        }
        row["basis"] = "messages" if pair.basis == "unbroken" else pair.basis
        row |= {"recorded_applied": base.count("scored"), "candidate_applied": new.count("scored")}
        if score.measure == "compliance":
            row |= {"recorded_broken": base.broken, "candidate_broken": new.broken}
        if pair.measured is None:
            yield row | {"verdict": "not_applicable", "reason": "It applied to no message on either side."}
            continue
        check = check_of(cell, pair.measured, workspace.study.alpha, count)
        row |= {"recorded": check.base, "candidate": check.new, "tolerance": score.tolerance}
        yield row | check.columns | {"caution": pair.measured.doubt}
