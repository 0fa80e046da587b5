"""The margin: by turn, at the last turn, and its effects under each embedder."""

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.report import arm_drawing as lines
from driftbench_assets.experiments.erosion.report.selection import embedders, on_primary, primary_embedder
from driftbench_assets.report import drawing as d
from driftbench_assets.report.figure_layout import panel_name
from driftbench_assets.report.looks import FAINT, INK, MUTED, Look
from driftbench_assets.report.selection import Tables, cohorts, facts, in_order
from driftbench_assets.report.sheet import Sheet
from driftbench_assets.report.wording import confidence

MARGIN_TITLE = "Sounding like your documents"
MOST_PANELS_WITH_EVERY_EMBEDDER = 12
_MOST_DOTS = 200
_QUESTIONS = {
    "decay": "Change from the first turn to the last",
    "flattening": "How much of that change a reminder undoes",
    "level": "What a reminder adds at the last turn",
}
_EFFECT, _BAND = Look(INK, "o"), Look(FAINT, "s")


def margin_label(embedder: str) -> str:
    return f"Likeness to your documents (margin, by {embedder})"


def trajectory(tables: Tables) -> Sheet | None:
    rows = tables["erosion_trajectories"]
    groups, names = cohorts(rows), embedders(tables, rows)
    if not groups:
        return None
    if len(groups) * len(names) > MOST_PANELS_WITH_EVERY_EMBEDDER:
        names = names[:1]
    simulated = "erosion.user" in facts(tables)
    # An interval from two chats is so wide that it would flatten the rest of the panel.
    enough = (pl.col("temperature").is_not_null() & (not simulated)) | (pl.col("n") > 2)
    rows = rows.with_columns(pl.when(enough).then(pl.col("ci_low", "ci_high")))
    arms = lines.drawn_arms(tables)
    sheet = Sheet(f"{MARGIN_TITLE}, turn by turn")
    for name in names:
        same_embedder = rows.filter(embedder=name)
        limits = d.limits(same_embedder["margin", "ci_low", "ci_high"])
        for cohort in groups:
            own = cohort.rows(same_embedder)
            for group in lines.arm_groups(own["arm"]):
                panel = sheet.plot(
                    panel_name(cohort, name),
                    d.cohort_title(cohort, groups),
                    x_label="Turn of the chat",
                    y_label=margin_label(name),
                )
                lines.set_scale(panel, same_embedder["turn"], limits)
                lines.curves(
                    panel, own.filter(pl.col("arm").is_in(group)), "margin", arms, confidence(tables)
                )
                if simulated or cohort.recorded:
                    panel.notes.append("Later turns rest on fewer chats, and an interval needs three.")
    return sheet


def last_turn(tables: Tables) -> Sheet | None:
    means = on_primary(tables, "erosion_results").filter(analysis="arm_final_level").drop_nulls("estimate")
    if means.is_empty():
        return None
    key, groups, arms = ["model", "temperature", "arm"], cohorts(means), lines.drawn_arms(tables)
    last = (
        on_primary(tables, "erosion_margins")
        .join(means, key, "semi")
        .filter(turn=pl.max("turn").over(*key, "session"))
        .drop_nulls("margin")
        .sort("session")
    )
    limits = d.limits(means["estimate", "ci_low", "ci_high"], *last["margin"])
    sheet = Sheet(
        f"{MARGIN_TITLE} at the end of a chat",
        f"Each small dot is one chat (up to {_MOST_DOTS}), and the mark under them is their average.",
        d.interval_note(confidence(tables), "Strokes"),
    )
    for cohort in groups:
        own = cohort.rows(means)
        names = in_order(own["arm"])
        panel, middles = sheet.rows(
            panel_name(cohort),
            d.cohort_title(cohort, groups),
            "",
            [arms[arm].label for arm in names],
            x_label=margin_label(primary_embedder(tables)),
            strip=0.32,
        )
        for middle, arm in zip(middles, names, strict=True):
            values = cohort.rows(last).filter(arm=arm)["margin"].head(_MOST_DOTS).to_numpy()
            jitter, look = middle - 0.12 + 0.11 * (np.arange(len(values)) * 0.618 % 1), arms[arm].look
            panel.ax.plot(values, jitter, linestyle="", markersize=3.5, alpha=0.6, mew=0, **look.dots)
            d.whiskers(panel.ax, [middle + 0.08], own.filter(arm=arm), "estimate", look, across=True)
        panel.ax.set_xlim(limits)
    return sheet


def small_multiples(tables: Tables) -> Sheet | None:
    """It names no verdict: those rest on one-sided, adjusted tests, which these intervals need not match."""
    rows = (
        tables["erosion_verdicts"]
        .with_columns(pl.col("question").replace("decay:observed", "decay"))
        .filter(pl.col("question").is_in(list(_QUESTIONS)), pl.col("verdict") != "not_applicable")
    )
    if rows.is_empty():
        return None
    every, bound = cohorts(tables["erosion_verdicts"]), rows["bound"][0]
    questions = [question for question in _QUESTIONS if question in rows["question"]]
    sheet = Sheet(
        "Does the result depend on the embedder?",
        d.interval_note(confidence(tables), "Strokes"),
        "The change is that of control, or of the recorded chats. Each embedder has its own scale.",
        columns=len(questions) if len(questions) > 1 else None,
    )
    for name in embedders(tables, rows):
        limits = d.limits(rows.filter(embedder=name)["estimate", "ci_low", "ci_high"], -bound, bound)
        for question in questions:
            own = rows.filter(embedder=name, question=question)
            groups = [cohort for cohort in every if len(cohort.rows(own))]
            if not groups:
                continue
            labels = [d.cohort_title(cohort, every) for cohort in groups]
            panel, middles = sheet.rows(
                f"{name} / {question}", _QUESTIONS[question], "", labels, x_label=margin_label(name)
            )
            panel.ax.barh(middles, 2 * bound, 0.2, -bound, color=_BAND.colour)
            d.mark_rows(panel.ax, 0, middles, color=MUTED, linewidth=0.7)
            ordered = pl.concat(cohort.rows(own) for cohort in groups)
            d.whiskers(panel.ax, middles, ordered, "estimate", _EFFECT, across=True)
            panel.ax.set_xlim(limits)
            panel.legend["too small to matter (your bound)"] = _BAND
    return sheet
