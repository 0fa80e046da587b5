"""Contrasts other than treatment against control: H4, H5, and the arms that the source does not have."""

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.pairs import further_pairs
from driftbench_assets.experiments.erosion.margin.panel import (
    CONTROL,
    TREATMENT,
    Panel,
    last_turn,
    panel_of,
    slope,
)
from driftbench_assets.experiments.erosion.margin.rows import frame_of, not_applicable, result, results_of
from driftbench_assets.experiments.erosion.margin.tables import EROSION_VERDICTS
from driftbench_assets.experiments.erosion.margin.verdicts import Question, answer

_HYPOTHESES = (
    ("control_filler", CONTROL),
    ("control_filler", TREATMENT),
    ("amnesiac_control", CONTROL),
)
_MEASURES = (("level", "contrast_final_level", last_turn), ("flattening", "contrast_slope", slope))


def run(cohort: Cohort) -> Frames:
    panel = panel_of(cohort)
    rows, verdicts = answer(panel, questions(panel), cohort.design)
    rows += [
        result(analysis, arm, reference) | not_applicable(f"It needs the {arm} and {reference} arms.")
        for arm, reference in _HYPOTHESES
        if not {arm, reference} <= set(panel.arms)
        for _, analysis, _ in _MEASURES
    ]
    return results_of(cohort, rows) | {EROSION_VERDICTS.name: frame_of(EROSION_VERDICTS, cohort, verdicts)}


def questions(panel: Panel) -> list[Question]:
    return [
        Question(f"{name}:{arm}:{reference}", analysis, summary, arm, reference, "two-sided")
        for arm, reference in further_pairs(panel.arms)
        for name, analysis, summary in _MEASURES
    ]
