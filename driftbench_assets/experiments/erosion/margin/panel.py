"""One number per reply, grouped by arm and chat, and the estimates made from them.

Errors come from independent units: sessions, or mirrored pairs of them. Every `n` counts sessions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.experiments.erosion.cells import CONTROL, TREATMENT
from driftbench_assets.experiments.erosion.margin.catalogue import CONFIRMATORY_FAMILY, ScoredCohort
from driftbench_assets.experiments.erosion.verdicts.verdict import Question
from driftbench_assets.stats.estimates import Estimate, Floats, difference, mean_estimate
from driftbench_assets.stats.regression import GroupNumbers
from driftbench_assets.stats.series import SeriesSet, slopes, slopes_pooled, slopes_within

DECAY = Question("decay", CONTROL)
FLATTENING = Question("flattening", TREATMENT, CONTROL)
LEVEL = Question("level", TREATMENT, CONTROL)
FAMILY = (DECAY, FLATTENING, LEVEL)
LOG_LENGTH = pl.col("reply_words").cast(pl.Float64).log1p()


@dataclass(frozen=True)
class Panel:
    turns: Floats
    """Every turn that occurs or was planned, ascending."""
    sessions: Mapping[str, NDArray[Any]]
    """Per arm, the sessions, ascending. A summary gives its numbers in this order."""
    chats: Mapping[str, SeriesSet]
    """Per arm, one series for each session: its replies' turns and values, with NaN for no value."""
    paired: bool
    recorded: bool = False
    unit_chats: int = 1
    """2 under mirrored orders, where sessions are numbered from 1."""
    simulated: bool = False
    added_arms: frozenset[str] = frozenset()

    @property
    def arms(self) -> list[str]:
        return list(self.chats)

    @property
    def span(self) -> float:
        """Turns from the first to the last: what makes a slope a change over a whole chat."""
        return float(self.turns[-1] - self.turns[0]) if len(self.turns) else 0.0

    def span_of(self, *arms: str | None) -> float:
        """As `span`. Where a simulated user ended the chats, the mean of those that have a slope."""
        if not self.simulated:
            return self.span
        spans = [span for arm in self.chats if arm in arms for span in self.chats[arm].spans() if span > 0]
        return float(np.mean(spans)) if spans else 0.0

    def summary(self, question: Question) -> "ChatStatistic":
        """What the question takes of each chat."""
        if question.kind == "level":
            return last_turn
        return chat_change if self.recorded else slope

    def estimate(self, question: Question) -> Estimate:
        return estimate_of(self, self.summary(question), question.arm, question.reference)

    def over_chat(self, question: Question) -> Estimate:
        """The estimate in margin units over a whole chat, which are the units of the bound."""
        return self.estimate(question).scaled(
            self.span_of(*question.arms) if self.summary(question) is slope else 1
        )

    def lacks(self, question: Question) -> str | None:
        """The reason, if one of its arms is missing."""
        return absent(self, *question.arms)

    def analysis(self, question: Question) -> str:
        """Its name in `erosion_results`."""
        if question in FAMILY:
            return CONFIRMATORY_FAMILY[FAMILY.index(question)]
        if question.kind == "decay":
            return "chat_change" if self.recorded else "arm_slope"
        return "contrast_final_level" if question.kind == "level" else "contrast_slope"

    def filled(self, column: Floats) -> "Panel":
        """For a panel of row numbers: the same replies, holding `column`'s values."""
        chats = {arm: rows.holding(column[rows.values.astype(int)]) for arm, rows in self.chats.items()}
        return replace(self, chats=chats)


def row_numbers(cohort: ScoredCohort, frame: pl.DataFrame) -> Panel:
    """The panel whose values say which row of `frame` each reply is."""
    turn = frame["turn"].to_numpy().astype(np.float64)
    planned = None if cohort.recorded or cohort.simulated else cohort.turns
    turns = np.union1d(turn, np.arange(1.0, (planned or 0) + 1))
    sessions, rows = {}, {}
    for arm in frame["arm"].unique().sort():
        chosen = np.flatnonzero((frame["arm"] == arm).to_numpy())
        sessions[arm], position = np.unique(frame["session"].gather(chosen).to_numpy(), return_inverse=True)
        order = np.lexsort((turn[chosen], position))
        chosen = chosen[order]
        rows[arm] = SeriesSet(len(sessions[arm]), position[order], turn[chosen], chosen.astype(np.float64))
    paired, unit_chats = (False, 1) if cohort.recorded else (cohort.design.paired, cohort.design.unit_chats)
    return Panel(
        turns, sessions, rows, paired, cohort.recorded, unit_chats, cohort.simulated, cohort.added_arms
    )


def panel_of(cohort: ScoredCohort, column: str | pl.Expr = "margin") -> Panel:
    values = cohort.margins.select(column).to_series().cast(pl.Float64).to_numpy()
    return row_numbers(cohort, cohort.margins).filled(values)


ChatStatistic = Callable[[Panel, str], Floats]
"""Gives one number per session of an arm, or NaN."""


