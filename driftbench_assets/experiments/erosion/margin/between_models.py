"""H6: each model's level effect, and its difference between models at the same temperature."""

from collections.abc import Sequence
from itertools import combinations

from driftbench_assets.experiments.erosion.margin.between import cohort_difference, groups
from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import panel_of
from driftbench_assets.experiments.erosion.margin.rows import (
    Row,
    not_applicable,
    result,
    study_results,
    tested,
)
from driftbench_assets.experiments.erosion.margin.verdicts import LEVEL

_ARMS = (LEVEL.arm, LEVEL.reference)


def run(cohorts: Sequence[Cohort]) -> Frames:
    rows: list[tuple[Cohort, list[Row]]] = []
    for group in groups(cohorts, lambda cohort: (cohort.temperature, cohort.embedder)):
        members = [(cohort, panel_of(cohort)) for cohort in group]
        for cohort, panel in members:
            level = tested(LEVEL.estimate(panel), cohort.design.alpha, "greater", LEVEL.absent(panel))
            rows.append((cohort, [result("model_level", *_ARMS) | level]))
        members = [(cohort, panel) for cohort, panel in members if not LEVEL.absent(panel)]
        if len(members) < 2:
            why = not_applicable("It needs two models with control and treatment at the same temperature.")
            rows += [(cohort, [result("model_level_difference", *_ARMS) | why]) for cohort in group]
        for (cohort, panel), (other, other_panel) in combinations(members, 2):
            gap = tested(cohort_difference(LEVEL, panel, other_panel), cohort.design.alpha)
            rows.append((cohort, [result("model_level_difference", *_ARMS, f"minus {other.model}") | gap]))
    return study_results(rows)
