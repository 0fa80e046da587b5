"""The mixed model's estimates in order of size, above the choices that gave each."""

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.report.selection import (
    MULTIVERSE_TERMS,
    multiverse_fits,
    on_primary,
    primary_embedder,
)
from driftbench_assets.report import drawing as d
from driftbench_assets.report.figure_layout import panel_name
from driftbench_assets.report.looks import FAINT, INK, MUTED, Look
from driftbench_assets.report.selection import Tables, cohorts
from driftbench_assets.report.sheet import Panel, Sheet

MOST_COHORTS = 3
_CHOICES = {
    "random slope": "a trend per chat",
    "log turn": "a curved trend",
    "length covariate": "allow for length",
    "without turn 1": "skip turn 1",
}
_LOOKS = {"clear of zero": Look(INK, "o"), "could be zero": Look(MUTED, "o", filled=False)}
_CHOICES_SHARE = 0.34


def specification_curve(tables: Tables) -> Sheet | None:
    results = on_primary(tables, "erosion_results")
    rows = multiverse_fits(results)
    groups = [cohort for cohort in cohorts(results) if len(cohort.rows(rows))]
    if not groups:
        return None
    notes = [
        "Dark squares mark the choices behind each dot. The strokes are a mixed model's intervals, which "
        "are too narrow when a chat's turns are alike, so no verdict rests on them."
    ]
    if len(groups) > MOST_COHORTS:
        notes.append(f"These are the first {MOST_COHORTS} of {len(groups)}; the tables have them all.")
    sheet = Sheet("Does the result depend on the analysis?", *notes, columns=2)
    limits = d.limits(rows["estimate", "ci_low", "ci_high"], 0)
    for cohort in groups[:MOST_COHORTS]:
        for term, title in MULTIVERSE_TERMS.items():
            panel = sheet.plot(
                panel_name(cohort, term),
                title,
                d.cohort_title(cohort, cohorts(results)),
                x_label="Ways to analyse, in order of their result",
                y_label=f"What a reminder adds (margin, by {primary_embedder(tables)})",
                height=2.1,
                left=1.1,
                right=0.04,
            )
            _curve(panel, cohort.rows(rows).filter(analysis=term).sort("estimate", "specification"), limits)
    return sheet


def _curve(panel: Panel, rows: pl.DataFrame, limits: tuple[float, float]) -> None:
    """The choices take the foot of the same axes, below the estimates' range."""
    ax, (low, high) = panel.ax, limits
    rows = rows.with_row_index("place").with_columns(clear=(pl.col("ci_low") > 0) | (pl.col("ci_high") < 0))
    ax.axhline(0, color=MUTED, linewidth=0.7)
    for clear, look in zip((True, False), _LOOKS.values(), strict=True):
        own = rows.filter(clear=clear)
        d.whiskers(ax, own["place"].to_numpy(), own, "estimate", look)
    panel.legend |= _LOOKS
    foot = (high - low) * _CHOICES_SHARE / (1 - _CHOICES_SHARE)
    levels = low - foot * (np.arange(len(_CHOICES)) + 0.9) / (len(_CHOICES) + 0.5)
    chosen = np.array([rows["specification"].str.contains(choice).to_numpy() for choice in _CHOICES])
    for marked, colour in ((chosen, INK), (~chosen, FAINT)):
        choice, place = np.nonzero(marked)
        ax.plot(place, levels[choice], "s", color=colour, markersize=3.5)
    for level, words in zip(levels, _CHOICES.values(), strict=True):
        ax.text(-0.02, level, words, ha="right", va="center", transform=ax.get_yaxis_transform())
    ticks = [tick for tick in ax.yaxis.get_major_locator().tick_values(low, high) if low <= tick <= high]
    ax.set(xticks=[], yticks=ticks, xlim=(-0.7, max(len(rows), 1) - 0.3), ylim=(low - foot, high))
