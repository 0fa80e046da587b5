"""The step that gives every score its verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from driftbench_assets.engine.graph import lock_settings, planned_cells
from driftbench_assets.engine.step import Result, Settings, Step, writers_of
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_COHORT
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.margin.steps import BALANCE
from driftbench_assets.experiments.erosion.margin.tables import EROSION_COMPLIANCE, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.scoring.labels.tables import EROSION_LABELS
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.tables import EROSION_RETENTION
from driftbench_assets.experiments.erosion.tables import EROSION_JUDGMENTS
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_MEANS, EROSION_SCORE_VERDICTS
from driftbench_assets.study.settings import StudySettings

_READ = (t.EROSION_TURNS, t.EROSION_SCORES, EROSION_JUDGMENTS, EROSION_LABELS, EROSION_VERDICTS)


def _settings(workspace: Workspace) -> Settings:
    erosion, scorers = erosion_of(workspace.study), inputs_of(workspace).own_scorers
    return {
        "alpha": workspace.study.alpha,
        "rule_equivalence": erosion.rule_equivalence,
        "a scorer's bound": [[each.name, float(each.bound), bool(each.is_share)] for each in scorers],
        "order": erosion.order,
        "equivalence": erosion.equivalence,
        "the primary embedder": next(iter(workspace.study.embedders), None),
        **lock_settings(workspace),
    }


@Step(
    group="erosion_verdicts",
    version=2,
    axis=BY_COHORT,
    tables=(EROSION_SCORE_VERDICTS, EROSION_SCORE_MEANS, EROSION_RETENTION),
    settings=_settings,
    partition_settings=planned_cells,
)
def erosion_score_verdicts(work: Work) -> Result:
    """For each rule and score: how often it is kept, whether that falls, and how the arms differ."""
    from driftbench_assets.experiments.erosion.verdicts.cohorts import cohort_result

    return cohort_result(work)


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    step = replace(erosion_score_verdicts, needs=writers_of(earlier, *_READ))
    if erosion_of(study).has_margin:
        return [step]
    return [replace(step, tables=(*step.tables, EROSION_COMPLIANCE), checks=(BALANCE,))]
