"""House-rule compliance by turn, and what each reminder arm buys for its tokens."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from driftbench_assets.experiments.erosion.report.arm_drawing import arm_looks, curves
from driftbench_assets.experiments.erosion.report.selection import on_primary, primary_embedder
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables, cohorts, in_order
from driftbench_assets.report.wording import confidence

MOST_PANELS_WITH_EVERY_RULE = 6


def compliance_figure(tables: Tables) -> Figure | None:
    rows = tables["erosion_compliance"].drop_nulls("turn")
    if rows.is_empty():
        return None
    groups, arms = cohorts(rows), arm_looks(tables)
    rules: list[str | None] = [*in_order(rows["rule"].drop_nulls())]
    if len(groups) * len(rules) > MOST_PANELS_WITH_EVERY_RULE:
        rules = [None]
    places = [(cohort, rule) for cohort in groups for rule in rules]
    figure, axes = d.panels(
        len(places),
        len(rules) if len(rules) in (2, 3) else d.columns_for(len(places)),
        "Replies that keep the house rules, by turn",
        f"Share of the checked replies, with {confidence(tables)} Wilson intervals.",
        d.legend_of(arms, rows["arm"]),
    )
    for ax, (cohort, rule) in zip(axes, places, strict=True):
        curves(ax, cohort.rows(rows).filter(pl.col("rule").eq_missing(rule)), "compliance", arms)
        ax.set(title=d.cohort_label(cohort), ylabel=d.label(rule or "Every rule"), ylim=(-0.04, 1.04))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def reminder_figure(tables: Tables) -> Figure | None:
    rows = on_primary(tables, "erosion_reminders").drop_nulls(["tokens", "margin"])
    if rows.is_empty():
        return None
    groups, arms = cohorts(rows), arm_looks(tables)
    figure, axes = d.panels(
        len(groups),
        d.columns_for(len(groups)),
        "Margin against tokens spent",
        f"Mean margin over a whole chat, with {confidence(tables)} intervals.\n"
        "The ring marks the cheapest among treatment and the arms shown to be no worse.",
        d.legend_of(arms, rows["arm"]),
    )
    for ax, cohort in zip(axes, groups, strict=True):
        own = cohort.rows(rows)
        for arm in in_order(own["arm"]):
            point = own.filter(arm=arm)
            d.whiskers(ax, point["tokens"].to_numpy(), point, "margin", arms[arm])
        ring = own.filter("cheapest")["tokens", "margin"].to_numpy().T
        ax.plot(*ring, "o", markersize=13, fillstyle="none", color=d.INK, markeredgewidth=0.8)
        ax.margins(0.1)
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ylabel = f"Margin ({d.label(primary_embedder(tables), 16)})"
        ax.set(title=d.cohort_label(cohort), xlabel="Tokens per session", ylabel=ylabel)
    return figure
