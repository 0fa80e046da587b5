"""Each rule and scorer by turn, the worst first, on as many pages as that takes."""

from collections.abc import Callable, Mapping
from functools import partial

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from driftbench_assets.experiments.erosion.report.arm_drawing import arm_looks, curves
from driftbench_assets.experiments.erosion.report.standings import Standing, own_rows, pages, standings
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.wording import confidence

FEWEST_CHATS = 5
_FADED_STRETCH = 1.5


def compliance_drawings(tables: Tables) -> dict[str, Callable[[Tables], Figure | None]]:
    return {name: partial(_page, own) for name, own in pages(standings(tables)).items()}


def _page(found: list[Standing], tables: Tables) -> Figure:
    means, looks = own_rows(tables, "erosion_score_means").drop_nulls(["turn", "mean"]), arm_looks(tables)
    arms = pl.Series([arm.name for standing in found for arm in standing.arms])
    one_cohort = len({standing.cohort for standing in found}) == 1
    note = f"{d.cohort_label(found[0].cohort)}. " * one_cohort
    note += f"Turns where it applies, with {confidence(tables)} intervals."
    note += f"\nA curve fades, and then stops, where fewer than {FEWEST_CHATS} chats remain."
    if any(arm.falls for standing in found for arm in standing.arms):
        note += " A dashed line marks where a fall is best split."
    columns = d.columns_for(len(found))
    figure, axes = d.panels(
        len(found),
        columns,
        "Rules kept, by turn" if all(standing.is_share for standing in found) else "Scores by turn",
        note,
        d.legend_of(looks, arms) if set(arms) != {"observed"} else {},
        title_lines=1 if one_cohort else 2,
    )
    for ax, standing in zip(axes, found, strict=True):
        _panel(ax, standing, standing.cohort.rows(means).filter(score=standing.name), looks)
        name = d.label(standing.name, 70 if len(found) == 1 else 38 if columns == 2 else 30)
        ax.set_title(name if one_cohort else f"{name}\n{d.cohort_label(standing.cohort)}")
    return figure


def _panel(ax: Axes, standing: Standing, rows: pl.DataFrame, looks: Mapping[str, d.Look]) -> None:
    if rows.is_empty():
        text = "Never applied, or not checked" if standing.worst.mean is None else "No means by turn"
        ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    # A study with fewer chats than that in all is drawn in full.
    fewest = min(FEWEST_CHATS, *(arm.counts["chats"] for arm in standing.arms))
    solid = pl.col("n") >= fewest
    splits = {
        arm.name: arm.decay["split_turn"]
        for arm in standing.arms
        if arm.decay and arm.falls and arm.decay["split_turn"]
    }
    if well_attended := rows.filter(solid)["turn"].to_list():
        rows = rows.filter(pl.col("turn") <= _FADED_STRETCH * max(*well_attended, *splits.values(), 1))
    curves(ax, rows.with_columns(pl.when(solid).then(pl.col("mean", "ci_low", "ci_high"))), "mean", looks)
    for (arm,), own in rows.filter(~solid).sort("arm", "turn").group_by("arm", maintain_order=True):
        ax.plot(*own["turn", "mean"].to_numpy().T, linestyle="", markersize=3, alpha=0.25, **looks[arm].dots)
    for place, turn in enumerate(sorted(set(splits.values()))):
        colour = looks[next(arm for arm, own_turn in splits.items() if own_turn == turn)].colour
        ax.axvline(turn - 0.5, color=colour, linewidth=0.8, linestyle="--")
        at = (turn - 0.5, 0.03 + 0.08 * place)
        ax.text(*at, f"turn {turn} ", ha="right", size=7.5, color=colour, transform=ax.get_xaxis_transform())
    basis = {"corrected": " (corrected)", "judge": " (judge)"}.get(standing.worst.pooled["basis"], "")
    ax.set_ylabel(("Kept" if standing.is_share else "Mean score") + basis)
    if standing.is_share:
        ax.set_ylim(-0.04, 1.04)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
