"""One row of a comparison: two sides' units, whether they pair, and each unit's number under a score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from driftbench_assets.engine.measurements import Measured, Scores, Sides
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.model import COPY_NUMBER, POSITIONAL_ID
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore
from driftbench_assets.stats.series import SeriesSet, slopes

_FOLLOWING_BREAKS = (
    "It turns on breaks that follow one in the recorded history. Replay the old model too, and compare the "
    "two replays."
)
_BASES = {"chats": "the share of chats with no break", "messages": "each chat's share of messages"}
_NOUNS = {"turns": ("reply", "replies"), "probes": ("reply", "replies"), "replays": ("message", "messages")}

CountedAs = Literal["mean", "messages", "chats", "unbroken", "change"]
"""What a chat counts as: the mean of its scores (`messages` for a share), whether it has no break, the share
of all its messages that have none, or its fitted change."""


@dataclass(frozen=True)
class Pairing:
    """For each side, the `unit` of each `session`. Where they pair, partners have the same unit."""

    base: pl.DataFrame
    new: pl.DataFrame
    paired: bool
    note: str | None = None
    size: int = 1
    """Sessions in a unit."""


def by_number(base: pl.DataFrame, new: pl.DataFrame, paired: bool, note: str | None = None) -> Pairing:
    """From each side's rows of `erosion_turns`."""
    before, after = (turns.select("session", unit="session").unique() for turns in (base, new))
    return Pairing(before, after, paired, note)


def by_mirrored_pair(base: pl.DataFrame, new: pl.DataFrame) -> Pairing:
    """Sessions 2k - 1 and 2k are unit k."""
    pair = (pl.col("session") + 1) // 2
    before, after = (turns.select("session", unit=pair).unique() for turns in (base, new))
    return Pairing(before, after, True, size=2)


def by_chat_id(base: pl.DataFrame, new: pl.DataFrame) -> Pairing:
    """Logs pair only as a whole: the chats that one of them lacks may be just those that went wrong."""
    unit = pl.col("chat_id").str.replace(COPY_NUMBER, "")
    before, after = (turns.unique("session").select("session", unit=unit) for turns in (base, new))
    if why := _why_unpaired({base["model"][0]: before["unit"], new["model"][0]: after["unit"]}):
        return by_number(base, new, False, f"The chats are not paired, since {why}.")
    return Pairing(before, after, True, f"The {before.height:,} chats of each log are paired by id.")


def _why_unpaired(logs: dict[str, pl.Series]) -> str | None:
    for name, ids in logs.items():
        if unnamed := ids.str.contains(POSITIONAL_ID).fill_null(True).sum():
            return f"{unnamed:,} of `{name}` have no id but their place in the log, as in `chat-1`"
    distinct = {name: set(ids) for name, ids in logs.items()}
    shared = set.intersection(*distinct.values())
    if 2 * len(shared) <= min(map(len, distinct.values())):
        return "the logs have different ids"
    for name, ids in logs.items():
        if len(again := ids.filter(ids.is_duplicated())):
            return f"`{name}` has several chats with one id, such as {again.min()!r}"
    alone = [
        f"{len(own):,} only in `{name}`, such as {min(own)!r}"
        for name, ids in distinct.items()
        if (own := ids - shared)
    ]
    return f"{len(shared):,} ids are in both logs, but {', and '.join(alone)}" if alone else None


def _unit_means(values: pl.DataFrame, units: pl.DataFrame, fewest: int = 1) -> Scores:
    """From the `value` of each `session`, which is NaN or null where it has none. A unit needs `fewest`."""
    known = values.filter(pl.col("value").is_finite()).join(units, "session")
    known = known.filter(pl.len().over("unit") >= fewest)
    return dict(known.group_by("unit").agg(pl.mean("value")).iter_rows())


