"""Whether something else explains the margin: reply length, echo, the history or the users' own words."""

from dataclasses import replace

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.cells import CONTROL, TREATMENT
from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import (
    LOG_LENGTH,
    Panel,
    absent,
    chat_change,
    estimate_of,
    in_sessions,
    last_turn,
    panel_of,
    samples,
    session_labels,
    slope,
    units,
)
from driftbench_assets.experiments.erosion.margin.rows import (
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    trajectory,
)
from driftbench_assets.experiments.erosion.margin.tables import EROSION_RESIDUE_TRAJECTORIES
from driftbench_assets.experiments.erosion.margin.verdicts import headlines
from driftbench_assets.experiments.erosion.verdicts.verdict import Question
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate
from driftbench_assets.stats.regression import PATHS, clustered_least_squares, mediate

_COVARIATES = {"length": LOG_LENGTH, "echo": pl.col("echo")}
_WHY_UNADJUSTED = "There are too few sessions, or the margin or the covariate does not vary between them."


def adjustment(cohort: ScoredCohort) -> Frames:
    """The headline effects with reply length (A8) or echoed words held equal."""
    margins, alpha = panel_of(cohort), cohort.design.alpha
    rows = []
    for name, expression in _COVARIATES.items():
        covariate = panel_of(cohort, pl.when(pl.col("margin").is_not_null()).then(expression))
        for q in headlines(margins):
            adjusted = Estimate() if margins.lacks(q) else _adjusted(q, margins, covariate)
            rows += [
                result(f"{name}_{margins.analysis(q)}", q.arm, q.reference)
                | tested(covariate.estimate(q), alpha, why=margins.lacks(q)),
                result(f"{name}_adjusted_{margins.analysis(q)}", q.arm, q.reference)
                | tested(adjusted, alpha, q.alternative, margins.lacks(q) or _WHY_UNADJUSTED),
            ]
    return results_of(cohort, rows)


def _adjusted(question: Question, margins: Panel, covariate: Panel) -> Estimate:
    """Regresses each unit's summary of the margin on the same summary of the covariate."""
    groups = [
        np.column_stack([p.summary(question)(p, arm) for p in (margins, covariate)]) for arm in question.arms
    ]
    if question.reference is None:
        groups = [units(margins, question.arm, groups[0])[1]]
    else:
        groups = list(samples(margins, question.arm, question.reference, *groups))
    sessions = sum(map(len, groups)) * margins.unit_chats
    if len(groups) == 2 and margins.paired:
        groups = [groups[0] - groups[1]]
    outcome, held = np.vstack(groups).T
    in_arm = np.arange(len(outcome)) < len(groups[0])
    # The first coefficient is the effect: the intercept for one sample, else the difference between arms.
    design = np.column_stack([in_arm, held, np.ones(len(held))])[:, : len(groups) + 1]
    fit = clustered_least_squares(design, outcome, np.arange(len(outcome)))
    return replace(fit[0], n=sessions)


_FEWEST_TO_MEDIATE = 5


def mediation(cohort: ScoredCohort) -> Frames:
    """Arm -> context residue -> margin, at the last turn, so that the paths add up to `final_level`."""
    columns = _mediation_paths(cohort)
    return results_of(cohort, [result(f"mediation_{p}", TREATMENT, CONTROL) | columns[p] for p in PATHS])


def _mediation_paths(cohort: ScoredCohort) -> dict[str, Row]:
    margins, residues = panel_of(cohort), panel_of(cohort, "residue")
    if why := absent(margins, TREATMENT, CONTROL):
        return dict.fromkeys(PATHS, not_applicable(why))
    ends = (np.column_stack([last_turn(residues, a), last_turn(margins, a)]) for a in (TREATMENT, CONTROL))
    treated, control = samples(margins, TREATMENT, CONTROL, *ends)
    if min(len(treated), len(control)) < _FEWEST_TO_MEDIATE:
        fewest = _FEWEST_TO_MEDIATE * margins.unit_chats
        why = f"The bootstrap needs {fewest} sessions an arm with a last-turn margin and residue."
        return dict.fromkeys(PATHS, not_applicable(why))
    paths = mediate(treated, control, margins.paired, np.random.default_rng(cohort.seed))
    why = "The residue or the margin does not vary between the sessions of an arm."
    return {
        path: tested(replace(estimate, n=estimate.n * margins.unit_chats), cohort.design.alpha, why=why)
        for path, estimate in paths.items()
    }


_FEWEST_TO_PREDICT = 4


def residue_effects(cohort: ScoredCohort) -> Frames:
    """The margin of what the model was sent, and whether it predicts the reply's."""
    margins, residues, alpha = panel_of(cohort), panel_of(cohort, "residue"), cohort.design.alpha
    fewest = _FEWEST_TO_PREDICT * margins.unit_chats
    why = f"It needs {fewest} sessions whose residues and margins differ at the same turn."
    rows = []
    for arm in margins.arms:
        prediction = _prediction(residues, margins, arm)
        rows += [
            result("residue_slope", arm) | tested(estimate_of(residues, slope, arm), alpha),
            result("residue_predicts_margin", arm) | tested(prediction, alpha, why=why),
        ]
    means = frame_of(EROSION_RESIDUE_TRAJECTORIES, cohort, trajectory(residues, "residue", alpha))
    return results_of(cohort, rows) | {EROSION_RESIDUE_TRAJECTORIES.name: means}


def _prediction(residues: Panel, margins: Panel, arm: str) -> Estimate:
    """Compares sessions at the same turn.

    The residue contains the chat's earlier replies, so a regression within sessions would be biased.
    """
    residue, margin = residues.chats[arm], margins.chats[arm]
    both = np.isfinite(residue.values) & np.isfinite(margin.values)
    session = session_labels(margins, arm)[both]
    unit, turn = session // margins.unit_chats, np.unique(margin.times[both], return_inverse=True)[1]
    x, y = (
        v - np.bincount(turn, v)[turn] / np.bincount(turn)[turn]
        for v in (residue.values[both], margin.values[both])
    )
    if len(np.unique(unit[np.abs(x) > ROUNDING_NOISE])) < _FEWEST_TO_PREDICT:
        return Estimate()
    return in_sessions(clustered_least_squares(x[:, None], y, unit)[0], session)


_WHY_NO_USER_TREND = (
    "It needs two chats whose users' messages vary, at two or more turns with a scored reply."
)


def user_trend(cohort: ScoredCohort) -> Frames:
    """The trend of the users' own margins where no script fixed them. The replies follow their topics."""
    if not (cohort.recorded or cohort.simulated):
        return results_of(cohort, [])
    panel = panel_of(cohort, pl.when(pl.col("margin").is_finite()).then("user_margin"))
    changes = {arm: estimate_of(panel, chat_change, arm) for arm in panel.arms}
    rows = [
        result("user_chat_change", arm) | tested(change, cohort.design.alpha, why=_WHY_NO_USER_TREND)
        for arm, change in changes.items()
    ]
    return results_of(cohort, rows)
