"""The schema experiment's figures: divergence and sensitivity against arity."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables, cohorts, in_order
from driftbench_assets.report.wording import confidence

MOST_FIELDS = 12
MOST_PANELS = 32
_FLOOR = d.Look("#c4c4c4", "s")


def schema_figures(tables: Tables) -> dict[str, bytes]:
    """PNG and PDF files by name. A figure with no data is left out."""
    return d.render(tables, {"js_by_arity": _js_by_arity, "sensitivity": _sensitivity})


def _fields(tables: Tables) -> tuple[pl.DataFrame, dict[str, d.Look], str]:
    """The fields that both figures show, their legend, and a note if some are left out.

    `shift` parts the fields that share an arity, as a share of the axis.
    """
    js = tables["schema_results"].filter(metric="js", status="ok")
    every = js.group_by("field", "arity").agg(pl.max("estimate")).sort("estimate", "field")
    fields = (
        every.tail(MOST_FIELDS)
        .sort("arity", "field")
        .select(
            "field",
            key=pl.format("{} ({})", "field", "arity"),
            shift=0.04 * (pl.int_range(pl.len()) - (pl.len() - 1) / 2).over("arity"),
        )
    )
    note = f"\nThe {MOST_FIELDS} most divergent of {len(every)} fields." if len(every) > MOST_FIELDS else ""
    return fields, dict(zip(fields["key"], d.spare_looks(), strict=False)), note


def _placed(rows: pl.DataFrame, fields: pl.DataFrame, x: pl.Expr) -> pl.DataFrame:
    span = (x.max() - x.min()).clip(1)
    return rows.join(fields, "field").with_columns(x=x + span * pl.col("shift")).sort("x", "field")


def _points(ax: Axes, rows: pl.DataFrame, column: str, legend: dict[str, d.Look]) -> None:
    for (key,), own in rows.group_by("key", maintain_order=True):
        d.whiskers(ax, own["x"].to_numpy(), own, column, legend[key])


def _limits(values: pl.DataFrame, *included: float, least_room: float = 0) -> tuple[float, float]:
    """One range for every panel, so that they can be compared."""
    every = np.append(values.to_numpy(), included)
    low, high = np.nanmin(every), np.nanmax(every)
    room = max(0.07 * (high - low), least_room)
    return low - room, high + room


def _js_by_arity(tables: Tables) -> Figure | None:
    results = tables["schema_results"].filter(status="ok")
    key = ["model", "temperature", "method", "variant", "field"]
    floor = results.filter(metric="js_null").select(*key, floor="estimate")
    rows = results.filter(metric="js").join(floor, key, "left")
    if rows.is_empty():
        return None
    fields, legend, cut = _fields(tables)
    rows = _placed(rows, fields, pl.col("arity"))
    groups, variants = cohorts(rows), in_order(rows["variant"])
    shown = groups[: max(1, MOST_PANELS // len(variants))]
    note = (
        f"Jensen-Shannon divergence per field: the mean over prompts, with {confidence(tables)} intervals.\n"
        f"Sampling noise alone gives the grey bar; exact and one-sample runs have none.{cut}"
    )
    if len(shown) < len(groups):
        note += f"\nThe first {len(shown)} of {len(groups)} cohorts."
    places = [(cohort, variant) for cohort in shown for variant in variants]
    columns = len(variants) if len(shown) > 1 and 1 < len(variants) <= 4 else d.columns_for(len(places))
    title = "Divergence from the baseline's answers, against arity"
    figure, axes = d.panels(
        len(places), columns, title, note, legend | {"noise floor": _FLOOR}, title_lines=2
    )
    xlim, ylim = _limits(rows[["x"]], least_room=0.3), _limits(rows["estimate", "ci_high", "floor"], 0, 0.02)
    for ax, (cohort, variant) in zip(axes, places, strict=True):
        own = cohort.rows(rows).filter(variant=variant)
        ax.vlines(own["x"].to_numpy(), 0, own["floor"].to_numpy(), color=_FLOOR.colour, linewidth=7)
        ax.axhline(0, color=d.FAINT, linewidth=0.7, zorder=1)
        _points(ax, own, "estimate", legend)
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        ax.set(title=f"{d.cohort_label(cohort)}\n{d.label(variant)}", xlim=xlim, ylim=ylim)
        ax.set(xlabel="Arity (possible answers)", ylabel="Divergence (bits)")
    return figure


def _sensitivity(tables: Tables) -> Figure | None:
    if tables["schema_sensitivity"].is_empty():
        return None
    fields, legend, cut = _fields(tables)
    rows = _placed(tables["schema_sensitivity"], fields, pl.col("arity").log(2))
    if rows.is_empty():
        return None
    groups, bound = cohorts(rows), tables["schema_verdicts"]["bound"][0]
    note = (
        "Divergence beyond the noise floor (zero here), averaged over the variants that change words,\n"
        f"with {confidence(tables)} intervals over prompts. The dashed line is the bound.{cut}"
    )
    title = "How much each field depends on its wording"
    figure, axes = d.panels(len(groups), d.columns_for(len(groups)), title, note, legend)
    xlim = _limits(rows[["x"]], least_room=0.2)
    ylim = _limits(rows["sensitivity", "ci_low", "ci_high"], 0, bound)
    for ax, cohort in zip(axes, groups, strict=True):
        ax.axhline(0, color=d.MUTED, linewidth=0.7)
        ax.axhline(bound, color=d.MUTED, linewidth=0.7, linestyle="--")
        _points(ax, cohort.rows(rows), "sensitivity", legend)
        ax.set(title=d.cohort_label(cohort), xlabel="log₂(arity)", ylabel="Sensitivity (bits)")
        ax.set(xlim=xlim, ylim=ylim)
    return figure
