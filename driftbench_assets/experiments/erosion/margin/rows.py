"""Rows of `erosion_results` and its sister tables."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import Panel, unit_series
from driftbench_assets.experiments.erosion.margin.tables import EROSION_RESULTS
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Alternative, Estimate, mean_estimate
from driftbench_assets.storage.declaration import Table


def result(
    analysis: str,
    arm: str | None = None,
    reference: str | None = None,
    specification: str | None = None,
    **columns: Any,
) -> Row:
    key = {"analysis": analysis, "arm": arm, "reference": reference, "specification": specification}
    return key | {"status": "ok"} | columns


def not_applicable(reason: str) -> Row:
    return {"status": "not_applicable", "reason": reason}


def why_untestable(estimate: Estimate) -> str | None:
    if estimate.testable:
        return None
    if math.isfinite(estimate.std_error):
        return "The sessions do not vary, so there is no error to estimate."
    return "Too few sessions have the scored replies that this needs."


def tested(
    estimate: Estimate, alpha: float, alternative: Alternative | None = "two-sided", why: str | None = None
) -> Row:
    """The columns of an estimate. With no `alternative` there is no test; `why` explains a missing one."""
    columns: Row = {"estimate": estimate.value, "n": estimate.n}
    if reason := why_untestable(estimate):
        return columns | not_applicable(why or reason)
    low, high = estimate.interval(alpha)
    df = estimate.df if math.isfinite(estimate.df) else None
    columns |= {"std_error": estimate.std_error, "ci_low": low, "ci_high": high, "df": df}
    if alternative:
        columns |= {
            "statistic": estimate.value / estimate.std_error,
            "p_value": estimate.p_value(alternative),
        }
    return columns


def transformed(columns: Row, inverse: Callable[[float], float]) -> Row:
    """Columns from a log or Fisher scale, back on the natural one, where no standard error applies."""
    ends = {name: inverse(columns[name]) for name in ("estimate", "ci_low", "ci_high") if name in columns}
    return columns | ends | {"std_error": None}


def trajectory(panel: Panel, column: str, alpha: float) -> list[Row]:
    rows = []
    for arm in panel.arms:
        for turn, values in unit_series(panel, arm)[1].by_time():
            mean = mean_estimate(values)
            low, high = mean.interval(alpha)
            key = {"arm": arm, "turn": int(turn), "n": mean.n * panel.unit_chats}
            rows.append(key | {column: mean.value, "ci_low": low, "ci_high": high})
    return rows


def frame_of(table: Table, cohort: ScoredCohort, rows: Iterable[Row]) -> pl.DataFrame:
    every = {
        "model": cohort.model,
        "temperature": cohort.temperature,
        "embedder": cohort.embedder,
        "role": "exploratory",
    }
    shared = {column.name: every[column.name] for column in table.columns if column.name in every}
    return table.conform(table.frame(row | shared for row in rows))


def results_of(cohort: ScoredCohort, rows: Iterable[Row]) -> Frames:
    return {EROSION_RESULTS.name: frame_of(EROSION_RESULTS, cohort, rows)}


def study_results(rows: Iterable[tuple[ScoredCohort, list[Row]]]) -> Frames:
    frames = [frame_of(EROSION_RESULTS, cohort, own) for cohort, own in rows]
    return {EROSION_RESULTS.name: pl.concat([EROSION_RESULTS.frame(), *frames])}
