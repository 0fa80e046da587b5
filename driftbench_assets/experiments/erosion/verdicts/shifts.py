"""Since when, and in which segment, a log keeps a rule in fewer chats. One fall is reported once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
import polars as pl

from driftbench_assets.engine.contrasts import SUSPECT_DROP
from driftbench_assets.experiments.erosion.scoring.outcomes import FIELD, field_columns, in_segment
from driftbench_assets.experiments.erosion.verdicts.field_names import names_the_assistant, names_the_users
from driftbench_assets.experiments.erosion.verdicts.scores import ScoreSpec
from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.shifts import (
    SIDE_CHATS,
    SIDE_DAYS,
    WINDOW,
    Days,
    Shifts,
    comes_or_goes,
    find_shifts,
    mix_adjusted,
)

_MOST_SHIFTS_OF_A_RULE = 5
_SURGE_CHATS, _SURGE_SHARE, _RECENT_DAYS = 5, 0.2, 7
_LARGE_CHANGE, _CLEAR_Z = 0.3, 4


def day_in_words(day: date) -> str:
    return f"{day.day} {day:%B}"


def segment_in_words(row: Row) -> str:
    return "" if row["field"] is None else f"{row['field']} = {w.shortened(row['value'], 60)}"


def shift_in_words(row: Row) -> str:
    """Of a row of `erosion_shifts`."""
    chats = " with ".join(filter(None, ["chats", segment_in_words(row)]))
    when, verb = f"Since {day_in_words(row['since'])}", "is"
    if row["recovered"]:
        when, verb = f"From {day_in_words(row['since'])} until {day_in_words(row['recovered'])}", "was"
    against = f"down from {w.percent(row['kept_before'])}"
    if row["kept_before"] - row["kept_after"] < row["fall"] / 2:  # Easier chats have hidden the fall.
        against = f"{round(100 * row['fall'])} points less than before in the same mix of chats"
    kept = f"{w.quoted(row['score'])} {verb} kept in {w.percent(row['kept_after'])} of {chats}"
    return f"{when}, {kept}, {against}{', according to the judge' if row['judged'] else ''}."


def _by_day(rows: Floats, places: Floats, counts: Floats | None, days: int) -> Floats:
    """The sums by each distinct one of `rows`, in order, and by day."""
    distinct, row = np.unique(rows, return_inverse=True)
    return np.bincount(row * days + places, counts, len(distinct) * days).reshape(-1, days).astype(float)


def _kind(timed: pl.DataFrame, days: int) -> pl.Series:
    """Numbers the kinds of chat whose mix is adjusted for.

    A value that comes or goes, as a prompt's version does, would explain away the very shift that it
    brought. So it counts as the field's most common lasting value.
    """
    kind = np.zeros(len(timed), np.int64)
    for column in filterfalse(names_the_assistant, field_columns(timed)):
        value = timed[column].rank("dense").fill_null(0).rank("dense").cast(pl.Int64).to_numpy() - 1
        counts = _by_day(value, timed["place"].to_numpy(), None, days)
        is_passing = comes_or_goes(counts)
        lasting = np.where(is_passing[value], np.argmax(counts.sum(1) * ~is_passing), value)
        kind = np.unique(kind * len(counts) + lasting, return_inverse=True)[1]
    return pl.Series("kind", kind)


def _cells(timed: pl.DataFrame, days: int) -> pl.DataFrame:
    """One score's chats, counted by day and fields. In the `weight`s a customer counts once a day."""
    chats = timed.filter(pl.col("applied") > 0).with_columns(weight=1 / pl.len().over("unit", "place"))
    weight, broken, unknown = pl.col("weight"), pl.col("broken"), pl.col("unknown")
    kinds = chats.with_columns(_kind(chats, days) if len(chats) else pl.lit(0).alias("kind"))
    return kinds.group_by("place", "kind", *field_columns(timed), maintain_order=True).agg(
        weight.sum(),
        broken_weight=(weight * broken).sum(),
        unknown_weight=(weight * unknown).sum(),
        chats=pl.len().cast(pl.Int64),
        known=(~unknown).sum(),
        breaks=broken.sum(),
    )


