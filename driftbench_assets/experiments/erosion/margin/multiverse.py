"""The source's mixed model under 16 reasonable specifications."""

from itertools import product

import numpy as np

from driftbench_assets.experiments.erosion.margin.adjustment import LOG_LENGTH
from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Design, Frames
from driftbench_assets.experiments.erosion.margin.panel import (
    CONTROL,
    TREATMENT,
    absent,
    in_sessions,
    panel_of,
    stacked,
)
from driftbench_assets.experiments.erosion.margin.rows import Row, not_applicable, result, results_of, tested
from driftbench_assets.stats.estimates import Estimate, Floats
from driftbench_assets.stats.mixed_model import FitError, NotIdentifiedError, fit_reml
from driftbench_assets.stats.regression import Labels, clustered_least_squares

_CHOICES = (
    ("random intercept", "random slope"),
    ("linear turn", "log turn"),
    ("no covariate", "length covariate"),
    ("with turn 1", "without turn 1"),
)
# The position of each reported term among the fixed effects.
_TERMS = {"multiverse_level": 2, "multiverse_turn_arm": 3}


def run(cohort: Cohort) -> Frames:
    panel = panel_of(cohort)
    why = absent(panel, TREATMENT, CONTROL) or (None if panel.span else "It needs more than one turn.")
    if panel.simulated:
        why = why or "Chats that a simulated user ends have no last turn in common."
    if why:
        return results_of(cohort, [result(name, TREATMENT, CONTROL) | not_applicable(why) for name in _TERMS])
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
    choices: tuple[str, ...], design: Floats, margin: Floats, session: Labels, study: Design
) -> list[Row]:
    specification, unit = ", ".join(choices), session // study.unit_chats

    def estimates(fit: list[Estimate], suffix: str = "") -> list[Row]:
        return [
            result(name + suffix, TREATMENT, CONTROL, specification)
            | tested(in_sessions(fit[index], session), study.alpha)
            for name, index in _TERMS.items()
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
