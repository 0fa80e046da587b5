"""What is left of the context's effect, by depth and arm."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from driftbench_assets.experiments.erosion.report.arm_drawing import arm_looks
from driftbench_assets.experiments.erosion.report.probe_standings import probe_standings
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables, in_order
from driftbench_assets.report.wording import confidence

_MOST_PANELS = 24
_LOWEST, _HIGHEST = -0.5, 2.0


def retention_figure(tables: Tables) -> Figure | None:
    found = [each for each in probe_standings(tables) if each.retention["retention"].is_not_null().any()]
    if not found:
        return None
    rows = pl.concat(each.retention for each in found).drop_nulls("retention")
    looks, one_cohort = arm_looks(tables), len({each.cohort for each in found}) == 1
    note = f"{d.cohort_label(found[0].cohort)}. " * one_cohort
    note += f"100% is the start of a chat, and 0% is no context at all. With {confidence(tables)} intervals."
    if len(found) > _MOST_PANELS:
        note += f"\nThe first {_MOST_PANELS} of {len(found)} scores; the table erosion_retention has all."
    found = found[:_MOST_PANELS]
    figure, axes = d.panels(
        len(found),
        d.columns_for(len(found)),
        "How much of the context's effect is left",
        note,
        d.legend_of(looks, rows["arm"]),
        title_lines=1 if one_cohort else 2,
    )
    ends = [
        0,
        1,
        *(v for name in ("ci_low", "ci_high") for v in rows[name].drop_nulls().clip(_LOWEST, _HIGHEST)),
    ]
    ends += rows["retention"].to_list()
    for ax, standing in zip(axes, found, strict=True):
        own = standing.retention.drop_nulls("retention").sort("depth")
        arms, deepest = in_order(own["arm"]), max(own["depth"], default=0)
        for place, arm in enumerate(arms):
            line = own.filter(arm=arm)
            # Side by side, so that no interval hides another.
            at = line["depth"].to_numpy() + (place - (len(arms) - 1) / 2) * 0.025 * deepest
            ax.plot(at, line["retention"].to_numpy(), color=looks[arm].colour, linewidth=1.2)
            d.whiskers(ax, at, line, "retention", looks[arm])
        for level in (0, 1):
            ax.axhline(level, color=d.MUTED, linewidth=0.6, linestyle=":")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        name = d.label(standing.name, 34)
        title = name if one_cohort else f"{name}\n{d.cohort_label(standing.cohort)}"
        ax.set(title=title, xlabel="Turns before the probe", ylabel="Retention")
        ax.set(ylim=(min(ends) - 0.05, max(ends) + 0.05), xticks=own["depth"].unique().to_list())
    return figure