class _Segment(NamedTuple):
    field: str | None
    value: str | None
    cells: pl.DataFrame


def _segments(cells: pl.DataFrame) -> list[_Segment]:
    """The whole log, and then each smaller segment that has the days and chats to be tested."""
    found = [_Segment(None, None, cells)]
    is_enough = (pl.col("place").n_unique() >= 2 * SIDE_DAYS) & (pl.sum("weight") >= 2 * SIDE_CHATS)
    for column in field_columns(cells):
        parts = cells.drop_nulls(column).filter(is_enough.over(column)).partition_by(column, as_dict=True)
        field = column.removeprefix(FIELD)
        found += (
            _Segment(field, str(v), own) for (v,), own in sorted(parts.items()) if len(own) < len(cells)
        )
    return found


def _days(segments: Sequence[_Segment], days: int) -> Days:
    def adjusted(cells: pl.DataFrame) -> Days:
        kind, place = cells["kind"].to_numpy(), cells["place"].to_numpy()
        weights = (cells[name].to_numpy() for name in ("weight", "broken_weight", "unknown_weight"))
        return mix_adjusted(*(_by_day(kind, place, each, days)[None] for each in weights))

    return Days(*map(np.concatenate, zip(*(adjusted(each.cells) for each in segments), strict=True)))


class _Sides(NamedTuple):
    """Plain counts, of the chats that could be checked."""

    chats_before: int
    chats_after: int
    kept_before: float
    kept_after: float

    @property
    def fall(self) -> float:
        return self.kept_before - self.kept_after

    @property
    def clearness(self) -> float:
        angles = math.asin(math.sqrt(self.kept_before)) - math.asin(math.sqrt(self.kept_after))
        return angles * math.sqrt(
            self.chats_before * self.chats_after / (self.chats_before + self.chats_after)
        )


def _sides(cells: pl.DataFrame, start: int, since: int, end: int) -> _Sides:
    sides = (
        cells.filter(pl.col("place").is_between(*days, "left")) for days in ((start, since), (since, end))
    )
    (before, early), (after, late) = (side.select("known", "breaks").sum().row(0) for side in sides)
    return _Sides(before, after, 1 - early / max(before, 1), 1 - late / max(after, 1))


def _changes(cells: pl.DataFrame, since: int) -> Iterator[str]:
    """The fields in which a value became far more common around that day."""
    near, chats = (
        cells.filter(pl.col("place").is_between(since - SIDE_DAYS, since + SIDE_DAYS, "left")),
        pl.col("chats"),
    )
    for column in field_columns(cells):
        counts = near.group_by(column).agg(
            before=chats.filter(pl.col("place") < since).sum(),
            after=chats.filter(pl.col("place") >= since).sum(),
        )
        n_before, n_after = counts.select("before", "after").sum().row(0)
        if not (n_before and n_after):
            return
        shares = counts.select(column, pl.col("before") / n_before, pl.col("after") / n_after)
        value, before, after = shares.sort(pl.col("before") - pl.col("after"), column).row(0)
        pooled = (before * n_before + after * n_after) / (n_before + n_after)
        is_clear = after - before > _CLEAR_Z * math.sqrt(pooled * (1 - pooled) * (1 / n_before + 1 / n_after))
        if is_clear and (after - before >= _LARGE_CHANGE or after > 10 * before):
            named = segment_in_words({"field": column.removeprefix(FIELD), "value": value or "(none)"})
            yield f"{named} went from {w.percent(before)} to {w.percent(after)} of these chats"


def _surges(timed: pl.DataFrame) -> list[int]:
    """The days on which far more chats than usual could not be checked."""
    unseen = pl.col("unseen")
    days = timed.group_by("place").agg(share=unseen.mean(), units=pl.col("unit").filter(unseen).n_unique())
    is_high = pl.col("share") >= pl.col("share").quantile(0.25, "lower") + _SURGE_SHARE
    return sorted(days.filter(is_high, pl.col("units") >= _SURGE_CHATS)["place"])


