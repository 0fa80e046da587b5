"""DriftBench-SE's own tests. They treat turns as independent, so no verdict rests on them."""

import math
from itertools import product

import numpy as np

from driftbench_assets.experiments.erosion.cells import CONTROL, TREATMENT
from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import (
    LOG_LENGTH,
    Panel,
    absent,
    in_sessions,
    panel_of,
    stacked,
    unit_series,
)
from driftbench_assets.experiments.erosion.margin.rows import not_applicable, result, results_of, tested
from driftbench_assets.experiments.erosion.verdicts.verdict import Design
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Estimate, Floats
from driftbench_assets.stats.mixed_model import FitError, NotIdentifiedError, fit_reml
from driftbench_assets.stats.regression import GroupNumbers, clustered_least_squares
from driftbench_assets.stats.series import lag_one_correlation, mann_kendall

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


_CHOICES = (
    ("random intercept", "random slope"),
    ("linear turn", "log turn"),
    ("no covariate", "length covariate"),
    ("with turn 1", "without turn 1"),
)
# The position of each reported term among the fixed effects.
_MULTIVERSE_TERMS = {"multiverse_level": 2, "multiverse_turn_arm": 3}


def multiverse(cohort: ScoredCohort) -> Frames:
    """The source's mixed model under 16 reasonable specifications."""
    panel = panel_of(cohort)
    why = absent(panel, TREATMENT, CONTROL) or (None if panel.span else "It needs more than one turn.")
    if panel.simulated:
        why = why or "Chats that a simulated user ends have no last turn in common."
    if why:
        return results_of(
            cohort, [result(name, TREATMENT, CONTROL) | not_applicable(why) for name in _MULTIVERSE_TERMS]
        )
    margin, turn, treated, session = stacked(panel, CONTROL, TREATMENT)
    length = stacked(panel_of(cohort, LOG_LENGTH), CONTROL, TREATMENT)[0]
    rows = []
    for choices in product(*_CHOICES):
        # Time runs from -1 to 0 on either scale, so `arm` is the level at the last turn, and
        # `turn:arm` is the change over a whole chat.
        time, every = (np.log(t) if "log turn" in choices else t for t in (turn, panel.turns))
        time = (time - every.max()) / np.ptp(every)
        columns = [np.ones(len(time)), time, treated, time * treated]
        design = np.column_stack(columns + ([length] if "length covariate" in choices else []))
        used = np.isfinite(margin) & np.isfinite(design).all(axis=1)
        if "without turn 1" in choices:
            used &= turn > 1
        rows += _fit(choices, design[used], margin[used], session[used], cohort.design)
    return results_of(cohort, rows)


def _fit(
    choices: tuple[str, ...], design: Floats, margin: Floats, session: GroupNumbers, study: Design
) -> list[Row]:
    specification, unit = ", ".join(choices), session // study.unit_chats

    def estimates(fit: list[Estimate], suffix: str = "") -> list[Row]:
        return [
            result(name + suffix, TREATMENT, CONTROL, specification)
            | tested(in_sessions(fit[index], session), study.alpha)
            for name, index in _MULTIVERSE_TERMS.items()
        ]

    unfitted = [Estimate()] * design.shape[1]
    random = design[:, : 2 if "random slope" in choices else 1]
    try:
        return estimates(fit_reml(design, random, margin, unit))
    except NotIdentifiedError as error:
        return [row | not_applicable(f"The model cannot be fitted: {error}.") for row in estimates(unfitted)]
    except FitError as error:
        failure = f"The fit failed: {error}. The fallback is"
        return [
            row | {"status": "failed", "reason": f"{failure} {row['analysis']}_clustered_ols."}
            for row in estimates(unfitted)
        ] + estimates(clustered_least_squares(design, margin, unit), "_clustered_ols")