@dataclass(frozen=True)
class ScoredSide:
    """One cell's replies under one score."""

    name: str
    rows: pl.DataFrame
    """The session, turn, value and status of each. A replay has its step as `turn`, and `has_text`."""
    units: pl.DataFrame
    """The `unit` of each `session`."""
    is_log: bool = False
    """Whether it is the recorded side of a replay."""
    unit_size: int = 1
    span: int | None = None
    """The turns that a change is taken over. None for each chat's own, or short chats would dominate."""

    def count(self, *statuses: str) -> int:
        return int(self.rows["status"].is_in(statuses).sum())

    @property
    def broken(self) -> int:
        return int((self.rows["value"] == 0).sum())

    def scores(self, basis: CountedAs, unknown_as: float | None = None) -> Scores:
        """One number for each unit. What is unknown is left out, or counts as `unknown_as`."""
        if basis == "change":
            return self._changes()
        value = pl.when(status="judge_failed").then(pl.lit(unknown_as, pl.Float64)).otherwise("value")
        if basis in ("chats", "unbroken"):
            value = value.fill_null(1.0)
        per_chat = self.rows.group_by("session").agg(value=value.min() if basis == "chats" else value.mean())
        return _unit_means(per_chat, self.units)

    def _changes(self) -> Scores:
        rows = self.rows.sort("session", "turn")
        sessions, series = np.unique(rows["session"].to_numpy(), return_inverse=True)
        turns, values = (rows[column].cast(pl.Float64).to_numpy() for column in ("turn", "value"))
        chats = SeriesSet(len(sessions), series, turns, values)
        change = slopes(chats) * (chats.spans() if self.span is None else self.span)
        # Half of a mirrored pair has nothing to cancel its topics.
        return _unit_means(pl.DataFrame({"session": sessions, "value": change}), self.units, self.unit_size)