def slope(panel: Panel, arm: str) -> Floats:
    """With a simulated user, the mean is that of `chat_change` over the arm's mean span.

    So arms are contrasted turn for turn, and one whose chats end sooner is not flatter for that.
    """
    return (slopes_within if panel.simulated else slopes)(panel.chats[arm])


def pooled_slope(panel: Panel, arm: str) -> Floats:
    return slopes_pooled(panel.chats[arm])


def last_turn(panel: Panel, arm: str) -> Floats:
    chats = panel.chats[arm]
    if panel.simulated:  # Each chat has its own.
        return chats.where(np.diff(chats.series, append=-1) != 0).means()
    return chats.where(chats.times == panel.turns[-1]).means()


def chat_mean(panel: Panel, arm: str) -> Floats:
    return panel.chats[arm].means()


def chat_change(panel: Panel, arm: str) -> Floats:
    """Slope times the chat's own length, so that the wild slopes of short chats do not dominate."""
    return slopes(panel.chats[arm]) * panel.chats[arm].spans()


def units(panel: Panel, arm: str, values: Floats) -> tuple[NDArray[Any], Floats]:
    """The number and mean of each complete unit, from one value or one row for each session.

    Half of a mirrored pair is left out, since nothing cancels its topics.
    """
    keep = np.isfinite(values) if values.ndim == 1 else np.isfinite(values).all(axis=1)
    sessions, values = panel.sessions[arm][keep], values[keep]
    if panel.unit_chats == 1:
        return sessions, values
    first = np.flatnonzero(np.diff((sessions - 1) // 2) == 0)
    return sessions[first], (values[first] + values[first + 1]) / 2


def unit_series(panel: Panel, arm: str) -> tuple[NDArray[Any], SeriesSet]:
    """Each unit's number and series: a mirrored pair's mean, at the turns where both have a value."""
    chats = panel.chats[arm]
    if panel.unit_chats == 1:
        return panel.sessions[arm], chats
    seen = chats.present()
    places = np.column_stack([(panel.sessions[arm][seen.series] - 1) // 2, seen.times])
    cells, cell, sizes = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    means, (pair, turn) = np.bincount(cell, seen.values)[sizes == 2] / 2, cells[sizes == 2].T
    pairs, series = np.unique(pair.astype(np.int64), return_inverse=True)
    return 2 * pairs + 1, SeriesSet(len(pairs), series, turn, means)


def session_labels(panel: Panel, arm: str) -> GroupNumbers:
    """Each reply's session, numbered so that `// unit_chats` gives its unit."""
    series = panel.chats[arm].series
    return series if panel.unit_chats == 1 else panel.sessions[arm][series].astype(np.int64) - 1


def in_sessions(estimate: Estimate, sessions: NDArray[Any]) -> Estimate:
    """For a fit that was clustered by unit: `n` counts the sessions of its replies."""
    return replace(estimate, n=len(np.unique(sessions))) if estimate.n else estimate


def samples(panel: Panel, arm: str, reference: str, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Two arms' complete units, from one value or row for each session; if paired, matched by number."""
    (own, first), (other, second) = units(panel, arm, first), units(panel, reference, second)
    if not panel.paired:
        return first, second
    _, left, right = np.intersect1d(own, other, assume_unique=True, return_indices=True)
    return first[left], second[right]


def estimate_of(panel: Panel, summary: ChatStatistic, arm: str, reference: str | None = None) -> Estimate:
    """An arm's mean summary, or its difference from the reference's: Welch, or paired by number."""
    if absent(panel, arm, reference):
        return Estimate()
    if reference is None:
        mean = mean_estimate(units(panel, arm, summary(panel, arm))[1])
        return replace(mean, n=mean.n * panel.unit_chats)
    first, second = samples(panel, arm, reference, summary(panel, arm), summary(panel, reference))
    gap = mean_estimate(first - second) if panel.paired else difference(*map(mean_estimate, (first, second)))
    return replace(gap, n=(len(first) + len(second)) * panel.unit_chats)


def absent(panel: Panel, *arms: str | None) -> str | None:
    """The reason, if one of the arms is missing."""
    missing = [arm for arm in arms if arm is not None and arm not in panel.chats]
    return f"There is no {' or '.join(missing)} arm." if missing else None


def stacked(panel: Panel, *arms: str) -> tuple[Floats, Floats, Floats, GroupNumbers]:
    """Every reply of the arms as flat columns: value, turn, the arm's position, and the session's label."""
    columns, sessions_before = [], 0
    for position, arm in enumerate(arms):
        chats, labels = panel.chats[arm], session_labels(panel, arm)
        in_arm = np.full(len(chats.values), float(position))
        columns.append((chats.values, chats.times, in_arm, labels + sessions_before))
        sessions_before += (int(labels.max(initial=0)) // panel.unit_chats + 1) * panel.unit_chats
    value, turn, in_arm, session = map(np.concatenate, zip(*columns, strict=True))
    return value, turn, in_arm, session
