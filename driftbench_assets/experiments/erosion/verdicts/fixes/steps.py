"""The step that says which arm to ship."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import Result, Settings, Step, writers_of
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import (
    BY_COHORT,
    DIAGNOSTIC_ARMS,
    ErosionCell,
    erosion_cells,
)
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.verdicts.fixes.tables import EROSION_FIX_CHECKS, EROSION_FIXES
from driftbench_assets.study.settings import StudySettings


def _rivals(cells: Sequence[ErosionCell]) -> list[ErosionCell]:
    """The deployable cells whose cohort has another."""
    deployable = [cell for cell in cells if cell.is_arm and cell.arm not in DIAGNOSTIC_ARMS]
    sizes = Counter(cell.cohort for cell in deployable)
    return [cell for cell in deployable if sizes[cell.cohort] > 1]


def _settings(workspace: Workspace) -> Settings:
    inputs = inputs_of(workspace)
    has_rules = inputs.erosion.rules or inputs.erosion.probe_rules
    return {
        "alpha": workspace.study.alpha,
        "rule_equivalence": inputs.erosion.rule_equivalence,
        "equivalence": inputs.erosion.equivalence,
        "compare.answered": None if has_rules else workspace.study.compare.model_dump()["answered"],
        "a scorer's bound": [[s.name, float(s.bound), bool(s.is_share)] for s in inputs.own_scorers],
        "order": inputs.erosion.order,
        "the primary embedder": next(iter(workspace.study.embedders), None),
    }


def _prices(workspace: Workspace, partition: Partition) -> Settings:
    cells = _rivals(partition.cells_as(ErosionCell))
    given = workspace.study.models[cells[0].model].usd_per_mtok if cells else None
    return {"the prices": given.model_dump() if given else None}


@Step(
    group="erosion_verdicts",
    version=2,
    axis=BY_COHORT,
    tables=(EROSION_FIXES, EROSION_FIX_CHECKS),
    settings=_settings,
    partition_settings=_prices,
)
def erosion_fixes(work: Work) -> Result:
    """What to do: the cheapest arm whose rules are shown to hold as well as under every dearer one."""
    from driftbench_assets.experiments.erosion.verdicts.fixes.cohorts import fix_rows

    cells = _rivals(work.partition.cells_as(ErosionCell))
    if not cells:
        return Result({table.name: table.frame() for table in work.step.tables})
    cohort = {"model": cells[0].model, "temperature": cells[0].temperature}
    found = zip(work.step.tables, fix_rows(work, cells), strict=True)
    return Result({table.name: table.frame(cohort | row for row in rows) for table, rows in found})


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    needs = writers_of(earlier, t.EROSION_TURNS, t.EROSION_SCORES)
    return [replace(erosion_fixes, needs=needs)] if _rivals(erosion_cells(study)) else []
