"""The mixed model's estimates in order of size, above the choices that gave each."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftbench_assets.experiments.erosion.report.selection import (
    MULTIVERSE_TERMS,
    multiverse_fits,
    on_primary,
    primary_embedder,
)
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables, cohorts
from driftbench_assets.report.wording import confidence

MOST_COHORTS = 3
_CHOICES = ("random slope", "log turn", "length covariate", "without turn 1")
_LOOKS = {"interval excludes zero": d.Look(d.INK, "o"), "includes zero": d.Look(d.MUTED, "o", filled=False)}
_CHOICES_SHARE = 0.3


def specification_curve(tables: Tables) -> Figure | None:
    results = on_primary(tables, "erosion_results")
    rows = multiverse_fits(results)
    groups = [cohort for cohort in cohorts(results) if len(cohort.rows(rows))]
    if not groups:
        return None
    note = (
        f"Treatment − control in the mixed model, on {d.label(primary_embedder(tables))}, with "
        f"{confidence(tables)} intervals.\n"
        "Unmarked choices: random intercept, linear turn, no covariate, with turn 1."
    )
    if len(groups) > MOST_COHORTS:
        note += f"\nThe first {MOST_COHORTS} of {len(groups)} cohorts; the report's tables have them all."
    places = [(cohort, term) for cohort in groups[:MOST_COHORTS] for term in MULTIVERSE_TERMS]
    figure, axes = d.panels(
        len(places), 2, "Specification curve", note, _LOOKS, height=2.1, left=1.25, gutter=0.9
    )
    for index, (ax, (cohort, term)) in enumerate(zip(axes, places, strict=True)):
        own = cohort.rows(rows).filter(analysis=term).sort("estimate", "specification")
        _curve(figure, ax, own, named=index % 2 == 0)
        ax.set(title=d.cohort_label(cohort), ylabel=MULTIVERSE_TERMS[term])
    return figure


def _curve(figure: Figure, ax: Axes, rows: pl.DataFrame, named: bool) -> None:
    x, y, width, height = ax.get_position().bounds
    ax.set_position((x, y + height * _CHOICES_SHARE, width, height * (1 - _CHOICES_SHARE)))
    below = figure.add_axes((x, y, width, height * _CHOICES_SHARE), frameon=False)
    rows = rows.with_row_index("place").with_columns(clear=(pl.col("ci_low") > 0) | (pl.col("ci_high") < 0))
    ax.axhline(0, color=d.MUTED, linewidth=0.7)
    for clear, look in zip((True, False), _LOOKS.values(), strict=True):
        own = rows.filter(clear=clear)
        d.whiskers(ax, own["place"].to_numpy(), own, "estimate", look)
    chosen = np.array([rows["specification"].str.contains(choice).to_numpy() for choice in _CHOICES])
    for marked, colour in ((chosen, d.INK), (~chosen, d.FAINT)):
        below.plot(*np.nonzero(marked)[::-1], "s", color=colour, markersize=3.5)
    d.name_rows(below, _CHOICES, shown=named)
    below.set_xlabel("Specifications, by estimate")
    for part in (ax, below):
        part.set(xticks=[], xlim=(-0.7, len(rows) - 0.3))
