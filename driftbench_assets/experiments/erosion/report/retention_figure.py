"""Each score on the probes, by depth and arm, above what it is with no context at all."""

from functools import partial

import polars as pl

from driftbench_assets.experiments.erosion.report import arm_drawing as lines
from driftbench_assets.experiments.erosion.report.evidence_pictures import probe_pages
from driftbench_assets.experiments.erosion.report.margin_figures import MARGIN_TITLE, margin_label
from driftbench_assets.experiments.erosion.report.probe_standings import ProbeStanding, probe_standings
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.report import drawing as d
from driftbench_assets.report.figure_layout import panel_name
from driftbench_assets.report.looks import INK, Look
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.sheet import Sheet
from driftbench_assets.report.wording import confidence

_FLOOR = Look(INK)


def retention_drawings(tables: Tables) -> d.Drawings:
    found = probe_standings(tables, every_embedder=True)
    by_place = {(each.cohort, each.name): each for each in found}
    return {
        name: partial(_page, [by_place[place] for place in places], found)
        for name, places in probe_pages(tables).items()
    }


def _y_label(standing: ProbeStanding) -> str:
    if standing.embedder:
        return margin_label(standing.embedder)
    if not standing.is_share:
        return "Average score on the test questions"
    return f"Test replies that {'keep the rule' if standing.is_house_rule else 'pass'}"


def _page(page: list[ProbeStanding], found: list[ProbeStanding], tables: Tables) -> Sheet:
    arms = lines.drawn_arms(tables)
    sheet = Sheet("How much of the context is left")
    for standing in page:
        same_score = pl.concat(each.means for each in found if each.name == standing.name)
        values = same_score["mean", "ci_low", "ci_high"]
        limits = lines.SHARE_LIMITS if standing.is_share else d.limits(values)
        rows = standing.means.filter(pl.col("arm") != FLOOR).drop_nulls("mean")
        for group in lines.arm_groups(rows["arm"]):
            panel = sheet.plot(
                panel_name(standing.cohort, standing.name),
                MARGIN_TITLE if standing.embedder else standing.name,
                d.cohort_title(standing.cohort, (each.cohort for each in found)),
                x_label="Turns of chat before the test question",
                y_label=_y_label(standing),
            )
            lines.set_scale(panel, same_score["turn"], limits, standing.is_share)
            lines.curves(panel, rows.filter(pl.col("arm").is_in(group)), "mean", arms, confidence(tables))
            if standing.floor is not None:
                # On top, as its gaps let a line at the same height show through.
                panel.ax.axhline(standing.floor, zorder=5, **_FLOOR.dashes)
                panel.legend["with no context at all"] = _FLOOR
    return sheet
