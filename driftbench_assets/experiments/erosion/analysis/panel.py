"""One number per reply, grouped by arm and chat, and the session-level estimates made from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.experiments.erosion.analysis.cohort import Cohort
from driftbench_assets.stats import trend
from driftbench_assets.stats.estimates import Estimate, Floats, difference, mean_estimate
from driftbench_assets.stats.regression import Labels
from driftbench_assets.stats.series import SeriesSet

CONTROL, TREATMENT = "control", "treatment"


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

    @property
    def arms(self) -> list[str]:
        return list(self.chats)

    @property
    def span(self) -> float:
        """Turns from the first to the last: what makes a slope a change over a whole chat."""
        return float(self.turns[-1] - self.turns[0]) if len(self.turns) else 0.0

    def filled(self, column: Floats) -> "Panel":
        """For a panel of row numbers: the same replies, holding `column`'s values."""
        chats = {arm: rows.holding(column[rows.values.astype(int)]) for arm, rows in self.chats.items()}
        return replace(self, chats=chats)


def row_numbers(cohort: Cohort, frame: pl.DataFrame) -> Panel:
    """The panel whose values say which row of `frame` each reply is."""
    turn = frame["turn"].to_numpy().astype(np.float64)
    planned = None if cohort.recorded else cohort.design.turns
    turns = np.union1d(turn, np.arange(1.0, (planned or 0) + 1))
    sessions, rows = {}, {}
    for arm in frame["arm"].unique().sort():
        chosen = np.flatnonzero((frame["arm"] == arm).to_numpy())
        sessions[arm], position = np.unique(frame["session"].gather(chosen).to_numpy(), return_inverse=True)
        order = np.lexsort((turn[chosen], position))
        chosen = chosen[order]
        rows[arm] = SeriesSet(len(sessions[arm]), position[order], turn[chosen], chosen.astype(np.float64))
    return Panel(turns, sessions, rows, cohort.design.paired and not cohort.recorded, cohort.recorded)


def panel_of(cohort: Cohort, column: str | pl.Expr = "margin") -> Panel:
    values = cohort.margins.select(column).to_series().cast(pl.Float64).to_numpy()
    return row_numbers(cohort, cohort.margins).filled(values)


Summary = Callable[[Panel, str], Floats]
"""Gives one number per session of an arm, or NaN."""


def slope(panel: Panel, arm: str) -> Floats:
    return trend.slopes(panel.chats[arm])


def last_turn(panel: Panel, arm: str) -> Floats:
    chats = panel.chats[arm]
    return chats.where(chats.times == panel.turns[-1]).means()


def chat_mean(panel: Panel, arm: str) -> Floats:
    return panel.chats[arm].means()


def chat_change(panel: Panel, arm: str) -> Floats:
    """Slope times the chat's own length, so that the wild slopes of short chats do not dominate."""
    return slope(panel, arm) * panel.chats[arm].spans()


def samples(panel: Panel, arm: str, reference: str, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Two arms' complete sessions (one value or one row each); if paired, matched by session number."""
    keep = [np.isfinite(x) if x.ndim == 1 else np.isfinite(x).all(axis=1) for x in (first, second)]
    first, second = first[keep[0]], second[keep[1]]
    if not panel.paired:
        return first, second
    numbers = panel.sessions[arm][keep[0]], panel.sessions[reference][keep[1]]
    _, left, right = np.intersect1d(*numbers, assume_unique=True, return_indices=True)
    return first[left], second[right]


def estimate_of(panel: Panel, summary: Summary, arm: str, reference: str | None = None) -> Estimate:
    """An arm's mean summary, or its difference from the reference's: Welch, or paired by session."""
    if absent(panel, arm, reference):
        return Estimate()
    if reference is None:
        return mean_estimate(summary(panel, arm))
    first, second = samples(panel, arm, reference, summary(panel, arm), summary(panel, reference))
    if panel.paired:
        return replace(mean_estimate(first - second), n=2 * len(first))
    return difference(mean_estimate(first), mean_estimate(second))


def absent(panel: Panel, *arms: str | None) -> str | None:
    """The reason, if one of the arms is missing."""
    missing = [arm for arm in arms if arm is not None and arm not in panel.chats]
    return f"There is no {' or '.join(missing)} arm." if missing else None


def scope(recorded: bool, paired: bool) -> str:
    if recorded:
        return "observational"
    return "across question orders" if paired else "on this script"


def stacked(panel: Panel, *arms: str) -> tuple[Floats, Floats, Floats, Labels]:
    """Every reply of the arms as flat columns: value, turn, the arm's position, and a number per session."""
    columns, sessions_before = [], 0
    for position, chats in enumerate(panel.chats[arm] for arm in arms):
        in_arm = np.full(len(chats.values), float(position))
        columns.append((chats.values, chats.times, in_arm, chats.series + sessions_before))
        sessions_before += chats.count
    value, turn, in_arm, session = map(np.concatenate, zip(*columns, strict=True))
    return value, turn, in_arm, session
