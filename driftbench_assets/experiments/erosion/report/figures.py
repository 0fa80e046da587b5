"""The erosion experiment's figures, but for the map of embeddings."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftbench_assets.experiments.erosion.report.arm_drawing import arm_looks, curves
from driftbench_assets.experiments.erosion.report.compliance_figure import compliance_drawings
from driftbench_assets.experiments.erosion.report.reminder_figure import reminder_figure
from driftbench_assets.experiments.erosion.report.retention_figure import retention_figure
from driftbench_assets.experiments.erosion.report.selection import embedders, on_primary, primary_embedder
from driftbench_assets.experiments.erosion.report.specification_curve import specification_curve
from driftbench_assets.report import drawing as d
from driftbench_assets.report.selection import Tables, cohorts, facts, in_order
from driftbench_assets.report.wording import confidence

MOST_PANELS_WITH_EVERY_EMBEDDER = 12
_MOST_DOTS = 200
_QUESTIONS = {
    "decay": "Change over a chat",
    "flattening": "Change, treatment − control",
    "level": "Last turn, treatment − control",
}
_VERDICTS = {
    "effect": d.Look(d.INK, "o"),
    "no_effect": d.Look(d.MUTED, "s"),
    "inconclusive": d.Look(d.MUTED, "o", filled=False),
    "opposite": d.Look(d.INK, "^", filled=False),
}
_VERDICT_NAMES = {"no_effect": "none beyond the bound", "opposite": "runs the other way"}


def erosion_figures(tables: Tables) -> dict[str, bytes]:
    """PNG and PDF files by name. A figure with no data is left out."""
    drawings = {
        "retention": retention_figure,
        "trajectory": _trajectory,
        "last_turn": _last_turn,
        "small_multiples": _small_multiples,
        "specification_curve": specification_curve,
        "reminders": reminder_figure,
    }
    return d.render(tables, compliance_drawings(tables) | drawings)


def _trajectory(tables: Tables) -> Figure | None:
    rows = tables["erosion_trajectories"]
    groups, names = cohorts(rows), embedders(tables, rows)
    if len(groups) * len(names) > MOST_PANELS_WITH_EVERY_EMBEDDER:
        names = names[:1]
    places = [(cohort, name) for cohort in groups for name in names]
    if not places:
        return None
    note = f"Mean over sessions, with {confidence(tables)} intervals. Each panel has its own scale."
    simulated = "erosion.user" in facts(tables)
    if simulated or any(cohort.recorded for cohort in groups):
        note += "\nLater turns rest on fewer chats, and an interval needs three."
    # An interval from two chats is so wide that it would flatten the rest of the panel.
    enough = (pl.col("temperature").is_not_null() & (not simulated)) | (pl.col("n") > 2)
    rows = rows.with_columns(pl.when(enough).then(pl.col("ci_low", "ci_high")))
    arms = arm_looks(tables)
    columns = len(names) if len(names) > 1 else d.columns_for(len(places))
    title = "Margin toward the institution, by turn"
    figure, axes = d.panels(len(places), min(columns, 4), title, note, d.legend_of(arms, rows["arm"]))
    for ax, (cohort, name) in zip(axes, places, strict=True):
        curves(ax, cohort.rows(rows).filter(embedder=name), "margin", arms)
        ax.set(title=d.cohort_label(cohort), ylabel=f"Margin ({d.label(name, 16)})")
    return figure


def _last_turn(tables: Tables) -> Figure | None:
    means = on_primary(tables, "erosion_results").filter(analysis="arm_final_level").drop_nulls("estimate")
    if means.is_empty():
        return None
    margins, groups, arms = on_primary(tables, "erosion_margins"), cohorts(means), arm_looks(tables)
    most = max(len(cohort.rows(means)) for cohort in groups)
    figure, axes = d.panels(
        len(groups),
        2 if len(groups) <= 8 else 3,
        "Margin at each chat's last turn" if "erosion.user" in facts(tables) else "Margin at the last turn",
        f"One dot per session (up to {_MOST_DOTS}), above the mean and its {confidence(tables)} interval.",
        {},
        height=0.5 + 0.36 * most,
        left=d.width_of(means["arm"]),
    )
    for ax, cohort in zip(axes, groups, strict=True):
        own, scores = cohort.rows(means), cohort.rows(margins)
        last = scores.filter(turn=pl.max("turn").over("arm", "session")).drop_nulls("margin").sort("session")
        names = in_order(own["arm"])
        for place, arm in enumerate(names):
            values = last.filter(arm=arm)["margin"].head(_MOST_DOTS).to_numpy()
            jitter = place - 0.3 + 0.28 * (np.arange(len(values)) * 0.618 % 1)
            ax.plot(values, jitter, linestyle="", markersize=3.5, alpha=0.6, mew=0, **arms[arm].dots)
            d.whiskers(ax, [place + 0.18], own.filter(arm=arm), "estimate", arms[arm], across=True)
        d.name_rows(ax, names)
        ax.set(title=d.cohort_label(cohort), xlabel=f"Margin ({d.label(primary_embedder(tables))})")
    return figure


def _small_multiples(tables: Tables) -> Figure | None:
    rows = (
        tables["erosion_verdicts"]
        .with_columns(
            pl.col("question").replace("decay:observed", "decay"),
            verdict=pl.when("opposite", verdict="inconclusive").then(pl.lit("opposite")).otherwise("verdict"),
        )
        .filter(pl.col("question").is_in(list(_QUESTIONS)), pl.col("verdict") != "not_applicable")
    )
    if rows.is_empty():
        return None
    groups, names = cohorts(rows), embedders(tables, rows)
    questions = [question for question in _QUESTIONS if question in rows["question"]]
    labels = [d.cohort_label(cohort) for cohort in groups]
    place = {(cohort.model, cohort.temperature): index for index, cohort in enumerate(groups)}
    rows = rows.with_columns(place=pl.Series([place[key] for key in rows["model", "temperature"].rows()]))
    figure, axes = d.panels(
        len(names) * len(questions),
        len(questions),
        "The effects, by embedder and model",
        f"With {confidence(tables)} intervals; the band is ± the bound. Embedders have different scales.\n"
        "The change over a chat is that of the control arm, or of the recorded chats.",
        {_VERDICT_NAMES.get(name, name): look for name, look in _VERDICTS.items() if name in rows["verdict"]},
        height=0.35 + 0.17 * len(groups),
        left=d.width_of(labels),
        gutter=0.35,
    )
    for index, ax in enumerate(axes):
        name, question = names[index // len(questions)], questions[index % len(questions)]
        _effects(ax, rows.filter(embedder=name, question=question).sort("place"), rows["bound"][0])
        d.name_rows(ax, labels, shown=question == questions[0])
        ax.set(title=_QUESTIONS[question], xlabel=f"Margin ({d.label(name)})")
    return figure


def _effects(ax: Axes, rows: pl.DataFrame, bound: float) -> None:
    ax.use_sticky_edges = False
    ax.axvspan(-bound, bound, color=d.FAINT, alpha=0.7, linewidth=0)
    ax.axvline(0, color=d.MUTED, linewidth=0.7)
    for verdict, look in _VERDICTS.items():
        if len(own := rows.filter(verdict=verdict)):
            d.whiskers(ax, own["place"].to_numpy(), own, "estimate", look, across=True)
