"""How an arm looks, and its curve over the turns."""

from collections.abc import Mapping

import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from driftbench_assets.report.drawing import FAINT, Look, spare_looks, whiskers
from driftbench_assets.report.selection import Tables, in_order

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


def arm_looks(tables: Tables) -> dict[str, Look]:
    """From the arms of the whole study, so that every figure agrees."""
    spare = spare_looks()
    return {arm: _FIXED.get(arm) or next(spare) for arm in in_order(tables["erosion_turns"]["arm"].unique())}


def curves(ax: Axes, rows: pl.DataFrame, column: str, arms: Mapping[str, Look]) -> None:
    """Each arm's `column` by turn, in a band for its interval."""
    names = in_order(rows["arm"])
    for arm in names:
        own, look = rows.filter(arm=arm).sort("turn"), arms[arm]
        turn, value, low, high = (own[name].to_numpy() for name in ("turn", column, "ci_low", "ci_high"))
        if len(own) == 1:
            whiskers(ax, turn, own, column, look)
        ax.fill_between(turn, low, high, color=look.colour, alpha=min(0.15, 0.5 / len(names)), linewidth=0)
        ax.plot(turn, value, linewidth=1.2, markersize=3, markevery=1 + len(own) // 30, **look.dots)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color=FAINT, linewidth=0.6)
    ax.set_axisbelow(True)
    ax.set_xlabel("Turn")
