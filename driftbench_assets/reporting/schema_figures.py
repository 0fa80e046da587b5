"""The schema experiment's figures."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from driftbench_assets.reporting import drawing as d
from driftbench_assets.reporting.selection import Tables, cohorts, in_order
from driftbench_assets.reporting.wording import confidence

MOST_FIELDS = 15
_FLOOR = d.Look("#c8c8c8", "s")


def schema_figures(tables: Tables) -> dict[str, bytes]:
    """PNG and PDF files by name. A figure with no data is left out."""
    return d.render(tables, {"js_by_arity": _js_by_arity, "sensitivity": _sensitivity})


def _js_by_arity(tables: Tables) -> Figure | None:
    results = tables["schema_results"].filter(status="ok")
    key = ["model", "temperature", "method", "variant", "field"]
    floor = results.filter(metric="js_null").select(*key, floor="estimate")
    rows = results.filter(metric="js").join(floor, key, "left")
    if rows.is_empty():
        return None
    note = (
        f"Mean over prompts, with {confidence(tables)} intervals. Fields are in order of arity (in brackets).\n"
        "Sampling noise alone gives the grey bar; an exact run has none."
    )
    by_size = rows.group_by("field", "arity").agg(pl.max("estimate")).sort("estimate", "field")
    if len(by_size) > MOST_FIELDS:
        note += f" The {MOST_FIELDS} most divergent of {len(by_size)} fields."
    fields = by_size.tail(MOST_FIELDS).sort("arity", "field").with_row_index("place")
    rows = rows.join(fields["field", "place"], "field").sort("place")
    labels = [f"{d.label(field)} ({arity})" for field, arity in fields["field", "arity"].rows()]
    groups, variants = cohorts(rows), d.looks(tables["schema_results"]["variant"].unique())
    shown = d.legend_of(variants, rows["variant"])
    columns = d.columns_for(len(groups))
    figure, axes = d.panels(
        len(groups),
        columns,
        "Divergence from the baseline's answers, by arity",
        note,
        shown | {"noise floor": _FLOOR},
        height=0.4 + len(labels) * (0.1 + 0.11 * len(shown)),
        left=d.width_of(labels),
        gutter=0.35,
    )
    step = 0.8 / len(shown)
    highest = max(np.nanmax(rows["estimate", "ci_high", "floor"].to_numpy()), 0.02)
    for index, (ax, cohort) in enumerate(zip(axes, groups, strict=True)):
        for offset, (variant, look) in enumerate(shown.items()):
            own = cohort.rows(rows).filter(variant=variant)
            at = own["place"].to_numpy() - 0.4 + step * (offset + 0.5)
            ax.hlines(at, 0, own["floor"].to_numpy(), color=_FLOOR.colour, linewidth=6.5)
            d.whiskers(ax, at, own, "estimate", look, across=True)
        ax.hlines(np.arange(1, len(labels)) - 0.5, -1, 2, color=d.FAINT, linewidth=0.6)
        d.name_rows(ax, labels, shown=index % columns == 0)
        ax.set(title=d.cohort_label(cohort), xlabel="Jensen-Shannon divergence (bits)")
        ax.set_xlim(-0.025 * highest, 1.05 * highest)
    return figure


def _sensitivity(tables: Tables) -> Figure | None:
    rows = tables["schema_sensitivity"].filter(pl.col("rank") <= MOST_FIELDS).sort("rank")
    if rows.is_empty():
        return None
    verdicts = tables["schema_verdicts"].filter(pl.col("variant") != "reordered").drop_nulls("estimate")
    groups, variants = cohorts(rows), d.looks(tables["schema_results"]["variant"].unique())
    mean, bound = d.Look(d.INK, "D"), verdicts["bound"][0]
    note = (
        f"Divergence beyond the noise floor (zero here), over the variants that change words.\n"
        f"The mean has a {confidence(tables)} interval over prompts; the dashed line is the bound."
    )
    if len(rows) < len(tables["schema_sensitivity"]):
        note += f" The top {MOST_FIELDS} fields."
    figure, axes = d.panels(
        len(groups),
        2 if len(groups) <= 8 else 3,
        "Which fields depend most on their wording",
        note,
        {"mean": mean} | d.legend_of(variants, verdicts["variant"]),
        height=0.5 + 0.3 * rows["rank"].n_unique(),
        left=d.width_of(map(d.label, rows["field"])),
    )
    for ax, cohort in zip(axes, groups, strict=True):
        own = cohort.rows(rows).with_row_index("place")
        ax.axvline(0, color=d.MUTED, linewidth=0.7)
        ax.axvline(bound, color=d.MUTED, linewidth=0.7, linestyle="--")
        d.whiskers(ax, own["place"].to_numpy() + 0.12, own, "sensitivity", mean, across=True)
        parts = cohort.rows(verdicts).join(own["field", "place"], "field").sort("place")
        for variant in in_order(parts["variant"]):
            value, place = parts.filter(variant=variant)["estimate", "place"].to_numpy().T
            ax.plot(value, place - 0.18, linestyle="", markersize=4, alpha=0.85, **variants[variant].dots)
        d.name_rows(ax, [d.label(field) for field in own["field"]])
        ax.set(title=d.cohort_label(cohort), xlabel="Divergence beyond noise (bits)")
    return figure