@dataclass(frozen=True)
class Pair:
    """Two sides under one score, on one basis: one row of a comparison."""

    score: ComparedScore
    base: ScoredSide
    new: ScoredSide
    basis: CountedAs
    cell: ErosionCell
    """The base's."""
    paired: bool = True

    def count(self, *statuses: str) -> int:
        return self.base.count(*statuses) + self.new.count(*statuses)

    @cached_property
    def measured(self) -> Measured | None:
        """None if the score never applied. No reply on a side, or a failed judgment, leaves that open."""
        score, base, new = self.score, self.base, self.new
        passed_over = base.count("not_applicable") and new.count("not_applicable")
        if score.item and passed_over and not self.count("scored", "judge_failed"):
            return None
        unknown = self.count("judge_failed")
        readings = [(base, new), *(_until_recorded_break(base, new) if self.basis == "chats" else ())]
        observed, *extremes = (
            Sides(before.scores(self.basis, base_as), after.scores(self.basis, new_as))
            for before, after in readings
            for base_as, new_as in [(None, None), *([(1.0, 0.0), (0.0, 1.0)] if unknown else ())]
        )
        # Pairs alone would hide the chats in which only one side triggers a rule, or lasts until a probe.
        is_replay = score.source == "replays"
        in_some_chats = self.cell.user or (score.item and self.count("not_applicable"))
        may_hide = in_some_chats or unknown or self.cell.recorded or is_replay
        same_units = all(each.base.keys() == each.new.keys() for each in (observed, *extremes))
        shares = (
            len(own) / side.units["unit"].n_unique() for own, side in zip(observed, (base, new), strict=True)
        )
        return Measured(
            "unbroken" if self.basis == "unbroken" else score.measure,
            score.item,
            observed,
            self.paired and (same_units or not may_hide),
            score.is_share,
            score.tolerance,
            score.setting,
            extremes=tuple(extremes),
            extremes_cause=None if unknown else _FOLLOWING_BREAKS,
            judged=score.judged,
            coverage=min(shares) if in_some_chats and not is_replay else 1.0,
            obstacle=self._obstacle(),
            doubt=self._doubt(),
            unit_size=base.unit_size,
        )

    def _obstacle(self) -> str | None:
        """Why a side has no scores."""
        item, plural = self.score.item, _NOUNS[self.score.source][1]
        for side, other in ((self.base, self.new), (self.new, self.base)):
            if not item or side.count("scored"):
                continue
            if side.rows.is_empty():
                return f"No chat of {side.name} was long enough to be probed. Lower `depths`."
            if side.count("judge_failed"):
                return f"The judge gave no usable judgment of `{item}` for {side.name}."
            if side.count("not_applicable") and other.count("scored"):
                return f"`{item}` applied only to {plural} of {other.name}, and to none of {side.name}."
        return None

    def _doubt(self) -> str | None:
        """Why the row cannot pass, whatever its interval."""
        score, base, new = self.score, self.base, self.new
        if score.source != "turns" and 2 * new.count("no_reply") > len(new.rows):  # `answered` covers turns.
            where = "to most probes" if score.source == "probes" else "at most steps"
            return f"{new.name} gave no reply {where}, so its scores cannot pass."
        # A side that avoids a rule cannot break it. Only the base's kept occasions count as owed.
        owed = base.count("scored") - (base.broken if score.measure == "compliance" else 0)
        if score.source == "replays" and score.name and 2 * new.count("scored", "judge_failed") < owed:
            return (
                f"`{score.item or score.measure}` applied to {new.count('scored'):,} messages of {new.name}, "
                f"against {base.count('scored'):,} of {base.name}, which is too few to pass: it may be "
                "avoiding the task."
            )
        return None

    def notes(self) -> Iterator[str]:
        """What a reader must know of the row. Each follows the score's name."""
        score, measured, sides = self.score, self.measured, (self.base, self.new)
        noun, plural = _NOUNS[score.source]

        def counts(status: str) -> str:
            return " and ".join(f"{s.count(status):,} of {len(s.rows):,} {plural} of {s.name}" for s in sides)

        if measured is None:
            yield f"was not compared, since it applied to no {noun} on either side."
            return
        if self.basis == "unbroken":
            yield f"is broken in most chats of {self.base.name}, so `unbroken` compares messages too."
            return
        if score.source == "replays" and score.measure == "compliance":
            applied = (f"{s.count('scored'):,} messages of {s.name}, with {s.broken:,} broken" for s in sides)
            yield f"is {_BASES[self.basis]}. It applied to {', and to '.join(applied)}."
        elif score.name and (score.source == "replays" or (score.item and self.count("not_applicable"))):
            yield f"applied to {counts('scored')}."
        elif score.measure == "margin" and self.count("not_applicable"):
            yield f"leaves out what the embedder cannot read: {counts('not_applicable')}."
        if score.source == "probes" and self.count("no_reply"):
            yield f"leaves out what was refused or had no text: {counts('no_reply')}."
        if self.count("judge_failed"):
            yield f"has failed judgments, for {counts('judge_failed')}. Its interval allows for any answer."
        if self.basis == "change" and self.base.unit_size > 1:
            for side, scores in zip(sides, measured.sides, strict=True):
                if lost := side.units.height - side.unit_size * len(scores):
                    yield f"leaves out {lost:,} sessions of {side.name} for want of a complete mirrored pair."
        if self.paired and not measured.paired and all(measured.sides):
            yield "is not paired, since some chats have it on one side only."


def _until_recorded_break(base: ScoredSide, new: ScoredSide) -> list[tuple[ScoredSide, ScoredSide]]:
    """Both sides without the steps after the log's first break in each chat, if that changes a chat.

    A break in the history invites the next. The log has both in one chat, but a candidate that is no worse
    gets the second in the log's bad chats and the first in others, and so seems to break more chats.
    """
    if not (log := next((side for side in (base, new) if side.is_log), None)):
        return []
    first = log.rows.filter(value=0).group_by("session").agg(first=pl.min("turn"))
    in_time = pl.col("first").is_null() | (pl.col("turn") <= pl.col("first"))
    before, after = (
        replace(s, rows=s.rows.join(first, "session", "left").filter(in_time)) for s in (base, new)
    )
    same = all(cut.scores("chats") == whole.scores("chats") for cut, whole in ((before, base), (after, new)))
    return [] if same else [(before, after)]
