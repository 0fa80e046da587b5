"""The margin of what the model was sent, and whether it predicts the reply's."""

import numpy as np

from driftbench_assets.experiments.erosion.analysis.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.analysis.panel import estimate_of, panel_of, slope
from driftbench_assets.experiments.erosion.analysis.rows import (
    frame_of,
    result,
    results_of,
    tested,
    trajectory,
)
from driftbench_assets.experiments.erosion.analysis.tables import EROSION_RESIDUE_TRAJECTORIES
from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate
from driftbench_assets.stats.regression import clustered_least_squares
from driftbench_assets.stats.series import SeriesSet

_FEWEST_SESSIONS = 4
_WHY = f"It needs {_FEWEST_SESSIONS} sessions whose residues and margins differ at the same turn."


def run(cohort: Cohort) -> Frames:
    margins, residues, alpha = panel_of(cohort), panel_of(cohort, "residue"), cohort.design.alpha
    rows = []
    for arm in margins.arms:
        prediction = _prediction(residues.chats[arm], margins.chats[arm])
        rows += [
            result("residue_slope", arm) | tested(estimate_of(residues, slope, arm), alpha),
            result("residue_predicts_margin", arm) | tested(prediction, alpha, why=_WHY),
        ]
    means = frame_of(EROSION_RESIDUE_TRAJECTORIES, cohort, trajectory(residues, "residue", alpha))
    return results_of(cohort, rows) | {EROSION_RESIDUE_TRAJECTORIES.name: means}


def _prediction(residue: SeriesSet, margin: SeriesSet) -> Estimate:
    """Compares sessions at the same turn.

    The residue contains the chat's earlier replies, so a regression within sessions would be biased.
    """
    both = np.isfinite(residue.values) & np.isfinite(margin.values)
    session, turn = margin.series[both], np.unique(margin.times[both], return_inverse=True)[1]
    x, y = (
        v - np.bincount(turn, v)[turn] / np.bincount(turn)[turn]
        for v in (residue.values[both], margin.values[both])
    )
    if len(np.unique(session[np.abs(x) > ROUNDING_NOISE])) < _FEWEST_SESSIONS:
        return Estimate()
    return clustered_least_squares(x[:, None], y, session)[0]
