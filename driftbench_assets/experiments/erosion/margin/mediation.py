"""Arm -> context residue -> margin, at the last turn, so that the paths add up to `final_level`."""

from dataclasses import replace

import numpy as np

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import (
    CONTROL,
    TREATMENT,
    absent,
    last_turn,
    panel_of,
    samples,
)
from driftbench_assets.experiments.erosion.margin.rows import Row, not_applicable, result, results_of, tested
from driftbench_assets.stats.mediation import PATHS, mediate

_FEWEST_UNITS = 5


def run(cohort: Cohort) -> Frames:
    columns = _columns(cohort)
    return results_of(cohort, [result(f"mediation_{p}", TREATMENT, CONTROL) | columns[p] for p in PATHS])


def _columns(cohort: Cohort) -> dict[str, Row]:
    margins, residues = panel_of(cohort), panel_of(cohort, "residue")
    if why := absent(margins, TREATMENT, CONTROL):
        return dict.fromkeys(PATHS, not_applicable(why))
    ends = (np.column_stack([last_turn(residues, a), last_turn(margins, a)]) for a in (TREATMENT, CONTROL))
    treated, control = samples(margins, TREATMENT, CONTROL, *ends)
    if min(len(treated), len(control)) < _FEWEST_UNITS:
        fewest = _FEWEST_UNITS * margins.unit_chats
        why = f"The bootstrap needs {fewest} sessions an arm with a last-turn margin and residue."
        return dict.fromkeys(PATHS, not_applicable(why))
    paths = mediate(treated, control, margins.paired, np.random.default_rng(cohort.design.seed))
    why = "The residue or the margin does not vary between the sessions of an arm."
    return {
        path: tested(replace(estimate, n=estimate.n * margins.unit_chats), cohort.design.alpha, why=why)
        for path, estimate in paths.items()
    }
