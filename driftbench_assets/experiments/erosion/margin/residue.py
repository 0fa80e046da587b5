"""The margin of what the model was sent, and whether it predicts the reply's."""

import numpy as np

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import (
    Panel,
    estimate_of,
    in_sessions,
    panel_of,
    session_labels,
    slope,
)
from driftbench_assets.experiments.erosion.margin.rows import frame_of, result, results_of, tested, trajectory
from driftbench_assets.experiments.erosion.margin.tables import EROSION_RESIDUE_TRAJECTORIES
from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate
from driftbench_assets.stats.regression import clustered_least_squares

_FEWEST_UNITS = 4


def run(cohort: Cohort) -> Frames:
    margins, residues, alpha = panel_of(cohort), panel_of(cohort, "residue"), cohort.design.alpha
    fewest = _FEWEST_UNITS * margins.unit_chats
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
    if len(np.unique(unit[np.abs(x) > ROUNDING_NOISE])) < _FEWEST_UNITS:
        return Estimate()
    return in_sessions(clustered_least_squares(x[:, None], y, unit)[0], session)