@dataclass(frozen=True)
class _Search:
    """For the shifts of one score."""

    score: ScoreSpec
    dates: list[date]
    alpha: float
    tests: int

    def find(self, days: Days, bounds: int = 1) -> Shifts:
        return find_shifts(days, bounds * self.score.bound, self.alpha, self.tests)

    def shifts(self, segments: list[_Segment]) -> Iterator[Row]:
        """The clearest, and then those that are left without the chats that it accounts for."""
        for _ in range(_MOST_SHIFTS_OF_A_RULE):
            cells, found = segments[0].cells, self.find(_days(segments, len(self.dates)))
            spans = {
                int(n): (int(found.start[n]), int(found.since[n]), int(found.end[n]))
                for n in np.flatnonzero(found.p_adjusted < self.alpha)
            }
            if not spans:
                return
            sides = {n: _sides(segments[n].cells, *span) for n, span in spans.items()}
            best = max(sides, key=lambda n: sides[n].clearness)
            rest = cells.filter(~in_segment(*segments[best][:2]))
            elsewhere = _sides(rest, *spans[best])
            if 0 in sides and elsewhere.chats_after and elsewhere.fall > sides[best].fall / 2:
                best = 0  # The other chats fell too, so it would be wrong to single these out.
            (field, value, own), (start, since, end) = segments[best], spans[best]
            yield sides[best]._asdict() | {
                "score": self.score.name,
                "field": field,
                "value": value,
                "since": self.dates[since],
                "first_day": self.dates[own.filter(pl.col("place") >= start)["place"].sort()[0]],
                "recovered": self.dates[end] if end < len(self.dates) else None,
                "fall": float(found.size[best]),
                "p_adjusted": float(found.p_adjusted[best]),
                "changed": "; ".join(_changes(own, since)) or None,
                "judged": self.score.judged,
            }
            is_explained = in_segment(field, value)
            if end < len(self.dates):
                is_explained &= pl.col("place") < end
            elif field is None:
                is_explained = pl.col("place") < since
            if (left := cells.filter(~is_explained)).is_empty():
                return
            segments = _segments(left)

    def _rollout(self, cells: pl.DataFrame) -> str | None:
        """A large fall that only the mix of a field explains, which may as well mark a slow rollout."""
        columns = list(filterfalse(names_the_assistant, field_columns(cells)))
        if not (doubtful := list(filterfalse(names_the_users, columns))):
            return None
        kind = pl.struct(pl.lit(0), *filter(names_the_users, columns)).rank("dense")
        found = self.find(_days([_Segment(None, None, cells.with_columns(kind=kind))], len(self.dates)))
        is_lasting = found.p_adjusted[0] < self.alpha and found.end[0] == len(self.dates)
        if not (is_lasting and found.size[0] >= SUSPECT_DROP):
            return None
        fields = w.listed(column.removeprefix(FIELD) for column in doubtful)
        return (
            f"Since {day_in_words(self.dates[found.since[0]])}, {w.quoted(self.score.name)} is kept less, "
            f"and the mix of {fields} has changed. That may be a rollout, and no change of users."
        )

    def verdict(self, segments: list[_Segment], surges: list[int], shifts: list[Row]) -> tuple[str, str]:
        if lasting := [row for row in shifts if not row["recovered"]]:
            return "shift", " ".join(map(shift_in_words, lasting))
        name, cells, length = w.quoted(self.score.name), segments[0].cells, len(self.dates)
        days = w.listed((day_in_words(self.dates[place]) for place in reversed(surges)), 3)
        unseen = f"On {days}, many chats could not be checked for {name}." if surges else ""
        if surges and surges[-1] >= length - _RECENT_DAYS:
            return "unchecked", unseen
        unmixed = _days([_Segment(None, None, cells.with_columns(kind=0))], length) if len(cells) else None
        if unmixed is None or np.isnan((plain := self.find(unmixed)).p_adjusted[0]):
            needs = f"{2 * SIDE_DAYS} days and {2 * SIDE_CHATS} customers' chats"
            has = (
                f"{w.count(int(cells['chats'].sum()), 'chat')} on {w.count(cells['place'].n_unique(), 'day')}"
            )
            return (
                "not_tested",
                f"{name} could not be tested: it applies in {has}, and needs at least {needs}.",
            )
        if cells["unknown_weight"].sum():
            start = max((self.dates.index(row["recovered"]) for row in shifts), default=0)
            at_worst = _days(segments, length).since(np.array([start])).at_their_worst()
            if (self.find(at_worst, bounds=2).p_adjusted < self.alpha).any():
                total, known = cells.select("chats", "known").sum().row(0)
                lacking = f"{total - known:,} of {w.count(total, 'chat')} could not be checked for {name}"
                return "unchecked", f"{lacking}, enough to hide a shift."
        if not shifts and (rollout := self._rollout(cells)):
            return "unchecked", rollout
        if shifts:
            return "recovered", w.sentences(*map(shift_in_words, shifts), unseen)
        if plain.p_adjusted[0] < self.alpha and plain.end[0] == length:
            fields = w.listed(column.removeprefix(FIELD) for column in field_columns(cells))
            since = day_in_words(self.dates[plain.since[0]])
            fell = f"Since {since}, {name} is kept less, but not at the same mix of {fields}."
            return "mix", w.sentences(fell, unseen)
        first, last = (day_in_words(self.dates[place]) for place in cells["place"].sort()[[0, -1]])
        judge = ", according to the judge" if self.score.judged else ""
        return "none_shown", w.sentences(
            f"No shift in {name} is shown from {first} to {last}{judge}.", unseen
        )


