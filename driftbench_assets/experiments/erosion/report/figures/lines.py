"""How an arm looks, and its line through a chat."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib.ticker import FixedLocator, MaxNLocator

from driftbench_assets.experiments.erosion.report.selection import described
from driftbench_assets.experiments.erosion.sources.turns import turn_statuses
from driftbench_assets.report.drawing import interval_note
from driftbench_assets.report.selection import Tables, in_order
from driftbench_assets.report.sheet import Look, PlotArea, as_shares, spare_looks

MOST_LINES = 4
FEWEST_CHATS = 5
SHARE_LIMITS = (-0.07, 1.07)
NUDGED = "Lines that would cover one another are drawn slightly apart."
_LINE_GAP_INCHES = 0.032
_MOST_TURNS_WITH_WHISKERS = 8
# Okabe and Ito's colours, which no spare look has.
_FIXED = {
    "control": Look("#D55E00", "o"),
    "treatment": Look("#0072B2", "s"),
    "control_filler": Look("#E69F00", "^"),
    "amnesiac_control": Look("#CC79A7", "v"),
    "system": Look("#009E73", "*"),
    "no_context": Look("#777777", "X"),
    "observed": Look("#000000", "P"),
}


@dataclass(frozen=True)
class DrawnArm:
    label: str
    look: Look


def drawn_arms(tables: Tables) -> dict[str, DrawnArm]:
    """From the arms of the whole study, so that every figure agrees."""
    spare, names = spare_looks(), {"observed": "recorded chats", "replayed": "on the recorded chats"}
    return {
        arm: DrawnArm(names.get(arm) or described(tables, arm), _FIXED.get(arm) or next(spare))
        for arm in [*in_order(turn_statuses(tables)["arm"].unique()), "replayed"]
    }


def arm_groups(arms: Iterable[str]) -> list[list[str]]:
    """The arms of each panel, few enough to be told apart. The first arm is in all, to compare with."""
    names = in_order(arms)
    if len(names) <= MOST_LINES:
        return [names]
    parts = np.array_split(names[1:], math.ceil((len(names) - 1) / (MOST_LINES - 1)))
    return [[names[0], *part.tolist()] for part in parts]


def apart(values: Iterable[float], gap: float) -> list[float]:
    """The nearest values that keep their order and are `gap` apart. Of equals, the first ends on top."""
    given = list(values)
    order = sorted(range(len(given)), key=lambda index: (given[index], -index))
    # Less its rank's share of the gaps, each value must not fall: pool the neighbours that do.
    pools: list[list[float]] = []
    for rank, index in enumerate(order):
        pools.append([given[index] - rank * gap])
        while len(pools) > 1 and np.mean(pools[-2]) > np.mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    levels = [float(np.mean(pool)) for pool in pools for _ in pool]
    moved = {index: levels[rank] + rank * gap for rank, index in enumerate(order)}
    return [moved[index] for index in range(len(given))]


def set_scale(
    panel: PlotArea, turns: pl.Series, y_limits: tuple[float, float], is_share: bool = False
) -> None:
    """`turns` are those of every panel that shares the scale. It begins with the chat, whatever they are."""
    ax, known = panel.ax, sorted({*turns, min([1, *turns])})
    room = max(0.04 * (known[-1] - known[0]), 0 if len(known) > 1 else 1)
    if len(known) <= _MOST_TURNS_WITH_WHISKERS:
        room *= 2
    ax.set(xlim=(known[0] - room, known[-1] + room), ylim=y_limits)
    if len(known) <= 6 and min(np.diff(known), default=np.inf) >= 0.08 * known[-1]:
        ax.xaxis.set_major_locator(FixedLocator(known))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if is_share:
        as_shares(ax.yaxis)


def curves(
    panel: PlotArea, rows: pl.DataFrame, column: str, arms: Mapping[str, DrawnArm], level: str
) -> None:
    """Each arm's `column` by turn, with its interval at `level`. The panel's scale must have been set."""
    ax, names = panel.ax, in_order(rows["arm"])
    few = rows["turn"].n_unique() <= _MOST_TURNS_WITH_WHISKERS
    gap = _LINE_GAP_INCHES * np.ptp(ax.get_ylim()) / panel.height
    step = 0.05 * np.ptp(ax.get_xlim()) / panel.plot_width * few
    panel.notes.append(interval_note(level, "Upright strokes" if few else "Shaded bands"))
    placed = _parted(rows, column, names, gap)
    for place, arm in enumerate(names):
        own, look = rows.filter(arm=arm).sort("turn"), arms[arm].look
        low, high = own["ci_low"].to_numpy(), own["ci_high"].to_numpy()
        at = own["turn"].to_numpy() + (place - (len(names) - 1) / 2) * step
        if few or len(own) == 1:
            ax.vlines(at, low, high, color=look.colour, linewidth=1.1, alpha=0.6)
        else:
            ax.fill_between(at, low, high, color=look.colour, alpha=min(0.15, 0.36 / len(names)), linewidth=0)
        # The arms take turns to have a marker, so that no marker covers a neighbouring line's.
        every = 1 if few else max(len(names), 1 + len(own) // 20)
        values = [placed.get((arm, turn), np.nan) for turn in own["turn"]]
        marked = (place % every if len(own) > every else 0, every)
        ax.plot(at, values, linewidth=1.3, markersize=4 if few else 3.3, markevery=marked, **look.dots)
        if names != ["observed"]:
            panel.legend[arms[arm].label] = look
    given = rows.drop_nulls(column).select("arm", "turn", column).iter_rows()
    if any(abs(placed[arm, turn] - value) > gap / 100 for arm, turn, value in given):
        panel.notes.append(NUDGED)


def _parted(rows: pl.DataFrame, column: str, names: list[str], gap: float) -> dict[tuple[str, int], float]:
    """Where to draw each arm at each turn."""
    placed: dict[tuple[str, int], float] = {}
    ordered = rows.drop_nulls(column).sort(pl.col("arm").cast(pl.Enum(names)))
    for turn, arms, values in ordered.group_by("turn").agg("arm", column).iter_rows():
        placed |= {(arm, turn): value for arm, value in zip(arms, apart(values, gap), strict=True)}
    return placed
