"""DriftBench-SE's own tests. They treat turns as independent, so no verdict rests on them."""

import math

import numpy as np

from driftbench_assets.experiments.erosion.margin.panel import (
    CONTROL,
    TREATMENT,
    Panel,
    absent,
    in_sessions,
    stacked,
    unit_series,
)
from driftbench_assets.experiments.erosion.margin.rows import Row, not_applicable, result, tested
from driftbench_assets.stats.mixed_model import FitError, NotIdentifiedError, fit_reml
from driftbench_assets.stats.regression import clustered_least_squares
from driftbench_assets.stats.trend import lag_one_correlation, mann_kendall

_TERMS = (("turn", CONTROL, None), ("arm", TREATMENT, CONTROL), ("turn_arm", TREATMENT, CONTROL))


def mixed_model_rows(panel: Panel, alpha: float) -> list[Row]:
    """margin ~ turn * arm + (1 | session), or margin ~ turn + (1 | session) for control alone.

    Under mirrored orders the random intercept is the pair's.
    """
    missing = [
        result(f"lmm_{term}", arm, reference) | not_applicable(why)
        for term, arm, reference in _TERMS
        if (why := absent(panel, arm, reference))
    ]
    terms = _TERMS[: len(_TERMS) - len(missing)]
    if not terms:
        return missing
    cells = stacked(panel, *(arm for arm in (CONTROL, TREATMENT) if arm in panel.chats))
    scored = np.isfinite(cells[0])
    margin, turn, treated = (column[scored] for column in cells[:3])
    session = cells[3][scored]
    unit = session // panel.unit_chats
    design = np.column_stack([np.ones(len(turn)), turn, treated, turn * treated])[:, : len(terms) + 1]
    rows = []
    try:
        fit = fit_reml(design, design[:, :1], margin, unit)
        columns = [tested(in_sessions(fit[index + 1], session), alpha) for index in range(len(terms))]
    except NotIdentifiedError as error:
        columns = [not_applicable(f"The model cannot be fitted: {error}.")] * len(terms)
    except FitError as error:
        columns = [
            {"status": "failed", "reason": f"The fit failed: {error}. The fallback is clustered_ols_{term}."}
            for term, _, _ in terms
        ]
        fallback = [in_sessions(term, session) for term in clustered_least_squares(design, margin, unit)]
        for index, (term, arm, reference) in enumerate(terms, 1):
            rows.append(result(f"clustered_ols_{term}", arm, reference) | tested(fallback[index], alpha))
    fitted = [result(f"lmm_{t}", arm, ref) | own for (t, arm, ref), own in zip(terms, columns, strict=True)]
    return fitted + missing + rows


def mann_kendall_rows(panel: Panel, arm: str, alpha: float) -> list[Row]:
    """How many sessions decrease, by the plain and the corrected test. Control also gets a row a unit."""
    names = [("" if arm == CONTROL else "arm_") + n for n in ("mann_kendall", "corrected_mann_kendall")]
    if why := absent(panel, arm):
        return [result(f"{name}_decreasing", arm) | not_applicable(why) for name in names]
    (numbers, series), size = unit_series(panel, arm), panel.unit_chats
    labels = [f"session {n}" if size == 1 else f"sessions {n} and {n + 1}" for n in numbers]
    by_pair = "" if size == 1 else " Each mirrored pair's mean is tested, and counts as two sessions."
    rho = lag_one_correlation(series, panel.turns)
    notes = ("Assumes independent turns.", f"Allows for a lag-one correlation of {rho:.2f}.")
    counts, details = [], []
    for name, correlation, note in zip(names, (0.0, rho), notes, strict=True):
        sessions = [
            result(f"{name}_session", arm, None, label, statistic=z, p_value=p, n=size)
            # With no series at all, the split still gives one empty piece.
            for label, values in zip(labels, series.by_series(), strict=False)
            for z, p in [mann_kendall(values, correlation)]
            if not math.isnan(p)
        ]
        count = {"estimate": size * sum(row["p_value"] < alpha for row in sessions), "reason": note + by_pair}
        none = not_applicable("No session has three scored turns whose margins differ.")
        counts.append(
            result(f"{name}_decreasing", arm, n=size * len(sessions)) | (count if sessions else none)
        )
        details += sessions
    return counts + (details if arm == CONTROL else [])