def _worse_without_times(outcomes: pl.DataFrame, score: str) -> str | None:
    """A release that breaks a rule can lose the chats' times too, and so take its own fall out of sight."""
    known = outcomes.filter(pl.col("applied") > 0, ~pl.col("unknown"), score=score)
    place = pl.col("day").is_null().cast(pl.Int64)
    sides = _sides(known.select(place=place, known=1, breaks="broken"), 0, 1, 2)
    if not (sides.chats_after and sides.fall >= SUSPECT_DROP and 2 * sides.clearness > _CLEAR_Z):
        return None
    return (
        f"{w.quoted(score)} is kept in {w.percent(sides.kept_after)} of the chats that have no time, "
        f"against {w.percent(sides.kept_before)} of the others, which may hide a shift."
    )


def shift_rows(
    outcomes: pl.DataFrame, scores: Sequence[ScoreSpec], alpha: float
) -> tuple[list[Row], list[Row]]:
    """The rows of `erosion_shifts` and of `erosion_shift_tests`, from a log's `chat_outcomes`."""
    # A day's `place` is its number among these.
    # Days with chats, not days of the calendar: one stray date must not push all others out.
    dates = outcomes["day"].drop_nulls().unique().sort().tail(WINDOW).to_list()
    numbered = pl.DataFrame({"day": dates, "place": range(len(dates))}, {"day": pl.Date, "place": pl.Int64})
    timed = outcomes.join(numbered, "day", maintain_order="left")
    own = {score: timed.filter(score=score.name) for score in scores}
    segments = {score: _segments(_cells(rows, len(dates))) for score, rows in own.items()}
    shifts, tests = [], []
    for score in scores:
        search = _Search(score, dates, alpha, sum(map(len, segments.values())))
        found = list(search.shifts(segments[score])) if len(segments[score][0].cells) else []
        verdict, reason = search.verdict(segments[score], _surges(own[score]), found)
        if verdict not in ("shift", "not_tested") and (hidden := _worse_without_times(outcomes, score.name)):
            verdict, reason = "unchecked", hidden
        shifts += found
        tests.append({"score": score.name, "verdict": verdict, "reason": reason})
    return shifts, tests
