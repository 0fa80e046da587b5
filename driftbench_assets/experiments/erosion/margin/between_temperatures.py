"""H7: decay (a), the level effect (b) and the spread of replies (c), between temperatures of one model."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.between import cohort_difference, groups
from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import in_sessions, panel_of
from driftbench_assets.experiments.erosion.margin.rows import (
    Row,
    not_applicable,
    result,
    study_results,
    tested,
    transformed,
)
from driftbench_assets.experiments.erosion.margin.verdicts import DECAY, LEVEL, other_decays
from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate, Floats, difference
from driftbench_assets.stats.regression import jackknife
from driftbench_assets.stats.series import ratio

_DECAY, _LEVEL, _SPREAD = (
    "temperature_slope_difference",
    "temperature_level_difference",
    "temperature_sd_ratio",
)


def run(cohorts: Sequence[Cohort]) -> Frames:
    rows: list[tuple[Cohort, list[Row]]] = []
    for group in groups(cohorts, lambda cohort: (cohort.model, cohort.recorded, cohort.embedder)):
        if len(group) < 2:
            why = not_applicable("It needs the same model at two temperatures.")
            rows.append((group[0], [result(name) | why for name in (_DECAY, _LEVEL, _SPREAD)]))
        rows += [(warmer, _compare(warmer, cooler)) for cooler, warmer in combinations(group, 2)]
    return study_results(rows)


def _compare(warmer: Cohort, cooler: Cohort) -> list[Row]:
    first, second, alpha = panel_of(warmer), panel_of(cooler), warmer.design.alpha
    against = f"against temperature {cooler.temperature}"
    shared = [arm for arm in first.arms if arm in second.arms]
    decays = [DECAY, *(question for question in other_decays(first) if question.arm in shared)]
    rows = [
        result(_LEVEL if q is LEVEL else _DECAY, q.arm, q.reference, against)
        | tested(cohort_difference(q, first, second), alpha, why=q.absent(first) or q.absent(second))
        for q in (*decays, LEVEL)
    ]
    why = "It needs three sessions at each temperature whose margins differ."
    for arm in shared:
        spread = tested(difference(_log_sd(warmer, arm), _log_sd(cooler, arm)), alpha, why=why)
        rows.append(result(_SPREAD, arm, None, against) | transformed(spread, math.exp))
    return rows


def _log_sd(cohort: Cohort, arm: str) -> Estimate:
    """The spread between sessions' replies to the same question, with a jackknife over units."""
    scored = cohort.margins.filter(pl.col("arm") == arm, pl.col("margin").is_finite())
    question = scored["script_item"].fill_null(scored["turn"]).to_numpy()
    sessions = scored["session"].to_numpy()
    units = (sessions - 1) // cohort.design.unit_chats
    row, column = (np.unique(key, return_inverse=True)[1] for key in (units, question))
    if not len(row) or row.max() < 2:
        return Estimate()
    margin = scored["margin"].to_numpy()
    centred = margin - (np.bincount(column, margin) / np.bincount(column))[column]
    # One cell for each unit and question that occur together.
    cells, cell = np.unique(np.column_stack([row, column]), axis=0, return_inverse=True)
    unit, asked = cells.T
    own, total = (np.array([np.bincount(key, centred**p) for p in range(3)], float) for key in (cell, column))
    whole = _within_questions(total)
    lost = whole[:, asked] - _within_questions(total[:, asked] - own)
    squares, df = (whole[i].sum() - np.append(0, np.bincount(unit, lost[i])) for i in range(2))
    variances = ratio(squares, df)
    if not (variances > ROUNDING_NOISE).all():
        return Estimate()
    logs = np.log(variances) / 2
    return in_sessions(jackknife(float(logs[0]), logs[1:]), sessions)


def _within_questions(sums: Floats) -> Floats:
    """Each question's squares about its mean and their degrees of freedom, from its sums of 1, x and x²."""
    count, first, second = sums
    return np.array([np.nan_to_num(second - ratio(first**2, count)), np.maximum(count - 1, 0)])
