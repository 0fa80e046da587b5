"""What each reminder arm buys for its tokens."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from driftbench_assets.experiments.erosion.report.arm_drawing import arm_looks
from driftbench_assets.experiments.erosion.report.selection import on_primary, primary_embedder
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables, cohorts, in_order
from driftbench_assets.report.wording import confidence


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
