"""What each reminder arm buys for its tokens."""

from driftbench_assets.experiments.erosion.report.arm_drawing import drawn_arms
from driftbench_assets.experiments.erosion.report.margin_figures import margin_label
from driftbench_assets.experiments.erosion.report.selection import on_primary, primary_embedder
from driftbench_assets.report import drawing as d
from driftbench_assets.report.figure_layout import panel_name
from driftbench_assets.report.looks import INK, Look
from driftbench_assets.report.selection import Tables, cohorts
from driftbench_assets.report.sheet import Sheet
from driftbench_assets.report.wording import confidence, whole

_RING = Look(INK, "o", filled=False)


def reminder_figure(tables: Tables) -> Sheet | None:
    rows = on_primary(tables, "erosion_reminders").drop_nulls(["tokens", "margin"])
    if rows.is_empty():
        return None
    groups, arms, limits = cohorts(rows), drawn_arms(tables), d.limits(rows["margin", "ci_low", "ci_high"])
    sheet = Sheet("What reminders buy, and what they cost", d.interval_note(confidence(tables), "Strokes"))
    for cohort in groups:
        own = cohort.rows(rows).sort("tokens", "arm")
        panel, middles = sheet.rows(
            panel_name(cohort),
            d.cohort_title(cohort, groups),
            "Average over a whole chat",
            [f"{arms[arm].label}: {whole(n)} tokens a chat" for arm, n in own["arm", "tokens"].iter_rows()],
            x_label=margin_label(primary_embedder(tables)),
        )
        for middle, point in zip(middles, own.iter_slices(1), strict=True):
            d.whiskers(panel.ax, [middle], point, "margin", arms[point["arm"][0]].look, across=True)
            if point["cheapest"][0]:
                panel.ax.plot(point["margin"][0], middle, markersize=12, mew=0.8, **_RING.dots)
                panel.legend["the cheapest that is as good as a reminder on every turn"] = _RING
        panel.ax.set_xlim(limits)
    return sheet
